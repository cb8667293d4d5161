"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from evrig_core.errors import InputError
lazy from evrig_core.config import validate_config
lazy from recordings.nameplate import Nameplate

type Command = Callable[..., None]


def create_option(
    text: str, metavar: str | None = None, name: str | None = None, **settings: Any
) -> Any:
    """Return a Typer option with the help `text`."""
    return Option(
        *filter(None, [name]), description=text, metavar=metavar, show_default=False, **settings
    )


Json = Annotated[bool, create_option("Print JSON.", name="--json")]
Overwrite = Annotated[bool, create_option("Replace existing output.", name="--overwrite")]
Report = Annotated[Path | None, create_option("Write one self-contained HTML page.", "OUT.html")]
Junit = Annotated[Path | None, create_option("Write JUnit XML.", "FILE")]
Jobs = Annotated[
    int | None, create_option("Number of processes; by default all cores for long jobs.", "N")
]
Scheduler = Annotated[str | None, create_option("Run on this Dask cluster.", "ADDRESS")]
Model = Annotated[Path | None, create_option("Use a model from `evrig train`.", "MODEL", "--model")]
Baseline = Annotated[
    Path | None, create_option("Compare with limits from `evrig baseline`.", "NAME.baseline")
]
Load = Annotated[
    float | None, create_option("The load, if the baseline needs it and no channel has it.", "N")
]
Serial = Annotated[str | None, create_option("The unit's serial number.", "TEXT")]
Operator = Annotated[str | None, create_option("Who runs the test.", "TEXT")]
Results = Annotated[Path | None, create_option("Append to this station's table.", "TABLE.csv")]
UserMethod = Annotated[
    str | None, create_option("Use your function or your streaming class.", "module:name")
]
VisaLibrary = Annotated[
    str, create_option("@py, or a vendor's VISA library; by default chosen by resource.", "PATH")
]
Rate = Annotated[
    float | None, create_option("Sample rate, where the file does not state it.", "HZ", "--rate")
]


def _parse_file_options(
    rate: Rate = None,
    rpm: Annotated[float | None, create_option("Nominal shaft speed.", "N")] = None,
    channel: Annotated[
        list[str] | None, create_option("The channel to use; may be repeated.", "NAME")
    ] = None,
    bearing: Annotated[
        str | None, create_option("A bearing's designation, such as 6205.", "NAME")
    ] = None,
    orders: Annotated[
        str | None, create_option("Such as bpfo=3.58,bpfi=5.42,bsf=2.36,ftf=0.40.", "LIST")
    ] = None,
    tacho: Annotated[str | None, create_option("The tacho channel.", "NAME")] = None,
    wheel: Annotated[
        str | None, create_option("Crank wheel: 60-2, or angles 0/70/180/250.", "TEETH")
    ] = None,
    cam: Annotated[str | None, create_option("The cam channel.", "NAME")] = None,
    cylinders: Annotated[int | None, create_option("Number of cylinders.", "N")] = None,
    dbc: Annotated[str | None, create_option("DBC file that decodes a CAN log.", "FILE")] = None,
    nameplate: Annotated[
        Path | None, create_option("These keys and others, from a file.", "RIG.toml")
    ] = None,
) -> dict[str, Any]:
    """Return the library's `rate_hz` and `nameplate` arguments."""
    flags: dict[str, Any] = {
        "rpm": rpm,
        "channel": channel,
        "bearing": bearing,
        "tacho": tacho,
        "wheel": wheel,
    }
    flags |= {
        "dbc": dbc,
        "cam": cam,
        "cylinders": cylinders,
        "orders": orders and _parse_orders(orders),
    }
    try:
        typed = validate_config(Nameplate, {k: v for k, v in flags.items() if v is not None})
    except InputError as error:
        raise InputError(f"--{error}" if error.key else str(error)) from None
    combined = Nameplate.load(nameplate).updated(typed) if nameplate else typed
    return {"rate_hz": rate, "nameplate": combined}


def _parse_orders(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in text.replace(";", ",").split(",") if part.strip()]
    if not all(sign for _, sign, _ in pairs):
        raise InputError(f"--orders: write bpfo=3.58,bpfi=5.42 with decimal points, not {text!r}")
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def add_options(parse_options: Callable[..., dict[str, Any]]) -> Callable[[Command], Command]:
    """Return a decorator that adds the parameters of `parse_options` to a command's options.

    The command receives the returned dictionary as keyword arguments. Typer reads options only
    from a signature, and has no groups of shared ones.
    """
    shared = inspect.signature(parse_options).parameters

    def extend_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            parsed = parse_options(**{name: arguments.pop(name) for name in shared})
            command(**arguments, **parsed)

        parameters = [*inspect.signature(command).parameters.values(), *shared.values()]
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters if p.kind != p.VAR_KEYWORD]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {p.name: p.annotation for p in parameters}
        return run_command

    return extend_command


with_file_options = add_options(_parse_file_options)
