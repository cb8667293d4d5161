"""The results table of an end-of-line station, and its yield."""

import csv
import io
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import filelock
lazy import numpy as np
lazy import pandas as pd

from evrig_core.display import Displayable
from evrig_core.errors import InputError, PathLike, add_error_context
from evrig_core.filesystem import read_text
from recordings.formats.text.cells import escape_formula, unescape_formula
from scenarios.checks import Check, Traceability

COLUMNS = (
    *("run", "date", "serial", "operator", "test", "result", "check", "passed", "indicator"),
    *("value", "low", "high", "unit", "measured", "instruments", "software_version"),
    "is_simulated",
)
HEADER = ",".join(COLUMNS)
LOCK_TIMEOUT_S = 60.0
MAX_TABLE_BYTES = 1 << 30


def check_results_table(path: PathLike) -> None:
    """Raise InputError unless results can be appended to `path`, so that no test is wasted."""
    if Path(path).is_dir():
        raise InputError("is a directory; name a CSV file", path=path)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("a+b") as file:
        file.seek(0)
        header = file.readline(1000).decode("utf-8-sig", "replace").strip()
    if header and header != HEADER:
        message = "is not a results table as evrig writes it; name another file"
        raise InputError(message, path=path, parameters=["results"])


def append_results(path: PathLike, test: str, checks: Sequence[Check], trace: Traceability) -> None:
    """Append a row for each check of one unit. Several stations can share the table.

    A run without checks has measured nothing, and so is recorded as failed.
    """
    checks = checks or [Check("has a check", False, "nothing was checked")]
    result = "passed" if all(check.passed for check in checks) else "failed"
    shared = trace.as_text() | {"run": str(uuid.uuid4()), "test": test, "result": result}
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    for check in checks:
        row: dict[str, object] = shared | (check.limit._asdict() if check.limit else {})
        row |= {"check": check.name, "passed": int(check.passed)}
        row |= {"measured": "" if check.limit and check.passed else check.seen}
        cells = (row.get(column) for column in COLUMNS)
        writer.writerow("" if cell is None else escape_formula(str(cell)) for cell in cells)
    with filelock.FileLock(Path(path).with_name(f".{Path(path).name}.lock"), LOCK_TIMEOUT_S):
        check_results_table(path)
        with Path(path).open("a+b") as file:
            # The byte-order mark tells a spreadsheet that units such as m/s² are in UTF-8.
            prefix = f"\ufeff{HEADER}\n"
            if size := file.seek(0, os.SEEK_END):
                file.seek(size - 1)
                prefix = "" if file.read(1) == b"\n" else "\n"
            file.write((prefix + text.getvalue()).encode(errors="replace"))
            file.flush()
            os.fsync(file.fileno())


@dataclass(frozen=True)
class StationSummary(Displayable):
    """The yield of a station and the distributions of its measurements.

    A unit is a serial number; a run without one is a unit of its own.

    Attributes
    ----------
    run_count, unit_count : int
    simulated_run_count : int
        The runs on the simulator or on virtual instruments.
    period : (str, str)
        The dates of the first and the last run.
    tests, operators, instruments : list of str
        The distinct values in the table.
    first_pass_yield, final_yield : float
        The fraction of the units that passed the first, and the last, run of each of their tests.
    failures : dict of str to int
        By check, most frequent first, the units that failed it in a first run.
    distributions : DataFrame
        For each measured check in first runs: `count`, `mean`, `std`, `min`, `max`, the latest
        `low` and `high`, `unit`, and the process performance index `ppk`.
    measurements : DataFrame
        The table's rows behind `distributions`.
    """

    run_count: int
    unit_count: int
    simulated_run_count: int
    period: tuple[str, str]
    tests: list[str]
    operators: list[str]
    instruments: list[str]
    first_pass_yield: float
    final_yield: float
    failures: dict[str, int]
    distributions: pd.DataFrame
    measurements: pd.DataFrame

    def as_json(self) -> dict[str, Any]:
        """Return the object that `evrig yield --json` prints."""
        fields = {key: value for key, value in vars(self).items() if key != "measurements"}
        table = self.distributions.astype(object).where(self.distributions.notna(), None)
        return fields | {"distributions": table.to_dict("records")}


