"""Baseline files of format version 1, learned from unit white noise at 1500 rpm."""

import pytest

from diagnosis import Baseline
from tests.compatibility.golden import DATA_DIRECTORY
from tests.support.condition import create_noise


@pytest.mark.parametrize(("name", "first_limit"), [("limits", 1.4153), ("svdd", 1.8631)])
def test_load_gives_the_same_limits_and_verdicts(name, first_limit):
    baseline = Baseline.load(DATA_DIRECTORY / f"{name}.baseline")
    healthy, faulty = (baseline.diagnose(create_noise(99, gain_db)) for gain_db in (0, 10))
    assert (healthy.label, faulty.label) == ("healthy", "anomaly")
    assert healthy.details["limits"][0]["high"] == pytest.approx(first_limit, rel=1e-4)
