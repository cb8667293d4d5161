"""The `expect` step of a session: the live verdict against an expected label."""

from collections.abc import Generator
from typing import Any

import simpy

from diagnosis.verdict import UNDECIDED, Verdict
from evrig_core.errors import InputError, format_suggestion
from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.faults import HEALTHY, faults_of, matches_label
from recordings.machines import get_diagnosed_kinds
from scenarios.checks import Check
from scenarios.definition.steps import Step
from scenarios.methods import DefaultMethod
from scenarios.sessions.runner import TimelineRunner


def validate_expected_label(label: str, machine: str) -> None:
    """Raise InputError if the default diagnosis of `machine` can never report `label`."""
    kinds, verdicts = get_diagnosed_kinds(machine), [HEALTHY, "fault", "no-fault-found", UNDECIDED]
    if label not in verdicts and not all(fault.kind in kinds for fault in faults_of(label)):
        suggestion = format_suggestion(label, [*verdicts, *kinds])
        raise InputError(f"the default diagnosis never reports {label!r}; {suggestion}")


def start_expectation(runner: TimelineRunner, step: Step, machine: str) -> simpy.Event:
    """Start the process of an `expect` step, whose value is whether its check passed."""
    label = step.expect or ""
    if isinstance(runner.method, DefaultMethod):
        validate_expected_label(label, machine)
    name = label + (f" within {step.within_s:g} s" if step.within_s else "")
    name += (f" for {step.for_s:g} s" if step.for_s else "") + f" from {runner.now_s:g} s"
    runner.pending_checks.append(name)
    return runner.env.process(_check_verdicts(runner, step, label, name))


def _matches_verdict(verdict: Verdict, label: str) -> bool:
    """Return whether `verdict` is `label`: a fault label, or a class such as `fault`."""
    return label == verdict.verdict or (
        verdict.verdict != UNDECIDED and matches_label(verdict.label, label)
    )


def _check_verdicts(
    runner: TimelineRunner, step: Step, label: str, name: str
) -> Generator[Any, Any, bool]:
    end_event, get_verdict = runner.env.timeout(step.seconds), runner.diagnosis.request_verdict
    runner.env.timeout(step.within_s)  # a due event forces a new verdict
    deadline_s = runner.now_s + step.within_s - TIME_TOLERANCE_S
    command_time_s, changed_s = runner.command_time_s, runner.fault_changed_s
    while not (passed := _matches_verdict(get_verdict(), label)) and runner.now_s < deadline_s:
        yield runner.block_event
    latency_s = round(runner.now_s - changed_s, 6) if passed and step.within_s else None
    while passed and step.for_s and runner.now_s < deadline_s + step.for_s:
        yield runner.block_event
        passed = _matches_verdict(get_verdict(), label)
    runner.pending_checks.remove(name)
    actual = f"{get_verdict().label} at {runner.now_s:g} s: {get_verdict().reason}"
    if passed and command_time_s > deadline_s + step.for_s:
        passed, latency_s = False, None
        actual = f"the last command took effect only at {command_time_s:.3g} s"
    runner.log.add_check(Check(name, passed, actual, latency_s))
    yield end_event
    return passed
