"""Patterns for the names of time columns, units and sample rates in headers."""

import re
from functools import lru_cache

# Headers of the CSV files that evrig writes.
NATIVE_TIME, NATIVE_COUNTER, EDGE_TIMES = "time_s", "sample_number", "edge times in s"
NATIVE_AXES = (NATIVE_TIME, NATIVE_COUNTER)

SECONDS_PER_UNIT = frozendict(
    {
        r"s|secs?|seconds?|sek|sekunden?|secondes?|segundos?|\u0441|сек|秒": 1.0,
        r"ms|msecs?|millis|milliseconds?|мс|毫秒": 1e-3,
        r"[uµμ]s|[uµμ]secs?|micros|microseconds?|мкс|微秒": 1e-6,
        r"ns|nsecs?|nanoseconds?": 1e-9,
        r"ps|picoseconds?": 1e-12,
        r"min|minutes?": 60.0,
        r"h|hours?": 3600.0,
    }
)
_TIME_UNIT = "|".join(SECONDS_PER_UNIT)
_TIME_WORD = (
    r"(?:(?:elapsed|relative|rel\.?|absolute|abs\.?|sample)[ _]?)?"
    r"(?:times?|time[ _]?stamps?|zeit|temps|tiempo|tempo|tijd|tid|czas|čas|время|时间|時間)"
)
TIME = re.compile(
    rf"(?:{_TIME_WORD}|x[-_ ]?(?:axis|value))(?:(?:[ _/,]*|[ _]in[ _])(?P<unit>{_TIME_UNIT}))?"
    rf"|(?:t|elapsed)(?:[ _/,]+|[ _]in[ _])(?P<short>{_TIME_UNIT})"
    r"|(?:milli|micro|nano)?seconds?",
    re.IGNORECASE,
)
# Words that suggest time in any other name. The column must then also increase as time does.
TIME_HINT = re.compile(
    r"time|^date$|zeit|stamp|epoch|elapsed|clock|utc|(?:milli|micro|nano|second)s"
)
COUNTER = re.compile(
    r"(?:samples?|points?|row|scan)(?:[ _]?(?:number|no\.?|nr\.?|index|#))?"
    r"|index|idx|sequence|no\.?|nr\.?|#|unnamed: 0",
    re.IGNORECASE,
)
UNIT = re.compile(
    rf"(?i:{_TIME_UNIT}|sequence|samples?|logic|flag|value|counts?|volts?|amps?|amperes?|watts?"
    r"|newtons?|rpm|deg(?:rees?)? ?[cf]?|[mk]?bar|psi|dB\w*|[mu]?v|v ?[ad]c|a\.?u\.?)"
    r"|[pnuµμmckMG]?(?:V|A|W|N|Pa|Hz|m|g|G|T|J|l|Ω|[Oo]hm|rad|N[ ·*.]?m|in)"
    r"(?:/[\w^²/]{1,5})?|°[CF]?|K|%|-|1/(?:s|min)"
)
_BRACKETS = re.compile(r"\s*(?:\[([^\[\]]*)\]|[(\uff08]([^()\uff08\uff09]*)[)\uff09])\s*$")

INTERVAL = (
    r"sampl(?:e|ing)[ _]?(?:interval|period)|delta[ _]?[xt]|(?:[xt]|time|wf)?[ _]?increment"
    r"|[xt]inc|tinterval|dt|time[ _]?step|hresolution|abtastintervall"
)
RATE = (
    r"sampl(?:e|ing)[ _]?(?:rate|freq(?:uency)?)(?:_?hz)?|scan[ _]?rate|f_?s(?:_hz)?|s_?r|srate"
    r"|rate_hz|abtast(?:rate|frequenz)"
)
_SI_EXPONENTS = frozendict(
    zip([*"pnuµμmkKMG", ""], (-12, -9, -6, -6, -6, -3, 3, 3, 6, 9, 0), strict=True)
)


def split_unit(header: str) -> tuple[str, str]:
    """Return `header` without its bracketed unit, and that unit.

    >>> split_unit("Time [ms]"), split_unit("Response (Trigger)")
    (('Time', 'ms'), ('Response (Trigger)', ''))
    """
    if match := _BRACKETS.search(header[-80:]):
        name, unit = header[: -len(match[0])], (match[1] or match[2] or "").strip()
        is_known = UNIT.fullmatch(unit) or UNIT.fullmatch(unit.lower()) or TIME.fullmatch(name)
        if match[1] is not None or not name or is_known:
            return name, unit
    return header, ""


def is_unit(cell: str) -> bool:
    """Return whether `cell` is a known unit, or any text in brackets."""
    return bool(UNIT.fullmatch(cell) or cell.lower() == "hz") or not split_unit(cell)[0]


def normalise_name(header: str) -> str:
    """Return `header` in lower case, without its unit."""
    return split_unit(header)[0].strip().lower()


def is_time_name(header: str) -> bool:
    """Return whether `header` names a time column."""
    return bool(TIME.fullmatch(normalise_name(header)))


def is_axis_name(name: str) -> bool:
    """Return whether a column called `name` could be read as time or as sample numbers."""
    is_listed = TIME.fullmatch(name) or COUNTER.fullmatch(name) or name.lower() in ("t", "x")
    return bool(is_listed or find_time_unit(name, ""))


@lru_cache(maxsize=256)
def parse_time_unit(unit: str) -> float | None:
    """Return the length of `unit` [s], or None if it is not a unit of time."""
    if unit in ("H", "mS", "uS", "µS"):  # henries and siemens, unless the column is named as time
        return None
    units = SECONDS_PER_UNIT.items()
    return next((scale for pattern, scale in units if re.fullmatch(pattern, unit.lower())), None)


def find_time_unit(header: str, unit: str) -> float | None:
    """Return the length [s] of the time unit that a column states in `unit` or in `header`.

    >>> find_time_unit("time_ms", ""), find_time_unit("Time", "")
    (0.001, None)
    """
    name = normalise_name(header)
    match = TIME.fullmatch(name)
    if unit := unit or split_unit(header)[1]:
        return parse_time_unit(unit.lower() if match or name == "t" else unit)
    if name == "x_value":  # LabVIEW's time column
        return 1.0
    suffix = match and (match["unit"] or match["short"])
    if not match and TIME_HINT.search(name):  # such as `seconds_elapsed` or `unix_time_ms`
        return next(filter(None, map(parse_time_unit, re.split(r"[\W_]+", name))), None)
    return parse_time_unit(suffix or name) if len(name) > 1 else None


@lru_cache(maxsize=256)
def find_unit_ratio(unit: str, reference: str) -> float | None:
    """Return the size of `unit` in units of `reference`, or None if they are not comparable.

    >>> find_unit_ratio("kV", "V"), find_unit_ratio("s", "ms"), find_unit_ratio("A", "V")
    (1000.0, 1000.0, None)
    """
    if (unit_s := parse_time_unit(unit)) and (reference_s := parse_time_unit(reference)):
        return unit_s / reference_s
    for base in (unit, unit[1:]):
        exponents = [_SI_EXPONENTS.get(name.removesuffix(base)) for name in (unit, reference)]
        if base and reference.endswith(base) and None not in exponents:
            return 10.0 ** (exponents[0] - exponents[1])  # type: ignore[operator]
    return None


def parse_rate_unit(unit: str) -> float | None:
    """Return the size of `unit` [Hz], or None if it is not a unit of sample rate."""
    match = re.fullmatch(r"([kKMG]?)(?i:hz|(?:s|sa|samples?)/s(?:ec)?|sps)?", unit)
    return 10.0 ** _SI_EXPONENTS[match[1]] if match else None
