"""Configuration that users type: TOML files, validated by pydantic models."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any
lazy import tomllib

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator

from evrig_core.errors import InputError, format_suggestion
from evrig_core.filesystem import PathLike, read_text

MAX_TOML_BYTES = 1 << 20


class Settings(BaseModel):
    """A frozen pydantic model that rejects unknown keys, NaN and infinity.

    Raises
    ------
    InputError
        From the constructor, naming the first invalid key and its value.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    if not TYPE_CHECKING:

        def __init__(self, /, **keys):
            try:
                super().__init__(**keys)
            except ValidationError as error:
                raise _convert_validation_error(error) from None

        # Nested models are then validated without this constructor, and keep their key paths.
        __init__.__pydantic_base_init__ = True

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: object) -> object:
        if isinstance(data, Mapping) and cls.model_config["extra"] == "forbid":
            check_keys(data, [field.alias or name for name, field in cls.model_fields.items()])
        return data


def check_keys(keys: Iterable[object], valid_keys: Collection[str]) -> None:
    """Raise InputError, with a suggestion, for the first of `keys` that is not in `valid_keys`."""
    for key in keys:
        if key not in valid_keys:
            raise InputError(f"unknown key {key!r}; {format_suggestion(str(key), valid_keys)}")


def read_toml(path: PathLike) -> dict[str, Any]:
    """Return the tables of a TOML file, or raise an InputError that quotes the invalid line."""
    try:
        return tomllib.loads(read_text(path, max_bytes=MAX_TOML_BYTES))
    except tomllib.TOMLDecodeError as error:
        lines = error.doc.splitlines() or [""]
        line = lines[min(error.lineno, len(lines)) - 1].strip()[:80]
        raise InputError(f"not valid TOML: {error}: {line}", path=path) from None
    except RecursionError:
        raise InputError("not valid TOML: nested too deeply", path=path) from None


_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def validate_config[T](model: type[T], data: object, context: object = "") -> T:
    """Return `data` as `model`, or raise an InputError naming `context`, the key and the cause."""
    try:
        return _get_adapter(model).validate_python(data)  # type: ignore[no-any-return]
    except ValidationError as errors:
        error = _convert_validation_error(errors)
        raise (error.add_context(context) if context else error) from None


def _convert_validation_error(errors: ValidationError) -> InputError:
    error = errors.errors()[0]
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in error["loc"])
    cause = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "missing":
        cause = "is required"
    elif error["type"] != "value_error":
        cause += f", got {error['input']!r:.60}"
    return InputError(f"{key}: {cause}" if key else cause, key=key or None)
