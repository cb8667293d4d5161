"""Synthetic vibration with known contents, independent of the simulator's physics."""

import numpy as np
from scipy import fft

from recordings import Bearing, Edges, Nameplate, Recording, Sampled
from recordings.nameplate.bearing import BEARINGS

RATES_HZ = (10_000, 12_000, 12_800, 20_480, 25_600, 48_828, 64_000)
BACKGROUND_KINDS = (
    "white",
    "coloured",
    "impulsive",
    "shaft harmonics",
    "gears and hum",
    "shaft knocks",
)


def generate_impulse_responses(times_s, amplitudes, count, rate_hz, resonance_hz, damping=0.04):
    """Return the response of one resonance to impulses, scaled to an rms of 1."""
    impulses = np.zeros(count + 1)
    inside = (times_s >= 0) & (times_s * rate_hz < count)
    indices, fractions = np.divmod(times_s[inside] * rate_hz, 1)
    np.add.at(impulses, indices.astype(int), amplitudes[inside] * (1 - fractions))
    np.add.at(impulses, indices.astype(int) + 1, amplitudes[inside] * fractions)
    s = 1j * fft.rfftfreq(count, 1 / rate_hz) / resonance_hz
    response = fft.irfft(fft.rfft(impulses[:count]) * s / (s**2 + 2 * damping * s + 1), count)
    return response / (response.std() or 1)


class SignalGenerator:
    """A random machine: bearing, speed, rate and resonance, unless they are given."""

    def __init__(self, seed, *, rate_hz=None, seconds=None, rpm=None, bearing=None, ramp=0.0):
        self.random = random = np.random.default_rng(seed)
        elements = int(random.integers(7, 20))
        random_bearing = Bearing(
            elements=elements, element_mm=random.uniform(1.3, 2.3) / elements * 50, pitch_mm=50
        )
        choices = BEARINGS["6205"], BEARINGS["6203"], BEARINGS["ZA-2115"], random_bearing
        self.bearing = BEARINGS[bearing] if bearing else choices[max(seed % 6 - 3, -1)]
        self.rate_hz = rate_hz or int(random.choice(RATES_HZ))
        self.rpm = rpm or float(np.exp(random.uniform(np.log(300), np.log(3000))))
        self.seconds = seconds or max(float(random.choice([1, 2, 4, 5])), 25 * 60 / self.rpm)
        self.sample_count = round(self.seconds * self.rate_hz)
        self.resonance_hz = random.uniform(*np.minimum([2000, 12_000], 0.4 * self.rate_hz))
        self.times_s = np.arange(self.sample_count) / self.rate_hz
        self.revolutions = (
            self.rpm / 60 * self.times_s * (1 + ramp * (self.times_s / self.seconds - 1) / 2)
        )

    def generate_noise(self):
        return self.random.standard_normal(self.sample_count)

    def generate_tones(self, orders, amplitudes):
        phases = self.random.uniform(0, 1, len(orders))
        values = np.zeros(self.sample_count)
        for order, amplitude, phase in zip(orders, amplitudes, phases, strict=True):
            if order * self.rpm / 60 < 0.45 * self.rate_hz:
                cycles = order * self.revolutions + phase
                cycles -= np.floor(cycles)  # several times as fast as `% 1`
                values += amplitude * np.sin((2 * np.pi * cycles).astype(np.float32))
        return values

    def generate_impacts(self, order, modulation_order=0.0, jitter=0.01):
        """Return impulse responses at `order`, amplitude-modulated at `modulation_order`."""
        impact_indices = np.arange(int(self.revolutions[-1] * order)) + self.random.uniform()
        angles = (
            impact_indices + jitter * self.random.standard_normal(impact_indices.size)
        ) / order
        amplitudes = 1 + 0.2 * self.random.standard_normal(impact_indices.size)
        amplitudes *= 0.6 + 0.4 * np.cos(2 * np.pi * modulation_order * angles)
        times_s = np.interp(angles, self.revolutions, self.times_s, left=-1, right=-1)
        return generate_impulse_responses(
            times_s, amplitudes, self.sample_count, self.rate_hz, self.resonance_hz
        )

    def generate_defect(self, kind):
        """Return the impulse responses of a defect, with up to 1.5 % of slip."""
        orders, speed_ratio = self.bearing.orders(), 1 - self.random.uniform(0, 0.015)
        cage, elements = orders.ftf * speed_ratio, self.bearing.elements
        return self.generate_impacts(
            *{
                "outer": (elements * cage, 0),
                "inner": (elements * (1 - cage), 1),
                "ball": (2 * orders.bsf * speed_ratio, cage),
                "cage": (cage, 0),
            }[kind]
        )

    def generate_background(self, kind):
        """Return the vibration of a healthy machine; `kind` is in `BACKGROUND_KINDS`."""
        random, noise = self.random, self.generate_noise()
        if kind == "coloured":
            hz = fft.rfftfreq(self.sample_count, 1 / self.rate_hz) + 1
            peak = 1 / np.abs(1 - (hz / self.resonance_hz) ** 2 + 0.04j * hz / self.resonance_hz)
            shape = (hz / 1000) ** -random.uniform(0, 1) * peak ** random.integers(2)
            return fft.irfft(fft.rfft(noise) * shape, self.sample_count)
        if kind == "impulsive":
            count = random.poisson(self.seconds * 10 ** random.uniform(0, 2.3))
            impulses = random.uniform(0, self.seconds, count), random.lognormal(0, 0.7, count)
            transients = generate_impulse_responses(
                *impulses, self.sample_count, self.rate_hz, self.resonance_hz
            )
            return noise + 10 ** random.uniform(-0.3, 1.5) * transients
        if kind == "shaft harmonics":
            orders = np.arange(1, random.integers(4, 40))
            amplitudes = 10 ** random.uniform(0, 2) * random.lognormal(0, 1, orders.size) / orders
            return noise + self.generate_tones(orders, amplitudes)
        if kind == "gears and hum":
            teeth, mains_hz = random.integers(13, 60), random.choice([50, 60])
            mesh = np.add.outer(teeth * np.arange(1, 4), np.arange(-3, 4)).ravel()
            modulated_noise = (
                self.generate_noise() * np.abs(np.sin(2 * np.pi * mains_hz * self.times_s)) ** 6
            )
            shaft = self.generate_tones([1, 2, 3, *mesh], random.lognormal(0, 1, 3 + mesh.size))
            return noise + shaft + modulated_noise + 3 * np.sin(2 * np.pi * mains_hz * self.times_s)
        if kind == "shaft knocks":
            return noise + random.uniform(0.3, 2) * self.generate_impacts(1, jitter=0.002)
        return noise

    def generate_faulty_signal(self, label, background="white"):
        """Return a background plus each defect in `label`, at 0.7 times the noise's rms."""
        values = self.generate_background(background)
        return values + sum(0.7 * self.generate_defect(kind) for kind in label.split("+"))

    def create_recording(self, values, *, tacho=False, rpm_error=0.0):
        channels = {"vibration": Sampled(values.astype(np.float32), self.rate_hz, "m/s²")}
        if tacho:
            pulses_s = np.interp(np.arange(self.revolutions[-1]), self.revolutions, self.times_s)
            nameplate = Nameplate(bearing=self.bearing, tacho="tacho")
            return Recording(channels | {"tacho": Edges(pulses_s)}, nameplate)
        return Recording(channels, Nameplate(bearing=self.bearing, rpm=self.rpm * (1 + rpm_error)))
