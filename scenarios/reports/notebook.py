"""The views of `evrig_core.display`: a result's report section, as HTML or as a figure."""

import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

lazy from matplotlib.axes import Axes

from recordings.recording import Recording
from scenarios import reports
from scenarios.reports.page import NOT_RECORDED, Section, format_html
lazy from scenarios.reports.events import create_event_section
lazy from scenarios.reports.monitoring import create_monitor_section
lazy from scenarios.reports.picture import plot_section


def _create_recording_section(recording: Recording, channels: Sequence[str] = ()) -> Section:
    names = [channels] if isinstance(channels, str) else channels
    return reports.of_recording("Recording", recording, names)


def _create_verdict_section(verdict: Any, recording: Recording | None = None) -> Section:
    return reports.of_verdict("Verdict", verdict, recording)


# Classes are named, and the slowest to import are last, so that a view imports only what it needs.
SECTION_FACTORIES: frozendict[str, Callable[..., Section]] = frozendict(
    {
        "recordings:Recording": _create_recording_section,
        "diagnosis:Verdict": _create_verdict_section,
        "diagnosis:Baseline": lambda result: reports.of_baseline("Baseline", result),
        "scenarios:Session": lambda result: reports.of_session(result),
        "scenarios:Trend": lambda result: reports.of_trend(result),
        "scenarios.station:StationSummary": lambda result: reports.of_station("Station", result),
        "scenarios.condition.prognostics:LifeEvaluation": (
            lambda result: reports.of_life_evaluations("Remaining life", [result])
        ),
        "scenarios:MonitorResult": lambda result: create_monitor_section(result),
        "scenarios.evaluation.events:EventEvaluation": (
            lambda result: create_event_section("Events", [result])
        ),
        "scenarios:Evaluation": lambda result: next(reports.of_evaluations("Evaluation", [result])),
        "scenarios.studies:Study": lambda result: reports.of_study(result),
    }
)


def render_html(result: object) -> str:
    """Return the text and the tables of `result` as an HTML fragment."""
    section = _create_section(result)
    details = {name: text for name, text in section.details.items() if text != NOT_RECORDED}
    return format_html(section._replace(details=details))


def draw_figure(result: object, *args: Any, **kwargs: Any) -> list[Axes]:
    """Draw the plots of `result` in a new pyplot figure, and return its axes."""
    return plot_section(_create_section(result, *args, **kwargs))


def _create_section(result: object, *args: Any, **kwargs: Any) -> Section:
    for name, factory in SECTION_FACTORIES.items():
        if isinstance(result, pkgutil.resolve_name(name)):
            return factory(result, *args, **kwargs)
    raise TypeError(f"no view is defined for {type(result).__name__}")
