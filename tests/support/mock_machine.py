"""A Bench whose state can be read from its samples."""

import numpy as np

from recordings import Bench, InputError, Nameplate, Recording, Sampled
from recordings.channels import count_samples_before

RATE_HZ = 12_800


class MockMachine(Bench):
    """Its channels encode the speed [krpm], the cut cylinders as a bit mask, and the time."""

    nameplate = Nameplate(cylinders=4, channel="clock")

    def __init__(self):
        self.rpm, self.cut_cylinders, self.now_s = 1000.0, set(), 0.0

    @staticmethod
    def compute_clock_v(times_s):
        return 8 * np.sin(2 * np.pi * 7.3 * times_s)

    def check(self, setpoints, faults=()):
        if not 500 <= setpoints.get("rpm", 500) <= 4000:
            raise InputError("rpm")

    def set(self, *, ramp_s=0.0, rpm):
        self.rpm = rpm

    def inject(self, fault):
        self.cut_cylinders.add(fault["cylinder"])

    def clear(self):
        self.cut_cylinders.clear()

    def read(self, seconds):
        span_s = (self.now_s, self.now_s + seconds)
        self.now_s += seconds
        first, stop = (count_samples_before(time_s, RATE_HZ) for time_s in span_s)
        times_s = np.arange(first, stop) / RATE_HZ
        values = {
            "speed": np.full_like(times_s, self.rpm / 1000),
            "cut": np.full_like(times_s, sum(2**cylinder for cylinder in self.cut_cylinders) / 4),
            "clock": self.compute_clock_v(times_s),
        }
        channels = {name: Sampled(v, RATE_HZ, "V", first / RATE_HZ) for name, v in values.items()}
        return Recording(channels, self.nameplate, span_s=span_s)
