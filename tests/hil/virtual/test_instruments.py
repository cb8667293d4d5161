"""The virtual instruments are as strict as real ones, as plain PyVISA sees them."""

import io

import numpy as np
import pytest
import pyvisa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hil
from hil.virtual.syntax import read_message
from recordings import InputError, Nameplate, Recording, Sampled, Source


def query_error_code(instrument):
    return int(instrument.query("SYST:ERR?").split(",")[0])


@pytest.mark.parametrize(
    "message",
    [
        "ACQ:SRAT 25600",
        ":acquire:srate 2.56E4\r",
        "*CLS; :Acq:Poin 9;SRATe 25.6kHz",
        "WAV:POIN 9;ACQ:SRAT 25600",
    ],
)
def test_parser_accepts_short_forms_long_forms_and_chains(serve, visa, message):
    daq = visa(serve().resource)
    daq.write(message)
    assert daq.query("ACQ:SRAT?;:SYSTem:ERRor:NEXT?") == '25600;+0,"No error"'


@pytest.mark.parametrize(
    ("instrument", "message", "code"),
    [
        ("daq", "ACQU:SRAT 1000", -113),
        ("daq", "ACQ:SRAT 500001", -222),
        ("daq", "ACQ:SRAT fast", -104),
        ("daq", "ACQ:SRAT", -109),
        ("daq", "RUN 1", -108),
        ("daq", "ROUT:CHAN:RANG 3,(@101)", -222),
        ("daq", "ROUT:ENAB ON, (@101:105)", -222),
        ("daq", "ROUT:SCAN (@101)", -113),
        ("daq", "RUN;ACQ:SRAT 1000", -221),
        ("u2300a", "ROUT:SCAN (@101:104);:ACQ:SRAT 200000;:RUN", -221),
        ("ds1000z", ":STOP;:ACQ:MDEP AUTO", -221),
        ("ds1000z", "*RST;:ACQ:MDEP 600000", -222),
        ("ds1000z", ":CHAN5:DISP ON", -114),
        ("infiniivision", ":WAV:POIN 99", -222),
        ("infiniivision", ":WAV:FORM REAL", -224),
        ("33500b", "VOLT 11", -222),
        ("33500b", "DATA:ARB a,0,0,0,0,0,0,0", -222),
        ("33500b", "DATA:ARB:DAC a,#216aaaa\naaaaaaaaaa\n;:DATA:ARB a,0,0,0,0,0,0,0,1", 786),
        ("33500b", "DATA:ARB thirteen_long,0,0,0,0,0,0,0,1", -224),
        ("dp832", ":APPL CH3,5.4", -222),
        ("dp832", ":OUTP CH4,ON", -224),
    ],
)
def test_instrument_queues_one_error_when_command_is_invalid(
    serve, visa, instrument, message, code
):
    client = visa(serve(instrument).resource)
    client.write(message)
    assert (query_error_code(client), query_error_code(client)) == (code, 0)


def test_error_queue_overflows_when_queries_are_invalid(serve, visa):
    daq = visa(serve().resource, timeout=200)
    with pytest.raises(pyvisa.VisaIOError):
        daq.query(";".join(["WHAT?"] * 30))
    daq.timeout = 5000
    assert [query_error_code(daq) for _ in range(21)] == [-113] * 19 + [-350, 0]


def test_virtual_daq_acquires_single_shot(serve, visa, machine):
    daq = visa(serve(fast=False).resource)
    daq.write("ACQ:POIN 640;:DIG")
    while daq.query("WAV:COMP?") == "NO":
        pass
    daq.write("WAV:DATA?")
    assert daq.read_bytes(10) == b"#800001280"
    volts = np.frombuffer(daq.read_bytes(1280), "<i2") / 3276.8
    assert volts == pytest.approx(machine.compute_clock_v(np.arange(640) / 12_800), abs=1.6e-4)


@pytest.mark.parametrize("delay_s", [-0.02, 0.01, 0.07])
def test_virtual_scope_time_axis_starts_at_trigger(serve, visa, machine, delay_s):
    scope = visa(serve("infiniivision").resource)
    scope.write(f":TIM:RANG 0.1;POS {delay_s};:TRIG:SWE NORM;:DIG CHAN1")
    codes = scope.query_binary_values(":WAV:DATA?", "B", container=np.array)
    *_, step_s, origin_s, _, step_v, _, zero = scope.query_ascii_values(":WAV:PRE?")
    times_s = origin_s + step_s * np.arange(1000)
    assert (codes - zero) * step_v == pytest.approx(machine.compute_clock_v(times_s), abs=0.101)


def test_virtual_daq_divides_clock_when_clock_hz_is_set(serve, machine):
    virtual = serve()
    virtual.instruments["daq"].clock_hz = 48e6
    with hil.open_bench(virtual.file, rate_hz=51_200) as bench:
        clock = bench.read(1)["clock"]
    true_s = np.arange(51_200) * 938 / 48e6
    assert clock.values[200:] == pytest.approx(machine.compute_clock_v(true_s[200:]), abs=3e-4)


