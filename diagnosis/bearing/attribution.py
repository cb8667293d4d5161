"""Finds the harmonic families in an envelope, strongest first, and attributes each to a source."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from diagnosis.bearing.faults import FaultLine
from diagnosis.dsp.harmonics import (
    HARMONICS,
    MIN_LINE_SIGNIFICANCE,
    HarmonicDetector,
    HarmonicFamily,
)
from diagnosis.dsp.tacholess import SPEED_TOLERANCE, is_mains_frequency
from evrig_core.arrays import Float64Array

MAX_SLIP = 0.03  # how far slip and a changed contact angle move a line
MAX_SPIN_LAG = 0.045  # a rolling element's spin lags further
MAX_MOTOR_SLIP = 0.05
SPEED_ERROR = 0.005  # of a speed that is tracked from the vibration
SPEED_RATIO_LIMITS = (0.76, 1.38)  # true over nominal speed, where that is up to 25 % wrong
MAX_FAMILY_COUNT = 10
SHAFT_SIDEBAND_COUNT, CAGE_SIDEBAND_COUNT = 8, 3  # masked on each side of a fault's harmonics
MIN_SEARCH_SCORE, MIN_SECOND_SCORE = 6.0, 11.0  # the search ends here, before and after a fault
MAX_BROAD_RIVAL_SCORE = 22.0  # a stronger family raises the spectrum between its lines too
MIN_IMPACT_ORDER = 1.5  # lower orders are modulations
MIN_LIKELIHOOD_MARGIN = 2.0  # in natural logarithms; closer hypotheses are not told apart


@dataclass(frozen=True, eq=False)
class FaultCandidate(HarmonicFamily):
    """A `HarmonicFamily` in orders of the true speed, with the fault that it fits best.

    Attributes
    ----------
    kind : str or None
        `outer`, `inner`, `ball` or `cage`; None if no fault order is near.
    expected_order : float
        The order of `kind` under pure rolling.
    conflict : str
        Empty, or why the family cannot be assigned to `kind`: `mains`, `shaft` or `motor` has
        the same order; another kind fits as well; it fits only at another `speed`; or it has
        `no_fundamental`.
    has_sidebands : bool
        Whether the sidebands that `kind` predicts are significant.
    """

    kind: str | None
    expected_order: float
    conflict: str
    has_sidebands: bool


def get_order_limits(line: FaultLine, speed_ratio: float | None) -> tuple[float, float]:
    """Return the range of a fault's order; `speed_ratio` is None if the speed is only nominal."""
    if not speed_ratio:
        return line.order * (1 - SPEED_TOLERANCE), line.order * (1 + SPEED_TOLERANCE)
    lag = MAX_SPIN_LAG if line.kind == "ball" else MAX_SLIP
    return line.order * speed_ratio * (1 - lag), line.order * speed_ratio * (1 + MAX_SLIP)


