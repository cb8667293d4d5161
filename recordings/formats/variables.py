"""Named arrays, as NumPy and MATLAB store them, classified as signals, time axes or metadata.

A file is a tree: a dict for a struct, a list for cells or a struct array, an ndarray for data, and
a str for an item that cannot be read, which gives the reason.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evrig_core.errors import InputError
from recordings.channels import MAX_CHANNELS, Edges
from recordings.formats import ReadContext
from recordings.formats.builder import RecordingBuilder, format_names
from recordings.formats.text import header_patterns as patterns
from recordings.formats.text.columns import build_recording
from recordings.formats.text.time_columns import Column, is_increasing
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from recordings.timestamps import estimate_uniform_rate, round_sample_rate

type KeyPath = tuple[str, ...]  # the names of the enclosing structs, then that of the variable
type Arrays = Mapping[KeyPath, NDArray[Any]]
type Scalars = Mapping[KeyPath, Mapping[str, Any]]  # by struct, then by lower-case name

MAX_TABLE_LENGTHS = {1: 16, 2: 256}  # of a setting or a lookup table, by number of dimensions
DATENUM_RANGE = (720_000, 750_000)  # MATLAB's day numbers from 1971 to 2053
MIN_LENGTH_RATIO = 0.1  # to the longest signal, for an array to share the rate stated for that
DATA_FIELDS = ("data", "values")
START_KEYS = ("tstart", "xorg", "t0")
RPM_KEY = r"(x\d+|shaft_?)?rpm"
METADATA_KEY = re.compile(
    rf"(?:\w+_)?(?:{patterns.RATE}|{patterns.INTERVAL}|y?units?)|name|label|{RPM_KEY}|"
    + "|".join(START_KEYS),
    re.IGNORECASE,
)
TIME_WORD = re.compile(r"t|tout|tt|time(?:vec|vector|axis|base)", re.IGNORECASE)


def _flatten_tree(node: Any, key_path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the leaves of a tree, in file order."""
    if isinstance(node, np.ndarray) and node.dtype.names:
        node = {name: node[name] for name in node.dtype.names}
    if isinstance(node, dict):
        for name, item in node.items():
            yield from _flatten_tree(item, (*key_path, name) if name else key_path)
    elif isinstance(node, list):
        for number, item in enumerate(node, 1):
            name = f"{key_path[-1]}({number})" if len(node) > 1 else key_path[-1]
            yield from _flatten_tree(item, (*key_path[:-1], name))
    else:
        yield key_path, node


def _classify_leaves(tree: dict[str, Any], builder: RecordingBuilder) -> tuple[Scalars, Arrays]:
    """Return the scalars and the real vectors and matrices of `tree`, and list all else."""
    scalars: dict[KeyPath, dict[str, Any]] = defaultdict(dict)
    arrays, unused = {}, []
    for key_path, value in _flatten_tree(tree, ()):
        name = ".".join(key_path) or "the array"
        if isinstance(value, str):
            builder.omit_item(name, value)
        elif value.size <= 1 or value.dtype.kind not in "biufcmM":
            is_scalar = value.size == 1 and key_path and value.dtype.kind in "biufU"
            if is_scalar:
                scalars[key_path[:-1]][key_path[-1].lower()] = value.item()
            if not (key_path and METADATA_KEY.fullmatch(key_path[-1])):
                unused.append(name)
        elif value.dtype.kind == "c":
            builder.omit_item(name, "complex")
        elif value.squeeze().ndim > 2:
            builder.omit_item(name, f"{value.squeeze().ndim} dimensions")
        else:
            arrays[key_path] = value.squeeze()
    if unused:
        builder.omit_item(format_names(unused), "scalar, text or empty")
    return scalars, arrays


