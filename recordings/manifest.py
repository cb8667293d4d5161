"""Manifests: tables that give the label, sample rate and nameplate of each recording."""

import csv
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel

from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import (
    PathLike,
    write_atomically,
)
from recordings.formats.reader import FileSource
from recordings.formats.text import cells as syntax
from recordings.formats.text.cells import (
    SPREADSHEET_ERROR,
    Dialect,
    escape_formula,
    is_number,
    unescape_formula,
)
from recordings.machines import MACHINE_TYPES
from recordings.manifest_table import (
    MAX_TITLE_ROWS,
    normalise_header,
    read_manifest_text,
    split_rows,
)
from recordings.nameplate import Nameplate
from recordings.recording import Recording

TOTAL_LABEL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|average|mean|count):?")
NOT_APPLICABLE = ("n/a", "na", "nan", "-", "--", "null", "none")  # in a numeric column
MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".xlsm", ".ods")


@dataclass(frozen=True, slots=True)
class Entry:
    """One row of a manifest.

    Attributes
    ----------
    path : Path
        The recording's file.
    label : str or None
    columns : dict of str to str
        All cells by header, which is in lower case with `_` for punctuation and spaces.
    rate_hz : float or None
        Sample rate [Hz] for a file that states none.
    nameplate : Nameplate or None
        Keys that override the file's nameplate.
    fallback : Nameplate or None
        Replaces `nameplate` if the file's nameplate identifies no machine.
    """

    path: Path
    label: str | None
    columns: dict[str, str]
    rate_hz: float | None = None
    nameplate: Nameplate | None = None
    fallback: Nameplate | None = None

    def read(self) -> Recording:
        """Load the file with the row's sample rate and nameplate applied.

        Returns
        -------
        Recording

        Raises
        ------
        InputError
            If the file is unreadable or contradicts `rate_hz`.
        """
        with self.stream() as source:
            return source.read_all()

    def stream(self) -> FileSource:
        """Open the file with the row's sample rate and nameplate applied.

        Returns
        -------
        Source

        Raises
        ------
        InputError
            If the file is unreadable or contradicts `rate_hz`.
        """
        source = FileSource(self.path, self.rate_hz, self.nameplate)
        if self.fallback is None or source.stored_nameplate.machine:
            return source
        source.close()
        return FileSource(self.path, self.rate_hz, self.fallback)


class _NameplateColumn(NamedTuple):
    types: set[Any]
    table_key: str | None = None  # the nested table that holds the key, such as `orders`


def read_manifest(
    path: PathLike, *, rate_hz: float | None = None, nameplate: Nameplate | None = None
) -> list[Entry]:
    """Read and validate a manifest.

    Parameters
    ----------
    path : path-like
        A text table or a workbook. Its `file` column is relative to its directory.
    rate_hz : float, optional
        Sample rate [Hz] for rows that give none.
    nameplate : Nameplate, optional
        Defaults for the nameplate keys that a row leaves empty.

    Returns
    -------
    list of Entry

    Raises
    ------
    InputError
        If a cell is invalid or a listed file is missing. Rows are numbered as in a spreadsheet.
    """
    path, entries = Path(path), []
    build_nameplate = cache(partial(_build_nameplate, nameplate))
    with add_error_context(path):
        separator, header, rows = split_rows(read_manifest_text(path))
        dialect = Dialect(separator, syntax.detect_decimal_mark([*row for row in rows.values()]))
        for row_number, cells in rows.items():
            name = next(filter(None, cells[: header.index("file") + 1]), "")
            if TOTAL_LABEL.fullmatch(name) and not (path.parent / name).exists():
                continue
            try:
                columns = _parse_row(header, cells, dialect)
                entries.append(_build_entry(path.parent, columns, rate_hz, build_nameplate))
            except InputError as error:
                raise InputError(f"row {row_number}, column {error}") from None
        if not entries:
            raise InputError("lists no files")
    return entries


