"""The plant of a session on a closed-loop bench, and the checks of the loop's timing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from evrig_core.config import read_toml, validate_config
from evrig_core.errors import add_error_context
from evrig_core.filesystem import PathLike
from recordings.source import Bench
from scenarios.checks import Check
from scenarios.definition.run import Run
lazy from hil.bench_file import BenchFile

UNDERRUN_CHECK = "the loop has no underrun"


def create_plant(run: Run, bench_path: PathLike) -> Bench | None:
    """Return the simulator of `run` with the streamed channels too, or None without a loop."""
    if not Path(bench_path).is_file():
        return None
    tables = read_toml(Path(bench_path))
    with add_error_context(bench_path):
        if not (file := validate_config(BenchFile, tables)).is_closed_loop:
            return None
        streamed = [str(table["channel"]) for table in file.streams.values() if "channel" in table]
        channels = (*cast("Any", run.create_simulator(wired=True)).channels, *streamed)
        case = run.case.model_copy(update={"channels": channels})
        return replace(run, case=case).create_simulator()


def _format_durations(statistics: Mapping[str, Any]) -> str:
    median_ms, worst_ms = statistics["median_s"] * 1e3, statistics["worst_s"] * 1e3
    return f"median {median_ms:.1f} ms, worst {worst_ms:.1f} ms"


def create_loop_checks(report: Mapping[str, Any] | None) -> Iterator[Check]:
    """Yield the checks of a bench's `loop_report`. A response that never occurred fails."""
    if report is None:
        return
    count, steps = report["underrun_count"], report["steps"]
    measured = f"{count} in {steps['count']} steps; step delay {_format_durations(steps)}"
    yield Check(UNDERRUN_CHECK, not count, measured)
    for name, response in report["responses"].items():
        count, missed_count = response["count"], response["missed_count"]
        measured = f"{missed_count} missed"
        if count:
            measured += f"; latency of {count}: {_format_durations(response)}"
        elif not missed_count:
            measured = "no event was answered, so the latency was not measured"
        passed = bool(count) and not missed_count
        yield Check(f"{name} responds within {response['within_s']:g} s", passed, measured)
