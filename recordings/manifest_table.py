"""The text of a manifest as a header and rows of cells, however a spreadsheet saved it."""

import csv
import io
import re
from pathlib import Path

from evrig_core.errors import InputError
from evrig_core.filesystem import MAX_TEXT_BYTES, read_text, validate_input_path
from recordings.formats import SIGNATURE_BYTES, workbook
from recordings.formats.text.cells import Dialect, unescape_formula
from recordings.formats.text.header_patterns import is_unit

MAX_TITLE_ROWS = 100
FILE_HEADERS = ("file", "filename", "file_name", "path")


def read_manifest_text(path: Path) -> str:
    """Return the text of a manifest; for a workbook, of the first sheet with a `file` column."""
    with validate_input_path(path, max_bytes=MAX_TEXT_BYTES).open("rb") as file:
        if not re.match(workbook.SIGNATURE, file.read(SIGNATURE_BYTES), re.DOTALL):
            return read_text(path)
    sheets = (text for _, text in workbook.read_sheets(path))
    return next((text for text in sheets if _find_header(text.split("\n", MAX_TITLE_ROWS))), "")


def normalise_header(header: str) -> str:
    """Return `header` as a key: `Rate (Hz)` becomes `rate_hz`."""
    return re.sub(r"[^\w.]+", "_", unescape_formula(header).lower()).strip("_")


def _find_header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """Return the index, the separator and the keys of the header row, if there is one."""
    headers = []
    for index, line in enumerate(lines[:MAX_TITLE_ROWS]):
        splits = {s: list(map(normalise_header, Dialect(s).split_line(line))) for s in ",;\t|"}
        if separators := [s for s, keys in splits.items() if {*keys} & {*FILE_HEADERS}]:
            separator = max(separators, key=lambda s: len(splits[s]))
            headers.append((index, separator, splits[separator]))
            if "label" in splits[separator]:  # any match above it was a title, as "File,rig 2"
                return headers[-1]
    return headers[0] if headers else None


def split_rows(text: str) -> tuple[str, list[str], dict[int, list[str]]]:
    """Return the separator, the header's keys, and the data rows by row number."""
    lines = list(io.StringIO(text, newline=""))
    try:
        if not (header := _find_header(lines)):
            raise InputError("no header row has a `file` column; a manifest begins `file,label`")
        index, separator, keys = header
        # The final empty line yields an empty row, unless an unclosed quote absorbs it.
        reader = csv.reader([*lines[index + 1 :], ""], delimiter=separator, skipinitialspace=True)
        rows = {n: [cell.strip() for cell in row] for n, row in enumerate(reader, index + 2)}
    except csv.Error as error:
        raise InputError(f"a quote is not closed: {error}") from None
    if rows[max(rows)]:
        raise InputError(f"row {max(rows)}: a quote is not closed")
    rows = {number: row for number, row in rows.items() if any(row) and not _is_remark(row, keys)}
    if rows and all(map(is_unit, rows[min(rows)])):
        del rows[min(rows)]
    keys[keys.index(next(name for name in FILE_HEADERS if name in keys))] = "file"
    if duplicates := [key for key in keys if key and keys.count(key) > 1]:
        raise InputError(f"row {index + 1}: two columns are named {duplicates[0]}")
    return separator, keys, rows


def _is_remark(row: list[str], header: list[str]) -> bool:
    """Return whether `row` is a comment, or the repeated header of a concatenated manifest."""
    is_header = normalise_header(row[0]) == header[0] and [*map(normalise_header, row)] == header
    return is_header or (row[0].startswith("#") and not any(row[1:]))
