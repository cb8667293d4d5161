"""The streaming misfire diagnosis, which needs no training."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from diagnosis.engine.auxiliary import MAX_BUFFER_S
from diagnosis.engine.classification import (
    FiringStatistics,
    ReasonCode,
    classify_firings,
    find_cylinder_ambiguity,
    select_misfiring_cylinders,
    summarise_firings,
)
from diagnosis.engine.decoder import CrankDecoder, get_crank_channel
from diagnosis.engine.detector import MisfireDetector
from diagnosis.engine.evidence import EngineEvidence
from diagnosis.engine.firings import NO_FIRINGS, format_position
from diagnosis.engine.generator import CurrentEncoder, find_pole_pair_mismatch
from diagnosis.engine.indicators import EngineIndicators
from diagnosis.engine.messages import describe_firings
from diagnosis.engine.quality import SignalQuality
from diagnosis.engine.rates import select_obd_code, summarise_obd_rates
from diagnosis.engine.revolutions import RevolutionCounter, compute_speed, find_wheel_mismatch
from diagnosis.engine.thresholds import MisfireThresholds
from diagnosis.engine.wheel import RecordArray, join_records, select_records_from
from diagnosis.monitor import MachineMonitor
from diagnosis.verdict import Finding, Measurement, Verdict
from evrig_core.errors import InputError
from evrig_core.units import RAD_S_PER_RPM
from recordings.nameplate import Nameplate
from recordings.recording import Recording
lazy from diagnosis.engine.screening import FiringScreen

# These explain an undecided verdict better than a check of the generator's currents does.
INCOMPLETE_SIGNAL_CODES = (ReasonCode.SIGNAL_LOST, ReasonCode.TOO_SHORT)
# Without `memory_s`, the statistics of all firings are updated when their number has grown by this
# fraction, so that the mean cost of a verdict does not grow with the signal's length.
MIN_GROWTH = 0.004
MAX_SILENT_REVOLUTIONS = 4  # after the last complete one, for a pass


class _Analysis(NamedTuple):
    """The result of analysing the buffered signal as if it had ended."""

    firings: RecordArray
    revolutions: RecordArray
    detector: MisfireDetector
    edge: str


class _Summary(NamedTuple):
    """The verdict on a table of `firing_count` firings."""

    verdict: Verdict
    positions: list[int]  # in the firing order, of the cylinders that it reports
    firing_count: int

    @property
    def outcome(self) -> tuple[object, ...]:
        """The part of the verdict that only a complete analysis may change."""
        return self.verdict.reason_code, {f.cylinder for f in self.verdict.faults}, self.positions


class EngineMonitor(MachineMonitor):
    """Detects misfires in a crank signal. The result does not depend on the block size.

    Parameters
    ----------
    nameplate : Nameplate
        Must set `wheel` or `generator_pole_pairs`. Each other key makes the result more specific.
    memory_s : float, optional
        Length of the sliding analysis window [s]. By default all input is used.
    thresholds : MisfireThresholds, optional

    Raises
    ------
    InputError
        If `nameplate` has no `wheel`, or another argument is invalid.
    """

    INDICATORS = EngineIndicators()

    def __init__(
        self,
        nameplate: Nameplate,
        *,
        memory_s: float | None = None,
        thresholds: MisfireThresholds | None = None,
    ) -> None:
        self._encoder = CurrentEncoder(nameplate) if nameplate.generator_pole_pairs else None
        nameplate = self._encoder.nameplate if self._encoder else nameplate
        super().__init__(nameplate, memory_s=memory_s)
        self.thresholds = MisfireThresholds() if thresholds is None else thresholds
        if not isinstance(self.thresholds, MisfireThresholds):
            name = type(thresholds).__name__
            raise InputError(f"thresholds must be MisfireThresholds for an engine, got {name}")
        self._counter = RevolutionCounter(nameplate, memory_s)
        self._quality = SignalQuality(is_current=self._encoder is not None)
        self._detector = MisfireDetector(nameplate, self._counter.decoder.wheel, self.thresholds)
        self._firings, self._channel, self._duration_s = [NO_FIRINGS], "", 0.0
        self._stop_s = -math.inf
        self._active_s = math.inf  # the end of the last block that may have crank edges
        self._analysis: _Analysis | None = None
        self._screen: FiringScreen | None = None
        self._summary: _Summary | None = None

    def feed(self, block: Recording) -> None:
        """Process the next block of the signal."""
        block = self._encoder.convert_block(block) if self._encoder else block
        self._channel = get_crank_channel(block, self.nameplate)
        self._duration_s, self._stop_s = self._duration_s + block.seconds, block.stop_s
        self._feed_screen(block)
        if self.memory_s and not self._counter.decoder.edge_detector.is_at_rest(
            block[self._channel]
        ):
            self._active_s = block.stop_s
        self._detector.auxiliary.feed(block)
        for segment in self._counter.feed(block):
            self._firings += self._detector.feed(segment)
            if self.memory_s:
                firings = join_records(self._firings)
                self._firings = [select_records_from(firings, self._counter.start_s)]
        self._detector.auxiliary.discard_before(block.stop_s - MAX_BUFFER_S)
        self._quality.feed(block, self._channel)
        self._quality.discard_before(self._counter.start_s)

    def verdict(self) -> Verdict:
        """Return the verdict on the blocks fed so far. Its `evidence` is an EngineEvidence.

        While the firings since the last call only confirm its result, they are measured with the
        calibration of that call, so deficits can differ slightly from those of `analyse_signal`.
        """
        screen, analysis, previous = self._screen, self._analysis, self._summary
        if not (screen and analysis and previous and screen.confirm_state()):
            return self.analyse_signal()
        firing_count = analysis.firings.size + screen.added_count
        is_recent = firing_count < (1 + MIN_GROWTH) * previous.firing_count
        if is_recent and not (self.memory_s or self._quality.has_dropouts):
            return previous.verdict
        firings, revolutions = screen.extend_tables(analysis.firings, analysis.revolutions)
        if revolutions["time_s"][-1] >= self._counter.start_s:
            summary = self._summarise_analysis(_Analysis(firings, revolutions, *analysis[2:]))
            if summary.outcome == previous.outcome:
                self._summary = summary
                return summary.verdict
        return self.analyse_signal()

    def analyse_signal(self) -> Verdict:
        """Return exactly the verdict that `diagnose` gives for the blocks fed so far."""
        self._analysis = self._screen = None
        if self._active_s < self._counter.start_s and not self._quality.has_dropouts:
            reason = f"the crank signal has had no pulses since {self._active_s:.1f} s"
            return Verdict("undecided", reason=reason, reason_code=ReasonCode.NO_SIGNAL)
        counter, segments = self._counter.copy_and_flush()
        decoder, revolutions = counter.decoder, counter.revolutions
        if mismatch := find_wheel_mismatch(revolutions, decoder.wheel):
            return self._reject_signal(decoder, mismatch, has_revolutions=revolutions.size > 0)
        detector = copy.copy(self._detector)
        chunks = [*detector.feed(segment) for segment in segments]
        detector, remainder = detector.copy_and_flush()
        firings = join_records([*self._firings, *chunks, remainder])
        analysis = _Analysis(firings, revolutions, detector, str(decoder.edge))
        self._summary = self._summarise_analysis(analysis)
        verdict = self._summary.verdict
        if self._encoder and verdict.rpm and verdict.reason_code not in INCOMPLETE_SIGNAL_CODES:
            nameplate, rpm = self.nameplate, verdict.rpm.mean
            if cause := find_pole_pair_mismatch(nameplate, detector.teeth, detector.cam_s, rpm):
                reason = f"check generator_pole_pairs = {nameplate.generator_pole_pairs}: {cause}"
                code = ReasonCode.POLE_PAIR_MISMATCH
                return Verdict("undecided", reason=reason, reason_code=code)
        self._analysis = analysis
        return verdict

    def _feed_screen(self, block: Recording) -> None:
        """Pass `block` to the screen, which the first block after an analysis creates."""
        if not (self._summary and (analysis := self._analysis)):
            return
        edge_detector, positions = self._counter.decoder.edge_detector, self._summary.positions
        screen = self._screen or FiringScreen.from_analysis(
            analysis.detector, edge_detector, analysis.edge, positions
        )
        if screen:
            screen.follower.feed(block[self._channel], block.stop_s)
        is_usable = screen is not None and not screen.follower.is_expired
        self._analysis, self._screen = (analysis, screen) if is_usable else (None, None)

    def _summarise_analysis(self, analysis: _Analysis) -> _Summary:
        """Return the verdict on the part of `analysis` within `memory_s`."""
        quality, start_s, wheel = self._quality, self._counter.start_s, analysis.detector.wheel
        firings = quality.select_valid_firings(select_records_from(analysis.firings, start_s))
        revolutions = select_records_from(analysis.revolutions, start_s)
        thresholds, speed = self.thresholds, compute_speed(revolutions)
        statistics = summarise_firings(firings, self.nameplate)
        code = classify_firings(statistics, speed.mean, thresholds)
        notes = [describe_firings(code, statistics, self.nameplate, thresholds)]
        if quality.has_dropouts and not self._can_ignore_dropouts(revolutions):
            code, notes = (
                ReasonCode.SIGNAL_LOST,
                [*quality.describe_dropouts(), f"in the rest, {notes[0]}"],
            )
        else:
            notes += quality.describe_dropouts()
        if code == ReasonCode.NO_FAULT_DETECTED and self._has_signal_ended(revolutions):
            note = f"the crank signal ends at {revolutions['time_s'][-1]:.1f} s"
            code, notes = ReasonCode.SIGNAL_LOST, [note, f"before that, {notes[0]}"]
        reason = self._encoder and self._encoder.find_undersampling(speed.max)
        if reason and code not in INCOMPLETE_SIGNAL_CODES:
            code = ReasonCode.UNDERSAMPLED
            return _Summary(Verdict("undecided", reason=reason, reason_code=code), [], firings.size)
        cylinders = []
        if code == ReasonCode.FAULT_DETECTED:
            cylinders = select_misfiring_cylinders(statistics.cylinders, thresholds)
        elif code != ReasonCode.NO_FAULT_DETECTED:
            notes += quality.list_warnings(speed.max * RAD_S_PER_RPM / wheel.pitch_rad)
        findings = [
            Finding("misfire", c.number, c.misfire_percent, self._channel) for c in cylinders
        ]
        if findings and find_cylinder_ambiguity(statistics):
            findings = [max(findings, key=lambda finding: finding.score)._replace(cylinder=None)]
        is_healthy = code == ReasonCode.NO_FAULT_DETECTED
        verdict = Verdict(
            "fault" if cylinders else "no-fault-found" if is_healthy else "undecided",
            findings,
            "; ".join(notes),
            speed,
            revolutions.size,
            _collect_details(statistics, revolutions, analysis.edge, is_fault=bool(cylinders)),
            EngineEvidence(firings, revolutions, self.nameplate, analysis.detector),
            reason_code=code,
            measurements=self._list_measurements(statistics),
        )
        return _Summary(verdict, [c.position for c in cylinders], analysis.firings.size)

    def _has_signal_ended(self, revolutions: RecordArray) -> bool:
        """Return whether the pulses have ceased: live, or in a record without a run-down."""
        last, thresholds = revolutions[-1], self.thresholds
        silence_s = self._stop_s - last["time_s"]
        if silence_s < MAX_SILENT_REVOLUTIONS * last["seconds"]:
            return False
        is_long = silence_s > thresholds.max_dropout_fraction * self._duration_s
        return bool(self.memory_s or (is_long and 60 / last["seconds"] > thresholds.min_rpm))

    def _can_ignore_dropouts(self, revolutions: RecordArray) -> bool:
        """Return whether the lost signal is a negligible part of a long record."""
        tolerance_s = self.thresholds.max_dropout_fraction * revolutions["seconds"].sum()
        is_long = revolutions.size >= self.thresholds.min_dropout_revolutions
        return bool(is_long and self._quality.dropout_s < tolerance_s)

    def _reject_signal(
        self, decoder: CrankDecoder, mismatch: str, *, has_revolutions: bool
    ) -> Verdict:
        """Return the verdict on a signal that does not fit the wheel."""
        if self._encoder:
            dropouts = self._quality.describe_dropouts()
            notes = [*dropouts, f"the currents' phase shows no steady rotation: {mismatch}"]
            code = ReasonCode.SIGNAL_LOST if dropouts else ReasonCode.NO_SIGNAL
            return Verdict("undecided", reason="; ".join(notes), reason_code=code)
        code = ReasonCode.WHEEL_MISMATCH
        reason = f"the crank signal does not fit wheel = {decoder.wheel.name!r}: {mismatch}"
        if decoder.edge_count < 2:
            code, reason = ReasonCode.NO_SIGNAL, "the crank channel is flat: it has no pulses"
        elif not has_revolutions:
            reason += ", so it is too short or noise, or wheel or channel is wrong"
        warnings = self._quality.list_warnings(decoder.edge_count / max(self._duration_s, 1e-9))
        notes = [*self._quality.describe_dropouts(), reason, *warnings]
        return Verdict("undecided", reason="; ".join(notes), reason_code=code)

    def _list_measurements(self, statistics: FiringStatistics) -> list[Measurement]:
        """Return each cylinder's mean work deficit as its level, and misfire rate as its score."""
        return [
            Measurement(
                self._channel,
                f"misfire-{c.number}" if c.number else f"misfire-position-{c.position + 1}",
                level=100 * c.mean_deficit,
                unit="%",
                score=c.misfire_percent,
            )
            for c in statistics.cylinders
        ]


def _collect_details(
    statistics: FiringStatistics, revolutions: RecordArray, edge: str, *, is_fault: bool
) -> dict[str, Any]:
    """Return the `misfire` and `crank` objects of the JSON verdict."""
    segments = revolutions["sync_segment"]
    crank = {
        "edge": edge,
        "missed_teeth": int(revolutions["missed"].sum()),
        "false_edges": int(revolutions["spurious"].sum()),
        "sync_losses": int(np.count_nonzero(segments[1:] != segments[:-1])),
    }
    if not statistics.measured.size:
        return {"crank": crank}
    misfire = {
        "cylinders": len(statistics.cylinders),
        "firings": statistics.measured.size,
        "misfires": statistics.misfires.size,
        **summarise_obd_rates(statistics.measured),
        "obd_code": select_obd_code(statistics) if is_fault else None,
    }
    if is_fault:
        misfire["misfires_by"] = {
            format_position(c.position, c.number): c.misfire_count for c in statistics.cylinders
        }
    return {"misfire": misfire, "crank": crank}
