"""A virtual Rigol DP832."""

from collections.abc import Callable
from typing import Any

from hil.virtual.instrument import Response, Setting, VirtualInstrument, register_header
from hil.virtual.syntax import Boolean, Enumeration, Number, ScpiError

OUTPUTS = Enumeration("CH1", "CH2", "CH3")
WORDS = Boolean(("OFF", "ON"))
RATINGS = frozendict({1: "30V/3A", 2: "30V/3A", 3: "5V/3A"})
THIRD_OUTPUT_MAX_V = frozendict(volts=5.3, ovp_level=5.5)
TIMER_V = 1.0


class VirtualSupply(VirtualInstrument):
    """Three outputs, each into `load_ohm`. They keep their state when a client disconnects.

    `on_change` is called after every change. With `rates_in_reply`, `:APPL?` answers as later
    firmware does. Tracking and on/off synchronisation couple outputs 1 and 2. A timer overrides
    its output's voltage with `TIMER_V`, and a delayer holds its output on.
    """

    DRIVER = "dp832"
    IDENTITY = "RIGOL TECHNOLOGIES,{},DP8C000000000,virtual"
    NO_ERROR = '0,"No error"'
    CHANNELS = 3
    SETTINGS = frozendict(
        selected=Setting("INSTrument:NSELect", Number(1, 3, "d"), 1),
        volts=Setting("[SOURce#:]VOLTage[:LEVel][:IMMediate][:AMPLitude]", Number(0, 32, ".3f"), 0),
        amps=Setting("[SOURce#:]CURRent[:LEVel][:IMMediate][:AMPLitude]", Number(0, 3.2, ".4f"), 3),
        ovp_level=Setting("[SOURce#:]VOLTage:PROTection[:LEVel]", Number(0.01, 33, ".3f"), 33),
        ovp=Setting("[SOURce#:]VOLTage:PROTection:STATe", WORDS, False),
        ocp_level=Setting("[SOURce#:]CURRent:PROTection[:LEVel]", Number(0.001, 3.3, ".4f"), 3.3),
        timer=Setting("[SOURce#:]TIMEr[:STATe]", WORDS, False),
        delayer=Setting("[SOURce#:]DELAY[:STATe]", WORDS, False),
        synchronised=Setting("SYSTem:ONOFFSync", WORDS, False),
        ocp=Setting("[SOURce#:]CURRent:PROTection:STATe", WORDS, False),
    )

    def __init__(self, model: str = "DP832") -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.load_ohm = dict.fromkeys(RATINGS, 10_000.0)
        self.rates_in_reply = False
        super().__init__(model)

    def reset_state(self) -> None:
        super().reset_state()
        self.state |= {
            (name, n): False
            for name in ("on", "tracking", "ovp_tripped", "ocp_tripped")
            for n in RATINGS
        }
        self.state["ovp_level", 3] = THIRD_OUTPUT_MAX_V["ovp_level"]
        self.on_change()

    def describe_instrument(self, host: str, port: int) -> dict[str, Any]:
        return super().describe_instrument(host, port) | {"pause_s": 0}

    def get_default_channel(self) -> int:
        return int(self.state["selected"])

    def is_on(self, output: int) -> bool:
        return bool(self.state["on", output] or self.state["delayer", output])

    def get_output_v(self, output: int) -> float:
        """Return the voltage at the terminals."""
        limited_v = self.state["amps", output] * self.load_ohm[output]
        volts = TIMER_V if self.state["timer", output] else self.state["volts", output]
        return float(min(volts, limited_v)) * self.is_on(output)

    def store_setting(self, key: Any, value: Any) -> Response:
        self._store_settings({key: value})
        return None

    def _store_settings(self, values: dict[Any, Any]) -> None:
        for name, max_v in THIRD_OUTPUT_MAX_V.items():
            if values.get((name, 3), 0) > max_v:
                raise ScpiError(-222)
        self.state |= values
        for name in ("volts", "on") if self.state["synchronised"] else ("volts",):
            for source, follower in ((1, 2), (2, 1)):
                if (name, source) in values and self.state["tracking", source]:
                    self.state[name, follower] = values[name, source]
        for n in RATINGS:
            self.state["volts", n] = round(self.state["volts", n], 3 if "A" in self.model else 2)
            volts = self.get_output_v(n)
            for name, value in (("ovp", volts), ("ocp", volts / self.load_ohm[n])):
                if self.state[name, n] and value > self.state[f"{name}_level", n]:
                    self.state |= {("on", n): False, (f"{name}_tripped", n): True}
        self.on_change()

    def _parse_output(self, name: str | None) -> int:
        return self.get_default_channel() if name is None else int(OUTPUTS.parse_value(name)[-1])

    def _set_value(self, name: str, first: str, second: str | None) -> None:
        """Execute a command of the form `[CHn,]value`."""
        parameter = self.SETTINGS[name].parameter_type if name in self.SETTINGS else WORDS
        self.store_setting(
            (name, self._parse_output(second and first)), parameter.parse_value(second or first)
        )

    def _format_setting(self, name: str, output: str | None) -> str:
        parameter = (
            self.SETTINGS[name].parameter_type if name in self.SETTINGS else Boolean(("NO", "YES"))
        )
        return parameter.format_value(self.state[name, self._parse_output(output)])

    @register_header("*OPT?")
    def get_options(self) -> str:
        return "0,0,0,0,0,0"

    @register_header("INSTrument[:SELect]")
    def select_output(self, output: str) -> None:
        self.state["selected"] = self._parse_output(output)

    @register_header("INSTrument[:SELect]?")
    def get_selected(self) -> str:
        return f"CH{self.get_default_channel()}:{RATINGS[self.get_default_channel()]}"

    @register_header("APPLy")
    def apply_levels(self, first: str, *rest: str) -> None:
        is_named = first.upper().startswith("CH")
        output, levels = (
            self._parse_output(first if is_named else None),
            rest if is_named else (first, *rest),
        )
        if len(levels) > 2:
            raise ScpiError(-108)
        pairs = zip(("volts", "amps"), levels, strict=False)
        values = {
            (name, output): self.SETTINGS[name].parameter_type.parse_value(text)
            for name, text in pairs
        }
        self._store_settings({**values, "selected": output})

    @register_header("APPLy?")
    def get_levels(self, output: str | None = None, quantity: str | None = None) -> str:
        volts, amps = self._format_setting("volts", output), self._format_setting("amps", output)
        if quantity:
            return (
                volts if Enumeration("VOLTage", "CURRent").parse_value(quantity) == "VOLT" else amps
            )
        rating = f":{RATINGS[self._parse_output(output)]}" * self.rates_in_reply
        return f"{output.upper()}{rating},{volts},{amps}" if output else f"{volts},{amps}"

    @register_header("OUTPut[:STATe]")
    def switch_output(self, first: str, second: str | None = None) -> None:
        self._set_value("on", first, second)

    @register_header("OUTPut[:STATe]?")
    def get_output_state(self, output: str | None = None) -> str:
        return WORDS.format_value(self.is_on(self._parse_output(output)))

    @register_header("OUTPut:TRACk")
    def set_tracking(self, output: str, state: str) -> None:
        self._set_value("tracking", output, state)

    @register_header("OUTPut:TRACk?")
    def get_tracking(self, output: str) -> str:
        return WORDS.format_value(self.state["tracking", self._parse_output(output)])

    @register_header("OUTPut:MODE?", "OUTPut:CVCC?")
    def get_mode(self, output: str | None = None) -> str:
        n = self._parse_output(output)
        return "CC" if self.is_on(n) and self.get_output_v(n) < self.state["volts", n] else "CV"

    @register_header("MEASure[:VOLTage][:DC]?")
    def measure_volts(self, output: str | None = None) -> str:
        return f"{self.get_output_v(self._parse_output(output)):.4f}"

    @register_header("MEASure:CURRent[:DC]?")
    def measure_amps(self, output: str | None = None) -> str:
        return f"{self.get_output_v(n := self._parse_output(output)) / self.load_ohm[n]:.4f}"

    @register_header("MEASure:POWEr[:DC]?")
    def measure_watts(self, output: str | None = None) -> str:
        return f"{self.get_output_v(n := self._parse_output(output)) ** 2 / self.load_ohm[n]:.3f}"

    @register_header("OUTPut:<OVP|OCP>:VALue")
    def set_protection_level(self, quantity: str, first: str, second: str | None = None) -> None:
        self._set_value(f"{quantity.lower()}_level", first, second)

    @register_header("OUTPut:<OVP|OCP>:VALue?")
    def get_protection_level(self, quantity: str, output: str | None = None) -> str:
        return self._format_setting(f"{quantity.lower()}_level", output)

    @register_header("OUTPut:<OVP|OCP>[:STATe]")
    def set_protection(self, quantity: str, first: str, second: str | None = None) -> None:
        self._set_value(quantity.lower(), first, second)

    @register_header("OUTPut:<OVP|OCP>[:STATe]?")
    def get_protection(self, quantity: str, output: str | None = None) -> str:
        return self._format_setting(quantity.lower(), output)

    @register_header("OUTPut:<OVP|OCP>:QUEStion?", "OUTPut:<OVP|OCP>:ALARm?")
    def has_tripped(self, quantity: str, output: str | None = None) -> str:
        return self._format_setting(f"{quantity.lower()}_tripped", output)

    @register_header("OUTPut:<OVP|OCP>:CLEAR")
    def clear_trip(self, quantity: str, output: str | None = None) -> None:
        self.state[f"{quantity.lower()}_tripped", self._parse_output(output)] = False
