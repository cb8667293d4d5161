"""Plots of a verdict's detection scores, and of its parts over time."""

import math
from collections.abc import Mapping

from diagnosis.verdict import Finding, Verdict
from recordings.machines import get_fault_kinds
from scenarios.plots.chart import (
    BLACK,
    BLUE,
    RED,
    TIME_LABEL,
    Axis,
    Boxes,
    Chart,
    Layer,
    Span,
    create_segment,
    get_label_colour,
    shorten_text,
)
lazy from diagnosis.vehicle import PartEvidence

LANE_HEIGHT_IN = 0.22
MAX_SCORE_COUNT = 12
MAX_PLOTTED_RATIO = 3.0  # a longer bar is cut, so that the scores near their thresholds are legible


def describe_fault(label: str) -> str:
    """Return a measurement's fault in words, such as "outer-race defect"."""
    kind, _, cylinder = label.partition("-")
    if kind not in get_fault_kinds() or (cylinder and not cylinder.isdecimal()):
        return label
    description = Finding(kind, int(cylinder) if cylinder else None).description
    return description.removeprefix("a ").removeprefix("an ")


def create_score_chart(verdict: Verdict) -> Chart:
    """Return each fault's highest detection score, as a multiple of its threshold."""
    ratios: dict[str, float] = {}
    for each in verdict.measurements:
        if each.threshold and math.isfinite(each.score):
            ratios[each.fault] = max(each.score / each.threshold, ratios.get(each.fault, -math.inf))
    title = "Detection scores"
    if not (faults := sorted(ratios, key=lambda fault: -ratios[fault])[:MAX_SCORE_COUNT]):
        return Chart(title, note="No fault has a score and a threshold.")
    reported, y_limits = verdict.label.split("+"), (len(faults) - 0.4, -0.6)
    layers: list[Layer] = [
        Boxes(
            [(0, max(ratios[fault], 0))],
            (lane - 0.3, lane + 0.3),
            RED if fault in reported else BLUE,
        )
        for lane, fault in enumerate(faults)
    ]
    layers.append(create_segment((1, y_limits[0]), (1, y_limits[1]), BLACK, "threshold"))
    ticks = {
        float(lane): f"{shorten_text(describe_fault(fault), 28)}: {ratios[fault]:.2f}"
        for lane, fault in enumerate(faults)
    }
    x = Axis("Score [multiple of its threshold]", (0, MAX_PLOTTED_RATIO))
    height_in = LANE_HEIGHT_IN * (len(faults) + 0.2)
    return Chart(title, x, Axis("", y_limits, ticks), layers, height_in=height_in)


def create_segment_chart(parts: Mapping[str, PartEvidence], span_s: Span | None) -> Chart:
    """Return a lane for each part of a vehicle, coloured by the verdict on each segment."""
    title, layers, labels = "Verdict on each segment", [], set[str]()
    for lane, part in enumerate(parts.values()):
        spans: dict[str, list[Span]] = {}
        for start_s, stop_s, verdict in part.segments:
            outcome = "fault" if verdict.faults else verdict.label
            spans.setdefault(outcome, []).append((start_s, stop_s))
        for outcome, x_spans in spans.items():
            label = {"healthy": "no fault found"}.get(outcome, outcome) * (outcome not in labels)
            layers.append(
                Boxes(x_spans, (lane - 0.3, lane + 0.3), get_label_colour(outcome), label)
            )
            labels.add(outcome)
    if not layers:
        return Chart(title, note="No part operated for a whole segment.")
    times_s = [*span for layer in layers for span in layer.x_spans]
    ticks = {float(lane): shorten_text(part, 24) for lane, part in enumerate(parts)}
    return Chart(
        title,
        Axis(TIME_LABEL, span_s or (min(times_s), max(times_s))),
        Axis("", (len(ticks) - 0.4, -0.6), ticks),
        layers,
        note="A lane is blank where that part stood still or turned too slowly.",
        height_in=LANE_HEIGHT_IN * (len(ticks) + 0.2),
    )
