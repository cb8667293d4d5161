import numpy as np
import pytest

import recordings
from scenarios.datasets.windows import iterate_windows
from simulator import Engine


def test_engine_with_generator_currents_is_windowed_by_cycle(tmp_path):
    engine = Engine(rpm=2400, channels=[*(f"generator_current_{p}" for p in "abc"), "cam"])
    recordings.write(engine.read(0.5), tmp_path / "run.nc")
    (tmp_path / "manifest.csv").write_text("file,label\nrun.nc,healthy\n")
    entries = recordings.read_manifest(tmp_path / "manifest.csv")
    [windows] = iterate_windows(entries, points=73, return_metadata=True)
    assert windows.values.shape[1:] == (1, 73)
    assert len(windows.values) >= 7
    assert np.mean(windows.values) * 30 / np.pi == pytest.approx(2400, rel=0.02)
