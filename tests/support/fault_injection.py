"""Real-time sessions of `evrig run` on the virtual bench, each with one fault at a random moment.

The virtual instruments are the oracle: they tell when the outputs went off and which samples they
sent. Each trial has its own process, which serves the instruments and forks the session.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import tomllib
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import tomlkit

import hil
import recordings
import simulator
from evrig.cli import main

CLIENT_TIMEOUT_S = 3
TRIAL_TIMEOUT_S = 60
SIGNATURE_LENGTH = 32  # samples that identify a block
MACHINES = {  # simulator, speed [rpm], channel with a level limit, speed sensor
    "engine": (simulator.Engine, 2000, "crank_voltage", "crank_voltage"),
    "wheel": (simulator.Wheel, 600, "vibration", "tacho_voltage"),
}
SIGNALS = ("SIGKILL", "SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP", "SIGSTOP")
USER_CODE_FAULTS = {
    "hangs": "time.sleep(1e6)",
    "holds the GIL": "ctypes.PyDLL(None).sleep(10_000)",
    "is slow": "time.sleep(1.5)",
    "aborts": "os.abort()",
    "raises": "1 / 0",
}
FAULTS = (
    *("level", "overspeed", "lost sensor", "dead sensor", "wrong nameplate", "gap", "clipping"),
    *("lost DAQ", "silent DAQ", "lost supply", "blocked terminal"),
    *(f"client {name}" for name in SIGNALS),
    *("supervisor SIGKILL", "supervisor SIGSTOP"),
    *(f"method {name}" for name in USER_CODE_FAULTS),
    *("script hangs", "script aborts"),
)
# These stop the client without ending it, so the session must outlast CLIENT_TIMEOUT_S.
BLOCKING_SUFFIXES = ("hangs", "GIL", "slow", "terminal", "client SIGSTOP")

USER_MODULE = """
import ctypes, os, time

def misbehave():
    if os.path.exists("trigger"):
        {fault}

def diagnose(recording):
    misbehave()
    return "healthy"
"""
SCRIPT = """
import sys, user_code
scenario = {tables}

def timeline(rig):
    while rig.now < scenario["seconds"] - 0.2:
        yield rig.wait(0.1)
        print(rig.now, file=sys.stderr, flush=True)
        user_code.misbehave()
"""


class Trial(NamedTuple):
    """The outcome of one session. `latency_s` runs from the fault until every output was off."""

    fault: str | None
    machine: str
    latency_s: float
    has_passed: bool  # by its exit status, result.json or junit.xml
    lost_block_count: int
    has_orphan: bool
    failure: str


def run_trials(faults, *, process_count, create_runner=None):
    """Yield a Trial for each of `faults`, where None is a healthy session; its index seeds it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "tests.support.warm_imports"])
    with ProcessPoolExecutor(process_count, context, max_tasks_per_child=1) as pool:
        yield from pool.map(
            partial(run_trial, create_runner=create_runner), faults, range(len(faults))
        )