def get_number(columns: Mapping[str, str], name: str | None) -> float | None:
    """Return the finite number in the cell `name` of a row, such as "4000" or "4000 N"."""
    with suppress(ValueError, LookupError):
        number = float(columns[normalise_header(name or "")].split()[0])
        return number if math.isfinite(number) else None
    return None


def is_manifest(path: PathLike) -> bool:
    """Return whether `path` is a table whose `file` column lists files, not a recording."""
    if Path(path).suffix.lower() not in MANIFEST_SUFFIXES:
        return False
    try:
        lines = read_manifest_text(Path(path)).split("\n", 2 * MAX_TITLE_ROWS)
        _, header, rows = split_rows("\n".join(lines[: 2 * MAX_TITLE_ROWS]))
    except InputError:
        return False
    names = ["".join(row[header.index("file") :][:1]) for row in rows.values()]
    return 2 * sum(bool(re.search(r"\.[A-Za-z]\w{0,4}$", name)) for name in names) > len(names)


@cache
def _get_nameplate_columns() -> dict[str, _NameplateColumn]:
    """Return the nameplate keys of all registered machine types that fit in one cell."""
    columns = {}
    sections: list[type[BaseModel]] = [m.nameplate_section for m in MACHINE_TYPES.values()]
    sections.append(Nameplate)
    for section in sections:
        for key, field in section.model_fields.items():
            types = _list_types(field.annotation)
            if dict not in types:
                columns[key] = _NameplateColumn(types)
            # A table whose keys are all optional, such as `orders`, has a column for each key.
            for table in (t for t in types if isinstance(t, type) and issubclass(t, BaseModel)):
                if not any(inner.is_required() for inner in table.model_fields.values()):
                    columns.pop(key, None)
                    for name, inner in table.model_fields.items():
                        columns[name] = _NameplateColumn(_list_types(inner.annotation), key)
    return columns


