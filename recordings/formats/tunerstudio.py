"""Logs of TunerStudio, the tuning software for MegaSquirt, Speeduino and rusEFI engine controllers.

A tooth log has a row for each crank tooth, and a composite log for each change of a logic level.
Both are written a buffer at a time, with a `MARK` line after each and zeros in its unused rows.
`Time` has single precision, 61 µs after nine minutes, while the interval `ToothTime` is exact.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from evrig_core.arrays import BoolArray, Float64Array
from evrig_core.filesystem import read_text
from recordings.channels import Edges, Mark
from recordings.formats import FileFormat, ReadContext
from recordings.nameplate import Nameplate
from recordings.recording import Recording
lazy from recordings.formats.text.columns import MAX_DISORDER_S, build_recording
lazy from recordings.formats.text.header_patterns import normalise_name, parse_time_unit
lazy from recordings.formats.text.table import parse_table
lazy from recordings.formats.text.time_columns import Column

MAX_BYTES = 1 << 30
MARK_LINE = re.compile(r'(?i)(?<![^\r\n])[",;\t ]*MARK\b[^\r\n]*')
TIME_COLUMNS = ("time", "toothtime", "reftime", "maxtime")
MIN_CONSISTENT_FRACTION = 0.9  # of the intervals; rusEFI's ToothTime can lag by a row


def load_tunerstudio(path: Path, context: ReadContext) -> Recording:
    """Read a tooth log as edges, a composite log as logic levels, and a data log as a table."""
    table = parse_table(MARK_LINE.sub("#", read_text(path, max_bytes=MAX_BYTES)), context.stack)
    columns = {re.sub("[ _]", "", normalise_name(column.name)): column for column in table.columns}
    levels = [column for name, column in columns.items() if name not in TIME_COLUMNS]
    in_seconds = {
        name: column.values[:] * unit_s
        for name, column in columns.items()
        if (unit_s := parse_time_unit(column.unit.lower()))
    }
    if "toothtime" not in in_seconds or (levels and "prilevel" not in columns):
        return table.build_recording(context.rate_hz)
    intervals_s = in_seconds["toothtime"]
    times_s = in_seconds.get("time", in_seconds.get("reftime", intervals_s.cumsum()))
    # An unused row has no level set, and has a time of zero or that of the row above.
    is_unused = (times_s == 0) | (intervals_s == 0)
    is_used = ~is_unused | np.any([column.values[:] != 0 for column in levels], axis=0)
    is_used &= np.isfinite(times_s)
    skipped = table.skipped + [f"{count:,} rows (padding)" for count in [np.sum(~is_used)] if count]
    times_s, is_restart = _reconstruct_times(
        times_s[is_used], intervals_s[is_used], is_cumulative=not levels
    )
    if not levels:
        return Recording(
            {"teeth": Edges(times_s)}, provenance={"left_out": skipped} if skipped else {}
        )
    skipped += [
        f"{columns[name].name} (another time column)"
        for name in TIME_COLUMNS[1:]
        if name in columns
    ]
    signals = [Column(c.values[:][is_used], c.number, c.name, is_signal=True) for c in levels]
    recording = build_recording([Column(times_s, 0, "time", "s"), *signals], None, skipped=skipped)
    gaps = [
        Mark("gap", *times_s[row - 1 : row + 1].tolist()) for row in np.flatnonzero(is_restart) + 1
    ]
    nameplate = Nameplate(channel=(columns["prilevel"].name,))
    return replace(recording, nameplate=nameplate, marks=(*recording.marks, *gaps))


def _reconstruct_times(
    times_s: Float64Array, intervals_s: Float64Array, *, is_cumulative: bool
) -> tuple[Float64Array, BoolArray]:
    """Return precise, continuous times, and after which rows the logged time restarts.

    `is_cumulative` is true if the logged time is only the running sum of the intervals.
    """
    steps_s, intervals_s = np.diff(times_s), intervals_s[1:]
    tolerance_s = 2 * np.finfo(np.float32).eps * np.abs(times_s[1:]) + 1e-9
    is_exact = np.abs(steps_s - intervals_s) <= tolerance_s
    is_restart = steps_s < -MAX_DISORDER_S
    if is_cumulative:  # the steps to and from an invalid time say nothing
        is_exact |= (steps_s < intervals_s) | np.append(False, is_restart[:-1])
    elif np.count_nonzero(is_exact) < MIN_CONSISTENT_FRACTION * is_exact.size:
        is_exact[:] = False
    typical_s = np.median(steps_s[steps_s > 0].tolist() or 0)
    steps_s = np.where(
        is_exact & (intervals_s >= 0), intervals_s, np.where(is_restart, typical_s, steps_s)
    )
    return np.cumsum(np.append(times_s[:1], steps_s)).round(9), is_restart


# In text, a header with a ToothTime column, or the second line of a data log. The optional null
# bytes admit UTF-16, and the lookahead ranks this match below any signature of a binary format.
_TOOTH_TIME = b"".join(bytes([letter]) + rb"[\0 _]{0,3}" for letter in b"toothtime")
FORMAT = FileFormat(
    name="TunerStudio",
    load=load_tunerstudio,
    signature=rb"(?i)(?=[^\x01-\x08]*?" + _TOOTH_TIME + rb'|[^\r\n]*\s+"?Capture Date:)',
)