def convert_variables(tree: dict[str, Any], context: ReadContext) -> Recording:
    """Return vectors and matrices as channels, timed by the scalars and time vectors near them."""
    builder = RecordingBuilder()
    scalars, arrays = _classify_leaves(tree, builder)
    axes = _find_axes(scalars, arrays)
    requested = {*context.nameplate.channel, *context.nameplate.channel_keys.values()}
    signals = {key_path: value for key_path, value in arrays.items() if key_path not in axes}
    if sum(min(v.shape) if v.ndim == 2 else 1 for v in signals.values()) > MAX_CHANNELS:
        raise InputError(f"contains more than the limit of {MAX_CHANNELS:,} channels")
    longest = max((max(value.shape) for value in signals.values()), default=0)
    leaf_counts, unused_axes = Counter(key[-1:] for key in signals), dict(axes)
    for key_path, value in signals.items():
        name = _get_label(key_path, scalars)
        name = name or ".".join(key_path[-1:] if leaf_counts[key_path[-1:]] == 1 else key_path)
        axis_key = _select_axis(key_path, value, axes)
        unused_axes.pop(axis_key, None)
        axis, length = axes.get(axis_key), max(value.shape)
        is_table = length <= MAX_TABLE_LENGTHS[value.ndim] and 4 * length < longest
        if is_table and not axis and name not in requested:
            shape = " × ".join(map(str, value.shape))
            builder.omit_item(name, f"a table of {shape} values, too few for a signal")
            continue
        # A rate for the entire file need not be that of a short or separately timed array.
        is_shared = length >= MIN_LENGTH_RATIO * longest or name in context.nameplate.channel
        if axis and (len(axes) > 1 or len(_split_words(axis_key[-1])) > 2):
            is_shared = False
        stated_hz = _find_signal_rate(key_path, scalars, is_shared=is_shared)
        try:
            part = _convert_signal(key_path, value, scalars, axis, stated_hz, context.rate_hz)
        except InputError as error:
            if axis_key or len(signals) == 1:
                raise
            builder.omit_item(name, str(error))
            continue
        builder.add_columns(name, _get_unit(key_path, scalars), part, is_vector=value.ndim == 1)
    for key_path, axis in unused_axes.items():
        if signals or estimate_uniform_rate(axis.values, 1e-6) or not is_increasing(axis.values):
            builder.omit_item(".".join(key_path), "a time vector that no signal uses")
        else:  # a list of events, such as crank teeth
            builder.add_channel(".".join(key_path), Edges(axis.values * (axis.time_unit_s or 1)))
    return replace(builder.build_recording(), nameplate=_find_nameplate(scalars, signals))


def _split_words(name: str) -> list[str]:
    """Split a variable name at underscores, digits and changes of case.

    >>> _split_words("Data1_time_AI_1"), _split_words("timeVib")
    (['data', '1', 'time', 'ai', '1'], ['time', 'vib'])
    """
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _is_time_word(word: str) -> bool:
    """Return whether one word of a variable name means time."""
    return bool(TIME_WORD.fullmatch(word) or patterns.is_time_name(word))


def _find_axes(scalars: Scalars, arrays: Arrays) -> dict[KeyPath, Column]:
    """Return the vectors that are time axes."""
    lengths = Counter(length for value in arrays.values() for length in set(value.shape))
    axes = {}
    for key_path, values in arrays.items():
        if not key_path or values.ndim > 1:
            continue
        name, unit = key_path[-1], _get_unit(key_path, scalars)
        if name.lower() in DATA_FIELDS and len(key_path) > 1:
            if any((*key_path[:-1], key) in arrays for key in ("time", "time_s")):
                continue
            name = _get_label(key_path, scalars) or re.sub(r"\(\d+\)$", "", key_path[-2])
        column = to_time_column(name, values, unit)
        # Beside a signal of its length, part of the name or a unit of time is evidence enough.
        if not column and lengths[values.size] > 1:
            words = _split_words(name)
            if (
                any(map(_is_time_word, words))
                and name != "T"
                and (not unit or patterns.parse_time_unit(unit))
            ):
                unit = unit or (
                    words[-1] if len(words) > 1 and patterns.parse_time_unit(words[-1]) else ""
                )
                column = to_time_column("time", values, unit)
            elif patterns.parse_time_unit(unit) or (name == "T" and estimate_uniform_rate(values)):
                column = to_time_column("time", values, unit)
        if column:
            axes[key_path] = column
    return axes


def to_time_column(name: str, values: NDArray[Any], unit: str = "") -> Column | None:
    """Return a vector as a time column, if its type says so, or its name and it increases."""
    if values.dtype.kind in "mM" and values.size:
        return Column((values - values[0]) / np.timedelta64(1, "s"), 0, "time", "s")
    if name not in ("t", "tout") and not patterns.is_time_name(patterns.normalise_name(name)):
        return None
    # An axis with padding or a backward step is still the axis, and must not become a channel.
    head = np.trim_zeros(values, "b")
    if is_increasing(head) or (head.size >= 8 and np.mean(head[1:] > head[:-1]) > 0.9):
        if not unit and DATENUM_RANGE[0] < values[0] < DATENUM_RANGE[1] and values[0] % 1:
            return Column((values - values[0]) * 86_400.0, 0, "time", "s")
        return Column(_to_float(values), 0, name if len(name) > 4 else "time", unit)
    return None


def _select_axis(key_path: KeyPath, value: NDArray[Any], axes: Mapping[KeyPath, Column]) -> KeyPath:
    """Return the time axis of a signal's length with the nearest struct and name, or `()`."""
    words = _split_words("".join(key_path[-1:]))

    def rank_axis(key: KeyPath) -> tuple[int, float]:
        axis_words = [word for word in _split_words(key[-1]) if not _is_time_word(word)]
        common_count = (Counter(words) & Counter(axis_words)).total()
        return len(_get_scope(key)), common_count - len(axis_words) / 2 + (words == axis_words)

    candidates = (
        key
        for key, axis in axes.items()
        if len(axis.values) in value.shape and _get_scope(key) == key_path[: len(_get_scope(key))]
    )
    return max(candidates, key=rank_axis, default=())