def _list_types(annotation: Any) -> set[Any]:
    """Return the types within `annotation`, without None."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None or origin is Literal:
        return {annotation} - {type(None)}
    nested = {*_list_types(inner) for inner in arguments[: 1 if origin is Annotated else None]}
    return nested | ({origin} & {tuple, list, dict})


def _parse_row(header: list[str], cells: list[str], dialect: Dialect) -> dict[str, str]:
    """Return the cells by key, with numbers in canonical form."""
    if any(cells[len(header) :]):
        advice = f"quote any cell that contains {dialect.separator!r}"
        raise InputError(f"{len(header) + 1}: more cells than the header has; {advice}")
    columns = {}
    for key, cell in zip(header, cells + [""] * len(header), strict=False):
        column = _get_nameplate_columns().get(key)
        is_typed = column or key in ("file", "label")
        if is_typed and re.fullmatch(SPREADSHEET_ERROR, cell):
            raise InputError(f"{key}: holds the spreadsheet error {cell}")
        if cell and (key == "rate_hz" or (column and column.types <= {int, float})):
            is_empty = cell.lower() in NOT_APPLICABLE
            columns[key] = "" if is_empty else _normalise_number(key, cell, dialect)
        elif not is_typed and is_number(cell) and dialect.separator != ",":
            columns[key] = cell if "." in cell else cell.replace(",", ".")
        elif column:  # a designation that a program has stored as a float
            columns[key] = re.sub(r"^(\d+)[.,]0$", r"\1", unescape_formula(cell))
        elif key:
            columns[key] = unescape_formula(cell)
    return columns


def _normalise_number(key: str, cell: str, dialect: Dialect) -> str:
    """Return `cell` with a decimal point and no grouping; reject an ambiguous `1,797` rpm."""
    if not is_number(cell):
        raise InputError(f"{key}: {cell!r} is not a number")
    mark = syntax.detect_decimal_mark([cell])
    # Only sample rates and speeds reach the thousands.
    if key in ("rate_hz", "rpm") and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        if mark == dialect.decimal and dialect != Dialect(",", ".") and int(cell[:-4]) < 100:
            readings = f"{cell[:-4]}{cell[-3:]} or about {cell[:-4]}"
            raise InputError(f"{key}: {cell!r} could be {readings}; omit the thousands separator")
        mark = dialect.decimal
    # A mark that occurs more than once is a thousands separator, so try the other one too.
    numbers = (Dialect(decimal=decimal).parse_number(cell) for decimal in (mark, ",", "."))
    return f"{next(number for number in numbers if number is not None):.15g}"


def _build_entry(
    directory: Path,
    columns: dict[str, str],
    rate_hz: float | None,
    build_nameplate: Callable[..., Nameplate | None],
) -> Entry:
    if not (name := columns["file"]):
        raise InputError("file: is empty")
    path = directory / name
    if not path.is_file() and not (path := directory / name.replace("\\", "/")).is_file():
        raise InputError(f"file: no such file: {str(path)[:300]!r}")
    if columns.get("rate_hz") and not 0 < (rate_hz := float(columns["rate_hz"])) < 1e15:
        raise InputError(f"rate_hz: must be above 0, got {columns['rate_hz']}")
    cells = {key: cell for key, cell in columns.items() if cell and key in _get_nameplate_columns()}
    if "dbc" in cells:
        cells["dbc"] = str(directory / cells["dbc"].replace("\\", "/"))
    create_entry = partial(
        Entry,
        path,
        unicodedata.normalize("NFC", columns.get("label", "")) or None,
        columns,
        rate_hz,
    )
    if path.suffix != ".nc" or "unit" not in columns:
        return create_entry(build_nameplate(**cells))
    # In a simulated dataset the cells are swept parameters, and each file has its own nameplate.
    try:
        fallback = build_nameplate(**cells)
    except InputError:
        fallback = build_nameplate()
    return create_entry(build_nameplate(**{k: cells[k] for k in {"channel"} & {*cells}}), fallback)


def _build_nameplate(default: Nameplate | None, /, **cells: str) -> Nameplate | None:
    """Return `default` updated with the keys in `cells`."""
    if not cells:
        return default
    defaults = default.model_dump(exclude_unset=True) if default else {}
    keys: dict[str, Any] = {}
    for key, cell in cells.items():
        types, table_key = _get_nameplate_columns()[key]
        value: str | list[str] = cell
        if types & {tuple, list}:
            delimiter = r"[-/,;|\s]+" if int in types else r"\s*\|\s*"
            value = re.split(delimiter, cell if str in types else cell.strip("[]() "))
        table = keys.setdefault(table_key, defaults.get(table_key) or {}) if table_key else keys
        table[key] = value
    try:
        nameplate = Nameplate(**keys)
    except InputError as error:
        # Beside a table that also identifies the machine, an unknown designation is only a remark.
        for machine in MACHINE_TYPES.values():
            identifying_keys = {*machine.nameplate_section.IDENTIFYING_KEYS}
            if error.key in identifying_keys & {*cells} and identifying_keys & keys.keys() - cells:
                return _build_nameplate(default, **{k: cells[k] for k in cells if k != error.key})
        table_key, _, key = (error.key or "").partition(".")
        raise InputError(str(error).removeprefix(f"{table_key}." * (key in cells))) from None
    return default.updated(nameplate) if default else nameplate


def write_manifest(
    path: PathLike,
    rows: Iterable[Mapping[str, object]],
    columns: Sequence[str],
    overwrite: bool = False,
) -> None:
    """Write a manifest atomically.

    Text that a spreadsheet would evaluate gets a leading `'`, which `read_manifest` removes.

    Parameters
    ----------
    path : path-like
    rows : iterable of mapping
        The cells of each row by column. A missing cell or None is written as an empty cell.
    columns : sequence of str
        The columns to write, in order.
    overwrite : bool
        Whether to replace an existing file.

    Raises
    ------
    InputError
        If `path` exists and `overwrite` is false.
    """
    with write_atomically(path, overwrite=overwrite) as part, part.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(escape_formula, columns))
        for row in rows:
            cells = map(row.get, columns)
            writer.writerow("" if cell is None else escape_formula(str(cell)) for cell in cells)
