"""Streams through NI's own client to a virtual chassis, and through PortAudio to an ALSA file."""

import ctypes.util
import math
import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hil
from hil.closed_loop import hardware
from hil.closed_loop.streams import WaveformSampler
from hil.device_config import VoltageStreamConfig
from hil.virtual import ni_chassis
from hil.virtual.ni_server import GrpcServer, NiService
from hil.virtual.wiring import Wiring
from recordings import InputError, Recording, Replay, Sampled
from tests.support.closed_loop import TONE_HZ, TOOTH_PERIOD_S, MockPlant

NI_BENCH = """
loop = { step_s = 0.05, buffer_s = 1 }
instruments.ni = { driver = "nidaqmx", server = "SERVER", rate_hz = 2048, stream_rate_hz = 25000 }
streams.tone = { channel = "tone", instrument = "ni", output = "cDAQ1Mod6/ao0", volts_per_unit = 2 }
streams.teeth = { channel = "teeth", instrument = "ni", output = "cDAQ1Mod6/ao1" }
"""
NI_CONTROL = """
channels.command = { instrument = "ni", input = "cDAQ1Mod1/ai0" }
controls.gain = { channel = "command", min = 0, max = 10, max_age_s = 9 }
"""
COERCED_RATE_HZ, FILTER_DELAY_S = 25_600, 0.0025
GENERATED_COUNT, REGENERATION_MODE, DONT_ALLOW, UNDERFLOW = 0x192B, 0x1453, 10158, -200290


class StreamingChassis(NiService):
    """Adds buffered analog outputs, whose clock is `clock_ratio` times as fast as the host's."""

    def __init__(self):
        command = Recording({"command": Sampled(np.full(60 * 2048, 2.0), 2048, "V")})
        super().__init__(Wiring(Replay(command), headroom=1.5), fast=False)
        self.clock_ratio, self.must_underflow = 1.0, False
        self.writes, self.queues_s, self.start_count = [], [], 0
        self.stream_task = self.generating_since = None

    def count_generated(self):
        elapsed_s = time.monotonic() - (self.generating_since or time.monotonic())
        return int(elapsed_s * self.clock_ratio * COERCED_RATE_HZ)

    def _execute_call(self, method, task, request):
        attribute = getattr(request, "attribute_raw", None)
        if attribute == REGENERATION_MODE:
            assert request.value_raw == DONT_ALLOW
            self.stream_task = task
        elif method == "WriteAnalogScalarF64" and self.stream_task in self.tasks.values():
            raise ni_chassis.DaqmxError(-50103, "The resource is reserved.")
        elif task is not self.stream_task or method == "ClearTask":
            return super()._execute_call(method, task, request)
        elif method == "WriteAnalogF64":
            queued_count = sum(write.shape[1] for write in self.writes) - self.count_generated()
            if self.generating_since and (self.must_underflow or queued_count < 0):
                raise ni_chassis.DaqmxError(UNDERFLOW, "The generation has stopped.")
            self.writes.append(np.reshape(request.write_array, (len(task.channels), -1)))
            self.queues_s.append(queued_count / COERCED_RATE_HZ)
            self.outputs |= dict.fromkeys(task.channels, math.nan)
            return {"samps_per_chan_written": request.num_samps_per_chan}
        elif method == "StartTask":
            self.generating_since = time.monotonic()
            self.start_count += 1
        elif method == "StopTask":
            self.generating_since, self.writes, self.must_underflow = None, [], False
        elif method.startswith("Get"):
            is_generated = attribute == GENERATED_COUNT
            return {"value": self.count_generated() if is_generated else len(task.channels)}
        return None


@pytest.fixture
def chassis():
    with closing(
        GrpcServer(service := StreamingChassis(), "127.0.0.1", 0, threading.RLock())
    ) as server:
        service.text = NI_BENCH.replace("SERVER", server.resource)
        yield service


def assert_matches_plant(tone_v, teeth_v, rate_hz, delay_s):
    """Compare with the plant's formulas, after the start of the filter."""
    times_s = np.arange(tone_v.size) / rate_hz - delay_s
    expected_v = 2 * np.sin(math.tau * TONE_HZ * times_s)
    assert np.abs(tone_v - expected_v)[times_s > delay_s].max() < 1e-3
    before = np.flatnonzero((teeth_v[:-1] < 2.5) & (teeth_v[1:] >= 2.5))
    edges_s = times_s[before] + (2.5 - teeth_v[before]) / np.diff(teeth_v)[before] / rate_hz
    assert edges_s.size >= int(times_s[-1] / TOOTH_PERIOD_S) - 1 > 20
    assert edges_s == pytest.approx((np.arange(edges_s.size) + 0.5) * TOOTH_PERIOD_S, abs=1e-8)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.floats(0.001, 0.02), st.sampled_from([9000.0, 10_000.0, 44_100.0, 100_000.0]))
def test_waveform_sampler_is_independent_of_step(step_s, rate_hz):
    plant = MockPlant()
    streams = {name: VoltageStreamConfig(channel=name, output=0) for name in ("tone", "teeth")}
    sampler = WaveformSampler(streams, rate_hz, plant.read(0))

    tone, teeth = np.hstack(
        [sampler.sample_block(block) for block in plant.blocks(step_s, 0.02 + 20 * step_s)]
    )

    assert_matches_plant(2 * tone, teeth, rate_hz, sampler.delay_s)


def test_waveform_sampler_gives_fault_as_logic_level():
    (plant := MockPlant()).inject({"kind": "outer", "start_s": 0.01205, "stop_s": 0.03105})
    sampler = WaveformSampler(
        {"a": VoltageStreamConfig(fault="outer", output=0)}, 10_000, plant.read(0)
    )

    (levels,) = np.hstack([sampler.sample_block(block) for block in plant.blocks(0.005, 0.05)])

    assert np.array_equal(np.flatnonzero(levels), 4 + np.arange(121, 311))


