"""Format detection, and formats from other packages."""

import numpy as np
import pytest

import recordings
from recordings import FileFormat, InputError, LazyArray, Recording, Sampled, formats


def load_acme(path, context):
    file = context.stack.enter_context(path.open("rb"))

    def read_slice(start, stop):
        file.seek(8 + 8 * start)
        return np.frombuffer(file.read(8 * (stop - start)))

    return Recording({"x": Sampled(LazyArray(path.stat().st_size // 8 - 1, read_slice), 10)})


def save_acme(recording, path):
    path.write_bytes(b"\x89HDFacme" + np.asarray(recording["x"].values).tobytes())
    return []


@pytest.fixture
def acme(monkeypatch):
    """A format whose signature extends that of netCDF."""
    acme = FileFormat(
        name="Acme", load=load_acme, signature=rb"\x89HDFacme", suffixes=(".acme",), save=save_acme
    )
    monkeypatch.setattr(formats, "FORMATS", {**formats.FORMATS, "acme": acme})


@pytest.mark.usefixtures("acme")
def test_registered_format_is_written_detected_and_streamed(tmp_path):
    recordings.write(Recording({"x": Sampled(np.arange(25.0), 10)}), path := tmp_path / "a.acme")
    path = path.rename(tmp_path / "no suffix")
    assert recordings.describe(path)["format"] == "Acme"
    with recordings.stream(path) as source:
        assert [block["x"].values[0] for block in source.blocks(1)] == [0, 10, 20]


@pytest.mark.usefixtures("acme")
def test_detect_format_rejects_suffix_without_signature(tmp_path):
    (path := tmp_path / "a.acme").write_text("1,2\n3,4\n")
    with pytest.raises(InputError, match=r"a\.acme: .*does not begin as \.acme"):
        recordings.read(path)


def test_detect_format_reads_ascii_mat_file_as_text(tmp_path):
    np.savetxt(path := tmp_path / "a.mat", [1, 5, 2])
    assert recordings.describe(path)["format"] == "text"
