"""A scenario file, validated and expanded into its runs."""

import hashlib
import itertools
import json
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeAliasType, cast, get_args, get_origin

from pydantic import ConfigDict, Field

from evrig_core.config import MAX_TOML_BYTES, Settings, check_keys, read_toml, validate_config
from evrig_core.errors import InputError, add_error_context, format_suggestion
from evrig_core.filesystem import PathLike, read_text
from hil.limits import Limit
from recordings.faults import faults_of, matches_label
from recordings.machines import MACHINE_TYPES, get_diagnosed_kinds, get_fault_kinds
from scenarios.definition.run import Case, Run
from scenarios.definition.script import (
    TimelineFunction,
    convert_to_tables,
    hash_data_files,
    load_script,
    read_sources,
)
from scenarios.definition.sweep import KeyPath, Sweep, Tables, format_key_path, get_nested_value

MAX_RUN_COUNT = 1_000_000
MAX_TOTAL_DURATION_S = 1e7
ASSUMED_SCRIPT_DURATION_S = 10.0  # for a script without `seconds`
SNAPSHOT_S = 2.0  # for a life without `seconds`


class Header(Settings):
    """The keys that apply to a whole file. Any other key is a default for every case."""

    model_config = ConfigDict(extra="allow")

    format: Literal[1] = 1
    machine: str
    units: Annotated[int, Field(ge=1, le=MAX_RUN_COUNT)] = 1
    repeats: Annotated[int, Field(ge=1, le=MAX_RUN_COUNT)] = 1
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    memory_s: Annotated[float, Field(gt=0, le=600)] | None = None
    limits: dict[str, Limit] = Field(default_factory=dict)
    case: Annotated[list[dict[str, Any]], Field(min_length=1)] = Field(default=[{}])


