"""Every feature from the shell and from Python, on a small input and a hundredfold one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import soundfile

import diagnosis
import hil
import recordings
import scenarios
import simulator
from benchmarks.harness import Row, measure_time, register_benchmark
from benchmarks.processes import measure_command
from scenarios import reports

SMALL_SCALE, LARGE_SCALE = 1, 100
RECORDING_S, FILE_COUNT = 6, 4  # at the small scale
FAULT_CASES = '[[case]]\n[[case]]\nfaults = [{kind = "inner"}]'


@register_benchmark
def measure_start_up() -> Iterator[Row]:
    wheel = simulator.Wheel({"preset": "cwru"})
    wheel.inject({"kind": "inner"})
    with TemporaryDirectory() as directory:
        soundfile.write(f"{directory}/a.wav", wheel.read(10)["vibration"].values, 12_000, "FLOAT")
        for name, size, line in (
            ("evrig --help", "", "--help"),
            ("evrig diagnose", "10 s WAV", "diagnose a.wav --bearing 6205 --rpm 1797"),
        ):
            yield Row(name, size, measure_command(line, directory=directory, repeats=9).seconds)


@register_benchmark
def measure_demo() -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        for state in ("first run, compiling", "later runs"):
            cost = measure_command(
                "demo", directory=directory, NUMBA_CACHE_DIR=f"{directory}/cache"
            )
            yield Row("evrig demo", state, cost.seconds, note=str(cost))


def write_inputs(scale: int) -> None:
    """Write the scenarios and recordings that the features read, in the working directory."""
    seconds, file_count = RECORDING_S * scale, FILE_COUNT * scale
    wheel = 'machine = "wheel"\nrpm = 500\n'
    Path("one.toml").write_text(f"{wheel}seconds = {seconds}")
    Path("set.toml").write_text(f"{wheel}seconds = 4\nunits = {file_count // 2}\n{FAULT_CASES}")
    Path("good.toml").write_text(f"{wheel}seconds = 1\nunits = {file_count}")
    Path("engines.toml").write_text(
        f'machine = "engine"\nseconds = 1\nunits = {file_count // 2}\n'
        '[[case]]\n[[case]]\nfaults = [{kind = "misfire", cylinder = 1}]'
    )
    for name in ("one", "set", "good", "engines"):
        scenarios.simulate(f"{name}.toml", name)
    next(Path("one").glob("*.nc")).rename("one.nc")
    paths = sorted(Path("good").glob("*.nc"))
    rows = "".join(f"{path},b1,{600 * index}\n" for index, path in enumerate(paths))
    Path("series.csv").write_text(f"file,specimen,elapsed_s\n{rows}")


def write_report() -> None:
    section = reports.of_verdict("one", diagnosis.diagnose("one.nc"), recordings.read("one.nc"))
    reports.write_page([section], "b.html")


def list_features(scale: int) -> dict[str, Callable[[], object]]:
    """Return each command line with the Python call that does the same."""
    seconds = RECORDING_S * scale
    return {
        "info one.nc": lambda: recordings.describe("one.nc"),
        "diagnose one.nc": lambda: diagnosis.diagnose("one.nc"),
        "diagnose one.nc --report a.html": write_report,
        "plot one.nc --out a.png": lambda: reports.write_picture(
            reports.of_recording("one", recordings.read("one.nc")), "b.png"
        ),
        "convert one.nc a.wav": lambda: recordings.convert("one.nc", "b.wav"),
        "convert one.nc a.csv": lambda: recordings.convert("one.nc", "b.csv"),
        f"record daq.toml --seconds {seconds} --out a.nc": lambda: hil.record(
            "daq-2.toml", seconds, "b.nc"
        ),
        "run one.toml": lambda: scenarios.run("one.toml"),
        "monitor one.nc": lambda: scenarios.run_monitor("one.nc"),
        "simulate set.toml --out a": lambda: scenarios.simulate("set.toml", "b"),
        "evaluate set": lambda: scenarios.evaluate("set"),
        "evaluate set --events": lambda: scenarios.evaluate_events("set"),
        "train set --method order-logistic --out a.model": lambda: scenarios.train(
            "set", "order-logistic"
        ),
        "train engines --method siostm --out e.model": lambda: scenarios.train("engines", "siostm"),
        "update e.model engines --out f.model": lambda: scenarios.update_model(
            "e.model", "engines"
        ),
        "indicators good --out a-table.csv": lambda: scenarios.compute_indicators("good"),
        "baseline good --out a.baseline": lambda: scenarios.learn_baseline("good"),
        "trend series.csv": lambda: scenarios.compute_trends("series.csv"),
    }


def time_features(scale: int) -> Iterator[tuple[str, dict[str, str]]]:
    with TemporaryDirectory() as directory, chdir(directory):
        write_inputs(scale)
        with ExitStack() as stack:
            for name in ("daq.toml", "daq-2.toml"):  # each plays the recording once
                daq = stack.enter_context(scenarios.serve("one.nc", fast=True))
                Path(name).write_text(daq.bench_toml())
            for line, call in list_features(scale).items():
                cost = measure_command(line, directory=directory)
                duration_s, _ = measure_time(call, repeats=1)
                cells = {"command (s)": f"{cost.seconds:.2f}", "Python (s)": f"{duration_s:.2f}"}
                yield line, cells | {"peak (MB)": f"{cost.peak_mb:.0f}"}


@register_benchmark
def measure_commands() -> Iterator[dict[str, str]]:
    list(time_features(SMALL_SCALE))  # imports and compiles, which the Python times exclude
    small, large = dict(time_features(SMALL_SCALE)), dict(time_features(LARGE_SCALE))
    for (line, small_cells), large_cells in zip(small.items(), large.values(), strict=True):
        yield (
            {"feature": f"`{line.partition(' --seconds')[0].partition(' --out')[0]}`"}
            | {f"small, {heading}": cell for heading, cell in small_cells.items()}
            | {f"large, {heading}": cell for heading, cell in large_cells.items()}
        )
