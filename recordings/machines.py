"""Machine types: what a machine declares about itself, and the registry `evrig.machines`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple
lazy import pkgutil

from evrig_core.config import Settings
from evrig_core.errors import InputError
from evrig_core.registry import Registry

ANOMALY = "anomaly"  # the fault kind of any machine that is outside its baseline


class NameplateSection(Settings):
    """The nameplate keys of one machine type. Subclass it; every field needs a default.

    Attributes
    ----------
    IDENTIFYING_KEYS : tuple of str
        A nameplate that sets any of these keys describes this machine type.
    CHANNEL_KEYS : tuple of str
        The keys whose value is the name of a channel.
    """

    IDENTIFYING_KEYS: ClassVar[tuple[str, ...]] = ()
    CHANNEL_KEYS: ClassVar[tuple[str, ...]] = ()


class FaultKind(NamedTuple):
    """A kind of fault that can appear in a label.

    Parameters
    ----------
    description : str
        How a verdict's sentence names it, such as "an outer-race defect".
    has_cylinder : bool
        Whether its label can end in a cylinder number, as in ``misfire-2``.
    is_diagnosed : bool
        Whether the machine's monitor can report it.
    is_switchable : bool
        Whether a relay could start and end it on a real bench, unlike mechanical damage.
    """

    description: str
    has_cylinder: bool = False
    is_diagnosed: bool = True
    is_switchable: bool = True


@dataclass(frozen=True)
class MachineType:
    """A type of machine. Register an instance under the entry-point group `evrig.machines`.

    Parameters
    ----------
    nameplate_section : type of NameplateSection
        Its nameplate keys. If one section subclasses another, and both match, the subclass wins.
    fault_kinds : mapping of str to FaultKind
        The faults that its labels name, by kind in lower case.
    simulator : str, optional
        Its simulator as ``"module:Class"``, which declares the parameters, set-points and
        injectable faults. It is imported only to simulate.
    """

    nameplate_section: type[NameplateSection]
    fault_kinds: Mapping[str, FaultKind]
    simulator: str | None = None

    def load_simulator(self) -> Any:
        """Import and return the simulator class; raise InputError if there is none."""
        if self.simulator is None:
            raise InputError("machine: this machine type has no simulator")
        return pkgutil.resolve_name(self.simulator)


MACHINE_TYPES = Registry[MachineType]("evrig.machines", "machine")


@cache
def get_fault_kinds() -> Mapping[str, FaultKind]:
    """Return the fault kinds of all registered machine types, and `anomaly`."""
    anomaly = FaultKind("an anomaly, outside the baseline", is_diagnosed=False)
    kinds = {**machine.fault_kinds for machine in MACHINE_TYPES.values()}
    return frozendict(kinds | {ANOMALY: anomaly})


def get_diagnosed_kinds(machine: str | None = None) -> list[str]:
    """Return the fault kinds that the monitor of `machine`, or of any machine, can report."""
    kinds = MACHINE_TYPES.load(machine).fault_kinds if machine else get_fault_kinds()
    return [name for name, kind in kinds.items() if kind.is_diagnosed]
