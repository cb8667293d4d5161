"""The exception for invalid input, and helpers that compose its message."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self
lazy import difflib

type PathLike = str | os.PathLike[str]

MAX_UNIT_LENGTH = 3  # letters of a key's last word, as in `width_mm`
MIN_WORD_SIMILARITY = 0.7  # one wrong letter in four gives 0.75; `rotor` and `stator` give 0.55


class InputError(ValueError):
    """Invalid input: a file, a key or an argument. Commands exit with status 2.

    Parameters
    ----------
    message : str
        The cause, naming the parameter and the value received.
    path : path-like, optional
        The file at fault. It is prefixed to the message.
    key : str, optional
        The dotted configuration key at fault, which `message` names.
    parameters : iterable of str, optional
        Arguments or nameplate keys that resolve the error. The command line shows their flags.
    """

    def __init__(
        self,
        message: str = "",
        *,
        path: PathLike | None = None,
        key: str | None = None,
        parameters: Iterable[str] = (),
    ) -> None:
        super().__init__(message if path is None else f"{path}: {message}")
        self.path, self.key, self.parameters = path, key, tuple(parameters)

    def add_context(self, context: object) -> Self:
        """Prefix `context` to the message. A `Path` is prefixed once, and becomes `path`."""
        if isinstance(context, os.PathLike):
            if self.path is not None and os.path.normpath(self.path) == os.path.normpath(context):
                return self
            self.path = context
        self.args = (f"{context}: {self}",)
        return self


@contextmanager
def add_error_context(context: object) -> Iterator[None]:
    """Apply `InputError.add_context` to any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        error.add_context(context)
        raise


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return the end of a message about an unknown `name`: the closest valid name, or all.

    >>> format_suggestion("secnds", ["seconds", "rpm"])
    "did you mean 'seconds'?"
    >>> format_suggestion("torque_nm", ["rotor_n_m", "rpm"])
    'choose from rotor_n_m, rpm'
    """
    names = list(valid_names)
    for match in difflib.get_close_matches(name.lower(), names, n=len(names) + 1):
        if _is_misspelling(name, match):
            return f"did you mean {match!r}?"
    return "choose from " + ", ".join(names)


def _is_misspelling(name: str, candidate: str) -> bool:
    """Return whether two names differ only by typing errors, by omitted words or by their unit.

    Similar letters are not enough: `inner_mm` and `outer_mm` are different quantities.
    """
    shorter, longer = sorted(
        (re.findall(r"[^\W_]+", n.lower()) for n in (name, candidate)), key=len
    )
    if len(longer) == 1:
        return True
    if set(shorter[:-1]) - {"min", "max"} and len(shorter[-1]) <= MAX_UNIT_LENGTH:
        shorter.pop()
    return "".join(shorter) in ("".join(longer), "".join(longer[:-1])) or all(
        difflib.get_close_matches(word, longer, cutoff=MIN_WORD_SIMILARITY)
        or any(other.startswith(word) for other in longer)
        or sorted(word) in map(sorted, longer)
        for word in shorter
    )
