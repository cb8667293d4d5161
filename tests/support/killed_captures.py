"""A source whose every sample can be verified, and captures of it that are killed."""

import multiprocessing
import random
import signal
import time
from pathlib import Path

import numpy as np

import hil
import recordings
from recordings import Recording, Sampled, Source
from recordings.channels import count_samples_before
from recordings.journal import recover

RATE_HZ = 51_200
STEP_V = 10 / 32768


class CounterSource(Source):
    """Four channels that count ADC codes, so that one lost or repeated sample shows."""

    def __init__(self) -> None:
        self.now_s = 0.0

    @staticmethod
    def compute_volts(first: int, stop: int, channel: int) -> np.ndarray:
        return ((np.arange(first, stop) + 1000 * channel) % 60_001 - 30_000) * STEP_V

    def read(self, seconds: float) -> Recording:
        span_s = (self.now_s, self.now_s + seconds)
        self.now_s += seconds
        first, stop = (count_samples_before(time_s, RATE_HZ) for time_s in span_s)
        channels = {
            f"ch{n}": Sampled(self.compute_volts(first, stop, n), RATE_HZ, "V", first / RATE_HZ)
            for n in range(1, 5)
        }
        return Recording(channels, span_s=span_s)


def verify_samples(path: Path) -> int:
    """Return a capture's length, having checked every sample of it."""
    first = 0
    with recordings.stream(path) as source:
        for block in source.blocks(5.0):
            stop = first + len(block["ch1"])
            for n in range(1, 5):
                if block.marks or np.any(
                    block[f"ch{n}"].values != CounterSource.compute_volts(first, stop, n)
                ):
                    raise AssertionError(f"{path} is wrong after sample {first}")
            first = stop
    return first


def _capture_until_killed(resource: str, output_path: Path, pipe) -> None:
    hil.record(
        resource, 3600, output_path, rate_hz=RATE_HZ, progress=lambda s: s == 0.1 and pipe.send(s)
    )


def kill_captures(count: int, directory: Path) -> list[float]:
    """Kill captures at random moments; return for each the blocks that were sent but are lost."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "hil.capture", "pyvisa_py"])
    rng, lost = random.Random(0), []
    for run in range(count):
        output_path, (receiver, sender) = directory / f"{run}.nc", context.Pipe()
        with hil.serve(CounterSource(), fast=True) as virtual:
            child = context.Process(
                target=_capture_until_killed, args=(virtual.resource, output_path, sender)
            )
            child.start()
            started = receiver.poll(60)
            time.sleep(rng.uniform(0, 0.03))
            child.kill()
            child.join()
        if not started or child.exitcode != -signal.SIGKILL:
            raise AssertionError("the capture was not running")
        sent = round(virtual.instruments["daq"].wiring.now_s * RATE_HZ)
        lost.append((sent - verify_samples(recover(output_path))) / (RATE_HZ / 10))
        output_path.unlink()
    return lost
