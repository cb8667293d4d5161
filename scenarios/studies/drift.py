"""Test-then-train under drift: online learning beside a frozen model and batch retraining."""

import time
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from diagnosis import SIOSTM
from diagnosis.estimators.cp import Factors
from diagnosis.estimators.online_svm import fit_margin_violations
from evrig_core.arrays import IntArray
from scenarios.studies.signals import ENGINE_RPM
from scenarios.studies.tables import CellValue

INITIAL_SPEED_COUNT = 4  # the lowest speeds, on which every method is first fitted
SEGMENTS = ("first third", "second third", "last third")
# A shift of one firing interval makes each cylinder's misfire resemble its neighbour's.
FINAL_SHIFTS_DEG = frozendict({"speed": 0.0, "speed and phase": 180.0})
ACCURACY = "Test-then-train accuracy under drift of {} (%)"
SIZE = "Support tensors under drift of {}"
TIME = "CPU time per update under drift of {} (ms)"
DRIFT_NOTE = (
    "In the drift tables, SIOSTM is fitted on the crank and cam signals at 1500 to 1800 rpm, and "
    "then tested and trained on the five states at each higher speed in turn. The phase drift is "
    "synthetic: the tensors are shifted by an angle that grows to 180° of the crankshaft."
)

type Update = Callable[[SIOSTM, Factors, IntArray], Any]

# By name: whether the method gets all samples so far, and its update.
UPDATES: frozendict[str, tuple[bool, Update]] = frozendict(
    {
        "frozen": (False, lambda *_: None),
        "online, the paper's step": (False, SIOSTM.partial_fit),
        "online, as evrig update": (False, fit_margin_violations),
        "batch retraining": (True, SIOSTM.fit),
    }
)


def score_drift(factors: Factors, states: IntArray, seed: int) -> Iterator[CellValue]:
    """Stream one engine's tensors, in which the speed varies fastest, in order of speed."""
    steps = np.arange(len(states)) % len(ENGINE_RPM) - INITIAL_SPEED_COUNT + 1  # initial: ≤ 0
    for drift, name in product(FINAL_SHIFTS_DEG, UPDATES):
        samples = _shift_phase(factors, FINAL_SHIFTS_DEG[drift] * steps.clip(0) / steps.max())
        classifier = SIOSTM(random_state=seed).fit(samples[steps <= 0], states[steps <= 0])
        (uses_history, update), scores = UPDATES[name], []
        for step in range(1, steps.max() + 1):
            is_new = steps == step
            accuracy = 100 * classifier.score(samples[is_new], states[is_new])
            mask, start_s = steps <= step if uses_history else is_new, time.process_time()
            update(classifier, samples[mask], states[mask])
            duration_ms = 1000 * (time.process_time() - start_s)
            scores.append((accuracy, len(classifier.support_), duration_ms))
        for segment, rows in zip(SEGMENTS, np.array_split(scores, len(SEGMENTS)), strict=True):
            for table, value in zip((ACCURACY, SIZE, TIME), rows.mean(axis=0), strict=True):
                yield table.format(drift), name, segment, value


def _shift_phase(factors: Factors, shifts_deg: Any) -> Factors:
    """Delay each tensor by its crank angle in `shifts_deg`, cyclically over 720°."""
    channels, angles, cycles = factors.modes
    period = angles.shape[2] - 1  # the last point is at 720°
    indices = (np.arange(period + 1) - np.rint(shifts_deg / 720 * period)[:, None]) % period
    shifted = np.take_along_axis(angles, indices.astype(int)[:, None], axis=2)
    return Factors(np.concatenate([channels, shifted, cycles], axis=2), factors.shape)
