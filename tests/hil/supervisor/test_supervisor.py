"""The supervisor process, observed through the virtual instruments."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

import hil
import recordings
from recordings import InputError
from tests.support.fault_injection import is_running, wait_until
from tests.support.mock_machine import MockMachine

CLIENT = """
import os, sys, time, hil
with hil.open_bench(sys.argv[1]) as bench:
    bench.set(rpm=2000)
    if not os.fork():  # a worker process, which inherits the pipes
        os.setsid()
        print(os.getpid(), flush=True)
        time.sleep(60)
    bench.read(3600)
"""
SPEED_LIMIT = ("input = 2", "input = 2\nmax = 2.5")


def find_supervisor(process):
    return next(child for child in process.children() if "hil.supervisor" in child.cmdline())


def test_limit_stops_ramp_while_program_sleeps(serve):
    virtual = serve("bench", fast=False, edit=lambda text: text.replace(*SPEED_LIMIT))
    bench = hil.open_bench(virtual.file)
    bench.set(rpm=2000)
    bench.read(0.1)
    bench.set(rpm=3000, ramp_s=0.5)
    assert wait_until(lambda: not virtual.outputs_on(), 9)
    with pytest.raises(hil.LimitExceeded, match="speed reached") as caught:
        bench.close()
    assert caught.value.block["speed"].values.max() > 2.5


@pytest.mark.parametrize("settle_s", [0, 600])
def test_limit_applies_before_time_zero(serve, settle_s):
    def edit_text(text):
        return f"settle_s = {settle_s}\n{text.replace(*SPEED_LIMIT)}"

    virtual = serve("bench", fast=False, edit=edit_text)
    with hil.open_bench(virtual.file) as bench:
        bench.set(rpm=3000)
        assert settle_s or wait_until(lambda: not virtual.outputs_on(), 9)
        with pytest.raises(hil.LimitExceeded, match="while settling"):
            bench.read(1)
        assert virtual.outputs_on() == []


def test_bench_switches_off_when_program_stops_calling(serve):
    virtual = serve("bench", edit=lambda text: f"client_timeout_s = 0.5\n{text}")
    with hil.open_bench(virtual.file) as bench:
        bench.set(rpm=2000)
        assert wait_until(lambda: not virtual.outputs_on(), 9)
        with pytest.raises(hil.ClientTimeout, match=r"client_timeout_s = 0\.5"):
            bench.read(0.1)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTSTP"])
def test_bench_switches_off_when_client_gets_signal(serve, name):
    virtual = serve("bench", fast=False, edit=lambda text: f"client_timeout_s = 600\n{text}")
    arguments = [sys.executable, "-W", "ignore", "-c", CLIENT, virtual.file]
    with psutil.Popen(arguments, stdout=subprocess.PIPE, process_group=0) as client:
        worker_id = int(client.stdout.readline())
        try:
            supervisor = find_supervisor(client)
            assert virtual.outputs_on()
            os.killpg(client.pid, getattr(signal, name))
            assert wait_until(lambda: not virtual.outputs_on() and not is_running(supervisor), 20)
        finally:
            os.kill(worker_id, signal.SIGKILL)
            with suppress(psutil.NoSuchProcess):
                client.kill()


@pytest.mark.parametrize(("name", "cause"), [("SIGKILL", "died"), ("SIGSTOP", "hung")])
def test_client_switches_off_when_supervisor_fails(serve, name, cause):
    virtual = serve("bench")
    with hil.open_bench(virtual.file) as bench:
        bench.set(rpm=2000)
        find_supervisor(psutil.Process()).send_signal(getattr(signal, name))
        assert wait_until(lambda: not virtual.outputs_on(), 20)
        with pytest.raises(hil.InstrumentError, match=f"the supervisor {cause}"):
            bench.read(0.1)


def test_record_is_recoverable_at_once_after_sigkill(serve, machine, spawn, tmp_path):
    virtual = serve(
        "bench", edit=lambda text: text.replace("max = 4000", "max = 4000\nstart = 700")
    )
    process = spawn("evrig", "record", virtual.file, "--seconds", 3600, "--out", "run.nc")
    assert wait_until(lambda: any(p.stat().st_size > 50_000 for p in tmp_path.glob("*.journal")))
    process.kill()
    recording = recordings.read(recordings.recover(tmp_path / "run.nc"))
    assert wait_until(lambda: not virtual.outputs_on())
    assert recording.seconds >= machine.now_s - 0.1 - 1e-6


def test_second_run_on_bench_is_rejected_without_disturbing_first(serve):
    virtual = serve("bench")
    with hil.open_bench(virtual.file) as bench:
        bench.set(rpm=2000)
        with pytest.raises(InputError, match="another run is using this instrument"):
            hil.record(
                virtual.resource.replace("TCPIP0", "TCPIP"), 1, virtual.file.with_suffix(".nc")
            )
        assert bench.read(0.1)["speed"].values == pytest.approx(2, abs=2e-4)


def test_lost_link_is_not_input_error(dead_resource, evrig):
    with pytest.raises(hil.InstrumentError) as caught:
        hil.open_bench(dead_resource).read(1)
    assert not isinstance(caught.value, InputError)
    assert evrig("record", dead_resource, "--seconds", 1, "--out", "a.nc").returncode == 4


def test_bench_stops_when_source_hangs(serve, write_text_file, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = """
        import time, recordings
        class Hung(recordings.Source):
            def read(self, seconds):
                time.sleep(1e6)
    """
    write_text_file(source, "hung_source.py")
    table = '[instruments.hung]\ndriver = "hung_source:Hung"\n[channels.a]\ninstrument = "hung"\n'
    virtual = serve("bench", fast=False, edit=lambda text: f'{text}\n{table}input = "a"\nmax = 1')
    with hil.open_bench(virtual.file) as bench:
        bench.set(rpm=2000)
        with pytest.raises(hil.InstrumentError, match="more than 2 s late"):
            bench.read(1)
        assert virtual.outputs_on() == []


@pytest.fixture
def scope_and_supply(serve):
    """A virtual supply, and a bench file that has it beside a real-time oscilloscope."""
    supply, scope = serve("dp832", None), serve("infiniivision", fast=False)
    text = scope.bench_toml().replace("[instruments.scope]", "[instruments.scope]\nrecord_s = {}")
    text += f'\n[instruments.supply]\nresource = "{supply.resource}"\npause_s = 0\n'
    text += '[setpoints.rpm]\ninstrument = "supply"\noutput = 1\nvolts_per_unit = 0.002\nmax = 4000'

    def write_bench_file(record_s, extra=""):
        supply.file.write_text(text.replace("{}", str(record_s)) + extra)
        return supply

    return write_bench_file


def test_bench_detects_lost_supply_during_scope_record(scope_and_supply):
    supply = scope_and_supply(record_s=50)
    with hil.open_bench(supply.file) as bench:
        bench.set(rpm=2000)
        supply.disconnect(after=1)
        started_at = time.monotonic()
        with pytest.raises(hil.InstrumentError, match=supply.resource):
            bench.read(1)
        assert time.monotonic() - started_at < 40  # before the record has ended
    assert supply.outputs_on() == []


def test_command_replaces_rest_of_scope_record_by_gap(scope_and_supply):
    with hil.open_bench(scope_and_supply(record_s=1).file) as bench:
        assert not bench.read(0.3).marks
        bench.set(rpm=2000)
        assert [(m.kind, m.start_s) for m in bench.read(0.3).marks] == [("gap", pytest.approx(0.3))]


def test_limit_on_scope_channel_is_rejected_on_bench_with_outputs(scope_and_supply):
    supply = scope_and_supply(record_s=1, extra="\n[limits]\nspeed = { max = 1.5 }")
    with pytest.raises(InputError, match="oscilloscope"):
        hil.open_bench(supply.file).set(rpm=2000)
    assert supply.outputs_on() == []


def test_limit_on_scope_channel_applies_without_outputs(serve):
    virtual = serve("infiniivision", edit=lambda text: f"{text}\n[limits]\nclock = {{ max = 7 }}")
    with hil.open_bench(virtual.file) as bench, pytest.raises(hil.LimitExceeded) as caught:
        bench.read(0.5)
    assert caught.value.block["clock"].values.max() > 7


@pytest.fixture
def scope_beside_bench(serve):
    """A real-time bench with a limit on its DAQ, and the `clock` of a scope as channel `probe`."""

    def start_servers(record_s):
        scope = serve("infiniivision", MockMachine(), fast=False)
        tables = f"""
            [instruments.scope]
            resource = "{scope.resource}"
            record_s = {record_s}
            rate_hz = 10000
            [channels.probe]
            instrument = "scope"
            input = 1
        """
        return serve("bench", fast=False, edit=lambda text: text.replace(*SPEED_LIMIT) + tables)

    return start_servers


def test_limit_switches_off_during_scope_record(scope_beside_bench):
    virtual = scope_beside_bench(record_s=50)
    with hil.open_bench(virtual.file) as bench:
        bench.set(rpm=2000)
        bench.start_acquisition(1)
        bench.set(rpm=3000, ramp_s=1)
        with pytest.raises(hil.LimitExceeded, match="speed reached") as caught:
            bench.read(1)
        assert virtual.outputs_on() == []
    assert caught.value.block.stop_s < 40  # before the record has ended
    assert caught.value.block["speed"].values.max() > 2.5


def test_dead_time_of_scope_is_no_gap_in_other_instrument(scope_beside_bench):
    with hil.open_bench(scope_beside_bench(record_s=0.1).file) as bench:
        assert {(mark.kind, mark.channel) for mark in bench.read(0.3).marks} == {("gap", "probe")}


def test_scope_record_is_merged_with_daq_and_becomes_gap_at_violation(scope_beside_bench):
    with hil.open_bench(scope_beside_bench(record_s=0.5).file) as bench:
        bench.set(rpm=2000)
        first = bench.read(0.35)
        bench.set(rpm=3000)
        assert wait_until(bench.get_error, 20)
        with pytest.raises(hil.LimitExceeded) as caught:
            bench.read(1)
    last = caught.value.block
    assert (len(first["probe"]), first.marks, last.start_s) == (3500, (), pytest.approx(0.35))
    assert first["speed"].values[-1] == pytest.approx(2, abs=1e-3)
    assert first["probe"].values.max() == pytest.approx(8, abs=0.1)
    assert last["speed"].values.max() > 2.5
    assert {mark.channel for mark in last.marks} == {"probe"}
    assert np.isnan(last["probe"].values).sum() == round(last.seconds * 10_000)
