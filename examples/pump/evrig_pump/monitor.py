"""The pump's default diagnosis."""

import numpy as np
from diagnosis import MachineMonitor, Verdict
from recordings import Nameplate, Recording, join

from evrig_pump.features import extract_windows

MAX_BROADBAND_RATIO = 0.1  # the simulated pump gives 0.003 when healthy and 1.3 with cavitation


class PumpMonitor(MachineMonitor):
    """Reports cavitation if the broadband power is large beside that of the vane-pass tone."""

    SESSION_MEMORY_S = 1.0

    def __init__(self, nameplate: Nameplate, *, memory_s: float | None = None) -> None:
        super().__init__(nameplate, memory_s=memory_s)
        self._blocks: list[Recording] = []

    def feed(self, block: Recording) -> None:
        start_s = block.stop_s - (self.memory_s or np.inf)
        self._blocks = [other for other in [*self._blocks, block] if other.stop_s > start_s]

    def verdict(self) -> Verdict:
        if not self._blocks:
            return Verdict.of("undecided", "no signal yet")
        windows = extract_windows(join(self._blocks).described(self.nameplate))
        if len(windows) <= windows.rejected_count:
            return Verdict.of("undecided", "most windows have no vane-pass tone")
        ratio = 10 ** np.median(windows.inputs["broadband ratio"])
        label = "cavitation" if ratio > MAX_BROADBAND_RATIO else "healthy"
        return Verdict.of(label, f"the broadband power is {ratio:.2g} times the vane-pass power")
