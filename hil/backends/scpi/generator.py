"""The Keysight 33500B generator, which plays a channel into a device under test."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from evrig_core.config import validate_config
from evrig_core.errors import InputError
from hil.backends.scpi.base import KEYSIGHT, ScpiConfig, ScpiOutputDriver
from hil.backends.scpi.responses import parse_boolean, parse_integer, parse_number
from hil.backends.scpi.transport import Transport
from hil.device_config import StimulusConfig
from hil.devices import WaveformOutput
from recordings.channels import Sampled
from recordings.recording import Recording

MIN_POINTS, MAX_POINTS = 8, 16_000_000
MIN_PEAK_TO_PEAK_V = 0.01
UPLOAD_POINTS_PER_S = 100_000
RESET_DURATION_S = 5.0


class GeneratorStimulusConfig(StimulusConfig):
    """`load_ohm` is the input resistance of the device under test; by default it is high."""

    output: Annotated[int, Field(ge=1, le=2)] = 1
    max_v: Annotated[float, Field(gt=0, le=10)] = 5.0
    load_ohm: Annotated[float, Field(ge=1, le=10_000)] | None = None

    def build_waveform(self, recording: Recording) -> Sampled:
        waveform = super().build_waveform(recording)
        if not MIN_POINTS <= len(waveform) <= MAX_POINTS:
            raise InputError(
                f"{self.channel} has {len(waveform):,} points; "
                f"a generator holds {MIN_POINTS} to {MAX_POINTS:,}"
            )
        return waveform


class Generator(ScpiOutputDriver, WaveformOutput):
    """Uploads an arbitrary waveform, and reads every level back before the output goes on."""

    TITLE = "Keysight 33500B"
    MAKER_PATTERN = KEYSIGHT
    MODEL_PATTERN = r"335(09|1[0129]|2[012])[AB]"
    stimulus_model = GeneratorStimulusConfig

    def __init__(self, transport: Transport, config: ScpiConfig) -> None:
        super().__init__(transport, config)
        self.outputs = (1,) if int(self.model[4]) % 2 else (1, 2)
        self._pending: list[GeneratorStimulusConfig] = []
        self._is_reset = False

    def _write_output_state(self, output: int, is_on: bool) -> None:
        self.transport.write_command(f"OUTP{output} {int(is_on)}")

    def query_output_state(self, output: int) -> bool:
        return self.transport.query_value(f"OUTP{output}?", parse_boolean)

    def play(self, recording: Recording, channel: str, **options: object) -> None:
        """Play a channel of a recording. Edges become 5 V pulses.

        Parameters
        ----------
        recording : Recording
        channel : str
            The name of the channel.
        **options
            The keys `output`, `volts_per_unit`, `max_v`, `load_ohm` and `repeat` of `[[stimuli]]`.

        Raises
        ------
        InputError
            If the channel has a gap, no uniform rate or too many points, or would exceed `max_v`.
        InstrumentError
            If the generator rejects or changes a setting.
        """
        stimulus = validate_config(GeneratorStimulusConfig, dict(options, file="", channel=channel))
        self.configure_stimulus(stimulus, stimulus.build_waveform(recording))
        self.start_stimuli()

    def configure_stimulus(self, stimulus: GeneratorStimulusConfig, waveform: Sampled) -> None:
        transport, output, source = self.transport, stimulus.output, f"SOUR{stimulus.output}"
        low_v, high_v = float(waveform.values.min()), float(waveform.values.max())
        offset_v, peak_to_peak_v = (high_v + low_v) / 2, max(high_v - low_v, MIN_PEAK_TO_PEAK_V)
        codes = np.rint((waveform.values - offset_v) * (2 * 32767 / peak_to_peak_v)).astype("<i2")
        transport.write_command("*CLS")
        # An inherited amplitude unit, polarity, modulation or coupling would change the signal.
        if not self._is_reset:
            self.send_commands("*RST", wait_s=RESET_DURATION_S)
            self._is_reset = True
        self.switch_output(output, False)
        load = f"{stimulus.load_ohm:g}" if stimulus.load_ohm else "INF"
        self.send_commands(f"OUTP{output}:LOAD {load}", f"{source}:DATA:VOL:CLE", "FORM:BORD SWAP")
        transport.write_command(f"{source}:DATA:ARB:DAC evrig{output},", codes.tobytes())
        transport.query_value("*OPC?", parse_integer, wait_s=codes.size / UPLOAD_POINTS_PER_S)
        self.check_errors(f" after an upload of {codes.size:,} points")
        rate_hz = waveform.rate_hz or 0.0
        levels = {"FUNC:ARB:SRAT": rate_hz, "VOLT": peak_to_peak_v, "VOLT:OFFS": offset_v}
        self.send_commands(
            f"{source}:BURS:STAT 0",
            f"{source}:VOLT:UNIT VPP",
            f"{source}:FUNC:ARB evrig{output}",
            f"{source}:FUNC ARB",
            f"{source}:FUNC:ARB:FILT OFF",
            f"{source}:VOLT:OFFS 0",  # the previous offset may not allow the new amplitude
            *(f"{source}:{header} {value:.12g}" for header, value in levels.items()),
        )
        actual = [transport.query_value(f"{source}:{header}?", parse_number) for header in levels]
        for (header, expected), value in zip(levels.items(), actual, strict=True):
            tolerance = 1e-6 if header.endswith("SRAT") else 1e-3  # levels have four digits
            if not math.isclose(value, expected, rel_tol=tolerance, abs_tol=1e-3):
                raise transport.create_error(f"{header} was set to {expected:g} but is {value:g}")
        if not stimulus.repeat:
            self.send_commands(
                f"{source}:BURS:MODE TRIG",
                f"{source}:BURS:NCYC 1",
                f"TRIG{output}:SOUR BUS",
                f"{source}:BURS:STAT 1",
            )
        keys = ("rate_hz", "peak_to_peak_v", "offset_v")
        self.settings[f"output_{output}"] = dict(zip(keys, actual, strict=True))
        self._pending.append(stimulus)

    def start_stimuli(self) -> None:
        stimuli, self._pending = self._pending, []
        for stimulus in stimuli:
            self.switch_output(stimulus.output, True)
        if sum(stimulus.repeat for stimulus in stimuli) == 2:
            self.send_commands("FUNC:ARB:SYNC")
        if not all(stimulus.repeat for stimulus in stimuli):
            self.send_commands("*TRG")
