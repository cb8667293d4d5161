"""Simulated sessions against real time, and the time to open a bench and to record from it."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import hil
import scenarios
from benchmarks.harness import Row, measure_time, register_benchmark
from benchmarks.processes import measure_command, measure_python
from tests.support.mock_machine import MockMachine

SESSIONS = {
    "engine": 'rpm = 1800\nlimits.rpm.max = 2500\nfaults = [{kind = "misfire", cylinder = 2}]',
    "wheel": 'rpm = 500\nlimits.rpm.max = 700\nfaults = [{kind = "outer", width_mm = 0.5}]',
}


def write_session(directory: str, machine: str, duration_s: float) -> Path:
    """Write a session with a speed limit, which checks the verdict after every block."""
    steps = f'[{{wait_s = 5}}, {{expect = "fault", for_s = {duration_s - 5}}}]'
    path = Path(directory, f"{machine}.toml")
    path.write_text(f'machine = "{machine}"\nstep = {steps}\n{SESSIONS[machine]}')
    return path


def _time_session(machine: str, duration_s: float) -> Row:
    with TemporaryDirectory() as directory:
        path, started_at = write_session(directory, machine, duration_s), time.perf_counter()
        result = scenarios.run(path, out=directory)
        elapsed_s = time.perf_counter() - started_at
    assert result.passed, result.checks
    note = f"{duration_s / elapsed_s:.0f}× real time"
    return Row("session", f"{machine}, {duration_s:g} s", elapsed_s, note=note)


@register_benchmark
def measure_sessions() -> Iterator[Row]:
    """Simulate, check the limit, diagnose, and write the journal and the recording."""
    for machine in SESSIONS:
        _time_session(machine, 6)  # loads the kernels
        yield _time_session(machine, 20)
        yield _time_session(machine, 300)._replace(is_headline=machine == "engine")


@register_benchmark
def measure_session_command() -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        cost = measure_command(
            f"run {write_session(directory, 'engine', 600)}", directory=directory
        )
    note = f"{600 / cost.seconds:.0f}× real time; {cost}"
    yield Row("evrig run", "engine, 600 s", cost.seconds, note=note)


@register_benchmark
def measure_bench_opening() -> Iterator[Row]:
    def run_bench() -> None:
        with hil.open_bench(path) as bench:
            bench.set(rpm=2000)
            bench.read(0.1)

    with (
        TemporaryDirectory() as directory,
        hil.serve(MockMachine(), instrument="bench", fast=True) as virtual,
    ):
        (path := Path(directory, "bench.toml")).write_text(virtual.bench_toml())
        duration_s, _ = measure_time(run_bench, repeats=5, budget_s=5)
        imports = "import numpy, pydantic.main, pyvisa_py"
        import_s = measure_python("-c", imports, directory=directory, repeats=3).seconds
    note = f"starting Python with NumPy, pydantic and PyVISA takes {import_s:.2f} s of it"
    yield Row(
        "open a supervised bench", "DAQ and 2 supplies, to the first block", duration_s, note=note
    )
