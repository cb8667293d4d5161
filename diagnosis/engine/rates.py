"""Misfire rates and trouble codes, modelled on on-board diagnostics (OBD)."""

from typing import Any

import numpy as np

from diagnosis.engine.classification import FiringStatistics, find_cylinder_ambiguity
from diagnosis.engine.wheel import RecordArray

CATALYST_REVOLUTIONS, CATALYST_PERCENT, CATALYST_BLOCKS = 200, 5.0, 3
EMISSIONS_REVOLUTIONS, EMISSIONS_PERCENT, EMISSIONS_BLOCKS = 1000, 2.0, 4
SINGLE_CYLINDER_FRACTION = 0.9


def compute_misfire_rates(firings: RecordArray, revolutions: int) -> list[float]:
    """Return the misfire rate [%] in each block of `revolutions` revolutions.

    An incomplete block counts as if its remainder were healthy, unless it is the only block.
    """
    size = min(revolutions * int(firings["cylinders"][-1]) // 2, firings.size)
    counts = np.bincount(firings["misfired"].nonzero()[0] // size, minlength=1)
    return [100 * count / size for count in counts.tolist()]


def summarise_obd_rates(firings: RecordArray) -> dict[str, Any]:
    """Return the worst rates, and whether they reach the limits of a malfunction indicator lamp."""
    catalyst = compute_misfire_rates(firings, CATALYST_REVOLUTIONS)
    emissions = compute_misfire_rates(firings, EMISSIONS_REVOLUTIONS)
    exceeded = [rate > EMISSIONS_PERCENT for rate in emissions]
    return {
        "percent_per_200_revolutions": round(max(catalyst), 2),
        "percent_per_1000_revolutions": round(max(emissions), 2),
        "catalyst_limit_reached": sum(r > CATALYST_PERCENT for r in catalyst) >= CATALYST_BLOCKS,
        "emissions_limit_reached": exceeded[0] or sum(exceeded) >= EMISSIONS_BLOCKS,
    }


def select_obd_code(statistics: FiringStatistics) -> str:
    """Return P0301 to P0312 where one numbered cylinder has nearly all misfires, else P0300."""
    misfires = statistics.misfires
    counts = np.bincount(misfires["cylinder"])
    cylinder = int(counts.argmax())
    is_single = counts[cylinder] > SINGLE_CYLINDER_FRACTION * misfires.size and cylinder <= 12
    return f"P03{cylinder if is_single and not find_cylinder_ambiguity(statistics) else 0:02}"
