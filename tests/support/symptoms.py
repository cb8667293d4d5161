"""An independent implementation of the symptom parameters, from SciPy's statistics."""

import numpy as np
from scipy import signal, stats


def compute_reference_symptoms(window, rate_hz):
    """Return the eight parameters of one window."""
    peaks = window[signal.find_peaks(window)[0]]
    frequencies_hz, power = signal.periodogram(
        window, rate_hz, "boxcar", detrend=False, scaling="spectrum"
    )
    offsets_hz = frequencies_hz - np.average(frequencies_hz, weights=power)
    deviation = np.sqrt(np.mean(offsets_hz**2 * power))
    return [
        np.sqrt(np.mean(window**2)),
        np.abs(peaks).mean(),
        stats.skew(peaks),
        stats.kurtosis(peaks, fisher=False),
        np.mean(offsets_hz**3 * power) / deviation**3,
        np.mean(offsets_hz**4 * power) / deviation**4,
        power.sum(),
        np.sqrt(np.mean(power**2)),
    ]
