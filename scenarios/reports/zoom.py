"""The data and the script with which a page zooms into a chart, without a network."""

import base64
from pathlib import Path
from typing import Any

import numpy as np

from evrig_core.arrays import FloatArray
from scenarios.plots.chart import Boxes, Chart, Cursors, Grid, Line, compute_range

MAX_GRID_ERROR = 0.01  # of the step
STATIC_DIRECTORY = Path(__file__).parent / "static"


def load_script() -> str:
    """Return uPlot with its licence, and the code that attaches it to the figures."""
    names = "uPlot.LICENSE", "uPlot.iife.min.js", "zoom.js"
    return "/*\n{}*/\n{}\n{}".format(*((STATIC_DIRECTORY / name).read_text() for name in names))


def encode_chart(chart: Chart, max_point_count: int) -> dict[str, Any] | None:
    """Return what zoom.js draws as JSON values, or None unless `chart` can be zoomed."""
    lines = [line.reduce_points(max_point_count) for line in chart.select_layers(Line)]
    if not (chart.is_zoomable and lines and len(lines[0].y) > 1):
        return None
    x, top, is_logarithmic = lines[0].x, chart.top, chart.y.is_logarithmic
    return {
        "x": _encode_x(x),
        "lines": [
            {
                "y": _quantise_values(
                    np.log10(np.maximum(line.y, 1e-30)) if is_logarithmic else line.y, "<u2"
                ),
                "colour": line.colour,
                "label": line.label or chart.y.label,
                "is_stepped": line.style == "stepped",
            }
            for line in lines
        ],
        "is_reduced": lines[0].is_reduced,
        "is_logarithmic": is_logarithmic,
        "x_label": chart.x.label,
        "y_label": chart.y.label,
        "top": top and {"label": top.label, "factor": top.factor},
        "bands": [(*span, b.colour) for b in chart.select_layers(Boxes) for span in b.x_spans],
        "cursors": [
            (round(x, 4), name, layer.colour)
            for layer in chart.select_layers(Cursors)
            for x, name in layer.names.items()
        ],
    }


def _encode_x(x: FloatArray | Grid) -> dict[str, Any]:
    """Return uniform x values as their start and step, and others as 32-bit codes."""
    if isinstance(x, Grid):
        return x._asdict()
    step = float(x[-1] - x[0]) / (x.size - 1)
    if np.abs(x - np.linspace(x[0], x[-1], x.size)).max() <= MAX_GRID_ERROR * step:
        return {"start": float(x[0]), "step": step}
    return _quantise_values(x, "<u4")


def _quantise_values(values: FloatArray, dtype: str) -> dict[str, Any]:
    """Return `values` as start + step × code. The highest code marks a value that is not finite."""
    low, high = compute_range([values], 0)
    missing = np.iinfo(dtype).max
    step = (high - low) / (missing - 1)
    codes = np.rint(np.subtract(values, low, dtype=np.float64) / step)
    data = np.where(np.isfinite(codes), codes, missing).astype(dtype).tobytes()
    return {"start": low, "step": step, "codes": base64.b64encode(data).decode()}
