"""The report section of a session."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

from evrig_core.errors import InputError
from scenarios.plots.chart import ORANGE, Boxes, Chart, Line
from scenarios.reports.excerpts import EXCERPT_S, list_channel_factories, open_signal, read_excerpts
from scenarios.reports.header import (
    describe_recording,
    describe_source,
    describe_traceability,
    list_source_warnings,
)
from scenarios.reports.machines.base import load_machine_report
from scenarios.reports.page import Section, Table
lazy from diagnosis.condition.limit_check import LimitCheck
lazy from recordings import storage
lazy from scenarios.checks import Check
lazy from scenarios.plots.session import create_timeline_chart, list_event_spans
lazy from scenarios.reports.assessment import tabulate_levels
lazy from scenarios.reports.condition import tabulate_limits
lazy from scenarios.sessions.event_log import Event
lazy from scenarios.sessions.results import RECORDING_FILE, Session

MAX_SIGNAL_PLOTS, MAX_LISTED_PASSES = 12, 3


def of_session(result: Session) -> Section:
    """Create a section with a session's checks, timeline, signals and event log.

    Parameters
    ----------
    result : Session

    Returns
    -------
    Section
    """
    failures, count = sum(not check.passed for check in result.checks), len(result.checks)
    text = f"Passed: {count} of {count} checks." if count else "Completed; it has no checks."
    text = f"FAILED: {failures} of {count} checks." if failures else text
    details = _describe_signal(result)
    action = "Resolve the cause of each failed check, and repeat the test."
    return Section(
        result.name,
        text,
        "bad" if failures else "good" if count else "plain",
        [
            f"{result.seconds:.4g} s of signal. Bench: {result.bench}. Method: {result.method}.",
            f"Recording, event log and JUnit XML: {result.folder}",
        ],
        list_source_warnings(details),
        list(_tabulate_checks(result.checks)),
        [partial(_create_charts, result)],
        [partial(_tabulate_levels, result), _tabulate_events(result.events)],
        title="Test session report",
        details=describe_traceability(result.traceability) | details,
        assessment={"Recommended action": action} if failures else {},
    )


def _tabulate_checks(checks: Sequence[Check]) -> Iterator[Table]:
    """Yield the table of checks, and one of values and limits for each measuring step."""
    rows, limits = [], dict[str, list[LimitCheck]]()
    for check in checks:
        # A check that failed for another cause than its limits needs its text.
        if (limit := check.limit) and check.seen == limit.description:
            title = "Indicators" + check.name.removeprefix(limit.indicator)
            limits.setdefault(title, []).append(limit)
        else:
            latency = "" if check.latency_s is None else f"{check.latency_s:.2f} s"
            rows.append((check.name, "passed" if check.passed else "FAILED", latency, check.seen))
    if rows:
        yield Table("Checks", ["expected", "result", "latency", "measured"], rows)
    for title, each in limits.items():
        yield tabulate_limits(each)._replace(title=title.replace(" within limits", ""))


def _tabulate_events(events: Sequence[Event]) -> Table:
    """Return the event log, with one row for many checks that pass at the same time."""
    rows = []
    for time_s, group in groupby(events, lambda event: event.time_s):
        entries = [(event.kind, event.text, event.data.get("passed")) for event in group]
        if (count := sum(passed is True for _, _, passed in entries)) > MAX_LISTED_PASSES:
            entries = [entry for entry in entries if entry[2] is not True]
            entries.append(("check", f"passed: {count} checks", True))
        rows += [(f"{time_s:.2f}", kind, text) for kind, text, _ in entries]
    return Table("Event log", ["time [s]", "event", "description"], rows)


def _describe_signal(result: Session) -> dict[str, str]:
    """Return the header fields of the session's recording, or at least its source."""
    try:
        with storage.stream(result.folder / RECORDING_FILE) as source:
            return describe_recording(source.read(0.01), result.seconds)
    except InputError, OSError:  # the session acquired nothing, or its files were moved
        trace = result.traceability
        if result.bench == "simulator":
            trace = trace._replace(is_simulated=True)
        return {"Source": describe_source(trace)} if trace.is_simulated or trace.instruments else {}


def _tabulate_levels(result: Session) -> list[Table]:
    """Return the levels at the start of the session's recording."""
    with suppress(InputError, OSError), storage.stream(result.folder / RECORDING_FILE) as source:
        return list(tabulate_levels({"": source.read(EXCERPT_S)}))
    return []


def _create_charts(result: Session) -> list[Chart]:
    """Return the timeline, and the signals that vary, with the injected faults shaded."""
    charts, omitted = list[Chart](), list[str]()
    with suppress(InputError, OSError), storage.stream(result.folder / RECORDING_FILE) as source:
        first, rest = open_signal(source)
        # The diagnosed channels come first, so that the limit never omits them.
        names = list(dict.fromkeys([*first.nameplate.channel, *first]))
        names, omitted = names[:MAX_SIGNAL_PLOTS], names[MAX_SIGNAL_PLOTS:]
        factories = load_machine_report(first.nameplate).list_session_charts()
        charts += read_excerpts(first, rest, [], factories + list_channel_factories(names)).overview
    spans = [*each for (kind, _), each in list_event_spans(result).items() if kind == "inject"]
    spans = [span for span in spans if span != (0, result.seconds)]
    shading = [Boxes(spans, None, ORANGE, "fault injected")] * bool(spans)
    plotted, constants = [], []
    for chart in charts:
        values = chart.select_layers(Line)[0].y
        if values.size and values.min() == values.max():
            constants.append(f"{chart.title} = {values[0]:.6g}")
        else:
            plotted.append(chart._replace(layers=[*shading, *chart.layers]))
    lists = {"Constant": constants, "Not plotted": omitted}
    note = " ".join(f"{name}: {', '.join(texts)}." for name, texts in lists.items() if texts)
    return [
        create_timeline_chart(result),
        *plotted,
        *[Chart("Other channels", note=note)] * bool(note),
    ]
