"""The healthy scatter of each indicator, from few records and from that of similar indicators."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diagnosis.condition.indicators import split_key
from evrig_core.arrays import Float64Array

# A variance is shrunk towards that of its family, as if from this many further records
# (Smyth 2004, doi:10.2202/1544-6115.1027). That gives finite limits from two records.
PRIOR_RECORD_COUNT = 8
# Repeats of one specimen agree within 1 dB in an octave band, while healthy specimens differ by up
# to 12 dB. Records that scatter more than the first value are taken as those of several specimens.
MAX_REPEAT_SPREAD_DB, MIN_POPULATION_SPREAD_DB = 1.5, 2.0


class Family(NamedTuple):
    """Indicators that scatter alike.

    Attributes
    ----------
    pattern : str
        A regular expression for their names.
    min_spread_db : float
        The least prior standard deviation [dB].
    min_margin_db : float
        The least distance from the mean to a limit [dB]. Remounting a sensor changes a level by
        about 3 dB.
    """

    pattern: str
    min_spread_db: float
    min_margin_db: float = 3.0


# Surface finish and structural resonances set these levels, so that specimens differ most in them.
HIGH_BANDS = Family(r"high_frequency_rms|band_\d+000_hz", 0.6)
OVERALL, ENVELOPES = Family("rms", 0.6), Family(r"\w+_envelope", 2.0)
LOW_BANDS = Family(r"velocity_rms|band_\d+_hz", 0.6)
FAMILIES = (
    *(HIGH_BANDS, OVERALL, ENVELOPES, LOW_BANDS),
    Family("envelope_kurtosis", 0.25, 0.5),  # a ratio over thousands of independent samples
    Family("kurtosis", 0.6),
    Family(r"\w+_contribution", 0.6),
    Family(".*", 2.0),  # the level of a line rests on a few spectral bins
)


def get_family(key: str) -> Family:
    """Return the first of FAMILIES that matches the indicator of `key`."""
    return next(family for family in FAMILIES if re.fullmatch(family.pattern, split_key(key)[1]))


def shrink_spreads(
    keys: Sequence[str], squares: Float64Array, degrees_of_freedom: int, is_population: bool
) -> Float64Array:
    """Return each standard deviation [dB], given its sum of squared deviations [dB²]."""
    variances, priors = squares / max(degrees_of_freedom, 1), np.zeros(len(keys))
    channels = np.array([split_key(key)[0] for key in keys])
    families = np.array([FAMILIES.index(get_family(key)) for key in keys])
    for channel in set(channels):
        masks = {f: (channels == channel) & (families == i) for i, f in enumerate(FAMILIES)}
        for family, mask in masks.items():
            if mask.any():
                priors[mask] = max(family.min_spread_db**2, np.median(variances[mask]))
        high = variances[masks[HIGH_BANDS] if masks[HIGH_BANDS].any() else masks[OVERALL]]
        if high.size and (is_population or np.median(high) > MAX_REPEAT_SPREAD_DB**2):
            for group, variance in [
                ((HIGH_BANDS, OVERALL, ENVELOPES, LOW_BANDS), MIN_POPULATION_SPREAD_DB**2),
                ((HIGH_BANDS, OVERALL, ENVELOPES), high.max()),
            ]:
                mask = np.any([masks[family] for family in group], axis=0)
                priors[mask] = np.maximum(priors[mask], variance)
    total = squares + PRIOR_RECORD_COUNT * priors
    return np.sqrt(total / (degrees_of_freedom + PRIOR_RECORD_COUNT))