class Scenario:
    """A scenario file. Iterating over it yields each `Run`.

    Parameters
    ----------
    path : path-like or mapping
        A `.toml` file, its keys as a dict, or a `.py` file that defines such a dict
        `scenario` and a SimPy process `timeline(rig)`.

    Attributes
    ----------
    size : int
        The number of runs.
    fingerprint : str
        A hash of the keys, and of a script's source and the files that it names.

    Raises
    ------
    InputError
        If the file cannot be read, holds an unknown key, or expands to too many runs.
    """

    def __init__(self, path: PathLike | Mapping[str, Any]) -> None:
        self.timeline: TimelineFunction | None = None
        if isinstance(path, Mapping):
            tables = convert_to_tables(path)
            self.path = path = Path("scenario")  # paths are relative to the working directory
            self.text = json.dumps(tables)
        else:
            self.path = path = Path(path)
            if path.suffix.lower() not in (".toml", ".py"):
                raise InputError("a scenario is a .toml or a .py file", path=path)
            self.text = read_text(path, max_bytes=MAX_TOML_BYTES)
            tables, self.timeline = (
                load_script(path) if path.suffix == ".py" else (read_toml(path), None)
            )
        self._has_scripted_speed = self.timeline and re.search(r"\.set\([^)]*(rpm|\*\*)", self.text)
        with add_error_context(path):
            if "machine" not in tables:  # report a misspelt key as such
                check_keys((key for key in tables if key.lower().startswith("mac")), ["machine"])
            self.header = header = validate_config(Header, tables)
            simulator_class = MACHINE_TYPES.load(header.machine).load_simulator()
            case_keys = [*Case.model_fields, *simulator_class.Parameters.model_fields]
            check_keys(defaults := header.model_extra or {}, [*Header.model_fields, *case_keys])
        sequence_keys = [
            *_list_sequence_keys(simulator_class.Parameters),
            *_list_sequence_keys(Case),
            *(
                f"faults.{key}"
                for m in simulator_class.FAULTS.values()
                for key in _list_sequence_keys(m)
            ),
        ]
        self._sweeps: dict[str | Path, Sweep] = {}  # by error context
        for number, case in enumerate(header.case, 1):
            with add_error_context(
                context := f"{path}: case {number}" if "case" in tables else path
            ):
                check_keys(case, case_keys)
                self._sweeps[context] = Sweep(defaults | case, ("faults", "step"), sequence_keys)
        self._copy_count = header.units * header.repeats
        self.size = sum(sweep.size for sweep in self._sweeps.values()) * self._copy_count
        if self.size <= MAX_RUN_COUNT and any("life" in defaults | case for case in header.case):
            self.size = sum(1 for _ in itertools.islice(self, MAX_RUN_COUNT + 1))
        if self.size > MAX_RUN_COUNT:
            raise InputError(f"{self.size:,} runs exceed the limit of {MAX_RUN_COUNT:,}", path=path)

        sources: Any = ""
        if self.timeline:
            sources = read_sources(path, {})
            sources |= hash_data_files(path, sources)
        file_keys = getattr(simulator_class.Parameters, "FILE_KEYS", ())
        files = [*_list_strings(t.get(key)) for t in (defaults, *header.case) for key in file_keys]
        texts = [read_text(file) for name in files if (file := path.parent / name).is_file()]
        self.fingerprint = _compute_digest([tables, sources, *map(str.splitlines, texts)])

    def __iter__(self) -> Iterator[Run]:
        return (*self._expand_case(context, self._copy_count) for context in self._sweeps)

    def _expand_case(self, context: str | Path, copy_count: int) -> Iterator[Run]:
        """Yield the first `copy_count` specimens and repeats of each point of one case."""
        header, sweep = self.header, self._sweeps[context]
        create_run = partial(
            Run, self.path.resolve(), header.machine, header.seed, header.limits, header.memory_s
        )
        is_unit_unique = len(self._sweeps) == sweep.size == header.repeats == 1
        for point in sweep.iterate_points():
            identity = _compute_digest({key: point[key] for key in point.keys() - {"channels"}})
            for copy_index in range(copy_count):
                unit, repeat = divmod(copy_index, header.repeats)
                key = int(_compute_digest([identity, unit, repeat])[:15], 16)
                if sweep.draws or not copy_index:
                    tables = sweep.draw_values(point, [header.seed, key])
                    case = validate_config(Case, tables, context)
                    columns = _collect_columns(case, tables, [*sweep.axes, *sweep.draws])
                run = create_run(unit, key, case, columns)
                if case.has_speed_change or self._has_scripted_speed:
                    initial = {"initial_rpm": case.parameters.get("rpm")}
                    run = replace(run, columns=columns | {"rpm": None} | initial)
                if case.life is not None or not (case.seconds or case.step or run.is_scripted):
                    with add_error_context(context):
                        runs = _resolve_duration_and_life(run, is_unit_unique=is_unit_unique)
                    yield from runs
                else:
                    yield run

    def validate_runs(self, *, wired: bool = False) -> float:
        """Check every run against its simulator, which is not started.

        Parameters
        ----------
        wired : bool
            Check against the channels of a session, not those of a dataset.

        Returns
        -------
        float
            The simulated time of all runs [s].

        Raises
        ------
        InputError
            If a run is invalid or occurs twice, or the total time exceeds the limit.
        """
        total_s, keys = 0.0, set()
        for context, sweep in self._sweeps.items():
            distinct_count = self._copy_count if sweep.draws else 1
            for run in self._expand_case(context, distinct_count):
                with add_error_context(context):
                    duration_s = run.case.seconds or run.case.steps_s
                    if not (duration_s or run.is_scripted):
                        raise InputError("seconds: is required", key="seconds")
                    if run.key in keys:
                        raise InputError("repeats an earlier run; for more, set `repeats`")
                    keys.add(run.key)
                    duration_s = duration_s or ASSUMED_SCRIPT_DURATION_S
                    total_s += duration_s * self._copy_count / distinct_count
                    if total_s > MAX_TOTAL_DURATION_S:
                        raise InputError(f"the runs exceed {MAX_TOTAL_DURATION_S:,.0f} s in total")
                    run.check_commands(run.create_simulator(wired=wired))
                    _check_ground_truth(run.case, context)
        return total_s

    def select_run(self, label: str | None = None, *, wired: bool = False) -> Run:
        """Validate all runs, and return the first.

        Parameters
        ----------
        label : str, optional
            Return the first run of the case with this label.
        wired : bool
            As for `validate_runs`.

        Returns
        -------
        Run

        Raises
        ------
        InputError
            If a run is invalid, or no case has `label`.
        """
        self.validate_runs(wired=wired)
        labels: dict[str, None] = {}
        for run in self:
            if label in (None, run.case.name):
                return run
            labels[run.case.name] = None
        suggestion = format_suggestion(label or "", labels)
        raise InputError(f"no case is labelled {label!r}; {suggestion}", path=self.path)


