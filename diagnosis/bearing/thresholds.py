"""The settable criteria of the bearing diagnosis."""

from pydantic import Field, NonNegativeFloat

from evrig_core.config import Settings


class BearingThresholds(Settings):
    """The criteria for reporting a bearing fault, and for passing a bearing.

    A detection score is Σ ln(1 + s) over 8 harmonics, plus 8 ln(depth / 0.25), where s is a
    harmonic's -ln(p) under noise and depth is the modulation depth of the envelope.

    Parameters
    ----------
    min_score : float
        The score from which a fault is reported. A healthy bearing flexes as its elements pass
        the load, and shows lines at the race orders. `bearing-held-out` selects 20 or 21.
    min_ball_score : float
        Replaces `min_score` for a rolling element, whose order a healthy bearing lacks, if the
        speed is confirmed or the vibration is modulated at the cage order. From the same study.
    sideband_allowance : float
        How far below `min_score` a fault is reported if it has the sidebands of a defect that
        passes through the load zone. No healthy bearing's own lines have been seen with them.
    min_sideband_score : float
        The score from which a family with such sidebands prevents a pass, and the lowest at which
        it is reported beside a stronger fault. Healthy records stay under 9.
    min_modulation_depth, min_race_depth : float
        The minimum modulation depth of a fault, and of a race fault that is the strongest. A quiet
        sensor resolves many shallow harmonics of a healthy bearing, as on the HIT rig. A second
        fault with sidebands has no minimum.
    score_margin : float
        A score this close below `min_score` is not passed. A fault in a minority of the windows
        must exceed `min_score` by as much. About twice a score's spread between repeated records.
    min_unattributed_score : float
        The score from which impacts at another order, or at the cage order, prevent a pass.
    min_cage_crest_factor : float
        Peak over mean envelope power from which a family at the cage order counts as impacts.
        Noise gives about 10, and the modulation of a healthy IMS bearing about 30.
    min_rate_hz : float
        The lowest sample rate [Hz] for a pass. Impacts excite resonances of several kilohertz.
    max_transient_fraction, max_hum_fraction, max_outlier_fraction : float
        The largest fractions, for a pass, of the time in shocks, of the power in mains hum, and
        of the samples that are outliers.
    max_excluded_fraction : float
        The largest fraction of the time, for a pass, in windows that could not be checked.

    Raises
    ------
    InputError
        If a value is out of range.
    """

    min_score: NonNegativeFloat = 22.0
    min_ball_score: NonNegativeFloat = 8.0
    sideband_allowance: NonNegativeFloat = 2.0
    min_sideband_score: NonNegativeFloat = 12.0
    min_modulation_depth: NonNegativeFloat = 0.2
    min_race_depth: NonNegativeFloat = 0.25
    score_margin: NonNegativeFloat = 3.0
    min_unattributed_score: NonNegativeFloat = 22.0
    min_cage_crest_factor: NonNegativeFloat = 40.0
    min_rate_hz: NonNegativeFloat = 5000.0
    max_transient_fraction: float = Field(0.5, ge=0, le=1)
    max_hum_fraction: float = Field(0.8, ge=0, le=1)
    max_outlier_fraction: float = Field(0.01, ge=0, le=1)
    max_excluded_fraction: float = Field(0.1, ge=0, lt=1)
