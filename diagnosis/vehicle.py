"""The diagnosis of a vehicle: each wheel and the engine, segment by segment."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from diagnosis.combination import combine_verdicts
from diagnosis.engine.indicators import EngineIndicators
from diagnosis.monitor import MachineMonitor, diagnose
from diagnosis.motor.indicators import MotorIndicators
from diagnosis.parts import ENGINE, Part, list_vehicle_parts
from diagnosis.verdict import UNDECIDED, Verdict
from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.nameplate import Nameplate
from recordings.nameplate.vehicle import VehicleNameplate
from recordings.recording import Recording, join, select_channels

SEGMENT_S = 4.0
MIN_DECIDED_FRACTION = 0.5  # of the segments in which a part operates, for a pass
MIN_PASSED_FRACTION = 0.9  # of the decided segments; hundreds contain an isolated detection


class Segment(NamedTuple):
    """The verdict on one part from `start_s` to `stop_s` [s]."""

    start_s: float
    stop_s: float
    verdict: Verdict


class PartEvidence(NamedTuple):
    """The results of one wheel or of the engine.

    Attributes
    ----------
    verdict : Verdict
    part : Part
        Its `extract_signal` cuts the part's channels out of the vehicle's recording.
    segments : sequence of Segment
        Each segment in which the part operated.
    span_s : tuple of float or None
        The segment that `verdict` describes [s].
    """

    verdict: Verdict
    part: Part
    segments: Sequence[Segment]
    span_s: tuple[float, float] | None


class VehicleEvidence(NamedTuple):
    """The `evidence` of a vehicle's verdict: a `PartEvidence` for each name in `parts`."""

    parts: Mapping[str, PartEvidence]


class VehicleIndicators(EngineIndicators, MotorIndicators):
    """The indicators of each wheel and of the engine."""

    def split_parts(self, window: Recording) -> list[Recording]:
        """Return the signals of each part, with the vehicle's channel names."""
        signals = []
        for part in list_vehicle_parts(window.nameplate, window):
            names, nameplate = part.channels, part.nameplate
            keys: dict[str, Any] = {k: names.get(n) for k, n in nameplate.channel_keys.items()}
            keys["channel"] = tuple(names[name] for name in nameplate.channel)
            signal = select_channels(window, names.values())
            signals.append(replace(signal, nameplate=nameplate.model_copy(update=keys)))
        return signals


class VehicleMonitor(MachineMonitor):
    """Diagnoses each wheel and the range extender, in the segments in which they operate.

    A fault is reported if two consecutive decided segments of a part show it, or its only one.

    Parameters
    ----------
    nameplate : Nameplate
        Must set `locations`; see docs/motor.md.
    memory_s : float, optional
        Length of the sliding analysis window [s]. By default all input is used.
    """

    SESSION_MEMORY_S = 40.0
    INDICATORS = VehicleIndicators()

    def __init__(self, nameplate: Nameplate, *, memory_s: float | None = None) -> None:
        super().__init__(nameplate, memory_s=memory_s)
        self._parts: list[Part] = []
        # For each segment, the result of each part that operated.
        self._segments: deque[dict[str, Segment]] = deque(
            maxlen=math.ceil(memory_s / SEGMENT_S) if memory_s else None
        )
        self._blocks: list[Recording] = []
        self._verdict: Verdict | None = None

    def feed(self, block: Recording) -> None:
        """Process the next block of the signal."""
        self._parts = self._parts or list_vehicle_parts(self.nameplate, block)
        self._blocks.append(block)
        if block.stop_s < self._blocks[0].start_s + SEGMENT_S - TIME_TOLERANCE_S:
            return
        buffer = block if len(self._blocks) == 1 else join(self._blocks)
        while buffer.seconds > SEGMENT_S - TIME_TOLERANCE_S:
            stop_s = buffer.start_s + SEGMENT_S
            self._segments.append(self._diagnose_segment(buffer.between(buffer.start_s, stop_s)))
            buffer = buffer.between(stop_s, buffer.stop_s)
        self._blocks, self._verdict = [buffer], None

    def verdict(self) -> Verdict:
        """Return the verdict on the complete segments so far, with a VehicleEvidence."""
        if self._verdict is None or not self._segments:
            results = {
                part.name: _classify_part(
                    part, [each[part.name] for each in self._segments if part.name in each]
                )
                for part in self._parts
            }
            self._verdict = replace(self._combine_parts(results), evidence=VehicleEvidence(results))
        return self._verdict

    def _combine_parts(self, results: Mapping[str, PartEvidence]) -> Verdict:
        # A range extender may stay off for a whole drive.
        verdicts = [r.verdict for name, r in results.items() if r.segments or name != ENGINE]
        if not verdicts:
            reason = f"no part has operated for {SEGMENT_S:g} s"
            return Verdict("undecided", reason=reason, reason_code="no_operating_point")
        verdict = combine_verdicts(verdicts)
        names = (*self.nameplate.get_section(VehicleNameplate).locations, ENGINE)
        omitted = [name for name in names if not (name in results and results[name].segments)]
        if omitted and verdict.verdict != UNDECIDED:
            return replace(verdict, reason=f"{verdict.reason} (not assessed: {', '.join(omitted)})")
        return verdict

    def _diagnose_segment(self, signal: Recording) -> dict[str, Segment]:
        """Return the result of each part that operates throughout `signal`."""
        results = {}
        for part in self._parts:
            if part.is_operating(signal):
                verdict = part.locate_verdict(diagnose(part.extract_signal(signal)))
                verdict = replace(verdict, evidence=None, details={}, rpm=None, turns=None)
                results[part.name] = Segment(signal.start_s, signal.stop_s, verdict)
        return results


