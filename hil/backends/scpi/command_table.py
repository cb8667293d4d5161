"""The command table of the `scpi` driver: an instrument's commands, declared in TOML."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from evrig_core.config import Settings, read_toml, validate_config
from evrig_core.errors import InputError, format_suggestion

TABLE_DIRECTORY = Path(__file__).with_name("tables")


def _validate_template(command: str) -> str:
    if not (command.isascii() and command.isprintable()):
        raise ValueError(f"a command is one line of ASCII, got {command!r}")
    if re.search("[{}]", re.sub("{(output|value)}", "", command)):
        raise ValueError(f"only {{output}} and {{value}} are substituted, got {command!r}")
    return command


type Template = Annotated[str, AfterValidator(_validate_template)]
type Templates = Annotated[
    tuple[Template, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class OutputRating(Settings):
    """The highest level of one output, in the table's `unit`, and its highest current limit."""

    max: PositiveFloat
    max_amps: PositiveFloat | None = None


class Measurement(Settings):
    """A query that returns one number in `unit`."""

    query: Template
    unit: str = ""


class CommandTable(Settings):
    """The keys of a command table. docs/drivers.md describes each."""

    identity: Annotated[str, Field(min_length=1)]
    identify: Template = "*IDN?"
    errors: Template = "SYST:ERR?"
    setup: Templates = ()
    select: Templates = ()
    set: Templates = ()
    read_back: Template = ""
    limit_current: Templates = ()
    protect: Templates = ()
    on: Templates = ()
    off: Templates = ()
    state: Templates = ()
    unit: str = "V"
    resolution: PositiveFloat = 0.001
    pause_s: Annotated[float, Field(ge=0, le=5)] = 0.0
    outputs: Annotated[tuple[OutputRating, ...], Field(max_length=64)] = ()
    fetch: dict[str, Measurement] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_commands(self) -> Self:
        if not (self.outputs or self.fetch):
            raise ValueError("a table needs outputs or fetch")
        for key in ("set", "read_back", "on", "off", "state") if self.outputs else ():
            if not (commands := "".join(getattr(self, key))):
                raise ValueError(f"{key} is required in a table with outputs")
            if len(self.outputs) > 1 and "{output}" not in commands + "".join(self.select):
                raise ValueError(f"{key} or select must contain {{output}}")
        for key in ("set", "limit_current", "protect"):
            if (commands := "".join(getattr(self, key))) and "{value}" not in commands:
                raise ValueError(f"{key} must contain {{value}}")
        return self

    @property
    def measurements(self) -> dict[str, tuple[Measurement, int]]:
        """Each measurement and its output by input name, such as `voltage2` among several."""
        if len(self.outputs) <= 1:
            return {name: (measurement, 1) for name, measurement in self.fetch.items()}
        return {
            f"{name}{output}": (measurement, output)
            for name, measurement in self.fetch.items()
            for output in range(1, len(self.outputs) + 1)
        }


def load_command_table(name: str, directory: Path) -> CommandTable:
    """Return a shipped table by its name, or the table in a `.toml` file below `directory`."""
    shipped = {path.stem: path for path in sorted(TABLE_DIRECTORY.glob("*.toml"))}
    if not (name.lower().endswith(".toml") or name in shipped):
        raise InputError(f"table: {name!r} is not a .toml file; {format_suggestion(name, shipped)}")
    path = shipped.get(name, directory / name)
    return validate_config(CommandTable, read_toml(path), path)
