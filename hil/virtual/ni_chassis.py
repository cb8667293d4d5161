"""A virtual CompactDAQ chassis with NI-9234 modules, as NI-DAQmx presents it to a client."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hil.devices import FAST_SUFFIX
from hil.virtual.wiring import Wiring

MODULE_COUNT, INPUTS_PER_MODULE = 4, 4
MAX_RATE_HZ, MAX_DIVISOR = 51_200, 31
TIMEBASE_HZ = 256 * MAX_RATE_HZ
RANGE_V, BITS, EXCITATION_A = 5.0, 24, 0.002
ATTENUATION = 0.5  # the wiring spans ±10 V
FILTER_DELAY_SAMPLES = 40
IEPE_BIAS_V, AC_TIME_CONSTANT_S = 12.0, 0.32
IEPE_UNITS = ("m/s²", "g")
MAX_OUTPUT_V = 10.0
TIMEBASE_TERMINAL, TRIGGER_TERMINAL = "/cDAQ1/ai/SampleClockTimebase", "/cDAQ1/ai/StartTrigger"
PHYSICAL_CHANNELS = frozendict(
    ai=r"cDAQ1Mod([1-4])/ai([0-3])",
    ci=r"cDAQ1/_ctr[0-3]",
    ao=r"cDAQ1Mod6/ao[0-3]",
    do=r"cDAQ1Mod7/port0/line[0-7]",
)
EDGE_TERMINAL = r"/cDAQ1Mod5/PFI(\d+)"  # PFI n carries wire n + 1
INVALID_VALUE, INVALID_CHANNEL, UNSUPPORTED, INVALID_TASK = -200077, -200170, -200452, -200088
OVERFLOW, NOT_AVAILABLE, UNPLUGGED, NO_ROUTE = -200279, -200284, -88709, -89125


class DaqmxError(Exception):
    """An error of NI-DAQmx, whose arguments are its code and its text."""


@dataclass
class VirtualTask:
    """`attributes` has the values that a client has set, by (channel or "", attribute number)."""

    channels: list[str] = field(default_factory=list)
    attributes: dict[tuple[str, int], Any] = field(default_factory=dict)
    rate_hz: float = MAX_RATE_HZ
    clock_terminal: str = ""
    is_started: bool = False
    ticks: list[int] = field(default_factory=list)


class VirtualChassis:
    """Samples by the host's clock into a buffer that can overflow, or if `fast`, as it is read.

    `Edges` go to counters. `outputs` has each output's level, and `on_change` follows a change.
    `overloaded` holds the inputs whose overload flag is set.
    """

    def __init__(self, wiring: Wiring, *, fast: bool) -> None:
        self.wiring, self.fast = wiring, fast
        self.on_change: Callable[[], None] = lambda: None
        self.outputs: dict[str, float] = {}
        self.overloaded: set[str] = set()
        self.buffer_samples: int | None = None  # overrides the size that the client sets
        self.product_type = "NI 9234" + (FAST_SUFFIX if fast else " VIRTUAL")
        self.tasks: dict[str, VirtualTask] = {}
        self._running: VirtualTask | None = None
        self._excited_at: dict[str, float] = {}
        self._has_overflowed = False

    def describe_instrument(self, host: str, port: int) -> dict[str, Any]:
        rate_hz = self.coerce_rate(self.wiring.sampled_rate_hz or MAX_RATE_HZ)
        return {"driver": "nidaqmx", "server": f"{host}:{port}", "rate_hz": rate_hz}

    def describe_input(self, number: int) -> dict[str, Any]:
        wires = self.wiring.wires
        if wires[number - 1].width_s:
            counter = sum(bool(wire.width_s) for wire in wires[: number - 1])
            return {"input": f"cDAQ1/_ctr{counter}", "terminal": f"/cDAQ1Mod5/PFI{number - 1}"}
        module, index = divmod(number - 1, INPUTS_PER_MODULE)
        table = self.wiring.describe_sensitivity(number, ATTENUATION)
        is_iepe = table["unit"] in IEPE_UNITS
        return {"input": f"cDAQ1Mod{module + 1}/ai{index}", "iepe": is_iepe, **table}

    def list_enabled_outputs(self) -> list[int]:
        """Return 1 to 4 for the analog outputs that are not at 0 V, and 5 onwards for lines."""
        return sorted(
            int(name[-1]) + (1 if "/ao" in name else 5)
            for name, level in self.outputs.items()
            if level
        )

    @staticmethod
    def coerce_rate(rate_hz: float) -> float:
        return MAX_RATE_HZ / min(max(math.floor(MAX_RATE_HZ / rate_hz + 1e-9), 1), MAX_DIVISOR)

    def add_channel(self, task: VirtualTask, kind: str, name: str, max_v: float = 0.0) -> None:
        if not re.fullmatch(PHYSICAL_CHANNELS[kind], name):
            raise DaqmxError(INVALID_CHANNEL, f"Physical channel {name} does not exist.")
        if max_v > (limit_v := RANGE_V if kind == "ai" else MAX_OUTPUT_V):
            raise DaqmxError(INVALID_VALUE, f"Requested {max_v:g} V; the maximum is {limit_v:g} V.")
        task.channels.append(name)

    def enable_excitation(self, names: list[str]) -> None:
        for name in names:
            self._excited_at.setdefault(name, time.monotonic())

    def start_acquisition(self, task: VirtualTask) -> None:
        if self._has_overflowed and not self.fast:  # the machine kept running
            lost_count = round((time.monotonic() - self._started_at) * task.rate_hz)
            self.wiring.advance_time(self._first_s + lost_count / task.rate_hz, task.rate_hz)
        self._running, self._has_overflowed = task, False
        self._first_s: float = self.wiring.now_s
        self._started_at: float = time.monotonic()
        self._sent_count = 0
        self._filter = np.zeros((len(task.channels), FILTER_DELAY_SAMPLES))

    def stop_task(self, task: VirtualTask) -> None:
        task.is_started, task.ticks = False, []
        if task is self._running:
            self._running = None

    def force_overflow(self) -> None:
        """Overflow now, as if the host had fallen behind."""
        self._has_overflowed = True

    def count_buffered(self, task: VirtualTask, buffer_size: int) -> int:
        if task is not self._running:
            return len(task.ticks)
        count = int((time.monotonic() - self._started_at) * task.rate_hz) - self._sent_count
        self._has_overflowed |= not self.fast and count > (self.buffer_samples or buffer_size)
        return buffer_size if self.fast or self._has_overflowed else count

    def advance_source(self) -> None:
        """Read the Source up to the present, so that a command affects only later samples."""
        if self._running and self._sent_count and not (self.fast or self._has_overflowed):
            self.wiring.read_until(self._first_s + time.monotonic() - self._started_at)

    def read_samples(self, task: VirtualTask, count: int, counters: list[VirtualTask]) -> Any:
        """Return volts of shape (channels, count), and latch the edges of armed `counters`."""
        wiring, rate_hz, start_s = self.wiring, task.rate_hz, self.wiring.now_s
        if task is not self._running:
            raise DaqmxError(NOT_AVAILABLE, "The task is not running.")
        if self._has_overflowed:
            raise DaqmxError(OVERFLOW, "The application is not able to keep up.")
        if wiring.count_available(start_s, count, rate_hz) < count:
            raise DaqmxError(UNPLUGGED, wiring.end_error.text)
        volts = np.empty((len(task.channels), count))
        for row, name in zip(volts, task.channels, strict=True):
            module, index = map(int, re.findall(PHYSICAL_CHANNELS["ai"], name)[0])
            number = INPUTS_PER_MODULE * (module - 1) + index + 1
            row[:] = ATTENUATION * wiring.sample_input(number, start_s, count, rate_hz)
            if name in self._excited_at and not self.fast:  # the bias decays through AC coupling
                age_s = self._started_at - self._excited_at[name] + start_s - self._first_s
                row += IEPE_BIAS_V * np.exp(
                    -(age_s + np.arange(count) / rate_hz) / AC_TIME_CONSTANT_S
                )
        self._sent_count += count
        stop_s = self._first_s + self._sent_count / rate_hz
        for counter in counters:
            number = int(re.findall(EDGE_TERMINAL, counter.clock_terminal)[0]) + 1
            if number <= len(wiring.wires) and wiring.wires[number - 1].width_s:
                edges_s = wiring.get_edges(number, start_s, stop_s) - self._first_s
                counter.ticks += ((edges_s * TIMEBASE_HZ).astype(np.int64) % (1 << 32)).tolist()
        wiring.advance_time(stop_s, rate_hz)
        volts, self._filter = np.hsplit(np.hstack([self._filter, volts]), [count])
        step_v = 2 * RANGE_V / (1 << BITS)
        return np.clip(np.rint(volts / step_v) * step_v, -RANGE_V, RANGE_V - step_v)

    def write_output(self, task: VirtualTask, level: float) -> None:
        self.outputs[task.channels[0]] = level
        self.on_change()
