"""A virtual Keysight DSO-X 2024A."""

import numpy as np

from hil.virtual.instrument import Setting, register_header
from hil.virtual.scope import DELAY_S, MAX_RECORD_S, SCOPE_SETTINGS, SOURCES, VirtualScope
from hil.virtual.syntax import Boolean, Enumeration, Number, encode_block
from hil.virtual.wiring import Wiring

DIVISIONS = 10
MEMORY_POINTS = 1_000_000
MEASUREMENT_POINTS = 62_500
CODES_PER_DIVISION = 25
RANGE_S = Number(2e-8, MAX_RECORD_S, "+.9E")
RUNNING = 8


class VirtualInfiniiVision(VirtualScope):
    """Converts to 8 bits, of which code 0 means no data, and 1 and 255 mean clipped."""

    DRIVER = "infiniivision"
    IDENTITY = "AGILENT TECHNOLOGIES,{},MY00000000,virtual"
    SETTINGS = SCOPE_SETTINGS | frozendict(
        screen_s=Setting("TIMebase[:MAIN]:RANGe", RANGE_S, 1e-3),
        delay_s=Setting("TIMebase:POSition", DELAY_S, 0.0),
        averages=Setting("ACQuire:COUNt", Number(2, 65_536, "+d"), 8),
        reference=Setting("TIMebase:REFerence", Enumeration("CENTer"), "CENT"),
        sampling=Setting("ACQuire:MODE", Enumeration("RTIMe"), "RTIM"),
        format=Setting("WAVeform:FORMat", Enumeration("BYTE", "WORD", "ASCii"), "BYTE"),
        unsigned=Setting("WAVeform:UNSigned", Boolean(), True),
        order=Setting("WAVeform:BYTeorder", Enumeration("LSBFirst", "MSBFirst"), "MSBF"),
        mode=Setting("WAVeform:POINts:MODE", Enumeration("NORMal", "MAXimum", "RAW"), "NORM"),
        points=Setting("WAVeform:POINts", Number(100, 8_000_000, "+d"), 1000),
    )

    def __init__(self, wiring: Wiring, *, fast: bool) -> None:
        super().__init__(wiring, fast=fast, model="DSO-X 2024A")
        self._armed_event = False

    @property
    def screen_s(self) -> float:
        return float(self.state["screen_s"])

    @register_header("TIMebase[:MAIN]:SCALe")
    def set_time_scale(self, seconds: str) -> None:
        per_division = Number(RANGE_S.low / DIVISIONS, RANGE_S.high / DIVISIONS)
        self.state["screen_s"] = DIVISIONS * per_division.parse_value(seconds)

    @register_header("TIMebase[:MAIN]:SCALe?")
    def get_time_scale(self) -> str:
        return RANGE_S.format_value(self.screen_s / DIVISIONS)

    def start_single(self) -> None:
        super().start_single()
        self._armed_event = True

    @register_header("DIGitize")
    def digitise_channels(self, *sources: str) -> None:
        if selected := {int(SOURCES.parse_value(source)[-1]) for source in sources}:
            self.state |= {("displayed", number): number in selected for number in range(1, 5)}
        self.acquire_record()

    @register_header("*TRG", "TRIGger:FORCe")
    def force_trigger(self) -> None:
        self.trigger_now()

    @register_header("AER?")
    def pop_armed_event(self) -> str:
        armed, self._armed_event = self._armed_event, False
        return f"{armed:+d}"

    @register_header("OPERegister:CONDition?")
    def get_condition(self) -> str:
        self.update_acquisition()
        if self.state["sweep"] == "AUTO":
            self.trigger_now()
        return f"{RUNNING * (self.phase != 'stopped'):+d}"

    @property
    def _memory_points(self) -> int:
        displayed = [self.state["displayed", number] for number in range(1, 5)]
        return MEMORY_POINTS // (2 if all(displayed[:2]) or all(displayed[2:]) else 1)

    @property
    def _points(self) -> int:
        is_full_memory = self.state["mode"] != "NORM" and self.phase == "stopped"
        return int(
            min(self.state["points"], self._memory_points if is_full_memory else MEASUREMENT_POINTS)
        )

    @register_header("WAVeform:POINts?")
    def get_points(self) -> str:
        return f"{self._points:+d}"

    @register_header("ACQuire:SRATe?")
    def get_rate(self) -> str:
        return f"{self._memory_points / self.screen_s:+.8E}"

    @property
    def _code_v(self) -> float:
        return float(self.state["volts_per_division", self.source]) / CODES_PER_DIVISION

    @register_header("WAVeform:XINCrement?")
    def get_x_step(self) -> str:
        return f"{self.screen_s / self._points:+.8E}"

    @register_header("WAVeform:XORigin?")
    def get_x_origin(self) -> str:
        return f"{-self.lead_s:+.8E}"

    @register_header("WAVeform:XREFerence?")
    def get_x_reference(self) -> str:
        return "+0"

    @register_header("WAVeform:YINCrement?")
    def get_y_step(self) -> str:
        return f"{self._code_v / (1 if self.state['format'] == 'BYTE' else 256):+.8E}"

    @register_header("WAVeform:YORigin?")
    def get_y_origin(self) -> str:
        return f"{self.state['offset_v', self.source]:+.8E}"

    @register_header("WAVeform:YREFerence?")
    def get_y_reference(self) -> str:
        return f"{(128 if self.state['format'] == 'BYTE' else 32768) * self.state['unsigned']:+d}"

    @register_header("WAVeform:PREamble?")
    def get_preamble(self) -> str:
        data_format = {"BYTE": 0, "WORD": 1, "ASC": 4}[self.state["format"]]
        return (
            f"{data_format:+d},+0,{self.get_points()},+1,{self.get_x_step()},{self.get_x_origin()},+0,"
            f"{self.get_y_step()},{self.get_y_origin()},{self.get_y_reference()}"
        )

    @register_header("WAVeform:DATA?")
    def read_data(self) -> bytes:
        offset_v, data_format = self.state["offset_v", self.source], self.state["format"]
        volts = self.get_trace(self._points)
        codes = np.clip(np.rint((volts - offset_v) / self._code_v), -127, 127).astype(np.int32)
        codes[self.count_valid_points(volts.size) :] = -128
        if data_format == "ASC":
            volts = np.where(codes == -128, 9.9e37, codes * self._code_v + offset_v)
            return encode_block(",".join(f"{v: .5e}" for v in volts).encode(), 8)
        codes += 128 * self.state["unsigned"]
        if data_format == "BYTE":
            return encode_block(codes.astype("u1").tobytes(), 8)
        return encode_block(
            (codes << 8).astype("<u2" if self.state["order"] == "LSBF" else ">u2").tobytes(), 8
        )
