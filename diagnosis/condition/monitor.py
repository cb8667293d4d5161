"""The default diagnosis of any machine, combined with a comparison against a baseline."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diagnosis.condition.indicators import (
    CLIPPED,
    VALID,
    Observation,
    WindowSplitter,
    measure_window,
    split_key,
)
from diagnosis.condition.limit_check import LimitCheck
from diagnosis.condition.limits import (
    SVDD_KEY,
    BaselineLimits,
    Expectation,
    Reason,
    format_level_key,
)
from diagnosis.monitor import MONITORS, MachineMonitor, monitor_for
from diagnosis.verdict import UNDECIDED, Finding, Speed, Verdict
from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.machines import ANOMALY
from recordings.nameplate import Nameplate
from recordings.recording import Recording

MIN_WINDOW_FRACTION = 0.5  # of the baseline's window, for a shorter recording to be compared
MAX_EXCLUDED_FRACTION = 0.1  # of the windows, for a pass
MAX_LISTED_COUNT = 3
# The default diagnosis cannot tell whose lines these are. A baseline that has such lines can.
LINE_CODES = frozenset(
    {"borderline", "intermittent", "cage_modulation", "coincident_source", "ambiguous_part"}
    | {"speed_mismatch", "unattributed_impacts"}
)
# It cannot resolve fault orders. If that was so for the baseline too, the levels decide.
RESOLUTION_CODES = frozenset({"too_short", "speed_unknown"})


class _Comparison(NamedTuple):
    """One window. Without `expected`, it has a `reason`; with both, it can fail but not pass."""

    observation: Observation
    expected: Expectation | None = None
    reason: Reason | None = None


class BaselineMonitor(MachineMonitor):
    """A streaming diagnosis against a baseline. `Baseline.create_monitor` returns one.

    Parameters
    ----------
    nameplate : Nameplate
        Its keys replace those that the baseline stores.
    baseline : Baseline
    memory_s : float, optional
        Length of the sliding analysis window [s]. By default all input is used.
    load : float, optional
        The load, if the baseline depends on it and no channel gives it.
    """

    def __init__(
        self,
        nameplate: Nameplate,
        baseline: BaselineLimits,
        *,
        memory_s: float | None = None,
        load: float | None = None,
    ) -> None:
        super().__init__(Nameplate(**baseline.nameplate).updated(nameplate), memory_s=memory_s)
        self.baseline, self._load = baseline, baseline.load_name if load is None else load
        self._default: MachineMonitor | None = None
        if self.nameplate.machine in MONITORS:
            self._default = monitor_for(self.nameplate, memory_s=memory_s)
        self._splitter = WindowSplitter(baseline.window_s)
        # The latest window is added to these at each verdict.
        window_count = max(int(memory_s / baseline.window_s) - 1, 0) if memory_s else None
        self._comparisons = deque[_Comparison](maxlen=window_count)
        self._duration_s = 0.0

    def get_update_interval_s(self, total_rate_hz: float) -> float:
        """Return the least time between live verdicts [s], so that they keep up with the input."""
        default_s = self._default.get_update_interval_s(total_rate_hz) if self._default else 0.0
        return max(2 * default_s, 0.5)

    def feed(self, block: Recording) -> None:
        """Process the next block of the signal."""
        block = replace(block, nameplate=self.nameplate)
        self._duration_s += block.seconds
        if self._default:
            self._default.feed(block)
        self._comparisons.extend(map(self._compare_window, self._splitter.feed(block)))

    def verdict(self) -> Verdict:
        """Return the verdict on the blocks fed so far, or on the last `memory_s` of them."""
        default = self._default.verdict() if self._default else Verdict("no-fault-found")
        comparisons, window_s = list(self._comparisons), self.baseline.window_s
        if self._duration_s < MIN_WINDOW_FRACTION * window_s - TIME_TOLERANCE_S:
            text = f"too short: the baseline needs {MIN_WINDOW_FRACTION * window_s:.3g} s"
            comparisons = [_Comparison(Observation(0, 0), reason=Reason("too_short", text))]
        elif not comparisons or self._splitter.pending_s > 0.01 * window_s:
            comparisons.append(self._compare_window(self._splitter.get_latest_window()))
        checks, excesses = self._list_checks(comparisons)
        verdict = self._select_verdict(
            default, checks, excesses, _find_obstacle(comparisons, checks)
        )
        if verdict.verdict == "no-fault-found" and any(
            each.observation.steady_values for each in comparisons
        ):
            verdict = replace(verdict, reason=f"{verdict.reason}; isolated transients are excluded")
        if speeds := [rpm for each in comparisons if (rpm := each.observation.rpm)]:
            speed = Speed(min(speeds), float(np.mean(speeds)), max(speeds))
            verdict = replace(verdict, rpm=verdict.rpm or speed)
        origin = self.baseline.model_dump(include={"created", "record_count"})
        details = {"baseline": origin, "limits": [check.as_json() for check in checks]}
        return replace(verdict, details=verdict.details | details)

    def _compare_window(self, window: Recording) -> _Comparison:
        observation = measure_window(window, self._load, diagnose=True)
        expected = self.baseline.find_expectation(observation)
        codes = {name: observation.quality.get(name, VALID) for name in self.baseline.rates_hz}
        defects = [Reason(code, f"{name}: {code}") for name, code in codes.items() if code != VALID]
        if isinstance(expected, Reason):
            return _Comparison(observation, reason=[*defects, expected][0])
        # Clipping lowers a level, so a clipped channel that exceeds a limit does exceed it.
        is_usable = all(defect.code == CLIPPED for defect in defects)
        reason = defects[0] if defects else self.baseline.check_rates(observation)
        return _Comparison(observation, expected if is_usable else None, reason)

    def _list_checks(self, windows: list[_Comparison]) -> tuple[list[LimitCheck], dict[str, float]]:
        """Return each indicator's worst check, and each excess as a multiple of its margin."""
        baseline, worst = self.baseline, dict[str, tuple[float, LimitCheck]]()
        for observation, expected, _ in windows:
            if expected is None:
                continue
            checks = baseline.list_checks(observation, expected, len(windows))
            margins = baseline.compute_margins(
                expected.sample_count, len(windows), observation.duration_s
            )
            residuals = baseline.compute_residuals(observation, expected)
            ratios = (residuals * baseline.spreads_db / margins).tolist()
            if baseline.sphere and np.isfinite(residuals).all():
                distance, limit = baseline.sphere.compute_distance(residuals), baseline.sphere.limit
                checks.append(LimitCheck(SVDD_KEY, distance, "", None, limit))
                ratios.append(distance / limit)
            for check, ratio in zip(checks, ratios, strict=True):
                is_too_low = check.value is not None and not check.passed and ratio < 0
                rank = -math.inf if check.value is None else 1.0 if is_too_low else ratio
                if check.indicator not in worst or rank > worst[check.indicator][0]:
                    worst[check.indicator] = rank, check
        if baseline.sphere:  # it replaces the limits of the single indicators
            worst = {key: item for key, item in worst.items() if key == SVDD_KEY}
        excesses = {key: rank for key, (rank, _) in worst.items() if rank > 1}
        return [check for _, check in worst.values()], excesses

    def _select_verdict(
        self,
        default: Verdict,
        checks: list[LimitCheck],
        excesses: dict[str, float],
        obstacle: Reason | None,
    ) -> Verdict:
        """Return, in this order of precedence: a named fault, an anomaly, undecided, or a pass."""
        is_compared = excesses or not obstacle
        known = [f for f in default.faults if is_compared and self._is_known(f, excesses)]
        if faults := [finding for finding in default.faults if finding not in known]:
            return replace(default, faults=faults)
        if excesses:
            ranked = sorted(checks, key=lambda check: -excesses.get(check.indicator, 0))
            listed = [check.description for check in ranked[: min(len(excesses), MAX_LISTED_COUNT)]]
            reason = f"{len(excesses)} of {len(checks)} indicators are outside the baseline: "
            channel = split_key(ranked[0].indicator)[0] or None
            return replace(
                default,
                verdict="fault",
                faults=[Finding(ANOMALY, None, max(excesses.values()), channel)],
                reason=reason + "; ".join(listed),
                reason_code="outside_baseline",
            )
        if obstacle:
            return replace(
                default, verdict="undecided", reason=obstacle.text, reason_code=obstacle.code
            )
        code, known_codes = default.reason_code, {*self.baseline.known_reasons}
        has_lines = self.baseline.known_faults or known_codes & LINE_CODES
        is_usual = (code in LINE_CODES and has_lines) or code in RESOLUTION_CODES & known_codes
        if default.verdict == UNDECIDED and not is_usual:
            return default
        reason = f"within the baseline in all {len(self.baseline.indicators)} indicators"
        if default.reason:
            reason += f"; {'as in the baseline, ' * bool(known or is_usual)}{default.reason}"
        return replace(
            default,
            verdict="no-fault-found",
            faults=(),
            reason=reason,
            reason_code="within_baseline",
        )

    def _is_known(self, finding: Finding, excesses: dict[str, float]) -> bool:
        """Return whether the baseline has the line of `finding`, at no lower a level."""
        channels = [
            channel
            for channel, faults in self.baseline.known_faults.items()
            if finding.kind in faults and finding.channel in (None, channel)
        ]
        keys = {format_level_key(channel, finding.kind) for channel in channels}
        keys |= {key.removesuffix("_level") + "_envelope" for key in keys}
        return bool(keys) and keys.isdisjoint(excesses)


def _find_obstacle(comparisons: list[_Comparison], checks: list[LimitCheck]) -> Reason | None:
    """Return why a recording that exceeds no limit still cannot pass, or None."""
    reasons = [each.reason for each in comparisons if each.reason]
    if len(reasons) > MAX_EXCLUDED_FRACTION * len(comparisons):
        return reasons[0]
    for check in checks:
        if check.value is None:
            verdict = comparisons[-1].observation.verdict
            cause = f": {verdict.reason}" if verdict and verdict.verdict == UNDECIDED else ""
            return Reason("not_measured", f"{check.indicator} could not be measured{cause}")
        if not check.passed:
            advice = "check the sensor and the load"
            return Reason("level_too_low", f"{check.description}; {advice}")
    return None if checks else Reason("not_measured", "an indicator could not be measured")
