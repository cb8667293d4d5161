"""The common scale [dB] on which indicators of different units are compared."""

import math
from typing import Self

from diagnosis.condition.indicators import split_key
from evrig_core.config import Settings

# A peak is one sample, a score depends on the duration, and the positive sequence is the load.
UNMONITORED = ("mean", "peak", "crest_factor", "skewness", "positive_sequence", "_score")
CONTRIBUTION_STEP = -3.0  # % per dB: 6 dB is a deficit of 18 %, half that of a misfire
MIN_LEVEL = 1e-30


class Scale(Settings):
    """Converts an indicator to a level that rises with damage.

    Parameters
    ----------
    step : float, optional
        For a linear scale, the change of the indicator that counts as 1 dB.
    db_per_decade : float
        Otherwise, the factor of its common logarithm.
    """

    step: float | None = None
    db_per_decade: float = 20.0

    @classmethod
    def from_key(cls, key: str) -> Self | None:
        """Return the scale of an indicator, or None if baselines and trends do not use it."""
        name = split_key(key)[1]
        if name.endswith(UNMONITORED):
            return None
        if name.endswith("_contribution"):
            return cls(step=CONTRIBUTION_STEP)
        return cls(db_per_decade=10.0 if name.endswith("kurtosis") else 20.0)

    def convert_to_db(self, value: float) -> float:
        """Return the level [dB] of an indicator's `value`."""
        if self.step:
            return value / self.step
        return self.db_per_decade * math.log10(max(abs(value), MIN_LEVEL))  # NaN stays NaN

    def convert_from_db(self, level_db: float) -> float:
        """Return the value of the indicator at `level_db`."""
        if self.step:
            return level_db * self.step
        return math.pow(10, min(level_db / self.db_per_decade, 300))  # NaN stays NaN
