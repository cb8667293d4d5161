"""Inputs that transfer blocks of ADC codes without time stamps."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.devices import AnalogInput
from hil.errors import InstrumentError
from recordings.channels import Mark, Sampled, count_samples_before
from recordings.recording import Recording

type AdcCodes = NDArray[Any]  # samples × channels


class SourceEndedError(InstrumentError):
    """A virtual instrument has reached the end of its Source."""


class AdcScale(NamedTuple):
    """Volts are `code * step_v + zero_v`. Codes at `min_code` and `max_code` are clipped."""

    step_v: float
    zero_v: float
    min_code: float
    max_code: float
    missing_code: int | None = None
    delay_s: float = 0.0

    def to_volts(self, codes: AdcCodes) -> NDArray[np.float32]:
        volts = (codes * self.step_v + self.zero_v).astype(np.float32)
        if self.missing_code is not None:
            volts[codes == self.missing_code] = np.nan
        return volts


class BufferedInput(AnalogInput):
    """Cuts the transfers into reads of any length, and keeps time across lost samples."""

    is_always_recorded = False
    rate_hz = 0.0
    _units: Mapping[str, str] = frozendict()  # of the channels that are not in volts
    _scales: Mapping[str, AdcScale] = frozendict()
    _codes: AdcCodes = np.empty((0, 0), np.int16)
    _lost_count = 0  # samples that are missing before `_codes`
    _fetched_count = _delivered_count = 0
    _now_s = 0.0
    _started_at: float | None = None
    _has_ended = False

    @abstractmethod
    def _fetch_codes(self, max_count: int) -> AdcCodes:
        """Wait for codes, if possible at most `max_count`; call `_record_restart` after a gap."""

    def _set_scales(self, scales: dict[str, AdcScale]) -> None:
        self._scales = scales
        self.input_ranges = {
            name: tuple(scale.to_volts(np.array([scale.min_code, scale.max_code])).tolist())
            for name, scale in scales.items()
        }

    def _record_restart(self, host_time_s: float, *, min_lost_count: int = 1) -> None:
        """Derive the length of a gap from the host time of the first sample after it."""
        if self._started_at is None:
            self._started_at = host_time_s
        else:
            expected_count = round((host_time_s - self._started_at) * self.rate_hz)
            lost_count = max(expected_count - self._fetched_count, min_lost_count)
            self._lost_count += lost_count
            self._fetched_count += lost_count

    def _fill_buffer(self, max_count: int = 0) -> None:
        try:
            self._codes = self._fetch_codes(max_count)
            self._fetched_count += len(self._codes)
        except SourceEndedError:
            if not self._fetched_count:
                raise
            self._has_ended = True

    def discard_record(self) -> None:
        if not self.is_continuous:
            self._lost_count += len(self._codes)
            self._codes = self._codes[:0]

    def read(self, seconds: float) -> Recording:
        if not self.rate_hz:  # an oscilloscope reports its rate with its first record
            self._fill_buffer()
        total = count_samples_before(self._now_s + seconds, self.rate_hz) - self._delivered_count
        volts = np.empty((len(self._scales), total), np.float32)
        gaps: list[Mark] = []
        filled = 0
        try:
            while filled < total:
                if count := min(self._lost_count, total - filled):
                    volts[:, filled : filled + count] = np.nan
                    first = self._delivered_count + filled
                    gaps.append(Mark("gap", first / self.rate_hz, (first + count) / self.rate_hz))
                    self._lost_count -= count
                elif count := min(len(self._codes), total - filled):
                    for index, scale in enumerate(self._scales.values()):
                        codes = self._codes[:count, index]
                        volts[index, filled : filled + count] = scale.to_volts(codes)
                    self._codes = self._codes[count:]
                elif self._has_ended:
                    break
                else:
                    self._fill_buffer(total - filled)
                filled += count
        except InstrumentError as error:
            if filled:
                error.block = self._build_block(volts[:, :filled], gaps, None)
            raise
        return self._build_block(volts[:, :filled], gaps, seconds if filled == total else None)

    def _build_block(
        self, volts: NDArray[np.float32], gaps: list[Mark], duration_s: float | None
    ) -> Recording:
        first_sample_s, start_s = self._delivered_count / self.rate_hz, self._now_s
        self._delivered_count += volts.shape[1]
        if duration_s is not None:
            self._now_s += duration_s
        elif volts.size:
            self._now_s = self._delivered_count / self.rate_hz
        channels = {
            name: Sampled(
                row, self.rate_hz, self._units.get(name, "V"), first_sample_s + scale.delay_s
            )
            for (name, scale), row in zip(self._scales.items(), volts, strict=True)
        }
        return Recording(channels, marks=tuple(gaps), span_s=(start_s, self._now_s))