def test_virtual_supply_accepts_qcodes_commands(serve, visa):
    virtual = serve("dp832", None)
    supply = visa(virtual.resource)
    supply.write(":INST:NSEL 2; :SOUR:VOLT:LEV:IMM:AMPL 2.004")
    supply.write(":INST:NSEL 2; :OUTP:STAT on")
    assert supply.query(":INST:NSEL 2; :MEAS:VOLT:DC?") == "2.0000"
    assert supply.query(":APPL? CH2") == "CH2,2.000,3.0000"
    virtual.instruments["supply"].rates_in_reply = True
    assert supply.query(":APPL? CH2") == "CH2:30V/3A,2.000,3.0000"
    virtual.instruments["supply"].load_ohm[2] = 0.5
    assert supply.query(":OUTP:MODE?;:MEAS? CH2") == "CC;1.5000"
    supply.write(":OUTP:OCP:VAL CH2,1;:OUTP:OCP CH2,ON")
    assert supply.query(":OUTP:OCP:QUES? CH2;:OUTP:OVP:QUES? CH2;:OUTP? CH2") == "YES;NO;OFF"
    assert supply.query(":OUTP:OCP CH2,OFF;:OUTP CH2,ON;*OPC?") == "1"
    supply.close()
    assert virtual.outputs_on() == [("supply", 2)]


def test_wiring_holds_level_between_timestamps(serve):
    changes = Sampled(np.array([0.0, 5, 0, 5]), None, "V", stamps_s=np.array([0, 0.01, 0.35, 0.4]))
    with hil.open_bench(serve(source=Recording({"d0": changes})).file, rate_hz=1000) as bench:
        assert np.flatnonzero(np.diff(bench.read(0.39)["d0"].values)).tolist() == [9, 349]


def test_wiring_reports_source_failure(serve, machine):
    class FailingSource(Source):
        def read(self, seconds):
            if machine.now_s > 2.2:
                raise InputError("the engine stalled")
            return machine.read(seconds)

    with (
        hil.open_bench(serve(source=FailingSource()).file) as bench,
        pytest.raises(hil.InstrumentError, match="the engine stalled") as caught,
    ):
        bench.read(5)
    assert caught.value.block.seconds > 2.19


def test_serve_rejects_invalid_arguments(serve, machine):
    used_port = int(serve().resource.split("::")[2])
    for source, options, cause in [
        (machine, {"instrument": "dp823"}, "did you mean 'dp832'"),
        (machine, {"port": used_port}, "cannot listen"),
        (machine.read(1), {"instrument": "bench"}, "needs a simulated machine"),
        (Recording({"x": Sampled(np.ones(9), None)}), {}, "rate_hz"),
    ]:
        with pytest.raises(InputError, match=cause):
            hil.serve(source, **options)


ARGUMENTS = st.sampled_from(["0", "1", "2", "-1", "1e999", "MIN", "MAX", "INF", "ON", ""]) | (
    st.sampled_from(["CH1", "CHAN2", "(@101:102)", "(@)", "#14abcd", "#3", "'", "RAW", "\xff"])
)


@pytest.mark.parametrize("instrument", hil.INSTRUMENTS[:-2])
def test_instrument_survives_arbitrary_messages(serve, instrument):
    virtual = next(iter(serve(instrument).instruments.values()))
    methods = (vars(base).values() for base in type(virtual).__mro__)
    headers = [*getattr(method, "headers", ()) for each in methods for method in each]
    headers += [setting.header + end for setting in virtual.SETTINGS.values() for end in ("", "?")]
    # The largest records are legal, and only slow.
    headers = [h for h in headers if not h.startswith(("TIMebase", "WAVeform:POINts", "ACQuire"))]
    commands = st.tuples(st.sampled_from(headers), st.lists(ARGUMENTS, max_size=3).map(",".join))

    @settings(suppress_health_check=list(HealthCheck), max_examples=60)
    @given(st.lists(commands.map(" ".join), min_size=5, max_size=12))
    def check_messages(messages):
        for message in messages:
            header, _, rest = message.partition(" ")
            header = header.replace("<OVP|OCP>", "OCP").translate(dict.fromkeys(b"[]#"))
            line = f"{header} {rest}\n".encode("latin-1")
            virtual.execute_message(read_message(io.BytesIO(line)) or [])
        assert virtual.model.encode() in virtual.execute_message(
            read_message(io.BytesIO(b"*IDN?\n"))
        )

    check_messages()


def test_bench_toml_names_only_wired_channels_when_source_has_more(serve):
    names = {key: key for key in ("current_a", "current_b", "current_c", "tacho")}
    channels = dict.fromkeys(["vibration", *names], Sampled(np.ones(100), 1000, "V"))
    virtual = serve(source=Recording(channels, Nameplate(channel="vibration", **names)))
    bench = hil.open_bench(virtual.file)
    assert {*bench.nameplate.channel_keys.values(), "vibration"} == {*bench.channel_names}
    assert len(bench.channel_names) == 4
