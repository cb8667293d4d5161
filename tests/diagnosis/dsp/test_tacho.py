from dataclasses import replace

import numpy as np
import pytest

from diagnosis import BearingMonitor, diagnose, tacho_speed
from recordings import Nameplate, Recording, Replay, Sampled
from tests.support.bearing_signals import SignalGenerator

GENERATOR = SignalGenerator(0, rate_hz=8000, seconds=7, rpm=1420, bearing="6205", ramp=0.4)
VIBRATION = Sampled(GENERATOR.generate_faulty_signal("inner"), 8000, "g")
STAMPS_S = (np.arange(70) + np.random.default_rng(0).uniform(0.1, 0.9, 70)) / 10
PULSES_S = np.interp(np.arange(GENERATOR.revolutions[-1]), GENERATOR.revolutions, GENERATOR.times_s)


def compute_rpm(times_s):
    return 1420 * (0.8 + 0.4 * times_s / 7)


def create_recording(tacho, **keys):
    nameplate = Nameplate(bearing="6205", tacho="shaft", **keys)
    return Recording({"vibration": VIBRATION, "shaft": tacho}, nameplate, span_s=(0, 7))


TACHOS = {
    "rpm": Sampled(compute_rpm(GENERATOR.times_s), 8000, "rpm"),
    "rad/s at 2 Hz": Sampled(compute_rpm(np.arange(14) / 2) * np.pi / 30, 2, "rad/s"),
    "Hz, reverse": Sampled(-compute_rpm(np.arange(70) / 10) / 60, 10, "Hz"),
    "time-stamped": Sampled(compute_rpm(STAMPS_S).round(), None, "1/min", stamps_s=STAMPS_S),
    "no unit": Sampled(compute_rpm(np.arange(700) / 100), 100),
    "pulse times": Sampled(PULSES_S, 8000),
}


@pytest.mark.parametrize("form", TACHOS)
def test_diagnose_follows_run_up_with_each_tacho_form(form):
    recording = create_recording(TACHOS[form])
    verdict = diagnose(recording)
    assert verdict.label == "inner"
    np.testing.assert_allclose(verdict.rpm, compute_rpm(np.array([0, 3.5, 7])), rtol=0.03)
    monitor = BearingMonitor(recording.nameplate)
    for block in Replay(recording).blocks(0.9):
        monitor.feed(block)
    assert monitor.verdict().as_json() == verdict.as_json()


@pytest.mark.parametrize("form", ["rpm", "time-stamped", "no unit", "pulse times"])
def test_tacho_speed_matches_run_up_with_each_tacho_form(form):
    times_s, rpm = tacho_speed(TACHOS[form])
    np.testing.assert_allclose(rpm, compute_rpm(times_s), rtol=0.006)


def test_nominal_rpm_selects_unit_of_unitless_speed():
    tacho = replace(TACHOS["rad/s at 2 Hz"], unit="")
    assert diagnose(create_recording(tacho, rpm=1500)).rpm.mean == pytest.approx(1420, rel=0.01)


@pytest.mark.parametrize(
    "tacho",
    [
        Sampled(np.zeros(70), 10, "rpm"),
        Sampled(np.full(70, np.nan), 10, "rpm"),
        Sampled(np.full(20, 1420), 10, "rpm"),
        Sampled(np.where(abs(np.arange(70) - 30) < 20, np.nan, 1420), 10, "rpm"),
        Sampled(np.full(70, 1420), 10, "rpm", start_s=1000),
    ],
    ids=["stopped", "lost", "ends early", "gap", "other epoch"],
)
def test_diagnose_is_undecided_when_speed_channel_is_unusable(tacho):
    recording = create_recording(tacho)
    noise = Sampled(np.random.default_rng(0).standard_normal(56_000), 8000, "g")
    verdict = diagnose(replace(recording, channels={**recording.channels, "vibration": noise}))
    assert verdict.reason_code in ("tacho_invalid", "tacho_incomplete")
