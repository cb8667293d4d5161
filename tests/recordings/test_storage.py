"""Writing, streaming, describing and converting."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import soundfile
import xarray
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from recordings import Edges, InputError, Nameplate, Recording, Replay, Sampled, join
from recordings.formats import wav
from recordings.storage import FormatWarning, convert, describe, read, stream, write

pytestmark = pytest.mark.filterwarnings("ignore::recordings.FormatWarning")
SUFFIXES = [".nc", ".mat", ".wav", ".csv"]


def select_channels(recording, *names):
    return replace(recording, channels={name: recording[name] for name in names})


def select_writable_channels(recording, suffix):
    """Omit the channels that WAV rejects."""
    return (
        select_channels(recording, "vibration", "tacho", "cam") if suffix == ".wav" else recording
    )


def test_read_opens_version_1_file(everything, assert_same):
    assert_same(read(Path(__file__).parent / "data" / "version-1.nc"), everything)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_round_trips_all_channel_kinds(tmp_path, everything, assert_same, suffix):
    recording = select_writable_channels(everything, suffix)
    write(recording, path := tmp_path / f"a{suffix}")
    assert_same(read(path), recording, header=suffix != ".csv")
    assert_same(read(path.rename(tmp_path / "no suffix")), recording, header=False)


AMBIGUOUS_NAMES = [
    "time",
    "t",
    "x",
    "1",
    "Sample",
    "dt",
    "Start",
    "=1+1",
    "a,b",
    "a [b]",
    "# x",
    "end",
    "V",
]
AMBIGUOUS_NAMES += [
    "../up",
    "file",
    "Comment",
    "time_s",
    "evrig",
    "a;b",
    'say "x"',
    "fs",
    "Zeit (ms)",
    "-",
]
NAMES = st.sampled_from(AMBIGUOUS_NAMES) | st.from_regex(
    r"[a-zµ振]([a-z_ 0-9]{0,8}[a-z])?", fullmatch=True
)


@st.composite
def generate_recordings(draw, suffix):
    channels, time_base = {}, None
    for name in draw(st.lists(NAMES, min_size=1, max_size=4, unique=True)):
        if not time_base or (suffix != ".wav" and draw(st.booleans())):
            rates = [1000.0, 12_800.0, 24414.0625, 2e9] + [None, 0.25] * (suffix != ".wav")
            rate_hz = draw(st.sampled_from(rates))
            start_s = draw(st.integers(-50, 5000)) / rate_hz if rate_hz else 0.0
            time_base = draw(st.integers(2, 60)), rate_hz, start_s
        dtype = np.float32 if suffix == ".wav" else draw(st.sampled_from([np.float32, np.float64]))
        values = draw(arrays(dtype, time_base[0], elements={"allow_infinity": suffix != ".csv"}))
        unit = draw(st.sampled_from(["", "V", "m/s²", "s", "N m", "%"]))
        channels[name] = Sampled(values, time_base[1], unit, time_base[2])
    if draw(st.booleans()):
        steps_s = draw(st.lists(st.floats(1e-6, 0.1), min_size=1, max_size=80))
        channels["edges 1"] = Edges(np.cumsum(steps_s))
    return Recording(channels)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(data=st.data())
def test_write_round_trips_any_recording(tmp_path_factory, assert_same, suffix, data):
    recording = data.draw(generate_recordings(suffix))
    write(recording, path := tmp_path_factory.getbasetemp() / f"any{suffix}", overwrite=True)
    assert_same(read(path), recording, header=suffix != ".csv")


@pytest.mark.parametrize("name", AMBIGUOUS_NAMES)
@pytest.mark.parametrize("rate_hz", [None, 100.0])
def test_csv_keeps_increasing_channel_of_any_name(tmp_path, assert_same, name, rate_hz):
    recording = Recording({name: Sampled(np.arange(20.0), rate_hz)})
    write(recording, tmp_path / "a.csv")
    assert_same(read(tmp_path / "a.csv"), recording, header=False)


@pytest.mark.parametrize("block_s", [0.0013, 0.07, 5])
def test_nc_bytes_depend_on_the_recording_alone(tmp_path, everything, block_s):
    recording = replace(everything, marks=everything.marks[::-1])
    write(recording, tmp_path / "whole.nc")
    write(Replay(recording).blocks(block_s), tmp_path / "blocks.nc")
    assert (tmp_path / "whole.nc").read_bytes() == (tmp_path / "blocks.nc").read_bytes()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("block_s", [0.0037, 1])
def test_stream_equals_read(tmp_path, everything, assert_same, suffix, block_s):
    recording = select_writable_channels(everything, suffix)
    volts = replace(recording["vibration"], unit="mV")
    write(
        replace(recording, channels=recording.channels | {"vibration": volts}),
        path := tmp_path / f"a{suffix}",
    )
    nameplate = Nameplate(
        rpm=600, sensitivities={"vibration": {"volts_per_unit": 0.1, "unit": "g"}}
    )
    whole = read(path, nameplate=nameplate, rate_hz=1000)
    assert_allclose(whole["vibration"].values, volts.values / 100, rtol=1e-6)
    with stream(path, nameplate=nameplate, rate_hz=1000) as source:
        assert source.nameplate.rpm == 600
        assert_same(join(source.blocks(block_s)), whole)


@pytest.mark.parametrize("suffix", [".nc", ".wav"])
def test_stream_reads_file_past_memory_limit(tmp_path, monkeypatch, suffix):
    write(Recording({"x": Sampled(np.ones(5000), 1000)}), path := tmp_path / f"a{suffix}")
    monkeypatch.setattr("recordings.channels.MAX_VALUE_COUNT", 1000)
    with pytest.raises(InputError, match="5,000 values is past the limit of 1,000"):
        read(path)
    with stream(path) as source:
        assert sum(len(block["x"]) for block in source.blocks(0.5)) == 5000


def test_stream_error_names_parameter_when_rate_is_missing(tmp_path):
    (path := tmp_path / "a.txt").write_text("1\n5\n2\n")
    with stream(path) as source, pytest.raises(InputError, match=r"a\.txt.*rate_hz"):
        source.read(1)
    with stream(path, rate_hz=2) as source:
        assert source.read(1)["column 1"].values.tolist() == [1, 5]


def test_nc_opens_in_xarray_with_units_and_time(tmp_path, everything):
    write(everything, tmp_path / "a.nc")
    with xarray.open_dataset(tmp_path / "a.nc") as dataset:
        assert dataset.vibration.units == "m/s²"
        assert_array_equal(dataset.vibration, everything["vibration"].values)
        assert_allclose(dataset.vibration.time, 2 + np.arange(200) / 1000, rtol=1e-15)
        assert_array_equal(dataset.level[dataset.level.dims[0]], [2.01, 2.02, 2.15])
        assert dataset.channel_1_slow.long_name == "1 / slow"


def test_nc_opens_after_edit_unless_format_is_newer(tmp_path, everything):
    write(everything, path := tmp_path / "a.nc")
    with netCDF4.Dataset(path, "a") as file:
        file["vibration"][0] = 9
    assert read(path)["vibration"].values[0] == 9
    with netCDF4.Dataset(path, "a") as file:
        file.evrig_format = 2
    with pytest.raises(InputError, match="format 2; upgrade"):
        read(path)


def test_write_output_opens_in_other_libraries(tmp_path, everything):
    recording, values = (
        select_channels(everything, "vibration", "tacho"),
        everything["vibration"].values,
    )
    for suffix in SUFFIXES:
        write(recording, tmp_path / f"a{suffix}")
    frame = pd.read_csv(tmp_path / "a.csv")
    assert list(frame) == ["time_s", "vibration [m/s²]", "tacho [edge times in s]"]
    assert_array_equal(frame["vibration [m/s²]"], values)
    named = scipy.io.loadmat(tmp_path / "a.mat", squeeze_me=True)
    assert (named["vibration_rate_hz"], named["vibration_unit"]) == (1000, "m/s²")
    assert_array_equal(named["vibration"], values)
    tracks, rate_hz = soundfile.read(tmp_path / "a.wav")
    assert_array_equal(tracks[:, 0], values)
    pulses = tracks[:, 1]
    (before,) = np.nonzero((pulses[:-1] < 0.5) & (pulses[1:] >= 0.5))
    crossings = before + (0.5 - pulses[before]) / (pulses[before + 1] - pulses[before])
    assert_allclose(2 + crossings / rate_hz, recording["tacho"].times_s, atol=1e-9)


def test_wav_uses_rf64_when_long(tmp_path, monkeypatch, everything, assert_same):
    monkeypatch.setattr(wav, "MAX_RIFF_BYTES", 0)
    write(recording := select_writable_channels(everything, ".wav"), path := tmp_path / "a.wav")
    assert path.read_bytes().startswith(b"RF64")
    assert_same(read(path), recording)


def test_write_reports_what_format_cannot_store(tmp_path, everything):
    with pytest.warns(FormatWarning, match="CSV .* the nameplate"):
        write(everything, tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"1000 Hz.*20 Hz.*specify channels"):
        write(everything, tmp_path / "a.wav")
    dense = Recording({"x": everything["vibration"], "crank": Edges(2 + np.arange(50) / 900)})
    with pytest.warns(FormatWarning, match="only evrig will see crank"):
        write(dense, tmp_path / "b.wav")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "b.wav"]


def test_csv_escapes_formula_names(tmp_path):
    names = ["=cmd|'/c calc'!A0", "+1+1", "@SUM(A1)", "-A1"]
    write(Recording({name: Sampled(np.ones(3), 10) for name in names}), tmp_path / "a.csv")
    assert all(header.startswith("'") for header in list(pd.read_csv(tmp_path / "a.csv"))[1:])
    assert list(read(tmp_path / "a.csv").channels) == names


def test_describe_is_strict_json(tmp_path, everything):
    write(everything, tmp_path / "a.nc")
    summary = json.loads(json.dumps(describe(tmp_path / "a.nc"), allow_nan=False))
    assert summary["channels"][1] == {
        **{"name": "1 / slow", "kind": "sampled", "unit": "°C", "samples": 4, "rate_hz": 20},
        **{"first_value": 1.5, "rms": pytest.approx(np.sqrt((1.5**2 + 2.25**2) / 3))},
    }
    assert [c["kind"] for c in summary["channels"][2:]] == ["uneven", "edges", "edges"]
    assert (summary["label"], summary["seconds"]) == ("misfire-2", pytest.approx(0.2))
    write(Recording({"x": Sampled(np.full(3, np.nan), None)}), tmp_path / "nan.nc")
    (channel,) = describe(tmp_path / "nan.nc")["channels"]
    assert channel["first_value"] is channel["rms"] is channel["rate_hz"] is None


def test_convert_restricts_channels_and_nameplate(tmp_path, everything):
    write(everything, source := tmp_path / "a.nc")
    convert(source, tmp_path / "a.wav", channels=["vibration"], nameplate=Nameplate(rpm=900))
    actual = read(tmp_path / "a.wav")
    assert (list(actual.channels), actual.nameplate.tacho, actual.nameplate.rpm) == (
        ["vibration"],
        None,
        900,
    )
    with pytest.raises(InputError, match="did you mean 'vibration'"):
        convert(source, tmp_path / "b.wav", channels=["vibraton"])
    with pytest.raises(InputError, match="is also an input"):
        convert(source, source, overwrite=True)


def test_write_preserves_existing_file_on_failure(tmp_path, everything):
    write(everything, path := tmp_path / "a.nc")
    before = path.read_bytes()
    with pytest.raises(InputError, match="set overwrite"):
        write(everything, path)
    with pytest.raises(InputError, match=r"\.csv, \.mat, \.nc"):
        write(everything, tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="do not follow"):
        write([everything.between(2, 2.05), everything.between(2.1, 2.2)], path, overwrite=True)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_nc_round_trip_is_thread_safe(tmp_path, everything, assert_same):
    def write_and_read(number):
        write(everything, tmp_path / f"{number}.nc")
        return read(tmp_path / f"{number}.nc")

    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(write_and_read, range(24)):
            assert_same(actual, everything)


def run_script(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_write_names_file_and_cleans_up_when_disk_is_full(tmp_path):
    script = """
import resource, sys, numpy as np
from recordings import Recording, Sampled, write
recording = Recording({"x": Sampled(np.random.default_rng(0).normal(size=100_000), 1000)})
for limit in (0, 3000, 200_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    for suffix in (".nc", ".mat", ".wav", ".csv"):
        try:
            write(recording, sys.argv[1] + suffix)
        except OSError as error:
            print(error)
"""
    result = run_script(script, tmp_path / "a")
    expected = [f"[Errno 27] File too large: '{tmp_path}/a{suffix}'" for suffix in SUFFIXES]
    assert (result.stdout.splitlines(), result.stderr) == (3 * expected, "")
    assert not list(tmp_path.iterdir())


def test_read_imports_only_library_of_detected_format(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(10), 8000)
    script = "import sys, recordings; recordings.read(sys.argv[1]); print(*sys.modules)"
    assert not {"pandas", "netCDF4", "scipy", "nptdms", "pyuff", "asammdf"} & {
        *run_script(script, tmp_path / "a.wav").stdout.split()
    }
