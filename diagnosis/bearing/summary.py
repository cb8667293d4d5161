"""Combines the results of all windows and channels into one verdict."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diagnosis.bearing.attribution import FaultCandidate
from diagnosis.bearing.classification import FAULT, NO_FAULT, WindowDecision, WindowResult
from diagnosis.bearing.faults import PARTS, FaultLine, fault_lines
from diagnosis.bearing.measurement import Reason
from diagnosis.bearing.messages import format_result
from diagnosis.bearing.thresholds import BearingThresholds
from diagnosis.dsp.envelope import Band
from diagnosis.dsp.speed import ShaftAngle
from diagnosis.dsp.tacholess import SPEED_TOLERANCE
from diagnosis.verdict import Finding, Measurement, Speed, Verdict
from evrig_core.arrays import Float64Array
from recordings.nameplate import Nameplate


@dataclass(frozen=True, slots=True, eq=False)
class BearingEvidence:
    """The spectra of the window that decided a verdict, for plots.

    Attributes
    ----------
    channel, unit : str
    span_s : tuple of float
        The start and stop of the window, in the recording's time [s].
    angle : ShaftAngle
        The shaft angle that was used, measured or estimated, on the same clock.
    frequencies_hz, density : ndarray
        The power spectral density of the vibration [unit²/Hz].
    band_hz : Band
        The demodulation band [Hz].
    orders, heights : ndarray
        That band's envelope power over its noise floor, against orders of the shaft speed.
    lines : tuple of FaultLine
        Each fault's order: as measured if it was detected, and otherwise as expected.
    """

    channel: str
    unit: str
    span_s: tuple[float, float]
    angle: ShaftAngle
    frequencies_hz: Float64Array
    density: Float64Array
    band_hz: Band
    orders: Float64Array
    heights: Float64Array
    lines: tuple[FaultLine, ...]


class ChannelSummary:
    """The windows of one channel in constant memory: each outcome's duration and best example."""

    def __init__(self) -> None:
        self.totals: defaultdict[object, float] = defaultdict(float)
        self.examples: dict[tuple[str, str | None], WindowResult] = {}
        self.rpm_range = math.inf, 0.0

    def __copy__(self) -> ChannelSummary:
        other = ChannelSummary()
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    def add_window(self, results: Sequence[WindowResult]) -> None:
        """Add the results of one window."""
        window, totals = results[0].measurement, self.totals
        totals["duration_s"] += window.duration_s
        totals["outliers"] += window.outlier_count
        if (rpm := window.rpm) and results[0].reason.code != "speed_unknown":
            totals["minutes"] += window.revolution_count / rpm.mean
            totals["revolutions"] += window.revolution_count
            self.rpm_range = min(self.rpm_range[0], rpm.min), max(self.rpm_range[1], rpm.max)
        for result in results:
            key = result.reason.code, result.candidate.kind if result.candidate else None
            totals[key] += window.duration_s
            self.examples[key] = max(self.examples.get(key, result), result, key=lambda r: r.score)

    def select_results(self, limits: BearingThresholds) -> list[WindowResult]:
        """Return the faults, strongest first, or else the one result that decides the channel."""
        ranked = sorted(self.examples.items(), key=lambda item: -item[1].score)
        faults = [(self.totals[key], result) for key, result in ranked if key[0] == FAULT]
        total_s, confirmed = self.totals["duration_s"], []
        for index, (duration_s, result) in enumerate(faults):
            # The best of many windows needs a margin, and a second fault needs a second window.
            is_clear = result.score >= limits.min_score + limits.score_margin
            is_repeated = not index or duration_s > result.measurement.duration_s
            confirmed += [result] * (duration_s >= total_s / 2 or (is_clear and is_repeated))
        if faults:
            return confirmed or [faults[0][1]._replace(reason=Reason("intermittent"))]
        # Unexplained impacts count in any window; other reasons only if they last.
        if impacts := [r for _, r in ranked if r.candidate and r.reason.code != "borderline"]:
            return impacts[:1]
        undecided_keys = [key for key, _ in ranked if key[0] != NO_FAULT]
        excluded_s = sum(self.totals[key] for key in undecided_keys)
        if undecided_keys and (
            excluded_s > limits.max_excluded_fraction * total_s
            or len(undecided_keys) == len(ranked)
        ):
            return [self.examples[max(undecided_keys, key=self.totals.__getitem__)]]
        return [self.examples[NO_FAULT, None]]

    def describe_results(
        self, results: Sequence[WindowResult], nameplate: Nameplate, limits: BearingThresholds
    ) -> str:
        """Return the text for the selected `results`, with notes on what was excluded."""
        lines, total_s = fault_lines(nameplate), self.totals["duration_s"]
        (window, (code, _), _), notes = results[0], [format_result(r, lines) for r in results]
        if code == FAULT and (other := WindowDecision(window, limits).find_unresolved(results)):
            notes.append(f"another fault is not excluded, as {format_result(other, lines)}")
        for key, result in self.examples.items():
            duration_s = self.totals[key]
            if key[0] == FAULT and duration_s < total_s / 2 and any(result is r for r in results):
                part, start_s = PARTS[str(key[1])], result.measurement.start_s
                notes.append(f"{part} for {duration_s:.0f} of {total_s:.0f} s, at {start_s:.0f} s")
            elif key[0] != code and (code == NO_FAULT or result.measurement.failure):
                notes.append(f"{duration_s:.1f} s excluded, as {format_result(result, lines)}")
        if self.totals["outliers"]:
            notes.append(f"outlier samples excluded: {self.totals['outliers']:.0f}")
        ratio = window.rpm.mean / nameplate.rpm if window.rpm and nameplate.rpm else 1
        if window.speed_source == "nominal" and abs(ratio - 1) > SPEED_TOLERANCE:
            notes.append(f"shaft harmonics give {ratio:.2f} times the nominal rpm")
        return "; ".join(notes)


