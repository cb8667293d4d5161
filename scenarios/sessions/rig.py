"""Rig: the commands, waits and checks that a timeline can use."""

from collections.abc import Generator
from typing import Any

import numpy as np
import simpy

from diagnosis.verdict import Verdict
from evrig_core.config import validate_config
from evrig_core.errors import InputError
from recordings.recording import Recording
from recordings.source import Bench, Source
from scenarios.checks import Check
from scenarios.definition.run import Run
from scenarios.definition.script import TimelineFunction, load_script
from scenarios.definition.steps import Step, Timeline
from scenarios.methods import TrainedMethod
from scenarios.sessions.event_log import format_values
from scenarios.sessions.expectation import start_expectation
from scenarios.sessions.runner import TimelineRunner
lazy from scenarios.sessions.measurement import start_measurement


class Rig(Source):
    """The interface of a timeline to its bench. Reading it reads the bench and advances `env`.

    Parameters
    ----------
    run : Run
    bench : Bench
    method : TrainedMethod, optional
        The live diagnosis of a session. Only in a session is a failed `assert` a failed check.
    timeline : callable, optional
        The script's function, if it has been loaded. By default the script is executed anew.
    endless : bool
        Whether the signal continues after the timeline and `seconds`.

    Attributes
    ----------
    env : simpy.Environment
    variables : dict
        This run's values of the scenario's table `variables`.
    rng : numpy.random.Generator
        Seeded for this run.
    checks : list of Check
    events : list of Event
    runner : TimelineRunner
        Executes the timeline. A script does not need it.
    """

    def __init__(
        self,
        run: Run,
        bench: Bench,
        *,
        method: TrainedMethod | None = None,
        timeline: TimelineFunction | None = None,
        endless: bool = False,
    ) -> None:
        self._run, self._bench = run, bench
        self.variables, self.nameplate = run.case.variables, bench.nameplate
        self.rng = np.random.default_rng([run.seed, run.key])
        process = self._execute_timeline(timeline)
        self.runner = runner = TimelineRunner(run, bench, process, method, is_endless=endless)
        self.env, self.checks, self.events = runner.env, runner.log.checks, runner.log.events

    @property
    def now(self) -> float:
        """The signal time [s]."""
        return self.runner.now_s

    @property
    def latest(self) -> Recording | None:
        """The last block of signal, without ground truth."""
        return self.runner.latest

    @property
    def verdict(self) -> Verdict:
        """The live verdict. In a dataset, the diagnosis starts when a script first reads this."""
        return self.runner.diagnosis.request_verdict()

    def set(self, *, ramp_s: float = 0.0, **setpoints: float) -> None:
        """Start moving set-points to new values. The timeline continues meanwhile.

        Parameters
        ----------
        ramp_s : float
            Duration of the linear ramp [s].
        **setpoints : float
            Target values by name, such as `rpm`.

        Raises
        ------
        InputError
            If the bench has no such set-point, or a value is out of its range.
        """
        validate_config(Step, {"set": setpoints, "ramp_s": ramp_s})
        self._bench.check(setpoints)
        self._bench.set(ramp_s=ramp_s, **setpoints)
        text = format_values(setpoints) + (f" over {ramp_s:g} s" if ramp_s else "")
        self.runner.log_command("set", text, setpoints=setpoints, ramp_s=ramp_s)

    def inject(self, **fault: Any) -> None:
        """Start a fault.

        Parameters
        ----------
        **fault
            Its keys, such as ``kind="misfire", cylinder=2``.

        Raises
        ------
        InputError
            If the bench cannot inject it.
        """
        self._bench.check({}, [fault])
        self._bench.inject(fault)
        self.runner.fault_changed_s = self.now
        is_mounted = self._bench.is_mounted(fault)
        self.runner.log_command("inject", format_values(fault), fault=fault, mounted=is_mounted)

    def clear(self) -> None:
        """End every injected fault."""
        self._bench.clear()
        self.runner.fault_changed_s = self.now
        self.runner.log_command("clear", "all faults")

    def wait(self, seconds: float) -> simpy.Event:
        """Let signal time pass.

        Parameters
        ----------
        seconds : float
            Duration [s].

        Returns
        -------
        simpy.Event
            The event to yield.
        """
        event = self.env.timeout(validate_config(Step, {"wait_s": seconds}).seconds)
        return self.env.require_yield(event, f"rig.wait({seconds})")

    def expect(self, label: str, *, within_s: float = 0.0, for_s: float = 0.0) -> simpy.Event:
        """Check that the verdict becomes `label`, and then stays so.

        The check always takes `within_s + for_s`, so that a timeline is the same on every bench
        and with every method.

        Parameters
        ----------
        label : str
            A fault label, `healthy`, `fault` or `undecided`.
        within_s : float
            Time allowed for the verdict to become `label` [s].
        for_s : float
            Time after `within_s` for which it must stay so [s].

        Returns
        -------
        simpy.Event
            The event to yield. Its value is whether the check passed.

        Raises
        ------
        InputError
            If both times are 0, or the default diagnosis never reports `label`.
        """
        step = validate_config(Step, {"expect": label, "within_s": within_s, "for_s": for_s})
        event = start_expectation(self.runner, step, self._run.machine)
        return self.env.require_yield(event, f"rig.expect({label!r})")

    def measure(self, limits: dict[str, Any] | str, *, for_s: float) -> simpy.Event:
        """Measure condition indicators, and record a check of each against its limits.

        Parameters
        ----------
        limits : dict or "baseline"
            Such as ``{"rms": {"max": 2.0}}``, or the limits of the session's baseline.
        for_s : float
            Duration of the measurement [s].

        Returns
        -------
        simpy.Event
            The event to yield. Its value is whether all checks passed.

        Raises
        ------
        InputError
            If an indicator is unknown, a limit is invalid, or the session has no baseline.
        """
        step = validate_config(Step, {"measure": limits, "for_s": for_s})
        return self.env.require_yield(start_measurement(self.runner, step), "rig.measure")

    def check(
        self, name: str, passed: bool, seen: str = "", latency_s: float | None = None
    ) -> None:
        """Record a check.

        Parameters
        ----------
        name, passed, seen, latency_s
            The fields of the `Check`.
        """
        self.runner.log.add_check(Check(name, bool(passed), seen, latency_s))

    def stop(self, reason: str) -> None:
        """End the run now, as failed.

        Parameters
        ----------
        reason : str
            The text of the failed check.
        """
        self.runner.stop_at_limit(reason)

    def background(self, process: Timeline) -> simpy.Event:
        """Start a SimPy process that may still be running when the run ends.

        Parameters
        ----------
        process : generator

        Returns
        -------
        simpy.Event
            The process.
        """
        return self.env.start_background_process(process)

    def read(self, seconds: float) -> Recording:
        """Return the next `seconds` [s] of signal, and execute the timeline meanwhile."""
        return self.runner.read_signal(seconds)

    def close(self) -> None:
        """Close the bench."""
        self._bench.close()

    def _execute_timeline(self, timeline: TimelineFunction | None) -> Timeline:
        if (rpm := self._run.case.parameters.get("rpm")) is not None:
            self.set(rpm=rpm)
        for fault in self._run.case.faults:
            self.inject(**fault)
        if self._run.is_scripted:
            timeline = timeline or load_script(self._run.path)[1]
            if not isinstance(process := timeline(self), Generator):
                raise InputError("timeline never yields; write `yield rig.wait(seconds)`")
            yield from process
        for step in self._run.case.step:
            if step.set is not None:
                self.set(ramp_s=step.ramp_s, **step.set)
            elif step.inject is not None:
                self.inject(**step.inject)
            elif step.clear:
                self.clear()
            elif step.expect is not None:
                yield self.expect(step.expect, within_s=step.within_s, for_s=step.for_s)
            elif step.measure is not None:
                yield start_measurement(self.runner, step)
            else:
                yield self.wait(step.seconds)
