"""The drive and the relays that connect virtual outputs to a simulated machine."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from evrig_core.errors import InputError
from hil.preferred_numbers import round_up_to_125_series
from hil.virtual.daq import VirtualDaq
from hil.virtual.drive import REFERENCE, VirtualDrive
from hil.virtual.ni_chassis import VirtualChassis
from hil.virtual.supply import VirtualSupply
from hil.virtual.wiring import Wiring
from recordings.machines import get_fault_kinds
from recordings.source import Bench, Capabilities, FaultSpec

MIN_RUNNING_RPM = 10  # a lower command, such as that of a disabled output, stops the machine
TRIAL_SPEEDS_RPM = (*range(MIN_RUNNING_RPM, 1000, 10), *range(1000, 30_001, 100))
DRIVE_INPUT_V = 10.0
COIL_V, PULL_IN_V, COIL_OHM = 5.0, 3.75, 70.0


def _probe_capabilities(machine: Bench) -> Capabilities:
    """Find the speed range and cylinder faults of a Bench that declares none, through `check`."""

    def is_accepted(setpoints: dict[str, float], *faults: FaultSpec) -> bool:
        with suppress(InputError):
            machine.check(setpoints, faults)
            return True
        return False

    if not (speeds := [rpm for rpm in TRIAL_SPEEDS_RPM if is_accepted({"rpm": rpm})]):
        raise InputError("a virtual bench needs a machine that takes the set-point rpm")
    faults = [
        {"kind": name, "cylinder": index + 1}
        for name, kind in get_fault_kinds().items()
        if kind.has_cylinder and kind.is_diagnosed
        for index in range(machine.nameplate.cylinders or 0)
    ]
    return Capabilities({"rpm": (speeds[0], speeds[-1])}, [f for f in faults if is_accepted({}, f)])


class VirtualRig:
    """Applies a speed command and relay states to the machine behind `wiring`.

    The machine runs at its scenario's speed until the first non-zero command. A command below
    `min_rpm` then stops it, and the next one restarts it from its initial state, so that no
    session depends on the previous one.
    """

    def __init__(self, machine: Bench, wiring: Wiring, mounted: Sequence[FaultSpec]) -> None:
        self._machine, self._wiring, self._mounted = machine, wiring, mounted
        capabilities = machine.capabilities
        if "rpm" not in capabilities.setpoint_ranges:
            capabilities = _probe_capabilities(machine)
        min_rpm, self.max_rpm = capabilities.setpoint_ranges["rpm"]
        self.min_rpm = max(min_rpm, MIN_RUNNING_RPM)
        self.switchable_faults = capabilities.switchable_faults
        self._initial_machine: Bench | None = None
        with suppress(TypeError):  # a user's Bench may hold objects that cannot be copied
            self._initial_machine = copy.deepcopy(machine)
        self._rpm: float | None = None
        self._active_faults: list[FaultSpec] = []

    def apply_commands(self, rpm: float, relay_states: Sequence[bool]) -> None:
        """Set the speed, and the state of each of `switchable_faults`."""
        rpm = min(rpm, self.max_rpm)
        if rpm != self._rpm and (rpm or self._rpm is not None):
            if self._wiring.is_stopped and rpm >= self.min_rpm and self._initial_machine:
                self._machine, self._active_faults = copy.deepcopy(self._initial_machine), []
                self._wiring.restart_source(self._machine)
            self._rpm = rpm
            self._wiring.is_stopped = rpm < self.min_rpm
            if rpm >= self.min_rpm:
                self._machine.set(rpm=rpm)
        active = [
            f for f, is_on in zip(self.switchable_faults, relay_states, strict=False) if is_on
        ]
        new_faults = [fault for fault in active if fault not in self._active_faults]
        if any(fault not in active for fault in self._active_faults):  # `clear` removes all faults
            self._machine.clear()
            new_faults = [*self._mounted, *active]
        for fault in new_faults:
            self._machine.inject(fault)
        self._active_faults = active


def connect_supplies(
    rig: VirtualRig, daq: VirtualDaq
) -> tuple[dict[str, VirtualSupply], dict[str, Any]]:
    """Wire one supply output to the drive and one to each relay.

    Return the supplies by name, and the `setpoints` and `relays` sections of the bench file.
    """
    # The input spans 0-10 V, unless 1 rpm would then be less than the supply's 1 mV resolution.
    rpm_per_v = min(round_up_to_125_series(rig.max_rpm / DRIVE_INPUT_V), 1000.0)
    names = [
        f"supply{n + 1}" if n else "supply" for n in range(len(rig.switchable_faults) // 3 + 1)
    ]
    supplies = {name: VirtualSupply("DP832A") for name in names}
    outputs = [(name, number) for name in names for number in (1, 2, 3)]

    def apply_voltages() -> None:
        daq.advance_source()
        speed_v, *coils_v = (supplies[name].get_output_v(number) for name, number in outputs)
        rig.apply_commands(round(speed_v * rpm_per_v, 6), [v >= PULL_IN_V for v in coils_v])

    for name, number in outputs[1:]:
        supplies[name].load_ohm[number] = COIL_OHM
        supplies[name].on_change = apply_voltages
    speed_port, *relay_ports = ({"instrument": name, "output": number} for name, number in outputs)
    speed = {"volts_per_unit": 1 / rpm_per_v, "min": rig.min_rpm, "max": rig.max_rpm}
    relays = [
        {"fault": dict(fault), **port, "volts": COIL_V}
        for fault, port in zip(rig.switchable_faults, relay_ports, strict=False)
    ]
    return supplies, {"setpoints": {"rpm": speed_port | speed}, "relays": relays}


def connect_drive(rig: VirtualRig, chassis: VirtualChassis, drive: VirtualDrive) -> dict[str, Any]:
    """Wire the drive to the machine, and a coil to each relay; return the bench file's tables."""

    def apply_outputs() -> None:
        chassis.advance_source()
        rig.apply_commands(drive.rpm, list(drive.coils.values()))

    drive.on_change = apply_outputs
    speed = {"output": REFERENCE, "type": "uint16", "min": rig.min_rpm, "max": rig.max_rpm}
    relays = [
        {"fault": dict(fault), "instrument": "drive", "output": coil}
        for coil, fault in enumerate(rig.switchable_faults)
    ]
    return {"setpoints": {"rpm": {"instrument": "drive", **speed}}, "relays": relays}
