"""The `measure` step of a session: condition indicators against stated or learned limits."""

import re
from collections.abc import Generator
from difflib import get_close_matches
from typing import Any

import simpy

from diagnosis.condition.indicators import VALID, Observation, measure_indicators, split_key
from diagnosis.condition.limit_check import LimitCheck
from evrig_core.errors import InputError, format_suggestion
from evrig_core.intervals import TIME_TOLERANCE_S
from evrig_core.units import get_si_conversion
from recordings.recording import Recording, join
from scenarios.checks import Check, IndicatorCheck, list_verdict_checks
from scenarios.definition.steps import IndicatorLimits, Step
from scenarios.methods import BaselineMethod, Method, TrainedMethod
from scenarios.sessions.runner import TimelineRunner

INDICATOR_NAMES = (
    *("mean", "rms", "peak", "crest_factor", "kurtosis", "skewness", "velocity_rms"),
    *("positive_sequence", "negative_sequence", "zero_sequence", "current_unbalance"),
    *("high_frequency_rms", "order_1", "order_2", "order_3", "band_1000_hz"),
    *("envelope_kurtosis", "outer_envelope", "outer_level"),
)
MIN_TYPO_SIMILARITY = 0.65  # two swapped letters of three give 0.67
NAME_PATTERN = r"band_\d+_hz|\w+_(envelope|level|score|contribution)"


def validate_step(step: Step, method: Method) -> None:
    """Raise InputError if a `measure` step misspells an indicator, or needs a missing baseline.

    Any other unknown name may be a plug-in machine's. If not, its check fails as not measured.
    """
    if not step.measure and not isinstance(method, BaselineMethod):
        raise InputError('measure = "baseline" needs a baseline', parameters=["baseline"])
    for name in (split_key(key)[1] for key in step.measure or ()):
        is_known = name in INDICATOR_NAMES or re.fullmatch(NAME_PATTERN, name)
        if not is_known and get_close_matches(name, INDICATOR_NAMES, cutoff=MIN_TYPO_SIMILARITY):
            suggestion = format_suggestion(name, INDICATOR_NAMES)
            raise InputError(f"no indicator is named {name!r}; {suggestion}")


def start_measurement(runner: TimelineRunner, step: Step) -> simpy.Event:
    """Start the process of a `measure` step, whose value is whether all its checks passed."""
    if (method := runner.method) is None:  # a dataset has no checks
        return runner.env.timeout(step.for_s, True)
    validate_step(step, method)
    context = f" from {(start_s := runner.now_s):g} s"
    runner.pending_checks.append(name := f"measures for {step.for_s:g} s{context}")

    def measure_signal() -> Generator[Any, Any, bool]:
        end_event, blocks = runner.env.timeout(step.for_s), list[Recording]()
        while runner.now_s < start_s + step.for_s - TIME_TOLERANCE_S:
            yield runner.block_event
            if runner.latest and runner.now_s > start_s:
                blocks.append(runner.latest)
        checks = check_signal(join(blocks), step, method, context)
        runner.pending_checks.remove(name)
        for check in checks:
            runner.log.add_check(check)
        yield end_event
        return all(check.passed for check in checks)

    return runner.env.process(measure_signal())


def check_signal(signal: Recording, step: Step, method: TrainedMethod, context: str) -> list[Check]:
    """Return the checks of a `measure` step on `signal`. `context` ends each name."""
    if not step.measure:
        return list_verdict_checks(method.diagnose_recording(signal), context)
    needs_diagnosis = any(key.endswith(("level", "score", "contribution")) for key in step.measure)
    observation, checks = measure_indicators(signal, diagnose=needs_diagnosis), list[Check]()
    for name, limits in step.measure.items():
        # A name without a channel applies to every channel that has it or could not be measured.
        keys = [key for key in observation.values if name in (key, split_key(key)[1])]
        if "." not in name and (
            not keys or {split_key(k)[0] for k in keys} & {*observation.quality}
        ):
            keys += [f"{c}.{name}" for c, code in observation.quality.items() if code != VALID]
        checks += [
            _check_limits(observation, k, limits, context) for k in dict.fromkeys(keys or [name])
        ]
    return checks


def _check_limits(
    observation: Observation, key: str, limits: IndicatorLimits, context: str
) -> Check:
    """Return the check of one indicator, which fails unless a valid signal gave its value."""
    channel, value = split_key(key)[0], observation.values.get(key)
    unit, quality = observation.units.get(key, ""), observation.quality.get(channel, VALID)
    cause = "" if quality == VALID else f"{channel}: {quality}"
    if value is None:
        cause = cause or "it needs another channel, nameplate key, sample rate or duration"
    elif limits.unit is not None:
        (si_unit, factor), (limit_unit, divisor) = map(get_si_conversion, (unit, limits.unit))
        if si_unit == limit_unit:
            value *= factor / divisor
        else:
            value, cause = None, f"it is in {unit!r}, and the limits in {limits.unit!r}"
    limit = LimitCheck(key, value, limits.unit or unit, limits.min, limits.max)
    return IndicatorCheck.from_limit(limit, context, cause)
