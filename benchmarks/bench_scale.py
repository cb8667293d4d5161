"""Datasets and recordings at their largest: cores, count and length."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import recordings
from benchmarks.harness import Row, register_benchmark
from benchmarks.processes import Cost, measure_command


def measure_simulation(directory: str, scenario: str, jobs: int = 1) -> Cost:
    Path(directory, "scenario.toml").write_text(scenario)
    shutil.rmtree(Path(directory, "data"), ignore_errors=True)
    return measure_command(f"simulate scenario.toml --out data --jobs {jobs}", directory=directory)


@register_benchmark
def measure_cores() -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        start_up = measure_simulation(directory, 'machine = "wheel"\nseconds = 0.1\nunits = 2', 2)
        scenario = 'machine = "wheel"\nseconds = 30\nrpm = [300, 600]\nunits = 30'
        simulations = [measure_simulation(directory, scenario, jobs) for jobs in (1, 2)]
        evaluations = [
            measure_command(f"evaluate data --jobs {n}", directory=directory) for n in (1, 2)
        ]
    for name, (one, two) in {"simulate": simulations, "evaluate": evaluations}.items():
        note = f"{one.seconds / two.seconds:.1f} times as fast as one job"
        if name == "simulate":
            note += f"; start-up takes {start_up.seconds:.1f} s"
        yield Row(f"{name}, 2 jobs", "60 × 30 s", two.seconds, note=note)


@register_benchmark
def measure_many_recordings() -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        for count in (300, 3000):
            scenario = f'machine = "wheel"\nseconds = 0.1\nunits = {count}'
            cost = measure_simulation(directory, scenario, jobs=2)
            yield Row("simulate, 2 jobs", f"{count:,} × 0.1 s", cost.seconds, note=str(cost))


@register_benchmark
def measure_one_hour() -> Iterator[Row]:
    """Diagnose an hour of 4 vibration channels, and a quarter of an hour of an engine."""
    cases = ("engine", '"misfire", cylinder = 1', 900), ("wheel", '"inner"', 3600)
    with TemporaryDirectory() as directory:
        for machine, fault, seconds in cases:
            scenario = f'machine = "{machine}"\nseconds = {seconds}\nfaults = [{{kind = {fault}}}]'
            cost = measure_simulation(directory, scenario)
            note = f"{cost}; {seconds / cost.seconds:.0f}× real time"
            yield Row(f"simulate {machine}", f"{seconds} s", cost.seconds, note=note)
            [path] = Path(directory, "data").glob("*.nc")
            if is_wheel := machine == "wheel":
                with recordings.stream(path) as source:
                    blocks = map(_copy_to_four_channels, source.blocks(10))
                    recordings.write(blocks, path := Path(directory, "4.nc"))
            cost = measure_command(f"diagnose {path}", directory=directory)
            size = f"{seconds} s, 4 {'vibration ' * is_wheel}channels"
            yield Row(
                f"diagnose {machine}", size, cost.seconds, note=str(cost), is_headline=is_wheel
            )


def _copy_to_four_channels(block: recordings.Recording) -> recordings.Recording:
    copies = {f"vibration {n}": block["vibration"] for n in range(4)}
    nameplate = block.nameplate.updated(recordings.Nameplate(channel=tuple(copies)))
    return replace(block, channels=copies | {"tacho": block["tacho"]}, nameplate=nameplate)
