"""The latency of the example closed loop. EVRIG_FULL_STUDY=1 runs it for ten minutes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import recordings
import scenarios
from benchmarks.bench_supervisor import IS_FULL_STUDY, get_load_average
from benchmarks.harness import register_study
from tests.support.closed_loop import measure_fuel_cut_delays_s

SESSION = f"""
machine = "engine"
rpm = 1800
seconds = {600 if IS_FULL_STUDY else 45}
channels = ["crank", "cam", "fuel_command_2"]
faults = [{{ kind = "misfire", cylinder = 2 }}]
limits.rpm = {{ min = 1200, max = 2400 }}
"""


@register_study
def measure_loop_latency() -> Iterator[dict[str, Any]]:
    """Cylinder 2 misfires whenever the controller restores its fuel, about twice a second."""
    with tempfile.TemporaryDirectory() as name:
        scenarios.copy_examples(directory := Path(name))
        (session_path := directory / "session.toml").write_text(SESSION)
        result = scenarios.run(
            session_path, bench=directory / "loop_bench.toml", out=directory / "a"
        )
        delays_s = measure_fuel_cut_delays_s(recordings.read(result.folder / "recording.nc"))
    assert result.loop
    steps, response = result.loop["steps"], result.loop["responses"]["fuel_cut"]
    recorded = {"count": len(delays_s), "median_s": median(delays_s), "worst_s": max(delays_s)}
    step_note = (
        f"{result.loop['underrun_count']} underruns and {steps['late_count']} late steps in "
        f"{result.seconds:g} s, at a load average of {get_load_average()}"
    )
    for quantity, statistics, note in (
        (
            "Latency from a misfire to the fuel cut",
            response,
            f"{response['missed_count']} above 50 ms",
        ),
        ("The same in the plant's time", recorded, "from the recorded channels"),
        ("Step delay", steps, step_note),
    ):
        yield {
            "quantity": quantity,
            "count": statistics["count"],
            "median [ms]": statistics["median_s"] * 1e3,
            "worst [ms]": statistics["worst_s"] * 1e3,
            "note": note,
        }
