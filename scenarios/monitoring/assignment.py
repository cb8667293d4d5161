"""Division of a source into parts, and the choice of each part's diagnosis."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from diagnosis.monitor import Monitor
from diagnosis.parts import Part, list_vehicle_parts
from diagnosis.verdict import Finding, Verdict
from evrig_core.errors import InputError
from hil.supervisor.limit_monitors import SPEED, BlockContext, create_limit_monitor
from recordings.machines import MACHINE_TYPES
from recordings.nameplate import Nameplate
from recordings.nameplate.vehicle import VehicleNameplate
from recordings.recording import Recording
from scenarios.methods import BaselineMethod, DefaultMethod, ModelMethod, TrainedMethod
from scenarios.monitoring.polling import get_default_memory_s
from scenarios.monitoring.sources import NamedLimits

LIMITS_PART = "limits"
LIMIT_HOLD_S = 3.0  # a violation stays in the verdict for so long, like a misfire

type Assignment = tuple[Part, Callable[[], Monitor]]


def assign_monitors(
    block: Recording, method: TrainedMethod, memory_s: float | None, limits: NamedLimits
) -> list[Assignment]:
    """Return the parts of the source of `block`, each with a function that creates its monitor.

    A model or a baseline takes the parts of its machine type, and the others keep the default.
    """
    nameplate, machine = block.nameplate, _get_method_machine(method)
    whole = Part(nameplate.machine or machine or "signal", nameplate, {n: n for n in block})
    pairs = [(whole, method)]
    locations = nameplate.get_section(VehicleNameplate).locations
    if locations and machine != nameplate.machine:
        parts = list_vehicle_parts(nameplate, block)
        if missing := [name for name in locations if all(name != p.name for p in parts)]:
            warnings.warn(
                f"not monitored, for lack of channels: {', '.join(missing)}", stacklevel=2
            )
        pairs = [(part, method) for part in parts]
    if machine:
        default, found = (
            DefaultMethod("default", Path.cwd()),
            [p.nameplate.machine for p, _ in pairs],
        )
        matches = [_convert_part(part, machine) for part, _ in pairs]
        if not any(matches):
            listed = ", ".join(dict.fromkeys(map(str, found)))
            raise InputError(f"{method.name}: is for machine {machine!r}, not for {listed}")
        pairs = [
            (match, method) if match else (part, default)
            for match, (part, _) in zip(matches, pairs, strict=True)
        ]
    assignments: list[Assignment] = []
    for part, selected in pairs:
        window_s = memory_s or get_default_memory_s(part.nameplate)
        assignments.append((part, partial(selected.create_monitor, part.nameplate, window_s)))
    if limits := [(name, limit) for name, limit in limits if limit.has_bounds]:
        assignments.append(
            (replace(whole, name=LIMITS_PART), partial(LimitsMonitor, limits, block))
        )
    return assignments


def _get_method_machine(method: TrainedMethod) -> str | None:
    """Return the machine type on which a model or a baseline was trained."""
    if isinstance(method, ModelMethod):
        return str(method.load_target().pipeline.machine)
    if isinstance(method, BaselineMethod):
        return Nameplate(**method.load_target().nameplate).machine
    return None


def _convert_part(part: Part, machine: str) -> Part | None:
    """Return `part` as a `machine`, such as a motor as its bearing, or None if it is not one."""
    if part.nameplate.machine in (machine, None):
        return part
    keys = {*MACHINE_TYPES.load(machine).nameplate_section.model_fields, "channel", "rpm"}
    nameplate = Nameplate(**part.nameplate.model_dump(exclude_unset=True, include=keys))
    return replace(part, nameplate=nameplate) if nameplate.machine == machine else None


class LimitsMonitor:
    """Reports a violation of a bench's or a scenario's limits as the fault `limit`."""

    def __init__(self, limits: NamedLimits, block: Recording) -> None:
        names = list(block.channels)
        self._absent = [name for name, _ in limits if name not in (SPEED, *names)]
        self._monitors = [
            create_limit_monitor(name, limit, block.nameplate, names)
            for name, limit in limits
            if name not in self._absent
        ]
        self._violations: dict[str, tuple[float, str]] = {}  # time and description, by channel

    def feed(self, block: Recording) -> None:
        start_s = block.stop_s - LIMIT_HOLD_S
        self._violations = {n: v for n, v in self._violations.items() if v[0] > start_s}
        for monitor in self._monitors:
            if violation := monitor.find_violation(block, BlockContext(0.0, None)):
                self._violations[monitor.name] = block.stop_s, violation

    def verdict(self) -> Verdict:
        if self._violations:
            findings = [Finding("limit", channel=name) for name in self._violations]
            reason = "; ".join(text for _, text in self._violations.values())
            return Verdict("fault", findings, reason, reason_code="limit_exceeded")
        unmeasured = [m.name for m in self._monitors if m.find_final_violation()]
        if names := [*unmeasured, *self._absent]:
            reason = f"not measured: {', '.join(names)}"
            return Verdict("undecided", reason=reason, reason_code="not_measured")
        names = list(dict.fromkeys(monitor.name for monitor in self._monitors))
        return Verdict("no-fault-found", reason=f"within the limits: {', '.join(names)}")
