"""Speed and studies of continuous monitoring on the simulated vehicle."""

import itertools
import socket
import tempfile
import threading
import time
import urllib.request
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil

from benchmarks.harness import Row, measure_time, register_benchmark, register_study
from hil.acquisition import shift_block
from recordings.nameplate.vehicle import LOCATIONS
from recordings.recording import select_channels
from recordings.source import Replay, Source
from scenarios.monitoring.runner import run_monitor
from simulator import Vehicle

WHEEL_CHANNELS = [f"{name}_{location}" for name in ("vibration", "tacho") for location in LOCATIONS]
CHANNELS = [*WHEEL_CHANNELS, "crank", "cam", "fuel_command", "vehicle_speed"]
SPALL = {"width_mm": 0.5, "depth_mm": 0.1}
DEFECTS = {"outer": SPALL, "inner": SPALL, "ball": SPALL, "cage": {}}
MAX_LATENCY_S = 10.0


def create_vehicle(directory, times_s, speeds_rpm, unit=0, channels=CHANNELS):
    """Return a vehicle whose wheels follow `speeds_rpm`, with the range extender running."""
    radius_m = Vehicle().motor.parameters.tyre_radius_m
    rows = np.column_stack([times_s, np.multiply(speeds_rpm, 2 * np.pi * radius_m * 0.06)])
    np.savetxt(
        path := Path(directory, "cycle.csv"),
        rows,
        "%.3f",
        ",",
        header="time_s,speed_kmh",
        comments="",
    )
    keys = {"drive_cycle": path, "step_us": 40, "state_of_charge": 0.1, "battery_kwh": 100}
    return Vehicle(keys, unit=unit, channels=channels)


class Playlist(Source):
    """Recordings one after another, on one time axis."""

    def __init__(self, recordings):
        self._recordings, self._replay, self._now_s = iter(recordings), None, 0.0

    def read(self, seconds):
        if self._replay is None or (block := self._replay.read(seconds)).seconds <= 0:
            self._replay = Replay(next(self._recordings))
            block = self._replay.read(seconds)
        block = shift_block(block, self._now_s - block.start_s)
        self._now_s = block.stop_s
        return block


def request_page(url, stop):
    """Fetch the page's state, and leave another connection stalled, until `stop` is set."""
    while True:
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)):
            urllib.request.urlopen(f"{url}state.json", timeout=600).read()
            if stop.wait(30):
                return


@register_benchmark
def measure_monitor():
    """Time the monitor with its default settings, on a recording in memory."""
    with tempfile.TemporaryDirectory() as directory:
        recording = create_vehicle(directory, [0, 60], [450, 600], channels=None).read(30)
        for name, channels in ("all channels", list(recording)), ("no motor currents", CHANNELS):
            signal = select_channels(recording, channels)
            run_job = partial(run_monitor, signal, out=directory, overwrite=True)
            run_job(seconds=4)
            seconds, _ = measure_time(run_job, repeats=2)
            note = f"{signal.seconds / seconds:.0f}× real time"
            yield Row(f"Monitor of a vehicle, {name}", "30 s, 5 parts", seconds, note=note)


