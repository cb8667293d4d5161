"""Detection of harmonic families in envelope order spectra."""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from diagnosis.dsp.envelope import Band
from diagnosis.dsp.spectra import HARMONIC_COUNT, EnvelopeSpectra
from evrig_core.arrays import BoolArray, Float64Array, FloatArray, IntArray

HARMONICS = np.arange(1, HARMONIC_COUNT + 1)
HARMONIC_WEIGHTS = np.power(HARMONICS, -0.3, dtype=np.float32)  # favours the true fundamental
RELATIVE_HALF_WIDTHS = (0.0, 0.0012, 0.005, 0.012)  # random slip widens lines; tumbling most
MAIN_LOBE_BINS = 3  # on either side of a line
MIN_LINE_SIGNIFICANCE = 7.0  # p < 0.001
MIN_ORDER = 0.25
REFERENCE_DEPTH = 0.25
_PREFIX_SUM = np.triu(np.ones((16, 16), np.float32))


@dataclass(frozen=True, eq=False)
class HarmonicFamily:
    """The first 8 harmonics of one order, in the band where they are strongest.

    Attributes
    ----------
    order : float
    score : float
        The detection score: Σ ln(1 + `significances`) + 8 ln(`modulation_depth` / 0.25).
    significances : ndarray, shape (8,)
        Each harmonic's -ln(p) under the noise-only hypothesis; 0 where it is masked.
    modulation_depth : float
        Root sum of squares of the harmonics' amplitudes, relative to the mean envelope.
    snr_db : float
        The highest harmonic's power over the noise floor [dB].
    crest_factor : float
        Peak over mean envelope power; 0 if the harmonics decay like a smooth modulation's.
    band_hz : Band
        The demodulation band [Hz].
    line_snr : ndarray
        That band's envelope spectrum over its noise floor.
    band_index, width_index : int
        Indices into the spectra's bands and into `RELATIVE_HALF_WIDTHS`.
    """

    order: float
    score: float
    significances: FloatArray
    modulation_depth: float
    snr_db: float
    crest_factor: float
    band_hz: Band
    line_snr: FloatArray = field(repr=False)
    band_index: int
    width_index: int

    @property
    def harmonic_count(self) -> int:
        """The number of significant harmonics."""
        return int(np.count_nonzero(self.significances > MIN_LINE_SIGNIFICANCE))

    @property
    def has_fundamental(self) -> bool:
        """Whether the first harmonic shows or, if it is masked, most others imply it."""
        first, peak = self.significances[0], self.significances.max()
        return first > max(MIN_LINE_SIGNIFICANCE, 0.05 * peak) if first else self.harmonic_count > 4


def compute_significance(snr: FloatArray, average_count: float | FloatArray = 1.0) -> FloatArray:
    """Return -ln(p) of noise reaching `snr` in a mean of `average_count` periodogram values.

    This is a saddle-point approximation of the gamma distribution's tail.
    """
    snr = np.maximum(snr, 1)
    prefactor = 2 + (snr - 1) * np.sqrt(np.float32(2 * np.pi) * average_count)
    return average_count * (snr - 1 - np.log(snr)) + np.log(prefactor)


@lru_cache(maxsize=16)
def _assign_cells(bin_count: int, half_width: float) -> tuple[IntArray, IntArray]:
    """Return each bin's cell, and each cell's first bin, for lines of relative `half_width`."""
    cells = np.cumsum(1 / np.maximum(np.arange(bin_count) * half_width / 2, 1)).astype(np.intp) - 1
    return cells, np.flatnonzero(np.diff(cells, prepend=-1))


