"""The report sections of condition monitoring."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

lazy import pandas as pd

from diagnosis.condition.limit_check import LimitCheck
from scenarios.reports.header import SIMULATION_WARNING
from scenarios.reports.page import NOT_RECORDED, Section, Severity, Table
lazy from diagnosis.condition.baseline import Baseline
lazy from diagnosis.condition.indicators import Observation, split_key
lazy from diagnosis.condition.limits import Expectation
lazy from diagnosis.condition.trend import OVERALL_LEVELS
lazy from scenarios.condition.prognostics import LifeEvaluation
lazy from scenarios.condition.series import Trend
lazy from scenarios.plots import condition as plots
lazy from scenarios.plots.chart import Chart
lazy from scenarios.station import StationSummary

MAX_INDICATOR_PLOTS, MAX_HISTOGRAMS, MAX_LISTED_COUNT = 4, 6, 10
SEVERITIES: Mapping[str, Severity] = frozendict(normal="good", warning="bad", alarm="bad")
ACTIONS = frozendict(
    normal="None. Measure again at the usual interval.",
    warning="Shorten the interval between records, and plan an inspection.",
    alarm="Stop the machine at the next opportunity, and inspect it.",
    undecided="This is not a pass. Resolve the cause stated above, and measure again.",
)
DISTRIBUTION_HEADINGS = frozendict(
    count="units", std="std. dev.", low="lower limit", high="upper limit", ppk="Ppk"
)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{float(f'{value:.4g}'):.10g}"
    return "" if value is None else str(value)


def _format_duration(duration_s: float, scale_s: float, digit_count: int = 4) -> str:
    """Return a duration in the unit that suits a series of `scale_s`."""
    unit_s, unit = plots.select_time_unit(scale_s)
    return f"{float(f'{duration_s / unit_s:.{digit_count}g}'):.10g} {unit}"


def tabulate_frame(title: str, frame: pd.DataFrame) -> Table:
    """Return a DataFrame as a table, with four significant digits."""
    rows = [[*map(_format_cell, row)] for row in frame.itertuples(index=False)]
    return Table(title, list(frame.columns), rows)


def tabulate_limits(limits: Sequence[LimitCheck]) -> Table:
    """Return a table of indicators and their limits, with the failed ones first."""
    rows = [
        [*map(_format_cell, limit), "passed" if limit.passed else "FAILED"]
        for limit in sorted(limits, key=lambda limit: limit.passed)
    ]
    return Table(
        "Each indicator's worst window against the baseline", [*LimitCheck._fields, "result"], rows
    )


def tabulate_indicators(rows: Sequence[Mapping[str, Any]]) -> Iterator[Table]:
    """Yield a table for each row of `evrig indicators`."""
    for row in rows:
        title = (
            f"{row['file']}: {row['channel']}, {row['duration_s']:g} s from {row['start_s']:g} s"
        )
        title += f", {row['rpm']:.0f} rpm" if row["rpm"] else ""
        title += f" ({row['quality']})" * (row["quality"] != "ok")
        cells = [[name, _format_cell(row[name]), unit] for name, unit in row["units"].items()]
        yield Table(title, ["indicator", "value", "unit"], cells)


def of_baseline(name: str, baseline: Baseline) -> Section:
    """Create a section with the limits of a baseline at each operating point.

    Parameters
    ----------
    name : str
    baseline : Baseline

    Returns
    -------
    Section
    """
    tables, keys = [], [each.key for each in baseline.indicators]
    for point in baseline.points[: 0 if baseline.sphere else None]:
        pairs = zip(baseline.indicators, point.levels_db, strict=True)
        values = {each.key: each.scale.convert_from_db(level_db) for each, level_db in pairs}
        observation = Observation(0, baseline.window_s, values=values)
        levels = baseline.compute_levels(observation)
        checks = baseline.list_checks(observation, Expectation(levels, levels, point.sample_count))
        title = "Limits" + f" at {point.rpm or 0:g} rpm" * bool(point.rpm)
        title += f" at load {point.load or 0:g}" * (point.load is not None)
        header = ["indicator", "typical", "unit", "low", "high"]
        tables.append(Table(title, header, [[*map(_format_cell, check)] for check in checks]))
    text = f"{name}: {'an SVDD of' if baseline.sphere else 'limits on'} {len(keys)} indicators, "
    text += f"from {baseline.record_count} recordings at {baseline.conditions}."
    note = f"Windows of {baseline.window_s:.3g} s; false-alarm rate {baseline.false_alarm_rate:g}."
    return Section(name, text, notes=[note], tables=tables, title="Baseline report")


def of_trend(trend: Trend) -> Section:
    """Create a section with a specimen's state, indicators, limits, onset and remaining life.

    Parameters
    ----------
    trend : Trend

    Returns
    -------
    Section
    """
    last, life = trend.health[-1], trend.lives[-1]
    format_time = partial(_format_duration, scale_s=last.elapsed_s)
    text = f"{trend.specimen or 'The specimen'}: {last.state} as of {format_time(last.elapsed_s)}"
    text += "." if last.onset_s is None else f"; onset at {format_time(last.onset_s)}."
    notes = ["The data give no basis for a remaining life.", *filter(None, [last.reason])]
    if life:
        low, median, high = (format_time(value_s, digit_count=2) for value_s in life)
        notes[0] = f"Remaining life: {median} (90 % interval: {low} to {high})."
    header = ["time", "state", "index [dB]", "leading indicator, or reason", "remaining life"]
    rows = [
        [
            format_time(health.elapsed_s),
            health.state,
            "" if health.health_index is None else f"{health.health_index:.1f}",
            health.reason or health.indicator,
            " to ".join(format_time(value_s, digit_count=2) for value_s in each[::2])
            if each
            else "",
        ]
        for health, each in zip(trend.health, trend.lives, strict=True)
    ]
    changes = [next(group) for _, group in groupby(rows, key=lambda row: row[1])]
    files = [entry.columns["file"] for entry in trend.entries]
    latest = [[*row, file] for row, file in zip(rows, files, strict=True)][-MAX_LISTED_COUNT:]
    thresholds = trend.thresholds
    return Section(
        f"Trend of {trend.specimen or 'one specimen'}",
        text,
        SEVERITIES.get(last.state, "plain"),
        notes,
        tables=[Table("Changes of state", header, changes)],
        plots=[partial(_list_trend_charts, trend)],
        appendix=[Table(f"The latest {len(latest)} records", [*header, "file"], latest)],
        title="Condition trend report",
        details={
            "Specimen": trend.specimen or NOT_RECORDED,
            "Records": f"{len(rows)}, from {rows[0][0]} to {rows[-1][0]}",
            "Reference": trend.reference,
            "Limits": f"Warning {thresholds.warning_db:g} dB, alarm {thresholds.alarm_db:g} dB",
            "History": f"{trend.history_count} earlier specimens"
            if trend.history_count
            else "None",
        },
        assessment={"Recommended action": ACTIONS[last.state]},
    )


def _list_trend_charts(trend: Trend) -> Iterator[Chart]:
    """Yield the health index, the life, the leading indicators and the overall levels."""
    yield plots.create_health_chart(trend)
    if any(trend.lives):
        yield plots.create_life_chart(trend)
    leaders = Counter(h.indicator for h in trend.health if h.indicator and h.onset_s is not None)
    rises_db = {**health.rises_db for health in trend.health}
    overall = [key for key in rises_db if split_key(key)[1] in OVERALL_LEVELS] or [*rises_db]
    keys = dict.fromkeys([*dict(leaders.most_common(2)), *overall])
    yield from (plots.create_indicator_chart(trend, key) for key in [*keys][:MAX_INDICATOR_PLOTS])


def of_life_evaluations(manifest: str, results: Sequence[LifeEvaluation]) -> Section:
    """Create a section that compares predictors of remaining life.

    Parameters
    ----------
    manifest : str
    results : sequence of LifeEvaluation

    Returns
    -------
    Section
    """
    scores = {each.method: each.metrics.get("interval_score") for each in results}
    ranked = sorted((score, name) for name, score in scores.items() if score is not None)
    text = f"Best interval score: {ranked[0][1]}." if ranked else "No predictor gave a life."
    rows = [
        [key.replace("_", " "), *(_format_cell(each.metrics.get(key)) for each in results)]
        for key in {**each.metrics for each in results}
    ]
    table = Table("Each specimen left out in turn", ["", *(r.method for r in results)], rows)
    note = (
        "Every predictor is scored on the records after an onset. Widths, errors and horizons are "
        "fractions of the specimen's life."
    )
    return Section(
        manifest,
        text,
        notes=[note],
        tables=[table],
        plots=[lambda: map(plots.create_prediction_chart, results)],
        title="Evaluation report",
    )


def of_station(name: str, summary: StationSummary) -> Section:
    """Create a section with a station's yield, failures and distributions.

    Parameters
    ----------
    name : str
    summary : StationSummary

    Returns
    -------
    Section
    """
    text = f"First-pass yield {100 * summary.first_pass_yield:.1f} %, final yield "
    text += f"{100 * summary.final_yield:.1f} %: "
    text += f"{summary.unit_count} units in {summary.run_count} runs."
    table = summary.distributions.sort_values("ppk", kind="stable")
    tables = [Table("Failures in first runs", ["check", "units"], list(summary.failures.items()))]
    shown = table.drop(columns="test") if table["test"].nunique() == 1 else table
    shown = shown.assign(check=shown["check"].map(_shorten_check_name), ppk=shown["ppk"].round(2))
    title = "Distributions in first runs, least capable first"
    tables.append(tabulate_frame(title, shown.rename(columns=DISTRIBUTION_HEADINGS)))
    groups = summary.measurements.groupby(keys := ["test", "check", "unit"])

    def list_charts() -> Iterator[Chart]:
        for key in map(tuple, table[keys].to_numpy()[:MAX_HISTOGRAMS]):
            chart = plots.create_distribution_chart(groups.get_group(key))
            yield chart._replace(title=_shorten_check_name(chart.title))

    count, total = summary.simulated_run_count, summary.run_count
    warning = SIMULATION_WARNING if count == total else f"{count} of {total} runs are simulated."
    fields = {
        "Period": " to ".join(dict.fromkeys(date.replace("T", " ") for date in summary.period)),
        "Tests": _format_list(summary.tests),
        "Operators": _format_list(summary.operators),
        "Instruments": _format_list(summary.instruments),
    }
    return Section(
        name,
        text,
        warnings=[warning] * bool(count),
        tables=[each for each in tables if each.rows],
        plots=[list_charts],
        title="Station report",
        details=fields,
    )


def _shorten_check_name(name: str) -> str:
    """Return the name of a check without the words that every limit check has."""
    return name.replace(" within limits", "")


def _format_list(texts: Sequence[str]) -> str:
    further_count = len(texts) - MAX_LISTED_COUNT
    text = "; ".join(texts[:MAX_LISTED_COUNT]) or NOT_RECORDED
    return f"{text}; and {further_count} more" if further_count > 0 else text
