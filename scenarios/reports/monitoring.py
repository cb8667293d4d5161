"""The report section of a monitoring run."""

from scenarios.monitoring.results import MonitorResult
from scenarios.reports.page import Section, Table
lazy from scenarios.plots import chart

LANE_HEIGHT_IN = 0.22


def create_monitor_section(result: MonitorResult) -> Section:
    """Return a section with each part's totals, and a chart of its alarms."""
    header = ["part", "last verdict", "alarms", "healthy [s]", "fault [s]", "undecided [s]"]
    rows = [
        [
            name,
            part.verdict.label,
            part.alarm_count,
            *map("{:.1f}".format, part.durations_s.values()),
        ]
        for name, part in result.parts.items()
    ]
    return Section(
        str(result.directory),
        f"Monitored for {result.seconds:.1f} s; the files are in {result.directory}.",
        "good" if result.passed else "bad" if result.alarms else "plain",
        notes=[f"Instrument outages: {result.outage_count}."] * bool(result.outage_count),
        tables=[Table("Parts", [*header, "idle [s]"], rows)],
        plots=[lambda: [_create_alarm_chart(result)]],
        title="Monitoring report",
    )


def _create_alarm_chart(result: MonitorResult) -> chart.Chart:
    """Return a lane for each part, with a box for each alarm."""
    stop_s = result.start_s + result.seconds
    layers = [
        chart.Boxes(
            [(a.time_s, a.cleared_s or stop_s) for a in result.alarms if a.part == name],
            (lane - 0.3, lane + 0.3),
            chart.RED,
        )
        for lane, name in enumerate(result.parts)
    ]
    ticks = {float(lane): chart.shorten_text(name, 24) for lane, name in enumerate(result.parts)}
    axes = (
        chart.Axis(chart.TIME_LABEL, (result.start_s, stop_s)),
        chart.Axis("", (len(ticks) - 0.4, -0.6), ticks),
    )
    return chart.Chart("Active alarms", *axes, layers, height_in=LANE_HEIGHT_IN * (len(ticks) + 1))
