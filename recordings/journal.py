"""The append-only journal of a live capture, which survives a kill and becomes one `.nc` file."""

import io
import os
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

lazy import filelock

from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike, prepare_output_path
from recordings.channels import Edges
from recordings.journal_frames import FrameReader, encode_file_header, encode_frame
from recordings.recording import Recording
lazy from recordings import storage

if sys.platform == "darwin":
    import fcntl

SYNC_INTERVAL_S = 1.0
LOCK_TIMEOUT_S = 3.0  # a process that was just killed may still have the lock
READ_BUFFER_BYTES = 1 << 13  # each channel is read by seeking from block to block


def get_journal_path(out_path: PathLike) -> Path:
    """Return the path of the journal of `out_path`: `NAME.nc.journal` in the same directory."""
    return Path(f"{os.fspath(out_path)}.journal")


class Journal:
    """Stores blocks as they arrive, and converts them to `out_path` when its `with` block ends.

    A block survives a kill once `append` returns. The file is flushed to the drive with the first
    block of every second. If no block was appended, no file remains.

    Parameters
    ----------
    out_path : path-like
        The `.nc` file to create.
    overwrite : bool, optional
        Whether `out_path` and the journal of an interrupted capture may be replaced.

    Raises
    ------
    InputError
        If `out_path` is not a `.nc` path, it or its journal exists, or it cannot be written.
    """

    def __init__(self, out_path: PathLike, overwrite: bool = False) -> None:
        if Path(out_path).suffix.lower() != ".nc":
            raise InputError(f"{out_path}: a capture is stored as .nc; convert it afterwards")
        self.out_path = prepare_output_path(out_path, overwrite=overwrite)
        self.path = get_journal_path(out_path)
        self._overwrite = overwrite
        self._layout: object = None
        self._sync_time_s = 0.0

    def __enter__(self) -> Self:
        try:
            self._file = _open_locked(self.path, "a+b" if self._overwrite else "x+b")
        except FileExistsError:
            raise InputError(
                f"{self.path}: contains an unfinished capture; finalise it with "
                f"`evrig recover {self.out_path}`, or specify overwrite",
                parameters=("overwrite",),
            ) from None
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}") from None
        self._size = self._file.truncate(0)
        self._write_bytes(encode_file_header(self._overwrite))
        return self

    def append(self, block: Recording) -> None:
        """Store the next block.

        Parameters
        ----------
        block : Recording
            Must have the channels and rates of the first block.

        Raises
        ------
        InputError
            If the channels differ, or the disk is full.
        """
        layout = [
            (name, None if isinstance(c, Edges) else (c.rate_hz, c.stamps_s is None))
            for name, c in block.channels.items()
        ]
        if self._layout not in (None, layout):
            raise InputError(f"{self.out_path}: the channels or their rates changed mid-capture")
        self._write_bytes(encode_frame(block, is_first=self._layout is None))
        self._layout = layout

    def _write_bytes(self, data: bytes) -> None:
        """Append all of `data`, or none of it."""
        try:
            remaining = memoryview(data)
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
            self._size += len(data)
            if time.monotonic() - self._sync_time_s >= SYNC_INTERVAL_S:
                _flush_to_drive(self._file)
                self._sync_time_s = time.monotonic()
        except OSError as error:
            self._file.seek(self._file.truncate(self._size))
            raise InputError(f"{self.path}: cannot be written: {error.strerror}") from None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        finalise_journal(self.out_path, error, self._file)

    def close(self) -> None:
        """Release the journal without finalising it, so that another process can do that."""
        self._file.close()


def finalise_journal(
    out_path: PathLike, error: BaseException | None = None, file: IO[bytes] | None = None
) -> None:
    """Convert the journal of `out_path`, or delete it if it has no block.

    A failure is only a warning if `error`, the exception that ended the capture, is given: that
    may report a live output, and must not be replaced. `file` is the journal, if already open.
    """
    try:
        _convert_journal(file, Path(out_path), overwrite=False)
    except (InputError, OSError, RuntimeError) as failure:  # netCDF raises RuntimeError
        path = get_journal_path(out_path)
        message = f"{failure}; the capture is kept in {path} for `evrig recover`"
        if error is None:
            raise InputError(message) from None
        warnings.warn(message, stacklevel=3)


def recover(out_path: PathLike, *, overwrite: bool = False) -> Path:
    """Convert the journal of an interrupted capture to its `.nc` file.

    Parameters
    ----------
    out_path : path-like
        The output path of the capture, or the path of its journal.
    overwrite : bool, optional
        Whether an existing `.nc` file may be replaced.

    Returns
    -------
    Path
        The `.nc` file.

    Raises
    ------
    InputError
        If there is no journal, it has no complete block, or its capture is still running.
    """
    out_path = Path(os.fspath(out_path).removesuffix(".journal"))
    path = get_journal_path(out_path)
    if not path.is_file():
        reason = "it is complete" if out_path.is_file() else f"there is no {path.name}"
        raise InputError(f"{out_path}: nothing to recover: {reason}")
    reader = _convert_journal(None, out_path, overwrite=overwrite)
    if not reader.block_count:
        reason = "its first block is damaged" if reader.is_damaged else "it ended before any block"
        raise InputError(f"{path}: nothing to recover: {reason}")
    return out_path


def _open_locked(path: Path, mode: str, timeout_s: float = 0.0) -> IO[bytes]:
    """Open a journal with an exclusive lock, which the system releases if the process dies."""
    file = path.open(mode, buffering=0)
    deadline_s = time.monotonic() + timeout_s
    with suppress(OSError):  # some network file systems have no locks; they can still be used
        while not filelock.lock_descriptor(file.fileno(), blocking=False):
            if time.monotonic() >= deadline_s:
                file.close()
                raise InputError("a running capture is still writing it", path=path)
            time.sleep(0.02)
    return file


def _flush_to_drive(file: IO[bytes]) -> None:
    """Write the data of `file` to permanent storage."""
    os.fsync(file.fileno())
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        with suppress(OSError):  # not every file system supports it
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)


def _convert_journal(file: IO[bytes] | None, out_path: Path, *, overwrite: bool) -> FrameReader:
    """Write a journal's blocks to `out_path`, close it, and delete it unless it is damaged."""
    path = get_journal_path(out_path)
    # An exclusive lock on NFS requires a descriptor that is open for writing.
    file = file or _open_locked(path, "r+b" if os.access(path, os.W_OK) else "rb", LOCK_TIMEOUT_S)
    # On Windows, a locked file can be read only through the descriptor that has the lock.
    with io.BufferedReader(file, READ_BUFFER_BYTES) as buffered:  # type: ignore[type-var]
        reader = FrameReader(buffered, path)
        if recording := reader.read_recording():
            storage.write(recording, out_path, overwrite=overwrite or reader.can_overwrite)
            with out_path.open("r+b") as output:
                _flush_to_drive(output)  # before the only other copy is deleted
    if not reader.is_damaged:
        path.unlink()
    elif reader.block_count:
        message = f"{path}: damaged after block {reader.block_count}; the earlier blocks are "
        warnings.warn(f"{message}in {out_path}, and the journal is kept", stacklevel=3)
    return reader
