"""The report sections of a recording and of a verdict."""

from collections.abc import Mapping, Sequence

from recordings.recording import Recording
from recordings.source import Source
from scenarios.plots.signal import create_channel_chart
from scenarios.reports.excerpts import list_channel_factories, open_signal, read_excerpts
from scenarios.reports.header import describe_recording, describe_traceability, list_source_warnings
from scenarios.reports.machines.base import find_evidence_report, load_machine_report
from scenarios.reports.page import MAX_POINT_COUNT, Section, Severity, Table
lazy from diagnosis.condition.limit_check import LimitCheck
lazy from diagnosis.verdict import Verdict
lazy from scenarios.reports.assessment import assess_verdict
lazy from scenarios.reports.condition import tabulate_limits

MAX_CHANNEL_PLOTS = 16
SEVERITIES: Mapping[str, Severity] = frozendict({"fault": "bad", "no-fault-found": "good"})


def of_recording(name: str, recording: Recording, channels: Sequence[str] = ()) -> Section:
    """Create a section with a plot of each channel.

    Parameters
    ----------
    name : str
        The heading.
    recording : Recording
    channels : sequence of str, optional
        The channels to plot; by default all. At most 16 are plotted.

    Returns
    -------
    Section

    Raises
    ------
    InputError
        If `recording` lacks one of `channels`.
    """
    names, total = list(channels or recording.channels)[:MAX_CHANNEL_PLOTS], len(recording.channels)
    count = len([recording[channel] for channel in names])
    text = f"{count} of " * (count < total) + f"{total} channel{'s' * (total > 1)}"
    text += f", {recording.seconds:.4g} s" if recording.seconds else ""
    rows = []
    for key, channel in recording.channels.items():
        rate_hz = getattr(channel, "rate_hz", None)
        unit, rate = getattr(channel, "unit", "edges"), f"{rate_hz:.8g}" if rate_hz else ""
        rows.append([key, unit, len(channel), rate])
    details = describe_recording(recording, recording.seconds)
    return Section(
        name,
        text,
        warnings=list_source_warnings(details),
        tables=[Table("Channels", ["channel", "unit", "count", "sample rate [Hz]"], rows)],
        plots=[lambda: [create_channel_chart(recording, channel) for channel in names]],
        title="Measurement report",
        details=details,
    )


def of_verdict(name: str, verdict: Verdict, recording: Recording | Source | None) -> Section:
    """Create a section with a verdict, the levels, the recommended action and the evidence.

    Parameters
    ----------
    name : str
        The heading.
    verdict : Verdict
    recording : Recording, Source or None
        The diagnosed signal. A source is read to its end. Of a signal longer than 60 s, the report
        shows an overview and the interval that decided the verdict. With None, it shows only
        what the verdict holds.

    Returns
    -------
    Section
    """
    details, excerpts, charts = describe_traceability(None), None, []
    if recording is None:
        report = find_evidence_report(verdict.evidence)(verdict)
    else:
        first, rest = open_signal(recording)
        report = load_machine_report(first.nameplate)(verdict)
        spans_s, names = report.select_spans(first.start_s), report.select_overview(first)
        excerpts = read_excerpts(first, rest, spans_s, list_channel_factories(names))
        duration_s = excerpts.span_s[1] - excerpts.span_s[0]
        details |= describe_recording(first, duration_s)
        charts += [
            each._replace(title=f"Whole recording: {each.title}") for each in excerpts.overview
        ]
    charts += report.create_charts(excerpts)
    limits = LimitCheck.list_from_details(verdict.details)
    tables = list(report.create_tables(excerpts))
    summary = {"speed": f"{verdict.rpm.mean:.0f} rpm"} if verdict.rpm else {}
    for table in tables:
        if table.header[0] == "channel" and "RMS" in table.header and len(table.rows) == 1:
            summary["RMS"] = str(table.rows[0][table.header.index("RMS")])
    section = Section(
        name,
        verdict.sentence,
        SEVERITIES.get(verdict.verdict, "plain"),
        warnings=list_source_warnings(details),
        tables=tables,
        plots=[chart.reduce_points(MAX_POINT_COUNT) for chart in charts],
        appendix=[tabulate_limits(limits)] if limits else [],
        title=report.TITLE,
        details=details,
        assessment=assess_verdict(verdict, report.ACTIONS),
        summary=summary,
    )
    return section.add_details({"Speed": verdict.speed.removesuffix(".")})
