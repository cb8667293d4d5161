"""A plant with known signals, and an oracle for the latency of the example's controller."""

import math

import numpy as np

from recordings import Bench, Edges, Fault, FaultSpan, InputError, Recording, Sampled, Truth
from recordings.channels import count_samples_before

RATE_HZ, TONE_HZ, TOOTH_PERIOD_S = 10_000, 1234.5, 1.234567e-3


def measure_fuel_cut_delays_s(recording):
    """Return the time from the first misfire of each fuelled interval to that interval's end."""
    fuel = recording["fuel_command_2"]
    is_fuelled = fuel.values > 0.5
    cuts_s = fuel.times_s[1:][is_fuelled[:-1] & ~is_fuelled[1:]]
    misfires_s = np.array([span.start_s for span in recording.truth.spans])
    misfires_s = misfires_s[is_fuelled[np.searchsorted(fuel.times_s[:-1], misfires_s)]]
    cut_indices, first = np.unique(np.searchsorted(cuts_s, misfires_s), return_index=True)
    is_answered = cut_indices < cuts_s.size
    return cuts_s[cut_indices[is_answered]] - misfires_s[first[is_answered]]


class MockPlant(Bench):
    """`tone` is a sine, `level` is the set-point `gain`, and `teeth` are evenly spaced edges."""

    channels = ("tone", "level", "teeth")

    def __init__(self):
        self.now_s, self.gain, self.faults = 0.0, 1.0, []

    def check(self, setpoints, faults=()):
        for name, value in setpoints.items():
            if name != "gain" or not 0 <= value <= 10:
                raise InputError(f"the plant rejects {name} = {value}")

    def set(self, *, ramp_s=0.0, **setpoints):
        self.gain = setpoints.get("gain", self.gain)

    def inject(self, fault):
        self.faults.append(fault)

    def clear(self):
        self.faults = []

    def read(self, seconds):
        span_s = start_s, self.now_s = self.now_s, round(self.now_s + seconds, 10)
        times_s = np.arange(*(count_samples_before(t, RATE_HZ) for t in span_s)) / RATE_HZ
        first_s = count_samples_before(start_s, RATE_HZ) / RATE_HZ
        numbers = np.arange(*np.ceil(np.array(span_s) / TOOTH_PERIOD_S - 0.5)) + 0.5
        channels = {
            "tone": Sampled(np.sin(math.tau * TONE_HZ * times_s), RATE_HZ, "V", first_s),
            "level": Sampled(np.full(times_s.size, float(self.gain)), RATE_HZ, "", first_s),
            "teeth": Edges(numbers * TOOTH_PERIOD_S),
        }
        spans = [
            FaultSpan(Fault(fault["kind"]), first_s, last_s)
            for fault in self.faults
            if (first_s := max(start_s, fault.get("start_s", 0)))
            < (last_s := min(self.now_s, fault.get("stop_s", math.inf)))
        ]
        return Recording(channels, truth=Truth(spans=tuple(spans)), span_s=span_s)
