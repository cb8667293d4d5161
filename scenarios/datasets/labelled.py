"""A manifest as labelled files grouped by specimen."""

from collections.abc import Sequence
from pathlib import Path

from evrig_core.errors import InputError, format_suggestion
from evrig_core.filesystem import PathLike
from recordings.manifest import Entry, read_manifest
from recordings.nameplate import Nameplate
from scenarios.datasets.sessions import RECORDING_FILE, is_session_recording, label_session

SPECIMEN_COLUMNS = ("specimen", "bearing_id", "unit")
# Approximate cost of diagnosis or feature extraction, which decides whether to start workers.
FILE_OVERHEAD_S = 0.02
BYTES_PER_SECOND = 50e6


def read_labelled_manifest(
    manifest: PathLike, *, rate_hz: float | None = None, nameplate: Nameplate | None = None
) -> list[Entry]:
    """Return the entries of a manifest, a dataset's directory or a session's output directory.

    Each must have a label, unless it is a session's recording, which its event log labels.
    """
    if is_session_recording(path := Path(manifest) / RECORDING_FILE):
        entries = [Entry(path, None, {}, rate_hz, nameplate)]
    else:
        if (dataset_manifest := Path(manifest) / "manifest.csv").is_file():
            manifest = dataset_manifest
        entries = read_manifest(manifest, rate_hz=rate_hz, nameplate=nameplate)
    entries = [label_session(e) if is_session_recording(e.path) else e for e in entries]
    for entry in entries:
        if not entry.label:
            require_column(entries, "label", manifest)
            raise InputError(f"{entry.path.name} has no label", path=manifest)
    return entries


def require_column(entries: Sequence[Entry], column: str, manifest: PathLike) -> None:
    """Reject a `column` that the manifest does not have."""
    if column not in (names := entries[0].columns):
        raise InputError(f"no column {column!r}; {format_suggestion(column, names)}", path=manifest)


def get_groups(
    entries: Sequence[Entry], column: str | None, manifest: PathLike
) -> tuple[str | None, list[str]]:
    """Return the grouping column, by default the specimen's, and each file's value in it.

    If the manifest has no specimen column, the column is None and each file is its own group.
    """
    candidates = (name for name in SPECIMEN_COLUMNS if name in entries[0].columns)
    if (column := column.lower() if column else next(candidates, None)) is None:
        return None, [str(entry.path) for entry in entries]
    require_column(entries, column, manifest)
    for entry in entries:
        if not entry.columns[column]:
            raise InputError(f"{entry.path.name} has no {column} to be grouped by", path=manifest)
    return column, [entry.columns[column] for entry in entries]


def estimate_duration_s(entries: Sequence[Entry]) -> float:
    """Return the approximate time to analyse all files on one core."""
    return sum(FILE_OVERHEAD_S + entry.path.stat().st_size / BYTES_PER_SECOND for entry in entries)
