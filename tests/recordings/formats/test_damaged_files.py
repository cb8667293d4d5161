"""Truncated, mutated and unsupported files give a one-line error, and never hang or crash."""

import importlib
import sys
import warnings
from contextlib import ExitStack

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from nptdms import ChannelObject, TdmsWriter

from recordings import InputError, Recording, Sampled, read, write
from recordings.formats import ReadContext, isolation
from recordings.manifest import read_manifest
from recordings.storage import describe

X = np.random.default_rng(0).normal(size=40)
TEXTS = {
    "scope.csv": "Record Length,40\nSample Interval,CH1:0.5\nX,CH1,Start,Increment,\n"
    + "Second,Volt,0,5e-1\n"
    + "".join(f"{n / 2},{x:.3e},\n" for n, x in enumerate(X)),
    "segments.lvm": 2
    * (
        "Delta_X\t0,5\t0,5\n***End_of_Header***\t\nX_Value\tx\tComment\n"
        + "".join(f"{n}\t{x:.2f}\n".replace(".", ",") for n, x in enumerate(X[:6]))
    ),
    "log.txt": '"when";"x [g]"\n'
    + "".join(f'2024-01-01 10:00:{n:02};"{n % 3}"\n' for n in range(9)),
    "spaces.dat": "# fs = 1 kHz\n" + "".join(f" {x:.2f}  {-x:.2f}\n" for x in X[:9]),
}
BINARIES = ["a.nc", "a.wav", "a.mat", "a.npy", "a.npz", "a.tdms"]


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    sample_directory = tmp_path_factory.mktemp("damage")
    for name, text in TEXTS.items():
        (sample_directory / name).write_text(text)
    for name in BINARIES[:2]:
        write(Recording({"x": Sampled(X, 100.0, "g")}), sample_directory / name)
    scipy.io.savemat(sample_directory / "a.mat", {"s": {"x": X, "fs": 100}})
    np.save(sample_directory / "a.npy", X)
    np.savez(sample_directory / "a.npz", x=X)
    with TdmsWriter(sample_directory / "a.tdms") as writer:
        writer.write_segment([ChannelObject("g", "x", X, {"wf_increment": 0.01})])
    return sample_directory


BYTES = st.binary(max_size=2) | st.sampled_from([bytes([c]) for c in b',;\t\n\r" #-.e9:'])
EDITS = st.lists(
    st.tuples(st.integers(0, 10**5), st.integers(0, 12), BYTES), min_size=1, max_size=5
)


def apply_edits(data, edits, *, same_size=False):
    data = bytearray(data)
    for offset, length, new in edits:
        offset %= len(data) + 1
        data[offset : offset + (len(new) if same_size else length)] = new
    return data


def capture_input_error(reader, path):
    """Return the InputError, if there is one, after checking its form and that nothing warns."""
    with warnings.catch_warnings(action="error"):
        try:
            reader(path)
        except InputError as error:
            input_error = error
        else:
            return None
    assert str(input_error).startswith(f"{path}: ")
    assert "\n" not in str(input_error)
    return input_error


@pytest.mark.parametrize("name", TEXTS)
@settings(max_examples=70)
@given(edits=EDITS)
def test_describe_reads_or_rejects_mutated_text(sample_directory, name, edits):
    (path := sample_directory / f"mutated {name}").write_bytes(
        apply_edits((sample_directory / name).read_bytes(), edits)
    )
    error = capture_input_error(describe, path)
    assert error is None or error.__cause__ is None, "an unexpected exception stopped the reader"


@pytest.mark.parametrize("name", BINARIES)
@settings(max_examples=20)  # each failure of a library restarts its process
@given(edits=EDITS)
def test_describe_reads_or_rejects_mutated_binary(sample_directory, name, edits):
    data = apply_edits((sample_directory / name).read_bytes(), edits, same_size=True)
    (path := sample_directory / f"mutated {name}").write_bytes(data)
    if not capture_input_error(describe, path) and name == "a.nc":
        np.testing.assert_array_equal(read(path)["x"].values, X)


@settings(max_examples=100)
@given(edits=EDITS)
def test_read_manifest_reads_or_rejects_mutated_text(sample_directory, edits):
    text = (
        b'Rig 2\nfile;label;rate_hz;rpm;bpfo;firing_order\na.wav;"outer";100;1.797,5;3,58;1-3-4-2\n'
    )
    (path := sample_directory / "manifest.csv").write_bytes(apply_edits(text, edits))
    if not capture_input_error(read_manifest, path):
        assert all(entry.path.is_file() for entry in read_manifest(path))


@pytest.mark.parametrize("name", BINARIES)
def test_read_rejects_truncated_binary(sample_directory, name):
    data, path = (sample_directory / name).read_bytes(), sample_directory / f"cut {name}"
    assert capture_input_error(read, sample_directory / name) is None
    for size in [0, 3, *np.linspace(12, len(data) - 17, 8, dtype=int)]:
        path.write_bytes(data[:size])
        assert capture_input_error(read, path), size


def test_netcdf_checksum_detects_corrupt_global_heap(sample_directory):
    data = bytearray((sample_directory / "a.nc").read_bytes())
    data[data.index(b"GCOL") + 24] = 0
    (sample_directory / "heap.nc").write_bytes(data)
    assert "checksum" in str(capture_input_error(read, sample_directory / "heap.nc"))


@pytest.mark.parametrize("statement", ["os.abort()", "time.sleep(600)"])
def test_isolation_recovers_when_library_crashes_or_hangs(sample_directory, monkeypatch, statement):
    (sample_directory / "fragile.py").write_text(f"import os, time\ndef load(*_): {statement}\n")
    monkeypatch.syspath_prepend(sample_directory)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    isolation.stop_worker()
    monkeypatch.delitem(sys.modules, "fragile", raising=False)
    load = importlib.import_module("fragile").load
    with monkeypatch.context() as patch:
        patch.setattr(isolation, "READ_TIMEOUT_S", 0.2)
        with pytest.raises(RuntimeError, match="crashed or hung"):
            isolation.load_isolated(
                load, sample_directory / "a.mat", ReadContext(ExitStack(), None, None)
            )
    assert read(sample_directory / "a.mat")["x"].rate_hz == 100


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a kind of file"),
        ("a.csv", np.random.default_rng(0).bytes(5000), "not a kind of file"),
        ("a.xlsx", b"PK\3\4" + bytes(26) + b"[Content_Types].xml", "not a workbook"),
        ("a.sal", b"PK\3\4" + bytes(26) + b"digital-0.bin", "export the raw data as CSV"),
        ("a.sal", b"PK\3\4" + bytes(26) + b"meta.json", "Logic 2"),
        ("a.csv.gz", b"\x1f\x8b\x08\0", "unpack"),
        ("a.wav", b"1,2\n3,4\n", "does not begin as .wav"),
        ("a.mat", b"version https://git-lfs.github.com/spec/v1\nsize 12\n", "git lfs pull"),
        ("a.json", b'{"x": [\n1,\n2,\n3\n]}', "JSON"),
        ("a.csv", b"\n \n\n", "no table"),
        ("a.csv", b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_names_cause_when_file_is_unsupported(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    assert cause in str(capture_input_error(read, tmp_path / name))
