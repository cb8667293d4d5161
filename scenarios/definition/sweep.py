"""Parameter sweeps (lists) and random draws (`{ uniform = [low, high] }`) in nested tables."""

import copy
import itertools
import math
import zlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from evrig_core.errors import InputError

type KeyPath = tuple[str | int, ...]
type Tables = dict[str, Any]

DISTRIBUTIONS = ("uniform", "loguniform", "normal", "choice")
MAX_DEPTH = 8


class Sweep:
    """Every combination of the lists in `tables`.

    The keys in `table_array_keys` hold arrays of tables. Those in `sequence_keys` hold a list as
    one value, so only a list of lists sweeps them; "faults.key" there means a key of any fault.
    """

    def __init__(
        self, tables: Tables, table_array_keys: Collection[str], sequence_keys: Collection[str]
    ) -> None:
        self._tables = tables
        self._table_array_keys, self._sequence_keys = table_array_keys, sequence_keys
        self.axes: dict[KeyPath, list[Any]] = {}
        self.draws: dict[KeyPath, tuple[str, list[Any]]] = {}
        self._collect_variables(tables, ())

    def _collect_variables(self, value: Any, key_path: KeyPath) -> None:
        key = key_path[-1] if key_path else ""
        if len(key_path) > MAX_DEPTH:
            raise InputError(f"{format_key_path(key_path)}: nested more than {MAX_DEPTH} deep")
        if isinstance(value, dict) and value.keys() & DISTRIBUTIONS:
            self.draws[key_path] = _parse_draw(value, key_path)
        elif isinstance(value, dict):
            for name, item in value.items():
                self._collect_variables(item, (*key_path, name))
        elif isinstance(value, list) and key in self._table_array_keys:
            for index, item in enumerate(value):
                self._collect_variables(item, (*key_path, index))
        elif isinstance(value, list):
            is_fault_key = "faults" in key_path[:-1] or "inject" in key_path[:-1]
            if (f"faults.{key}" if is_fault_key else key) in self._sequence_keys and not (
                value and isinstance(value[0], list)
            ):
                return
            if not value:
                raise InputError(f"{format_key_path(key_path)}: an empty list sweeps nothing")
            self.axes[key_path] = value

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def iterate_points(self) -> Iterator[Tables]:
        """Yield the tables for each combination of axis values, with the draws unresolved."""
        for values in itertools.product(*self.axes.values()):
            yield _replace_values(self._tables, dict(zip(self.axes, values, strict=True)))

    def draw_values(self, point: Tables, seed: list[int]) -> Tables:
        """Return `point` with its draws resolved, each from an independent random stream."""
        values = {}
        for key_path, (distribution, arguments) in self.draws.items():
            rng = np.random.default_rng([*seed, zlib.crc32(format_key_path(key_path).encode())])
            if distribution == "choice":
                values[key_path] = arguments[rng.integers(len(arguments))]
            elif distribution == "loguniform":
                values[key_path] = math.exp(rng.uniform(*np.log(arguments)))
            else:
                values[key_path] = getattr(rng, distribution)(*arguments)
        return _replace_values(point, values)


def format_key_path(key_path: KeyPath) -> str:
    """Return a key path in dotted form. The text also seeds the draws, so it must not change.

    >>> format_key_path(("faults", 0, "width_mm"))
    'faults.1.width_mm'
    """
    return ".".join(str(part + 1 if isinstance(part, int) else part) for part in key_path)


def get_nested_value(tables: Any, key_path: KeyPath) -> Any:
    for part in key_path:
        tables = tables[part]
    return tables


def _replace_values(tables: Tables, values: dict[KeyPath, Any]) -> Tables:
    tables = copy.deepcopy(tables) if values else tables
    for key_path, value in values.items():
        get_nested_value(tables, key_path[:-1])[key_path[-1]] = value
    return tables


def _parse_draw(table: Tables, key_path: KeyPath) -> tuple[str, list[Any]]:
    match list(table.items()):
        case [("choice", [_, *_] as options)]:
            return "choice", list(options)
        case [(distribution, [int() | float() as a, int() | float() as b])] if (
            math.isfinite(b - a)
            and ({"uniform": a <= b, "loguniform": 0 < a <= b, "normal": b >= 0}[distribution])
        ):
            return distribution, [a, b]
    raise InputError(
        f"{format_key_path(key_path)}: cannot draw from {table}; write "
        "{ uniform = [low, high] }, { loguniform = [low, high] } above 0, "
        "{ normal = [mean, sd] } or { choice = [...] }"
    )
