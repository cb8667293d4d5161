"""Validation of paths, decoding of text, and atomic writes."""

import errno
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import chardet
lazy import filelock

from evrig_core.errors import InputError
from evrig_core.errors import PathLike as PathLike

MAX_TEXT_BYTES = 64 << 20
TEXT_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
TEMPORARY_FILE_GLOB = ".????????????.part"
LOCK_FILE = ".evrig.lock"
REPLACE_DELAYS_S = (0.1, 0.3, 0.6, 1.0, 0.0)  # a virus scanner holds a new file for about 1 s


def validate_input_path(path: PathLike, *, max_bytes: int | None = None) -> Path:
    """Return `path` if it is a non-empty file of at most `max_bytes`; else raise InputError."""
    path = Path(path)
    if not path.is_file():
        raise InputError(
            "is a directory, not a file" if path.is_dir() else "no such file", path=path
        )
    size = path.stat().st_size
    if size == 0:
        raise InputError("the file is empty", path=path)
    if max_bytes is not None and size > max_bytes:
        raise InputError(f"{size:,} bytes exceeds the limit of {max_bytes:,}", path=path)
    return path


def detect_encoding(data: bytes) -> str | None:
    """Return the codec of `data`, or None if it is binary."""
    result = chardet.detect(data, include_encodings=TEXT_ENCODINGS, max_bytes=len(data) + 1)
    return "utf-8" if result["encoding"] == "ascii" else result["encoding"]  # `data` may be a head


def read_text(path: PathLike, *, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a file in any of `TEXT_ENCODINGS`; else raise InputError."""
    data = validate_input_path(path, max_bytes=max_bytes).read_bytes()
    if (encoding := detect_encoding(data)) is None:
        raise InputError("not a text file", path=path)
    return data.decode(encoding, errors="replace")


def check_output_is_not_input(path: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Raise InputError if `path` is one of `inputs`, which even `overwrite` must not destroy."""
    for other in filter(None, inputs):
        if Path(path).exists() and Path(other).exists() and Path(path).samefile(other):
            raise InputError("is also an input; choose another name", path=path)


def prepare_output_path(
    path: PathLike, *, overwrite: bool = False, inputs: Iterable[PathLike | None] = ()
) -> Path:
    """Create the directory of `path` and return it; raise InputError if writing would lose data."""
    path = Path(path)
    check_output_is_not_input(path, inputs)
    if path.is_dir():
        raise InputError("is a directory; name a file", path=path)
    if path.exists() and not overwrite:
        message = "already exists; choose another name or set overwrite"
        raise InputError(message, path=path, parameters=["overwrite"])
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def check_directory_is_unused(directory: Path, patterns: Iterable[str]) -> None:
    """Raise InputError if `directory` holds a file that matches one of the glob `patterns`."""
    for path in [*directory.glob(pattern) for pattern in patterns]:
        message = f"already holds {path.name}; choose another directory or set overwrite"
        raise InputError(message, path=directory, parameters=["overwrite"])


def find_unused_path(path: Path) -> Path:
    """Return the first of `path`, `path-2`, `path-3`, … that does not exist."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(other for other in itertools.chain([path], numbered) if not other.exists())


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and reserve it for the block; raise InputError if another run has it."""
    if directory.is_file():
        raise InputError("is a file; name a directory", path=directory)
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError("another run is writing to this directory", path=directory) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes the file only on release
            (directory / LOCK_FILE).unlink()
        lock.release()


@contextmanager
def write_atomically(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a hidden temporary path, which is renamed to `path` only if the block succeeds."""
    path = prepare_output_path(path, overwrite=overwrite)
    temporary_path = path.with_name(f".{os.urandom(6).hex()}.part")
    try:
        yield temporary_path
        _replace_file(temporary_path, path)
    except OSError as error:
        # A full disk names no file, and the temporary name would mean nothing to the user.
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename
        if is_full or str(error.filename) == str(temporary_path):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def _replace_file(source: Path, target: Path) -> None:
    """Rename `source` to `target`, which Windows denies while another program has it open."""
    for delay_s in REPLACE_DELAYS_S:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(delay_s)
    saved_path = source.replace(target.with_stem(f"{target.stem}-{source.stem[1:7]}"))
    message = f"cannot be replaced, as it is open or protected; the result is in {saved_path}"
    raise InputError(message, path=target)
