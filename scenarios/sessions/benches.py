"""The supervised bench of a session, and the checks that precede its first output."""

from contextlib import suppress

from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import PathLike
from hil.supervisor.client import SupervisedBench
from hil.supervisor.hardware import BenchAdapter
from recordings import storage
from recordings.recording import join
from recordings.source import Bench
from scenarios.definition.run import Run
from scenarios.definition.script import find_literal_commands
from scenarios.methods import BuiltinMethod, TrainedMethod, resolve_trained_method
from scenarios.sessions.closed_loop import create_plant
from scenarios.sessions.replay import ReplayBench
from scenarios.sessions.runner import LIVE_BLOCK_S
lazy from diagnosis.condition.indicators import measure_indicators
lazy from hil.bench import open_bench
lazy from simulator.base import SimulatedBench

WARM_UP_S = 2.0  # enough for each built-in diagnosis to reach a verdict


def create_bench(
    run: Run, bench: PathLike | Bench | None, replay: PathLike | None, visa_library: str
) -> SupervisedBench:
    """Return the unconnected bench; raise InputError if it cannot execute `run`."""
    if isinstance(bench, SupervisedBench):
        supervised = bench
    elif isinstance(bench, Bench):
        has_outputs = not isinstance(bench, SimulatedBench)
        supervised = SupervisedBench(BenchAdapter(bench, has_outputs=has_outputs))
    elif bench:
        supervised = open_bench(bench, visa_library=visa_library, plant=create_plant(run, bench))
    else:
        source = ReplayBench(storage.stream(replay)) if replay else run.create_simulator(wired=True)
        supervised = SupervisedBench(BenchAdapter(source, has_outputs=False))
    if (machine := supervised.nameplate.machine) not in (None, run.machine):
        message = f"its machine is {machine!r}, but the session is for {run.machine!r}"
        raise InputError(message, path=replay or supervised.name)
    with add_error_context(f"{run.path.name} cannot run"):
        run.check_commands(supervised)
        for setpoints, faults in find_literal_commands(run.path) if run.is_scripted else ():
            supervised.check(setpoints, faults)
    return supervised


def warm_up_diagnosis(run: Run, method: TrainedMethod) -> None:
    """Import and compile what the session will call, which takes seconds the first time.

    The simulated signal is fed as the live one will be, and the run's faults start halfway. A
    user's function or class is not called, since it may have side effects.
    """
    with suppress(InputError):  # the simulator may lack what a real bench has
        simulator = run.create_simulator(wired=True)
        blocks = [*simulator.blocks(LIVE_BLOCK_S, WARM_UP_S / 2)]
        for fault in run.case.all_faults[:1]:
            simulator.inject(fault)
        blocks += simulator.blocks(LIVE_BLOCK_S, WARM_UP_S / 2)
        signal = join(blocks).blind()
        if not isinstance(method, BuiltinMethod):  # it may well call the default diagnosis
            method = resolve_trained_method(None, None)
        monitor = method.create_monitor(signal.nameplate, WARM_UP_S)
        for block in blocks:
            monitor.feed(block.blind())
            monitor.verdict()
        if run.is_scripted or any(step.measure is not None for step in run.case.step):
            measure_indicators(signal, diagnose=True)
        method.diagnose_recording(signal)
