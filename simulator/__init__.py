"""Physical models of the machines of an electric vehicle. Each model is a Bench."""

lazy from simulator.custom import SimulatedMachine
lazy from simulator.engine.bench import Engine
lazy from simulator.faults import SENSOR_FAULTS, TimedFault
lazy from simulator.machines import MACHINES
lazy from simulator.motor.bench import Motor
lazy from simulator.parameters import MachineParameters
lazy from simulator.sensors.channels import TACHO_CHANNELS, ChannelSpec
lazy from simulator.steps import Steps
lazy from simulator.vehicle.bench import Vehicle
lazy from simulator.wheel.bench import Wheel

__all__ = [
    "MACHINES",
    "SENSOR_FAULTS",
    "TACHO_CHANNELS",
    "ChannelSpec",
    "Engine",
    "MachineParameters",
    "Motor",
    "SimulatedMachine",
    "Steps",
    "TimedFault",
    "Vehicle",
    "Wheel",
]
