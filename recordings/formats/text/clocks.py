"""Cells that hold a time of day or a duration, and their conversion to elapsed time.

A date that ends with the year is parsed to a code of its first two fields, because only the entire
column can show which of them is the day.
"""

import re
from contextlib import suppress
from datetime import date

import numpy as np

from evrig_core.errors import InputError
from recordings.channels import iterate_chunks
from recordings.formats.chunked import Array, add_offsets, map_values
from recordings.formats.text.cells import CLOCK

DAY_S = 86_400.0
DAY_CYCLE = 1024  # dates are counted modulo this, so that float64 resolves 15 ns
DATE_CODE_BASE = 32  # a date's code is its first field times this, plus its second
DATE_CODE_DAYS = 3  # between codes; with a time zone, a day extends into both of its neighbours
MONTH_NAMES = "jan feb mar|mrz apr may|mai jun jul aug sep oct|okt nov dec|dez".split()  # noqa: SIM905


def parse_clock(cell: str) -> float | None:
    """Return a time of day or a duration [s], including the day if there is a date.

    >>> parse_clock("07:01.5"), parse_clock("1:00:00 PM"), parse_clock("02:00:00+01:00")
    (421.5, 46800.0, 3600.0)
    """
    if not (match := CLOCK.fullmatch(cell)):
        return None
    days, hours, minutes = (int(match[key] or 0) for key in ("days", "hours", "minutes"))
    if match["meridiem"]:
        hours = hours % 12 + 12 * (match["meridiem"].lower() == "pm")
    if zone := match["zone"]:
        minutes -= 60 * int(zone) + int(zone[0] + match["zone_minutes"])
    if match["date"] and match["date"][:4].isdigit():
        try:
            days = date(*map(int, re.split(r"\D", match["date"]))).toordinal() % DAY_CYCLE
        except ValueError:
            return None
    elif match["date"]:
        days = DATE_CODE_DAYS * _encode_date(match["date"])
    seconds = float(f"{match['seconds']}.{match['fraction'] or 0}")
    return days * DAY_S + hours * 3600 + minutes * 60 + seconds


def _encode_date(text: str) -> int:
    """Return the code of a date that ends with the year. A named month is the second field."""
    first, second, *_ = map(int, re.findall(r"\d+", text))
    if name := re.search("[a-z]{3}", text.lower()):
        second = next((n for n, m in enumerate(MONTH_NAMES, 1) if name[0] in m.split("|")), 1)
    return DATE_CODE_BASE * first + second


def convert_clock(clock_s: Array, cells: list[str]) -> Array:
    """Return values of `parse_clock` as the time [s] since the first. `cells` are the first."""
    matches = [match for cell in cells if (match := CLOCK.fullmatch(cell))]
    decimals = max(6, *(len(match["fraction"] or "") for match in matches))
    first_date, first_s = matches[0]["date"] or "", parse_clock(matches[0][0]) or 0.0
    period_s = DAY_S if matches[0]["hours"] else 3600
    if first_date[:4].isdigit() or matches[0]["days"]:
        period_s = DAY_CYCLE * DAY_S
    elif first_date:
        clock_s = _decode_dates(clock_s, first_date)
    return map_values(
        lambda part: (part - first_s).round(decimals), unwrap_clock(clock_s, period_s)
    )


def _decode_dates(clock_s: Array, first_date: str) -> Array:
    """Replace each step between date codes by the number of days between the dates."""
    rows, codes = [], [_encode_date(first_date)]
    for chunk in iterate_chunks(clock_s.size):
        indices = np.flatnonzero(np.isfinite(part := clock_s[chunk]))
        part = (part[indices] / DAY_S + 1) // DATE_CODE_DAYS
        is_new = np.diff(part, prepend=codes[-1]) != 0
        rows += (chunk.start + indices[is_new]).tolist()
        codes += part[is_new].astype(int).tolist()
    if not rows:
        return clock_s
    fields = [divmod(code, DATE_CODE_BASE) for code in codes]
    year = re.findall(r"\d+", first_date)[-1]
    is_day_first = bool(re.search("[.A-Za-z]", first_date))
    orders = [fields] if is_day_first else [fields, [pair[::-1] for pair in fields]]
    readings = [days for order in orders if (days := _count_days(order, int(year)))]
    # Consecutive days settle the order. A year of two digits could also be the first field.
    steps = min(readings, key=sum, default=[])
    is_certain = len(readings) == 1 and (len(year) == 4 or is_day_first)
    if not steps or (max(steps) > 1 and not is_certain):
        problem = "could be read in several ways" if steps else "are invalid or run backwards"
        raise InputError(
            f"the dates from sample {rows[0] + 1} on {problem}; write them as YYYY-MM-DD"
        )
    offsets_s = DAY_S * (steps - DATE_CODE_DAYS * np.diff(codes))
    return add_offsets(clock_s, rows, offsets_s.tolist())


def _count_days(dates: list[tuple[int, int]], year: int) -> list[int]:
    """Return the days between (day, month) pairs from `year` on; none if they are not in order."""
    ordinals, last_month = [], dates[0][1]
    with suppress(ValueError):
        for day, month in dates:
            year += last_month - month > 6
            ordinals.append(date(year or 2000, last_month := month, day).toordinal())
        if min(steps := np.diff(ordinals).tolist()) > 0:
            return list(steps)
    return []


def unwrap_clock(clock_s: Array, period_s: float) -> Array:
    """Return readings of a clock that restarts every `period_s` as continuous time."""
    rows, offsets_s = [], []
    for chunk in iterate_chunks(clock_s.size):
        periods = -np.diff(clock_s[chunk.start : chunk.stop + 1]) / period_s
        rows += (chunk.start + 1 + np.flatnonzero(periods > 0.5)).tolist()
        offsets_s += (period_s * (periods[periods > 0.5] // 1 + 1)).tolist()
    return add_offsets(clock_s, rows, offsets_s)
