"""What the virtual oscilloscopes share: four inputs, an edge trigger and one record."""

import time
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from evrig_core.arrays import Float64Array
from hil.preferred_numbers import round_up_to_125_series
from hil.virtual.instrument import Setting, VirtualInstrument, register_header
from hil.virtual.syntax import Boolean, Enumeration, Number, ScpiError
from hil.virtual.wiring import Wiring

SEARCH_S = 0.25
MAX_RECORD_S = 120.0  # the Source must fit in memory for this long

DELAY_S = Number(-MAX_RECORD_S, MAX_RECORD_S)
SOURCES = Enumeration(*(f"CHANnel{number}" for number in range(1, 5)))

SCOPE_SETTINGS = frozendict(
    displayed=Setting("CHANnel#:DISPlay", Boolean(), False),
    probe=Setting("CHANnel#:PROBe", Number(0.01, 1000), 1.0),
    volts_per_division=Setting("CHANnel#:SCALe", Number(1e-3, 10), 1.0),
    offset_v=Setting("CHANnel#:OFFSet", Number(-100, 100), 0.0),
    coupling=Setting("CHANnel#:COUPling", Enumeration("DC", "AC"), "DC"),
    unit=Setting("CHANnel#:UNITs", Enumeration("VOLTage", "AMPere"), "VOLT"),
    inverted=Setting("CHANnel#:INVert", Boolean(), False),
    time_mode=Setting("TIMebase:MODE", Enumeration("MAIN", "ROLL", "XY"), "MAIN"),
    acquisition=Setting("ACQuire:TYPE", Enumeration("NORMal", "HRESolution", "AVERage"), "NORM"),
    trigger_mode=Setting("TRIGger:MODE", Enumeration("EDGE", "PATTern"), "EDGE"),
    sweep=Setting("TRIGger:SWEep", Enumeration("AUTO", "NORMal"), "AUTO"),
    trigger_source=Setting("TRIGger[:EDGe]:SOURce", SOURCES, "CHAN1"),
    slope=Setting("TRIGger[:EDGe]:SLOPe", Enumeration("POSitive", "NEGative"), "POS"),
    level_v=Setting("TRIGger[:EDGe]:LEVel", Number(-100, 100), 0.0),
    source=Setting("WAVeform:SOURce", SOURCES, "CHAN1"),
)