def run_trial(fault, seed, create_runner=None):
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        runner = (create_runner or TrialRunner)(fault, random.Random(seed))
        try:
            return runner.run_session()
        finally:
            for process in filter(None, [runner.client, runner.supervisor]):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def wait_until(condition, timeout_s=TRIAL_TIMEOUT_S):
    """Return whether `condition` became true in time."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


class TrialRunner:
    def __init__(self, fault, rng):
        self.fault, self.rng, self.machine_name = fault or "", rng, rng.choice(list(MACHINES))
        self.machine_class, self.rpm, self.channel, self.sensor = MACHINES[self.machine_name]
        self.supervisor, self.exit_status, self.sent_signatures = None, None, []
        self.terminal = os.pipe()
        self.client = self.fork_client()  # before any thread exists

    def fork_client(self):
        if process_id := os.fork():
            return psutil.Process(process_id)
        status = 70
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
            os.dup2(self.terminal[1], 1)
            os.dup2(self.terminal[1], 2)
            sys.stdout, sys.stderr = os.fdopen(1, "w", 1), os.fdopen(2, "w", 1)
            wait_until(Path("arguments").exists)
            sys.argv = ["evrig", *Path("arguments").read_text().split()]
            main()
        except SystemExit as error:
            status = error.code or 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def write_session(self, bench_text):
        channel = tomllib.loads(bench_text)["channels"][self.channel]
        self.full_scale = channel["range_v"] / channel["volts_per_unit"]
        level = {"max_rms" if self.fault == "clipping" else "max": 0.98 * self.full_scale}
        limits = {"rpm": {"min": 0.6 * self.rpm, "max": 1.25 * self.rpm}, self.channel: level}
        is_blocking = self.fault.endswith(BLOCKING_SUFFIXES)
        tables = {
            "machine": self.machine_name,
            "rpm": self.rpm,
            "seconds": 20 if is_blocking else 4,
        }
        if self.fault == "wrong nameplate":
            bench_text = bench_text.replace('"60-2"', '"36-1"')
            bench_text = bench_text.replace("pulses_per_turn = 1", "pulses_per_turn = 2")
            del limits["rpm"]["min"]
        if is_blocking:
            bench_text = f"client_timeout_s = {CLIENT_TIMEOUT_S}\n{bench_text}"
        Path("bench.toml").write_text(bench_text)
        owner, _, name = self.fault.partition(" ")
        Path("user_code.py").write_text(
            USER_MODULE.format(fault=USER_CODE_FAULTS.get(name, "pass"))
        )
        if owner == "script" or self.fault == "blocked terminal":
            Path("session.py").write_text(SCRIPT.format(tables=tables | {"limits": limits}))
            return "session.py"
        steps = [{"wait_s": 1}, {"set": {"rpm": 1.1 * self.rpm}, "ramp_s": 1}, {"wait_s": 0.5}]
        if self.fault == "overspeed":  # each step of the ramp would end the runaway
            del steps[1]
        if not self.fault and self.machine_name == "engine":
            misfire = {"kind": "misfire", "cylinder": self.rng.randint(1, 4)}
            steps += [{"inject": misfire}, {"expect": "misfire", "within_s": 2.5}]
        Path("session.toml").write_text(tomlkit.dumps(tables | {"limits": limits, "step": steps}))
        return "session.toml" + " --method user_code:diagnose" * (owner == "method")

    def run_session(self):
        # A wide sensor range leaves the clipping to the DAQ.
        parameters, seed = {"rpm": self.rpm, "sensor_range": 50}, self.rng.randrange(1000)
        self.machine = self.machine_class(parameters, seed=seed, channels=self.machine_class.WIRED)
        with hil.serve(self.machine, instrument="bench") as self.virtual:
            self.record_sent_blocks(self.virtual.instruments["daq"])
            session = self.write_session(self.virtual.bench_toml())
            Path("pending").write_text(f"run {session} --bench bench.toml --out output")
            Path("pending").rename("arguments")
            wait_until(lambda: self.virtual.outputs_on() or self.has_ended())
            if not self.virtual.outputs_on():
                raise AssertionError(f"the session did not start: {self.read_terminal()}")
            (self.supervisor,) = self.client.children()
            if self.fault not in ("", "wrong nameplate"):
                time.sleep(self.rng.uniform(0.3, 1.8))
            started_at = time.monotonic()
            self.inject_fault()
            is_off = wait_until(lambda: not self.virtual.outputs_on())
            latency_s = time.monotonic() - started_at if is_off else float("inf")
            self.end_client()
        has_orphan = not wait_until(lambda: not is_running(self.supervisor), timeout_s=5)
        result = json.loads(Path("output/result.json").read_text())
        has_failed = "<failure" in Path("output/junit.xml").read_text()
        has_passed = self.exit_status == 0 or result["passed"] or not has_failed
        failure = next((check["seen"] for check in result["checks"] if not check["passed"]), "")
        lost_count = self.count_lost_blocks()
        outcome = latency_s, has_passed, lost_count, has_orphan, failure
        return Trial(self.fault or None, self.machine_name, *outcome)

    def has_ended(self):
        """Reap the client if it has ended, and recover its recording at once."""
        if self.exit_status is None and (child := os.waitpid(self.client.pid, os.WNOHANG))[0]:
            self.exit_status = os.waitstatus_to_exitcode(child[1])
            if Path("output/recording.nc.journal").exists():
                recordings.recover("output/recording.nc")
        return self.exit_status is not None

    def end_client(self):
        if self.fault == "method holds the GIL":  # no handler can run
            self.client.kill()
        elif self.fault in ("client SIGTSTP", "client SIGSTOP"):
            time.sleep(0.5)
            self.client.resume()
        elif self.fault == "blocked terminal":
            self.read_terminal()
        if not wait_until(self.has_ended):
            raise AssertionError(f"{self.fault}: the client did not end: {self.read_terminal()}")

    def read_terminal(self):
        os.set_blocking(self.terminal[0], False)
        with suppress(BlockingIOError):
            return os.read(self.terminal[0], 1 << 20)[-4000:].decode(errors="replace")

    def inject_fault(self):
        hum = {"kind": "mains_hum", "channel": self.channel, "amplitude": 1.3 * self.full_scale}
        match self.fault.split():
            case ["level" | "clipping"]:
                self.call_machine(self.machine.inject, hum)
            case ["overspeed"]:
                self.call_machine(self.machine.set, rpm=1.8 * self.rpm)
            case ["lost", "sensor"]:
                self.call_machine(self.machine.inject, {"kind": "dropout", "channel": self.sensor})
            case ["dead", "sensor"]:
                self.call_machine(self.machine.inject, {"kind": "missed_tooth", "probability": 1})
            case ["gap"]:
                self.virtual.overflow()
            case ["lost", name]:
                self.virtual.disconnect(name.lower())
            case ["silent", "DAQ"]:
                self.virtual.delay(instrument="daq")
            case ["blocked", "terminal"]:
                fill_pipe(self.terminal[1])
            case ["client", name]:
                os.killpg(self.client.pid, getattr(signal, name))
            case ["supervisor", name]:
                self.supervisor.send_signal(getattr(signal, name))
            case ["method" | "script", *_]:
                Path("trigger").touch()

    def call_machine(self, function, *arguments, **options):
        with self.virtual._lock:
            self.virtual.instruments["daq"].advance_source()  # so that the change is not backdated
            function(*arguments, **options)

    def record_sent_blocks(self, daq):
        execute = daq.execute_message

        def execute_and_record(commands):
            if (reply := execute(commands)).startswith(b"#8"):
                codes = np.frombuffer(reply, "<i2", int(reply[2:10]) // 2, offset=10)
                self.sent_signatures.append(codes[::2][-SIGNATURE_LENGTH:] / 32768)
            return reply

        daq.execute_message = execute_and_record

    def count_lost_blocks(self):
        """Return how many blocks the DAQ sent after the last one that is in the recording."""
        if not Path("output/recording.nc").exists():
            return len(self.sent_signatures)
        values = recordings.read("output/recording.nc")[self.channel].values
        signature = values[np.isfinite(values)][-SIGNATURE_LENGTH:] / self.full_scale
        matches = [np.allclose(sent, signature, atol=1e-5) for sent in self.sent_signatures]
        return [*matches[::-1], True].index(True)


def fill_pipe(descriptor):
    # Reopening gives a descriptor that can be non-blocking while the client's is not.
    other = os.open(f"/dev/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while os.write(other, b"." * 4096):
            pass
    with suppress(BlockingIOError):
        while os.write(other, b"."):
            pass


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
