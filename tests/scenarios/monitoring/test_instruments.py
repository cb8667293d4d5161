"""The monitor on virtual instruments."""

import threading

import pytest

import hil
import recordings
from hil import InstrumentError
from recordings import InputError
from scenarios import run_monitor
from scenarios.monitoring import sources
from simulator import Wheel
from tests.support.monitoring import LevelDecoder, create_signal, read_events

DECODER = "tests.support.monitoring:LevelDecoder"


@pytest.fixture
def daq(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "RECONNECT_INTERVAL_S", 0.05)
    with hil.serve(create_signal(("outer", 600))) as virtual:
        (tmp_path / "bench.toml").write_text(virtual.bench_toml())
        yield virtual


@pytest.mark.parametrize("fault", ["disconnect", "delay"])
def test_lost_instrument_is_undecided_until_it_returns(daq, tmp_path, monkeypatch, fault):
    stop, labels = threading.Event(), []

    def interrupt_link(event):
        labels.extend([event["label"]] if event["event"] == "verdict" else [])
        if event["event"] == "alarm":
            daq.disconnect(down_s=0.3) if fault == "disconnect" else daq.delay(2)
        if len(labels) == 3:
            stop.set()

    monkeypatch.setattr(sources, "SIGNAL_TIMEOUT_S", 1.0 if fault == "delay" else 60.0)
    options = {"method": LevelDecoder, "on_event": interrupt_link, "stop": stop, "after_s": 100}
    result = run_monitor(tmp_path / "bench.toml", out=tmp_path, seconds=100, **options)

    [alarm], times_s = result.alarms, [event["time_s"] for event in read_events(tmp_path)]
    assert labels[:3] == ["outer", "undecided", "outer"]
    assert read_events(tmp_path, "verdict")[1]["reason_code"] == "instrument_lost"
    assert (result.outage, alarm.cleared_s) == (None, None)
    assert times_s == sorted(times_s)
    assert "instruments were lost" in alarm.capture_error
    assert recordings.read(alarm.file).stop_s >= alarm.time_s


def test_command_exits_with_4_when_instrument_stays_lost(daq, tmp_path, evrig):
    daq.disconnect(down_s=600, on="WAV:DATA", after=2)
    result = evrig("monitor", "bench.toml", "--method", DECODER, "--seconds", 1.5, "--out", "out")
    assert (result.returncode, "INSTRUMENT LOST" in result.stdout) == (4, True)
    assert read_events(tmp_path / "out")[-1]["parts"]["signal"]["label"] == "undecided"


def test_unreachable_instrument_raises_at_start(daq, tmp_path):
    daq.disconnect(down_s=600)
    with pytest.raises(InstrumentError):
        run_monitor(tmp_path / "bench.toml", out=tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_bench_outputs_are_never_commanded_and_limit_raises_alarm(tmp_path, monkeypatch):
    with hil.serve(Wheel(rpm=500), instrument="bench", fast=True) as virtual:
        text = virtual.bench_toml().replace("[setpoints.rpm]", "[setpoints.rpm]\nstart = 500")
        text = text.replace("[channels.vibration]", "[channels.vibration]\nmax = 0.001")
        (path := tmp_path / "bench.toml").write_text(text)
        virtual.disconnect("supply", down_s=600)  # any message to the supply would end the run

        result = run_monitor(path, out=tmp_path, seconds=0.5)

        assert virtual.outputs_on() == []
        with pytest.raises(InputError, match="bench file's path"):
            run_monitor(hil.open_bench(path), out=tmp_path / "other")
    assert (result.seconds, result.outage_count) == (0.5, 0)
    assert [(alarm.part, alarm.label) for alarm in result.alarms] == [("limits", "limit")]


def test_oscilloscope_is_refused(tmp_path):
    virtual = hil.serve(create_signal(("healthy", 3)), instrument="infiniivision")
    with virtual, pytest.raises(InputError, match="without gaps"):
        run_monitor(virtual.resource, out=tmp_path)
