"""The report section of an evaluation by events."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from scenarios.evaluation.events import EventEvaluation
from scenarios.evaluation.scores import Proportion
from scenarios.reports.page import Plot, Section, Table
lazy from scenarios.plots.axes import add_legend, escape_text

NOT_SCORED = "not scored"
EVENT_NOUNS = frozendict(onsets="onset", firings="misfire")


def create_event_section(manifest: str, results: Sequence[EventEvaluation]) -> Section:
    """Return a section with a row for each score and a column for each method."""
    scores = [result.as_json() for result in results]
    columns = list(map(_format_scores, scores))
    rows = [[key, *(column[key] for column in columns)] for key in columns[0]]
    rows = [row for row in rows if set(row[1:]) != {NOT_SCORED}]
    table = Table("Events", ["", *(result.method for result in results)], rows)
    onsets = [
        [score["method"], file, label, f"{time_s:.2f}", "missed" if late_s is None else late_s]
        for score in scores
        for file, label, time_s, late_s in map(dict.values, score["onsets"]["events"])
    ]
    appendix = Table("Onsets", ["method", "file", "label", "time [s]", "latency [s]"], onsets)
    file_count = len(results[0].files)
    sentence = f"Live verdicts on {file_count} file{'s' * (file_count != 1)}, scored by events."
    plots = [
        Plot(f"Latency of each {noun}", partial(_plot_latencies, scores, key))
        for key, noun in EVENT_NOUNS.items()
        if any(score[key] and score[key]["events"] for score in scores)
    ]
    contents: dict[str, Any] = {"tables": [table], "plots": plots, "appendix": [appendix]}
    return Section(manifest, sentence, title="Evaluation report", **contents)


def _plot_latencies(scores: Sequence[dict[str, Any]], key: str, ax: Any) -> None:
    """Plot each method's cumulative distribution of latency; missed events keep it below 100 %."""
    events = {s["method"]: s[key]["events"] for s in scores if s[key] and s[key]["events"]}
    stop_s = 1.1 * max(event["latency_s"] or 0.1 for each in events.values() for event in each)
    for index, (method, each) in enumerate(events.items()):
        times_s = [0, *sorted(e["latency_s"] for e in each if e["latency_s"] is not None)]
        percentages = [100 * count / len(each) for count in range(len(times_s))]
        style = {"label": escape_text(method), "linestyle": "--" if index else "-", "linewidth": 2}
        ax.step([*times_s, stop_s], [*percentages, percentages[-1]], where="post", **style)
    label = f"{EVENT_NOUNS[key].capitalize()}s detected [%]"
    ax.set(xlim=(0, stop_s), ylim=(-3, 103), xlabel="Latency [s]", ylabel=label)
    add_legend(ax)


def _format_scores(score: dict[str, Any]) -> dict[str, object]:
    """Return the cells of one method's column, by row title."""
    cells: dict[str, object] = {}
    for key, noun in EVENT_NOUNS.items():
        summary = score[key]
        detected = summary and summary["detected"]
        cells[f"{noun}s detected"] = (
            Proportion(detected["count"], detected["total"]) if summary else NOT_SCORED
        )
        latencies_s = summary["latency_s"].values() if summary else ()
        text = " / ".join(f"{value:.2f}" for value in latencies_s)
        cells[f"{noun} latency [s]: min / median / 95 % / max"] = text or (
            "none" if summary else NOT_SCORED
        )
    alarms, load = score["false_alarms"], score["cpu_load"]
    rate = "{per_hour:.1f} (95 % bound {upper_per_hour:.1f})" if alarms["hours"] else "not measured"
    return cells | {
        "firings flagged falsely": score["firings"]["false"] if score["firings"] else NOT_SCORED,
        "false alarms": f"{alarms['count']} in {3600 * alarms['hours']:.0f} s without a fault",
        "false alarms an hour": rate.format_map(alarms),
        "wrong faults named": score["wrong_faults"],
        "time undecided": f"{100 * score['undecided_fraction']:.1f} %",
        "CPU time / signal time: median / max": f"{load['median']:.3f} / {load['max']:.3f}",
    }
