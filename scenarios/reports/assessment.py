"""What a verdict means for maintenance: the levels, the severity and the recommended action."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

from diagnosis.condition.indicators import Observation, measure_window, split_key
from diagnosis.condition.limit_check import LimitCheck
from diagnosis.verdict import Verdict
from evrig_core.errors import InputError
from recordings.faults import Fault, label_of
from recordings.machines import ANOMALY
from recordings.recording import Recording
from scenarios.plots.verdict import describe_fault
from scenarios.reports.page import Table

LEVEL_NAMES = frozendict(
    rms="RMS",
    peak="peak",
    crest_factor="crest factor",
    kurtosis="kurtosis",
    velocity_rms="velocity RMS, 10–1000 Hz",
    order_1="order 1 RMS",
    order_2="order 2 RMS",
)
SEQUENCE_NAMES = frozendict(
    positive_sequence="positive sequence",
    negative_sequence="negative sequence",
    zero_sequence="zero sequence",
    current_unbalance="unbalance",
)
LEVEL_TABLES = frozendict({"Levels": LEVEL_NAMES, "Phase currents, RMS": SEQUENCE_NAMES})
ANOMALY_ACTION = "Check the sensors and the operating point, then inspect the machine."
DEFAULT_ACTIONS = frozendict(
    {
        "fault": "Inspect the machine for the reported fault.",
        "no-fault-found": "None for the faults sought. Measure again at the usual interval.",
        "undecided": "This is not a pass. Resolve the cause stated above, and measure again.",
    }
)


def assess_verdict(verdict: Verdict, actions: Mapping[str, str]) -> dict[str, str]:
    """Return the basis, the severity and the recommended action, given `actions` by fault kind."""
    default = DEFAULT_ACTIONS[verdict.verdict]
    if verdict.verdict == "no-fault-found" and "baseline" not in verdict.details:
        default += " A comparison with a baseline can show defects that one recording does not."
    actions = {ANOMALY: ANOMALY_ACTION, **actions}
    texts = dict.fromkeys(actions.get(fault.kind, default) for fault in verdict.faults)
    fields = {
        "Basis": verdict.reason and f"{verdict.reason.removesuffix('.')}.",
        "Severity": _describe_severity(verdict),
        "Recommended action": " ".join(texts) or default,
    }
    return {name: text for name, text in fields.items() if text}


def _describe_severity(verdict: Verdict) -> str:
    if not (limits := LimitCheck.list_from_details(verdict.details)):
        is_missing = verdict.faults and "baseline" not in verdict.details
        return "Not graded, because no baseline was given." if is_missing else ""
    if not (failures := [limit for limit in limits if not limit.passed]):
        is_decided = verdict.verdict != "undecided"
        return f"All {len(limits)} indicators are within the baseline's limits." * is_decided
    text = f"{len(failures)} of {len(limits)} indicators are not within the baseline's limits"
    ratio, indicator = max((_compute_limit_ratio(limit), limit.indicator) for limit in failures)
    return f"{text}; {indicator} is {ratio:.3g} times its upper limit." if ratio > 1 else f"{text}."


def _compute_limit_ratio(limit: LimitCheck) -> float:
    return limit.value / limit.high if limit.value and limit.high and limit.high > 0 else 0


def tabulate_levels(parts: Mapping[str, Recording]) -> Iterator[Table]:
    """Yield the tables of overall levels and of phase currents. A key prefixes its part's rows."""
    observations = {}
    for part, recording in parts.items():
        with suppress(InputError):  # a user's method may accept channels without a sample rate
            observations[part] = measure_window(recording, None, diagnose=False)
    spans = {_format_span(observation) for observation in observations.values()}
    for title, headings in LEVEL_TABLES.items():
        cells: dict[str, dict[str, str]] = {}
        for part, observation in observations.items():
            for channel, row in _format_levels(observation, headings).items():
                interval = {"interval": _format_span(observation)} if len(spans) > 1 else {}
                cells[f"{part} {channel}".lstrip()] = row | interval
        present = {*row for row in cells.values()}
        header = [name for name in ("interval", *headings.values(), "signal") if name in present]
        rows = [[name, *(row.get(key, "–") for key in header)] for name, row in cells.items()]
        if rows:
            suffix = f", {min(spans)}" * (len(spans) == 1)
            yield Table(title + suffix, ["channel", *header], rows)


def _format_levels(
    observation: Observation, headings: Mapping[str, str]
) -> dict[str, dict[str, str]]:
    """Return the cells of the indicators in `headings`, by channel and column heading."""
    qualities = observation.quality if "rms" in headings else {}
    cells = {channel: {"signal": code.replace("_", " ")} for channel, code in qualities.items()}
    for key, value in observation.values.items():
        channel, name = split_key(key)
        if name in headings:
            text = format_quantity(value, observation.units[key])
            cells.setdefault(channel, {})[headings[name]] = text
    return cells


def tabulate_measurements(verdict: Verdict) -> Iterator[Table]:
    """Yield the table of each fault's level and detection score, if the verdict has any."""
    rows = []
    for channel, label, level, unit, *scores in verdict.measurements:
        is_reported = any(
            label_of([Fault(fault.kind, fault.cylinder)]) == label
            and fault.channel in (None, channel)
            for fault in verdict.faults
        )
        name = describe_fault(label)
        numbers = [format_quantity(level, unit), *map(format_quantity, scores)]
        rows.append([channel, name, *numbers, "DETECTED" * is_reported])
    if rows:
        header = ["channel", "fault", "level", "score", "threshold", "result"]
        yield Table("Faults sought", header, rows)


def format_quantity(value: float | None, unit: str = "") -> str:
    """Return three significant digits and the unit, or a dash for a missing value."""
    if value is None or math.isnan(value):
        return "–"
    return f"{float(f'{value:.3g}'):g} {unit}".rstrip()


def _format_span(observation: Observation) -> str:
    return f"{observation.start_s:.6g} to {observation.start_s + observation.duration_s:.6g} s"
