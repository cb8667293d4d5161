from types import SimpleNamespace

import numpy as np
import pytest

from hil.closed_loop import buffers
from recordings import Recording, Sampled


@pytest.mark.parametrize(
    ("call_s", "min_age_s", "max_age_s"), [(0, 0, 1e-6), (0.02, 0.01, 0.04), (0.2, 15, 21)]
)
def test_control_reader_tracks_age_when_driver_is_slow(monkeypatch, call_s, min_age_s, max_age_s):
    clock = SimpleNamespace(host_s=1.0, signal_s=1.0)
    monkeypatch.setattr(buffers, "time", SimpleNamespace(monotonic=lambda: clock.host_s))

    def read_block(duration_s):
        clock.signal_s += duration_s
        clock.host_s = max(clock.host_s + call_s, clock.signal_s)
        return Recording({"time": Sampled(np.array([clock.signal_s]), 1 / duration_s)})

    reader = buffers.ControlReader("daq", read_block, 0.005)
    for _ in range(200):
        reader.read_step()

    sampled_at, true_time_s = reader.get_latest_value("time")
    assert min_age_s <= clock.host_s - sampled_at <= max_age_s
    assert sampled_at == pytest.approx(true_time_s, abs=1.25 * call_s + 1e-6)
