import io
import re
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from pymeasure.adapters import Adapter
from pymeasure.instruments import keysight, rohdeschwarz
from pymeasure.instruments.aimtti import aimttiPL, ld400p

import hil
from hil.backends.scpi.command_table import TABLE_DIRECTORY, load_command_table
from hil.virtual.server import Server
from hil.virtual.syntax import read_message
from recordings import InputError

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

MANUAL = Path(__file__).parents[4] / "docs" / "drivers.md"
BENCH_FILE = """
[instruments.unit]
driver = "scpi"
table = "{table}"
resource = "{resource}"
[setpoints.rpm]
instrument = "unit"
output = {output}
max = 2000
volts_per_unit = 0.002
[channels.monitor]
instrument = "unit"
input = "{channel}"
"""


def normalise_command(header, arguments):
    """Return a command in SCPI's short form, without optional spaces or a unit."""
    header = re.sub("[A-Z]{5,}", lambda m: m[0][: 3 if m[0][3] in "AEIOU" else 4], header)
    return f"{header.lstrip(':')} {','.join(arguments)}".strip().removesuffix(" V")


class TableInstrument:
    """Understands exactly the commands of a table, and responds as `formats` say."""

    RESOURCE = "TCPIP0::{host}::{port}::SOCKET"
    busy_until = 0.0
    read_message = staticmethod(read_message)

    def __init__(self, table, formats):
        self.table, self.formats = table, formats
        self.levels, self.amps, self.enabled, self.selected, self.unknown = {}, {}, set(), 1, []
        fetch = {name: entry.query for name, entry in table.fetch.items()}
        self.patterns = []
        roles = ("identify", "errors", "setup", "select", "set", "read_back", "limit_current")
        declared = {
            role: getattr(table, role) for role in (*roles, "protect", "on", "off", "state")
        }
        for role, templates in (declared | fetch).items():
            for template in [templates] if isinstance(templates, str) else templates:
                message = template.format(output="%", value="&").encode() + b"\n"
                pattern = re.escape(normalise_command(*read_message(io.BytesIO(message))[0]))
                pattern = pattern.replace("%", r"(?P<output>\d)").replace(
                    r"\&", "(?P<value>[0-9.]+)"
                )
                self.patterns.append((role, pattern))

    def execute_message(self, commands):
        text = normalise_command(*commands[0])
        for role, pattern in self.patterns:
            if match := re.fullmatch(pattern, text):
                return self.execute_role(role, **match.groupdict())
        self.unknown.append(text)
        return b""

    def execute_role(self, role, output=None, value=0):
        output = int(output or self.selected)
        if role == "select":
            self.selected = output
        elif role in ("set", "limit_current"):
            (self.levels if role == "set" else self.amps)[output] = float(value)
        elif role in ("on", "off"):
            (self.enabled.add if role == "on" else self.enabled.discard)(output)
        level, is_on = self.levels.get(output, 0.0), int(output in self.enabled)
        values = {"identify": f"Maker,{self.table.identity},0,1", "errors": 0, "state": is_on}
        values |= {"read_back": level, "voltage": level * is_on, "current": 0.25}
        if role not in values:
            return b""
        return self.formats.get(role, "{}").format(values[role], output=output).encode() + b"\n"


class InstrumentAdapter(Adapter):
    def __init__(self, instrument):
        super().__init__()
        self.instrument = instrument

    def _write(self, command):
        # PyMeasure sets an Aim-TTi voltage "with verify", which blocks while the output is off.
        message = re.sub(r"^(V\d)V ", r"\1 ", command).encode() + b"\n"
        self.response = self.instrument.execute_message(read_message(io.BytesIO(message)))

    def _read(self):
        return self.response.decode().strip()


def control_channel(channel):
    state = (channel.voltage_setpoint, channel.output_enabled, channel.voltage, channel.current)
    channel.voltage_setpoint, channel.current_limit, channel.output_enabled = 1.5, 0.5, False
    return state


def control_n5767a(supply):
    state = (supply.voltage_range, supply.is_enabled(), supply.voltage, supply.current)
    supply.voltage_range, supply.current_range = 1.5, 0.5
    supply.enable()
    supply.disable()
    return state


def control_hmp4040(supply):
    supply.selected_channel = 2
    is_on = supply.selected_channel_active and supply.output_enabled
    state = (supply.voltage, is_on, supply.measured_voltage, supply.measured_current)
    supply.voltage, supply.current, supply.output_enabled = 1.5, 0.5, True
    supply.selected_channel_active = False
    return state


def control_ld400p(load):
    load.mode, load.level_select = "C", "A"
    state = (load.level_a, load.input_enabled, load.voltage, load.current)
    load.level_a, load.input_enabled = 1.5, False
    return state


