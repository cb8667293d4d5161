"""Baseline: limits learned from healthy recordings, and their file."""

import json
import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Literal, Self

from diagnosis.condition.indicators import (
    SEGMENT_S,
    Signal,
    measure_windows,
    open_blocks,
)
from diagnosis.condition.learning import Record, estimate_limits
from diagnosis.condition.limits import FORMAT_VERSION, BaselineLimits
from diagnosis.condition.monitor import BaselineMonitor
from diagnosis.verdict import Verdict
from evrig_core.config import validate_config
from evrig_core.display import Displayable
from evrig_core.errors import InputError, PathLike, add_error_context
from evrig_core.filesystem import read_text, write_atomically
from recordings.faults import HEALTHY
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from recordings.source import Source
lazy from recordings.storage import stream

type SignalFactory = Callable[[], Source]

DEFAULT_FALSE_ALARM_RATE = 0.001
NOMINAL_WINDOW_S, MIN_REVOLUTION_COUNT = 4.0, 20  # a window has both, if the recordings do


class Baseline(BaselineLimits, Displayable):
    """Limits on the condition indicators of one specimen or of a population.

    Create one with `from_recordings` or `load`. It is a method wherever one is taken.

    Attributes
    ----------
    record_count : int
        The recordings that were used.
    excluded : dict of str to str
        The recordings and channels that were not, each with the cause.
    window_s : float
        The duration that is compared at a time [s].
    false_alarm_rate : float
        The probability that a healthy recording exceeds any limit, for log-normal indicators.
    known_faults : dict of str to list of str
        By channel, the faults whose lines the healthy recordings show.
    conditions : str
        The speeds and loads that it covers.
    """

    @classmethod
    def from_recordings(
        cls,
        signals: Iterable[Recording | PathLike | SignalFactory],
        *,
        names: Sequence[str] | None = None,
        specimens: Sequence[str] | None = None,
        load_name: str | None = None,
        loads: Sequence[float | None] | None = None,
        method: Literal["limits", "svdd"] = "limits",
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
    ) -> Self:
        """Learn limits from healthy recordings. `scenarios.learn_baseline` also reads manifests.

        Parameters
        ----------
        signals : iterable of Recording, path-like or callable
            At least two. A callable opens a Source.
        names : sequence of str, optional
            A name for each signal, for messages.
        specimens : sequence of str, optional
            Each signal's specimen. With several, only specimens count as independent samples.
        load_name : str, optional
            The name of the load, and of the channel whose mean it is.
        loads : sequence of float, optional
            Each signal's load, where no channel gives it.
        method : {"limits", "svdd"}
            A limit on each indicator, or one on the distance from an SVDD of all of them.
        false_alarm_rate : float
            For all indicators together, from 1e-9 to 0.5.

        Returns
        -------
        Baseline

        Raises
        ------
        InputError
            If fewer than two recordings are usable, one has a fault in its ground truth, or
            they differ in their machine, sample rate or unit.
        """
        if not 1e-9 <= false_alarm_rate <= 0.5:
            message = f"false_alarm_rate must be from 1e-9 to 0.5, got {false_alarm_rate}"
            raise InputError(message, parameters=["false_alarm_rate"])
        if method not in ("limits", "svdd"):
            message = f"method must be 'limits' or 'svdd', got {method!r}"
            raise InputError(message, parameters=["method"])
        items = [signals] if isinstance(signals, str | os.PathLike | Recording) else list(signals)
        if (count := len(items)) < 2:
            raise InputError(f"a baseline needs at least 2 recordings, got {count}")
        names = names or [
            str(item) if isinstance(item, str | os.PathLike) else f"recording {number}"
            for number, item in enumerate(items, 1)
        ]
        nameplate, window_s = _inspect_signals(items, names)
        records, columns = [], (names, specimens or [""] * count, loads or [None] * count)
        for item, name, specimen, load in zip(items, *columns, strict=True):
            with add_error_context(Path(name)), _open_signal(item) as signal:
                windows = measure_windows(
                    signal, window_s, load=load_name if load is None else load
                )
            records.append(Record(name, specimen, windows))
        if load_name and all(window.load is None for r in records for window in r.windows):
            message = f"load must name a channel or a manifest's column, got {load_name!r}"
            raise InputError(message, parameters=["load"])
        fields = estimate_limits(records, false_alarm_rate, method == "svdd")
        # A nominal speed is a default only where it cannot select the wrong operating point.
        omitted = {"sensitivities", "dbc", *["rpm"] * (len(fields["points"]) > 1)}
        keys = nameplate.model_dump(mode="json", exclude_unset=True, exclude=omitted)
        baseline = cls(**fields, nameplate=keys, window_s=window_s, load_name=load_name)
        for name, cause in baseline.excluded.items():
            warnings.warn(f"{name} is excluded from the baseline: {cause}", stacklevel=2)
        for channel, faults in baseline.known_faults.items():
            message = (
                f"{channel} shows the lines of: {', '.join(faults)}; they will pass at this level"
            )
            warnings.warn(message, stacklevel=2)
        return baseline

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a baseline file.

        Parameters
        ----------
        path : path-like

        Returns
        -------
        Baseline

        Raises
        ------
        InputError
            If the file is not a baseline, is damaged, or has a later format version.
        """
        with add_error_context(Path(path)):
            try:
                fields = json.loads(read_text(path))
            except json.JSONDecodeError, RecursionError:
                fields = None
            if not isinstance(fields, dict) or fields.get("format") != "evrig-baseline":
                raise InputError("is not a baseline file, or is damaged")
            if (found := fields.get("version")) != FORMAT_VERSION:
                raise InputError(
                    f"has the format version {found!r}, but this evrig reads {FORMAT_VERSION}"
                )
            return validate_config(cls, fields)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the baseline as JSON.

        Parameters
        ----------
        path : path-like
        overwrite : bool

        Raises
        ------
        InputError
            If `path` exists and `overwrite` is false.
        """
        with write_atomically(path, overwrite=overwrite) as temporary_path:
            temporary_path.write_text(json.dumps(self.model_dump(mode="json"), indent=1) + "\n")

    def create_monitor(
        self, nameplate: Nameplate, *, memory_s: float | None = None, load: float | None = None
    ) -> BaselineMonitor:
        """Create a streaming diagnosis, with `feed(block)` and `verdict()`.

        Parameters
        ----------
        nameplate, memory_s, load
            As for `BaselineMonitor`.

        Returns
        -------
        BaselineMonitor
        """
        return BaselineMonitor(nameplate, self, memory_s=memory_s, load=load)

    def diagnose(self, signal: Signal, *, load: float | None = None) -> Verdict:
        """Apply the default diagnosis, and compare the indicators with the limits.

        Parameters
        ----------
        signal : Recording, Source or path-like
        load : float, optional
            The load, if the baseline depends on it and no channel gives it.

        Returns
        -------
        Verdict
            With the fault `anomaly` if a limit is exceeded and no part is identified.
            ``details["limits"]`` has each indicator's value, limits and unit.

        Raises
        ------
        InputError
            If the file cannot be read, or lacks a channel that the nameplate names.
        """
        with open_blocks(signal) as (nameplate, blocks):
            monitor = self.create_monitor(nameplate, load=load)
            for block in blocks:
                monitor.feed(block)
            return monitor.verdict()


