"""NI's own client library, against the virtual chassis on loopback."""

import os

import numpy as np
import pytest

import hil
import scenarios
from hil.virtual import ni_chassis, ni_server
from recordings import Edges, InputError, Recording, Sampled, join
from tests.support.mock_machine import MockMachine

TOLERANCE_V = 2e-6
TOOTH_PERIOD_S = 1.234567e-3
OUTPUTS = """
[setpoints.load]
instrument = "daq"
output = "cDAQ1Mod6/ao1"
volts_per_unit = 0.01
max = 800
[[relays]]
instrument = "daq"
output = "cDAQ1Mod7/port0/line2"
fault = { kind = "outer" }
"""


class ToothedMachine(MockMachine):
    """Adds an accelerometer, and teeth as edges."""

    def read(self, seconds):
        block = super().read(seconds)
        numbers = np.arange(*np.ceil(np.array(block.span_s) / TOOTH_PERIOD_S - 0.5)) + 0.5
        clock = block["clock"]
        channels = {
            "clock": clock,
            "teeth": Edges(numbers * TOOTH_PERIOD_S),
            "vibration": Sampled(clock.values, clock.rate_hz, "m/s²", clock.start_s),
        }
        return Recording(channels, block.nameplate, span_s=block.span_s)


@pytest.fixture
def serve_chassis(serve):
    """Serve the NI bench without its drive, so that no supervisor process is needed."""

    def remove_drive(text):
        return text[: text.index("[instruments.drive]")] + text[text.index("[channels.") :]

    return lambda old="", new="", **options: serve(
        "ni-bench", ToothedMachine(), edit=lambda t: remove_drive(t).replace(old, new), **options
    )


def test_ni_daq_removes_filter_delay_and_stores_rate(serve, machine):
    with hil.open_bench(serve("ni-bench").file, rate_hz=12_000) as bench:
        bench.set(rpm=2000)
        block = join(bench.read(seconds) for seconds in (0.013, 0.3, 0.1))
    clock, settings = block["clock"], block.provenance["instruments"]["daq"]
    assert (clock.rate_hz, settings["rate_hz"], block.marks) == (12_800, 12_800, ())
    assert settings["filter_delay_s"]["clock"] == 40 / 12_800
    assert clock.values == pytest.approx(machine.compute_clock_v(clock.times_s), abs=TOLERANCE_V)


def test_ni_daq_time_stamps_edges_across_counter_wrap(serve_chassis, monkeypatch):
    monkeypatch.setattr(ni_chassis, "TIMEBASE_HZ", 2.0**33)  # it wraps every 0.5 s
    with hil.open_bench(serve_chassis().file) as bench:
        teeth_s = join(bench.blocks(0.1, 1.3))["teeth"].times_s
    assert len(teeth_s) == round(1.3 / TOOTH_PERIOD_S)
    assert teeth_s == pytest.approx((np.arange(len(teeth_s)) + 0.5) * TOOTH_PERIOD_S, abs=1e-9)


def test_ni_daq_marks_overflow_as_gap_and_keeps_edges_aligned(serve_chassis):
    virtual = serve_chassis()
    with hil.open_bench(virtual.file) as bench:
        blocks = [bench.read(0.2)]
        virtual.overflow()
        blocks.append(bench.read(0.2))
        while not np.isfinite(blocks[-1]["clock"].values).all():
            blocks.append(bench.read(0.2))
    (gap,) = join(blocks).marks
    assert (gap.kind, gap.start_s, gap.channel) == ("gap", pytest.approx(0.2), None)
    # The clock channel's phase gives the source's time, at which each tooth is known.
    clock, teeth_s = blocks[-1]["clock"], blocks[-1]["teeth"].times_s
    shift_s = gap.stop_s - (0.2 + 40 / 12_800)
    expected = MockMachine.compute_clock_v(clock.times_s - shift_s)
    assert clock.values == pytest.approx(expected, abs=TOLERANCE_V)
    assert (teeth_s - shift_s) / TOOTH_PERIOD_S % 1 == pytest.approx(0.5, abs=1e-3)


def test_ni_daq_marks_overload_flag_as_clipped(serve_chassis):
    virtual = serve_chassis()
    with hil.open_bench(virtual.file) as bench:
        assert bench.read(0.1).marks == ()
        virtual.instruments["daq"].overloaded.add("cDAQ1Mod1/ai2")
        (mark,) = bench.read(0.1).marks
    assert (mark.kind, mark.channel, mark.start_s) == ("clipped", "vibration", pytest.approx(0.1))


