import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hil.closed_loop.statistics import DurationHistogram, ResponseTimer, StepTimer
from hil.device_config import StreamConfig
from hil.loop_config import LoopConfig, ResponseConfig
from tests.support.closed_loop import MockPlant


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(1e-3, 100), min_size=1))
def test_duration_histogram_matches_numpy(durations_s):
    histogram = DurationHistogram()
    for duration_s in durations_s:
        histogram.add_duration(duration_s)

    assert histogram.create_report() == {
        "count": len(durations_s),
        "median_s": pytest.approx(np.quantile(durations_s, 0.5, method="lower"), rel=0.006),
        "worst_s": pytest.approx(max(durations_s), abs=1e-6),
    }


def test_step_timer_counts_consecutive_misses_as_one_underrun():
    timer = StepTimer(LoopConfig(step_s=0.005, buffer_s=0.02))
    for delay_ms in [1, 31, 27, 23, 19, 1, 21, 1]:
        timer.add_step(delay_ms / 1000, is_starved=False)
    timer.add_step(0.001, is_starved=True)

    report = timer.create_report()
    assert (report["underrun_count"], report["steps"]["late_count"]) == (3, 5)


@pytest.mark.parametrize(
    ("response_s", "count", "missed_count", "worst_s"),
    [(0.06, 1, 0, 0.027), (0.2, 1, 1, 0.167), (9, 0, 1, None), (0, 0, 0, None)],
    ids=["in time", "late", "never", "before the event"],
)
def test_response_timer_measures_from_onset(response_s, count, missed_count, worst_s):
    when, then = {"stream": "a", "above": 0.5}, {"control": "b", "below": 0.5}
    config = ResponseConfig(when=when, then=then, within_s=0.05)
    timer = ResponseTimer(config, StreamConfig(fault="outer", output=0))
    (plant := MockPlant()).inject({"kind": "outer", "start_s": 0.033})

    for block in plant.blocks(0.01, 0.3):
        timer.add_step(block, {"b": float(block.stop_s < response_s)}, block.stop_s)

    report = timer.create_report()
    assert (report["count"], report["missed_count"]) == (count, missed_count)
    assert report["worst_s"] == worst_s
