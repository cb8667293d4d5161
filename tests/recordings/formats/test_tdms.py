"""TDMS files that npTDMS writes."""

import logging
import struct

import numpy as np
import pytest
from nptdms import ChannelObject, TdmsFile, TdmsWriter
from nptdms.log import log_manager
from numpy.testing import assert_allclose, assert_array_equal

from recordings import (
    FormatWarning,
    InputError,
    join,
    read,
    stream,
)
from recordings.formats import tdms
from tests.support.files import T, X, Y, get_left_out, get_rates


def write_tdms(path, *segments):
    with TdmsWriter(path) as writer:
        for segment in segments:
            writer.write_segment([ChannelObject(*channel) for channel in segment])
    return path


def test_tdms_streams_across_segments_and_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(tdms, "READ_AHEAD_SAMPLES", 16)
    properties = {"wf_increment": 5.0, "wf_xunit_string": "ms", "unit_string": "g"}
    path = write_tdms(tmp_path / "a.tdms", [("g", "x", X, properties)], [("g", "x", Y)])
    with stream(path) as source:
        channel = join(source.blocks(0.035))["x"]
    assert (channel.rate_hz, channel.unit) == (200, "g")
    assert_array_equal(channel.values, [*X, *Y])


def test_tdms_takes_rate_from_time_channel(tmp_path):
    stamps = np.datetime64("2024-01-01", "us") + np.arange(50) * np.timedelta64(10, "ms")
    groups = [("a", "Time", T), ("a", "x", X, {"wf_increment": 1.0}), ("b", "when", stamps)]
    groups += [("b", "x", Y), ("c", "y", Y), ("c", "note", ["one", "two"])]
    actual = get_rates(read(write_tdms(tmp_path / "a.tdms", groups)))
    assert actual == {"x": 200, "b/x": pytest.approx(100, rel=1e-5), "y": None}


def test_tdms_placeholder_interval_yields_to_rate_hz(tmp_path):
    path = write_tdms(tmp_path / "a.tdms", [("g", "x", X, {"wf_increment": 1.0})])
    assert get_rates(read(path, rate_hz=12_000)) == {"x": 12_000}


@pytest.mark.parametrize("log_level", [logging.WARNING, logging.ERROR])
def test_tdms_never_returns_raw_counts_of_unknown_scale(tmp_path, capfd, log_level):
    unknown = {"NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": "Map Ranges", "unit_string": "g"}
    linear = unknown | {"NI_Scale[0]_Scale_Type": "Linear"}
    linear |= {"NI_Scale[0]_Linear_Slope": 2.0, "NI_Scale[0]_Linear_Y_Intercept": 0.0}
    channels = [("g", "raw", X, unknown), ("g", "linear", X, linear)]
    channels += [("g", "scaled", X, unknown | {"NI_Scaling_Status": "scaled"})]
    log_manager.set_level(log_level)
    try:
        recording = read(write_tdms(tmp_path / "a.tdms", channels))
        with pytest.raises(InputError, match="physical units"):
            read(write_tdms(tmp_path / "b.tdms", channels[:1]))
    finally:
        log_manager.set_level(logging.WARNING)
    assert [c.values[0] for c in recording.channels.values()] == [2 * X[0], X[0]]
    assert "Map Ranges" in get_left_out(recording)["raw"]
    assert not capfd.readouterr().err


def test_tdms_aligns_channels_by_start_time(tmp_path):
    def create_channel(name, date, offset_s):
        properties = {"wf_start_time": np.datetime64(date, "us"), "wf_start_offset": offset_s}
        return name, name, X, properties | {"wf_increment": 0.005}

    cam, crank = ("cam", "2024-05-01T10:00:00.25", 0.5), ("crank", "2024-05-01T10:00", 0.0)
    channels = [create_channel(*entry) for entry in (cam, crank, ("relative", "1904-01-01", 0.0))]
    recording = read(path := write_tdms(tmp_path / "a.tdms", channels))
    file = TdmsFile.read(path)
    dates = [file[name][name].time_track(absolute_time=True) for name in ("cam", "crank")]
    expected_s = (dates[0] - dates[1][0]) / np.timedelta64(1, "s")
    assert_allclose(recording["cam"].times_s, expected_s, atol=2e-6)
    assert recording["crank"].start_s == recording["relative"].start_s == 0


def test_tdms_lists_channels_that_are_not_signals(tmp_path):
    spectrum = {"wf_xname": "Frequency", "wf_increment": 2.0}
    channels = [
        ("g", "x", X),
        ("g", "psd", Y, spectrum),
        ("g", "dead", X[:0]),
        ("g", "note", ["a", "b"]),
    ]
    channels += [("g", "pressure", Y, {"wf_xname": "Angle", "wf_xunit_string": "deg"})]
    recording = read(write_tdms(tmp_path / "a.tdms", channels), rate_hz=1000)
    assert list(recording) == ["x"]
    assert get_left_out(recording) == {
        "psd": "a spectrum",
        "dead": "empty",
        "note": "text",
        "pressure": "a function of deg, not of time",
    }


@pytest.mark.parametrize(("lost_bytes", "sample_count"), [(0, 100), (85, 89), (410, 50)])
def test_tdms_reads_unclosed_file_with_warning(tmp_path, capfd, lost_bytes, sample_count):
    segment = [("g", "x", X, {"wf_increment": 1 / 12_800})]
    data = bytearray(write_tdms(path := tmp_path / "a.tdms", segment, segment).read_bytes())
    struct.pack_into("<q", data, data.rindex(b"TDSm") + 12, -1)
    path.write_bytes(data[: len(data) - lost_bytes])
    with pytest.warns(FormatWarning, match="did not close the file"):
        recording = read(path)
    assert get_rates(recording) == {"x": 12_800}
    assert_array_equal(recording["x"].values, np.r_[X, X][:sample_count])
    assert not capfd.readouterr().err
