"""Generation of a labelled dataset from a scenario. An interrupted run resumes."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from evrig_core.errors import InputError
from evrig_core.filesystem import (
    TEMPORARY_FILE_GLOB,
    PathLike,
    check_directory_is_unused,
    lock_directory,
    read_text,
    write_atomically,
)
from recordings import storage
from recordings.faults import Truth
from recordings.manifest import write_manifest
from recordings.recording import Recording
from scenarios.definition.run import Run
from scenarios.definition.scenario import Scenario
from scenarios.sessions.rig import Rig
from scenarios.workers import Progress, Workers

FORMAT_VERSION = 1
BLOCK_S = 10.0
METADATA_FILE = "dataset.json"
MANIFEST_FILE = "manifest.csv"
STAGING_DIRECTORY = ".evrig-replacement"
RECORDING_NAME = re.compile(r"[A-Za-z0-9-]+(_\d+rpm)?_unit\d+_[0-9a-f]{15}\.nc")
REAL_TIME_FACTOR, RUNS_PER_S = 80, 100  # measured on one core; they decide whether to start workers


def simulate(
    scenario: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Path:
    """Simulate every run of a scenario, and write the recordings with their manifest.

    Recordings that an earlier call completed are kept, so calling again resumes.

    Parameters
    ----------
    scenario : path-like or mapping
        A `.toml` or `.py` scenario file, or the keys of one.
    out : path-like
        The dataset's directory.
    jobs : int, optional
        Number of processes, or -1 for one on each core. By default long jobs use all cores.
    scheduler : str, optional
        Address of a Dask scheduler to run on.
    overwrite : bool
        Replace the dataset in `out`, once the new one is complete. Other files are kept.
    progress : callable, optional
        Called with the completed and the total number of recordings.

    Returns
    -------
    Path
        The manifest.

    Raises
    ------
    InputError
        If the scenario is invalid, another run is writing to `out`, or `out` holds other
        recordings and `overwrite` is not set.
    """
    workers, parsed, directory = Workers(jobs, scheduler, progress), Scenario(scenario), Path(out)
    expected_s = parsed.validate_runs() / REAL_TIME_FACTOR + parsed.size / RUNS_PER_S
    with lock_directory(directory):
        staging = directory / STAGING_DIRECTORY
        if overwrite:
            if staging.exists() and not _is_resumable(staging, parsed):
                shutil.rmtree(staging)
            _write_dataset(staging, parsed, workers, expected_s)
            _replace_dataset(directory, staging)
        else:
            _check_output_directory(directory, parsed)
            _write_dataset(directory, parsed, workers, expected_s)
    return directory / MANIFEST_FILE


def _read_metadata(directory: Path) -> dict[str, Any]:
    with suppress(ValueError):
        metadata = json.loads(read_text(directory / METADATA_FILE))
        if isinstance(metadata, dict) and "fingerprint" in metadata:
            return metadata
    return {}


def _list_dataset_files(directory: Path) -> list[Path]:
    recordings = (path for path in directory.glob("*.nc") if RECORDING_NAME.fullmatch(path.name))
    return [*directory.glob(MANIFEST_FILE), *recordings]


def _is_resumable(directory: Path, scenario: Scenario) -> bool:
    """Return whether `directory` holds this scenario's dataset: complete, or of this version."""
    metadata = _read_metadata(directory)
    return metadata.get("fingerprint") == scenario.fingerprint and (
        metadata.get("evrig") == version("evrig")
        or all((directory / run.file_name).exists() for run in scenario)
    )


def _check_output_directory(directory: Path, scenario: Scenario) -> None:
    if not (metadata := _read_metadata(directory)):
        check_directory_is_unused(directory, [MANIFEST_FILE, METADATA_FILE, "*.nc"])
    elif _list_dataset_files(directory) and not _is_resumable(directory, scenario):
        is_same = metadata["fingerprint"] == scenario.fingerprint
        origin = f"evrig {metadata.get('evrig')}" if is_same else "a different scenario"
        message = f"holds a dataset from {origin}; choose another directory or set overwrite"
        raise InputError(message, path=directory, parameters=["overwrite"])


def _write_dataset(
    directory: Path, scenario: Scenario, workers: Workers, expected_s: float
) -> None:
    if not _is_resumable(directory, scenario):
        metadata = {
            "format": FORMAT_VERSION,
            "evrig": version("evrig"),
            "seed": scenario.header.seed,
            "fingerprint": scenario.fingerprint,
            "scenario_file": scenario.path.name,
            "scenario": scenario.text,
        }
        with write_atomically(directory / METADATA_FILE, overwrite=True) as path:
            path.write_text(json.dumps(metadata, indent=2) + "\n")
    if not workers.scheduler and any(not (directory / run.file_name).exists() for run in scenario):
        next(iter(scenario)).create_simulator().read(0.001)  # compile once, not in every worker
    write_run = partial(_write_recording, directory.resolve())
    results = workers.map(write_run, scenario, scenario.size, expected_s)
    rows = (_build_row(directory, run, *each) for each, run in zip(results, scenario, strict=True))
    if (directory / MANIFEST_FILE).exists():  # keep it, as the user may have added columns
        for _ in rows:
            pass
    else:
        columns = ["file", "label", "unit", "rpm", *{**run.columns for run in scenario}]
        write_manifest(directory / MANIFEST_FILE, rows, list(dict.fromkeys(columns)))
    for path in directory.glob(TEMPORARY_FILE_GLOB):  # left by a process that was killed
        path.unlink(missing_ok=True)


def _replace_dataset(directory: Path, staging: Path) -> None:
    """Move a complete dataset into `directory`, in an order that can resume after a kill."""
    for path in _list_dataset_files(directory):
        path.unlink()
    for path in [staging / METADATA_FILE, *reversed(_list_dataset_files(staging))]:
        path.replace(directory / path.name)
    shutil.rmtree(staging)


def _write_recording(directory: Path, run: Run) -> tuple[str, float | None]:
    """Simulate `run` unless its file exists; return its label and nominal speed [rpm]."""
    if not (directory / METADATA_FILE).exists():
        raise InputError("a worker cannot see this directory; all must share it", path=directory)
    path = directory / run.file_name
    with suppress(InputError), storage.stream(path) as existing:
        if truth := existing.read(0).truth:
            return truth.label, existing.nameplate.rpm
    label = ""

    def generate_blocks(rig: Rig) -> Iterator[Recording]:
        nonlocal label
        for block in rig.blocks(BLOCK_S):
            truth = block.truth or Truth()
            label = run.case.label or truth.label
            yield replace(block, truth=replace(truth, label=label), provenance=run.provenance)
        if not label:
            raise InputError(f"{run.path.name}: the timeline takes no time; set `seconds`")

    with Rig(run, run.create_simulator()) as rig:
        storage.write(generate_blocks(rig), path, overwrite=True)
    return label, rig.nameplate.rpm


def _build_row(directory: Path, run: Run, label: str, rpm: float | None) -> dict[str, Any]:
    if not (directory / run.file_name).exists():
        raise InputError(
            "a worker's file is missing; all must share this directory", path=directory
        )
    return {"rpm": rpm, **run.columns, "file": run.file_name, "label": label, "unit": run.unit}
