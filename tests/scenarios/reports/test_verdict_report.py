from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from diagnosis import Finding, Verdict, diagnose
from diagnosis.condition.limit_check import LimitCheck
from recordings import Edges, InputError, Nameplate, Recording, Sampled
from scenarios import Session, plots, reports
from scenarios.checks import Check, Traceability
from scenarios.plots.bearing import create_envelope_chart
from scenarios.plots.chart import Cursors
from scenarios.reports.header import SIMULATION_WARNING
from scenarios.sessions.event_log import Event
from tests.support.bearing_signals import SignalGenerator

TIMES_S = np.arange(24_000) / 12_000
NO_FAULT = Verdict("no-fault-found")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def tone():
    channel = Sampled(3 * np.sin(2 * np.pi * 100.3 * TIMES_S), 12_000, "m/s²")
    return Recording({"a": channel}, Nameplate(bearing="6205", rpm=1500))


@pytest.fixture(scope="module")
def run_up():
    generator = SignalGenerator(0, rate_hz=12_000, seconds=3, rpm=1420, bearing="6205", ramp=0.3)
    values = generator.generate_noise() + generator.generate_defect("inner")
    recording = generator.create_recording(values, tacho=True)
    return diagnose(recording), recording


@pytest.mark.parametrize(
    ("provenance", "expected", "is_simulated"),
    [
        ({"source": "simulator"}, "Simulated", True),
        ({"instruments": {"daq": {"idn": "Maker,U2331A,0,virtual"}}}, "U2331A", True),
        ({"instruments": {"daq": {"idn": "Maker,U2331A,TW1,1.0"}}}, "U2331A", False),
        ({"instruments": {"daq": {"idn": "NI,VirtualBench VB-8012,1,1.0"}}}, "VB-8012", False),
        ({"instruments": {"bus": {"address": "virtual loop"}}}, "virtual loop", True),
        ({"plant": {}, "instruments": {"bus": {"address": "socketcan can0"}}}, "can0", True),
        ({}, "not recorded", False),
    ],
)
def test_verdict_report_states_source(tone, provenance, expected, is_simulated):
    section = reports.of_verdict("a", NO_FAULT, replace(tone, provenance=provenance))
    assert expected in section.details["Source"]
    assert (SIMULATION_WARNING in section.warnings) == is_simulated


def test_verdict_report_lists_bearing_and_levels_of_tone(tone):
    section = reports.of_verdict("a", NO_FAULT, tone)
    assert "BPFO 3.585" in section.details["Fault orders"]
    assert section.details["Sample rate"] == "12000 Hz"
    levels = dict(zip(section.tables[0].header, section.tables[0].rows[0], strict=True))
    assert (levels["RMS"], levels["kurtosis"]) == ("2.12 m/s²", "1.5")
    assert levels["velocity RMS, 10–1000 Hz"] == "3.37 mm/s"


def test_verdict_report_grades_severity_only_with_baseline(tone):
    verdict = Verdict("fault", [Finding("outer")])
    assert "Not graded" in reports.of_verdict("a", verdict, tone).assessment["Severity"]
    limits = [LimitCheck("a.rms", 5, "g", None, 2), LimitCheck("a.peak", 1, "g", None, 2)]
    details = {"baseline": {}, "limits": [limit.as_json() for limit in limits]}
    assessment = reports.of_verdict("a", replace(verdict, details=details), tone).assessment
    assert assessment["Severity"].startswith("1 of 2 indicators")
    assert "a.rms is 2.5 times" in assessment["Severity"]
    assert "bearing" in assessment["Recommended action"]
    assert "not a pass" in str(reports.of_verdict("a", Verdict("undecided"), tone).assessment)


def test_verdict_report_has_order_map_only_when_speed_varies(run_up, tone):
    titles = [plot.title for plot in reports.of_verdict("a", *run_up).plots]
    assert {"Speed from tacho", "Order map of vibration"} <= set(titles)
    assert not any("map" in plot.title for plot in reports.of_verdict("a", NO_FAULT, tone).plots)