def _open_signal(
    item: Recording | PathLike | SignalFactory,
) -> AbstractContextManager[Recording | Source]:
    if isinstance(item, Recording):
        return nullcontext(item)
    return item() if callable(item) else stream(item)


def _inspect_signals(
    items: Sequence[Recording | PathLike | SignalFactory], names: Sequence[str]
) -> tuple[Nameplate, float]:
    """Check the labels and machines; return the first nameplate and the window length [s]."""
    nameplates, window_s, shortest_s = [], NOMINAL_WINDOW_S, math.inf
    for item, name in zip(items, names, strict=True):
        with add_error_context(Path(name)), _open_signal(item) as signal:
            head = signal if isinstance(signal, Recording) else signal.read(SEGMENT_S)
            nameplates.append(signal.nameplate)
            if head.truth and head.truth.label != HEALTHY:
                raise InputError(f"a baseline needs healthy recordings, got {head.truth.label!r}")
            if (machine := signal.nameplate.machine) != (first := nameplates[0].machine):
                raise InputError(f"the machine is {machine}, but {first} in {names[0]}")
            if not head.seconds > 0:
                raise InputError("has no duration; specify rate_hz", parameters=["rate_hz"])
        shortest_s = min(shortest_s, head.seconds)
        window_s = max(window_s, 60 * MIN_REVOLUTION_COUNT / (head.nameplate.rpm or math.inf))
    return nameplates[0], min(window_s, shortest_s, SEGMENT_S)
