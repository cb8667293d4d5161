"""Array operations that the spectral analyses share. Each works along the last axis."""

import math

import numpy as np
from scipy import fft

from diagnosis.dsp.interpolation import interpolate_rows
from evrig_core.arrays import FloatArray

FIR_BLOCK_SIZE = 32
SIMD_ROW_COUNT = 4  # SciPy transforms this many single-precision rows in the time of about one


def get_fast_size(min_size: int, factor: int = 16) -> int:
    """Return a fast transform size from `min_size`. SciPy vectorises multiples of `factor`."""
    return factor * fft.next_fast_len(-(-min_size // factor), real=True)


def apply_taper(rows: FloatArray, fraction: float) -> FloatArray:
    """Apply a Tukey window in place; each of its ramps covers `fraction` of a row."""
    count = max(int(rows.shape[-1] * fraction), 1)
    ramp = np.sin(np.pi / 2 * (np.arange(count, dtype=np.float32) + 0.5) / count) ** 2
    rows[..., :count] *= ramp
    rows[..., -count:] *= ramp[::-1]
    return rows


def compute_line_power(
    rows: FloatArray, bin_count: int, taper: float = 0.15, fill_fraction: float = 1.0
) -> FloatArray:
    """Return squared sinusoid amplitudes in the first `fill_fraction` of each row.

    Rows are zero-padded to twice their length, so two of the `bin_count` bins span one DFT line.
    """
    size, used = rows.shape[-1], round(fill_fraction * rows.shape[-1])
    flat = rows.reshape(-1, size)
    spare_count = len(flat) % SIMD_ROW_COUNT == SIMD_ROW_COUNT - 1
    padded = np.zeros((len(flat) + spare_count, 2 * size), np.float32)
    filled = padded[: len(flat), :used]
    np.multiply(flat[:, :used], np.float32(2 / (used * (1 - taper))), out=filled)
    apply_taper(filled, taper)
    power: FloatArray = np.abs(fft.rfft(padded, overwrite_x=True)[: len(flat), :bin_count])
    power *= power
    return power.reshape(*rows.shape[:-1], -1)


def apply_fir_filter(values: FloatArray, taps: FloatArray, decimation: int = 1) -> FloatArray:
    """Return every `decimation`-th value of a 1-D convolution with symmetric `taps`.

    Only outputs whose taps lie wholly within `values` are returned. Blocks of them are matrix
    products, which is several times as fast as a direct convolution.
    """
    count, hop = (values.size - taps.size) // decimation + 1, FIR_BLOCK_SIZE * decimation
    row_count, part_count = -(-count // FIR_BLOCK_SIZE), -(-(taps.size - decimation) // hop) + 1
    matrix = np.zeros((part_count * hop, FIR_BLOCK_SIZE), values.dtype)
    for column in range(FIR_BLOCK_SIZE):
        matrix[column * decimation :][: taps.size, column] = taps
    rows = np.zeros((row_count + part_count - 1, hop), values.dtype)
    rows.ravel()[: values.size] = values[: rows.size]
    outputs: FloatArray = rows[:row_count] @ matrix[:hop]
    for part in range(1, part_count):
        outputs += rows[part:][:row_count] @ matrix[part * hop :][:hop]
    return outputs.ravel()[:count]


def estimate_noise_floor(power: FloatArray, span: int) -> FloatArray:
    """Return the mean noise power at each bin, interpolated between medians of `span` bins."""
    *shape, size = power.shape
    count = max(size // span, 2)
    span = size // count
    blocks = power[..., : count * span].reshape(*shape, count, span)[..., ::2]
    medians = np.sort(blocks, axis=-1)[..., blocks.shape[-1] // 2] / np.float32(math.log(2))
    # Broadcasting one ramp over all blocks is faster than indexing every bin.
    knots = np.concatenate([medians[..., :1], medians, medians[..., -1:], medians[..., -1:]], -1)
    knots += np.float32(1e-30)
    ramps = np.diff(knots)[..., None] * (np.arange(span, dtype=np.float32) / span)
    ramps += knots[..., :-1, None]
    floor: FloatArray = ramps.reshape(*shape, -1)[..., span // 2 : span // 2 + size]
    return floor if floor.shape[-1] == size else interpolate_rows(floor, np.arange(float(size)))
