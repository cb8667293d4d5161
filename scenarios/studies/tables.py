"""A study's results: repeated measurements, summarised in rows beside the paper's figures."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from evrig_core.display import Displayable

PAPER = "paper"
SIMULATED_SOURCE = "Simulated: evrig's simulator"

type CellKey = tuple[str, str, str]  # table, method, protocol
type CellValue = tuple[str, str, str, float]  # the key, and one run's value


class StudyRow(NamedTuple):
    """One measured figure, in the unit that `table` names. The field names are JSON keys.

    Attributes
    ----------
    table, method, protocol : str
    paper : float or None
        The published figure, if there is one.
    measured, spread : float
        Mean and standard deviation over the runs.
    headline : bool
        Whether this is one of the paper's main results.
    runs : int
    """

    table: str
    method: str
    protocol: str
    paper: float | None
    measured: float
    spread: float
    headline: bool
    runs: int


@dataclass(frozen=True, slots=True)
class Study(Displayable):
    """The result of `reproduce`.

    Attributes
    ----------
    name, title : str
    rows : list of StudyRow
        Grouped by table.
    notes : list of str
        The conditions, and whether the paper's conclusions were reproduced.
    source : str
        Where the data come from. It begins with "Simulated" or "Partly simulated" if they are.
    """

    name: str
    title: str
    rows: list[StudyRow]
    notes: list[str]
    source: str = ""

    def as_json(self) -> dict[str, Any]:
        """Return the object that `evrig reproduce --json` prints."""
        rows = [row._asdict() for row in self.rows]
        return {"study": self.name, "title": self.title, "rows": rows, "notes": self.notes}


class ResultCells(dict[CellKey, list[float]]):
    """The values of each table cell over all runs."""

    def __init__(self, values: Iterable[CellValue]) -> None:
        for table, method, protocol, value in values:
            self.setdefault((table, method, protocol), []).append(float(value))

    def get_mean(self, table: str, method: str, protocol: str = PAPER) -> float:
        """Return the mean of one cell."""
        return float(np.mean(self[table, method, protocol]))

    def build_rows(
        self, published: Mapping[CellKey, float], headlines: Collection[CellKey]
    ) -> list[StudyRow]:
        """Return one row per cell: tables with a headline first, then in measurement order."""
        tables = [key[0] for key in self if key in headlines] + [key[0] for key in self]
        return [
            StudyRow(
                *key,
                paper=published.get(key),
                measured=round(float(np.mean(values)), 4),
                spread=round(float(np.std(values, ddof=len(values) > 1)), 4),
                headline=key in headlines,
                runs=len(values),
            )
            for key, values in sorted(self.items(), key=lambda cell: tables.index(cell[0][0]))
        ]


def format_ranking(scores: Mapping[str, float]) -> str:
    """List names and scores in increasing order.

    >>> format_ranking({"a": 2.0, "b": 1.0, "c": 2.01})
    'b 1.0 < a 2.0 = c 2.0'
    """
    ties = groupby(sorted(scores, key=scores.__getitem__), lambda name: f"{scores[name]:.1f}")
    return " < ".join(" = ".join(f"{name} {score}" for name in names) for score, names in ties)
