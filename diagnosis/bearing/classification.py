"""The decision on one window of bearing vibration, from its measurement and the thresholds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from diagnosis.bearing.attribution import MAX_SLIP, MAX_SPIN_LAG, MIN_IMPACT_ORDER, FaultCandidate
from diagnosis.bearing.measurement import BearingMeasurement, Reason
from diagnosis.bearing.thresholds import BearingThresholds
from diagnosis.dsp.harmonics import RELATIVE_HALF_WIDTHS
from diagnosis.dsp.spectra import HARMONIC_COUNT

FAULT, NO_FAULT = "fault_detected", "no_fault_detected"
KNOWN_SOURCES = ("mains", "shaft", "motor")
KNOWN_SOURCE_FACTOR = 1.9  # shaft harmonics of the healthy HIT records score up to 40
MAX_SHAFT_DEPTH = 0.6  # their modulation depth stays under 0.5
ORDER_TOLERANCE = 0.003  # relative; closer lines are taken to be the same
MIN_PAIR_SIGNIFICANCE = 18.0  # of the two best lines; random knocks give depth, but about 11
CONFLICT_CODES = frozendict(
    dict.fromkeys(KNOWN_SOURCES, "coincident_source")
    | {"speed": "speed_mismatch", "no_fundamental": "unattributed_impacts"}
)


class WindowResult(NamedTuple):
    """One conclusion from a window.

    Attributes
    ----------
    measurement : BearingMeasurement
    reason : Reason
        The reason code is `reason.code`.
    candidate : FaultCandidate or None
        The family that the conclusion concerns.
    """

    measurement: BearingMeasurement
    reason: Reason
    candidate: FaultCandidate | None = None

    @property
    def score(self) -> float:
        """The score of the candidate, or else the highest at any fault order."""
        scores = (each.score for each in self.measurement.candidates if each.kind)
        return self.candidate.score if self.candidate else max(scores, default=-math.inf)


def classify_window(
    measurement: BearingMeasurement, thresholds: BearingThresholds | None = None
) -> list[WindowResult]:
    """Decide what one window shows.

    Parameters
    ----------
    measurement : BearingMeasurement
    thresholds : BearingThresholds, optional

    Returns
    -------
    list of WindowResult
        One with the code `fault_detected` for each fault, or else a single one with
        `no_fault_detected` or the reason why the window cannot be passed.
    """
    decision = WindowDecision(measurement, thresholds or BearingThresholds())
    if faults := decision.find_faults():
        return [WindowResult(measurement, Reason(FAULT), fault) for fault in faults]
    if reason := measurement.failure or decision.check_conditions():
        return [WindowResult(measurement, reason)]
    for candidate in measurement.candidates:
        if code := decision.find_ambiguity(candidate):
            return [WindowResult(measurement, Reason(code), candidate)]
    return [WindowResult(measurement, Reason(NO_FAULT))]


class WindowDecision(NamedTuple):
    """The criteria in `limits`, applied to one `window`."""

    window: BearingMeasurement
    limits: BearingThresholds

    def find_faults(self) -> list[FaultCandidate]:
        """Return the best candidate of each fault that is reported, strongest first."""
        faults: list[FaultCandidate] = []
        for each in filter(self._is_eligible, self.window.candidates):
            if self._is_second_fault(each, faults) if faults else self._is_first_fault(each):
                faults.append(each)
        return [each for each in faults if each.kind != "cage" or len(faults) == 1]

    def get_min_score(self, candidate: FaultCandidate) -> float:
        """Return the score from which `candidate` is reported, if it is the strongest fault."""
        window, limits = self
        if window.speed_source == "vibration":  # it is the best of many trial speeds
            return limits.min_score + 3 * limits.score_margin
        # A shaft harmonic or a tone that jitter has broadened extends beyond its mask.
        tones = [c.order for c in window.candidates if c.conflict in KNOWN_SOURCES]
        is_distinct = abs(math.remainder(candidate.order, 1)) > 0.01 * candidate.order
        is_distinct &= all(abs(order / candidate.order - 1) > MAX_SLIP for order in tones)
        is_specific = window.is_speed_confirmed and is_distinct
        max_rival_score = max(candidate.score + 2 * limits.score_margin, limits.min_score)
        for other in window.candidates:
            if self._is_modulation(other):
                is_cage = other.kind == "cage" and other.conflict != "speed"
                is_specific |= is_cage and other.score >= limits.min_score
            elif other.kind != "ball" and other.score > max_rival_score:
                return limits.min_score  # stronger impacts leak into weak lines
        is_ball = candidate.kind == "ball" and is_specific
        min_score = limits.min_score - limits.sideband_allowance * candidate.has_sidebands
        return min(limits.min_ball_score, min_score) if is_ball else min_score

    def check_conditions(self) -> Reason | None:
        """Return why the absence of fault lines would prove nothing, or None."""
        window, limits = self
        if window.speed_source == "vibration":
            return Reason("speed_unknown")
        if window.rate_hz < limits.min_rate_hz:
            return Reason("bandwidth_too_low", limits.min_rate_hz)
        outlier_fraction = window.outlier_count / (window.duration_s * window.rate_hz)
        checks = [
            ("tacho_incomplete", 1 - window.coverage, limits.max_excluded_fraction),
            ("mains_hum", window.hum_fraction, limits.max_hum_fraction),
            ("outliers", outlier_fraction, limits.max_outlier_fraction),
            ("transients", window.transient_fraction, limits.max_transient_fraction),
        ]
        return next((Reason(code, value) for code, value, limit in checks if value > limit), None)

    def find_ambiguity(self, candidate: FaultCandidate) -> str | None:
        """Return a reason code if `candidate`, which is not reported, still prevents a pass."""
        limits, conflict = self.limits, candidate.conflict
        code, min_score = CONFLICT_CODES.get(conflict), limits.min_unattributed_score
        if not candidate.kind:
            # A known source needs more, but at a wrong speed a fault can lie on a shaft harmonic.
            is_sharp = candidate.crest_factor > 0 and not conflict
            is_impacts = is_sharp or candidate.order > MIN_IMPACT_ORDER
            code = "unattributed_impacts" if is_impacts else None
            is_deep = candidate.modulation_depth > MAX_SHAFT_DEPTH and conflict == "shaft"
            is_suspect = is_deep and self.window.speed_source != "tacho"
            min_score *= KNOWN_SOURCE_FACTOR if conflict and not is_suspect else 1
        elif self._is_modulation(candidate) or conflict == "no_fundamental":
            code = code or "cage_modulation"
        else:
            code = code or ("ambiguous_part" if conflict else "borderline")
            min_score = limits.min_score
            if candidate.modulation_depth >= limits.min_modulation_depth:
                min_score -= limits.score_margin * (1 + candidate.has_sidebands)
                if candidate.kind == "ball" and not conflict:
                    min_score = min(min_score, limits.min_ball_score)
            if candidate.has_sidebands and not conflict:
                min_score = min(min_score, limits.min_sideband_score)
        return code if candidate.score >= min_score else None

    def find_unresolved(self, reported: Sequence[WindowResult]) -> WindowResult | None:
        """Return strong impacts at the order of a further part that a known source has too."""
        kinds = {None, "cage", *(each.candidate.kind for each in reported if each.candidate)}
        for each in self.window.candidates:
            is_strong = each.score >= self.limits.min_score
            if is_strong and each.kind not in kinds and each.conflict in KNOWN_SOURCES:
                return WindowResult(self.window, Reason("coincident_source"), each)
        return None

    def _is_first_fault(self, candidate: FaultCandidate) -> bool:
        """Return whether `candidate` is reported when no stronger one is."""
        limits = self.limits
        min_depth = max(
            limits.min_modulation_depth, limits.min_race_depth * (candidate.kind != "ball")
        )
        is_deep = candidate.modulation_depth >= min_depth
        return is_deep and candidate.score >= self.get_min_score(candidate)

    def _is_second_fault(self, candidate: FaultCandidate, faults: list[FaultCandidate]) -> bool:
        """Return whether `candidate` is more than a distortion product of the stronger `faults`."""
        first, kinds, limits = faults[0], {each.kind for each in faults}, self.limits
        offset = candidate.order / candidate.expected_order - first.order / first.expected_order
        distance = abs(candidate.order - first.order)
        is_sideband = (
            distance < 3.5 and abs(math.remainder(distance, 1)) < ORDER_TOLERANCE * candidate.order
        )
        # Both faults have the same speed, and so nearly the same offset from their orders.
        if candidate.kind in kinds or is_sideband or abs(offset) >= MAX_SPIN_LAG:
            return False
        rivals = [
            c for c in self.window.candidates if c.conflict and c.kind not in {*kinds, None, "cage"}
        ]
        if candidate.has_sidebands:
            # The first fault's impacts raise the mean envelope, which lowers every other depth.
            dilution = HARMONIC_COUNT * math.log1p(first.modulation_depth**2)
            min_score = limits.min_score - limits.sideband_allowance - dilution
            min_score = max(min_score * (candidate.kind != "ball"), limits.min_sideband_score)
            rivals = [each for each in rivals if each.conflict != "no_fundamental"]
        elif candidate.kind != "ball" and candidate.modulation_depth >= limits.min_modulation_depth:
            min_score = limits.min_score
        else:
            return False
        return candidate.score >= max([min_score, *(each.score for each in rivals)])

    def _is_modulation(self, candidate: FaultCandidate) -> bool:
        """Return whether `candidate` has a low order, and is not a train of impacts."""
        is_smooth = candidate.crest_factor < self.limits.min_cage_crest_factor
        return is_smooth and candidate.order < MIN_IMPACT_ORDER

    def _is_eligible(self, candidate: FaultCandidate) -> bool:
        """Return whether `candidate` can be reported at all, whatever its score."""
        kind, order = candidate.kind, candidate.order
        if not kind or candidate.conflict:
            return False
        if sum(sorted(candidate.significances)[-2:]) < MIN_PAIR_SIGNIFICANCE:
            return False
        for other in (other for other in self.window.candidates if other.score > candidate.score):
            if kind == "cage" or self._is_product(candidate, other):
                return False  # every defect modulates at the cage order
        if self.window.speed_source == "vibration":  # only a close order confirms an estimate
            return kind != "cage" and abs(order / candidate.expected_order - 1) < MAX_SLIP / 2
        return not self._is_modulation(candidate)

    def _is_product(self, candidate: FaultCandidate, other: FaultCandidate) -> bool:
        """Return whether `candidate` may be only a harmonic or sideband of the stronger `other`."""
        is_dominant = other.score > candidate.score + self.limits.min_score
        if other.order >= MIN_IMPACT_ORDER:
            return (
                is_dominant and bool(other.conflict or not other.kind) and other.conflict != "mains"
            )
        # The slip of a damaged cage varies, which spreads its high harmonics.
        is_cage_fault = other.kind == "cage" and is_dominant and not self._is_modulation(other)
        tolerance = ORDER_TOLERANCE * (1 + is_cage_fault)
        if (other.kind, candidate.kind) == ("cage", "ball"):
            # A damaged element modulates at the cage order, but with harmonics that decay.
            if not other.crest_factor or (candidate.has_sidebands and not is_dominant):
                return False
            tolerance += RELATIVE_HALF_WIDTHS[candidate.width_index]
        return abs(math.remainder(candidate.order, other.order)) < tolerance * candidate.order
