"""The SimPy environment of a timeline, which detects unfinished processes and unused events."""

from typing import Any

import simpy
from simpy.events import ProcessGenerator


class TimelineEnvironment(simpy.Environment):
    """An environment that tracks its processes and the events that they yield.

    `unyielded_events` has a description of each event given to `require_yield` and not yet yielded.
    """

    def __init__(self) -> None:
        super().__init__()
        self.unyielded_events: dict[simpy.Event, str] = {}
        self._processes: list[simpy.Process] = []

    def process(self, generator: ProcessGenerator) -> simpy.Process:
        process = self.start_background_process(generator)
        self._processes = [*(other for other in self._processes if other.is_alive), process]
        return process

    def start_background_process(self, generator: ProcessGenerator) -> simpy.Process:
        if not hasattr(generator, "throw"):
            raise ValueError(f"{generator!r:.60} is not a generator")
        return simpy.Process(self, _YieldObserver(self, generator))  # type: ignore[arg-type]

    def has_unfinished_process(self) -> bool:
        return any(process.is_alive for process in self._processes)

    def require_yield(self, event: simpy.Event, description: str) -> simpy.Event:
        self.unyielded_events[event] = f"{description} at {self.now:g} s"
        return event

    def mark_yielded(self, event: Any) -> Any:
        """Note that `event` was yielded, with the operands of a condition such as `a | b`."""
        if isinstance(event, simpy.Event):
            self.unyielded_events.pop(event, None)
            for operand in getattr(event, "_events", ()):
                self.mark_yielded(operand)
        return event


class _YieldObserver:
    """A proxy for a generator, which reports what that yields."""

    def __init__(self, env: TimelineEnvironment, generator: ProcessGenerator) -> None:
        self._env, self._generator = env, generator

    def send(self, value: Any) -> Any:
        return self._env.mark_yielded(self._generator.send(value))

    def throw(self, error: BaseException) -> Any:
        return self._env.mark_yielded(self._generator.throw(error))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)
