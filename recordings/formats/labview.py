"""LabVIEW measurement files (`.lvm`), whose sample interval is rounded to six decimals."""

from dataclasses import replace
from pathlib import Path

from evrig_core.errors import InputError
from recordings.formats import FileFormat, ReadContext
from recordings.recording import Recording
lazy from recordings.formats.text.table import Table, read_table
lazy from recordings.timestamps import RATE_TOLERANCE, round_sample_rate

MAX_INTERVAL_ERROR_S = 0.5e-6  # of a Delta_X with six decimals
MAX_RATE_ERROR = 0.02  # relative; a less certain Delta_X, above 40 kHz, gives no rate


def load_labview(path: Path, context: ReadContext) -> Recording:
    """Read a table, and refine each rounded `Delta_X` from other evidence."""
    table = read_table(path, context.stack)
    has_time_column = table.columns[0].number == 1
    warnings = []
    for index, column in enumerate(table.columns):
        text = table.preambles[0].get_text("delta_x", column.number - 1)
        if (
            not column.stated_hz
            or len(text.replace(",", ".").partition(".")[2]) != 6
            or "e" in text.lower()
        ):
            continue
        max_error = MAX_INTERVAL_ERROR_S * column.stated_hz  # relative
        candidates = (_measure_segment_rate(table, column.number - 1), context.rate_hz)
        rates_hz = [
            hz for hz in candidates if hz and abs(column.stated_hz / hz - 1) <= 1.001 * max_error
        ]
        if rates_hz:
            table.columns[index] = (
                replace(column, stated_hz=rates_hz[0]) if max_error > 1e-6 else column
            )
            continue
        if is_coarse := max_error > MAX_RATE_ERROR:
            table.columns[index] = replace(column, stated_hz=None)
        is_inexact = max_error > RATE_TOLERANCE and column.stated_hz % 1
        if not has_time_column and (is_coarse or is_inexact):
            low_hz, high_hz = (column.stated_hz / (1 + error) for error in (max_error, -max_error))
            reason = (
                f"Delta_X is rounded to {text} s, so the sample rate is between "
                f"{low_hz:.0f} and {high_hz:.0f} Hz"
            )
            if is_coarse and context.rate_hz:
                raise InputError(f"{reason}, not {context.rate_hz:g} Hz", parameters=["rate_hz"])
            outcome = (
                "it must be given"
                if is_coarse
                else f"{column.stated_hz:.6g} Hz is assumed unless it is given"
            )
            warnings.append(f"{reason}; {outcome}")
    recording = table.build_recording(context.rate_hz)
    if warnings := [*recording.provenance.get("warnings", ()), *dict.fromkeys(warnings)]:
        return replace(recording, provenance={**recording.provenance, "warnings": warnings})
    return recording


def _measure_segment_rate(table: Table, column: int) -> float | None:
    """Return the rate [Hz] that the start times of the first two segments imply."""
    if len(table.preambles) < 2:
        return None
    (_, first), (row, second), *_ = table.preambles.items()
    elapsed_s = second.get_start_s(column) - first.get_start_s(column)
    return round_sample_rate(row / elapsed_s, 1e-9) if elapsed_s > 0 else None


FORMAT = FileFormat(
    name="LabVIEW", load=load_labview, signature=rb'(?i)(\xef\xbb\xbf)?"?LabVIEW Measurement'
)
