"""MAT and NumPy files: variables, vendors' layouts and version 7.3."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from recordings import (
    InputError,
    Nameplate,
    Sampled,
    join,
    read,
    stream,
)
from tests.support.files import T, X, Y, get_left_out, get_rates

VARIABLES = {
    "no rate": ({"x": X, "gain": 2.0}, {"x": None}),
    "a bare rate may be the shaft's": ({"x": X, "rate": 25}, {"x": None}),
    "rates that disagree": ({"x": X, "fs": 100, "dt": 0.5}, {"x": None}),
    "fs": ({"x": X, "y": Y, "Fs": 200}, {"x": 200, "y": 200}),
    "a rate each": ({"x": X, "y": Y, "x_fs": 5, "y_rate_hz": 7}, {"x": 5, "y": 7}),
    "interval": ({"A": X, "Tinterval": 0.005, "Length": 50}, {"A": 200}),
    "time vector": ({"x": X, "t": T}, {"x": 200}),
    "single-precision time": ({"x": X, "time": T.astype(np.float32)}, {"x": pytest.approx(200)}),
    "time in ms": ({"x": X, "time_ms": T * 1000}, {"x": 200}),
    "a signal named time": ({"X097_DE_time": X}, {"X097_DE_time": None}),
    "columns": ({"m": np.c_[X, Y], "fs": 9}, {"m column 1": 9, "m column 2": 9}),
    "rows": ({"m": np.array([X, Y]), "t": T}, {"m column 1": 200, "m column 2": 200}),
    "named time vectors": (
        {"x": X, "t_y": 2 * T, "y": Y, "x_time_ms": 1000 * T},
        {"x": 200, "y": 100},
    ),
    "camel case": ({"vib": X, "timeVib": T}, {"vib": 200}),
    "numbered time vectors": ({"x1": X, "x2": Y, "t1": T, "t2": 2 * T}, {"x1": 200, "x2": 100}),
    "increasing signal": ({"x": X, "angle": T, "fs": 200}, {"x": 200, "angle": 200}),
    "temperature": ({"x": X, "T": 20 + T**2, "fs": 200}, {"x": 200, "T": 200}),
    "breakpoints": ({"x": X, "gains": Y[:3], "fs": 200}, {"x": 200}),
    "slow channel alone": ({"Data1_x": X, "Data1_time_x": T, "fs": 5000}, {"Data1_x": 200}),
    "day numbers": (
        {"x": X, "time": 739_000.5 + T * 20 / 86_400},
        {"x": pytest.approx(10, rel=1e-5)},
    ),
    "slow group": ({"x": X, "t": T, "y": Y[:25], "t_y": T[::2], "fs": 200}, {"x": 200, "y": 100}),
    "time in the matrix": ({"m": np.c_[T, X]}, {"m column 2": 200}),
}


@pytest.mark.parametrize("name", VARIABLES)
@pytest.mark.parametrize("kind", ["4", "5", "npz"])
def test_variables_determine_channels_and_rates(tmp_path, name, kind):
    variables, expected = VARIABLES[name]
    if kind == "npz":
        np.savez_compressed(path := tmp_path / "a.npz", **variables)
    else:
        scipy.io.savemat(path := tmp_path / "a.mat", variables, format=kind)
    recording = read(path)
    assert get_rates(recording) == expected
    assert_array_equal(recording[next(iter(expected))].values, X)


def test_mat_reads_rate_and_speed_of_mfpt_struct(tmp_path):
    bearing = {"rate": 25, "load": "270", "gs": X[:, None], "sr": np.int32(97_656)}
    scipy.io.savemat(tmp_path / "a.mat", {"bearing": bearing}, do_compression=True)
    recording = read(tmp_path / "a.mat")
    assert (get_rates(recording), recording.nameplate.rpm) == ({"gs": 97_656}, 1500)


def test_mat_reads_rate_name_and_unit_of_each_struct(tmp_path):
    named = np.array([("force", X), ("speed", Y)], [("Name", object), ("Data", object)])
    variables = {
        "a": {"Data": X, "XInc": 0.01, "YUnits": "Volt"},
        "b": {"Data": Y, "XInc": 0.02},
        "run": {"time": T, "Y": named},
    }
    scipy.io.savemat(tmp_path / "a.mat", variables)
    recording = read(tmp_path / "a.mat")
    assert get_rates(recording) == {"a.Data": 100, "b.Data": 50, "force": 200, "speed": 200}
    assert recording["a.Data"].unit == "Volt"


def test_mat_omits_rpm_when_speeds_conflict(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": X, "X098RPM": 1772, "X099RPM": 1750})
    assert read(tmp_path / "a.mat").nameplate.rpm is None


def test_npy_reads_real_arrays_and_rejects_others(tmp_path):
    np.save(path := tmp_path / "a.npy", np.c_[X, Y].astype(">f8"))
    assert get_rates(read(path, rate_hz=5)) == {"column 1": 5, "column 2": 5}
    np.save(path, np.rec.fromarrays([T, X], names="time,x"))
    assert get_rates(read(path)) == {"x": 200}
    np.save(path, np.array([{"x": 1}]))
    with pytest.raises(InputError, match="pickled"):
        read(path)
    np.save(path, X + 1j)
    with pytest.raises(InputError, match="complex"):
        read(path)


def test_npy_rejects_header_past_size_limit(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="past the limit"):
        read(tmp_path / "a.npy")


def read_mat(directory, variables, **options):
    scipy.io.savemat(directory / "a.mat", variables, oned_as="column")
    return read(directory / "a.mat", **options)


def create_struct_array(*elements):
    return np.array([tuple(e.values()) for e in elements], [(key, object) for key in elements[0]])


@pytest.mark.parametrize(
    "table", [[[0, 0], [1, 9.8], [2, 19.6]], [[0, 0], [1, 9.8], [2, 21]], np.eye(12), np.c_[T, T]]
)
@pytest.mark.parametrize("suffix", [".mat", ".npz"])
def test_lookup_table_is_listed_and_signal_is_read(tmp_path, table, suffix):
    variables = {"calibration": table, "acc": np.tile(X, 20), "fs": 12_000.0}
    np.savez(tmp_path / "a.npz", **variables)
    scipy.io.savemat(tmp_path / "a.mat", variables)
    recording = read(tmp_path / f"a{suffix}")
    assert get_rates(recording) == {"acc": 12_000}
    assert "table" in get_left_out(recording)["calibration"]


def test_mat_lists_everything_that_is_left_out(tmp_path):
    others = {"cube": np.ones((2, 2, 2)), "frf": X * 1j, "mask": scipy.sparse.eye(3).tocsc()}
    others |= {"time": T[:9], "ramps": np.c_[T, 2 * T], "gain": 2.0, "note": "text"}
    recording = read_mat(tmp_path, {"x": X, "fs": 200, **others})
    assert list(recording) == ["x"]
    assert set(", ".join(get_left_out(recording)).split(", ")) == set(others)
    with pytest.raises(InputError, match=r"left out: frf \(complex\)"):
        read(tmp_path / "a.mat", nameplate=Nameplate(channel="frf"))


def test_mat_rejects_time_vector_that_runs_backwards(tmp_path):
    with pytest.raises(InputError, match="backwards"):
        read_mat(tmp_path, {"x": X, "time": np.r_[T[:40], T[:10]]})


def test_tacho_vector_of_pulse_times_streams_as_edges(tmp_path):
    recording = read_mat(tmp_path, {"vibration": np.tile(X, 20), "tach": T, "rpm_ramp": 900 + T})
    assert recording["tach"].rate_hz is None
    options = {"rate_hz": 1000, "nameplate": Nameplate(tacho="tach", channel="vibration")}
    with stream(tmp_path / "a.mat", **options) as source:
        assert_array_equal(join(source.blocks(0.1))["tach"].times_s, T)
    options["nameplate"] = Nameplate(tacho="rpm_ramp", channel="vibration")
    assert isinstance(read(tmp_path / "a.mat", **options)["rpm_ramp"], Sampled)


def test_mat_reads_lone_uneven_time_vector_as_edges(tmp_path):
    assert_allclose(read_mat(tmp_path, {"time_ms": 1000 * T**2})["time_ms"].times_s, T**2)


def test_mat_lists_padding_after_end_of_time_vector(tmp_path):
    recording = read_mat(tmp_path, {"x": np.r_[X, np.zeros(9)], "time": np.r_[T, np.zeros(9)]})
    assert_array_equal(recording["x"].values, X)
    assert "x: the rows after sample 50" in get_left_out(recording)


def test_mat_pairs_dewesoft_channels_with_their_time_vectors(tmp_path):
    variables = {"Sample_rate": 200.0, "Start_time": 739_000.5, "Number_of_channels": 3}
    for name, values, times_s in [
        ("AI_1", X, T),
        ("AI_2", Y, T + 1),
        ("CAN_Speed", X[:10], T[::5]),
    ]:
        variables |= {f"Data1_time_{name}": times_s, f"Data1_{name}": values}
    recording = read_mat(tmp_path, variables)
    assert get_rates(recording) == {"Data1_AI_1": 200, "Data1_AI_2": 200, "Data1_CAN_Speed": 40}
    assert [channel.start_s for channel in recording.channels.values()] == [0, 1, 0]


def test_mat_times_controldesk_signals_by_x_index(tmp_path):
    axes = [{"Name": "", "Data": T, "Unit": "s"}, {"Name": "", "Data": T * 4000, "Unit": "ms"}]
    signals = [
        {"Name": "speed", "Path": "", "Data": X, "Unit": "rpm", "XIndex": 2},
        {"Name": "Out1", "Path": "Model/a", "Data": Y, "Unit": "", "XIndex": 1},
        {"Name": "Out1", "Path": "Model/b", "Data": T, "Unit": "s", "XIndex": 1},
    ]
    capture = {"X": create_struct_array(*axes), "Y": create_struct_array(*signals)}
    recording = read_mat(tmp_path, {"rec1": capture})
    assert get_rates(recording) == {"speed": 50, "Model/a/Out1": 200, "Model/b/Out1": 200}
    assert recording["speed"].unit == "rpm"
    assert_array_equal(recording["speed"].values, X)


def create_testlab_block(axis_unit, values, names):
    axis = {"start_value": 0.5, "increment": 1 / 25_600, "number_of_values": len(values)}
    transformation = {"offset": 0.0, "factor": 1 / 9.80665, "log_factor": 0.0}
    return {
        "x_values": axis | {"quantity": {"label": axis_unit}},
        "y_values": {
            "values": values,
            "quantity": {"label": "g", "unit_transformation": transformation},
        },
        "function_record": {"name": names},
    }


def test_mat_converts_testlab_values_from_si_to_their_unit(tmp_path):
    variables = {
        "Signal_0": create_testlab_block("s", np.c_[X, Y], np.array(["P1:+X", "P1:+Y"], object)),
        "Signal_1": create_testlab_block("s", X, "P2"),
        "PSD": create_testlab_block("Hz", X, "P1:+X"),
    }
    recording = read_mat(tmp_path, variables)
    assert get_rates(recording) == {"P1:+X": 25_600, "P1:+Y": 25_600, "P2": 25_600}
    assert (recording["P2"].unit, recording["P2"].start_s) == ("g", 0.5)
    assert_allclose(recording["P1:+Y"].values, Y / 9.80665)
    assert get_left_out(recording) == {"PSD": "a function of Hz, not of time"}


def test_mat_reads_version_7_3_cells_and_struct_arrays():
    recording = read(Path(__file__).parents[1] / "data" / "version-7.3.mat")
    numbers = {"plain": 1, "gs": 2, "runs(1).acc": 3, "runs(2).acc": 4, "cells(1)": 5, "force": 6}
    numbers |= {f"{layout}({n})": 2 + n for layout in ("compact", "chunked") for n in (1, 2)}
    assert get_rates(recording) == dict.fromkeys(numbers, 200) | {"gs": 400, "force": 100}
    for name, number in numbers.items():
        assert_array_equal(recording[name].values, number * np.cos(np.arange(40)))
    assert get_left_out(recording)["cells(2)"] == "complex"
    assert "MATLAB object" in get_left_out(recording)["table"]


def test_mat_reads_version_7_3_file_written_by_matlab():
    path = Path(scipy.io.matlab.__file__).parent / "tests" / "data" / "testhdf5_7.4_GLNX86.mat"
    if not path.exists():
        pytest.skip("this SciPy build has no test data")
    assert_allclose(read(path)["testdouble"].values, np.arange(9) * np.pi / 4)


def test_mat_reads_signal_beside_matlab_objects(tmp_path):
    path = Path(scipy.io.matlab.__file__).parent / "tests" / "data" / "testmatlabstring_7_WIN64.mat"
    if not path.exists():
        pytest.skip("this SciPy build has no test data")
    scipy.io.savemat(tmp_path / "a.mat", {"x": X})
    (tmp_path / "a.mat").write_bytes(path.read_bytes() + (tmp_path / "a.mat").read_bytes()[128:])
    recording = read(tmp_path / "a.mat")
    assert_array_equal(recording["x"].values, X)
    assert "MATLAB object" in get_left_out(recording)["matstring1"]


@pytest.mark.parametrize("layout", ["controldesk", "lookup table", "pulse times"])
def test_diagnose_finds_outer_race_defect_in_mat_layout(tmp_path, evrig, layout):
    times_s, shaft_hz = np.arange(36_000) / 12_000, 25
    ages_s = times_s % (1 / (3.585 * shaft_hz))
    values = np.exp(-800 * ages_s) * np.sin(2 * np.pi * 3000 * ages_s)
    values += np.random.default_rng(0).normal(0, 0.1, values.size)
    capture = {"X": {"Data": times_s}, "Y": {"Name": "acc", "Data": values, "XIndex": 1}}
    variables, options = {
        "controldesk": ({"run": capture}, "--rpm 1500"),
        "lookup table": (
            {"acc": values, "fs": 12e3, "cal": [[0, 0], [1, 9.8], [2, 19.6]]},
            "--rpm 1500",
        ),
        "pulse times": (
            {"acc": values, "tach": np.arange(1, 75) / shaft_hz},
            "--rate 12000 --tacho tach",
        ),
    }[layout]
    scipy.io.savemat(tmp_path / "a.mat", variables)
    result = evrig("diagnose", "a.mat", "--bearing", "6205", *options.split())
    assert "Fault: an outer-race defect" in result.stdout
