import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import hil
import recordings
from hil.backends.scpi.supply import DP832
from recordings.journal import Journal

MISFIRE = {"kind": "misfire", "cylinder": 4}


def enable_outputs(bench, virtual):
    bench.set(rpm=2000)
    bench.inject(MISFIRE)
    assert virtual.outputs_on() == [("supply", 1), ("supply2", 2)]


def test_bench_exit_switches_outputs_off(serve):
    virtual, handler = serve("bench"), signal.getsignal(signal.SIGINT)
    with hil.open_bench(virtual.file) as bench:
        enable_outputs(bench, virtual)
    assert virtual.outputs_on() == []
    with pytest.raises(ZeroDivisionError), hil.open_bench(virtual.file) as bench:
        _ = enable_outputs(bench, virtual), 1 / 0
    assert virtual.outputs_on() == []
    with pytest.raises(hil.InstrumentError, match="has been switched off"):
        bench.set(rpm=1000)
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("limit", ["max = 2.5", "max_rms = 2.5"])
def test_bench_read_keeps_samples_when_limit_trips(serve, limit):
    virtual = serve("bench", edit=lambda text: text.replace("input = 2", f"input = 2\n{limit}"))
    with hil.open_bench(virtual.file) as bench:
        enable_outputs(bench, virtual)
        bench.set(rpm=3000, ramp_s=1)
        with pytest.raises(hil.LimitExceeded, match=r"speed reached 2\.55 V") as caught:
            bench.read(60)
        assert virtual.outputs_on() == []
    assert caught.value.block.span_s == pytest.approx((0, 0.6))
    assert caught.value.block["speed"].values[-1] > 2.5


@pytest.mark.parametrize("target", ["daq", "supply", "supply2"])
@pytest.mark.parametrize("link_fault", ["delay", "disconnect", "garbage"])
def test_bench_enters_safe_state_when_link_fault_occurs(
    serve, machine, tmp_path, link_fault, target
):
    virtual = serve("bench")
    after = random.Random(f"{link_fault}{target}0").randrange(120 if target == "daq" else 25)
    getattr(virtual, link_fault)(instrument=target, after=after)
    recorded_s = 0.0

    def run_session(bench, journal):
        nonlocal recorded_s
        for rpm in range(1000, 4000, 100):
            bench.set(rpm=rpm)
            bench.inject(MISFIRE)
            try:
                journal.append(block := bench.read(0.1))
            except hil.InstrumentError as error:
                if error.block:
                    journal.append(error.block)
                raise
            recorded_s = block.stop_s
            bench.clear()

    with (
        pytest.raises(hil.InstrumentError, match=virtual.resources[target]),
        Journal(tmp_path / "run.nc") as journal,
        hil.open_bench(virtual.file, timeout_s=0.5 if link_fault == "delay" else 5) as bench,
    ):
        run_session(bench, journal)
    assert virtual.outputs_on() == []
    if recorded_s:
        clock = recordings.read(tmp_path / "run.nc")["clock"]
        assert len(clock) >= round(max(recorded_s, machine.now_s - 0.01) * 12_800)
        assert clock.values == pytest.approx(machine.compute_clock_v(clock.times_s), abs=1.6e-4)


def test_bench_read_detects_lost_supply_at_constant_setpoint(serve):
    virtual = serve("bench")
    with hil.open_bench(virtual.file) as bench:
        enable_outputs(bench, virtual)
        virtual.disconnect("supply", down_s=0.3)
        with pytest.raises(hil.InstrumentError, match="link failed"):
            bench.read(5)
        assert virtual.outputs_on() == []


def test_bench_read_stops_when_output_drops_out(serve, visa):
    virtual = serve("bench")
    with hil.open_bench(virtual.file) as bench:
        enable_outputs(bench, virtual)
        other_client = visa(virtual.resources["supply"])
        assert other_client.query(":APPL CH1,20;:OUTP:OVP:QUES? CH1") == "YES"
        with pytest.raises(hil.InstrumentError, match="output 1 went off by itself"):
            bench.read(5)


