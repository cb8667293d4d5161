import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from scenarios.plots.chart import Axis, Boxes, Chart, Cursors, Grid, Heatmap, Line, Markers
from scenarios.reports.svg import SUBDIVISION, render_svg


def read_plot(chart):
    """Return each path's vertices in data units, using only the tick labels of the SVG."""
    root = ElementTree.fromstring(render_svg(chart))
    area, ticks = root.find("svg"), {"x": [], "y": []}
    for text in root.iter("text"):
        if re.fullmatch(r"[−\d.e+]+", text.text) and not text.get("transform"):
            name, offset = ("y", -4) if text.get("text-anchor") == "end" else ("x", 0)
            value = float(text.text.replace("−", "-"))
            is_logarithmic = name == "y" and chart.y.is_logarithmic
            position = float(text.get(name)) + offset - float(area.get(name))
            ticks[name].append((position, np.log10(value) if is_logarithmic else value))
    x_fit, y_fit = (np.polynomial.Polynomial.fit(*np.transpose(ticks[k]), 1) for k in "xy")
    paths = []
    for subpath in area[0].get("d").split("M")[1:]:
        numbers = np.array(re.findall(r"-?\d+", subpath), float).reshape(-1, 2)
        x, y = numbers.cumsum(axis=0).T / SUBDIVISION
        paths.append((x_fit(x), y_fit(y)))
    return paths


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(2, 20_000),
    st.floats(0, 1),
    st.sampled_from([0, -40, 86_400]),
    st.sampled_from([1e-9, 0.3, 5e7]),
)
def test_render_svg_draws_peak_at_its_tick_values(count, fraction, start, peak):
    values, index = np.zeros(count), round(fraction * (count - 1))
    values[index] = peak
    [(x, y)] = read_plot(Chart("", layers=[Line(Grid(start, 0.01), values)]))
    assert y.max() == pytest.approx(peak, rel=0.01)
    assert x[y.argmax()] == pytest.approx(start + 0.01 * index, abs=0.01 * count / 400)


def test_render_svg_scales_logarithmic_axis():
    line = Line(np.arange(3.0), np.array([1e-6, 3e-3, 20]))
    [(_, y)] = read_plot(Chart("", y=Axis("", (1e-7, 100), is_logarithmic=True), layers=[line]))
    assert y == pytest.approx(np.log10(line.y), abs=0.03)


@pytest.mark.parametrize("count", [100, 100_000])
def test_render_svg_leaves_gap_blank(count):
    values = np.sin(np.arange(count))
    values[count // 4 : count // 2] = np.nan
    (before, _), (after, _) = read_plot(Chart("", layers=[Line(Grid(0, 1 / count), values)]))
    assert (before.max(), after.min()) == pytest.approx((0.25, 0.5), abs=0.015)


@pytest.mark.parametrize(
    "values", [[], [np.nan] * 3, [0.0], [5.0] * 4, [np.inf, -np.inf, 1], [1e38, -1e38]]
)
def test_render_svg_is_well_formed_for_degenerate_values(values):
    x, y = np.arange(len(values), dtype=float), np.array(values, np.float32)
    svg = render_svg(Chart("", layers=[Line(x, y), Markers(x, y), Boxes([]), Cursors({})]))
    assert len(ElementTree.fromstring(svg).findall("text")) >= 4
    assert not re.search("nan|inf", svg)


def test_render_svg_keeps_markup_as_text():
    text = '"><script>&'
    axis = Axis(text, (0, 1), {0.5: text})
    root = ElementTree.fromstring(render_svg(Chart(text, axis, axis, [Cursors({0.5: text})], axis)))
    assert root.get("aria-label") == text
    assert [element.text for element in root.iter("text")] == [text] * 7


def test_render_svg_draws_first_heatmap_row_at_bottom():
    heatmap = Heatmap(np.array([[1.0, 0.0], [0.0, 0.0]]), Axis("", (0, 1)))
    image = ElementTree.fromstring(render_svg(Chart("", heatmap=heatmap))).find("image")
    png = base64.b64decode(image.get("href").partition(",")[2])
    is_dark = np.array(Image.open(io.BytesIO(png)).convert("L")) < 128
    assert is_dark.tolist() == [[False, False], [True, False]]


def test_arrange_cursor_names_separates_only_close_names():
    chart = Chart("", layers=[Cursors({0.0: "a", 30.0: "b", 30.1: "c", 70.0: "d", 101.0: "e"})])
    x = [each[0] for each in chart.arrange_cursor_names((0, 100))]
    assert x == pytest.approx([0.7, 29.35, 30.75, 70])
