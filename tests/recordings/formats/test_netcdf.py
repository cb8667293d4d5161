"""`.nc` files that other programs edited or wrote, and unusual paths."""

import sys
from pathlib import Path
from types import SimpleNamespace

import netCDF4
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from recordings import (
    Edges,
    Fault,
    FaultSpan,
    InputError,
    Mark,
    Nameplate,
    Recording,
    Sampled,
    Truth,
    join,
    read,
    stream,
    write,
)
from recordings.formats import netcdf
from tests.support.files import T, X, Y, get_left_out, get_rates

VALUES = np.sin(np.arange(3000) / 7)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    recording = Recording(
        {"vibration": Sampled(VALUES, 1000.0, "g"), "tacho": Edges(np.arange(0.25, 3, 0.5))},
        Nameplate(bearing="6205", tacho="tacho"),
        (Mark("clipped", 0.1, 0.2, "vibration"), Mark("clipped", 1.1, 1.2, "vibration")),
        truth=Truth(
            "outer", (FaultSpan(Fault("outer"), 0, 0.5), FaultSpan(Fault("outer"), 1.5, 3))
        ),
    )
    write(recording, path := tmp_path_factory.mktemp("netcdf") / "a.nc")
    return xarray.load_dataset(path)


EDITS = {
    "unchanged": lambda d: d,
    "decimated": lambda d: d.isel(time=slice(None, None, 2)),
    "sliced": lambda d: d.sel(time=slice(1, 2)),
    "first samples": lambda d: d.isel(time=slice(500)),
    "one sample": lambda d: d.isel(time=[700]),
    "uneven": lambda d: d.isel(time=[1, 2, 50, 51, 900]),
    "shifted": lambda d: d.assign_coords(time=d.time.to_numpy() + 10),
    "averaged": lambda d: d.coarsen(time=4).mean().drop_encoding(),
    "masked": lambda d: d.assign(vibration=d.vibration.where(d.time > 0.5)),
    "one variable": lambda d: d.vibration[::3].to_dataset(),
}
ENCODINGS = {"float": {}, "packed": {"dtype": "int16", "scale_factor": 1e-4, "_FillValue": -32768}}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("edit", EDITS)
def test_netcdf_matches_xarray_after_edit(tmp_path, dataset, edit, encoding):
    EDITS[edit](dataset).to_netcdf(
        path := tmp_path / "a.nc", encoding={"vibration": ENCODINGS[encoding]}
    )
    expected = xarray.load_dataset(path).vibration
    with stream(path) as source:
        streamed = join(source.blocks(0.3))
    for recording in read(path), streamed:
        assert_allclose(recording["vibration"].values, expected, rtol=1e-6)
        assert_allclose(recording["vibration"].times_s, expected.time, atol=1e-9)
        assert recording.start_s == pytest.approx(float(expected.time[0]))
        assert (recording["vibration"].rate_hz is None) == (edit == "uneven")
        assert (Mark("gap", 0, 0.501, "vibration") in recording.marks) == (edit == "masked")


def test_netcdf_restricts_metadata_and_edges_to_slice(tmp_path, dataset):
    dataset.sel(time=slice(1, 2)).to_netcdf(tmp_path / "a.nc")
    recording = read(tmp_path / "a.nc")
    assert recording.span_s == pytest.approx((1, 2.001))
    assert recording["tacho"].times_s.tolist() == [1.25, 1.75]
    assert [mark.start_s for mark in recording.marks] == [1.1]
    assert [span.start_s for span in recording.truth.spans] == [1.5]
    assert "4 edges of tacho" in get_left_out(recording)


def test_netcdf_reads_added_variables_and_forgets_dropped_ones(tmp_path, dataset):
    edited = dataset.drop_vars("tacho").assign(double=2 * dataset.vibration, mean=0.5)
    edited.to_netcdf(tmp_path / "a.nc")
    recording = read(tmp_path / "a.nc")
    assert get_rates(recording) == {"vibration": 1000, "double": 1000}
    assert (recording.nameplate.tacho, list(get_left_out(recording))) == (None, ["mean"])