def _resolve_duration_and_life(run: Run, *, is_unit_unique: bool) -> list[Run]:
    """Return `run` with the duration of its profile, or one run for each snapshot of its life."""
    case, simulator = run.case, cast("Any", run.create_simulator())
    if case.life is None:
        seconds = getattr(simulator, "duration_s", None)
        return [replace(run, case=Case(**case.model_dump(exclude_unset=True), seconds=seconds))]
    if case.step or run.is_scripted or not hasattr(simulator, "plan_life"):
        raise InputError("life: requires a machine with a bearing, and no steps or script")
    runs = []
    for index, snapshot in enumerate(simulator.plan_life(case.life)):
        update = {"faults": (*case.faults, *snapshot.faults), "seconds": case.seconds or SNAPSHOT_S}
        snapshot_case, columns = case.model_copy(update=update), snapshot._asdict()
        del columns["faults"]
        columns |= {"specimen": f"unit{run.unit}" + ("" if is_unit_unique else f"-{run.key:015x}")}
        columns |= {**run.columns, **_collect_columns(snapshot_case, {}, [])}
        key = int(_compute_digest([f"{run.key:x}-", index])[:15], 16)
        runs.append(replace(run, key=key, case=snapshot_case, columns=columns))
    return runs


def _list_strings(value: Any) -> list[str]:
    """Return the strings in a value, a sweep or a random choice."""
    if isinstance(value, list | dict):
        return [
            *_list_strings(item) for item in (value.values() if isinstance(value, dict) else value)
        ]
    return [value] if isinstance(value, str) else []


def _list_sequence_keys(model: type[Settings]) -> list[str]:
    """Return the tuple fields of `model`, and of the models in its `NESTED_MODELS`."""
    keys = [key for key, field in model.model_fields.items() if _is_tuple_type(field.annotation)]
    return [*keys, *[*_list_sequence_keys(other) for other in getattr(model, "NESTED_MODELS", ())]]


def _is_tuple_type(annotation: Any) -> bool:
    """Return whether a field's type is a tuple, or an alias or a union that includes one."""
    if isinstance(annotation, TypeAliasType):
        return _is_tuple_type(annotation.__value__)
    if (origin := get_origin(annotation)) in (UnionType, Annotated):
        return any(map(_is_tuple_type, get_args(annotation)))
    return tuple in (origin, annotation)


def _check_ground_truth(case: Case, context: object) -> None:
    """Reject a fault that starts after the run, and warn of a label that contradicts the faults."""
    for spec in case.faults:
        if case.seconds and (start_s := float(spec.get("start_s", 0))) >= case.seconds:
            raise InputError(f"a fault with start_s = {start_s:g} never acts in {case.seconds:g} s")
    labelled, injected = faults_of(case.name), faults_of(case.fault_label)
    if (
        labelled
        and injected
        and all(fault.kind in get_diagnosed_kinds() for fault in (*labelled, *injected))
        # Without `cylinder`, the fault may name its cylinders under another key.
        and all(f.cylinder or not get_fault_kinds()[f.kind].has_cylinder for f in injected)
        and not matches_label(case.fault_label, case.name)
    ):
        warnings.warn(
            f"{context}: is labelled {case.label}, but has {case.fault_label}", stacklevel=2
        )


def _compute_digest(value: object) -> str:
    text = json.dumps(_canonicalise_value(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _canonicalise_value(value: Any) -> Any:
    """Map 1500, 1500.0 and "1500" to one value. Stored run keys depend on the result."""
    if isinstance(value, dict):
        return {key: _canonicalise_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_canonicalise_value, value))
    text = unicodedata.normalize("NFC", str(value))
    return float(text) if re.fullmatch(r"-?\d{1,15}(\.\d+)?", text) else text


def _collect_columns(case: Case, tables: Tables, varied_paths: list[KeyPath]) -> dict[str, Any]:
    """Return the manifest columns for the keys of each fault, and each swept or drawn value."""
    columns = {
        key + (f"_{number}" if number > 1 else ""): value
        for number, fault in enumerate(case.all_faults, 1)
        for key, value in fault.items()
    }
    for key_path in varied_paths:
        if key_path[0] not in ("faults", "label") and "inject" not in key_path:
            name = format_key_path(key_path).removeprefix("variables.").replace(".", "_")
            columns[name] = get_nested_value(tables, key_path)
    return columns
