import errno
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordings
from recordings import (
    Edges,
    Fault,
    FaultSpan,
    InputError,
    Mark,
    Nameplate,
    Recording,
    Replay,
    Sampled,
    Truth,
)
from recordings.journal import Journal, finalise_journal, get_journal_path, recover

RECORDING = Recording(
    {"shake": Sampled(np.arange(100, dtype="f4"), 100, "m/s²"), "tacho": Edges([0.05, 0.55, 0.95])},
    Nameplate(bearing="6205", tacho="tacho"),
    (Mark("clipped", 0.15, 0.45, "shake"),),
    {"idn": "µ", "rate": 100},
    Truth("misfire-2", (FaultSpan(Fault("misfire", 2), 0.3, 0.7),)),
    (0, 1),
)


def create_interrupted_journal(out, **options):
    """Return a whole journal's bytes and its size after each block, with nothing left on disk."""
    sizes = []
    with Journal(out, **options) as journal:
        for block in Replay(RECORDING).blocks(0.1, 1):
            journal.append(block)
            sizes.append(journal.path.stat().st_size)
        data = journal.path.read_bytes()
    out.unlink()
    return data, sizes


def test_journal_finalises_all_fields_after_exception(tmp_path):
    with pytest.raises(ZeroDivisionError), Journal(tmp_path / "a.nc") as journal:
        _ = [journal.append(block) for block in Replay(RECORDING).blocks(0.1, 1)], 1 / 0
    actual = recordings.read(tmp_path / "a.nc")
    assert np.array_equal(actual["shake"].values, RECORDING["shake"].values)
    assert np.array_equal(actual["tacho"].times_s, RECORDING["tacho"].times_s)
    for part in ("nameplate", "marks", "provenance", "truth"):
        assert getattr(actual, part) == getattr(RECORDING, part)
    assert [path.name for path in tmp_path.iterdir()] == ["a.nc"]


@given(fraction=st.floats(0, 1), flip=st.booleans())
@pytest.mark.filterwarnings("ignore:.*damaged after")
def test_recover_keeps_blocks_before_truncation_or_corruption(tmp_path_factory, fraction, flip):
    out = tmp_path_factory.mktemp("cut") / "a.nc"
    data, sizes = create_interrupted_journal(out)
    offset = round(fraction * (len(data) - 1))
    get_journal_path(out).write_bytes(
        data[:offset] + (bytes([data[offset] ^ 4]) + data[offset + 1 :]) * flip
    )
    if blocks := sum(size <= offset for size in sizes):
        assert recordings.read(recover(out))["shake"].values.tolist() == list(range(10 * blocks))
    else:
        with pytest.raises(InputError):
            recover(out)
    assert get_journal_path(out).exists() == flip


def test_journal_requires_overwrite_to_replace_files(tmp_path):
    out = tmp_path / "a.nc"
    data, _ = create_interrupted_journal(out)
    get_journal_path(out).write_bytes(data)
    with pytest.raises(InputError, match="evrig recover"), Journal(out):
        pass
    out.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        Journal(out)
    with pytest.raises(InputError, match="already exists"):
        recover(out)
    assert (out.read_text(), get_journal_path(out).read_bytes()) == ("mine", data)
    assert recordings.read(recover(get_journal_path(out), overwrite=True)).seconds == pytest.approx(
        1
    )
    with pytest.raises(InputError, match="it is complete"):
        recover(out)


def test_journal_keeps_existing_file_when_no_block_arrives(tmp_path):
    (out := tmp_path / "a.nc").write_text("mine")
    with pytest.raises(ZeroDivisionError), Journal(out, overwrite=True):
        _ = 1 / 0
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "mine")


def test_journal_lock_protects_running_capture(tmp_path, monkeypatch):
    monkeypatch.setattr("recordings.journal.LOCK_TIMEOUT_S", 0.05)
    with Journal(out := tmp_path / "a.nc") as journal:
        journal.append(RECORDING)
        with pytest.raises(InputError, match="still writing"):
            recover(out)
        with pytest.raises(InputError, match="still writing"), Journal(out, overwrite=True):
            pass
        with pytest.raises(InputError, match="changed mid-capture"):
            journal.append(Recording({"tacho": RECORDING["tacho"]}))
    assert recordings.read(out).seconds == 1


def test_journal_is_kept_when_finalising_fails(tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("recordings.storage.write", raise_disk_full)
        with (
            pytest.raises(InputError, match=r"No space.*evrig recover"),
            Journal(tmp_path / "a.nc") as j,
        ):
            j.append(RECORDING)
    assert recordings.read(recover(tmp_path / "a.nc")).seconds == 1


def test_finalise_journal_converts_closed_journal(tmp_path):
    journal = Journal(out := tmp_path / "a.nc").__enter__()
    journal.append(RECORDING)
    journal.close()
    assert not out.exists()
    finalise_journal(out)
    assert (list(tmp_path.iterdir()), recordings.read(out).seconds) == ([out], 1)


CAPTURE_SCRIPT = """
import itertools, sys, numpy as np
from recordings import Recording, Sampled
from recordings.journal import Journal
with Journal(sys.argv[1]) as journal:
    for n in itertools.count():
        journal.append(Recording({"x": Sampled(np.arange(100.0) + 100 * n, 100, "", n)}))
        print(n, flush=True)
"""


def test_recover_keeps_every_appended_block_immediately_after_kill(tmp_path):
    command = [sys.executable, "-c", CAPTURE_SCRIPT, out := tmp_path / "a.nc"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        lines = [process.stdout.readline() for _ in range(50)]
        process.kill()
        values = recordings.read(recover(out))["x"].values
        appended_count = len(lines + process.stdout.readlines())
    assert values.size // 100 in (appended_count, appended_count + 1)
    assert np.array_equal(values, np.arange(values.size))


def test_recover_locks_descriptor_that_is_open_for_writing(tmp_path, monkeypatch):
    data, _ = create_interrupted_journal(out := tmp_path / "a.nc")
    get_journal_path(out).write_bytes(data)
    written = []
    # NFS requires it. Writing zero bytes fails on a read-only descriptor.
    monkeypatch.setattr(
        "filelock.lock_descriptor", lambda fd, **_: not written.append(os.write(fd, b""))
    )
    recover(out)
    assert written == [0]


def test_journal_requests_full_sync_on_macos(tmp_path, monkeypatch):
    commands = []
    fake = SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, command: commands.append(command))
    monkeypatch.setattr("recordings.journal.fcntl", fake, raising=False)
    monkeypatch.setattr("recordings.journal.sys", SimpleNamespace(platform="darwin"))
    with Journal(tmp_path / "a.nc"):
        assert commands == [51]


def test_journal_joins_blocks_of_different_precision(tmp_path):
    blocks = [np.float32([1, 2]), np.full(3, np.nan), np.float32([]), np.float32([3])]
    with Journal(tmp_path / "a.nc") as journal:
        for values, start_s in zip(blocks, [0, 2, 5, 5], strict=True):
            journal.append(Recording({"x": Sampled(values, 1.0, "", start_s)}))
    np.testing.assert_array_equal(
        recordings.read(tmp_path / "a.nc")["x"].values, np.concatenate(blocks)
    )
