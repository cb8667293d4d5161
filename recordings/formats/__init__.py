"""File formats: the interface, the `evrig.formats` registry and format detection.

A package adds a format by declaring an entry point to a `FileFormat`::

    [project.entry-points."evrig.formats"]
    acme = "acme_evrig.files:FORMAT"

Detection imports every registered module, so such a module imports its libraries lazily.
"""

import importlib.util
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike
from evrig_core.registry import Registry
from recordings.nameplate import Nameplate
from recordings.recording import Recording

SIGNATURE_BYTES = 4096
FALLBACK_FORMAT = "text"
UNSUPPORTED_SIGNATURES = (
    (rb"PK\x03\x04.{26}version", "a sigrok session; export it as CSV"),
    (
        rb"PK\x03\x04.{26}((digital|analog)-\d+\.bin|meta\.json|trigger-store)",
        "a Saleae Logic 2 session; open it in Logic 2, and export the raw data as CSV",
    ),
    (rb"PAR1", "a Parquet file; convert it to CSV or NumPy"),
    (rb"ID3[\2-\4]|OggS|....ftyp", "compressed audio or video; record WAV or FLAC"),
    (rb"VERSION \"[^\n]*\s+NS_", "a DBC file, which describes a CAN log; open the log"),
    (rb"<SALEAE>", "a Saleae binary export; export it as CSV"),
    (rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf", "an archive; unpack it first"),
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
    (rb"\s*(<[!?a-zA-Z]|\{\s*\"|\[\s*[\[{]|%PDF)", "a document or JSON, not a recording"),
)


class FormatWarning(UserWarning):
    """A file is incomplete, or its format changes or cannot store a part of the recording."""


class ReadContext(NamedTuple):
    """What the `load` function of a format receives beside the path.

    Attributes
    ----------
    stack : contextlib.ExitStack
        Stays open while the recording is read. Register open files with it.
    rate_hz : float or None
        The caller's sample rate [Hz], for resolving an ambiguous file.
    nameplate : Nameplate
        The caller's nameplate. Both are applied to the result of `load`, which may ignore them.
    """

    stack: ExitStack
    rate_hz: float | None
    nameplate: Nameplate


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """A file format, registered under the entry-point group `evrig.formats`.

    Parameters
    ----------
    name : str
        Shown by `evrig info` and in error messages.
    load : callable
        `load(path, context)` takes a `Path` and a `ReadContext`, and returns a `Recording`. To
        stream, give its channels `LazyArray` values. Any exception is reported as an InputError
        that names the file.
    signature : bytes, optional
        Regular expression that matches at the start of the first 4096 bytes; `.` matches any
        byte. If several formats match, the suffix decides, and then the length of the match.
    suffixes : tuple of str, optional
        File name suffixes in lower case, such as ".wav".
    requires_signature : bool, optional
        Whether a file that has one of `suffixes` but no known signature is rejected, or loaded.
    save : callable, optional
        `save(recording, path)` writes the format of the first suffix, and returns a list of
        warnings. Channel values may be a `LazyArray`: slice them, or call `numpy.asarray`.
    """

    name: str
    load: Callable[[Path, ReadContext], Recording]
    signature: bytes | None = None
    suffixes: tuple[str, ...] = ()
    requires_signature: bool = True
    save: Callable[[Recording, Path], Sequence[str]] | None = None


FORMATS = Registry[FileFormat]("evrig.formats", "format")


def check_extra(extra: str, module_name: str) -> None:
    """Raise InputError if the module `module_name`, which evrig's `extra` installs, is missing."""
    if not importlib.util.find_spec(module_name):
        raise InputError(f"{module_name} is required; install evrig's extra `{extra}`")


def detect_format(path: Path) -> FileFormat:
    """Return the format of the file `path`, from its signature or else from its suffix."""
    with path.open("rb") as file:
        head = file.read(SIGNATURE_BYTES)
    suffix, formats = path.suffix.lower(), list(FORMATS.values())
    ranks = {
        candidate: (suffix in candidate.suffixes, match.end())
        for candidate in formats
        if candidate.signature and (match := re.match(candidate.signature, head, re.DOTALL))
    }
    if ranks:
        return max(ranks, key=ranks.__getitem__)
    for signature, description in UNSUPPORTED_SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            raise InputError(f"this is {description}")
    candidates = [candidate for candidate in formats if suffix in candidate.suffixes]
    for candidate in candidates:
        if not (candidate.signature and candidate.requires_signature):
            return candidate
    if candidates:
        raise InputError(f"damaged or misnamed: it does not begin as {suffix} files do")
    return FORMATS[FALLBACK_FORMAT]


def find_writer(path: PathLike) -> Callable[[Recording, Path], Sequence[str]]:
    """Return the `save` function of the format that the suffix of `path` selects."""
    writers = {entry.suffixes[0]: entry.save for entry in FORMATS.values() if entry.save}
    if (suffix := Path(path).suffix.lower()) not in writers:
        raise InputError(f"{path}: the suffix must be one of {', '.join(sorted(writers))}")
    return writers[suffix]
