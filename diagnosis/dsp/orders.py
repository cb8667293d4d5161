"""Order tracking: angular resampling, order spectra and the synchronous average."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import fft

from diagnosis.dsp.arrays import apply_fir_filter
from diagnosis.dsp.envelope import validate_samples
from diagnosis.dsp.interpolation import evaluate_cubic_spline
from diagnosis.dsp.speed import ShaftAngle
from evrig_core.arrays import Float64Array, FloatArray
from evrig_core.errors import InputError
from recordings.channels import Sampled

MAX_POINT_COUNT = 1 << 28
MIN_RELATIVE_SPEED = 1 / 8  # relative to the mean; slower revolutions may contain aliases
KNOTS_PER_REVOLUTION = 128
OVERSAMPLING = 2.56  # samples per revolution and order; leaves a transition band for the filter
FILTER_HALF_WIDTH, KAISER_BETA = 10, 7  # in output samples; 70 dB of alias rejection
# The inverse of the cubic B-spline's samples [1, 4, 1] / 6, truncated at 1e-9.
SPLINE_TAPS = math.sqrt(3) * (math.sqrt(3) - 2) ** np.abs(np.arange(-16, 17))


class OrderMap(NamedTuple):
    """Order spectra against time and speed.

    Attributes
    ----------
    times_s, rpm : ndarray, shape (frame_count,)
        Each frame's centre time [s] and mean speed [rpm].
    orders : ndarray, shape (order_count,)
    amplitudes : ndarray, shape (frame_count, order_count)
        Peak amplitudes, in the unit of the signal.
    """

    times_s: Float64Array
    rpm: Float64Array
    orders: Float64Array
    amplitudes: Float64Array

    def track(self, order: float) -> Float64Array:
        """Return the peak amplitude of `order` in each frame, with shape (frame_count,).

        Raises
        ------
        InputError
            If `order` is outside `orders`.
        """
        if not 0 <= order <= self.orders[-1]:
            raise InputError(f"order must be from 0 to {self.orders[-1]:g}, got {order:g}")
        nearest = int(np.abs(self.orders - order).argmin())
        lobe = self.amplitudes[:, max(nearest - 2, 0) : nearest + 3]
        return np.sqrt((lobe**2).sum(axis=1) / 1.5)


def resample_by_angle(
    channel: Sampled | ArrayLike,
    angle: ShaftAngle,
    samples_per_turn: int = 256,
    *,
    rate_hz: float | None = None,
) -> Float64Array:
    """Resample a signal at uniform shaft angles.

    Parameters
    ----------
    channel : Sampled or array_like, shape (n,)
        A uniformly sampled, finite signal. An array starts at time 0.
    angle : ShaftAngle
        The shaft angle on the clock of `channel`.
    samples_per_turn : int
        Samples per revolution. Orders above half of it are filtered out, not aliased.
    rate_hz : float, optional
        Sample rate [Hz]. By default, that of the channel.

    Returns
    -------
    ndarray, shape (revolution_count, samples_per_turn)
        A row for each whole revolution, starting at angle 0.

    Raises
    ------
    InputError
        If `channel` is not uniform and finite, contains no whole revolution, or a count is invalid.
    """
    channel, rate_hz = _convert_channel(channel, rate_hz)
    if samples_per_turn < 1:
        raise InputError(f"samples_per_turn must be 1 or more, got {samples_per_turn}")
    values = validate_samples(channel.values, min_count=4)
    turns = _find_revolution_bounds(channel, angle)
    periods_s = np.diff(angle.time_at(turns))
    max_period_s = min(periods_s.max(), periods_s.mean() / MIN_RELATIVE_SPEED)
    decimation = math.ceil(max_period_s * rate_hz / samples_per_turn - 1e-9)
    dense_count = decimation * samples_per_turn
    if periods_s.size * dense_count > MAX_POINT_COUNT:
        raise InputError(
            f"{periods_s.size} revolutions of {dense_count} samples exceed {MAX_POINT_COUNT} points"
        )

    # The angle is smooth, so it is evaluated at only 128 to 256 knots per revolution.
    count, stride = periods_s.size * dense_count, max(dense_count // KNOTS_PER_REVOLUTION, 1)
    revolutions = turns[0] + np.arange(0, count + stride, stride) / dense_count
    knots = (angle.time_at(revolutions) - channel.start_s) * rate_hz
    positions = np.outer(np.diff(knots), np.arange(stride) / stride)
    positions += knots[:-1, None]
    spline = apply_fir_filter(np.pad(values, SPLINE_TAPS.size // 2, "reflect"), SPLINE_TAPS)
    dense = _decimate_samples(evaluate_cubic_spline(spline, positions.ravel()[:count]), decimation)
    return np.asarray(dense, np.float64).reshape(-1, samples_per_turn)


def order_spectrum(
    channel: Sampled | ArrayLike,
    angle: ShaftAngle,
    highest_order: float = 50,
    *,
    rate_hz: float | None = None,
) -> tuple[Float64Array, Float64Array]:
    """Compute the Hann-windowed order spectrum over all whole revolutions.

    Parameters
    ----------
    channel : Sampled or array_like, shape (n,)
        A uniformly sampled, finite signal. An array starts at time 0.
    angle : ShaftAngle
        The shaft angle on the clock of `channel`.
    highest_order : float
        The highest order returned.
    rate_hz : float, optional
        Sample rate [Hz]. By default, that of the channel.

    Returns
    -------
    orders : ndarray
        Cycles per revolution.
    amplitudes : ndarray
        Peak amplitudes, in the unit of `channel`.

    Raises
    ------
    InputError
        If `channel` is not uniform and finite, contains no whole revolution, or a count is invalid.
    """
    channel, _ = _convert_channel(channel, rate_hz)
    rows = _resample_for_orders(channel, angle, highest_order)
    return _compute_amplitudes(rows.ravel(), len(rows), highest_order)


def order_map(
    channel: Sampled | ArrayLike,
    angle: ShaftAngle,
    highest_order: float = 50,
    turns: int = 8,
    *,
    rate_hz: float | None = None,
) -> OrderMap:
    """Compute order spectra of frames that overlap by three quarters.

    Parameters
    ----------
    channel : Sampled or array_like, shape (n,)
        A uniformly sampled, finite signal. An array starts at time 0.
    angle : ShaftAngle
        The shaft angle on the clock of `channel`.
    highest_order : float
        The highest order returned.
    turns : int
        Revolutions per frame.
    rate_hz : float, optional
        Sample rate [Hz]. By default, that of the channel.

    Returns
    -------
    OrderMap

    Raises
    ------
    InputError
        If `channel` is not uniform and finite, contains no whole revolution, or a count is invalid.
    """
    channel, _ = _convert_channel(channel, rate_hz)
    rows = _resample_for_orders(channel, angle, highest_order)
    if not 1 <= turns <= len(rows):
        raise InputError(f"turns must be from 1 to the signal's {len(rows)}, got {turns}")
    hop = max(turns // 4, 1)
    frames = sliding_window_view(rows.ravel(), turns * rows.shape[1])[:: hop * rows.shape[1]]
    frame_starts = _find_revolution_bounds(channel, angle)[0] + hop * np.arange(len(frames))
    begin_s, end_s = angle.time_at(frame_starts), angle.time_at(frame_starts + turns)
    rpm = 60 * turns / (end_s - begin_s)
    return OrderMap((begin_s + end_s) / 2, rpm, *_compute_amplitudes(frames, turns, highest_order))


def synchronous_average(
    channel: Sampled | ArrayLike,
    angle: ShaftAngle,
    samples_per_turn: int = 256,
    *,
    rate_hz: float | None = None,
) -> tuple[Float64Array, Float64Array]:
    """Separate the shaft-synchronous part of a signal from the rest.

    Parameters
    ----------
    channel : Sampled or array_like, shape (n,)
        A uniformly sampled, finite signal. An array starts at time 0.
    angle : ShaftAngle
        The shaft angle on the clock of `channel`.
    samples_per_turn : int
        Samples per revolution. Orders above half of it are filtered out, not aliased.
    rate_hz : float, optional
        Sample rate [Hz]. By default, that of the channel.

    Returns
    -------
    average : ndarray, shape (samples_per_turn,)
        The mean revolution, which contains the shaft harmonics.
    residual : ndarray, shape (revolution_count, samples_per_turn)
        Each revolution minus `average`.

    Raises
    ------
    InputError
        If `channel` is not uniform and finite, contains no whole revolution, or a count is invalid.
    """
    rows = resample_by_angle(channel, angle, samples_per_turn, rate_hz=rate_hz)
    average = rows.mean(axis=0)
    return average, rows - average


def _convert_channel(channel: Sampled | ArrayLike, rate_hz: float | None) -> tuple[Sampled, float]:
    """Return `channel` as a uniform one, and its sample rate [Hz]."""
    if not isinstance(channel, Sampled):
        channel = Sampled(np.asarray(channel))
    if rate_hz is not None:
        channel = Sampled(channel.values, rate_hz, channel.unit, channel.start_s)
    if channel.rate_hz is None:
        raise InputError("order tracking needs a uniform rate_hz, got None")
    return channel, channel.rate_hz


def _decimate_samples(values: FloatArray, factor: int) -> FloatArray:
    """Return every `factor`-th value after a low-pass filter at the new Nyquist frequency."""
    if factor == 1:
        return values
    half_width = FILTER_HALF_WIDTH * factor
    offsets = np.arange(-half_width, half_width + 1) / factor
    taps = np.sinc(offsets) * np.kaiser(offsets.size, KAISER_BETA)
    padding = np.full(half_width, values.mean(), values.dtype)
    return apply_fir_filter(np.concatenate([padding, values, padding]), taps / taps.sum(), factor)


def _find_revolution_bounds(channel: Sampled, angle: ShaftAngle) -> Float64Array:
    """Return the integer angles [revolutions] that bound the whole revolutions in `channel`."""
    stop_s = channel.start_s + len(channel) / (channel.rate_hz or 1)
    first, last = angle.turns_at([channel.start_s, stop_s])
    if angle.turns.size > 2:  # a tacho's angle is extrapolated by at most one revolution
        first, last = max(first, angle.turns[0] - 1), min(last, angle.turns[-1] + 1)
    turns = np.arange(math.ceil(first - 1e-9), math.floor(last + 1e-9) + 1, dtype=np.float64)
    if turns.size < 2:
        raise InputError("channel contains no whole revolution of the shaft")
    return turns


def _resample_for_orders(channel: Sampled, angle: ShaftAngle, highest_order: float) -> Float64Array:
    """Resample `channel` densely enough for `highest_order`."""
    if not 0 < highest_order <= 1e6:
        raise InputError(f"highest_order must be above 0 and at most 1e6, got {highest_order}")
    dense_count = fft.next_fast_len(math.ceil(OVERSAMPLING * highest_order), real=True)
    return resample_by_angle(channel, angle, dense_count)


def _compute_amplitudes(
    frames: Float64Array, turns: int, highest_order: float
) -> tuple[Float64Array, Float64Array]:
    """Return orders and Hann-windowed peak amplitudes of frames of `turns` revolutions."""
    size = frames.shape[-1]
    window = np.hanning(size + 1)[:-1] * (4 / size)
    orders = np.arange(int(highest_order * turns) + 1, dtype=np.float64) / turns
    centred = frames - frames.mean(axis=-1, keepdims=True)
    return orders, np.abs(fft.rfft(centred * window)[..., : orders.size])
