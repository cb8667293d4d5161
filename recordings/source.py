"""Source and Bench: the interfaces of simulators, instruments and files."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, Self

from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.nameplate import Nameplate
from recordings.recording import Recording, select_intervals

type FaultSpec = Mapping[str, Any]  # as in a scenario file: {"kind": "misfire", "cylinder": 2}

SEGMENT_S = 10.0  # for which a Replay preselects the marks and fault spans


class Source(ABC):
    """A signal that is read block by block, inside a `with` statement.

    Attributes
    ----------
    nameplate : Nameplate
        Description of the machine that produces the signal.
    """

    nameplate: Nameplate = Nameplate()

    @abstractmethod
    def read(self, seconds: float) -> Recording:
        """Read the next block.

        Parameters
        ----------
        seconds : float
            Duration to read [s].

        Returns
        -------
        Recording
            Shorter than `seconds` at the end of the signal, and of zero duration after it.
        """

    def close(self) -> None:  # noqa: B027 - most sources have no resources
        """Release the resources of the source."""

    def blocks(self, block_s: float, seconds: float = math.inf) -> Iterator[Recording]:
        """Read consecutive blocks.

        Parameters
        ----------
        block_s : float
            Duration of each block [s]; the last may be shorter.
        seconds : float, optional
            Total duration [s]. By default, up to the end of the signal.

        Yields
        ------
        Recording
        """
        block_count = 0
        while (remaining_s := seconds - block_count * block_s) > TIME_TOLERANCE_S:
            block = self.read(min(block_s, remaining_s))
            if block.seconds <= 0:
                return
            block_count += 1
            yield block

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Capabilities(NamedTuple):
    """What a Bench can be commanded to do.

    Parameters
    ----------
    setpoint_ranges : mapping of str to (float, float)
        The lowest and highest value of each set-point.
    switchable_faults : sequence of dict
        The faults that a relay can cause on a real rig, such as an injector cut.
    """

    setpoint_ranges: Mapping[str, tuple[float, float]] = frozendict()
    switchable_faults: Sequence[FaultSpec] = ()


class Bench(Source):
    """A Source that also accepts set-points and faults. `close` puts it in its safe state.

    Commands act from the end of the last `read`. Before the first, they set the initial state.

    Attributes
    ----------
    command_time_s : float or None
        The signal time at which the last command took effect [s], on a bench that runs in real time
        and so ahead of `read`; inf if its signal had ended. None if commands act from the end of
        the last `read`.
    """

    command_time_s: float | None = None

    @property
    def backlog_s(self) -> float:
        """The signal that real time has produced beyond the end of the last `read` [s]."""
        return 0.0

    def is_mounted(self, fault: FaultSpec) -> bool:
        """Return whether `fault` is built into the machine, so that no command affects it."""
        return False

    @property
    def capabilities(self) -> Capabilities:
        """The set-points and switchable faults of this bench. By default none is declared."""
        return Capabilities()

    @abstractmethod
    def check(self, setpoints: Mapping[str, float], faults: Sequence[FaultSpec] = ()) -> None:
        """Validate commands without enabling any output.

        Parameters
        ----------
        setpoints : mapping of str to float
            Values by set-point name, such as `rpm`.
        faults : sequence of mapping, optional
            Faults as in a scenario file.

        Raises
        ------
        InputError
            If the bench does not support a set-point, its value or a fault.
        """

    @abstractmethod
    def set(self, *, ramp_s: float = 0.0, **setpoints: float) -> None:
        """Change set-points.

        Parameters
        ----------
        ramp_s : float, optional
            Duration of the linear ramp to the new values [s].
        **setpoints : float
            New values by set-point name, such as `rpm`.
        """

    @abstractmethod
    def inject(self, fault: FaultSpec) -> None:
        """Start a fault.

        Parameters
        ----------
        fault : mapping
            As in a scenario file, such as `{"kind": "misfire", "cylinder": 2}`.
        """

    @abstractmethod
    def clear(self) -> None:
        """End every injected fault."""


class Replay(Source):
    """A recording as a Source.

    Parameters
    ----------
    recording : Recording
        The blocks share memory with it.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.nameplate = recording.nameplate
        self._span_s = recording.start_s, recording.stop_s
        self._position_s = Fraction(float(recording.start_s))  # a sum of floats would drift
        self._segment, self._segment_stop_s = recording, -math.inf

    def read(self, seconds: float) -> Recording:
        """Return the next `seconds` [s] of the recording."""
        start_s, stop_s = self._advance_position(seconds)
        if stop_s > self._segment_stop_s:
            # An hour of misfires has 100,000 fault spans, too many to search for each block.
            self._segment_stop_s = stop_s + SEGMENT_S
            marks, truth = select_intervals(self.recording, start_s, self._segment_stop_s)
            self._segment = replace(self.recording, marks=marks, truth=truth, span_s=self._span_s)
        return self._segment.between(start_s, stop_s)

    def _advance_position(self, seconds: float) -> tuple[float, float]:
        """Return the limits [s] of the next block. The last one absorbs any rounding error."""
        start_s, end_s = float(self._position_s), float(self._span_s[1])
        if seconds > 0 and start_s + seconds >= end_s - TIME_TOLERANCE_S:
            self._position_s = Fraction(end_s)
        else:
            self._position_s += Fraction(float(seconds))
        return start_s, float(self._position_s)
