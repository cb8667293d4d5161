"""A third party's machine on the public base class."""

import numpy as np
import pytest
from pydantic import Field

from evrig_core.config import Settings
from recordings import Fault, InputError, join
from simulator import (
    SENSOR_FAULTS,
    TACHO_CHANNELS,
    ChannelSpec,
    Engine,
    MachineParameters,
    SimulatedMachine,
    TimedFault,
    Wheel,
)


class FanSetpoints(Settings):
    rpm: float = Field(1200, ge=100, le=6000)


class FanParameters(FanSetpoints, MachineParameters):
    turbulence: float = 0.1


class Unbalance(TimedFault):
    amplitude: float = Field(2, gt=0)


class Fan(SimulatedMachine):
    MACHINE = "fan"
    Setpoints, Parameters = FanSetpoints, FanParameters
    FAULTS = frozendict(unbalance=Unbalance, **SENSOR_FAULTS)
    CHANNELS = frozendict(vibration=ChannelSpec("Hub", "m/s²", 0.01, (-50, 50)), **TACHO_CHANNELS)
    DEFAULT = WIRED = ("vibration", "tacho")

    def describe_machine(self):
        return {"channel": "vibration", "tacho": "tacho"}

    def compute_signals(self, steps):
        vibration = self.parameters.turbulence * steps.rng.standard_normal(steps.times_s.size)
        for fault, is_active in steps.faults:
            if isinstance(fault, Unbalance):
                vibration += is_active * fault.amplitude * np.cos(steps.angles_rad)
        return {"vibration": vibration}


def test_simulated_machine_follows_ramp_and_labels_fault():
    fan = Fan({"ideal": True, "turbulence": 0})
    fan.inject({"kind": "unbalance", "start_s": 0.5})
    fan.set(rpm=1800, ramp_s=1)
    recording = fan.read(1)
    times_s, angle = recording["vibration"].times_s, 2 * np.pi * 20 * 0.5  # settled for 0.5 s
    expected = (times_s >= 0.5) * 2 * np.cos(angle + 2 * np.pi * (20 * times_s + 5 * times_s**2))
    np.testing.assert_allclose(recording["vibration"].values, expected, atol=1e-4)
    assert len(recording["tacho"]) == pytest.approx(25, abs=1)
    assert recording.truth.spans == ((Fault("unbalance"), 0.5, 1),)


def test_simulated_machine_is_independent_of_block_size():
    complete, blocks = Fan().read(0.5), join(Fan().blocks(0.037, 0.5))
    assert np.array_equal(complete["vibration"].values, blocks["vibration"].values)
    assert np.array_equal(complete["tacho"].times_s, blocks["tacho"].times_s)


@pytest.mark.parametrize(
    ("bench", "expected"), [(Fan(), (100, 6000)), (Engine(), (600, 8000)), (Wheel(), (0, 7600))]
)
def test_capabilities_declare_accepted_speed_range(bench, expected):
    assert bench.capabilities.setpoint_ranges["rpm"] == expected
    bench.check({"rpm": expected[1]})
    with pytest.raises(InputError, match="rpm"):
        bench.check({"rpm": expected[1] + 100})
