"""A timed test with checks, on the simulator, on instruments or on an earlier recording."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import (
    PathLike,
    check_output_is_not_input,
    lock_directory,
    prepare_output_path,
)
from evrig_core.user_code import describe_exception
from hil.errors import LimitExceeded
from hil.supervisor.client import SupervisedBench
from hil.supervisor.messages import RunOptions
from recordings.source import Bench
from scenarios.checks import Check, Traceability
from scenarios.definition.run import Run
from scenarios.definition.scenario import Scenario
from scenarios.methods import (
    BaselineMethod,
    DefaultMethod,
    Method,
    MethodSpec,
    ModelMethod,
    resolve_trained_method,
)
from scenarios.sessions import results as files
from scenarios.sessions.benches import create_bench, warm_up_diagnosis
from scenarios.sessions.closed_loop import create_loop_checks
from scenarios.sessions.event_log import Event
from scenarios.sessions.expectation import validate_expected_label
from scenarios.sessions.replay import load_recorded_commands, require_commands
from scenarios.sessions.results import Session as Session
from scenarios.sessions.rig import Rig
from scenarios.sessions.runner import LIMITS_CHECK, LIVE_BLOCK_S
lazy from diagnosis.condition.baseline import Baseline
lazy from scenarios.sessions.measurement import validate_step
lazy from scenarios.station import append_results, check_results_table

COMPLETION_CHECK = "runs to its end"
VERIFICATION_CHECK = "completes a check"
MIN_PARALLEL_DURATION_S = (
    120.0  # a second process takes 1.5 s to start, and saves 13 ms each second
)


def run(
    session: PathLike,
    *,
    bench: PathLike | Bench | None = None,
    replay: PathLike | None = None,
    out: PathLike | None = None,
    method: MethodSpec = None,
    model: PathLike | None = None,
    baseline: Baseline | PathLike | None = None,
    load: float | None = None,
    serial: str | None = None,
    operator: str | None = None,
    results: PathLike | None = None,
    junit: PathLike | None = None,
    visa_library: str = "auto",
    overwrite: bool = False,
    on_block: Callable[[Rig, Sequence[Event]], None] = lambda rig, events: None,
) -> Session:
    """Run a session with a live diagnosis.

    Parameters
    ----------
    session : path-like
        A `.toml` or `.py` scenario file of one run.
    bench : path-like or Bench, optional
        A bench file, or a Bench that has not been entered. A user-defined Bench is copied to the
        supervisor process, which enters and closes it. By default the session is simulated.
    replay : path-like, optional
        A recording to run on, in place of a bench.
    out : path-like, optional
        The output directory. By default, a new one in `evrig-runs`.
    method : str or callable, optional
        A function from Recording to Verdict, or `module:name` of one.
    model : path-like, optional
        A model file, in place of `method`.
    baseline : Baseline or path-like, optional
        Extends the default diagnosis, and gives the limits of ``measure = "baseline"``.
    load : float, optional
        The load, if the baseline depends on it and no channel gives it.
    serial, operator : str, optional
        The unit's serial number and the operator, which every result holds.
    results : path-like, optional
        The station's CSV table. A row for each check is appended, once signal has been acquired.
        The session must then have a check.
    junit : path-like, optional
        A further path for the JUnit XML, which is written however the run ends.
    visa_library : str
        As for `hil.open_bench`.
    overwrite : bool
        Whether to replace the files of an earlier session.
    on_block : callable, optional
        Called with the Rig and all events so far after each block of signal, for display.

    Returns
    -------
    Session

    Raises
    ------
    InputError
        If a file or an argument is invalid, or the script or the method raises an exception.
    hil.BenchError
        If an instrument fails, the script or the method blocks, or an output cannot be confirmed
        off. A violated limit is a failed check.
    """
    bench_path = None if isinstance(bench, Bench) else bench
    junit_path, directory = Path(junit).absolute() if junit else None, None
    inputs = [session, bench_path, replay, model]
    inputs += [baseline] if isinstance(baseline, str | os.PathLike) else []
    if junit:
        prepare_output_path(junit, overwrite=overwrite, inputs=[*inputs, results])
    # Until the session has ended, its files report a failure, which is what a kill leaves behind.
    unfinished = Check(COMPLETION_CHECK, False, "the session is still running, or it was killed")
    source = str(bench_path or (replay and f"replay of {replay}") or "simulator")
    result = Session(Path(session).name, source, "", 0.0, [unfinished], [], Path(out or ""))
    result = replace(result, traceability=Traceability.from_current_time(serial, operator))
    with ExitStack() as stack:

        def reserve_directory(path: Path) -> Path:
            check_output_is_not_input(path / files.RECORDING_FILE, [replay])
            stack.enter_context(lock_directory(path.absolute()))
            if not overwrite:
                files.check_directory_has_no_session(path)
            return path.absolute()

        rig = None
        try:
            if out is not None and Path(out).exists():
                directory = reserve_directory(Path(out))
            files.write_result(result, directory, junit_path)
            if bench and replay:
                raise InputError(
                    "specify bench or replay, not both", parameters=("bench", "replay")
                )
            trained = resolve_trained_method(method, model, baseline, load)
            scenario = Scenario(session)
            single_run = _select_single_run(scenario, trained)
            supervised = create_bench(single_run, bench, replay, visa_library)
            duration_s = single_run.case.seconds or single_run.case.steps_s
            is_simulated = not (bench or replay)
            options = RunOptions(
                limits=single_run.limits,
                duration_s=duration_s or None,
                overwrite=overwrite,
                provenance=single_run.provenance if is_simulated else {},
                max_backlog_s=supervised.client_timeout_s,
                interrupts_client=True,
                reads_ahead=is_simulated and _is_worth_process(duration_s),
            )
            with add_error_context(session):
                supervised.configure_run(options)
                if results and not _can_have_check(single_run, supervised):
                    message = "results needs a session with an expect or measure step, or a limit"
                    raise InputError(message, parameters=["results"])
            if results:
                check_results_table(results)
            rig = Rig(single_run, supervised, method=trained, timeline=scenario.timeline)
            if replay and (commands := load_recorded_commands(single_run, replay)) is not None:
                require_commands(rig.runner, commands)
            path = files.create_default_directory(scenario.path) if out is None else Path(out)
            directory = directory or reserve_directory(path)
            source = supervised.name if bench else source
            result = replace(result, bench=source, method=trained.name, folder=path)
            files.write_result(result, directory, junit_path)
            if supervised.has_outputs:
                warm_up_diagnosis(single_run, trained)
            recording_path = directory / files.RECORDING_FILE
            supervised.configure_run(replace(options, recording_path=recording_path))
            log = stack.enter_context((directory / files.EVENTS_FILE).open("w", buffering=1))
            rig.runner.log.listeners.insert(
                0, lambda event: log.write(json.dumps(event.as_json(), default=str) + "\n")
            )
            _execute_timeline(rig, supervised, on_block)
            _add_final_checks(rig, supervised, needs_check=bool(results))
            result = replace(result, checks=rig.checks)
        except BaseException as error:
            failure = Check(COMPLETION_CHECK, False, describe_exception(error))
            result = replace(result, checks=[failure])
            if rig:
                rig.check(*failure)
                rig.runner.fail_unfinished_checks()
                result = replace(result, checks=rig.checks)
            raise
        finally:
            if rig:
                trace = result.traceability.add_instruments(rig.runner.provenance)
                result = replace(result, seconds=rig.now, events=rig.events, traceability=trace)
                result = replace(result, loop=supervised.loop_report)
            files.write_result(result, directory, junit_path)
            if results and result.seconds:
                append_results(results, result.name, result.checks, result.traceability)
    return result


def _execute_timeline(
    rig: Rig, bench: SupervisedBench, on_block: Callable[[Rig, Sequence[Event]], None]
) -> None:
    rig.runner.on_idle = bench.read_ahead
    try:
        with bench:
            for _ in rig.blocks(LIVE_BLOCK_S):
                on_block(rig, rig.events)
        if all(check.passed for check in rig.checks) and (error := bench.get_error()):
            raise error  # the script or the method caught it
    except LimitExceeded as violation:  # after the last read
        rig.stop(str(violation))
    rig.runner.fail_unfinished_checks()


def _is_worth_process(duration_s: float) -> bool:
    """Return whether a simulation gains from running beside the diagnosis, on another core."""
    return duration_s >= MIN_PARALLEL_DURATION_S and (os.process_cpu_count() or 1) > 1


def _can_have_check(run: Run, bench: SupervisedBench) -> bool:
    """Return whether `run` can have a check. A script's checks are known only as it runs."""
    has_step = any(step.expect or step.measure is not None for step in run.case.step)
    return has_step or run.is_scripted or bench.has_limits


