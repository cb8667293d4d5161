"""Detection of the names and the units of the columns."""

import re
from collections.abc import Sequence

from recordings.formats.text import cells as syntax
from recordings.formats.text import header_patterns as patterns
from recordings.formats.text.cells import (
    COMMENT,
    SPACES,
    Dialect,
    is_measurement,
    is_number,
)
from recordings.formats.text.first_rows import TEXT, VALUE
from recordings.formats.text.header_patterns import is_axis_name, is_unit, split_unit
from recordings.formats.text.preamble import KNOWN_KEY, Preamble


def _split_header(line: str, dialect: Dialect, width: int) -> list[str]:
    """Return the cells of a header line, which may be a comment or have spaces within names."""
    comment = COMMENT.match(line)
    if comment and line[comment.end() :][:1] != dialect.separator and line.strip()[0] != ";":
        line = line[comment.end() :]
    if dialect.separator != SPACES:
        return dialect.split_line(line)
    splits = (
        [line.strip().strip('"')],
        re.split(r"\s{2,}|\t", line.strip()),
        re.findall(r"[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])?", line),
        dialect.split_line(line),
    )
    return next(([cell.strip('"') for cell in row] for row in splits if len(row) == width), [""])


def find_header(
    lines: Sequence[str], dialect: Dialect, numeric: list[int], width: int
) -> tuple[int | None, list[str], list[str]]:
    """Return the index of the line of names, its cells, and the cells of the row of units."""
    width = numeric[-1] + 1 if dialect.separator == SPACES else width
    lower_row: tuple[int, list[str], list[str]] | None = None
    for index, line in reversed(list(enumerate(lines))):
        row = _split_header(line, dialect, width)
        cells = [row[j] for j in numeric if j < len(row) and row[j]]
        is_blank = not line.strip(' \t,;"') or re.fullmatch(r"[-=_*\s]{4,}", line)
        if is_blank or (len(cells) == 1 and is_number(cells[0]) and len(numeric) > 1):
            continue
        has_only_units = not lower_row and cells and all(map(is_unit, cells))
        is_setting = cells and (KNOWN_KEY.match(cells[0]) or cells[0].endswith(":"))
        is_wide = len(cells) >= max(min(2, len(numeric) - (not row[0])), len(numeric) / 2)
        if is_setting or any(map(is_measurement, cells)) or not (is_wide or has_only_units):
            if not lower_row and len(lines) - index < 3 and (is_setting or COMMENT.match(line)):
                continue  # a remark between the header and the data
            break
        if lower_row:
            return index, row, lower_row[1]
        lower_row = index, row, cells
        lead = split_unit(cells[0])[1] if cells[0][0] in "([" else cells[0]
        has_units = 2 * sum(map(is_unit, cells)) > len(cells) > 2
        has_units &= not is_axis_name(patterns.normalise_name(cells[0]))
        has_axis_unit = patterns.parse_time_unit(lead) or cells[0].lower() == "sequence"
        if not (has_only_units or has_units or has_axis_unit):
            break
    if not lower_row:
        return None, [], []
    index, row, cells = lower_row
    cannot_be_names = len(set(cells)) < len(cells) or "logic" in cells or cells[0][0] in "(["
    return (None, [], row) if cannot_be_names and all(map(is_unit, cells)) else (index, row, [])


def is_sparse_channel(column: int, types: list[str], header: list[str], is_native: bool) -> bool:
    """Return whether a mostly empty column is a short or slow channel, not remarks or settings."""
    name = header[column]
    is_remark = KNOWN_KEY.match(name) or re.match(r"(?i)comment|note|remark", name)
    if TEXT in types[column] or (is_remark and not is_native):
        return False
    follows_keys = column > 0 and TEXT in types[column - 1]
    if name:
        return not (is_number(name) and follows_keys)
    return not follows_keys and types[column][0] == VALUE and not any(header)


def find_labels(
    header: list[str], units: list[str], columns: list[int], preamble: Preamble, is_native: bool
) -> dict[int, tuple[str, str]]:
    """Return the name and the unit of each column, from the header or else from the preamble."""
    labels, signals = {}, []
    for j in columns:
        name, bracketed_unit = split_unit(title := syntax.unescape_formula(header[j]))
        unit_cell = "".join(units[j : j + 1])
        candidates = (split_unit(unit_cell)[1] or unit_cell.strip("()[]"), bracketed_unit)
        unit = next((u for u in candidates if u.lower() not in ("", "-", "value", "logic")), "")
        labels[j] = name if is_native else title, unit
        # Beside settings, unnamed columns come in pairs of time and signal.
        is_paired_time = preamble.side_rows and not any(header) and j + 1 in columns
        if not (patterns.is_time_name(name) or patterns.parse_time_unit(unit) or is_paired_time):
            signals.append(j)
    listed_names = dict(zip(signals[::-1], preamble.get_channel_names()[::-1], strict=False))
    for j in signals:
        name, unit = labels[j]
        source = preamble.get_text("source", j) if preamble.side_rows else ""
        may_be_time = j == columns[0] and len(columns) > 1
        unit = unit or ("" if may_be_time else preamble.get_unit(j))
        labels[j] = name or listed_names.get(j, source), unit
    return labels
