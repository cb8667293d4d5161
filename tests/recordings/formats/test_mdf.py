"""MDF files that asammdf writes."""

import sys
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from recordings import (
    InputError,
    Nameplate,
    read,
    stream,
)
from recordings.formats import ReadContext, isolation, mdf
from tests.support.files import T, X, get_left_out, get_rates

asammdf = pytest.importorskip("asammdf")


def test_mdf_applies_conversions_and_marks_invalid_samples(tmp_path, capfd):
    raw, invalid = np.arange(50, dtype=np.int16), np.arange(50) == 7
    with asammdf.MDF() as file:
        scaled = {"conversion": {"a": 0.5, "b": 1.0}, "invalidation_bits": invalid}
        file.append([asammdf.Signal(raw, T, "rpm", "speed", **scaled)])
        file.append([asammdf.Signal(X, T**2, "V", "events")])
        path = file.save(tmp_path / "a.mf4")
    recording = read(path)
    assert get_rates(recording) == {"speed": 200, "events": None}
    assert_array_equal(recording["speed"].values, np.where(invalid, np.nan, raw / 2 + 1))
    assert recording.marks == (("gap", 0.035, 0.04, "speed"),)
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(InputError, match="truncated"):
        read(path)
    assert capfd.readouterr() == ("", "")


def test_mdf_reads_version_3(tmp_path):
    with asammdf.MDF(version="3.30") as file:
        file.append([asammdf.Signal(X, T, "V", "x")])
        recording = read(file.save(tmp_path / "a.mdf"))
    assert get_rates(recording) == {"x": 200}
    assert_array_equal(recording["x"].values, X)


def test_mdf_error_names_package_when_library_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "asammdf", None)
    with pytest.raises(InputError, match="asammdf is required"):
        mdf.load_mdf(tmp_path / "a.mf4", None)


def write_mdf(path, *groups, version="4.10", compression=0):
    with asammdf.MDF(version=version) as file:
        file.configure(write_fragment_size=256)
        for group in groups:
            file.append(group)
        return file.save(path, compression=compression)


FLAG_TABLE = {"val_0": 0, "text_0": "off", "val_1": 1, "text_1": "on"}


@pytest.mark.parametrize("version", ["3.30", "4.10"])
def test_mdf_reads_flag_with_text_table_as_numbers(tmp_path, version):
    flags = (X > 0).astype(np.uint8)
    signals = [
        asammdf.Signal(flags, T, name="misfire", conversion=FLAG_TABLE),
        asammdf.Signal(np.array([b"text"] * 50), T, name="note", encoding="latin-1"),
    ]
    recording = read(write_mdf(tmp_path / "a.mf4", signals, version=version))
    assert_array_equal(recording["misfire"].values, flags)
    assert get_left_out(recording) == {"note": "text"}


@pytest.mark.parametrize("compression", [0, 2])
def test_mdf_pages_join_to_the_signal_with_sentinels_as_gaps(tmp_path, monkeypatch, compression):
    raw = np.where(np.arange(50) < 20, 255, np.arange(50)).astype(np.uint8)
    conversion = {"val_0": 255, "text_0": "SNA", "default_addr": {"a": 2.0, "b": 0.0}}
    signals = [
        asammdf.Signal(raw, T, "rpm", "speed", conversion=conversion),
        asammdf.Signal(X, T, name="x"),
    ]
    path = write_mdf(tmp_path / "a.mf4", signals, compression=compression)
    monkeypatch.setattr(mdf, "PAGE_BYTES", 100)
    with ExitStack() as stack:
        recording = mdf.load_mdf(path, ReadContext(stack, None, Nameplate()))
        assert_array_equal(recording["speed"].values[:], np.where(raw == 255, np.nan, 2.0 * raw))
        assert_array_equal(recording["x"].values[:], X)
    assert recording.marks == (("gap", 0, 0.1, "speed"),)


def test_mdf_streams_from_worker_after_its_restart(tmp_path):
    values = np.arange(isolation.MAX_TRANSFERRED_VALUES + 1).astype(np.uint8)
    with asammdf.MDF() as file:
        file.append([asammdf.Signal(values, np.arange(values.size) / 1000, name="x")])
        path = file.save(tmp_path / "a.mf4")
    with stream(path) as source:
        assert_array_equal(source.read(1)["x"].values, values[:1000])
        isolation.stop_worker()
        assert_array_equal(source.read(1)["x"].values, values[1000:2000])


def test_mdf_keeps_angle_axis_and_never_takes_it_for_time(tmp_path):
    angles = np.arange(50.0) * 6
    pressure = asammdf.Signal(X, angles, "bar", "pressure", master_metadata=("angle", 2))
    recording = read(path := write_mdf(tmp_path / "a.mf4", [pressure]))
    assert get_rates(recording) == {"angle": None, "pressure": None}
    assert_array_equal(recording["angle"].values, angles)
    with pytest.raises(InputError, match="over angle, not over time"):
        read(path, rate_hz=1000)
    times = asammdf.Signal(T, angles, "s", "time", master_metadata=("angle", 2))
    recording = read(write_mdf(tmp_path / "b.mf4", [pressure, times]))
    assert get_rates(recording) == {"angle": 200, "pressure": 200}
