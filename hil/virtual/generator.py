"""A virtual Keysight 33522B."""

import re
from typing import Any

import numpy as np

from evrig_core.arrays import Float64Array
from hil.virtual.instrument import Response, Setting, VirtualInstrument, register_header
from hil.virtual.syntax import Argument, Boolean, Enumeration, Number, ScpiError, Text
from recordings.channels import Sampled

MEMORY_POINTS = 1_000_000
LIST_POINTS = 65_536
TOP_CODE = 32767
HIGH_Z = 9.9e37
SOURCE_OHM = 50.0
MODULATION_HZ = 100.0
PRECISE = "+.13E"
FUNCTIONS = "SINusoid SQUare TRIangle RAMP PULSe PRBS NOISe ARBitrary DC"
VOLTS = Number(-20, 20, PRECISE)


class VirtualGenerator(VirtualInstrument):
    """Two channels. Levels that do not fit are clamped, with an error, as on the real one."""

    DRIVER = "33500b"
    IDENTITY = "Agilent Technologies,{},MY00000000,virtual"
    CHANNELS = 2
    BLOCK_METHODS = ("upload_codes", "upload_fractions")
    SETTINGS = frozendict(
        on=Setting("OUTPut#[:STATe]", Boolean(), False),
        load_ohm=Setting("OUTPut#:LOAD", Number(1, 10_000, PRECISE, infinity=HIGH_Z), 50.0),
        function=Setting("[SOURce#:]FUNCtion", Enumeration(*FUNCTIONS.split()), "SIN"),
        frequency_hz=Setting("[SOURce#:]FREQuency", Number(1e-6, 30e6, PRECISE), 1e3),
        phase_deg=Setting("[SOURce#:]PHASe", Number(-360, 360, PRECISE), 0.0),
        peak_to_peak_v=Setting("[SOURce#:]VOLTage[:AMPLitude]", Number(1e-3, 1e3, PRECISE), 0.1),
        offset_v=Setting("[SOURce#:]VOLTage:OFFSet", Number(-1e3, 1e3, PRECISE), 0.0),
        unit=Setting("[SOURce#:]VOLTage:UNIT", Enumeration("VPP", "VRMS"), "VPP"),
        polarity=Setting("OUTPut#:POLarity", Enumeration("NORMal", "INVerted"), "NORM"),
        modulation=Setting("[SOURce#:]AM:STATe", Boolean(), False),
        sum=Setting("[SOURce#:]SUM:STATe", Boolean(), False),
        duty=Setting("[SOURce#:]FUNCtion:SQUare:DCYCle", Number(0.01, 99.99, PRECISE), 50.0),
        symmetry=Setting("[SOURce#:]FUNCtion:RAMP:SYMMetry", Number(0, 100, PRECISE), 100.0),
        arb=Setting("[SOURce#:]FUNCtion:ARBitrary", Text(), ""),
        rate_hz=Setting("[SOURce#:]FUNCtion:ARBitrary:SRATe", Number(1e-6, 250e6, PRECISE), 40e3),
        filter=Setting(
            "[SOURce#:]FUNCtion:ARBitrary:FILTer", Enumeration("NORMal", "STEP", "OFF"), "STEP"
        ),
        advance=Setting(
            "[SOURce#:]FUNCtion:ARBitrary:ADVance", Enumeration("TRIGger", "SRATe"), "SRAT"
        ),
        burst=Setting("[SOURce#:]BURSt:STATe", Boolean(), False),
        burst_mode=Setting("[SOURce#:]BURSt:MODE", Enumeration("TRIGgered", "GATed"), "TRIG"),
        cycles=Setting("[SOURce#:]BURSt:NCYCles", Number(1, 1e8, PRECISE, infinity=HIGH_Z), 1.0),
        period_s=Setting("[SOURce#:]BURSt:INTernal:PERiod", Number(1e-6, 8000, PRECISE), 0.01),
        trigger=Setting(
            "TRIGger#:SOURce", Enumeration("IMMediate", "EXTernal", "TIMer", "BUS"), "IMM"
        ),
        order=Setting("FORMat:BORDer", Enumeration("NORMal", "SWAPped"), "NORM"),
        text=Setting("DISPlay:TEXT", Text(), ""),
    )

    def __init__(self) -> None:
        super().__init__("33522B")

    def reset_state(self) -> None:
        super().reset_state()
        self._memory: dict[int, dict[str, Float64Array]] = {1: {}, 2: {}}
        self.bursts = {1: 0, 2: 0}  # how many each output has been triggered to play

    def is_on(self, output: int) -> bool:
        return bool(self.state["on", output])

    def get_waveform(self, output: int, load_ohm: float = HIGH_Z) -> Sampled | None:
        """Return one period of the arbitrary waveform across `load_ohm`, or None if none plays."""
        shape = self._memory[output].get(self.state["arb", output])
        if shape is None or not self.is_on(output) or self.state["function", output] != "ARB":
            return None
        if self.state["unit", output] == "VRMS":
            shape = 2 * shape / shape.std()
        if self.state["polarity", output] == "INV":
            shape = -shape
        tone = np.sin(
            2 * np.pi * MODULATION_HZ * np.arange(shape.size) / self.state["rate_hz", output]
        )
        shape = shape * (1 + tone) / 2 if self.state["modulation", output] else shape
        shape = shape + 0.1 * tone * self.state["sum", output]
        volts = self.state["offset_v", output] + shape * self.state["peak_to_peak_v", output] / 2
        gain = _compute_divider_gain(load_ohm) / _compute_divider_gain(
            self.state["load_ohm", output]
        )
        return Sampled(volts * gain, self.state["rate_hz", output], "V")

    def store_setting(self, key: Any, value: Any) -> Response:
        name, output = key if isinstance(key, tuple) else (key, 1)
        peak_v = 10 * _compute_divider_gain(self.state["load_ohm", output])
        clamped = value
        if name == "arb" and (clamped := value.upper()) not in self._memory[output]:
            raise ScpiError(785, "Specified arb waveform does not exist")
        if name == "load_ohm":  # the signal is unchanged; only the displayed levels change
            for level in ("peak_to_peak_v", "offset_v"):
                self.state[level, output] *= 10 * _compute_divider_gain(value) / peak_v
        elif name == "peak_to_peak_v":
            clamped = min(value, 2 * (peak_v - abs(self.state["offset_v", output])))
        elif name == "offset_v":
            max_offset_v = peak_v - self.state["peak_to_peak_v", output] / 2
            clamped = min(max(value, -max_offset_v), max_offset_v)
        super().store_setting(key, clamped)
        if name in ("peak_to_peak_v", "offset_v") and abs(clamped - value) > 1e-9:
            raise ScpiError(-222, "Data out of range; value clipped to limit")
        return None

    def _get_level_v(self, output: int, sign: int) -> float:
        return float(
            self.state["offset_v", output] + sign * self.state["peak_to_peak_v", output] / 2
        )

    def _set_levels(self, output: int, low_v: float, high_v: float) -> None:
        self.state["offset_v", output] = 0.0
        self.store_setting(("peak_to_peak_v", output), high_v - low_v)
        self.store_setting(("offset_v", output), (high_v + low_v) / 2)

    @register_header("[SOURce#:]VOLTage:HIGH")
    def set_high(self, output: int, volts: str) -> None:
        high_v = VOLTS.parse_value(volts)
        self._set_levels(output, min(self._get_level_v(output, -1), high_v - 1e-3), high_v)

    @register_header("[SOURce#:]VOLTage:LOW")
    def set_low(self, output: int, volts: str) -> None:
        low_v = VOLTS.parse_value(volts)
        self._set_levels(output, low_v, max(self._get_level_v(output, 1), low_v + 1e-3))

    @register_header("[SOURce#:]VOLTage:HIGH?")
    def get_high(self, output: int) -> str:
        return VOLTS.format_value(self._get_level_v(output, 1))

    @register_header("[SOURce#:]VOLTage:LOW?")
    def get_low(self, output: int) -> str:
        return VOLTS.format_value(self._get_level_v(output, -1))

    @register_header("[SOURce#:]DATA:VOLatile:CLEar")
    def clear_memory(self, output: int) -> None:
        self._memory[output].clear()
        self.state["arb", output] = ""

    @register_header("[SOURce#:]DATA:VOLatile:CATalog?")
    def list_waveforms(self, output: int) -> str:
        return ",".join(f'"{name}"' for name in self._memory[output] or [""])

    @register_header("[SOURce#:]DATA:VOLatile:FREE?")
    def get_free_points(self, output: int) -> str:
        return f"{MEMORY_POINTS - sum(map(len, self._memory[output].values())):+d}"

    @register_header("[SOURce#:]FUNCtion:ARBitrary:POINts?")
    def get_points(self, output: int) -> str:
        return f"{len(self._memory[output].get(self.state['arb', output], ())):+d}"

    @register_header("[SOURce#:]DATA:ARBitrary:DAC")
    def upload_codes(self, output: int, name: Argument, first: Argument, *rest: Argument) -> None:
        self._store_waveform(output, name, self._decode_values([first, *rest], "i2") / TOP_CODE)

    @register_header("[SOURce#:]DATA:ARBitrary")
    def upload_fractions(
        self, output: int, name: Argument, first: Argument, *rest: Argument
    ) -> None:
        self._store_waveform(output, name, self._decode_values([first, *rest], "f4"))

    def _decode_values(self, data: list[Argument], dtype: str) -> Float64Array:
        if len(data) > LIST_POINTS:
            raise ScpiError(-223)
        try:
            if len(data) == 1 and isinstance(data[0], bytes):
                order = "<" if self.state["order"] == "SWAP" else ">"
                with np.errstate(invalid="ignore"):  # the wrong order makes NaNs of floats
                    return np.frombuffer(data[0], order + dtype).astype(np.float64)
            return np.array([float(value) for value in data])
        except ValueError:
            raise ScpiError(-161 if isinstance(data[0], bytes) else -104) from None

    def _store_waveform(self, output: int, name: Argument, shape: Float64Array) -> None:
        if isinstance(name, bytes) or not re.fullmatch(
            r"[A-Z]\w{0,11}", name := name.strip('"').upper()
        ):
            raise ScpiError(-224)
        if name in self._memory[output]:
            raise ScpiError(786, "Specified arb waveform already exists")
        if shape.size < 8 or not np.abs(shape).max() <= 1:
            raise ScpiError(-222)
        if shape.size > int(self.get_free_points(output)):
            raise ScpiError(781, "Not enough memory to store new arb waveform")
        self._memory[output][name] = np.rint(shape * TOP_CODE) / TOP_CODE

    @register_header("*TRG")
    def trigger_bursts(self) -> None:
        waiting = [
            n for n in (1, 2) if self.state["trigger", n] == "BUS" and self.state["burst", n]
        ]
        if not waiting:
            raise ScpiError(-211)
        for output in waiting:
            self.bursts[output] += self.is_on(output)

    @register_header("[SOURce#:]FUNCtion:ARBitrary:SYNChronize", "[SOURce#:]PHASe:SYNChronize")
    def synchronise_channels(self, output: int) -> None:
        """Do nothing: both channels already start simultaneously."""

    @register_header("*OPT?")
    def get_options(self) -> str:
        return '"0"'

    @register_header("SYSTem:BEEPer[:IMMediate]", "DISPlay:TEXT:CLEar")
    def clear_text(self) -> None:
        self.state["text"] = ""


def _compute_divider_gain(load_ohm: float) -> float:
    return load_ohm / (load_ohm + SOURCE_OHM)
