"""A long capture through NI's client, and the fault-injection sessions on each output back end."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import hil
import recordings
from benchmarks.bench_supervisor import IS_FULL_STUDY, get_load_average, summarise_trials
from benchmarks.harness import register_study
from recordings import Recording, Sampled
from recordings.channels import count_samples_before
from tests.support.fault_injection import FAULTS, run_trials
from tests.support.killed_captures import RATE_HZ, CounterSource
from tests.support.mock_machine import MockMachine
from tests.support.output_backends import BACKENDS, BackendTrialRunner

CHANNEL_COUNT, DURATION_S = 16, 600 if IS_FULL_STUDY else 30
TIMED_FAULTS = {
    "level": "level limit",
    "overspeed": "speed limit",
    "client SIGKILL": "killed client",
}


class CounterMachine(MockMachine):
    """Channels that count converter codes, so that one lost or repeated sample shows."""

    def read(self, seconds: float) -> Recording:
        span_s = (self.now_s, self.now_s + seconds)
        self.now_s += seconds
        first, stop = (count_samples_before(time_s, RATE_HZ) for time_s in span_s)
        channels = {
            f"ch{n}": Sampled(
                CounterSource.compute_volts(first, stop, n), RATE_HZ, "V", first / RATE_HZ
            )
            for n in range(CHANNEL_COUNT)
        }
        return Recording(channels, span_s=span_s)


def count_correct_samples(path: Path) -> int:
    first = correct_count = 0
    with recordings.stream(path) as source:
        for block in source.blocks(2.0):
            stop = first + len(block["ch0"])
            for n in range(CHANNEL_COUNT):
                expected = CounterSource.compute_volts(first, stop, n)
                correct_count += np.count_nonzero(block[f"ch{n}"].values == expected)
            first = stop
    return int(correct_count)


@register_study
def measure_ni_capture() -> Iterator[dict[str, Any]]:
    """Capture in real time. The full study needs 4 GB of disk space."""
    with (
        tempfile.TemporaryDirectory() as directory,
        hil.serve(CounterMachine(), instrument="ni-bench") as virtual,
    ):
        (bench_path := Path(directory, "bench.toml")).write_text(virtual.bench_toml())
        path = hil.record(bench_path, DURATION_S, Path(directory, "a.nc"))
        lost_count = CHANNEL_COUNT * RATE_HZ * DURATION_S - count_correct_samples(path)
    yield {
        "channels": f"{CHANNEL_COUNT} × 51.2 kS/s",
        "duration [s]": DURATION_S,
        "samples lost or wrong": lost_count,
        "load average": get_load_average(),
    }


@register_study
def measure_backend_fault_injection() -> Iterator[dict[str, Any]]:
    """Inject each fault once into each back end; yield the times until its outputs were off."""
    faults = FAULTS if IS_FULL_STUDY else [*TIMED_FAULTS]
    for backend in BACKENDS:
        create_runner = partial(BackendTrialRunner, backend)
        trials = list(run_trials(faults, process_count=3, create_runner=create_runner))
        times_s = {
            f"{TIMED_FAULTS[trial.fault]} [s]": round(trial.latency_s, 2)
            for trial in trials
            if trial.fault in TIMED_FAULTS
        }
        load = {"load average": get_load_average()}
        yield {"driver": f"`{backend}`"} | times_s | summarise_trials(trials) | load
