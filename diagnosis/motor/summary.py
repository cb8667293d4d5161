"""Combines the results of a motor's windows into one verdict, in constant memory."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from diagnosis.motor.classification import (
    STEP_CYCLE_COUNT,
    MotorThresholds,
    Statistic,
    evaluate_modulation,
    evaluate_step,
)
from diagnosis.motor.measurement import ComplexArray, Modulation
from diagnosis.verdict import Finding, Measurement, Speed, Verdict
from recordings.nameplate.bearing import WHEEL
from recordings.nameplate.motor import MOTOR

SEGMENT_WINDOW_COUNT = 32  # 8 s: the span of the tests that need more than two windows
MAX_INVALID_FRACTION = 0.1  # of the windows, for a pass
REASONS = frozendict(
    too_short="the electrical tests require at least 0.5 s of signal",
    invalid_signal="the currents, voltages or rotor angle are missing or clipped for too long",
    no_operating_point="the motor does not carry a sinusoidal current of at least 20 Hz and 4 % of "
    "rated_current_a for 0.5 s; if it does, check pole_pairs and rotor_angle",
    short_not_excluded="no open phase or switch, but excluding an inter-turn short requires the "
    "voltages, resistance_ohm, inductance_mh, and a speed at which the reactance dominates",
    eccentricity_not_excluded="no electrical fault, but the magnetic tones in the vibration are "
    "too weak to exclude eccentricity; record for longer or at a higher speed",
)
_get_score = attrgetter("score")


class MotorWindow(NamedTuple):
    """The results of one window. It has no statistics if it is invalid or unusable."""

    is_valid: bool
    span_s: tuple[float, float]
    statistics: tuple[Statistic, ...] = ()
    rpm: float | None = None
    cycle_ratios: ComplexArray | None = None
    modulation: Modulation | None = None


class MotorSummary:
    """The highest result of each test over consecutive `windows`, and those added later."""

    def __init__(self, thresholds: MotorThresholds, windows: Iterable[MotorWindow] = ()) -> None:
        self._thresholds = thresholds
        self._strongest: dict[tuple[str, str], Statistic] = {}  # by kind and quantity
        self._segment: deque[MotorWindow] = deque(maxlen=SEGMENT_WINDOW_COUNT)
        self._segment_results: dict[str, Statistic] = {}  # the highest of each kind
        self._modulation = Modulation.create_empty()
        self._window_count = self._invalid_count = self._speed_count = 0
        self._min_rpm, self._rpm_sum, self._max_rpm = math.inf, 0.0, 0.0
        for window in windows:
            self.add_window(window)

    def add_window(self, window: MotorWindow) -> None:
        """Add the next window. A result counts only as far as the previous window reaches it."""
        earlier = self._segment[-1].statistics if self._segment else ()
        previous = {(each.kind, each.quantity): each for each in earlier}
        for statistic in window.statistics:
            if other := previous.get(test := (statistic.kind, statistic.quantity)):
                lower = min(other, statistic, key=_get_score)
                lower = lower._replace(
                    phase=lower.phase if other.phase == statistic.phase else None,
                    span_s=(self._segment[-1].span_s[0], window.span_s[1]),
                )
                self._strongest[test] = max(self._strongest.get(test, lower), lower, key=_get_score)
        if self._window_count >= SEGMENT_WINDOW_COUNT and not self._window_count % (
            SEGMENT_WINDOW_COUNT // 2
        ):
            self._segment_results = self._evaluate_segment()
        self._segment.append(window)
        self._window_count += 1
        self._invalid_count += not window.is_valid
        if window.modulation:
            self._modulation = Modulation.combine_estimates([self._modulation, window.modulation])
        if rpm := window.rpm:
            self._min_rpm, self._max_rpm = min(self._min_rpm, rpm), max(self._max_rpm, rpm)
            self._rpm_sum, self._speed_count = self._rpm_sum + rpm, self._speed_count + 1

    def create_verdict(self, current_channel: str, vibration_channel: str | None) -> Verdict:
        """Return the verdict on everything but the bearing, with the channel names given."""
        statistics = self._collect_statistics()
        strongest = {each.kind: each for each in statistics}
        detected = [each for each in strongest.values() if each.score > 1]
        excluded = sorted({each.kind for each in statistics if each.is_conclusive})
        channels = {"eccentricity": vibration_channel}
        measurements = [
            Measurement(
                channels.get(kind) or current_channel,
                kind,
                s.level,
                s.unit or s.quantity,
                s.score,
                1.0,
            )
            for kind, s in strongest.items()
        ]
        count = self._speed_count
        speed = Speed(self._min_rpm, self._rpm_sum / count, self._max_rpm) if count else None
        spans_s = [[round(time_s, 6) for time_s in s.span_s] for s in statistics if s.span_s]
        details = {"electrical_window_s": spans_s[-1]} if spans_s else {}
        result = Verdict("no-fault-found", rpm=speed, details=details, measurements=measurements)
        if detected:
            findings = [Finding(each.kind, score=each.score, phase=each.phase) for each in detected]
            reason = "; ".join(map(_describe_statistic, reversed(detected)))
            return replace(result, verdict="fault", faults=findings, reason=reason, reason_code="")
        conditions = {
            "too_short": self._window_count < 2,
            "invalid_signal": self._invalid_count > MAX_INVALID_FRACTION * self._window_count,
            "no_operating_point": "open_switch" not in excluded,
            "short_not_excluded": "inter_turn" not in excluded,
            "eccentricity_not_excluded": vibration_channel and "eccentricity" not in excluded,
        }
        if code := next((code for code, applies in conditions.items() if applies), None):
            return replace(result, verdict="undecided", reason=REASONS[code], reason_code=code)
        reason = f"within the limits for {', '.join(excluded)}"
        if omitted := [k for k in MOTOR.fault_kinds if k not in (*excluded, *WHEEL.fault_kinds)]:
            reason += f" (not assessed: {', '.join(omitted)})"
        return replace(result, reason=reason)

    def _evaluate_segment(self) -> dict[str, Statistic]:
        """Return the highest results of the tests on a segment, including the latest one."""
        results = list(self._segment_results.values())
        ratios = [(w.cycle_ratios, w) for w in self._segment if w.cycle_ratios is not None]
        if len(windows := [w for each, w in ratios for _ in each]) > 5 * STEP_CYCLE_COUNT:
            step, cycle = evaluate_step(np.concatenate([r for r, _ in ratios]), self._thresholds)
            span_s = windows[cycle].span_s[0], windows[cycle + STEP_CYCLE_COUNT].span_s[1]
            results.append(step._replace(span_s=span_s))
        # The mean modulation of a long record would dilute an eccentricity that starts late.
        modulation = Modulation.combine_estimates(
            w.modulation for w in self._segment if w.modulation
        )
        if (result := evaluate_modulation(modulation, self._thresholds)) and result.score > 1:
            results.append(result)
        return {each.kind: each for each in sorted(results, key=_get_score)}

    def _collect_statistics(self) -> list[Statistic]:
        """Return the results of the tests that the detected faults leave valid, by rising score."""
        statistics, segment_results = list(self._strongest.values()), self._evaluate_segment()
        detected = {each.kind for each in statistics if each.score > 1}
        others = [] if detected else [segment_results.get("inter_turn")]
        if "demagnetisation" not in detected:  # a weak magnet modulates the tones too
            others.append(segment_results.get("eccentricity"))
            others.append(evaluate_modulation(self._modulation, self._thresholds))
        return sorted([*statistics, *filter(None, others)], key=_get_score)


def _describe_statistic(statistic: Statistic) -> str:
    scale, unit = (1, statistic.unit) if statistic.unit else (100, "%")
    level, limit = (f"{scale * each:.3g} {unit}" for each in (statistic.level, statistic.threshold))
    text = f"the {statistic.quantity} is {level}, above the limit of {limit}"
    if statistic.kind != "inter_turn":
        return text
    other_cause = "" if statistic.is_conclusive else "an unbalanced supply or "
    return f"{text} ({other_cause}a resistive joint also causes this)"
