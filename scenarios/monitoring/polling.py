"""The schedule on which a streaming diagnosis is asked for its verdict."""

from diagnosis.monitor import MONITORS, MachineMonitor, Monitor
from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from scenarios.methods import INITIAL_VERDICT


def get_default_memory_s(nameplate: Nameplate) -> float:
    """Return the `memory_s` of a session on this machine [s]."""
    return MONITORS.get(nameplate.machine or "", MachineMonitor).SESSION_MEMORY_S


class PolledMonitor:
    """A monitor and its latest `verdict`, which is updated at the same times as in a session."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self.verdict = monitor, INITIAL_VERDICT
        self._unreported_s = 0.0

    def feed_block(self, block: Recording, min_interval_s: float = 0.0) -> None:
        """Process `block`; update the verdict after its own interval and `min_interval_s` [s]."""
        self._monitor.feed(block)
        self._unreported_s += block.seconds
        if isinstance(self._monitor, MachineMonitor):
            rate_hz = sum(getattr(each, "rate_hz", 0) or 0 for each in block.channels.values())
            min_interval_s = max(min_interval_s, self._monitor.get_update_interval_s(rate_hz))
        if self._unreported_s >= min_interval_s - TIME_TOLERANCE_S:
            self.update_verdict()

    def update_verdict(self) -> None:
        """Request the verdict now, if any signal has been fed since the last one."""
        if self._unreported_s:
            self.verdict, self._unreported_s = self._monitor.verdict(), 0.0
