"""The windows of the bearing paper: 0.64 s of 1–5 kHz vibration, sampled at 12.8 kHz."""

from fractions import Fraction

import numpy as np
lazy from scipy import signal

from diagnosis.bearing.channels import find_tacho_channel, select_vibration_channels
from diagnosis.dsp.quality import check_signal_quality
from diagnosis.dsp.speed import tacho_speed
from diagnosis.features.windows import (
    UnusableRecordingError,
    WindowFeatures,
    check_time_base,
    flag_invalid_windows,
)
from diagnosis.verdict import Speed
from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from evrig_core.units import get_si_conversion
from recordings.recording import Recording
lazy from diagnosis.features import symptoms

MIN_RATE_HZ = 11_000.0  # 2.2 times the upper corner of the pass band


def extract_symptom_windows(recording: Recording) -> WindowFeatures:
    """Return the symptom parameters of each valid window of the first vibration channel.

    The channel is resampled to 12.8 kHz, and converted to m/s² if its unit is an acceleration.
    """
    name, channel = next(iter(select_vibration_channels(recording, recording.nameplate).items()))
    check_time_base(name, channel)
    if channel.rate_hz is None:
        raise UnusableRecordingError(f"{name} is not uniformly sampled")
    if channel.rate_hz <= MIN_RATE_HZ:
        message = f"{name} is sampled at {channel.rate_hz:g} Hz, too slowly for the 1–5 kHz band"
        raise UnusableRecordingError(message)
    rate_hz, size = symptoms.RATE_HZ, symptoms.WINDOW_SAMPLES
    ratio = 1 / Fraction(channel.rate_hz / rate_hz).limit_denominator(512)
    window_count = int(len(channel) * ratio) // size
    bounds = (np.arange(window_count + 1) * size / float(ratio)).round().astype(int)
    bounds_s = channel.start_s + bounds / channel.rate_hz
    is_valid = ~flag_invalid_windows(recording, [name], bounds_s[:-1], bounds_s[1:])
    for index, window in enumerate(np.split(channel.values, bounds[1:])[:-1]):
        is_valid[index] &= check_signal_quality(window) is None
    unit, gain = get_si_conversion(channel.unit)
    features = np.zeros((0, 8))
    if is_valid.any():
        values = channel.values.astype(np.float64) * gain
        is_finite = np.abs(values) < 1e30  # instruments report overload as 9.9e37
        values = np.where(is_finite, values - values[is_finite].mean(), 0)
        if ratio != 1:
            values = signal.resample_poly(values, *ratio.as_integer_ratio(), window=("kaiser", 4.0))
        windows = symptoms.band_pass(values, rate_hz)[: window_count * size].reshape(-1, size)
        features = symptoms.symptom_parameters(windows[is_valid], rate_hz)
    starts_s, stops_s = bounds_s[:-1][is_valid], bounds_s[1:][is_valid]
    rpm, speed = measure_speed(recording, (starts_s + stops_s) / 2)
    rms, peak, kurtosis = np.log10(np.maximum(features[:, [0, 1, 3]], 1e-30)).T
    return WindowFeatures(
        inputs={f"vibration in {unit or 'no stated unit'}": features},  # stored in model files
        starts_s=starts_s,
        stops_s=stops_s,
        rpm=rpm,
        # Level and two measures of impulsiveness, weighted against unit-to-unit variation.
        novelty_features=np.column_stack([rms / 2, kurtosis, 2 * (peak - rms)]),
        speed=speed,
        revolutions=speed.mean / 60 * recording.seconds if speed else 0.0,
        rejected_count=int(np.sum(~is_valid)),
    )


def measure_speed(recording: Recording, times_s: Float64Array) -> tuple[Float64Array, Speed | None]:
    """Return the rpm at `times_s` and the overall speed, from the tacho or else the nameplate."""
    nameplate, rpm = recording.nameplate, np.empty(0)
    if (tacho := find_tacho_channel(recording, nameplate)) and tacho in recording.channels:
        try:
            tacho_times_s, rpm = tacho_speed(recording[tacho], nameplate.pulses_per_turn)
        except InputError as error:
            if len(times_s):  # without a valid window, that is the reason to report
                raise UnusableRecordingError(str(error)) from None
    if len(rpm):
        speed = Speed(float(rpm.min()), 1 / float(np.mean(1 / rpm)), float(rpm.max()))
        return np.asarray(np.interp(times_s, tacho_times_s, rpm)), speed
    nominal = nameplate.rpm
    return np.array(nominal or np.nan), Speed(nominal, nominal, nominal) if nominal else None
