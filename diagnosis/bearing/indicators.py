"""The condition indicators of a machine that is described only by its bearing."""

from diagnosis.indicator_set import IndicatorSet


class BearingIndicators(IndicatorSet):
    """The general indicators, at the speed of the tacho or else at the nominal speed."""

    HAS_VERDICT_SPEED = False  # an estimate from the vibration can be a multiple of the speed