def test_ni_streams_match_plant_while_input_controls_it(open_loop, chassis):
    with open_loop(chassis.text + NI_CONTROL) as bench:
        for block in bench.blocks(0.1, 20):
            if block.start_s > 0.3 and block["level"].values[-1] != 1:
                break

    assert block["level"].values[-1] == pytest.approx(block["command"].values[-1], abs=1e-3)
    assert block.provenance["instruments"]["ni"]["stream_rate_hz"] == COERCED_RATE_HZ
    assert np.array_equal(chassis.writes[0], np.zeros((2, round(1.05 * COERCED_RATE_HZ))))
    assert_matches_plant(*np.hstack(chassis.writes[1:]), COERCED_RATE_HZ, FILTER_DELAY_S)
    assert chassis.outputs == {"cDAQ1Mod6/ao0": 0, "cDAQ1Mod6/ao1": 0}


def test_ni_streams_count_underflow_and_restart(open_loop, chassis):
    with open_loop(chassis.text) as bench:
        bench.read(0.1)
        assert bench.loop_report["underrun_count"] == 0
        chassis.must_underflow = True
        next(block for block in bench.blocks(0.1, 20) if chassis.start_count == 2)
        bench.read(0.3)

    assert bench.loop_report["underrun_count"] == 1
    assert np.ptp(np.hstack(chassis.writes)[0]) > 3.9


@pytest.mark.parametrize("clock_ratio", [0.7, 1.3])
def test_loop_follows_sample_clock_of_streams(open_loop, chassis, monkeypatch, clock_ratio):
    # The drift and its correction are exaggerated, to show within 2 s.
    monkeypatch.setattr(hardware, "MAX_CLOCK_CORRECTION", 0.5)
    monkeypatch.setattr(hardware, "CLOCK_TIME_CONSTANT_S", 0.2)
    chassis.clock_ratio = clock_ratio
    with open_loop(chassis.text) as bench:
        delays_s = bench.read(2)["loop_delay"].values

    queues_s = chassis.queues_s[31:41] + clock_ratio * delays_s[30:]
    assert np.median(queues_s) == pytest.approx(1, abs=0.3)  # uncorrected: 0.47 or 1.53


@pytest.mark.parametrize(
    ("old", "new", "error_class", "message"),
    [
        ("volts_per_unit = 2", "volts_per_unit = 6", InputError, "past max_v = 5"),
        ("= 25000", "= 5000", InputError, "edges are 1235 µs apart"),
        ('channel = "tone"', 'channel = "level"', hil.LimitExceeded, "would reach 6 V"),
    ],
)
def test_ni_streams_never_exceed_range(open_loop, chassis, old, new, error_class, message):
    def run_loop():
        with open_loop(chassis.text.replace(old, new)) as bench:
            bench.set(gain=3)
            bench.read(9)

    with pytest.raises(error_class, match=message):
        run_loop()

    assert all(np.abs(write).max() <= 5 for write in chassis.writes)
    assert chassis.outputs == {"cDAQ1Mod6/ao0": 0, "cDAQ1Mod6/ao1": 0}


# Debian's PortAudio aborts unless one PCM cannot be opened.
ALSA_CONFIG = """
pcm.sink {{ type null }}
pcm.log {{ type file; slave.pcm sink; file "{path}"; format raw }}
pcm.speaker {{ type plug; slave {{ pcm log; format S32_LE; rate 48000; channels 2 }} }}
pcm.absent {{ type hw; card 31 }}
"""
SOUND_BENCH = """
loop = { step_s = 0.02, buffer_s = 0.2 }
instruments.card = { driver = "sound-card", device = "speaker", output_full_scale_v = 8 }
streams.tone = { channel = "tone", instrument = "card", output = 2, volts_per_unit = 2 }
streams.teeth = { channel = "teeth", instrument = "card", output = 1 }
"""
SOUND_PROGRAM = """
import sys, hil
from tests.support.closed_loop import MockPlant
with hil.open_bench(sys.argv[1], plant=MockPlant()) as bench:
    bench.read(1)
"""


@pytest.mark.skipif(
    not (sys.platform == "linux" and ctypes.util.find_library("portaudio")),
    reason="needs PortAudio and ALSA",
)
def test_sound_card_streams_match_plant(tmp_path, write_text_file, pytestconfig):
    environment = {
        "ALSA_CONFIG_PATH": str(
            write_text_file(ALSA_CONFIG.format(path=tmp_path / "a.raw"), "alsa.conf")
        ),
        "JACK_NO_START_SERVER": "1",
        "JACK_DEFAULT_SERVER": f"evrig-test-{os.getpid()}",
    }

    arguments = [sys.executable, "-c", SOUND_PROGRAM, write_text_file(SOUND_BENCH)]
    subprocess.run(arguments, cwd=pytestconfig.rootpath, env=os.environ | environment, check=True)

    volts = np.fromfile(tmp_path / "a.raw", "<i4").reshape(-1, 2).T * (8 / 2**31)
    silence_count = round(0.22 * 48_000)
    assert not volts[:, :silence_count].any()
    teeth_v, tone_v = volts[:, silence_count:]
    assert_matches_plant(tone_v, teeth_v, 48_000, FILTER_DELAY_S)


def test_sound_card_rejects_stream_beyond_full_scale(open_loop):
    with pytest.raises(InputError, match="output_full_scale_v of at least that, got 1"):
        open_loop(SOUND_BENCH.replace("_v = 8", "_v = 1"))
