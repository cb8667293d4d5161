"""The continuous diagnosis of one part: its verdict, its recent signal and its totals."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from diagnosis.condition.indicators import Observation, measure_window
from diagnosis.monitor import Monitor
from diagnosis.parts import Part
from diagnosis.verdict import UNDECIDED, Verdict
from evrig_core.errors import InputError
from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.recording import Recording, join
from scenarios.methods import INITIAL_VERDICT
from scenarios.monitoring.polling import PolledMonitor
from scenarios.monitoring.trend import TrendHistory

PASS, IDLE = "no-fault-found", "idle"
NOT_OPERATING, METHOD_FAILED, SIGNAL_LOST = "not_operating", "method_failed", "signal_lost"
RETRY_INTERVAL_S = 1.0  # of signal, before a method that raised an exception starts again


class PartState:
    """One part and its monitor, which starts anew after each interruption.

    Attributes
    ----------
    verdict : Verdict
        The current verdict, with the part's location and the source's channel names.
    blocks : deque of Recording
        The last `history_s` of the part's signal.
    durations_s : dict of str to float
        The signal time with each verdict, and `idle` [s].
    error : InputError or None
        The exception of the method, until it next gives a verdict.
    has_verdict : bool
        Whether the method has ever decided.
    """

    def __init__(self, part: Part, create_monitor: Callable[[], Monitor], history_s: float) -> None:
        self.part, self._create_monitor, self._history_s = part, create_monitor, history_s
        self.verdict = self._local_verdict = INITIAL_VERDICT
        self.blocks, self.trend = deque[Recording](), TrendHistory()
        self.durations_s = dict.fromkeys((PASS, "fault", UNDECIDED, IDLE), 0.0)
        self.error: InputError | None = None
        self._monitor: PolledMonitor | None = None
        self._retry_in_s, self.has_verdict = 0.0, False

    def feed_block(self, block: Recording, *, is_operating: bool, min_interval_s: float) -> None:
        """Process the part's next block, and update `verdict` if that is due."""
        self.blocks.append(block)
        while self.blocks[0].stop_s <= block.stop_s - self._history_s + TIME_TOLERANCE_S:
            self.blocks.popleft()
        self._retry_in_s -= block.seconds
        if not is_operating:
            self._reset_monitor(f"diagnosed only with {self.part.condition}", NOT_OPERATING)
        elif self._retry_in_s < TIME_TOLERANCE_S:
            self._call_monitor(lambda monitor: monitor.feed_block(block, min_interval_s))
        self.durations_s[self.verdict.verdict if is_operating else IDLE] += block.seconds

    def finish_verdict(self) -> None:
        """Include the signal since the last verdict, at the end of the run."""
        if self._monitor:
            self._call_monitor(PolledMonitor.update_verdict)

    def interrupt_signal(self, reason: str) -> None:
        """Discard the recent signal and the verdict, because the instruments are lost."""
        self.blocks = deque()
        self._reset_monitor(reason, "instrument_lost")

    def get_signal(self, seconds: float) -> Recording | None:
        """Return the last `seconds` [s] of the part's signal. Any thread may call this."""
        if not (blocks := self.blocks.copy()):
            return None
        start_s = blocks[-1].stop_s - seconds
        signal = join(block for block in blocks if block.stop_s > start_s + TIME_TOLERANCE_S)
        return signal.between(start_s, signal.stop_s)

    def measure_indicators(self, seconds: float) -> Observation:
        """Return the indicators of the last `seconds` [s], and those of the current verdict."""
        observation = Observation(0.0, 0.0)
        if signal := self.get_signal(seconds):
            with suppress(InputError):  # a user's method may accept channels that have no rate
                observation = measure_window(signal, None, False)
            observation.add_verdict(self._local_verdict, self.part.nameplate)
        return observation

    def _call_monitor(self, function: Callable[[PolledMonitor], None]) -> None:
        try:
            self._monitor = monitor = self._monitor or PolledMonitor(self._create_monitor())
            function(monitor)
        except InputError as error:  # one part's failure must not end the others' monitoring
            self.error, self._retry_in_s = error, RETRY_INTERVAL_S
            self._reset_monitor(str(error), METHOD_FAILED)
            return
        verdict, block = monitor.verdict, self.blocks[-1]
        if verdict is INITIAL_VERDICT and self.error:
            return
        self.error, self.has_verdict = None, self.has_verdict or verdict.verdict != UNDECIDED
        # A verdict from before the gap, or a user's method that ignores gaps, is no current pass.
        if verdict.verdict == PASS and self._has_gap(block):
            reason = "samples are missing"
            verdict = replace(verdict, verdict="undecided", reason=reason, reason_code=SIGNAL_LOST)
        self._set_verdict(verdict)

    def _has_gap(self, block: Recording) -> bool:
        """Return whether `block` has a gap in a channel that the nameplate names, or in any."""
        if not block.marks:
            return False
        nameplate = self.part.nameplate
        names = {*(nameplate.channel or block.channels), *nameplate.channel_keys.values(), None}
        return any(mark.kind == "gap" and mark.channel in names for mark in block.marks)

    def _reset_monitor(self, reason: str, reason_code: str) -> None:
        self._monitor = None
        self._set_verdict(Verdict("undecided", reason=reason, reason_code=reason_code))

    def _set_verdict(self, verdict: Verdict) -> None:
        if verdict is not self._local_verdict:
            self._local_verdict, self.verdict = verdict, self.part.locate_verdict(verdict)
