import numpy as np
import pandas as pd
import pytest
import xarray as xr

import recordings
from recordings import Edges, InputError, Mark, Nameplate, Recording, Sampled, Truth

RECORDING = Recording(
    {
        "a b": Sampled(np.arange(2000, dtype=np.float32), 1000, "g", start_s=1),
        "time": Sampled(np.arange(200.0), 100, "V", start_s=1),
        "tacho": Edges([1.25, 1.75, 2.5]),
    },
    Nameplate(bearing="6205"),
    (Mark("clipped", 1.1, 1.2, "a b"),),
    {"serial": "7"},
    Truth("outer"),
)


def test_xarray_round_trip_keeps_everything(assert_same):
    assert_same(Recording.from_xarray(RECORDING.to_xarray()), RECORDING)


def test_from_xarray_reads_opened_file(assert_same, tmp_path):
    recordings.write(RECORDING, tmp_path / "a.nc")
    assert_same(Recording.from_xarray(xr.load_dataset(tmp_path / "a.nc")), RECORDING)


def test_from_pandas_follows_slicing_and_decimation():
    frame = RECORDING.to_pandas(["a b"])
    recording = Recording.from_pandas(frame.loc[1.5:2.0].iloc[::2])
    channel = recording["a b"]
    assert (channel.rate_hz, channel.start_s, channel.unit) == (500, 1.5, "g")
    assert np.asarray(channel).tolist() == list(range(500, 1001, 2))
    assert (np.asarray(recording["tacho"]).tolist(), recording.marks) == ([1.75], ())
    assert (recording.nameplate, recording.truth.label) == (RECORDING.nameplate, "outer")


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"time": np.arange(50) / 200, "x": 1}),
        pd.Series(1, pd.timedelta_range(0, periods=50, freq="5ms"), name="x"),
        pd.DataFrame({"x": 1}, pd.date_range("2026-03-01", periods=50, freq="5ms", tz="CET")),
    ],
)
def test_from_pandas_finds_time_base(data):
    recording = Recording.from_pandas(data)
    assert (list(recording), recording["x"].rate_hz, recording.seconds) == (["x"], 200, 0.25)


def test_from_xarray_applies_unit_of_coordinate():
    array = xr.DataArray(np.ones(9), {"t": ("t", np.arange(9) * 2, {"units": "ms"})}, name="x")
    assert Recording.from_xarray(array)["x"].rate_hz == 500
    with pytest.raises(InputError, match="x: the time must be in s, ms or µs, got deg"):
        Recording.from_xarray(array.assign_coords(t=array.t.assign_attrs(units="deg")))


def test_conversion_rejects_mixed_time_bases_and_text():
    with pytest.raises(InputError, match=r"groups \[\['a b'\], \['time'\]\]"):
        RECORDING.to_pandas()
    with pytest.raises(InputError, match="note: values must be a 1-D array of real numbers"):
        Recording.from_pandas(pd.DataFrame({"note": ["a"]}), rate_hz=1)
