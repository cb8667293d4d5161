"""Nameplate: what is known about a machine, and which channel carries which signal."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from evrig_core.config import Settings, check_keys, read_toml, validate_config
from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike
from recordings.machines import MACHINE_TYPES, NameplateSection
from recordings.nameplate.bearing import BearingNameplate
from recordings.nameplate.engine import EngineNameplate


class Sensitivity(Settings):
    """The conversion of a channel from volts to a physical unit.

    Parameters
    ----------
    volts_per_unit : float
        Sensor output [V] for one `unit`.
    unit : str
        The physical unit.
    """

    volts_per_unit: Annotated[float, Field(gt=0)]
    unit: str


def _convert_path(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class Nameplate(BearingNameplate, EngineNameplate):
    """The description of a machine. Every key is optional.

    Parameters
    ----------
    channel : str or sequence of str
        The channels to diagnose: a bearing's vibration, or an engine's crank sensor.
    rpm : float
        Nominal shaft speed [rpm].
    sensitivities : dict of str to Sensitivity
        Conversions from volts, by channel name.
    dbc : path-like
        The DBC file that decodes a CAN log, or the raw CAN frames of an MDF file.
    **keys
        The keys of the `NameplateSection` of any registered machine type.

    Raises
    ------
    InputError
        If a key is unknown or its value is invalid.
    """

    model_config = ConfigDict(extra="allow")

    channel: tuple[str, ...] = ()
    rpm: Annotated[float, Field(gt=0, le=1e6)] | None = None
    sensitivities: dict[str, Sensitivity] = Field(default_factory=dict)
    dbc: Annotated[str, BeforeValidator(_convert_path)] | None = None

    @field_validator("channel", mode="before")
    @classmethod
    def _wrap_single_name(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _validate_registered_sections(cls, data: object) -> object:
        if not isinstance(data, Mapping) or not (extra_keys := data.keys() - cls.model_fields):
            return data
        keys, sections = dict(data), _get_sections().values()
        check_keys(data, {**cls.model_fields, **{**other.model_fields for other in sections}})
        for section in sections:
            if section_keys := extra_keys & section.model_fields.keys():
                values = {key: data[key] for key in section.model_fields if key in data}
                keys |= validate_config(section, values).model_dump(include=section_keys)
        return keys

    def get_section[S: NameplateSection](self, section: type[S]) -> S:
        """Return the keys of one machine type as an instance of `section`, with its defaults."""
        keys = self.model_dump(exclude_unset=True, include=set(section.model_fields))
        return validate_config(section, keys)

    @property
    def machine(self) -> str | None:
        """The machine type that the keys identify, such as `engine` or `wheel` (any bearing).

        Raises InputError if they identify more than one.
        """
        sections, matches = _get_sections(), self._find_identifying_keys()
        bases = {*sections[name].__mro__[1:] for name in matches}
        names = [name for name in matches if sections[name] not in bases]
        if len(names) > 1:
            listed = " and ".join(f"{matches[name][0]!r} (machine {name!r})" for name in names)
            message = f"the nameplate must describe one machine, but sets both {listed}"
            raise InputError(message, parameters=[matches[name][0] for name in names])
        return names[0] if names else None

    @property
    def channel_keys(self) -> dict[str, str]:
        """The channel names that keys such as `cam` and `tacho` hold, by key."""
        keys = [*section.CHANNEL_KEYS for section in _get_sections().values()]
        values = self._get_values()
        return {key: str(values[key]) for key in keys if values.get(key)}

    def updated(self, other: Nameplate) -> Nameplate:
        """Return a copy with every key that `other` sets taken from `other`.

        If `other` identifies a machine type, the keys that identify an unrelated one are dropped.
        """
        new_keys = other.model_dump(exclude_unset=True)
        # Orders take precedence over geometry, so old ones would hide a new bearing.
        stale_keys = {"orders"} if "bearing" in new_keys else set()
        sections = _get_sections()
        if new_sections := [sections[name] for name in other._find_identifying_keys()]:
            for name, keys in self._find_identifying_keys().items():
                old = sections[name]
                if not any(issubclass(old, new) or issubclass(new, old) for new in new_sections):
                    stale_keys.update(keys)
        return Nameplate(**self.model_dump(exclude_unset=True, exclude=stale_keys) | new_keys)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a TOML file of nameplate keys, or the `[nameplate]` table of a bench file.

        Parameters
        ----------
        path : path-like

        Returns
        -------
        Nameplate

        Raises
        ------
        InputError
            If the file is not valid TOML or holds an invalid key.
        """
        tables = read_toml(path)
        nameplate = validate_config(cls, tables.get("nameplate", tables), path)
        if nameplate.dbc:  # relative to the TOML file
            return nameplate.model_copy(update={"dbc": str(Path(path).parent / nameplate.dbc)})
        return nameplate

    def _find_identifying_keys(self) -> dict[str, list[str]]:
        """Return the identifying keys that are set, for each machine type that has any."""
        values = self._get_values()
        return {
            name: keys
            for name, section in _get_sections().items()
            if (keys := [key for key in section.IDENTIFYING_KEYS if values.get(key)])
        }

    def _get_values(self) -> dict[str, object]:
        """Return the value of each key. `getattr` is slow for a key that is absent."""
        return vars(self) | (self.model_extra or {})


@cache
def get_empty_nameplate() -> Nameplate:
    """Return a shared nameplate with no key set."""
    return Nameplate()


def _get_sections() -> dict[str, type[NameplateSection]]:
    return {name: machine.nameplate_section for name, machine in MACHINE_TYPES.items()}
