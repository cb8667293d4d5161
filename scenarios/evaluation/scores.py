"""Accuracy, false alarms and probability of detection, from each file's prediction."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from diagnosis.verdict import UNDECIDED
from evrig_core.arrays import Float64Array
from evrig_core.display import Displayable
from recordings.faults import HEALTHY, matches_label
from scenarios.checks import Check

type Outcome = tuple[str, str]  # a predicted label, and its reason
type Projection = tuple[Float64Array, Sequence[str]]  # windows × coordinates, and their labels

ERROR = "error"
MAX_LEVEL_COUNT = 12  # a column with more distinct numbers is binned
MAX_FALSE_ALARM_RATE = 0.5  # from here on, alarms on faulty files show no detection limit
Z_95 = 1.959963984540054  # the 97.5th percentile of the standard normal distribution


class Proportion(NamedTuple):
    """`hits` cases out of `total`."""

    hits: int
    total: int

    @property
    def rate(self) -> float | None:
        """The fraction, or None if there are no cases."""
        return self.hits / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """The Wilson 95 % confidence interval, which assumes independent cases."""
        # The closed form, because importing scipy.stats would add 0.4 s to `evrig evaluate`.
        radius = Z_95 * math.sqrt(self.hits * (1 - (self.rate or 0)) + Z_95**2 / 4)
        centre, scale = self.hits + Z_95**2 / 2, self.total + Z_95**2
        return max(0.0, (centre - radius) / scale), min(1.0, (centre + radius) / scale)

    def __str__(self) -> str:
        if self.rate is None:
            return "no cases"
        low, high = (100 * bound for bound in self.interval)
        return f"{self.hits}/{self.total} = {100 * self.rate:.1f} % ({low:.0f}–{high:.0f})"

    def as_json(self) -> dict[str, Any]:
        """Return the count, total, rate and interval as JSON values."""
        return {
            "count": self.hits,
            "total": self.total,
            "rate": self.rate,
            "interval": self.interval,
        }


class Prediction(NamedTuple):
    """A method's result on one file.

    Attributes
    ----------
    file, label : str
        The file and its true label.
    answer : str
        The predicted label, `undecided` or `error`.
    reason : str
    columns : mapping of str to str
        The file's row of the manifest.
    """

    file: str
    label: str
    answer: str
    reason: str
    columns: Mapping[str, str] = frozendict()

    @property
    def right(self) -> bool:
        """Whether the prediction names exactly the faults of the true label."""
        return self.answer not in (UNDECIDED, ERROR) and matches_label(self.answer, self.label)

    @property
    def is_alarm(self) -> bool:
        """Whether the prediction is a fault."""
        return self.answer not in (UNDECIDED, ERROR, HEALTHY)


class Detection(NamedTuple):
    """The probability of detection against a column of the manifest.

    Attributes
    ----------
    column : str
    levels : mapping of float or str to Proportion
        The faulty files predicted correctly at each value, in increasing order.
    false_alarms : Proportion
        The healthy files that were given a fault.
    """

    column: str
    levels: Mapping[Any, Proportion]
    false_alarms: Proportion = Proportion(0, 0)

    @property
    def is_increasing(self) -> bool:
        """Whether detection at the last level is at least that at the first."""
        rates = [proportion.rate or 0 for proportion in self.levels.values()]
        return not rates or rates[-1] >= rates[0]

    @property
    def is_discriminating(self) -> bool:
        """Whether false alarms are rare enough for an alarm to count as a detection."""
        return (self.false_alarms.rate or 0) < MAX_FALSE_ALARM_RATE

    @property
    def at_90(self) -> float | None:
        """The smallest level from which detection stays at 90 %; if it decreases, the largest.

        It is None if there is no such level, or if half of the healthy files raise an alarm too.
        """
        if not self.is_discriminating:
            return None
        levels = sorted(
            (k for k in self.levels if not isinstance(k, str)), reverse=self.is_increasing
        )
        detected = takewhile(lambda k: self.levels[k].hits >= 0.9 * self.levels[k].total, levels)
        return [None, *detected][-1]

    @property
    def summary(self) -> str:
        """A sentence that states `at_90`."""
        if any(isinstance(level, str) for level in self.levels):
            return f"Detection by {self.column}."
        if not self.is_discriminating:
            return f"No detection limit in {self.column}: false alarms are {self.false_alarms}."
        if self.at_90 is None:
            return f"Detection does not reach and keep 90 % over the tested {self.column}."
        end = "Smallest" if self.is_increasing else "Largest"
        return f"{end} tested {self.column} at which 90 % of faults are found: {self.at_90:.4g}."


@dataclass(frozen=True)
class Evaluation(Displayable):
    """One method's predictions on a manifest, and their scores.

    Attributes
    ----------
    method : str
    split : str
        How the files were divided for cross-validation, or "none".
    answers : sequence of Prediction
        One per file, in the manifest's order.
    warnings : sequence of str
    by : sequence of str
        The columns against which detection is reported.
    projection : tuple or None
        Windows × 2 or 3 projected features of one held-out fold, and the windows' labels.
    window_counts : mapping of str to int
        Number of valid windows of each label, for a cross-validated method.
    """

    method: str
    split: str
    answers: Sequence[Prediction]
    warnings: Sequence[str] = ()
    by: Sequence[str] = ()
    projection: Projection | None = field(default=None, repr=False)
    window_counts: Mapping[str, int] = frozendict()

    def _count_files(
        self, predicate: Callable[[Prediction], bool], healthy: bool | None = None
    ) -> Proportion:
        """Count the files that satisfy `predicate`, among the healthy, the faulty or all."""
        cases = [p for p in self.answers if healthy in (None, p.label == HEALTHY)]
        return Proportion(sum(map(predicate, cases)), len(cases))

    @property
    def shares(self) -> dict[str, Proportion]:
        """The scores. False alarms are of the healthy files; the next three, of the faulty."""
        return {
            "right": self._count_files(lambda p: p.right),
            "false_alarms": self._count_files(lambda p: p.is_alarm, healthy=True),
            "faults_named": self._count_files(lambda p: p.right, healthy=False),
            "wrong_fault": self._count_files(lambda p: p.is_alarm and not p.right, healthy=False),
            "missed": self._count_files(lambda p: p.answer == HEALTHY, healthy=False),
            "undecided": self._count_files(lambda p: p.answer == UNDECIDED),
            "errors": self._count_files(lambda p: p.answer == ERROR),
        }

    @property
    def accuracy(self) -> float:
        """The fraction of files predicted correctly. `undecided` and `error` are incorrect."""
        return self.shares["right"].rate or 0.0

    @property
    def labels(self) -> list[str]:
        """The true labels, followed by any other predictions."""
        true = sorted({p.label for p in self.answers}, key=lambda label: (label != HEALTHY, label))
        return true + sorted({p.answer for p in self.answers} - set(true))

    @property
    def confusion(self) -> list[list[int]]:
        """File counts by true label (rows) and prediction (columns), in the order of `labels`."""
        counts, labels = Counter((p.label, p.answer) for p in self.answers), self.labels
        return [[counts[row, column] for column in labels] for row in labels]

    def detection(self, column: str) -> Detection:
        """Compute the probability of detection against a column of the manifest.

        Parameters
        ----------
        column : str
            More than 12 distinct numbers are put in bins of equal count, each at its median.

        Returns
        -------
        Detection
        """
        cases = [p for p in self.answers if p.label != HEALTHY and p.columns.get(column)]
        levels: Any = np.array([p.columns[column] for p in cases])
        with suppress(ValueError):  # the column holds text
            levels = levels.astype(float)
            if np.unique(levels).size > MAX_LEVEL_COUNT:
                bin_count = int(np.clip(len(cases) // 10, 2, MAX_LEVEL_COUNT))
                bins = np.digitize(levels, np.quantile(levels, np.arange(1, bin_count) / bin_count))
                for index in np.unique(bins):
                    levels[bins == index] = np.median(levels[bins == index])
        totals = Counter(levels.tolist())
        hits = Counter(level for level, p in zip(levels.tolist(), cases, strict=True) if p.right)
        proportions = {level: Proportion(hits[level], totals[level]) for level in sorted(totals)}
        return Detection(column, proportions, self.shares["false_alarms"])

    def gates(self, min_accuracy: float | None, max_false_alarms: float | None) -> list[Check]:
        """Check the scores against the bounds of a regression test.

        Parameters
        ----------
        min_accuracy, max_false_alarms : float or None
            Fractions from 0 to 1. None omits the check.

        Returns
        -------
        list of Check
        """
        checks = []
        if min_accuracy is not None:
            passed, actual = self.accuracy >= min_accuracy, str(self.shares["right"])
            checks.append(Check(f"accuracy at least {min_accuracy:g}", passed, actual))
        if max_false_alarms is not None:
            # An error on a healthy file is no evidence that the method raises no alarm on it.
            alarms = self._count_files(lambda p: p.is_alarm or p.answer == ERROR, healthy=True)
            passed = alarms.rate is not None and alarms.rate <= max_false_alarms
            actual = str(alarms) if alarms.total else "the manifest has no healthy file"
            checks.append(Check(f"false alarms at most {max_false_alarms:g}", passed, actual))
        return checks

    @property
    def file_checks(self) -> list[Check]:
        """One check per file, which passes if its prediction is correct."""
        return [
            Check(p.file, p.right, f"{p.label} was predicted as {p.answer}. {p.reason}".strip())
            for p in self.answers
        ]

    def as_json(self) -> dict[str, Any]:
        """Return the object that `evrig evaluate --json` prints."""
        return {
            **{key: getattr(self, key) for key in ("method", "accuracy", "split", "labels")},
            "confusion": self.confusion,
            **{name: proportion.as_json() for name, proportion in self.shares.items()},
            "detection": {
                curve.column: {
                    "levels": [{"value": k} | each.as_json() for k, each in curve.levels.items()],
                    "at_90": curve.at_90,
                }
                for curve in map(self.detection, self.by)
            },
            "windows": dict(self.window_counts),
            "warnings": list(self.warnings),
            "files": [
                {"file": p.file, "label": p.label, "answer": p.answer, "reason": p.reason}
                for p in self.answers
            ],
        }
