"""The papers' experiments on the default simulators."""

from itertools import product
from typing import cast

import numpy as np

from diagnosis.features import tensors
from evrig_core.arrays import Float64Array, IntArray
from recordings.channels import Sampled
lazy from diagnosis.features.symptoms import RATE_HZ, WINDOW_SAMPLES, band_pass, symptom_parameters
lazy from simulator import Engine, Wheel

ENGINE_STATES = ("normal", "misfire 1", "misfire 2", "misfire 3", "misfire 4")
ENGINE_RPM = tuple(range(1500, 3001, 100))
EXTRA_CYCLE_COUNT = 4  # for the partial cycles at both ends, and for synchronisation
WHEEL_STATES = frozendict(normal=None, inner="inner", rolling="ball", outer="outer")
WHEEL_RPM = (300, 400, 500, 600)
WHEEL_DURATION_S = 60.0
WINDOW_COUNT = 90


def simulate_engine_set(seed: int, unit: int) -> tuple[Float64Array, Float64Array, IntArray]:
    """Simulate one engine in five states at 16 speeds, with the speed varying fastest.

    Returns the 80 normalised tensors of the paper's channels, those of the crank sensor, and the
    index of each one's state.
    """
    channels, cycle_count = (
        [*tensors.PAPER_CHANNELS, tensors.TOOTH_SPEED],
        tensors.PAPER_CYCLE_COUNT,
    )
    runs, stack = list(product(range(len(ENGINE_STATES)), ENGINE_RPM)), []
    for run, (cylinder, rpm) in enumerate(runs):
        with Engine({"rpm": rpm}, seed=seed, unit=unit, run=run) as engine:
            if cylinder:
                engine.inject({"kind": "misfire", "cylinder": cylinder})
            recording = engine.read((cycle_count + EXTRA_CYCLE_COUNT) * 120 / rpm).blind()
        stack.append(tensors.engine_cycles(recording, channels).tensors(cycle_count)[0])
    paper, teeth = np.split(np.array(stack), [-1], axis=1)
    return tensors.normalise_tensors(paper), tensors.normalise_speeds(teeth), np.array(runs)[:, 0]


def simulate_wheel_set(seed: int, repeat: int, rpm: int) -> Float64Array:
    """Return states × 90 windows × 8 symptom parameters. As in the paper, each state is a motor."""
    features = []
    for unit, kind in enumerate(WHEEL_STATES.values(), repeat * len(WHEEL_STATES)):
        with Wheel({"rpm": rpm}, seed=seed, unit=unit, run=rpm, channels=["vibration"]) as wheel:
            if kind:
                wheel.inject({"kind": kind, "width_mm": 0.3, "depth_mm": 0.1})
            vibration = cast(Sampled, wheel.read(WHEEL_DURATION_S)["vibration"])
        filtered = band_pass(vibration.values, RATE_HZ)[: WINDOW_COUNT * WINDOW_SAMPLES]
        features.append(symptom_parameters(filtered.reshape(WINDOW_COUNT, -1), RATE_HZ))
    return np.array(features)