@pytest.mark.parametrize(
    ("enable", "flag", "fault"), [(0x30FF, 0x3100, "open"), (0x3194, 0x29E6, "shorted")]
)
def test_ni_daq_reports_iepe_fault_when_module_detects_it(
    serve_chassis, monkeypatch, enable, flag, fault
):
    monkeypatch.setattr(ni_server, "SETTABLE", ni_server.SETTABLE | {enable})
    virtual = serve_chassis()
    chassis, status = virtual.instruments["daq"], {flag: True, flag + 1: "cDAQ1Mod1/ai2"}
    get_attribute = chassis._get_attribute
    chassis._get_attribute = lambda task, request: (
        status.get(request.attribute_raw) or get_attribute(task, request)
    )
    (problem,) = hil.check_bench(virtual.file, 0.1).instruments["daq"].problems
    assert problem.endswith(f"the IEPE sensor of vibration is {fault}")


@pytest.mark.parametrize(("settle_s", "is_settled"), [(0, False), (0.5, True)])
def test_ni_daq_waits_for_iepe_bias_to_settle(serve_chassis, monkeypatch, settle_s, is_settled):
    monkeypatch.setattr(ni_chassis, "AC_TIME_CONSTANT_S", 0.03 if is_settled else 100)
    virtual = serve_chassis("server =", f"iepe_settle_s = {settle_s}\nserver =", fast=False)
    with hil.open_bench(virtual.file) as bench:
        block = bench.read(0.1)
    is_equal = np.allclose(block["vibration"].values, block["clock"].values, atol=0.01)
    assert (is_equal, not block.marks) == (is_settled, is_settled)


@pytest.mark.parametrize("link_fault", [None, "delay", "disconnect", "garbage"])
def test_ni_daq_switches_outputs_off(serve, link_fault):
    virtual = serve("ni-bench", edit=lambda text: text + OUTPUTS)
    with hil.open_bench(virtual.file, timeout_s=3 if link_fault == "delay" else 5) as bench:
        bench.set(load=250)
        bench.inject({"kind": "outer"})
        levels = {"cDAQ1Mod6/ao1": 2.5, "cDAQ1Mod7/port0/line2": 1}
        assert virtual.instruments["daq"].outputs == levels
        if link_fault:
            getattr(virtual, link_fault)(instrument="daq", on="READANALOG")
            with pytest.raises(hil.InstrumentError, match="cannot read"):
                bench.read(1)
    assert virtual.outputs_on() == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Mod1/ai0", "Mod9/ai0", "does not exist"),
        ("Mod1/ai0", "Mod1/ai0:3", "should match pattern"),
        ("iepe = true", "iepe = true\nexcitation_a = 0.004", "must be 0.002 A"),
        ("iepe = true", "iepe = true\nrange_v = 10", "maximum is 5 V"),
        ("rate_hz = 12800", "rate_hz = 102400", "maximum rate"),
        ("terminal =", "#", "a counter needs terminal"),
        ("terminal =", "max = 1\nterminal =", "takes no max"),
        ("Mod5/PFI", "Mod5/PFX", "No route"),
        ("[nameplate]", OUTPUTS.replace("800", "1200") + "[nameplate]", "maximum is 10 V"),
    ],
)
def test_ni_daq_rejects_invalid_configuration(serve_chassis, old, new, cause):
    virtual = serve_chassis(old, new)
    with pytest.raises(InputError, match=cause), hil.open_bench(virtual.file):
        pass


def test_wheel_session_gives_same_verdicts_on_all_benches(examples, tmp_path):
    session = examples / "wheel_session.toml"
    results = [scenarios.run(session, out=tmp_path / "simulator")]
    for instrument in ("bench", "ni-bench"):
        with scenarios.serve(session, instrument=instrument, fast=True) as virtual:
            text = virtual.bench_toml().replace("block_s = 0.01", "block_s = 0.1")
            (path := tmp_path / f"{instrument}.toml").write_text(text)
            results.append(scenarios.run(session, bench=path, out=tmp_path / instrument))
    checks = [[(check.name, check.passed) for check in result.checks] for result in results]
    assert all(result.passed for result in results)
    assert checks[0] == checks[1] == checks[2]


@pytest.mark.skipif("EVRIG_NI_INPUT" not in os.environ, reason="set EVRIG_NI_INPUT to an NI input")
def test_ni_daq_acquires_from_installed_driver(write_text_file):
    text = f"""
        instruments.daq = {{ driver = "nidaqmx", rate_hz = 20000 }}
        channels.x = {{ instrument = "daq", input = "{os.environ["EVRIG_NI_INPUT"]}" }}
    """
    with hil.open_bench(write_text_file(text)) as bench:
        channel = bench.read(1)["x"]
    assert len(channel) == pytest.approx(channel.rate_hz, abs=1)
    assert np.isfinite(channel.values).all()
