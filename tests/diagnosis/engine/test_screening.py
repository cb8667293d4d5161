"""A monitor that is polled after every block, against a complete analysis at the same time."""

import copy
from dataclasses import replace
from itertools import groupby
from unittest.mock import patch

import numpy as np
import pytest

from diagnosis import EngineMonitor, diagnose
from recordings import Edges, Replay
from simulator import Engine
from tests.support.rigid_engine import simulate_rigid_engine

CURRENTS = [f"generator_current_{phase}" for phase in "abc"]


def poll_monitor(recording, memory_s=None, block_s=0.1):
    """Return the verdict after each block, and the number of complete analyses."""
    monitor, verdicts = EngineMonitor(recording.nameplate, memory_s=memory_s), []
    with patch.object(monitor, "analyse_signal", wraps=monitor.analyse_signal) as analyse_signal:
        for block in Replay(recording).blocks(block_s):
            monitor.feed(block)
            verdicts.append(monitor.verdict())
    return verdicts, analyse_signal.call_count


@pytest.mark.parametrize(
    ("cylinders", "wheel", "misfires"),
    [
        (4, "60-2", lambda cycle, number: number == 2 and 20 <= cycle < 24),
        (4, "0/70/180/250", lambda cycle, number: cycle > 30),
        (3, "36-2", lambda cycle, number: cycle % 3 == 0 and number <= cycle // 20),
        (6, "36-1", lambda cycle, number: cycle > 30 and number in (1, 6)),
    ],
    ids=["transient", "all cylinders", "spreading", "opposite pair"],
)
def test_polled_verdict_changes_in_same_block_as_complete_analysis(cylinders, wheel, misfires):
    recording = simulate_rigid_engine(
        cylinders=cylinders, wheel=wheel, cycles=48, misfires=misfires
    )
    monitor, labels = EngineMonitor(recording.nameplate, memory_s=1), set()
    for block in Replay(recording).blocks(0.1):
        monitor.feed(block)
        expected, verdict = copy.copy(monitor).analyse_signal(), monitor.verdict()
        assert (verdict.label, verdict.reason_code) == (expected.label, expected.reason_code)
        assert (verdict.turns, verdict.details) == (expected.turns, expected.details)
        labels.add(verdict.reason_code)
    assert len(labels) > 2


@pytest.mark.parametrize(
    "channels",
    [("crank", "cam"), Engine.WIRED, (*CURRENTS, "cam")],
    ids=["edges", "voltages", "currents"],
)
def test_monitor_screens_steady_misfire_with_few_analyses(channels):
    engine = Engine(rpm=3000, voltage_rate_hz=50_000, channels=channels)
    engine.inject(kind="misfire", cylinder=2, probability=0.3)
    recording = engine.read(3)
    verdicts, analysis_count = poll_monitor(recording, block_s=0.05)
    assert analysis_count < len(verdicts) / 3
    verdict, expected = verdicts[-1], diagnose(recording)
    assert (verdict.label, verdict.details) == ("misfire-2", expected.details)
    assert verdict.rpm == pytest.approx(expected.rpm, rel=1e-3)
    for field, tolerance in {"time_s": 1e-4, "lost": 0.1, "misfired": 0, "cylinder": 0}.items():
        actual = verdict.evidence.firings[field]
        np.testing.assert_allclose(actual, expected.evidence.firings[field], atol=tolerance)


def test_monitor_names_misfire_within_three_cycles_after_eight_hours():
    recording = simulate_rigid_engine(
        cycles=200, misfires=lambda k, number: k > 185 and number == 3
    )
    offset_s = 8 * 3600
    channels = {name: Edges(c.times_s + offset_s) for name, c in recording.channels.items()}
    verdicts, analysis_count = poll_monitor(replace(recording, channels=channels), memory_s=3)
    runs = [(label, len(list(run))) for label, run in groupby(v.label for v in verdicts)]
    assert (runs[1][0], runs[-1][0]) == ("healthy", "misfire-3")
    detected_s = recording.stop_s - 0.1 * (runs[-1][1] - 1)
    assert detected_s - recording.truth.spans[0].start_s < 3 * 0.06 + 0.1
    assert analysis_count < len(verdicts) / 6


@pytest.mark.parametrize(("memory_s", "reason_code"), [(1, "no_signal"), (None, "signal_lost")])
def test_monitor_stops_passing_when_edges_cease(memory_s, reason_code):
    recording = simulate_rigid_engine(cycles=20)
    span_s = (recording.start_s, recording.stop_s + 1.3)
    verdicts, _ = poll_monitor(replace(recording, span_s=span_s), memory_s=memory_s)
    assert verdicts[-15].label == "healthy"
    assert {verdict.label for verdict in verdicts[-11:]} == {"undecided"}
    assert verdicts[-1].reason_code == reason_code


def test_monitor_screens_missed_teeth_and_spurious_edges():
    recording = simulate_rigid_engine()
    times_s = recording["crank"].times_s
    spurious_s = times_s[105::580] + 1e-4
    crank = Edges(np.sort(np.append(np.delete(times_s, np.s_[190::116]), spurious_s)))
    recording = replace(recording, channels={**recording.channels, "crank": crank})
    verdicts, analysis_count = poll_monitor(recording)
    assert analysis_count < len(verdicts) / 3
    expected = diagnose(recording)
    assert expected.details["crank"]["missed_teeth"] > 50
    assert (verdicts[-1].label, verdicts[-1].details) == ("healthy", expected.details)


def test_monitor_does_not_pass_after_onset_of_opposite_pair():
    engine = Engine(rpm=1651, manifold_bar=0.75, seed=5, unit=19, channels=("crank", "cam"))
    engine.inject(kind="misfire", cylinders=[1, 4], start_s=2.35)
    verdicts, _ = poll_monitor(engine.read(2.8))
    assert verdicts[22].label == "healthy"
    assert "healthy" not in [verdict.label for verdict in verdicts[24:]]
    assert verdicts[-1].label == "misfire-1+misfire-4"
