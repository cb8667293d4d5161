"""The simulator classes of the registered machine types."""

from collections.abc import Mapping
from typing import Any

from recordings.machines import MACHINE_TYPES
from simulator.base import SimulatedBench

MACHINES: Mapping[str, type[SimulatedBench[Any]]] = frozendict(
    {name: machine.load_simulator() for name, machine in MACHINE_TYPES.items() if machine.simulator}
)
