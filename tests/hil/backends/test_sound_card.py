import ctypes.util
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import diagnosis
import hil
import recordings
import simulator
from hil.backends import sound_card
from recordings import InputError, Nameplate

RATE_HZ = 48_000
# Debian's PortAudio aborts unless one PCM cannot be opened.
ALSA_CONFIG = """
pcm.sink {{ type null }}
pcm.replay {{ type file; slave.pcm sink; file /dev/null; infile "{path}"; format raw }}
pcm.sensor {{ type plug; slave {{ pcm replay; format S32_LE; rate 48000; channels 2 }} }}
pcm.absent {{ type hw; card 31 }}
"""
BENCH_FILE = """
instruments.card = { driver = "sound-card", device = "sensor", full_scale_v = 2 }
channels.vibration = { instrument = "card", input = 2, volts_per_unit = 0.0078125, unit = "m/s²" }
channels.other = { instrument = "card", input = 1 }
"""
DIGIDUCER = "Microphone (333D01 1012345{}{}160115)"


@pytest.fixture
def record_from_alsa(tmp_path):
    if not (sys.platform == "linux" and ctypes.util.find_library("portaudio")):
        pytest.skip("needs PortAudio and ALSA")

    def run_record(codes, bench_text):
        codes.astype("<i4").tofile(tmp_path / "signal.raw")
        (tmp_path / "alsa.conf").write_text(ALSA_CONFIG.format(path=tmp_path / "signal.raw"))
        (tmp_path / "bench.toml").write_text(bench_text)
        environment = {
            "ALSA_CONFIG_PATH": str(tmp_path / "alsa.conf"),
            "JACK_NO_START_SERVER": "1",
            "JACK_DEFAULT_SERVER": f"evrig-test-{os.getpid()}",
        }
        arguments = ["bench.toml", "--seconds", str(len(codes) / RATE_HZ), "--out", "a.nc"]
        return subprocess.run(
            [sys.executable, "-m", "evrig", "record", *arguments],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )

    return run_record


def test_sound_card_captures_alsa_file_device_bit_for_bit(record_from_alsa, tmp_path):
    wheel = simulator.Wheel({"rate_hz": RATE_HZ}, seed=1)
    wheel.inject({"kind": "outer", "width_mm": 0.5, "depth_mm": 0.1})
    played = wheel.read(4)
    vibration = np.rint(played["vibration"].values / 256 * 2**23)
    noise = np.random.default_rng(0).integers(-(2**22), 2**22, vibration.size)
    codes = np.stack([noise, vibration], axis=1).astype(np.int32) << 8

    result = record_from_alsa(codes, BENCH_FILE)

    assert result.returncode == 0, result.stderr
    captured = recordings.read(tmp_path / "a.nc")
    assert np.array_equal(captured["vibration"].values * 2**23, codes[:, 1])
    assert np.array_equal(captured["other"].values * 2**30, codes[:, 0])
    assert (captured["other"].rate_hz, captured.marks) == (RATE_HZ, ())
    keys = played.nameplate.model_dump(include={"bearing", "rotating_ring", "rpm"})
    assert diagnosis.diagnose(captured.described(Nameplate(**keys))).label == "outer"


def test_sound_card_rejects_rate_that_alsa_would_resample(record_from_alsa):
    bench_text = BENCH_FILE.replace("full_scale_v", "rate_hz = 44100, full_scale_v")
    result = record_from_alsa(np.zeros((RATE_HZ, 2)), bench_text)
    assert result.returncode == 2
    assert "would resample from 48000" in result.stderr


@pytest.fixture
def portaudio(monkeypatch):
    """A mock of sounddevice on Windows, with one sensor under three host APIs."""
    library = mock.Mock(PortAudioError=OSError)
    library.query_hostapis.return_value = [
        {"name": name} for name in ("MME", "Windows WASAPI", "Windows WDM-KS")
    ]
    device = {"name": DIGIDUCER.format("33554", "65536"), "max_input_channels": 2}
    library.query_devices.return_value = [
        device | {"index": index, "hostapi": index, "default_samplerate": RATE_HZ}
        for index in range(3)
    ]
    library.overflows = []
    library.code = 65_536 << 8

    def read_frames(count):
        has_overflowed = bool(library.overflows and library.overflows.pop())
        return np.full((count, 2), library.code, np.int32), has_overflowed

    library.InputStream.return_value = SimpleNamespace(
        samplerate=RATE_HZ, read_available=4800, read=read_frames, start=list, close=list
    )
    monkeypatch.setitem(vars(sound_card), "sounddevice", library)
    return library


def create_bench(write_text_file, keys='host_api = "wasapi"', channels=""):
    instrument = f'[instruments.card]\ndriver = "sound-card"\ndevice = "333D"\n{keys}'
    return hil.open_bench(write_text_file(f"{channels}\n{instrument}"))


def test_sound_card_applies_calibration_and_marks_invalid_samples(portaudio, write_text_file):
    with create_bench(write_text_file) as bench:
        block = bench.read(0.1)
        portaudio.overflows, portaudio.code = [True], 0x7FFF0000
        marks = bench.read(5).marks
    assert (block["ch2"].unit, block["ch2"].values[0], block.marks) == ("m/s²", 1, ())
    assert block["ch1"].values[0] == pytest.approx(65_536 / 33_554)
    assert {mark.kind for mark in marks} == {"gap", "clipped"}
    portaudio.WasapiSettings.assert_called_once_with(exclusive=True)


@pytest.mark.parametrize(
    ("keys", "channel", "cause"),
    [
        ("", "input = 1", "match 2 of the inputs"),
        ('host_api = "MME"', "input = 1", "match 0 of the inputs that do not resample"),
        ('host_api = "WDM"', "input = 3", "has no input 3"),
        ('host_api = "WDM"', "input = 1, volts_per_unit = 0.01", "needs full_scale_v"),
    ],
)
def test_sound_card_rejects_invalid_configuration(portaudio, write_text_file, keys, channel, cause):
    channels = f'channels.x = {{ instrument = "card", {channel} }}'
    with pytest.raises(InputError, match=cause), create_bench(write_text_file, keys, channels):
        pass


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("485B39 212345608388600838861200131", ("V", [10, 10], "200131")),
        ("485B39 312345600419430041943200131", ("V", [10, 10], "200131")),
        (DIGIDUCER.format("32768", "65536"), ("m/s²", [256, 128], "160115")),
    ],
)
def test_parse_calibration_reads_each_format(name, expected):
    unit, full_scales, date = sound_card.parse_calibration(name)
    assert (unit, pytest.approx(full_scales, rel=1e-5), date) == expected


def test_parse_calibration_ignores_truncated_name():
    assert sound_card.parse_calibration(DIGIDUCER.format("32768", "65536")[:31]) is None
