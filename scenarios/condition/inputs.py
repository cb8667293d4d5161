"""Files and manifests as entries, and the manifest columns that condition monitoring reads."""

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

lazy import pandas as pd

from evrig_core.errors import InputError, PathLike
from recordings.formats.text.cells import is_number
from recordings.manifest import Entry, get_number, is_manifest, read_manifest
from recordings.nameplate import Nameplate

type Inputs = PathLike | Iterable[PathLike]

SPECIMEN_COLUMNS = ("specimen", "bearing_id", "unit")
LOAD_COLUMNS = ("load", "load_n", "torque_nm")
FLAG_VALUES = frozendict(
    dict.fromkeys(["1", "1.0", "true", "yes"], True)
    | dict.fromkeys(["", "0", "0.0", "false", "no"], False)
)


def find_manifest(path: PathLike) -> Path:
    """Return the manifest of a dataset's directory, or else `path`."""
    return manifest if (manifest := Path(path) / "manifest.csv").is_file() else Path(path)


def read_entries(inputs: Inputs, rate_hz: float | None, nameplate: Nameplate | None) -> list[Entry]:
    """Return an entry for each recording, and for each row of each manifest or dataset."""
    entries = []
    for path in map(find_manifest, [inputs] if isinstance(inputs, str | os.PathLike) else inputs):
        if is_manifest(path):
            entries += read_manifest(path, rate_hz=rate_hz, nameplate=nameplate)
        else:
            entries.append(Entry(path, None, {"file": str(path)}, rate_hz, nameplate))
    if not entries:
        raise InputError("specify at least one recording or manifest")
    return entries


def get_specimen(entry: Entry) -> str:
    """Return the specimen of an entry; empty if its manifest has no such column."""
    column = next((name for name in SPECIMEN_COLUMNS if name in entry.columns), None)
    if column and not entry.columns[column]:
        raise InputError(f"{entry.columns['file']} has no {column}")
    return entry.columns[column] if column else ""


def find_load_column(entries: Sequence[Entry]) -> str | None:
    """Return the first of LOAD_COLUMNS that has more than one value, all of them numbers."""
    for column in LOAD_COLUMNS:
        loads = {get_number(entry.columns, column) for entry in entries}
        if len(loads) > 1 and None not in loads:
            return column
    return None


def parse_duration(entry: Entry, column: str) -> float:
    """Return a cell that must hold a time [s] of at least 0."""
    with suppress(ValueError):
        if 0 <= (duration_s := float(entry.columns[column])) < math.inf:
            return duration_s
    name, cell = entry.columns["file"], entry.columns[column]
    raise InputError(f"{name}: {column} must be a number of seconds from 0 up, got {cell!r}")


def parse_flag(entry: Entry, column: str) -> bool:
    """Return a cell that must hold 0 or 1. An absent or empty one is 0."""
    if (cell := entry.columns.get(column, "").lower()) not in FLAG_VALUES:
        raise InputError(f"{entry.columns['file']}: {column} must be 0 or 1, got {cell!r}")
    return FLAG_VALUES[cell]


def read_times(entries: Sequence[Entry]) -> list[float] | None:
    """Return one specimen's times [s], from `elapsed_s` or since its first `time`; else None."""
    if all("elapsed_s" in entry.columns for entry in entries):
        return [parse_duration(entry, "elapsed_s") for entry in entries]
    if not all("time" in entry.columns for entry in entries):
        return None
    cells, advice = [entry.columns["time"] for entry in entries], "such as 2027-01-31 14:00:00"
    for entry, cell in zip(entries, cells, strict=True):
        if not cell or is_number(cell):
            raise InputError(
                f"{entry.columns['file']}: time must be a date {advice}, got {cell!r}; "
                "give seconds in a column elapsed_s"
            )
    is_year_first, is_dotted = cells[0][:4].isdigit(), "." in cells[0][:3]
    readings = set()
    for is_day_first in [False] if is_year_first else [True] if is_dotted else [True, False]:
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            layout = "mixed" if is_year_first else None
            stamps = pd.to_datetime(cells, dayfirst=is_day_first, format=layout, utc=True)
            if not stamps.hasnans:
                readings.add(tuple((stamps - stamps.min()).total_seconds().tolist()))
    if len(readings) != 1:
        cause = "could have the day or the month first" if readings else "are not all dates"
        raise InputError(f"the cells of time, from {cells[0]!r}, {cause}; write them {advice}")
    return list(readings.pop())
