"""The measurement that the monitor and the trainable method share."""

import numpy as np
from diagnosis import UnusableRecordingError, WindowFeatures
from recordings import Recording, Sampled

from evrig_pump.machine import PumpNameplate

WINDOW_S = 0.25
SPEED_TOLERANCE = 0.1  # relative half-width of the vane-pass band
MIN_TONE_SNR = 20.0  # peak over median bin power, which noise alone reaches with p < 1e-4


def extract_windows(recording: Recording) -> WindowFeatures:
    """Return, for each window with a vane-pass tone, log10 of the other power over the tone's."""
    nameplate = recording.nameplate
    vanes = nameplate.get_section(PumpNameplate).vanes
    channel = recording[nameplate.channel[0] if nameplate.channel else "pressure"]
    if not (isinstance(channel, Sampled) and channel.rate_hz and vanes and nameplate.rpm):
        raise UnusableRecordingError("a pump needs a sampled pressure, vanes and rpm")
    size = round(WINDOW_S * channel.rate_hz)
    windows = channel.values[: len(channel) // size * size].reshape(-1, size)
    windows = windows - windows.mean(axis=1, keepdims=True)
    power = np.abs(np.fft.rfft(windows * np.hanning(size))) ** 2
    orders = np.fft.rfftfreq(size, 1 / channel.rate_hz) * 60 / nameplate.rpm
    is_tone = np.abs(orders / vanes - 1) < SPEED_TOLERANCE
    # A gap gives NaN, which fails this comparison too.
    is_valid = power[:, is_tone].max(axis=1, initial=0) > MIN_TONE_SNR * np.median(power, axis=1)
    power, starts_s = power[is_valid], channel.start_s + WINDOW_S * np.flatnonzero(is_valid)
    ratio = power[:, ~is_tone].sum(axis=1) / power[:, is_tone].sum(axis=1)
    return WindowFeatures(
        inputs={"broadband ratio": np.log10(ratio)[:, None]},
        starts_s=starts_s,
        stops_s=starts_s + WINDOW_S,
        rejected_count=int(np.sum(~is_valid)),
    )