def _add_final_checks(rig: Rig, bench: SupervisedBench, *, needs_check: bool) -> None:
    """Add the check of the limits if the timeline had no other, and those of a closed loop."""
    if not rig.checks and bench.has_limits:
        rig.check(LIMITS_CHECK, True, f"measured for {rig.now:g} s")
    if not rig.checks and needs_check:
        rig.check(VERIFICATION_CHECK, False, "the script checked nothing, so no unit has passed")
    for check in create_loop_checks(bench.loop_report):
        rig.check(*check)


def _select_single_run(scenario: Scenario, method: Method) -> Run:
    if scenario.size > 1:
        message = f"a session is one run, but this file sweeps {scenario.size}; simulate a sweep"
        raise InputError(message, path=scenario.path)
    run = scenario.select_run(wired=True)
    if isinstance(method, ModelMethod) and method.load_target().pipeline.machine != run.machine:
        raise InputError(f"{method.name}: is no model of the {run.machine} that this session runs")
    for number, step in enumerate(run.case.step, 1):
        if step.measure is not None:
            with add_error_context(f"{scenario.path}: step.{number}.measure"):
                validate_step(step, method)
        if step.expect is not None and isinstance(method, DefaultMethod):
            with add_error_context(f"{scenario.path}: step.{number}.expect"):
                validate_expected_label(step.expect, run.machine)
    if isinstance(method, BaselineMethod) and not (
        run.is_scripted or any(step.expect or step.measure == {} for step in run.case.step)
    ):
        message = 'no step uses the baseline; add one with measure = "baseline" and for_s'
        raise InputError(message, path=scenario.path)
    return run
