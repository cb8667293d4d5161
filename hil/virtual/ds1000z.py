"""A virtual Rigol DS1054Z."""

from typing import Any

import numpy as np

from hil.preferred_numbers import round_up_to_125_series
from hil.virtual.instrument import Response, Setting, register_header
from hil.virtual.scope import DELAY_S, MAX_RECORD_S, SCOPE_SETTINGS, VirtualScope
from hil.virtual.syntax import Enumeration, Number, ScpiError, encode_block
from hil.virtual.wiring import Wiring

DIVISIONS = 12
SCREEN_POINTS = 1200
CODES_PER_DIVISION = 25
MIDDLE_CODE = 127
DEPTHS = (12_000, 120_000, 1_200_000, 12_000_000, 24_000_000)
POINTS_PER_READ = frozendict(BYTE=250_000, WORD=125_000, ASC=15_625)


class VirtualDS1000Z(VirtualScope):
    """`counts_screen_in_raw` copies firmware 00.04.02.SP4, whose preamble always says 1200 points.

    `stale_polls` is how many status queries after `:SING` still get the old STOP.
    """

    DRIVER = "ds1000z"
    IDENTITY = "RIGOL TECHNOLOGIES,{},DS1ZA000000000,virtual"
    NO_ERROR = '0,"No error"'
    SETTINGS = SCOPE_SETTINGS | frozendict(
        seconds_per_division=Setting(
            "TIMebase[:MAIN]:SCALe", Number(5e-9, MAX_RECORD_S / DIVISIONS, ".7e"), 1e-3
        ),
        delay_s=Setting("TIMebase[:MAIN]:OFFSet", DELAY_S, 0.0),
        math=Setting("MATH:DISPlay", Enumeration("0", "OFF"), "0"),
        mode=Setting("WAVeform:MODE", Enumeration("NORMal", "MAXimum", "RAW"), "NORM"),
        format=Setting("WAVeform:FORMat", Enumeration("BYTE", "WORD", "ASCii"), "BYTE"),
        first=Setting("WAVeform:STARt", Number(1, DEPTHS[-1], "d"), 1),
        last=Setting("WAVeform:STOP", Number(1, DEPTHS[-1], "d"), SCREEN_POINTS),
    )

    def __init__(self, wiring: Wiring, *, fast: bool) -> None:
        super().__init__(wiring, fast=fast, model="DS1054Z")
        self.counts_screen_in_raw = False
        self.stale_polls = self._stale_count = 0
        self._has_reported_wait = False  # WAIT is seen at least once, however early the trigger

    def reset_state(self) -> None:
        super().reset_state()
        self._depth: int | None = None  # as with one channel; None is AUTO

    def store_setting(self, key: Any, value: Any) -> Response:
        return super().store_setting(
            key, round_up_to_125_series(value) if key == "seconds_per_division" else value
        )

    @property
    def screen_s(self) -> float:
        return DIVISIONS * float(self.state["seconds_per_division"])

    @property
    def _memory_divisor(self) -> int:
        displayed = sum(self.state["displayed", number] for number in range(1, 5))
        return 4 if displayed > 2 else max(displayed, 1)

    @property
    def _memory_points(self) -> int:
        return min(self._depth or DEPTHS[1], round(1e9 * self.screen_s)) // self._memory_divisor

    @property
    def _is_raw(self) -> bool:
        return bool(
            self.state["mode"] == "RAW" or (self.state["mode"], self.phase) == ("MAX", "stopped")
        )

    @property
    def _points(self) -> int:
        return self._memory_points if self._is_raw else SCREEN_POINTS

    @register_header("ACQuire:MDEPth")
    def set_depth(self, depth: str) -> None:
        points = (
            None
            if depth.upper() == "AUTO"
            else Number(1, 1e9, "d").parse_value(depth) * self._memory_divisor
        )
        if points not in (None, *DEPTHS):
            raise ScpiError(-222)
        if self.phase == "stopped":
            raise ScpiError(-221)
        self._depth = points

    @register_header("ACQuire:MDEPth?")
    def get_depth(self) -> str:
        return str(self._depth // self._memory_divisor) if self._depth else "AUTO"

    @register_header("ACQuire:SRATe?")
    def get_rate(self) -> str:
        return f"{self._memory_points / self.screen_s:.6e}"

    def start_single(self) -> None:
        super().start_single()
        self._stale_count, self._has_reported_wait = self.stale_polls, False

    @register_header("TFORce")
    def force_trigger(self) -> None:
        self.trigger_now()

    @register_header("TRIGger:STATus?")
    def get_status(self) -> str:
        if self._stale_count:
            self._stale_count -= 1
            return "STOP"
        if self.phase != "armed" or self._has_reported_wait:
            self.update_acquisition()
        self._has_reported_wait = True
        running_status = "AUTO" if self.state["sweep"] == "AUTO" else "TD"
        return {"running": running_status, "armed": "WAIT", "triggered": "TD", "stopped": "STOP"}[
            self.phase
        ]

    @property
    def _step_v(self) -> float:
        return float(self.state["volts_per_division", self.source]) / CODES_PER_DIVISION

    @property
    def _origin(self) -> int:
        return round(float(self.state["offset_v", self.source]) / self._step_v)

    @register_header("WAVeform:POINts?")
    def get_points(self) -> str:
        return str(SCREEN_POINTS if self.counts_screen_in_raw else self._points)

    @register_header("WAVeform:XINCrement?")
    def get_x_step(self) -> str:
        return f"{self.screen_s / self._points:.6e}"

    @register_header("WAVeform:XORigin?")
    def get_x_origin(self) -> str:
        return f"{-self.lead_s:.6e}"

    @register_header("WAVeform:XREFerence?")
    def get_x_reference(self) -> str:
        return "0"

    @register_header("WAVeform:YINCrement?")
    def get_y_step(self) -> str:
        return f"{self._step_v:.6e}"

    @register_header("WAVeform:YORigin?")
    def get_y_origin(self) -> str:
        return str(self._origin)

    @register_header("WAVeform:YREFerence?")
    def get_y_reference(self) -> str:
        return str(MIDDLE_CODE)

    @register_header("WAVeform:PREamble?")
    def get_preamble(self) -> str:
        data_format = list(POINTS_PER_READ).index(self.state["format"])
        mode = ("NORM", "MAX", "RAW").index(self.state["mode"])
        return (
            f"{data_format},{mode},{self.get_points()},1,{self.get_x_step()},{self.get_x_origin()},0,"
            f"{self.get_y_step()},{self.get_y_origin()},{MIDDLE_CODE}"
        )

    @register_header("WAVeform:DATA?")
    def read_data(self) -> bytes:
        first, last, data_format = (
            self.state["first"],
            min(self.state["last"], self._points),
            self.state["format"],
        )
        try:
            if self._is_raw and self.phase != "stopped":
                raise ScpiError(-221)
            if not 0 <= last - first < POINTS_PER_READ[data_format]:
                raise ScpiError(-222)
            volts = self.get_trace(self._points)[first - 1 : last]
        except ScpiError as error:  # this model responds to an invalid request with an empty block
            self.queue_error(error)
            return encode_block(b"", 9)
        zero = self._origin + MIDDLE_CODE
        codes = np.clip(np.rint(volts / self._step_v) + zero, 0, 255)
        if data_format == "ASC":
            return encode_block(
                ",".join(f"{v:.6e}" for v in (codes - zero) * self._step_v).encode(), 9
            )
        return encode_block(codes.astype("u1" if data_format == "BYTE" else "<u2").tobytes(), 9)