def summarise_station(table: PathLike) -> StationSummary:
    """Compute the yield and the distributions of a results table, as `evrig yield` does.

    Parameters
    ----------
    table : path-like
        The CSV file that `results` of `run` appends to.

    Returns
    -------
    StationSummary

    Raises
    ------
    InputError
        If the file is not such a table, has no rows, or has an invalid cell.
    """
    with add_error_context(Path(table)):
        rows = _read_table(table)
    rows["unit_id"] = rows["serial"].where(rows["serial"] != "", rows["run"])
    runs = rows.groupby("run", sort=False).agg(
        unit_id=("unit_id", "first"), test=("test", "first"), passed=("is_run_passed", "all")
    )
    first, last = (runs.drop_duplicates(["unit_id", "test"], keep=k) for k in ("first", "last"))
    simulated_run_count = rows["run"][rows["is_simulated"].str.lower() == "true"].nunique()
    period = rows["date"].iloc[0], rows["date"].iloc[-1]
    tests, operators, instruments = (
        [*filter(None, rows[column].unique())] for column in ("test", "operator", "instruments")
    )
    rows = rows[rows["run"].isin(first.index)]
    failures = rows[~rows["is_passed"]].groupby("check")["unit_id"].nunique()
    measurements = rows.dropna(subset="value")
    groups = measurements.groupby(["test", "check", "unit"], sort=False)
    statistics = groups["value"].agg(["count", "mean", "std", "min", "max"])
    statistics = statistics.join(groups[["low", "high"]].last(skipna=False)).reset_index()
    mean = statistics["mean"]
    margins = np.fmin(statistics["high"] - mean, mean - statistics["low"])
    statistics["ppk"] = margins / (3 * statistics["std"].where(statistics["std"] > 0))
    return StationSummary(
        len(runs),
        runs["unit_id"].nunique(),
        simulated_run_count,
        period,
        tests,
        operators,
        instruments,
        float(first.groupby("unit_id")["passed"].all().mean()),
        float(last.groupby("unit_id")["passed"].all().mean()),
        {str(k): int(n) for k, n in failures.sort_values(ascending=False, kind="stable").items()},
        statistics,
        measurements,
    )


def _read_table(path: PathLike) -> pd.DataFrame:
    """Return the rows of a results table, also if a spreadsheet has saved it again."""
    text = read_text(path, max_bytes=MAX_TABLE_BYTES).removeprefix("\ufeff")
    separator = max(",;\t", key=text[: len(HEADER)].count)
    try:
        rows = pd.read_csv(
            io.StringIO(text), sep=separator, dtype=str, na_filter=False, skipinitialspace=True
        )
    except ValueError as error:
        raise InputError(f"is not a results table, or is damaged: {error}") from None
    rows = rows.rename(columns=lambda name: name.strip().lower())
    if missing := [column for column in COLUMNS if column not in rows]:
        raise InputError(f"is not a results table: its first row lacks {', '.join(missing)}")
    if (rows := rows[rows["run"] != ""].fillna("")).empty:
        raise InputError("has no results yet")

    def check_cells(column: str, is_valid: Any, expected: str) -> None:
        if not is_valid.all():
            index = int(is_valid.idxmin())
            cell = rows.loc[index, column]
            raise InputError(f"row {index + 2}: {column} must be {expected}, got {cell!r}")

    results = rows["result"].str.strip().str.lower()
    check_cells("result", results.isin(["passed", "failed"]), "passed or failed")
    for column in ("passed", "value", "low", "high"):
        numbers = pd.to_numeric(rows[column].str.replace(",", "."), errors="coerce").astype(float)
        if column == "passed":
            check_cells(column, numbers.isin([0, 1]), "0 or 1")
        check_cells(column, np.isfinite(numbers) | (rows[column] == ""), "a finite number")
        rows[column] = numbers
    for column in ("serial", "operator", "test", "check", "unit", "instruments"):
        rows[column] = rows[column].map(unescape_formula)
    return rows.assign(is_passed=rows["passed"] == 1, is_run_passed=results == "passed")