@register_study
def measure_monitor_endurance(hours=8):
    """Replay 224 s of a healthy vehicle for 8 hours, with a faulty stretch at the end of each."""
    with tempfile.TemporaryDirectory() as directory:
        vehicle = create_vehicle(directory, [0, 60, 150, 240, 400], [300, 600, 450, 300, 500])
        vehicle.read(8)  # the engine starts
        healthy = vehicle.read(224)
        onset_s = vehicle.time_s + 2
        vehicle.inject(kind="outer", location="rear_right", start_s=onset_s, **SPALL)
        vehicle.inject(kind="misfire", cylinder=2, start_s=onset_s)
        faulty = vehicle.read(16)  # completes an hour
        stop, process, samples, alarms = threading.Event(), psutil.Process(), [], []
        out = Path(directory, "out")

        def record_event(event):
            if event["event"] == "start":
                threading.Thread(
                    target=request_page, args=(event["url"], stop), daemon=True
                ).start()
            elif event["event"] == "alarm":
                alarms.append(event)
            elif event["event"] == "trend" and event["time_s"] >= 3600 * (len(samples) + 1):
                size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
                samples.append((process.memory_info().rss, size, time.process_time()))
                stop.set() if len(samples) == hours else None

        source = Playlist(itertools.cycle([*[healthy] * 16, faulty]))
        options = {"seconds": 3600 * hours, "interval_s": 8, "trend_s": 120, "port": 0}
        started_s = time.process_time()
        run_monitor(source, out=out, on_event=record_event, **options)
    for hour, (rss, size, cpu_s) in enumerate(samples, 1):
        raised = [each for each in alarms if 0 < 3600 * hour - each["time_s"] + 1 <= 3600]
        expected = {("rear_right", "outer"), ("engine", "misfire-2")}
        onset_s = 3600 * hour - 14
        latencies_s = {
            each["part"]: f"{each['time_s'] - onset_s:.0f}"
            for each in raised
            if (each["part"], each["label"]) in expected and each["time_s"] > onset_s
        }
        yield {
            "hour": hour,
            "resident memory [MB]": f"{rss / 1e6:.0f}",
            "disk [MB]": f"{size / 1e6:.0f}",
            "CPU time [s]": f"{cpu_s - started_s:.0f}",
            "spall named after [s]": latencies_s.get("rear_right", "missed"),
            "misfire named after [s]": latencies_s.get("engine", "missed"),
            "other alarms": len(raised) - len(latencies_s),
        }


@register_study
def measure_monitor_latency():
    """Start one defect in one wheel of a vehicle at constant speed, for each wheel."""
    for (kind_index, kind), rpm in itertools.product(enumerate(DEFECTS), (300, 450, 600)):
        latencies_s, other_count = [], 0
        for index, location in enumerate(LOCATIONS):
            with tempfile.TemporaryDirectory() as directory:
                unit = 100 * rpm + 10 * kind_index + index
                vehicle = create_vehicle(directory, [0, 60], [rpm, rpm], unit, WHEEL_CHANNELS)
                onset_s, stop = 9 + 0.53 * index, threading.Event()  # after a full healthy window
                vehicle.inject(kind=kind, location=location, start_s=onset_s, **DEFECTS[kind])

                def stop_at_alarm(event, expected=(location, kind), stop=stop):
                    if event["event"] == "alarm" and (event["part"], event["label"]) == expected:
                        stop.set()

                options = {"seconds": onset_s + MAX_LATENCY_S, "max_disk_mb": 0, "stop": stop}
                result = run_monitor(vehicle, out=directory, on_event=stop_at_alarm, **options)
            correct = [
                alarm.time_s - onset_s
                for alarm in result.alarms
                if (alarm.part, alarm.label) == (location, kind) and alarm.time_s > onset_s
            ]
            latencies_s += correct
            other_count += len(result.alarms) - len(correct)
        yield {
            "defect": kind,
            "speed [rpm]": rpm,
            "named within 10 s": f"{len(latencies_s)} of {len(LOCATIONS)}",
            "median latency [s]": f"{np.median(latencies_s):.1f}" if latencies_s else "",
            "longest [s]": f"{max(latencies_s):.1f}" if latencies_s else "",
            "other alarms": other_count,
        }


@register_study
def measure_monitor_drive_cycle():
    """Follow every channel of a healthy vehicle through one WLTC, with the default settings."""
    vehicle = Vehicle({"step_us": 40}, unit=1)
    with tempfile.TemporaryDirectory() as directory:
        result = run_monitor(vehicle, out=directory, seconds=vehicle.duration_s)
    for name, part in result.parts.items():
        durations_s = {f"{key} [s]": round(value) for key, value in part.durations_s.items()}
        yield {"part": name, "alarms": part.alarm_count} | durations_s