def create_verdict(
    summaries: Sequence[ChannelSummary], nameplate: Nameplate, limits: BearingThresholds
) -> Verdict:
    """Return a fault if any channel shows one, and a pass only if all channels pass."""
    channels = [(summary, summary.select_results(limits)) for summary in summaries]
    channels.sort(
        key=lambda c: ({FAULT: 0, NO_FAULT: 2}.get(c[1][0].reason.code, 1), -c[1][0].score)
    )
    summary, (first, *_) = channels[0]
    reasons, codes, measurements, faults = [], {}, [], []
    for each, results in channels:
        window, (code, _), _ = results[0]
        codes[window.channel] = code
        measurements += _list_measurements(WindowDecision(window, limits))
        faults += [(window.channel, r.candidate) for r in results if r.candidate and code == FAULT]
        if code != NO_FAULT or first.reason.code == NO_FAULT:
            prefix = f"{window.channel}: " * (len(channels) > 1 and code != FAULT)
            reasons.append(prefix + each.describe_results(results, nameplate, limits))
    details: dict[str, Any] = {"speed_source": first.measurement.speed_source, "channels": codes}
    details |= {"lines": [_convert_to_json(*fault) for fault in faults]} if faults else {}
    count, minutes = summary.totals["revolutions"], summary.totals["minutes"]
    return Verdict(
        "fault" if faults else "no-fault-found" if first.reason.code == NO_FAULT else "undecided",
        [Finding(str(fault.kind), None, fault.score, name) for name, fault in faults],
        "; ".join(reasons),
        Speed(summary.rpm_range[0], count / minutes, summary.rpm_range[1]) if minutes else None,
        round(count) if minutes else None,
        details,
        _create_evidence(channels[0][1], nameplate) if first.measurement.candidates else None,
        reason_code=first.reason.code,
        measurements=measurements,
    )


def _list_measurements(decision: WindowDecision) -> list[Measurement]:
    """Return the level of each fault: that of its best candidate, if possible without conflict."""
    ranked = sorted(decision.window.candidates, key=lambda c: (not c.conflict, c.score))
    return [
        Measurement(
            decision.window.channel,
            kind,
            c.modulation_depth,
            "modulation depth",
            c.score,
            decision.get_min_score(c),
        )
        for kind in PARTS
        for c in [c for c in ranked if c.kind == kind][-1:]
    ]


def _convert_to_json(channel: str, fault: FaultCandidate) -> dict[str, Any]:
    return {
        "kind": fault.kind,
        "channel": channel,
        "order": round(fault.order, 3),
        "expected_order": round(fault.expected_order, 3),
        "harmonics": fault.harmonic_count,
        "height_db": round(fault.snr_db, 1),
        "depth": round(fault.modulation_depth, 2),
        "band_hz": [round(hz) for hz in fault.band_hz],
    }


def _create_evidence(results: Sequence[WindowResult], nameplate: Nameplate) -> BearingEvidence:
    window, (code, _), candidate = results[0]
    candidate, bin_count = candidate or window.candidates[0], window.psd.size
    orders = {c.kind: c.order for _, _, c in results if c and code == FAULT}
    assert window.angle
    return BearingEvidence(
        channel=window.channel,
        unit=window.unit,
        span_s=(window.start_s, window.start_s + window.duration_s),
        angle=window.angle,
        frequencies_hz=(np.arange(bin_count) + 0.5) * (window.rate_hz / 2 / bin_count),
        density=window.psd.astype(np.float64),
        band_hz=candidate.band_hz,
        orders=np.arange(candidate.line_snr.size, dtype=np.float64) * window.order_step,
        heights=candidate.line_snr.astype(np.float64),
        lines=tuple(f._replace(order=orders.get(f.kind, f.order)) for f in fault_lines(nameplate)),
    )