TTI_UNITS = {"voltage": "{}V", "current": "{}A"}
# By table: the output, the response formats that PyMeasure parses, and the PyMeasure client.
CLIENTS = {
    "keysight-e36312a": (2, {}, lambda link: control_channel(keysight.KeysightE36312A(link).ch_2)),
    "keysight-n5767a": (1, {}, lambda link: control_n5767a(keysight.KeysightN5767A(link))),
    "rs-hmp4040": (2, {}, lambda link: control_hmp4040(rohdeschwarz.HMP4040(link))),
    "aimtti-pl303qmd": (
        2,
        TTI_UNITS | {"read_back": "V{output} {}"},
        lambda link: control_channel(aimttiPL.PL303QMDP(link).ch_2),
    ),
    "aimtti-ld400p": (
        1,
        TTI_UNITS | {"read_back": "A {}A", "state": "INP {}"},
        lambda link: control_ld400p(ld400p.LD400P(link)),
    ),
}


@pytest.mark.parametrize("name", [path.stem for path in sorted(TABLE_DIRECTORY.iterdir())])
def test_shipped_table_agrees_with_pymeasure(write_text_file, name):
    output, formats, run_pymeasure = CLIENTS[name]
    instrument = TableInstrument(table := load_command_table(name, Path()), formats)
    channel = f"voltage{output}" if len(table.outputs) > 1 else "voltage"
    lock = threading.RLock()
    with closing(Server(instrument, "127.0.0.1", 0, lock)) as server:
        text = BENCH_FILE.format(
            table=name, resource=server.resource, output=output, channel=channel
        )
        value = 2000
        if table.unit == "A":
            text, value = text.replace("2000\nvolts_per_unit = 0.002", "4"), 4
        with hil.open_bench(write_text_file(text)) as bench:
            bench.set(rpm=value)
            assert bench.read(0.35)["monitor"].values[-1] == 4
        assert instrument.enabled == set()
    instrument.enabled.add(output)
    assert run_pymeasure(InstrumentAdapter(instrument)) == (4, True, 4, 0.25)
    assert (instrument.levels[output], instrument.enabled, instrument.unknown) == (1.5, set(), [])
    assert instrument.amps == ({output: 0.5} if table.limit_current else {})


@pytest.fixture
def open_supply(serve, write_text_file):
    """Open the virtual DP832 with the manual's table, after a replacement in both files."""
    blocks = re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    table = next(block for block in blocks if 'identity = "DP832"' in block)
    assert len(table.splitlines()) < 20
    virtual = serve("dp832", None)
    text = BENCH_FILE.format(
        table="a.toml", resource=virtual.resource, output=1, channel="voltage1"
    )
    text += '[[relays]]\ninstrument = "unit"\noutput = 3\nvolts = 5\nfault = { kind = "misfire" }'

    def open_bench(old="", new=""):
        write_text_file(table.replace(old, new).replace("pause_s = 0.1", ""), "a.toml")
        return virtual, hil.open_bench(write_text_file(text.replace(old, new)), timeout_s=1)

    return open_bench


def test_table_driver_controls_new_supply_from_manual(open_supply):
    virtual, bench = open_supply()
    with bench:
        bench.set(rpm=1003)
        bench.inject({"kind": "misfire"})
        block = bench.read(0.35)
        assert virtual.outputs_on() == [("supply", 1), ("supply", 3)]
        assert virtual.instruments["supply"].state["ovp_level", 1] == 4.25
    assert (block["monitor"].values[-1], block["monitor"].unit, block.marks) == (2.01, "V", ())
    assert virtual.outputs_on() == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("a.toml", "rs-hmp4004", "did you mean 'rs-hmp4040'"),
        ("max = 2000", "max = 20000", "needs 40 V; output 1 gives 0 to 30"),
        ("volts_per_unit = 0.002", "", "needs volts_per_unit"),
        ("output = 3", "output = 4", "no output 4"),
        ("voltage1", "voltag1", "did you mean 'voltage1'"),
        ("off =", "#", "off is required"),
        ("{value}", "{value.__class__}", "only {output} and {value}"),
        ("CH{output},OFF", "CH1,OFF", "off or select must contain {output}"),
        (",ON", ",ON\\n*RST", "one line of ASCII"),
        ('"DP832"', '"DP831"', "should be a DP831"),
    ],
)
def test_table_driver_rejects_invalid_configuration(open_supply, old, new, cause):
    with pytest.raises(InputError, match=re.escape(cause)), open_supply(old, new)[1]:
        pass


@pytest.mark.parametrize(
    ("header", "response", "cause"),
    [
        ("APPL?", b"1.5\n", "was set to 2 V but has 1.5"),
        ("APPL?", b"2000mV\n", "invalid response"),
        ("APPL?", b"2,0.05\n", "invalid response"),
        ("ERR?", b'-222,"Data out of range"\n', "out of range"),
    ],
)
def test_table_driver_enters_safe_state_when_read_back_fails(open_supply, header, response, cause):
    virtual, bench = open_supply()
    with bench:
        bench.set(rpm=500)
        virtual.garbage(data=response, on=header)
        with pytest.raises(hil.InstrumentError, match=cause):
            bench.set(rpm=1000)
    assert virtual.outputs_on() == []


def test_table_driver_marks_overrange_reading_as_gap(open_supply):
    virtual, bench = open_supply()
    virtual.garbage(data=b"+9.9E37\n", on="MEAS", times=np.inf)
    with bench:
        assert [mark.kind for mark in bench.read(0.2).marks] == ["gap"]
