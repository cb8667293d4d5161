"""The default diagnosis, which needs no training, and the registry `evrig.monitors`."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Protocol

from diagnosis.indicator_set import IndicatorSet
from diagnosis.verdict import Verdict
from evrig_core.errors import InputError, PathLike, add_error_context
from evrig_core.registry import Registry
from recordings.machines import MACHINE_TYPES
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from recordings.source import Source
lazy from recordings.storage import stream

BLOCK_S = 20.0


class Monitor(Protocol):
    """A streaming diagnosis: it takes consecutive blocks, and gives a verdict at any time."""

    def feed(self, block: Recording) -> None:
        """Process the next block of the signal."""

    def verdict(self) -> Verdict:
        """Return the verdict on the blocks fed so far."""


class MachineMonitor(ABC):
    """The default diagnosis of one machine type.

    Register a subclass under the entry-point group `evrig.monitors`, with the machine's name.

    Parameters
    ----------
    nameplate : Nameplate
    memory_s : float, optional
        Length of the sliding analysis window [s]. By default all input is used.

    Attributes
    ----------
    INDICATORS : IndicatorSet
        The condition indicators of this machine type.
    SESSION_MEMORY_S : float
        The `memory_s` of a session that sets none [s].

    Raises
    ------
    InputError
        If `memory_s` is not positive.
    """

    INDICATORS: ClassVar[IndicatorSet] = IndicatorSet()
    SESSION_MEMORY_S: ClassVar[float] = 3.0

    def __init__(self, nameplate: Nameplate, *, memory_s: float | None = None) -> None:
        if memory_s is not None and not memory_s > 0:
            raise InputError(f"memory_s must be above 0 s, got {memory_s}")
        self.nameplate, self.memory_s = nameplate, memory_s

    @abstractmethod
    def feed(self, block: Recording) -> None:
        """Process the next block of the signal."""

    @abstractmethod
    def verdict(self) -> Verdict:
        """Return the verdict on the blocks fed so far."""

    def get_update_interval_s(self, total_rate_hz: float) -> float:
        """Return the least time between live verdicts [s], given all channels' summed rate [Hz]."""
        return 0.0


MONITORS = Registry[type[MachineMonitor]]("evrig.monitors", "monitor")


def monitor_for(
    nameplate: Nameplate, *, memory_s: float | None = None, thresholds: object = None
) -> MachineMonitor:
    """Create the streaming monitor for the machine type of `nameplate`.

    Parameters
    ----------
    nameplate : Nameplate
        Must identify one machine type: `bearing` or `orders` a bearing, `wheel` an engine.
    memory_s : float, optional
        Length of the sliding analysis window [s]. By default all input is used.
    thresholds : object, optional
        Replaces the monitor's default thresholds. Its type depends on the machine.

    Returns
    -------
    MachineMonitor

    Raises
    ------
    InputError
        If `nameplate` does not identify exactly one machine type that has a monitor.
    """
    if (machine := nameplate.machine) is None:
        keys = [*other.nameplate_section.IDENTIFYING_KEYS for other in MACHINE_TYPES.values()]
        raise InputError(
            f"the machine type is unknown: the nameplate must set one of {', '.join(keys)}",
            parameters=[*keys, "nameplate"],
        )
    options: dict[str, Any] = {} if thresholds is None else {"thresholds": thresholds}
    return MONITORS.load(machine)(nameplate, memory_s=memory_s, **options)


def diagnose(signal: Recording | Source | PathLike, *, thresholds: object = None) -> Verdict:
    """Apply the default diagnosis of the machine that the signal's nameplate describes.

    Parameters
    ----------
    signal : Recording, Source or path-like
        A source is read to its end, and a file is streamed. For a file that stores no nameplate
        or rate, pass ``recordings.stream(path, nameplate=..., rate_hz=...)``.
    thresholds : object, optional
        As for `monitor_for`.

    Returns
    -------
    Verdict

    Raises
    ------
    InputError
        If the file cannot be read, or the nameplate does not identify a machine and its channels.
    """
    if isinstance(signal, str | os.PathLike):
        with add_error_context(Path(signal)), stream(signal) as source:
            return diagnose(source, thresholds=thresholds)
    if not isinstance(signal, Recording | Source):
        name = type(signal).__name__
        raise InputError(f"signal must be a Recording, a Source or a path, got {name}")
    monitor = monitor_for(signal.nameplate, thresholds=thresholds)
    for block in [signal] if isinstance(signal, Recording) else signal.blocks(BLOCK_S):
        monitor.feed(block.blind())
    return monitor.verdict()
