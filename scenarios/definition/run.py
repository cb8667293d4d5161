"""Case and Run: the validated description of one recording or session."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, model_validator

from evrig_core.config import Settings
from evrig_core.intervals import TIME_TOLERANCE_S
from hil.limits import Limit
from recordings.faults import Fault, label_of
from recordings.machines import MACHINE_TYPES
from recordings.source import Bench, FaultSpec
from scenarios.definition.steps import MAX_DURATION_S, Step


class Case(Settings):
    """The keys of one `[[case]]` table. Any other key is a parameter of the simulator."""

    model_config = ConfigDict(extra="allow")

    label: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    seconds: Annotated[float, Field(ge=0.001, le=MAX_DURATION_S)] | None = None
    channels: tuple[str, ...] | None = None
    faults: tuple[dict[str, Any], ...] = ()
    step: tuple[Step, ...] = ()
    life: dict[str, Any] | None = None
    variables: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_duration(self) -> Self:
        if self.steps_s > (end_s := self.seconds or MAX_DURATION_S) + TIME_TOLERANCE_S:
            raise ValueError(f"the steps take {self.steps_s:g} s, but the run ends at {end_s:g} s")
        return self

    @property
    def steps_s(self) -> float:
        return sum(step.seconds for step in self.step)

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self.model_extra or {}

    @property
    def has_speed_change(self) -> bool:
        speeds = {step.set["rpm"] for step in self.step if step.set and "rpm" in step.set}
        return bool(speeds - {self.parameters.get("rpm")})

    @property
    def all_faults(self) -> list[FaultSpec]:
        return [*self.faults, *(step.inject for step in self.step if step.inject is not None)]

    @property
    def fault_label(self) -> str:
        return label_of(Fault(str(f.get("kind")), f.get("cylinder")) for f in self.all_faults)

    @property
    def name(self) -> str:
        return self.label or self.fault_label


@dataclass(frozen=True, slots=True)
class Run:
    """One run of a scenario.

    Attributes
    ----------
    path : Path
        The scenario file.
    machine, seed, limits, memory_s
        The file's keys of these names.
    unit : int
        The specimen index.
    key : int
        A hash of the case, the specimen and the repeat, which seeds the noise.
    case : Case
        The case, with its sweeps and draws resolved.
    columns : mapping
        The manifest columns for the faults and for the swept and drawn values.
    """

    path: Path
    machine: str
    seed: int
    limits: Mapping[str, Limit]
    memory_s: float | None
    unit: int
    key: int
    case: Case
    columns: Mapping[str, Any]

    @property
    def is_scripted(self) -> bool:
        return self.path.suffix == ".py"

    @property
    def file_name(self) -> str:
        name = self.case.label or (self.path.stem if self.is_scripted else self.case.name)
        stem = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:40] or "run"
        rpm = self.case.parameters.get("rpm")
        speed = f"_{rpm:.0f}rpm" if isinstance(rpm, int | float) else ""
        return f"{stem}{speed}_unit{self.unit}_{self.key:015x}.nc"

    @property
    def provenance(self) -> dict[str, Any]:
        """All that is needed to reproduce the simulated recording."""
        return {
            "source": "simulator",
            "evrig": version("evrig"),
            "scenario_file": self.path.name,
            "machine": self.machine,
            "seed": self.seed,
            "unit": self.unit,
            "run": self.key,
            "case": self.case.model_dump(mode="json", exclude_unset=True),
        }

    def create_simulator(self, *, wired: bool = False) -> Bench:
        """Return the simulated machine. With `wired`, it records the inputs of a DAQ by default."""
        simulator_class = MACHINE_TYPES[self.machine].load_simulator()
        channels = self.case.channels or (simulator_class.WIRED if wired else None)
        parameters = dict(self.case.parameters)
        for key in getattr(simulator_class.Parameters, "FILE_KEYS", ()):
            # A name without a suffix can be a built-in one, such as that of a drive cycle.
            if isinstance(name := parameters.get(key), str):
                path = self.path.parent / name
                parameters[key] = str(path) if path.suffix or path.is_file() else name
        return simulator_class(  # type: ignore[no-any-return]
            parameters, seed=self.seed, unit=self.unit, run=self.key, channels=channels
        )

    def check_commands(self, bench: Bench) -> None:
        """Raise InputError if `bench` cannot execute a set-point or a fault of the case."""
        initial = {key: value for key, value in self.case.parameters.items() if key == "rpm"}
        bench.check(initial, self.case.all_faults)
        for step in self.case.step:
            bench.check(step.set or {})
