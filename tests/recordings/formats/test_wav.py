"""WAV, W64 and FLAC files from other programs."""

import struct

import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile
import scipy.sparse
import soundfile
from numpy.testing import assert_array_equal

from recordings import (
    InputError,
    describe,
    read,
)
from tests.support.files import get_rates


def test_wav_scales_integers_to_full_scale_of_one(tmp_path):
    scipy.io.wavfile.write(tmp_path / "a.wav", 8000, np.array([[-32768, 0], [16384, 1]], np.int16))
    recording = read(tmp_path / "a.wav")
    assert get_rates(recording) == {"column 1": 8000, "column 2": 8000}
    assert recording["column 1"].values.tolist() == [-1, 0.5]
    with pytest.raises(InputError, match=r"8000 Hz, not 12000 Hz"):
        read(tmp_path / "a.wav", rate_hz=12_000)


@pytest.mark.parametrize("size", [0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_wav_reads_to_end_when_size_is_placeholder(tmp_path, size):
    scipy.io.wavfile.write(path := tmp_path / "a.wav", 8000, np.arange(100, dtype=np.int16))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, 4, min(size + 36, 0xFFFFFFFF))
    struct.pack_into("<I", data, 40, size)
    path.write_bytes(data)
    assert_array_equal(read(path)["column 1"].values, np.arange(100) / 32768)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32"])
def test_wav_marks_runs_at_full_scale_but_not_normalised_peaks(tmp_path, subtype):
    clipped, normalised = np.zeros((2, 100))
    clipped[10:14], clipped[50:53], normalised[[20, 40]] = 1, -1, (1, -1)
    soundfile.write(tmp_path / "a.wav", np.c_[normalised, clipped], 100, subtype)
    expected = (("clipped", 0.1, 0.14, "column 2"), ("clipped", 0.5, 0.53, "column 2"))
    assert read(tmp_path / "a.wav").marks == expected


@pytest.mark.parametrize("name", ["W64", "FLAC"])
def test_audio_container_is_read_and_rejected_when_truncated(tmp_path, name):
    counts = np.random.default_rng(0).integers(-9000, 9000, (20_000, 2), np.int16)
    soundfile.write(path := tmp_path / "a", counts, 48_000, "PCM_16", format=name)
    assert describe(path)["format"] == name
    assert_array_equal(read(path)["column 2"].values, counts[:, 1] / 32768)
    path.write_bytes(path.read_bytes()[:40_000])
    with pytest.raises(InputError, match="truncated"):
        read(path)
