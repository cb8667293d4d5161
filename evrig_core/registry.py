"""Plug-ins by name, from the entry points of the installed distributions."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
lazy from importlib import metadata

from evrig_core.errors import InputError, format_suggestion


@cache
def _scan_entry_points() -> metadata.EntryPoints:
    return metadata.entry_points()


class Registry[T](Mapping[str, T]):
    """The objects of one entry-point group. Each is imported when it is first looked up.

    Parameters
    ----------
    group : str
        Entry-point group, such as ``"evrig.machines"``.
    noun : str
        What an entry is called in error messages.
    """

    def __init__(self, group: str, noun: str) -> None:
        self._group, self._noun = group, noun
        self._loaded: dict[str, T] = {}

    @cached_property
    def _entry_points(self) -> dict[str, metadata.EntryPoint]:
        entry_points: dict[str, metadata.EntryPoint] = {}
        for entry in _scan_entry_points().select(group=self._group):
            if (other := entry_points.setdefault(entry.name, entry)).value != entry.value:
                raise InputError(
                    f"the {self._noun} {entry.name!r} is registered as both {other.value} and "
                    f"{entry.value}; uninstall one of their packages"
                )
        if not entry_points:
            raise InputError(f"no {self._noun} is registered; install evrig with `pip install .`")
        return entry_points

    def __getitem__(self, name: str) -> T:
        if name not in self._loaded:
            entry = self._entry_points[name]
            try:
                self._loaded[name] = entry.load()
            except Exception as error:
                raise InputError(
                    f"cannot load the {self._noun} {name!r} from {entry.value}: {error!r}"
                ) from error
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entry_points

    def __iter__(self) -> Iterator[str]:
        return iter(self._entry_points)

    def __len__(self) -> int:
        return len(self._entry_points)

    def load(self, name: str) -> T:
        """Return the object registered as `name`, or raise an InputError that suggests a name."""
        if name not in self:
            raise InputError(f"no {self._noun} is named {name!r}; {format_suggestion(name, self)}")
        return self[name]