@dataclass(frozen=True, slots=True)
class FaultSearch:
    """The search of one set of envelope spectra.

    `ratio` is the true speed over `shaft_hz`, which the spectra assume, or None if it is unknown.
    """

    detector: HarmonicDetector
    lines: tuple[FaultLine, ...]
    shaft_hz: float
    ratio: float | None
    pole_pairs: int | None

    def find_candidates(self) -> list[FaultCandidate]:
        """Return the families found, each masked before the next, and one for each other fault."""
        detector, step, min_score = (
            self.detector,
            self.detector.spectra.order_step,
            MIN_SEARCH_SCORE,
        )
        if self.ratio:
            self._mask_shaft_harmonics(detector.get_harmonics(self.ratio))
        broad_candidates, candidates = self._find_broad_ball_lines(), []
        families: dict[FaultLine, HarmonicFamily] = {}
        for _ in range(MAX_FAMILY_COUNT):
            for line in self.lines:  # masks only lower a score, so a low one stands
                if line not in families or families[line].score >= min_score:
                    families[line] = detector.find_family(*get_order_limits(line, self.ratio))
            order = detector.find_strongest_line(3 * max(1, *(line.order for line in self.lines)))
            other = detector.find_family(0.995 * order - step, 1.005 * order + step)
            # The sidebands of a stronger line form families too, so the first line counts extra.
            priorities = {
                each: each.score + 5 * math.log1p(each.significances[0]) - 3 * (each is other)
                for each in [*families.values(), other]
                if each.score >= min_score
            }
            if not priorities:
                break
            candidates.append(
                candidate := self._extract_family(max(priorities, key=priorities.__getitem__))
            )
            if candidate.kind and not candidate.conflict:
                min_score = max(min_score, min(candidate.score / 3, MIN_SECOND_SCORE))
        if all(c.score < MAX_BROAD_RIVAL_SCORE or c.order < MIN_IMPACT_ORDER for c in candidates):
            candidates += broad_candidates
        missing = [line for line in self.lines if all(c.kind != line.kind for c in candidates)]
        return candidates + [
            self._label_family(families[line], line, "no_fundamental") for line in missing
        ]

    def _mask_shaft_harmonics(self, orders: Float64Array) -> None:
        """Mask the shaft harmonics, except any far above its neighbours, which may be a fault's."""
        levels = self.detector.peak_significance[0, self.detector.get_bins(orders)]
        neighbours = np.sort(sliding_window_view(np.pad(levels, 2, "reflect"), 5))[:, 3]
        orders = orders[levels < 4 * neighbours + MIN_LINE_SIGNIFICANCE]
        self.detector.mask_lines(orders, orders * self.detector.spectra.order_step / 16)

    def _find_broad_ball_lines(self) -> list[FaultCandidate]:
        """Return the broad lines of a ball that tumbles, and so strikes in bursts, if any."""
        for line in (line for line in self.lines if line.kind == "ball"):
            family = self.detector.find_family(*get_order_limits(line, self.ratio or 1), broad=True)
            narrow_level = sum(self.detector.find_narrow_peak(family, h)[1] for h in (1, 2))
            if family.significances[:2].sum() >= max(narrow_level, 2 * MIN_LINE_SIGNIFICANCE):
                return [self._label_family(family, line, "")]
        return []

    def _extract_family(self, seed: HarmonicFamily) -> FaultCandidate:
        """Attribute the family that `seed` belongs to, and mask it with its sidebands."""
        detector = self.detector
        family = detector.find_fundamental(seed)
        ranking = sorted(
            (self._score_fault(family, line) for line in self.lines), key=lambda r: -r[0]
        )
        likelihood, level, line, fitted = ranking[0]
        is_modulated = level > max(2 * MIN_LINE_SIGNIFICANCE, 0.05 * fitted.significances[0])
        source = self._find_coincident_source(fitted, line.kind, line.sideband * is_modulated)
        low, high = get_order_limits(line, self.ratio)
        rivals = [r[2].kind for r in ranking[1:] if r[0] > likelihood - MIN_LIKELIHOOD_MARGIN]
        conflicts = [source, "speed" * (not low < fitted.order < high), *rivals]
        is_broad_ball = line.kind == "ball" and fitted.width_index > 1  # its second line may lead
        is_rooted = fitted.has_fundamental or (
            is_broad_ball and fitted.significances[1] > MIN_LINE_SIGNIFICANCE
        )
        conflict = next(filter(None, conflicts), "" if is_rooted else "no_fundamental")
        # A defect that passes through the load has sidebands, which hum and harmonics lack.
        lacks_sidebands = line.sideband and level < MIN_LINE_SIGNIFICANCE and source != "motor"
        is_tone = conflicts[1] or (lacks_sidebands and (source, line.sideband) != ("shaft", 1))
        is_fault = likelihood > -math.inf and not (source and is_tone)

        has_impacts = is_fault and not source and family.order >= MIN_IMPACT_ORDER
        count = has_impacts * (SHAFT_SIDEBAND_COUNT if line.sideband == 1 else CAGE_SIDEBAND_COUNT)
        spacing = (line.sideband or 1) * (self.ratio or fitted.order / line.order)
        offsets = spacing * np.arange(-count, count + 1)
        levels = detector.peak_significance[
            fitted.width_index, detector.get_bins(abs(fitted.order + offsets))
        ]
        # A modulation's high harmonics stay unmasked, since fault orders can lie on them.
        max_order = (
            max(6.5 * family.order, 1.3 * seed.order)
            if family.order < MIN_IMPACT_ORDER
            else math.inf
        )
        detector.mask_family(
            family, offsets[(levels > MIN_LINE_SIGNIFICANCE) | (offsets == 0)], max_order
        )
        if is_fault:
            return self._label_family(fitted, line, conflict, level)
        return self._label_family(
            family, None, source or "no_fundamental" * (not family.has_fundamental)
        )

    def _score_fault(
        self, family: HarmonicFamily, line: FaultLine
    ) -> tuple[float, float, FaultLine, HarmonicFamily]:
        """Return the log-likelihood that `line` causes `family`, the significance of its
        sidebands, `line`, and the family at the fault's own order."""
        (low, high), penalty = get_order_limits(line, self.ratio), 0
        if line.kind == "ball" and low < 2 * family.order < high:
            # An element's two impacts per spin may differ, which halves the order.
            family, penalty = self.detector.measure_family(2 * family.order, family.width_index), 3
        ratio = family.order / line.order
        # The limits of the order are three standard deviations of a normal prior.
        prior = -((6 * line.order * (ratio - (self.ratio or 1)) / (high - low)) ** 2) / 2
        if not self.ratio and SPEED_RATIO_LIMITS[0] < ratio < SPEED_RATIO_LIMITS[1]:
            prior = max(prior, -2 - 8 * abs(math.log(ratio)))  # the nominal speed may be wrong
        elif not low < family.order < high:
            prior = -math.inf
        if not line.sideband or prior == -math.inf:
            return prior, 0.0, line, family
        # The ratio of order to sideband spacing identifies a part at any speed.
        level = self.detector.measure_sidebands(family, line.sideband * (self.ratio or ratio))
        penalty += 3 * (max(level, 1) < 0.02 * family.significances[0])  # they would be visible
        return (
            prior + 2 * math.log1p(max(level - MIN_LINE_SIGNIFICANCE, 0)) - penalty,
            level,
            line,
            family,
        )

    def _find_coincident_source(self, family: HarmonicFamily, kind: str, sideband: float) -> str:
        """Return `mains`, `shaft`, `motor` or "", given the spacing of the family's sidebands."""
        precision = self.detector.spectra.order_step / max(family.harmonic_count, 1)
        order, level = self.detector.find_narrow_peak(family, 1)
        order = (
            order if family.width_index and level > 0.7 * family.significances[0] else family.order
        )
        if not sideband and is_mains_frequency(
            order * self.shaft_hz, precision * self.shaft_hz / 2
        ):
            return "mains"
        order /= self.ratio or 1
        nearest = round(order) if order > 0.75 else 1 / round(1 / order)  # looseness gives 1/n
        if sideband in (0, 1) and abs(order - nearest) < 0.001 * nearest + precision:
            return "shaft"
        if not sideband and family.width_index > 1 and self._is_led_by_shaft_harmonic(family):
            return "shaft"
        # Magnetic forces repeat at twice the electrical frequency, which slip raises. A ball's
        # line without sidebands is suspect at any small number of pole pairs.
        pole_pairs = [self.pole_pairs] if self.pole_pairs else [1, 2, 3] * (kind == "ball")
        is_motor = any(-SPEED_ERROR < order / (2 * n) - 1 < MAX_MOTOR_SLIP for n in pole_pairs)
        return "motor" if is_motor and not sideband else ""

    def _is_led_by_shaft_harmonic(self, family: HarmonicFamily) -> bool:
        """Return whether a shaft harmonic far exceeds the fundamental of a broad `family`.

        Beats between an inverter's tones lie beside the magnetic orders, and so imitate one.
        """
        peaks = [self.detector.find_narrow_peak(family, int(n)) for n in HARMONICS]
        order, level = max(peaks, key=lambda peak: peak[1])
        offset = abs(math.remainder(order / (self.ratio or math.nan), 1))
        return level > 2 * peaks[0][1] and offset < 1.5 * self.detector.spectra.order_step

    def _label_family(
        self, family: HarmonicFamily, line: FaultLine | None, conflict: str, level: float = 0.0
    ) -> FaultCandidate:
        """Return `family` as a candidate for `line`; `level` is its sidebands' significance."""
        return FaultCandidate(
            **vars(replace(family, order=family.order / (self.ratio or 1))),
            kind=line.kind if line else None,
            expected_order=line.order if line else math.nan,
            conflict=conflict,
            has_sidebands=level > MIN_LINE_SIGNIFICANCE,
        )
