"""The pump's outlet pressure: a vane-pass tone, and broadband noise that cavitation raises."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from evrig_core.config import Settings
from pydantic import Field
from simulator import ChannelSpec, MachineParameters, SimulatedMachine, Steps, TimedFault


class PumpSetpoints(Settings):
    rpm: float = Field(3000, ge=600, le=6000)


class PumpParameters(PumpSetpoints, MachineParameters):
    vanes: int = Field(7, ge=2, le=30)


class Cavitation(TimedFault):
    noise_kpa: float = Field(4, gt=0, le=20, description="RMS pressure of the collapsing bubbles")


class Pump(SimulatedMachine[PumpParameters]):
    """A centrifugal coolant pump."""

    MACHINE = "pump"
    Setpoints, Parameters = PumpSetpoints, PumpParameters
    FAULTS = frozendict(cavitation=Cavitation)
    CHANNELS = frozendict(pressure=ChannelSpec("Outlet pressure ripple", "kPa", 0.2, (-100, 100)))
    DEFAULT = WIRED = ("pressure",)

    def describe_machine(self) -> Mapping[str, Any]:
        return {"channel": "pressure", "vanes": self.parameters.vanes}

    def compute_signals(self, steps: Steps) -> Mapping[str, Any]:
        amplitude_kpa = 5 * self.create_scatter("impeller").draw_factor(10)
        pressure = amplitude_kpa * np.sin(self.parameters.vanes * steps.angles_rad)
        noise = steps.rng.standard_normal(steps.times_s.size)
        for fault, is_active in steps.faults:
            if isinstance(fault, Cavitation):
                pressure += is_active * fault.noise_kpa * noise
        return {"pressure": pressure}