def test_bench_close_switches_other_supply_off_when_one_is_unreachable(serve):
    virtual = serve("bench")
    bench = hil.open_bench(virtual.file, timeout_s=0.5)
    enable_outputs(bench, virtual)
    virtual.disconnect("supply", down_s=60)
    with pytest.raises(hil.UnsafeError, match=f"MAY STILL BE ON.*{virtual.resources['supply']}"):
        bench.close()
    assert virtual.outputs_on() == [("supply", 1)]


def test_bench_close_sends_off_when_supply_is_unresponsive(serve):
    virtual = serve("bench")
    bench = hil.open_bench(virtual.file, timeout_s=0.5)
    enable_outputs(bench, virtual)
    virtual.delay(instrument="supply", times=np.inf)
    with pytest.raises(hil.UnsafeError):
        bench.close()
    assert virtual.outputs_on() == []


def test_bench_close_reports_stuck_output(serve):
    virtual = serve("bench")
    bench = hil.open_bench(virtual.file, timeout_s=0.5)
    enable_outputs(bench, virtual)
    virtual.instruments["supply"].switch_output = lambda *arguments: None
    with pytest.raises(hil.UnsafeError, match="output 1 still reads as on"):
        bench.close()


def test_supply_rounding_respects_voltage_limit(serve):
    virtual = serve("dp832", None)
    with hil.connect(virtual.resource) as supply:
        assert isinstance(supply, DP832)
        supply.transport.pause_s = 0
        with pytest.raises(hil.InstrumentError, match="no limit yet"):
            supply.apply_voltage(1, 1.0)
        supply.limit_output(1, max_v=4.208, amps=0.1)
        supply.apply_voltage(1, 4.208)
        assert virtual.instruments["supply"].get_output_v(1) == 4.2
        with pytest.raises(hil.InstrumentError, match="rejected"):
            supply.apply_voltage(1, 4.21)
    assert virtual.outputs_on() == []


def test_bench_close_defers_sigint(serve):
    virtual = serve("bench")
    bench = hil.open_bench(virtual.file)
    enable_outputs(bench, virtual)
    switch = virtual.instruments["supply"].switch_output

    def interrupt_and_switch(*arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05)
        switch(*arguments)

    virtual.instruments["supply"].switch_output = interrupt_and_switch
    with pytest.raises(KeyboardInterrupt):
        bench.close()
    assert virtual.outputs_on() == []


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_record_enters_safe_state_when_signal_arrives(serve, machine, tmp_path, name):
    number = getattr(signal, name)
    previous = signal.signal(
        number, signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL
    )
    virtual = serve(
        "bench", edit=lambda text: text.replace("max = 4000", "max = 4000\nstart = 700")
    )
    wait_s = random.Random(f"{name}0").uniform(0, 0.05)
    timer = threading.Timer(wait_s, signal.pthread_kill, [threading.main_thread().ident, number])
    progress_s = []

    def report_progress(seconds):
        if not progress_s:
            assert virtual.outputs_on()
            timer.start()
        progress_s.append(seconds)

    try:
        with pytest.raises((KeyboardInterrupt, SystemExit)) as caught:
            hil.record(virtual.file, 3600, tmp_path / "run.nc", progress=report_progress)
    finally:
        signal.signal(number, previous)
    assert caught.value.args == (() if name == "SIGINT" else (128 + number,))
    assert virtual.outputs_on() == []
    clock = recordings.read(tmp_path / "run.nc")["clock"]
    assert len(clock) >= round(progress_s[-1] * 12_800)
    assert clock.values == pytest.approx(machine.compute_clock_v(clock.times_s), abs=1.6e-4)


def test_bench_enters_safe_state_at_interpreter_exit(serve):
    virtual = serve("bench")
    script = "import sys, hil; bench = hil.open_bench(sys.argv[1]); bench.set(rpm=2000)"
    done = subprocess.run([sys.executable, "-c", script, virtual.file], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert virtual.instruments["daq"].wiring.source.rpm == 2000
    assert virtual.outputs_on() == []