def test_verdict_report_is_written_when_signal_has_nan(tone, tmp_path):
    tone["a"].values[100:200] = np.nan
    reports.write_page([reports.of_verdict("a", Verdict("undecided"), tone)], tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text().count("<figure data-chart") == 1


def test_plot_spectrum_shows_peak_amplitude_in_hz_and_orders(tone):
    ax = plots.plot_spectrum(tone, "a", Figure().subplots(), rpm=1500)
    ax.figure.draw_without_rendering()
    frequencies_hz, amplitudes = ax.lines[0].get_data()
    assert amplitudes.max() == pytest.approx(3, rel=0.035)
    assert frequencies_hz[amplitudes.argmax()] == pytest.approx(100.3, abs=0.25)
    assert ax.child_axes[0].get_xlim() == pytest.approx((0, 6000 / 25))


def test_plot_envelope_spectrum_shows_modulation_amplitude_and_cursors(run_up):
    verdict, recording = run_up
    revolutions = 20 * TIMES_S + 2 * TIMES_S**2
    carrier = np.sin(2 * np.pi * np.mean(verdict.evidence.band_hz) * TIMES_S)
    channels = {
        "vibration": Sampled((2 + 0.8 * np.cos(2 * np.pi * 5 * revolutions)) * carrier, 12_000),
        "tacho": Edges(np.interp(np.arange(48), revolutions, TIMES_S)),
    }
    modulated = Recording(channels, recording.nameplate)
    ax = plots.plot_envelope_spectrum(verdict, modulated, Figure().subplots())
    orders, amplitudes = ax.lines[0].get_data()
    assert (orders[amplitudes.argmax()], amplitudes.max()) == pytest.approx((5, 0.8), rel=0.02)
    layers = create_envelope_chart(verdict, modulated).select_layers(Cursors)
    cursors = {name: order for layer in layers for order, name in layer.names.items()}
    assert {text.get_text() for text in ax.texts} == set(cursors) - {""}
    expected = {"BPFO": 3.585, "BPFI": 5.415, "2×BPFI": 10.83, "2×BSF": 4.713, "FTF": 0.398}
    assert {name: cursors[name] for name in expected} == pytest.approx(expected, rel=0.02)


def test_plot_channel_draws_tacho_as_rpm_and_crank_wheel_as_intervals():
    edges = Edges(np.arange(100) / 40)
    recording = Recording({"tacho": edges}, Nameplate(pulses_per_turn=4))
    ax = plots.plot_channel(recording, "tacho", Figure().subplots())
    assert ax.get_ylabel() == "Speed [rpm]"
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 600)
    ax = plots.plot_channel(Recording({"crank": edges}), "crank", Figure().subplots())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 25)


def test_session_plot_separates_simultaneous_checks(tmp_path):
    fields = {"time_s": 1.0, "wall_time": "", "kind": "check", "text": ""}
    events = [Event(**fields, data={"passed": passed}) for passed in (True, False, True)]
    trace = Traceability.from_current_time("SN-7", "Shift A")
    checks = [Check("rms", False, "3")]
    session = Session("s", "simulator", "default", 2, checks, events, tmp_path, traceability=trace)
    (ax,) = session.plot()
    assert len({*line.get_ydata() for line in ax.lines}) == 3
    assert all(text in session._repr_html_() for text in ("SN-7", "FAILED", SIMULATION_WARNING))


def test_recording_has_escaped_html_and_plot(tone):
    recording = Recording({"<b>": tone["a"], "b": tone["a"]})
    assert "&lt;b&gt;" in recording._repr_html_()
    assert len(recording.plot()) == 2
    assert [ax.get_title("left") for ax in recording.plot("b")] == ["b"]


def test_verdict_has_html_and_plot(run_up):
    verdict, recording = run_up
    assert verdict.sentence in verdict._repr_html_()
    assert len(verdict.plot(recording)) > len(verdict.plot()) == 2
    with pytest.raises(InputError, match="nothing to plot"):
        NO_FAULT.plot()