def _get_scope(axis_key: KeyPath) -> KeyPath:
    """Return the struct whose signals a time axis, such as `run.t` or `run.X.Data`, can time."""
    return axis_key[:-2] if axis_key[-1].lower() in DATA_FIELDS else axis_key[:-1]


def _to_float(values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` as contiguous native float64, or float32 if that is their precision."""
    is_float32 = values.dtype.kind == "f" and values.dtype.itemsize == 4
    return np.ascontiguousarray(values, np.float32 if is_float32 else np.float64)


def _get_label(key_path: KeyPath, scalars: Scalars) -> str:
    """Return the name that a struct gives to its field `Data` or `values`, if any."""
    if len(key_path) < 2 or key_path[-1].lower() not in DATA_FIELDS:
        return ""
    siblings = scalars[key_path[:-1]]
    return str(siblings.get("name") or siblings.get("label") or "")


def _get_unit(key_path: KeyPath, scalars: Scalars) -> str:
    """Return the unit stated beside a variable. One for a struct does not apply to its time."""
    name, siblings = "".join(key_path[-1:]).lower(), scalars[key_path[:-1]]
    keys = [f"{name}_unit", f"{name}_units"]
    if not any(map(_is_time_word, _split_words(name))) or name in DATA_FIELDS:
        keys += ["unit", "units", "yunit", "yunits"]
    return next((siblings[key] for key in keys if isinstance(siblings.get(key), str)), "")


def _find_signal_rate(key_path: KeyPath, scalars: Scalars, *, is_shared: bool) -> float | None:
    """Return the rate [Hz] stated for a signal; with `is_shared`, also that of a wider scope."""
    name = "".join(key_path[-1:]).lower()
    for depth in reversed(range(len(key_path))):
        properties = scalars[key_path[:depth]]
        is_own_struct = 0 < depth == len(key_path) - 1
        rate_hz = find_stated_rate(properties, f"{name}_")
        if rate_hz := rate_hz or ((is_shared or is_own_struct) and find_stated_rate(properties)):
            return rate_hz
    return None


def _convert_signal(
    key_path: KeyPath,
    value: NDArray[Any],
    scalars: Scalars,
    axis: Column | None,
    stated_hz: float | None,
    rate_hz: float | None,
) -> Recording:
    """Return the channels of one variable. Without `axis`, time runs along its longer side."""
    length = len(axis.values) if axis else max(value.shape)
    rows = [value] if value.ndim == 1 else value.T if len(value) == length else value
    start_s = next((v for k, v in scalars[key_path[:-1]].items() if k in START_KEYS), 0.0)
    start_s = float(start_s) if isinstance(start_s, int | float) and abs(start_s) < 1e6 else 0.0
    columns = [
        Column(_to_float(row), number, "", "", stated_hz, start_s, is_signal=axis is not None)
        for number, row in enumerate(rows, 1)
    ]
    return build_recording(
        [axis, *columns] if axis else columns, rate_hz if axis or value.ndim > 1 else None
    )


def find_stated_rate(properties: Mapping[str, Any], prefix: str = "") -> float | None:
    """Return the rate [Hz] in `properties`, if they agree. A key `rate` alone is ambiguous."""
    rates_hz = set()
    for key, value in properties.items():
        if key.startswith(prefix) and isinstance(value, Real) and 1e-100 < float(value) < 1e100:
            if re.fullmatch(patterns.RATE, key.removeprefix(prefix), re.IGNORECASE):
                rates_hz.add(round_sample_rate(float(value)))
            elif re.fullmatch(patterns.INTERVAL, key.removeprefix(prefix), re.IGNORECASE):
                rates_hz.add(round_sample_rate(1 / float(value)))
    is_consistent = rates_hz and max(rates_hz) < 1.001 * min(rates_hz)
    return min(rates_hz, key=lambda hz: len(repr(hz))) if is_consistent else None


def _find_nameplate(scalars: Scalars, signals: Arrays) -> Nameplate:
    """Return a nameplate with the shaft speed, if the file states exactly one."""
    speeds_rpm = set()
    for scope, values in scalars.items():
        numbers = {key: v for key, v in values.items() if isinstance(v, int | float)}
        speeds_rpm |= {v for key, v in numbers.items() if re.fullmatch(RPM_KEY, key)}
        if {"sr", "rate"} <= numbers.keys() and (*scope, "gs") in signals:
            speeds_rpm.add(60 * numbers["rate"])  # in MFPT's struct, `rate` is the shaft's, in Hz
    if len(speeds_rpm) == 1 and 0 < (rpm := float(*speeds_rpm)) <= 1e6:
        return Nameplate(rpm=rpm)
    return Nameplate()
