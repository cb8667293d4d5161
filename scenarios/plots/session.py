"""The timeline of a session."""

from collections.abc import Sequence

import numpy as np
lazy from matplotlib.axes import Axes

from evrig_core.arrays import Float64Array
from evrig_core.intervals import Ramp
from scenarios.plots.axes import draw_chart
from scenarios.plots.chart import (
    BLACK,
    GREEN,
    ORANGE,
    RED,
    TIME_LABEL,
    Axis,
    Boxes,
    Chart,
    Layer,
    Line,
    Markers,
    Span,
    get_label_colour,
    shorten_text,
)
lazy from scenarios.sessions.event_log import Event
lazy from scenarios.sessions.session import Session

MARKER_WIDTH = 0.02  # of the time axis
MAX_CHECK_LANES = 3
MAX_EQUAL_MARKERS = 3  # for checks with the same time and result
LANE_HEIGHT_IN = 0.24
SETPOINT_LANE_COUNT = 1.5


def plot_timeline(session: Session, ax: Axes | None = None) -> Axes:
    """Plot the commanded set-points, the injected faults, the live verdict and the checks.

    Parameters
    ----------
    session : Session
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    return draw_chart(create_timeline_chart(session), ax)


def create_timeline_chart(session: Session) -> Chart:
    """Return the chart of `plot_timeline`. Its y axis counts lanes from the top."""
    events, end_s = session.events, session.seconds or 1
    layers: list[Layer] = []
    ticks: dict[float, str] = {}
    y = 0.0
    for name in dict.fromkeys([*event.data.get("setpoints", ()) for event in events]):
        times_s, values = _compute_setpoint_path(events, name, end_s)
        low, high = values.min(), values.max()
        lanes = y + SETPOINT_LANE_COUNT * (high - values) / (high - low or 1)
        layers.append(Line(times_s, lanes, BLACK))
        levels = {y: high, y + SETPOINT_LANE_COUNT: low} if high > low else {y: high}
        ticks |= {tick: f"{shorten_text(name, 24)} = {value:g}" for tick, value in levels.items()}
        y = max(ticks) + 1
    spans = list_event_spans(session)
    for kind, text in sorted(spans, key=lambda key: key[0]):
        colour = get_label_colour(text) if kind == "verdict" else ORANGE
        layers.append(Boxes(spans[kind, text], (y - 0.3, y + 0.3), colour))
        ticks[y], y = shorten_text(f"{kind}: {text}"), y + 1
    checks = _select_plotted_checks(events)
    times_s = np.array([check.time_s for check in checks])
    lanes = y + _compute_check_offsets((times_s / end_s).tolist())
    passed = np.array([check.data["passed"] for check in checks], bool)
    markers = [
        Markers(times_s[passed], lanes[passed], GREEN, "check passed", "disc"),
        Markers(times_s[~passed], lanes[~passed], RED, "check failed", "cross"),
    ]
    bottom = float(lanes.max(initial=y)) + 0.6
    return Chart(
        "Set-points, injected faults, live verdicts and checks",
        Axis(TIME_LABEL, (-0.01 * end_s, 1.02 * end_s)),
        Axis("", (bottom, -0.6), ticks | {y: "checks"}),
        layers + [each for each in markers if each.x.size],
        note="" if layers or checks else "The session has no events.",
        height_in=LANE_HEIGHT_IN * (bottom + 0.6),
    )


def list_event_spans(session: Session) -> dict[tuple[str, str], list[Span]]:
    """Return the intervals [s] of each injected fault and each verdict, by event kind and text."""
    spans: dict[tuple[str, str], list[Span]] = {}
    stops_s = {"inject": session.seconds, "verdict": session.seconds}
    for event in reversed(session.events):
        if event.kind in stops_s:
            spans.setdefault((event.kind, event.text), []).append(
                (event.time_s, stops_s[event.kind])
            )
        if ended_kind := {"clear": "inject", "verdict": "verdict"}.get(event.kind):
            stops_s[ended_kind] = event.time_s
    return dict(sorted(spans.items(), key=lambda item: item[1][-1]))


def _select_plotted_checks(events: Sequence[Event]) -> list[Event]:
    """Return the checks in time order, with only the first few of each time and result."""
    groups: dict[tuple[float, bool], list[Event]] = {}
    for event in events:
        if event.kind == "check":
            groups.setdefault((event.time_s, event.data["passed"]), []).append(event)
    return [*groups[key][:MAX_EQUAL_MARKERS] for key in sorted(groups)]


def _compute_check_offsets(positions: Sequence[float]) -> Float64Array:
    """Return offsets [lanes] that separate checks at `positions`, in fractions of the time axis."""
    rows, last_positions = [], dict[int, float]()
    for position in positions:
        occupied = {row for row, last in last_positions.items() if position - last < MARKER_WIDTH}
        rows.append(min(set(range(len(occupied) + 1)) - occupied))
        last_positions[rows[-1]] = position
    spacing = min(0.5, MAX_CHECK_LANES / max([1, *rows]))
    return np.array([spacing * row for row in rows])


def _compute_setpoint_path(events: Sequence[Event], name: str, end_s: float) -> Float64Array:
    """Return the vertices of the commanded set-point `name`, as rows of times [s] and values."""
    ramps: list[Ramp] = []
    for event in events:
        if (value := event.data.get("setpoints", {}).get(name)) is not None:
            current = ramps[-1].evaluate(event.time_s) if ramps else value
            ramps.append(Ramp(event.time_s, event.time_s + event.data["ramp_s"], current, value))
    vertices = []
    for ramp, stop_s in zip(ramps, [*(ramp.start_s for ramp in ramps[1:]), end_s], strict=True):
        times_s = min(ramp.stop_s, stop_s), stop_s
        vertices += [(ramp.start_s, ramp.start_value), *((t, ramp.evaluate(t)) for t in times_s)]
    return np.array(vertices).T
