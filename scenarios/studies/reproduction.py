"""`reproduce`: one study by name."""

from evrig_core.errors import InputError, format_suggestion
from evrig_core.filesystem import PathLike
from scenarios.studies.tables import Study
from scenarios.workers import Progress, Workers
lazy from scenarios.studies.bearing import run_bearing_study
lazy from scenarios.studies.misfire import run_misfire_study
lazy from scenarios.studies.uci import run_uci_study

DEFAULT_REPEATS = frozendict(misfire=4, bearing=4, uci=10)
MAX_REPEATS = 50


def reproduce(
    name: str,
    *,
    seeds_file: PathLike | None = None,
    manifest: PathLike | None = None,
    repeats: int | None = None,
    seed: int = 0,
    jobs: int | None = -1,
    progress: Progress | None = None,
) -> Study:
    """Measure a paper's tables, under its protocol and on held-out data.

    Parameters
    ----------
    name : {"misfire", "bearing", "uci"}
        `uci` is the bearing paper's comparison of kernels.
    seeds_file : path-like, optional
        The UCI Seeds table, for `uci`.
    manifest : path-like, optional
        Real recordings to add to `bearing`.
    repeats : int, optional
        Number of simulated engines (4), sets of four motors (4) or splits (10), at most 50. Holding
        specimens out needs at least 2.
    seed : int
        From 0 to 999999.
    jobs : int, optional
        Number of worker processes; −1 for every core.
    progress : callable, optional
        Called with the number of completed tasks and their total.

    Returns
    -------
    Study

    Raises
    ------
    InputError
        If an argument is out of range, or a file is invalid or belongs to another study.
    """
    if name not in DEFAULT_REPEATS:
        raise InputError(f"no study is named {name!r}; {format_suggestion(name, DEFAULT_REPEATS)}")
    if not 1 <= (repeats := DEFAULT_REPEATS[name] if repeats is None else repeats) <= MAX_REPEATS:
        raise InputError(f"repeats must be from 1 to {MAX_REPEATS}, got {repeats}")
    if not 0 <= seed < 10**6:
        raise InputError(f"seed must be from 0 to 999999, got {seed}")
    for path, study in (seeds_file, "uci"), (manifest, "bearing"):
        if path is not None and name != study:
            raise InputError(f"only the {study} study reads such a file, not {name}", path=path)
    workers = Workers(jobs, progress=progress)
    if name == "uci":
        return run_uci_study(repeats, seed, workers, seeds_file)
    if name == "bearing":
        return run_bearing_study(repeats, seed, workers, manifest)
    return run_misfire_study(repeats, seed, workers)