def _classify_part(part: Part, segments: Sequence[Segment]) -> PartEvidence:
    """Return the verdict on one part from those on its segments."""

    def create_evidence(example: Segment, verdict: Verdict) -> PartEvidence:
        return PartEvidence(verdict, part, segments, example[:2])

    if not segments:
        reason = f"{part.name} has not had {part.condition} for {SEGMENT_S:g} s"
        verdict = Verdict("undecided", reason=reason, reason_code="no_operating_point")
        return PartEvidence(verdict, part, segments, None)
    decided = [each for each in segments if each.verdict.verdict != UNDECIDED]
    shown = [{(f.kind, f.cylinder) for f in each.verdict.faults} for each in decided]
    confirmed = shown[0] if len(shown) == 1 else {*(a & b) for a, b in itertools.pairwise(shown)}
    if confirmed:
        matches = [
            (finding, each)
            for each in decided
            for finding in each.verdict.faults
            if (finding.kind, finding.cylinder) in confirmed
        ]
        matches.sort(key=lambda match: match[0].score)
        findings = list({(f.kind, f.cylinder): f for f, _ in matches}.values())
        count, example = sum(bool(each & confirmed) for each in shown), matches[-1][1]
        reason = f"{part.name}, in {count} of {len(decided)} segments: {example.verdict.reason}"
        return create_evidence(example, replace(example.verdict, faults=findings, reason=reason))
    passes = [each for each in decided if not each.verdict.faults]
    if len(passes) < MIN_DECIDED_FRACTION * len(segments) and len(decided) < len(segments):
        codes = Counter(s.verdict.reason_code for s in segments if s.verdict.verdict == UNDECIDED)
        [(code, _)] = codes.most_common(1)
        example = next(each for each in segments if each.verdict.reason_code == code)
        reason = f"{part.name}: {example.verdict.reason}"
        return create_evidence(example, replace(example.verdict, reason=reason))
    if shown[-1] or len(passes) < MIN_PASSED_FRACTION * len(decided):
        example = [each for each in decided if each.verdict.faults][-1]
        count = len(decided) - len(passes)
        reason = f"{part.name}: {count} segments show a fault, none consecutive"
        verdict = Verdict("undecided", reason=reason, reason_code="unconfirmed_fault")
        return create_evidence(example, verdict)
    reason = f"{part.name}: no fault in {len(passes)} of {len(segments)} segments"
    return create_evidence(passes[-1], replace(passes[-1].verdict, reason=reason))
