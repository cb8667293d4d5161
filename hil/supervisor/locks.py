"""Exclusive use of instruments among the processes of one computer."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

lazy import filelock

from evrig_core.errors import InputError
from hil.operating_system import get_lock_directory

LOCK_TIMEOUT_S = 2.0  # the supervisor of a killed run may still be switching off


@contextmanager
def lock_instrument(address: str) -> Iterator[None]:
    """Reserve the instrument at `address`; raise InputError if another run has it."""
    canonical = re.sub(r"^([a-z]+)0::", r"\1::", address.strip().lower())
    canonical = canonical.replace("localhost", "127.0.0.1").removesuffix("::instr")
    path = (
        get_lock_directory() / f"evrig-{hashlib.sha256(canonical.encode()).hexdigest()[:24]}.lock"
    )
    lock = filelock.FileLock(path, timeout=LOCK_TIMEOUT_S, mode=0o666)
    try:
        lock.acquire()
    except filelock.Timeout, PermissionError:
        raise InputError(f"{address}: another run is using this instrument") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes the file only on release
            path.unlink()
        lock.release()