class VirtualScope(VirtualInstrument, ABC):
    """A record spans the screen, with the trigger in its middle unless it is delayed.

    A free-running scope takes its record when it is stopped or read. The Source does not advance
    between records, so an idle scope does not consume a file.
    """

    CHANNELS = 4

    def __init__(self, wiring: Wiring, *, fast: bool, model: str) -> None:
        self.wiring, self.fast = wiring, fast
        self._record_at_s: float | None = None
        self._recorded_until_s = 0.0
        self._trace: tuple[object, Float64Array] = (None, np.empty(0))
        super().__init__(model)
        self.autoscale_inputs()  # as if inherited from a previous user

    def describe_instrument(self, host: str, port: int) -> dict[str, Any]:
        return super().describe_instrument(host, port) | {"rate_hz": self.wiring.rate_hz}

    def describe_input(self, number: int) -> dict[str, Any]:
        range_v = 4 * self.state["volts_per_division", number]
        return {"input": number, "range_v": range_v, **self.wiring.describe_sensitivity(number)}

    @register_header("AUToscale")
    def autoscale_inputs(self) -> None:
        for number, wire in enumerate(self.wiring.wires, 1):
            self.state["offset_v", number] = 0.0
            self.state["displayed", number] = True
            self.state["volts_per_division", number] = max(
                round_up_to_125_series(wire.peak_v / 3.5), 1e-3
            )

    @property
    @abstractmethod
    def screen_s(self) -> float:
        """The time across the screen."""

    @property
    def lead_s(self) -> float:
        """The time from the start of a record to its trigger."""
        return self.screen_s / 2 - float(self.state["delay_s"])

    @register_header("CHANnel#:RANGe")
    def set_range(self, number: int, volts: str) -> None:
        self.state["volts_per_division", number] = Number(8e-3, 80).parse_value(volts) / 8

    @register_header("CHANnel#:RANGe?")
    def get_range(self, number: int) -> str:
        return f"{8 * self.state['volts_per_division', number]:+.6E}"

    def reset_state(self) -> None:
        super().reset_state()
        self.state["displayed", 1] = True
        self.run_continuously()

    @register_header("RUN")
    def run_continuously(self) -> None:
        self.phase = "running"

    @register_header("STOP")
    def stop_acquisition(self) -> None:
        if self.phase == "running" or self._record_at_s is None:
            self._discard_record()
            self._record_at_s = self.wiring.now_s
        self.phase = "stopped"

    @register_header("SINGle")
    def start_single(self) -> None:
        self._arm_trigger()

    def _discard_record(self) -> None:
        self._advance_to(max(self.wiring.now_s, self._recorded_until_s))
        self._record_at_s = None

    def _arm_trigger(self) -> None:
        if self.state["time_mode"] != "MAIN":
            raise ScpiError(-221)
        self._discard_record()
        self.phase = "armed"
        self._first_s, self._armed_at = self.wiring.now_s, time.monotonic()
        if not self.wiring.count_available(self._first_s, 1, self.wiring.rate_hz):
            self.queue_error(self.wiring.end_error)

    def _advance_to(self, time_s: float) -> None:
        self.wiring.advance_time(time_s, min(self.wiring.rate_hz, 100 / self.screen_s))

    def trigger_now(self) -> None:
        if self.phase == "armed":
            self._start_record(self.wiring.now_s)

    def acquire_record(self) -> None:
        """Take one record now, and delay later responses until it is complete."""
        self._arm_trigger()
        if self.state["sweep"] == "AUTO":
            self.trigger_now()
        for _ in range(round(MAX_RECORD_S / SEARCH_S)):
            if self.phase != "armed":
                break
            self._search_trigger(self.wiring.now_s + SEARCH_S)
        if self.phase == "triggered":
            self.phase, self.busy_until = "stopped", self._complete_at

    def _start_record(self, start_s: float) -> None:
        self._record_at_s, self._recorded_until_s = start_s, start_s + self.screen_s
        self.phase = "triggered"
        duration_s = 0.0 if self.fast else start_s + self.screen_s - self._first_s
        self._complete_at = self._armed_at + duration_s

    def update_acquisition(self) -> None:
        """Search for the trigger if armed, or complete the record if triggered."""
        if self.phase == "triggered" and time.monotonic() >= self._complete_at:
            self.phase = "stopped"
        elif self.phase == "armed":
            present_s = self._first_s + time.monotonic() - self._armed_at - max(self.lead_s, 0)
            step_s = self.wiring.now_s + SEARCH_S
            self._search_trigger(step_s if self.fast else min(present_s, step_s + 4 * SEARCH_S))

    def _search_trigger(self, until_s: float) -> None:
        """Look for a trigger that starts a record between the wiring's now and `until_s`."""
        rate_hz, start_s = self.wiring.rate_hz, self.wiring.now_s
        if (count := int((until_s - start_s) * rate_hz)) < 1:
            return
        search_start_s = start_s + max(self.lead_s, 0)
        if not self.wiring.count_available(search_start_s, 1, rate_hz):
            self.queue_error(self.wiring.end_error)
            self.phase = "stopped"
            return
        volts = self.wiring.sample_input(
            int(self.state["trigger_source"][-1]), search_start_s, count + 1, rate_hz
        )
        above = (volts - self.state["level_v"]) * (1 if self.state["slope"] == "POS" else -1)
        crossings = np.flatnonzero((above[:-1] < 0) & (above[1:] >= 0))
        if crossings.size and self.state["trigger_mode"] == "EDGE":
            before, after = above[crossings[0] : crossings[0] + 2]
            trigger_s = search_start_s + (crossings[0] + before / (before - after)) / rate_hz
            self._start_record(trigger_s - self.lead_s)
        else:
            self._advance_to(start_s + count / rate_hz)

    @property
    def source(self) -> int:
        return int(self.state["source"][-1])

    def get_trace(self, points: int) -> Float64Array:
        """Return the record of the waveform source in volts, at `points` uniform times."""
        if self.phase == "running":
            self.stop_acquisition()
            self.run_continuously()
        self.update_acquisition()
        unfinished = self.phase in ("armed", "triggered")
        if self._record_at_s is None or unfinished or not self.state["displayed", self.source]:
            raise ScpiError(-230)
        cache_key = (self.source, self._record_at_s, points, points / self.screen_s)
        if self._trace[0] != cache_key:  # a long record is read in parts
            if not self.wiring.count_available(*cache_key[1:]):
                raise self.wiring.end_error
            self._trace = (cache_key, self.wiring.sample_input(*cache_key))
        volts = self._trace[1]
        self._recorded_until_s = self._record_at_s + self.screen_s
        if self.state["coupling", self.source] == "AC":
            volts = volts - volts.mean()
        return -volts if self.state["inverted", self.source] else volts

    def count_valid_points(self, points: int) -> int:
        """Return how many of a trace's `points` came before the Source ended."""
        return self.wiring.count_available(self._record_at_s or 0.0, points, points / self.screen_s)
