"""Labelled bearing recordings, modifications of them, and the scoring of verdicts."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import signal

from diagnosis.monitor import diagnose
from recordings import Sampled
from tests.support.bearing_signals import SignalGenerator, generate_impulse_responses
lazy from simulator import Wheel

FAULTY_OUTCOMES = ("correct", "wrong", "cleared", "undecided")
HEALTHY_OUTCOMES = ("passed", "false alarm", "healthy, undecided")
CORRUPTION_KINDS = ("outliers", "wrong rpm", "gap", "hum", "knocks", "looseness", "speed drift")


def classify_outcome(label, predicted_label):
    """Return one of HEALTHY_OUTCOMES for a healthy bearing, else one of FAULTY_OUTCOMES."""
    if label == "healthy":
        outcomes = {"healthy": "passed", "undecided": "healthy, undecided"}
        return outcomes.get(predicted_label, "false alarm")
    outcomes = {label: "correct", "healthy": "cleared", "undecided": "undecided"}
    return outcomes.get(predicted_label, "wrong")


def count_outcomes(cases, method=diagnose):
    return Counter(classify_outcome(label, method(recording).label) for label, recording in cases)


def generate_healthy_cases(background, count):
    for seed in range(count):
        generator = SignalGenerator(seed)
        error = generator.random.uniform(-0.04, 0.04)
        values = generator.generate_background(background)
        yield "healthy", generator.create_recording(values, tacho=seed % 5 == 0, rpm_error=error)


def generate_faulty_cases(label, count):
    for seed in range(count):
        generator = SignalGenerator(seed)
        background = ("white", "shaft harmonics", "gears and hum")[seed // 6 % 3]
        values = generator.generate_faulty_signal(label, background)
        error = generator.random.uniform(-0.04, 0.04)
        yield label, generator.create_recording(values, tacho=seed % 5 == 0, rpm_error=error)


def simulate_wheel(label, unit, rpm, seconds=10.0, to_rpm=None, **options):
    wheel = Wheel({"rpm": rpm}, seed=2027, unit=unit, **options)
    for kind in label.split("+") if label != "healthy" else ():
        wheel.inject({"kind": kind, "width_mm": 0.3, "depth_mm": 0.1})
    if to_rpm:
        wheel.set(rpm=to_rpm, ramp_s=seconds)
    return wheel.read(seconds)


def get_signal(recording):
    """Return the samples, in double precision, and the rate of a single-channel recording."""
    (channel,) = recording.channels.values()
    return channel.values.astype(float), channel.rate_hz


def replace_signal(recording, values, rate_hz):
    return replace(recording, channels={"vibration": Sampled(values, rate_hz)}, span_s=None)


def scale_rpm(recording, factor):
    """Multiply the nominal speed by `factor`; None removes it."""
    rpm = factor and factor * recording.nameplate.rpm
    return replace(recording, nameplate=recording.nameplate.model_copy(update={"rpm": rpm}))


def resample_recording(recording, new_rate_hz):
    values, rate_hz = get_signal(recording)
    resampled = signal.resample_poly(values, new_rate_hz, round(rate_hz))
    return replace_signal(recording, resampled, new_rate_hz)


def add_noise(recording, snr_db):
    values, rate_hz = get_signal(recording)
    noise = np.random.default_rng(values.size).standard_normal(values.size)
    return replace_signal(recording, values + values.std() * 10 ** (-snr_db / 20) * noise, rate_hz)


def vary_speed(recording, ramp=0.0, drift=0.0):
    """Replay at a speed that rises by `ramp` and oscillates by ± `drift` with a 2.5 s period."""
    values, rate_hz = get_signal(recording)
    speeds = 1 + ramp * np.linspace(-0.5, 0.5, values.size)
    speeds += drift * np.sin(2 * np.pi * np.arange(values.size) / rate_hz / 2.5)
    upsampled, positions = signal.resample_poly(values, 4, 1), 4 * np.cumsum(speeds)
    positions = positions[positions < upsampled.size]
    warped = np.interp(positions, np.arange(upsampled.size), upsampled)
    return replace_signal(recording, warped, rate_hz)


def add_impacts(recording, times_s, amplitude):
    """Add responses of a 3 kHz resonance whose peaks are `amplitude` times the signal's rms."""
    values, rate_hz = get_signal(recording)
    times_s, resonance_hz = np.asarray(times_s), min(3000, 0.4 * rate_hz)
    impacts = generate_impulse_responses(
        times_s, np.ones(times_s.size), values.size, rate_hz, resonance_hz
    )
    values += amplitude * values.std() / np.abs(impacts).max() * impacts
    return replace_signal(recording, values, rate_hz)


def corrupt_recording(recording, kind, random):
    """Return `recording` with one random instance of a corruption in CORRUPTION_KINDS."""
    values, rate_hz = get_signal(recording)
    duration_s, rms = values.size / rate_hz, values.std()
    match kind:
        case "wrong rpm":
            return scale_rpm(recording, 1 + random.choice([-1, 1]) * random.uniform(0.1, 0.25))
        case "knocks":
            times_s = random.uniform(0, duration_s, random.integers(1, 4))
            return add_impacts(recording, times_s, 10 ** random.uniform(1, 2.5))
        case "looseness":
            period_s = random.choice([2, 3]) * 60 / recording.nameplate.rpm
            return add_impacts(recording, np.arange(0, duration_s, period_s), random.uniform(5, 20))
        case "speed drift":
            return vary_speed(recording, drift=random.uniform(0.005, 0.04))
        case "outliers":
            value = random.choice([9.9e37, -9999, 32767, 30 * rms, 300 * rms])
            values[random.integers(values.size, size=random.choice([1, 3, 20]))] = value
        case "gap":
            start = random.integers(values.size)
            stop = start + round(rate_hz * 10 ** random.uniform(-3, -1))
            values[start:stop] = random.choice([np.nan, 0, -9999])
        case "hum":
            phases = 2 * np.pi * random.choice([50, 60]) * np.arange(values.size) / rate_hz
            hum = sum(np.sin(harmonic * phases) / harmonic**2 for harmonic in (1, 2, 3, 5))
            values += 10 ** random.uniform(0, 1.5) * rms * hum
    return replace_signal(recording, values, rate_hz)
