"""The machine type. Every evrig command imports this module, so it imports nothing slow."""

from pydantic import Field
from recordings import FaultKind, MachineType, NameplateSection


class PumpNameplate(NameplateSection):
    """A centrifugal pump, identified by the number of `vanes` of its impeller."""

    IDENTIFYING_KEYS = ("vanes",)

    vanes: int | None = Field(None, ge=2, le=30)


PUMP = MachineType(
    PumpNameplate,
    fault_kinds={"cavitation": FaultKind("cavitation")},
    simulator="evrig_pump.simulation:Pump",
)
