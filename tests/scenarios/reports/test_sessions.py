import numpy as np
import pytest

from diagnosis.condition.limit_check import LimitCheck
from recordings import Recording, Sampled, write
from scenarios import Session, reports
from scenarios.checks import Check, IndicatorCheck, Traceability
from scenarios.plots.chart import Boxes, Line
from scenarios.reports.header import SIMULATION_WARNING
from scenarios.sessions.event_log import Event


def create_session(directory, checks=(), events=(), **fields):
    return Session("s", "bench.toml", "default", 130, checks, events, directory, **fields)


def test_session_report_plots_whole_signal_with_injection(tmp_path):
    values = np.zeros(13_000)
    values[12_500] = 9
    channels = {"a": Sampled(values, 100, "V"), "relay": Sampled(np.ones(13_000), 100)}
    write(Recording(channels), tmp_path / "recording.nc")
    events = [Event(10, "inject", "kind = outer", {}), Event(20, "clear", "all faults", {})]
    _, signal, others = reports.of_session(create_session(tmp_path, events=events)).list_plots()
    [line], [shading] = signal.select_layers(Line), signal.select_layers(Boxes)
    assert line.get_x()[line.y.argmax()] == pytest.approx(125, abs=0.05)
    assert (shading.x_spans, others.note) == ([(10, 20)], "Constant: relay = 1.")


def test_session_report_tabulates_limits_and_keeps_other_causes(tmp_path):
    within, above = LimitCheck("a.rms", 1, "g", None, 2), LimitCheck("a.peak", 5, "g", None, 2)
    checks = [
        IndicatorCheck.from_limit(within, " from 0 s"),
        IndicatorCheck.from_limit(above, " from 0 s"),
        IndicatorCheck.from_limit(within, " from 2 s", "the signal is clipped"),
    ]
    general, limits = reports.of_session(create_session(tmp_path, checks)).tables
    assert [(row[0], row[-1]) for row in limits.rows] == [("a.peak", "FAILED"), ("a.rms", "passed")]
    [(_, result, _, text)] = general.rows
    assert (result, text.endswith("clipped")) == ("FAILED", True)


def test_session_report_is_green_only_with_passed_checks(tmp_path):
    cases = [], [Check("a", True, "")], [Check("a", True, ""), Check("b", False, "")]
    severities = [reports.of_session(create_session(tmp_path, each)).severity for each in cases]
    assert severities == ["plain", "good", "bad"]


def test_session_report_warns_of_virtual_instruments_without_recording(tmp_path):
    provenance = {"instruments": {"daq": {"idn": "Maker,U2331A,0,virtual"}}}
    trace = Traceability.from_current_time().add_instruments(provenance)
    section = reports.of_session(create_session(tmp_path, traceability=trace))
    assert section.warnings == [SIMULATION_WARNING]
