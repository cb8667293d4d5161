"""Speed of the condition indicators, and of baselines and trends."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import scenarios
from benchmarks.harness import Row, measure_time, register_benchmark
from diagnosis import Baseline, diagnose, measure_indicators
from simulator import Wheel
from tests.support.condition import compute_scipy_indicators, create_recording, write_series

RATE_HZ = 25_600


def measure_each(recordings):
    """Measure as `evrig indicators` does."""
    return [measure_indicators(recording, steady=False) for recording in recordings]


@register_benchmark
def measure_condition_indicators():
    for record_count, duration_s in [(1, 1), (200, 1), (20, 20)]:
        rows = np.random.default_rng(0).laplace(size=(record_count, duration_s * RATE_HZ))
        rows = rows.astype(np.float32)
        recordings = [create_recording(row, RATE_HZ) for row in rows]
        own_s, actual = measure_time(partial(measure_each, recordings))
        peer_s, expected = measure_time(partial(compute_scipy_indicators, rows, RATE_HZ))
        errors = [
            actual[0].values[f"x.{name}"] / values[0] - 1 for name, values in expected.items()
        ]
        yield Row(
            "condition indicators",
            f"{record_count} × {duration_s} s at 25.6 kHz",
            own_s,
            "SciPy, vectorised",
            peer_s,
            float(np.abs(errors).max()),
            is_headline=record_count == 200,
        )


@register_benchmark
def measure_baselines_and_trends():
    recordings = [Wheel(seed=1, unit=unit).read(4) for unit in range(30)]
    duration_s, baseline = measure_time(partial(Baseline.from_recordings, recordings), repeats=2)
    yield Row("learn a baseline", "30 × 4 s at 12.8 kHz", duration_s)
    for length_s in (4, 120):
        recording = Wheel(seed=1, unit=30).read(length_s)
        own_s, plain_s = (
            measure_time(partial(function, recording))[0]
            for function in (baseline.diagnose, diagnose)
        )
        note = f"{own_s / plain_s:.1f} times the default diagnosis alone"
        yield Row("diagnose against a baseline", f"{length_s} s at 12.8 kHz", own_s, note=note)
    with tempfile.TemporaryDirectory() as directory:
        gains_db = [0] * 70 + list(np.linspace(7, 18, 30))
        manifest = write_series(Path(directory), {f"b{n}": gains_db for n in range(12)})
        job = partial(scenarios.compute_trends, manifest, history=manifest, jobs=1)
        size = "12 specimens × 100 WAV files of 0.25 s, with history"
        yield Row("trend and remaining life", size, measure_time(job, repeats=2)[0])
