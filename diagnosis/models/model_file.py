"""The model file: a NumPy .npz archive of plain arrays, with a JSON header."""

import io
import json
import re
import zipfile
import zlib
from typing import Annotated

import numpy as np
from pydantic import Field

from diagnosis.features.windows import NamedArrays
from evrig_core.config import Settings, validate_config
from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike, validate_input_path, write_atomically
from recordings.nameplate import Nameplate

FORMAT = "evrig-model"
VERSION = 2
HEADER_NAME = "header.json"
MAX_BYTES = 1 << 30
DECODE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError)


class HeldOutScore(Settings):
    """The result of cross-validating one input of a model by specimen, during training.

    Attributes
    ----------
    specimens, windows : int
        Number of specimens and windows that were tested.
    error_rate : float
        Fraction of those windows that were classified wrongly, without `min_confidence`.
    calibrated_error_rate, abstention_rate : float
        Fractions that were classified wrongly, and not at all, with `min_confidence`. The
        thresholds were selected on the same windows, so the error is optimistic.
    min_confidence : dict of str to float
        For each label, the confidence below which the model abstains from predicting it.
    untested_labels : tuple of str
        Labels that could not be tested, because no other fold had them.
    """

    specimens: int
    windows: int
    error_rate: float
    calibrated_error_rate: float
    abstention_rate: float
    min_confidence: dict[str, float]
    untested_labels: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"{self.error_rate:.1%} of {self.windows} windows wrong on {self.specimens} held-out "
            f"specimens; after calibration {self.calibrated_error_rate:.1%} wrong and "
            f"{self.abstention_rate:.1%} undecided"
        ).replace("%", " %")


class OnlineScore(Settings):
    """The test-then-train score of all updates: each window is classified before it is learned.

    Attributes
    ----------
    windows, wrong, undecided : int
        Number of windows learned, and of those that were classified wrongly and not at all.
    """

    windows: int = 0
    wrong: int = 0
    undecided: int = 0

    def __str__(self) -> str:
        return (
            f"{self.windows} windows, of which {self.wrong} were classified wrongly and "
            f"{self.undecided} undecided before they were learned"
        )


class ModelMetadata(Settings):
    """The model card: what a model was trained on. The field names are keys of the file's header.

    Attributes
    ----------
    method : str
        Name in `METHODS`.
    labels : tuple of str
        The classes, in index order.
    inputs : tuple of str
        The names of the fitted `WindowFeatures.inputs`.
    machines : tuple of str
        `signatures` as text, for display only.
    signatures : tuple of dict
        The distinct machine signatures of the training recordings.
    nameplate : Nameplate
        The keys that all training recordings shared.
    rpm : tuple of float or None
        Range of the training speeds [rpm].
    recordings : int
        Number of training recordings.
    windows : tuple of int
        Number of training windows of each label that the novelty test uses.
    seed : int
    held_out : dict of str to HeldOutScore
        By input. Empty if no specimen could be held out, and in files of format version 1.
        It is measured in training, before any update.
    online : OnlineScore or None
        None unless the model has been updated by `Model.partial_fit`.
    """

    method: str
    labels: Annotated[tuple[str, ...], Field(min_length=2)]
    inputs: Annotated[tuple[str, ...], Field(min_length=1)]
    machines: tuple[str, ...]
    signatures: tuple[dict[str, int | str], ...] = ()
    nameplate: Nameplate
    rpm: tuple[float, float] | None
    recordings: int
    windows: tuple[int, ...]
    seed: int
    held_out: dict[str, HeldOutScore] = Field(default_factory=dict)
    online: OnlineScore | None = None

    @property
    def summary(self) -> str:
        """The training data and the held-out error, in a few lines."""
        counts = ", ".join(
            f"{n} {label}" for label, n in zip(self.labels, self.windows, strict=True)
        )
        lines = [f"Trained {self.method} on {self.recordings} recordings. Windows: {counts}."]
        when = ", before any update" if self.online else ""
        lines += [f"From {name}{when}: {score}." for name, score in self.held_out.items()]
        return "\n".join(lines + [f"Updated on {self.online}."] * bool(self.online))


def write_model(path: PathLike, card: ModelMetadata, arrays: NamedArrays, overwrite: bool) -> None:
    """Write a model file atomically."""
    header = {"format": FORMAT, "version": VERSION} | card.model_dump(exclude_unset=True)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        with temporary_path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)
        with zipfile.ZipFile(temporary_path, "a") as archive:
            archive.writestr(HEADER_NAME, json.dumps(header, indent=1))


def read_model(path: PathLike) -> tuple[ModelMetadata, NamedArrays]:
    """Read a model file of any released version. Nothing in it is unpickled or executed."""
    with validate_input_path(path, max_bytes=MAX_BYTES).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise ValueError(f"it unpacks to more than {MAX_BYTES:,} bytes")
                header = json.loads(archive.read(HEADER_NAME))
                if not isinstance(header, dict) or header.pop("format", None) != FORMAT:
                    raise ValueError("its header is of another format")
                arrays = {
                    name.removesuffix(".npy"): np.lib.format.read_array(
                        io.BytesIO(archive.read(name)), allow_pickle=False
                    )
                    for name in archive.namelist()
                    if name != HEADER_NAME
                }
        except (*DECODE_ERRORS, MemoryError, RuntimeError) as error:
            raise InputError(f"not an evrig model, or truncated: {error}", path=path) from None
    if (version := header.pop("version", None)) not in range(1, VERSION + 1):
        message = f"the model has format version {version!r:.20}, expected 1 to {VERSION}"
        raise InputError(f"{message}; upgrade evrig or train the model again", path=path)
    card = validate_config(ModelMetadata, header, path)
    if version == 1:
        signatures = tuple(_migrate_signature(text, path) for text in card.machines)
        card = card.model_copy(update={"signatures": signatures})
    return card, arrays


def _migrate_signature(text: str, path: PathLike) -> dict[str, int | str]:
    """Parse a machine signature of format version 1, which stored it as one of three phrases."""
    if match := re.fullmatch(r"(\d+) cylinders(?: firing ([\d-]+))?", text):
        return {"cylinders": int(match[1]), **({"firing order": match[2]} if match[2] else {})}
    if match := re.fullmatch(r"a bearing of (\d+) elements a row", text):
        return {"elements": int(match[1])}
    if match := re.fullmatch(r"a bearing with known orders for (.+)", text):
        return {f"{kind} order": "known" for kind in match[1].split(", ")}
    raise InputError(f"machines: {text!r:.60} is not a signature of format version 1", path=path)