@pytest.mark.parametrize(("step", "rate_hz"), [(1, 1000), (2, None)])
def test_netcdf_without_coordinate_keeps_rate_only_if_length_confirms_it(
    tmp_path, dataset, step, rate_hz
):
    dataset.isel(time=slice(None, None, step)).drop_vars("time").to_netcdf(tmp_path / "a.nc")
    assert read(tmp_path / "a.nc")["vibration"].rate_hz == rate_hz


def test_netcdf_aligns_calendar_axes_and_omits_spectra(tmp_path):
    dates = np.datetime64("2024-05-01T10:00", "ns") + np.arange(50) * np.timedelta64(5, "ms")
    coordinates = {
        "time": dates,
        "late": dates + np.timedelta64(2, "s"),
        "f": ("f", T, {"units": "Hz"}),
    }
    variables = {"x": ("time", X), "y": ("late", Y), "psd": ("f", X)}
    xarray.Dataset(variables, coordinates).to_netcdf(tmp_path / "a.nc")
    recording = read(tmp_path / "a.nc")
    assert get_rates(recording) == {"x": 200, "y": 200}
    assert (recording["y"].start_s, list(get_left_out(recording))) == (2, ["psd"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on CPU time")
def test_netcdf_rejects_corrupt_heap_when_checksum_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(netcdf, "OPEN_CPU_LIMIT_S", 0.5)
    write(Recording({"x": Sampled(X, 200)}), path := tmp_path / "a.nc")
    data = bytearray(path.read_bytes()[:-16])
    data[data.index(b"GCOL") + 24] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        read(path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid some of these names")
@pytest.mark.parametrize("suffix", [".nc", ".mat", ".wav", ".csv"])
@pytest.mark.parametrize("name", ["a\\b", " a", "a #1?", "Prüfstand", "file:", "caf\udce9"])
def test_unusual_path_round_trips(tmp_path, monkeypatch, name, suffix):
    monkeypatch.chdir(tmp_path)
    for path in Path(name + suffix), Path(name, "a" + suffix):
        write(Recording({"x": Sampled(X, 200)}), path)
        assert_allclose(read(path)["x"].values, X, rtol=1e-6)


def test_netcdf_passes_only_ascii_paths_to_library_on_windows(
    tmp_path, monkeypatch, everything, assert_same
):
    paths, open_dataset = [], netCDF4.Dataset

    def record_path(path, *arguments, **options):
        paths.append(str(path))
        return open_dataset(path, *arguments, **options)

    monkeypatch.setattr(netcdf, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(netCDF4, "Dataset", record_path)
    (directory := tmp_path / "Prüfstand").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    monkeypatch.setenv("PUBLIC", str(tmp_path))
    write(everything, directory / "a.nc")
    assert_same(read(directory / "a.nc"), everything)
    assert [path.isascii() for path in paths] == [True, True]
    assert [path.name for path in tmp_path.rglob("*")] == ["Prüfstand", "a.nc"]


def test_netcdf_3_is_read_and_rejected_when_truncated(tmp_path, dataset):
    dataset.to_netcdf(path := tmp_path / "a.nc", format="NETCDF3_64BIT")
    assert_array_equal(read(path)["vibration"].values, VALUES)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match="truncated"):
        read(path)


@pytest.mark.parametrize(("shift_s", "edge_shift_s"), [(10, 0), (0.125, 0), (-1, 0), (10, 10)])
def test_netcdf_moves_events_with_shifted_time(tmp_path, dataset, shift_s, edge_shift_s):
    shifted = dataset.assign_coords(time=dataset.time.to_numpy() + shift_s)
    shifted["tacho"] = dataset.tacho.copy(data=dataset.tacho.to_numpy() + edge_shift_s)
    shifted.to_netcdf(tmp_path / "a.nc")
    recording = read(tmp_path / "a.nc")
    assert_allclose(recording["tacho"].times_s - shift_s, np.arange(0.25, 3, 0.5))
    assert_allclose([mark.start_s - shift_s for mark in recording.marks], [0.1, 1.1])
    assert_allclose([span.stop_s - shift_s for span in recording.truth.spans], [0.5, 3])
