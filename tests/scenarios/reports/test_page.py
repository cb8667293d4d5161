import base64
import pkgutil
import re
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from recordings import Recording, Sampled, write
from scenarios import reports
from scenarios.plots import plot_channel
from scenarios.plots.chart import Chart, Grid, Line
from scenarios.reports import page
from scenarios.reports.zoom import encode_chart, load_script
from scenarios.studies.tables import Study, StudyRow
from tests.support.bearing_signals import SignalGenerator
from tests.support.browser import render_dom

MARKUP = "<img src=x onerror=document.write(1)><b id=bold>$\\oops$"


class TagCounter(HTMLParser):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def handle_starttag(self, tag, attributes):
        self.counts[tag] += 1


def test_report_escapes_markup_in_labels_and_file_names(tmp_path, evrig):
    generator = SignalGenerator(0, rate_hz=12_000, seconds=2, rpm=1420, bearing="6205")
    recording = generator.create_recording(generator.generate_noise(), tacho=True)
    write(replace(recording, provenance={"source": "simulator"}), tmp_path / "<b id=bold>.nc")
    (tmp_path / "manifest.csv").write_text(f"file,label,note\n<b id=bold>.nc,{MARKUP},{MARKUP}")
    evrig("evaluate", ".", "--by", "note", "--report", "scores.html")
    evrig("diagnose", "<b id=bold>.nc", "--report", "verdict.html")
    for name, figure_count in (("scores.html", 2), ("verdict.html", 6)):
        page_text = (tmp_path / name).read_text()
        tags = TagCounter()
        tags.feed(page_text)
        assert "&lt;b id=bold&gt;" in page_text
        assert "Simulated data" in page_text
        assert (tags.counts["b"], tags.counts["figure"]) == (0, figure_count)
        assert tags.counts["img"] == page_text.count('src="data:image/svg')


def test_zoom_button_draws_chart_without_network(tmp_path, monkeypatch):
    # The page's policy runs only its own script, so the click is appended to that.
    click = """
    document.querySelector("button").click();
    const [x, y] = document.querySelector("figure").chart.data;
    const peak = Math.max(...y);
    document.title = `peak ${peak.toFixed(3)} at ${x[y.indexOf(peak)].toFixed(3)}`;
    """
    monkeypatch.setattr(page, "load_script", lambda: load_script() + click)
    values = np.zeros(5000)
    values[1234] = 7
    section = reports.of_recording("a", Recording({MARKUP + "'": Sampled(values, 1e3, "g")}))
    reports.write_page([section], tmp_path / "a.html")
    dom = render_dom((tmp_path / "a.html").as_uri(), tmp_path)
    assert "<title>peak 7.000 at 1.234</title>" in dom
    assert "<canvas" in dom
    assert 'id="bold"' not in dom


def test_encode_chart_keeps_extrema_and_gaps_of_long_series():
    values = np.zeros(100_000)
    values[[12_345, 70_001]] = 7, -3
    values[50_000:51_000] = np.nan
    data = encode_chart(Chart("", layers=[Line(Grid(0, 1e-3), values)], is_zoomable=True), 4000)
    encoded = data["lines"][0]["y"]
    codes = np.frombuffer(base64.b64decode(encoded["codes"]), "<u2")
    y = np.where(codes == 65_535, np.nan, encoded["start"] + encoded["step"] * codes)
    assert (y.size, np.isnan(y).sum(), data["is_reduced"]) == (4000, 40, True)
    assert (np.nanmax(y), np.nanmin(y)) == pytest.approx((7, -3))
    assert np.nanargmax(y) * data["x"]["step"] == pytest.approx(12.345, abs=0.05)


def test_write_page_opens_batch_with_summary(tmp_path):
    sections = [reports.Section(name, f"Result {name}.") for name in "ab"]
    reports.write_page(sections[:1], tmp_path / "single.html")
    sections[0] = sections[0]._replace(title="Diagnosis report", summary={"RMS": "3 g"})
    sections[1] = sections[1]._replace(title="Pump diagnosis report", severity="bad")
    sections[1] = sections[1].add_details({"Serial number": "SN-2"})
    reports.write_page(sections, tmp_path / "batch.html")
    assert "Summary" not in (tmp_path / "single.html").read_text()
    summary = (tmp_path / "batch.html").read_text().partition('id="section-1"')[0]
    assert all(text in summary for text in ("Result a.", "Result b.", "SN-2", "3 g"))
    assert "<h1>Diagnosis report</h1>" in summary
    assert "Passed: 0. Fault or failure: 1. Neither: 1." in summary


def test_plot_channel_keeps_single_peak_of_long_channel():
    values = np.zeros(1_000_000)
    values[123_457] = 7
    ax = plot_channel(Recording({"a": Sampled(values, 1e3, "g")}), "a", Figure().subplots())
    x, y = max(ax.collections[0].get_paths()[0].vertices, key=lambda point: point[1])
    assert (y, ax.get_ylabel()) == (7, "Acceleration [g]")
    assert x == pytest.approx(123.457, abs=1)


def test_matlab_page_names_existing_objects():
    text = (Path(__file__).parents[3] / "docs" / "matlab.md").read_text()
    names = re.findall(r"`((?:diagnosis|recordings|scenarios)\.[\w.]+)`", text)
    assert len(names) > 25
    assert all(callable(pkgutil.resolve_name(name)) for name in names)


@pytest.mark.parametrize(
    ("source", "expected"),
    [("Simulated: a", "Simulated data"), ("Partly simulated: a", "Some of"), ("UCI", None)],
)
def test_study_view_warns_of_simulated_source(source, expected):
    row = StudyRow("Table 1", "SVM", "paper", 90, 95, 1, True, 3)
    html = Study("a", "A paper", [row], [], source=source)._repr_html_()
    warnings = re.findall(r'class="warning">(Simulated data|Some of)', html)
    assert warnings == ([expected] if expected else [])
