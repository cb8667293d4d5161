"""The verdict that a timeline sees, at times that depend only on the signal."""

from diagnosis.monitor import MONITORS, MachineMonitor, monitor_for
from diagnosis.verdict import Verdict
from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from scenarios.definition.run import Run
from scenarios.methods import INITIAL_VERDICT, TrainedMethod


class LiveDiagnosis:
    """A monitor and its latest verdict. Without `method`, the default starts on first use."""

    def __init__(self, run: Run, nameplate: Nameplate, method: TrainedMethod | None) -> None:
        self._run, self._nameplate = run, nameplate
        self.monitor = method.create_monitor(nameplate, self._memory_s) if method else None
        self.verdict, self._updated_s = INITIAL_VERDICT, 0.0

    @property
    def _memory_s(self) -> float:
        return (
            self._run.memory_s or MONITORS.get(self._run.machine, MachineMonitor).SESSION_MEMORY_S
        )

    def request_verdict(self) -> Verdict:
        """Return the latest verdict, and start the default monitor if none is running."""
        self.monitor = self.monitor or monitor_for(self._nameplate, memory_s=self._memory_s)
        return self.verdict

    def feed_block(
        self, block: Recording, now_s: float, *, is_awaited: bool, can_skip: bool
    ) -> None:
        """Process `block`, and update the verdict.

        Unless `is_awaited`, the default diagnosis keeps to its interval, or pauses if `can_skip`.
        """
        if (monitor := self.monitor) is None:
            return
        monitor.feed(block)
        if isinstance(monitor, MachineMonitor) and not is_awaited:
            rate_hz = sum(channel.rate_hz or 0 for channel in block.sampled_channels.values())
            due_s = self._updated_s + monitor.get_update_interval_s(rate_hz)
            if can_skip or now_s < due_s - TIME_TOLERANCE_S:
                return
        self.verdict, self._updated_s = monitor.verdict(), now_s
