"""Measurement of one window of bearing vibration. No threshold of the decision is used here."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diagnosis.bearing.attribution import SPEED_RATIO_LIMITS, FaultCandidate, FaultSearch
from diagnosis.bearing.faults import fault_lines
from diagnosis.dsp.harmonics import HarmonicDetector
from diagnosis.dsp.quality import check_signal_quality, remove_outliers
from diagnosis.dsp.spectra import (
    MIN_HARMONICS_PER_BAND,
    ComplexSpectrum,
    WindowSpectra,
    compute_spectrum,
)
from diagnosis.dsp.speed import ShaftAngle
from diagnosis.dsp.tacho import TachoReader
from diagnosis.dsp.tacholess import (
    SPEED_TOLERANCE,
    estimate_shaft_speed,
    find_speed_ratio,
    track_speed_variation,
)
from diagnosis.verdict import Speed
from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from recordings.channels import Sampled
from recordings.nameplate import Nameplate

MIN_REVOLUTION_COUNT = 9.5
MIN_SAMPLE_COUNT = 1024
MIN_TONAL_DEPTH = 0.33  # the tones of healthy machines beat up to this modulation depth
DOMINANT_SCORE = 31.0  # from this score on, the spectra with tones add nothing


class Reason(NamedTuple):
    """A reason code, and the value that its message shows."""

    code: str
    value: object = None


@dataclass(slots=True, eq=False)
class BearingMeasurement:
    """What one window of one vibration channel shows.

    Attributes
    ----------
    channel, unit : str
    start_s, duration_s, rate_hz : float
        The window's start [s], length [s] and sample rate [Hz].
    speed_source : str
        `tacho`, `nominal` or `vibration`.
    rpm : Speed or None
    angle : ShaftAngle or None
        The shaft angle that was used, on the recording's clock.
    revolution_count : float
    is_speed_confirmed : bool
        Whether tacho pulses or shaft harmonics give the speed.
    failure : Reason or None
        Why the window could not be analysed. It then has no candidates.
    candidates : list of FaultCandidate
        By descending score, with at least one for each fault sought.
    outlier_count : int
        Samples that were excluded as outliers.
    coverage, transient_fraction, hum_fraction : float
        The fractions of the time with a known speed, of the time in shocks, and of the power in
        mains hum (0 if shaft harmonics show that the sensor works).
    order_step : float
        The spacing of the candidates' `line_snr` [orders].
    psd : ndarray
        Power spectral density from 0 Hz to half of `rate_hz` [unit²/Hz].
    """

    channel: str
    unit: str
    start_s: float
    duration_s: float
    rate_hz: float
    speed_source: str
    failure: Reason | None = None
    rpm: Speed | None = None
    angle: ShaftAngle | None = field(default=None, repr=False)
    revolution_count: float = 0.0
    is_speed_confirmed: bool = False
    candidates: list[FaultCandidate] = field(default_factory=list)
    outlier_count: int = 0
    coverage: float = 1.0
    transient_fraction: float = 0.0
    hum_fraction: float = 0.0
    order_step: float = math.nan
    psd: Float64Array = field(default_factory=lambda: np.empty(0), repr=False)


class WindowAnalysis:
    """Checks one window, determines its shaft speed, and computes its spectra.

    `measurement` has no candidates yet. Unless it has a `failure`, `spectra` and `detector` are
    set, and `speed_ratio` is the true speed over the one that they assume, or None if unknown.
    """

    def __init__(
        self,
        name: str,
        window: Sampled,
        nameplate: Nameplate,
        tacho: TachoReader | None,
        failure: Reason | None,
    ) -> None:
        assert window.rate_hz
        self.lines, self._pole_pairs = fault_lines(nameplate), nameplate.pole_pairs
        self._max_order = max(line.order for line in self.lines)
        self._rate_hz, duration_s = window.rate_hz, len(window) / window.rate_hz
        self._span_s = window.start_s, window.start_s + duration_s
        source = "tacho" if tacho else "nominal" if nameplate.rpm else "vibration"
        self.measurement = BearingMeasurement(
            name, window.unit, window.start_s, duration_s, window.rate_hz, source, failure
        )
        if len(window) >= MIN_SAMPLE_COUNT:
            values, outlier_count = remove_outliers(window.values)
            window, self.measurement.outlier_count = replace(window, values=values), outlier_count
            if defect := check_signal_quality(values):
                self._record_failure(defect.name.lower(), defect)
        self._window = window
        self.speed_ratio: float | None = None
        if tacho:
            self._apply_tacho(tacho)
        elif nameplate.rpm:
            self._apply_nominal_speed(nameplate.rpm)
        elif not self.measurement.failure and not self._estimate_speed():
            self.measurement.failure, self.measurement.rpm = Reason("speed_unknown"), None

    def measure_faults(self) -> BearingMeasurement:
        """Return the measurement, completed by the search for faults."""
        if (result := self.measurement).failure:
            return result
        spectra, ratio = self.spectra, self.speed_ratio
        search = FaultSearch(self.detector, self.lines, spectra.shaft_hz, ratio, self._pole_pairs)
        candidates = search.find_candidates()
        if all(c.score < DOMINANT_SCORE or not c.kind for c in candidates) and spectra.with_tones:
            search = replace(search, detector=HarmonicDetector(spectra.with_tones))
            candidates += [
                c for c in search.find_candidates() if c.modulation_depth > MIN_TONAL_DEPTH
            ]
        result.candidates = sorted(candidates, key=lambda candidate: -candidate.score)
        if spectra.hum_fraction < 0.5 or not find_speed_ratio(spectra, self.detector, (0.9, 1.1)):
            result.hum_fraction = spectra.hum_fraction
        result.transient_fraction = spectra.without_tones.transient_fraction
        result.is_speed_confirmed, result.psd = ratio is not None, spectra.psd
        result.order_step = spectra.order_step / (ratio or 1)
        return result

    @cached_property
    def _spectrum(self) -> ComplexSpectrum:
        return compute_spectrum(self._window.values)

    def _record_failure(self, code: str, value: object) -> None:
        """Record why the window cannot be analysed, unless a reason is known already."""
        self.measurement.failure = self.measurement.failure or Reason(code, value)

    def _apply_tacho(self, tacho: TachoReader) -> None:
        try:
            angle = tacho.get_angle(*self._span_s)
        except InputError as error:
            self._record_failure("tacho_invalid", str(error))
            return
        # Beyond the tacho's data, the angle is extrapolated by two revolutions at most.
        start_s, stop_s = angle.time_at(angle.turns[[0, -1]] + [-2, 2]).clip(*self._span_s).tolist()
        self._span_s, self._window = (start_s, stop_s), self._window.between(start_s, stop_s)
        self.measurement.coverage = (stop_s - start_s) / (self.measurement.duration_s or 1)
        if self._compute_spectra(angle) and tacho.rpm_factor:
            self._confirm_speed(angle)  # unlike pulses, a speed signal can have a scale error
        else:
            self.speed_ratio = 1.0

    def _apply_nominal_speed(self, rpm: float) -> None:
        angle = ShaftAngle.steady(rpm)
        if not self._compute_spectra(angle) or self._confirm_speed(angle):
            return
        if varying := track_speed_variation(self._window, self._spectrum):
            angle = varying.scale_speed(rpm / 60)
            change = float(np.ptp(np.diff(varying.turns) / np.diff(varying.times_s)))
            is_confirmed = self._compute_spectra(angle) and self._confirm_speed(angle, (0.6, 1.6))
            if not is_confirmed and change > 2 * SPEED_TOLERANCE:
                self._record_failure("speed_varies", change)

    def _estimate_speed(self) -> bool:
        """Use the speed at which shaft and fault harmonics score best together, if there is one."""
        if len(self._window) < MIN_SAMPLE_COUNT:
            return False
        assumed_hz = min(50.0, self._rate_hz / 12 / max(self._max_order, 1))
        angle = track_speed_variation(self._window, self._spectrum) or ShaftAngle.steady(60)
        if not self._compute_spectra(angle.scale_speed(assumed_hz)):
            return False
        min_hz = MIN_REVOLUTION_COUNT / self.measurement.duration_s
        orders = [line.order for line in self.lines]
        if not (shaft_hz := estimate_shaft_speed(self.spectra, self.detector, orders, min_hz)):
            return False
        angle = angle.scale_speed(shaft_hz)
        return self._compute_spectra(angle) and self._confirm_speed(angle)

    def _compute_spectra(self, angle: ShaftAngle) -> bool:
        """Compute the spectra against `angle`, and return whether that was possible."""
        rpm, count = self._set_speed(angle)
        min_rate_hz = 2 * MIN_HARMONICS_PER_BAND * max(self._max_order, 1) * rpm.max / 60
        if count >= MIN_REVOLUTION_COUNT:
            min_rate_hz = max(min_rate_hz, MIN_SAMPLE_COUNT / (self._span_s[1] - self._span_s[0]))
        if self._rate_hz < min_rate_hz:
            self._record_failure("rate_too_low", min_rate_hz)
        if count < MIN_REVOLUTION_COUNT:
            self._record_failure("too_short", count)
        if not self.measurement.failure:
            self.spectra = WindowSpectra(self._window, self._spectrum, angle, self._max_order)
            self.detector = HarmonicDetector(self.spectra.without_tones)
        return not self.measurement.failure

    def _confirm_speed(
        self, angle: ShaftAngle, limits: tuple[float, float] = SPEED_RATIO_LIMITS
    ) -> bool:
        """Look for shaft harmonics within `limits` times the speed of `angle`."""
        self.speed_ratio = find_speed_ratio(self.spectra, self.detector, limits)
        self._set_speed(angle.scale_speed(self.speed_ratio or 1))
        return self.speed_ratio is not None

    def _set_speed(self, angle: ShaftAngle) -> tuple[Speed, float]:
        """Store and return the speed and the revolution count that `angle` gives."""
        first, last = angle.turns_at(self._span_s).tolist()
        bounds = np.arange(math.ceil(first), math.floor(last) + 1)
        speeds = 60 / np.diff(angle.time_at(bounds if bounds.size > 1 else [first, first + 1]))
        mean = 60 * (last - first) / np.ptp(self._span_s) if last > first else speeds[0]
        rpm = Speed(float(speeds.min(initial=mean)), float(mean), float(speeds.max(initial=mean)))
        self.measurement.rpm, self.measurement.revolution_count = rpm, last - first
        self.measurement.angle = angle
        return rpm, last - first
