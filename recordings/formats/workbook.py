"""Excel and OpenDocument workbooks. Each sheet is converted to CSV and read as a text table."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from itertools import batched, islice
from pathlib import Path
from typing import Any
lazy import zipfile

from pydantic_core import to_json
lazy import python_calamine

from evrig_core.errors import InputError, add_error_context
from recordings.channels import Channel, Mark
from recordings.formats import FileFormat, ReadContext
from recordings.recording import Recording
lazy from recordings.formats.isolation import load_isolated
lazy from recordings.formats.names import make_unique_name
lazy from recordings.formats.text.table import NoTableError, parse_table

MAX_UNPACKED_BYTES = 1 << 30
BATCH_ROWS = 500
SIGNATURE = (
    rb"PK\x03\x04.{26}(\[Content_Types|_rels|xl/|docProps|mimetypeapplication/[\w.]+spreadsheet)"
    rb"|\xd0\xcf\x11\xe0"
)


def read_sheets(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and the CSV text of each sheet that has cells; line N is its row N."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            if size > MAX_UNPACKED_BYTES:
                limit = f"{size:,} bytes unpacked exceeds the limit of {MAX_UNPACKED_BYTES:,}"
                raise InputError(f"{limit}; save the sheet as CSV")
        # Given a file object, the library detects the format from the content, not the suffix.
        with path.open("rb") as file, python_calamine.load_workbook(file) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.start:
                    yield name, _convert_sheet(sheet)
    except python_calamine.PasswordError:
        raise InputError("the workbook is protected by a password") from None
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"truncated or damaged, or not a workbook ({error})") from None


def _convert_sheet(sheet: Any) -> str:
    padding = [""] * sheet.start[1]  # the library omits empty columns on the left
    # It also returns midnight as a date, which must keep the format of the rest of its column.
    head = islice(sheet.iter_rows(), sheet.start[0] + 200)
    clock_columns = {j for row in head for j, cell in enumerate(row) if isinstance(cell, datetime)}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for number, rows in enumerate(
        batched(sheet.iter_rows(preserve_errors=True), BATCH_ROWS, strict=False)
    ):
        # Below the header, rows of numbers are quicker to format as JSON.
        numbers = to_json(rows, fallback=str).decode() if number else '"'
        if '"' in numbers or "u" in numbers or "l" in numbers:  # text, `true` or `false`
            writer.writerows(
                padding + [_format_cell(cell, j in clock_columns) for j, cell in enumerate(row)]
                for row in rows
            )
        else:
            indent = "," * len(padding)
            text.write(indent + numbers[2:-2].replace("],[", f"\n{indent}") + "\n")
    return text.getvalue()


def _format_cell(cell: object, is_clock: bool) -> str:
    match cell:
        case float() if cell % 1:
            return repr(cell)
        case str():
            return re.sub(r"[\r\n]+", " ", cell)
        case int() | float():
            return repr(float(cell)).removesuffix(".0")
        case timedelta():
            minutes, seconds = divmod(cell.total_seconds(), 60)
            return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        case date() if is_clock and not isinstance(cell, datetime):
            return f"{cell} 00:00:00"
        case python_calamine.CellError():
            return cell.value
    return str(cell)


def load_sheets(path: Path, context: ReadContext) -> Recording:
    """Read the table on every sheet. A name that an earlier sheet has becomes `sheet/name`."""
    channels: dict[str, Channel] = {}
    marks: list[Mark] = []
    provenance: dict[str, list[str]] = {}
    reasons = []
    for sheet, text in read_sheets(path):
        try:
            with add_error_context(f"sheet {sheet!r}"):
                recording = parse_table(text, context.stack).build_recording(context.rate_hz)
        except NoTableError as error:
            reasons.append(error)
            provenance.setdefault("left_out", []).append(f"sheet {sheet} (no table of samples)")
            continue
        for name, channel in recording.channels.items():
            key = make_unique_name(f"{sheet}/{name}" if name in channels else name, channels)
            channels[key] = channel
            marks += [
                mark._replace(channel=key) for mark in recording.marks if mark.channel == name
            ]
        for key, notes in recording.provenance.items():
            provenance.setdefault(key, []).extend(f"sheet {sheet}: {note}" for note in notes)
    if reasons and not channels:
        raise reasons[0]
    return Recording(channels, marks=tuple(marks), provenance=provenance)


FORMAT = FileFormat(
    name="workbook",
    load=lambda path, context: load_isolated(load_sheets, path, context),
    signature=SIGNATURE,
    suffixes=(".xlsx", ".xlsm", ".xlsb", ".ods"),
)