def _accumulate_excess(snr: FloatArray) -> FloatArray:
    """Return the cumulative sum of `snr` - 1 along each row, padded to a multiple of 16 bins."""
    excess = np.zeros((len(snr), -(-snr.shape[1] // 16), 16), np.float32)
    np.subtract(snr, 1, out=excess.reshape(len(snr), -1)[:, : snr.shape[1]])
    sums = excess @ _PREFIX_SUM  # three times as fast as np.cumsum, which is sequential
    sums[:, 1:] += np.cumsum(sums[:, :-1, -1], axis=1)[..., None]
    return sums.reshape(len(snr), -1)


class _SmoothedSpectra:
    """Spectra averaged over a line width. Adjacent bins share a cell where the line is wide."""

    def __init__(self, snr: FloatArray, cumulative: FloatArray, half_width: float) -> None:
        size = snr.shape[1]
        self.cells, self.snr, widths = np.arange(size), snr, np.ones(size, np.float32)
        if half_width:
            cells, starts = _assign_cells(1 << size.bit_length(), half_width)
            self.cells, starts = cells[:size], starts[: cells[size - 1] + 1]
            centres = (starts + np.append(starts[1:], size)) // 2
            radii = np.rint(half_width * centres).astype(np.intp)
            widths = (2 * radii + 1).astype(np.float32)
            self.snr = cumulative.take(centres + radii, axis=1, mode="clip")
            self.snr -= cumulative.take(centres - radii - 1, axis=1, mode="clip")
            self.snr /= widths
            self.snr += 1
        # Two bins hold one independent value, and the taper costs 10 % more.
        self.counts = np.maximum(0.45 * widths, 1)
        # Non-stationary noise has a heavier tail: scale each band by its own 80th percentile.
        subset = self.cells[:: max(self.cells.size // 300, 1)]
        sample = np.sort(compute_significance(self.snr[:, subset], self.counts[subset]), axis=1)
        self.scales = np.maximum(sample[:, int(0.8 * subset.size)] / np.float32(math.log(5)), 1)
        excess = self.snr - 1
        excess *= 1 / self.scales[:, None]
        peak = excess.max(axis=0) + 1
        bonferroni = np.float32(math.log(len(snr)))
        self.peak = (compute_significance(peak, self.counts) - bonferroni).clip(0)[self.cells]


class HarmonicDetector:
    """Measures harmonic families in `spectra`, except for the lines that have been masked.

    Attributes
    ----------
    spectra : EnvelopeSpectra
    peak_significance : ndarray, shape (4, bin_count)
        For each line width, each bin's significance in its best band, regardless of masks.
    """

    def __init__(self, spectra: EnvelopeSpectra) -> None:
        self.spectra, self._step, snr = spectra, spectra.order_step, spectra.line_snr
        cumulative = _accumulate_excess(snr)
        self._smoothed = [_SmoothedSpectra(snr, cumulative, w) for w in RELATIVE_HALF_WIDTHS]
        self.peak_significance = np.array([smoothed.peak for smoothed in self._smoothed])
        self._unmasked: BoolArray = np.ones(self.peak_significance.shape, bool)
        self._unmasked[:, : 2 * MAIN_LOBE_BINS] = False
        self._gains = np.log1p(self.peak_significance) * self._unmasked

    def get_bins(self, orders: ArrayLike) -> IntArray:
        """Return the nearest bin of each order; orders out of range map to the masked bin 0."""
        bins: IntArray = np.rint(np.divide(orders, self._step)).astype(np.intp)
        bins *= (bins > 0) & (bins < self._gains.shape[1])
        return bins

    def get_harmonics(self, order: float) -> Float64Array:
        """Return every multiple of `order` within the spectra."""
        return order * np.arange(1.0, self._gains.shape[1] * self._step / order)

    def get_significance(self, orders: Float64Array, family: HarmonicFamily) -> Float64Array:
        """Return the significance at `orders` in the band and width of `family`; NaN if masked."""
        smoothed, bins = self._smoothed[family.width_index], self.get_bins(orders)
        cells, band = smoothed.cells[bins], family.band_index
        values = compute_significance(smoothed.snr[band, cells], smoothed.counts[cells])
        unmasked = self._unmasked[family.width_index, bins]
        return np.where(unmasked, values / smoothed.scales[band], np.nan)

    def mask_lines(self, orders: Float64Array, half_widths: Float64Array | float = 0.0) -> None:
        """Exclude the lines at `orders`, which extend `half_widths` orders to either side."""
        size, centres = self._gains.shape[1], np.abs(orders) / self._step
        radii = np.multiply.outer(RELATIVE_HALF_WIDTHS, centres) + (
            MAIN_LOBE_BINS + half_widths / self._step
        )
        starts, stops = np.ceil([centres - radii, centres + radii]).clip(0, size).astype(np.intp)
        counts = (stops - starts).ravel()
        starts += size * np.arange(len(starts))[:, None]
        offsets = np.repeat(starts.ravel() - counts.cumsum() + counts, counts)
        self._unmasked.ravel()[offsets + np.arange(offsets.size)] = False
        self._gains *= self._unmasked

    def mask_family(self, family: HarmonicFamily, offsets: Float64Array, max_order: float) -> None:
        """Exclude the lines at `offsets` [orders] from each harmonic of `family` to `max_order`."""
        orders = (harmonics := self.get_harmonics(family.order))[harmonics < max_order]
        widths = orders * (
            RELATIVE_HALF_WIDTHS[family.width_index] + self._step / 16 / family.order
        )
        self.mask_lines(np.add.outer(orders, offsets).ravel(), widths.repeat(offsets.size))

    def find_strongest_line(self, max_order: float) -> float:
        """Return the order of the most significant unmasked line up to `max_order`."""
        first = math.ceil(MIN_ORDER / self._step)
        gains = self._gains[:3, first : int(max_order / self._step)]
        return (first + int(gains.argmax() % gains.shape[1])) * self._step

    def find_narrow_peak(self, family: HarmonicFamily, harmonic: int) -> tuple[float, float]:
        """Return the order and significance of the best narrow line within one of the family's."""
        radius = 2 * RELATIVE_HALF_WIDTHS[family.width_index]
        orders = harmonic * family.order * np.linspace(1 - radius, 1 + radius, 121)
        levels = self.peak_significance[0, self.get_bins(orders)]
        return float(orders[levels == levels.max()].mean()), float(levels.max())

    def find_family(
        self, min_order: float, max_order: float, *, broad: bool = False
    ) -> HarmonicFamily:
        """Return the strongest unmasked family within the limits; `broad` uses the widest width."""
        orders = np.arange(min_order, max_order + self._step / 6, self._step / 6)
        gains = self._gains[3 * broad : 3 + broad].take(
            self.get_bins(np.outer(HARMONICS, orders)), axis=1
        )
        scores = HARMONIC_WEIGHTS @ gains
        scores[1:] *= 0.95  # prefer the narrowest width
        width_index, order_index = divmod(int(scores.argmax()), orders.size)
        return self.measure_family(orders[order_index], width_index + 3 * broad)

    def find_fundamental(self, family: HarmonicFamily) -> HarmonicFamily:
        """Return the family at order / n of which `family` holds every n-th line, if there is one.

        The lines midway between the harmonics decide, since those beside them may be sidebands.
        """
        n = np.arange(2, min(int(family.order / MIN_ORDER), 48) + 1)[:, None]
        middles = n // 2, np.minimum(n // 2 + 1, n - 1)
        orders = family.order * np.hstack([h + middle / n for h in range(3) for middle in middles])
        levels = np.sort(self.get_significance(orders, family))  # NaN, where masked, sorts last
        medians = levels[np.arange(n.size), (np.isfinite(levels).sum(axis=1) - 1) // 2]
        divisors = n[medians > max(MIN_LINE_SIGNIFICANCE, 0.25 * family.significances.max())]
        root = (
            self.measure_family(family.order / divisors.max(), family.width_index)
            if divisors.size
            else family
        )
        # With the fundamental masked, the other lines are too weak a reference for the ratio.
        return root if family.significances[0] or root.score > family.score - 15 else family

    def measure_sidebands(self, family: HarmonicFamily, spacing: float) -> float:
        """Return the median significance of the sidebands of two harmonics, at `spacing` ± 2 %."""
        offsets = np.outer(spacing * np.linspace(0.98, 1.02, 9), [-1, 1, -1, 1])
        levels = self.get_significance(family.order * np.array([1, 1, 2, 2]) + offsets, family)
        return float(np.sort(np.fmax(levels, 0))[:, 1:3].mean(axis=1).max())

    def measure_family(self, order: float, width_index: int) -> HarmonicFamily:
        """Return the family within a line width of `order`, in the band where it is strongest."""
        radius = (self._step + RELATIVE_HALF_WIDTHS[width_index] * order) / 2
        orders = order + radius / 6 * np.arange(-6, 7)
        smoothed, bins = self._smoothed[width_index], self.get_bins(np.outer(orders, HARMONICS))
        unmasked, cells = self._unmasked[width_index, bins], smoothed.cells[bins]
        snr, counts = smoothed.snr[:, cells] * unmasked, smoothed.counts[cells]
        significances = (
            compute_significance(snr, counts) * unmasked / smoothed.scales[:, None, None]
        )
        scores = np.log1p(significances) @ HARMONIC_WEIGHTS
        band, index = divmod(int(scores.argmax()), orders.size)
        # The deepest modulation is seldom in the best band, so take it over all good bands.
        excess = np.maximum(snr[:, index] - 1 - 2 / np.sqrt(counts[index]), 0)
        powers = excess * self.spectra.noise_floor[:, bins[index]] * counts[index]
        depth = math.sqrt(powers[scores[:, index] >= 0.7 * scores[band, index]].sum(axis=1).max())
        levels, spectra = significances[band, index], self.spectra
        score = np.log1p(levels).sum() + HARMONIC_COUNT * math.log(
            max(depth, 1e-3) / REFERENCE_DEPTH
        )
        is_flat = np.sort(levels[2:])[3] > 0.125 * levels.max()
        return HarmonicFamily(
            order=float(orders[index]),
            score=float(score) - spectra.score_offset,
            significances=levels,
            modulation_depth=depth,
            snr_db=10 * math.log10(snr[band, index].max(initial=1)),
            crest_factor=float(spectra.crest_factors[band] * is_flat),
            band_hz=spectra.bands[band],
            line_snr=spectra.line_snr[band],
            band_index=band,
            width_index=width_index,
        )
