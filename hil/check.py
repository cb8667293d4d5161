"""First contact with a bench: identities, settings, channel levels and output states."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike
from hil.backends.sample_hold import SampleHoldInput
from hil.bench import load_instrument_set
from hil.devices import OutputDriver
from hil.errors import BenchError, translate_driver_errors
from hil.instrument import Instrument
from hil.instrument_set import InstrumentSet
from hil.limits import breach
from hil.supervisor.locks import lock_instrument
from recordings.channels import Edges, Sampled
from recordings.recording import Recording

MAX_DURATION_S = 60.0
MAINS_HZ = (50.0, 60.0)
MAINS_HALF_WIDTH_HZ = 2.0
MIN_HUM_FRACTION = 0.8  # of the AC power; a connected sensor's low impedance suppresses hum
MIN_RAILED_FRACTION = 0.9
OUTPUT_STATES = frozendict({True: "on", False: "off", None: "no read-back"})


@dataclass
class InstrumentReport:
    """What one instrument reported.

    Attributes
    ----------
    settings : dict
        Its identity, and its settings as read back.
    channels : dict of str to dict
        By name: `unit`, `rate_hz`, `mean`, `ac_rms`, `min` and `max`, or an `edge_count`.
    outputs : dict of str to str
        "on", "off" or "no read-back" for each output.
    problems : list of str
        Whatever would stop a run or invalidate its samples.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    channels: dict[str, dict[str, Any]] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class BenchReport:
    """The result of `check_bench`. `str` gives it as text.

    Attributes
    ----------
    instruments : mapping of str to InstrumentReport
        By name in the bench file.
    """

    instruments: Mapping[str, InstrumentReport]

    @property
    def passed(self) -> bool:
        """Whether no instrument has a problem."""
        return not any(report.problems for report in self.instruments.values())

    def as_json(self) -> dict[str, Any]:
        """Return `passed` and `instruments` as JSON values."""
        return {"passed": self.passed, **asdict(self)}

    def __str__(self) -> str:
        lines = []
        for name, report in self.instruments.items():
            lines.append(f"{name}: {'FAILED' if report.problems else 'ok'}")
            lines += [f"  {key}: {_format_value(value)}" for key, value in report.settings.items()]
            lines += [f"  channel {k}: {_format_value(v)}" for k, v in report.channels.items()]
            lines += [f"  {output}: {state}" for output, state in report.outputs.items()]
            lines += [f"  PROBLEM: {problem}" for problem in report.problems]
        return "\n".join(lines)


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_format_value(item)}" for key, item in value.items())
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def check_bench(
    resource_or_bench: PathLike,
    seconds: float = 1.0,
    *,
    rate_hz: float | None = None,
    visa_library: str = "auto",
    timeout_s: float | None = None,
) -> BenchReport:
    """Contact each instrument in turn, sample its inputs, and read its outputs back.

    No output is switched. An instrument that fails is reported, and the others are still checked.

    Parameters
    ----------
    resource_or_bench : path-like
        A bench file or a VISA resource name.
    seconds : float
        How long to sample each instrument [s], at most 60.
    rate_hz, visa_library, timeout_s
        As for `open_bench`.

    Returns
    -------
    BenchReport

    Raises
    ------
    InputError
        If an argument or the bench file is invalid, or a run is using the bench.
    """
    if not 0 < seconds <= MAX_DURATION_S:
        message = f"seconds must be above 0 and at most {MAX_DURATION_S:g}, got {seconds}"
        raise InputError(message, parameters=("seconds",))
    bench = load_instrument_set(resource_or_bench, rate_hz, visa_library, timeout_s)
    reports = {name: InstrumentReport() for name in bench.config.instruments}
    with ExitStack() as stack:
        for address in sorted(bench.addresses):
            stack.enter_context(lock_instrument(address))
        stack.callback(bench.disconnect)
        for name, instrument in bench.config.instruments.items():
            try:
                with translate_driver_errors(name):
                    _check_instrument(bench, instrument, seconds, reports[name])
            except BenchError as error:
                reports[name].problems.append(str(error))
    return BenchReport(reports)


def _check_instrument(
    bench: InstrumentSet, instrument: Instrument, duration_s: float, report: InstrumentReport
) -> None:
    instrument = bench.connect_instrument(instrument, needs_input=False)
    driver = bench.drivers[instrument.name]
    report.settings = dict(driver.settings)
    if isinstance(driver, OutputDriver):
        ports = [port.port for key, port in instrument.ports.items() if key[0] != "channels"]
        states = dict.fromkeys(ports) | dict(driver.read_outputs())
        report.outputs = {port: OUTPUT_STATES[state] for port, state in states.items()}
        report.problems += [f"{port} is on" for port, is_on in states.items() if is_on]
    if not (stream := bench.configure_inputs(instrument)):
        return
    stream.driver.start_acquisition(duration_s)
    block = stream.read(duration_s)
    report.settings = dict(driver.settings)
    for name, channel in block.channels.items():
        if isinstance(channel, Edges):
            report.channels[name] = {"edge_count": len(channel)}
            continue
        report.channels[name] = _measure_levels(channel)
        if problem := _find_sensor_problem(name, block, isinstance(driver, SampleHoldInput)):
            report.problems.append(f"{name} {problem}")
    report.problems += filter(None, [breach(instrument.get_ports("channels"), block)])


def _measure_levels(channel: Sampled) -> dict[str, Any]:
    levels: dict[str, Any] = {"unit": channel.unit, "rate_hz": channel.rate_hz}
    if (values := channel.values[np.isfinite(channel.values)].astype(np.float64)).size:
        statistics = {"mean": values.mean(), "ac_rms": values.std()}
        statistics |= {"min": values.min(), "max": values.max()}
        levels |= {key: float(value) for key, value in statistics.items()}
    return levels


def _find_sensor_problem(name: str, block: Recording, is_digital: bool) -> str | None:
    channel = block[name]
    assert isinstance(channel, Sampled)
    values = channel.values.astype(np.float64)
    kinds = {mark.kind for mark in block.marks if mark.channel in (None, name)}
    if "gap" in kinds or not values.size:
        return "has missing samples"
    if "clipped" in kinds:
        railed_fraction = max(np.mean(values == rail) for rail in (values.min(), values.max()))
        if railed_fraction >= MIN_RAILED_FRACTION:
            return "is at the end of its range: the sensor is open or shorted to a supply"
        return "is clipped: increase its range"
    if is_digital:
        return None
    if not np.ptp(values):
        # A pulse sensor is flat while the machine stands; an analog one has at least its noise.
        return None if channel.unit == "V" else "is constant: the sensor is shorted or unpowered"
    power = np.abs(np.fft.rfft((values - values.mean()) * np.hanning(values.size))) ** 2
    frequencies_hz = np.fft.rfftfreq(values.size, 1 / (channel.rate_hz or math.nan))
    for mains_hz in MAINS_HZ:
        is_hum = np.abs(frequencies_hz - mains_hz) <= MAINS_HALF_WIDTH_HZ
        if power[is_hum].sum() > MIN_HUM_FRACTION * power.sum():
            return f"carries mostly {mains_hz:g} Hz hum: the sensor may be open"
    return None
