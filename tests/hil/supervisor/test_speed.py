import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordings
from hil.supervisor.speed import SpeedMeter
from recordings import Edges, Recording, Replay, Sampled
from recordings.nameplate.engine import parse_tooth_angles_deg

RATE_HZ = 50_000


def generate_pulse_times(wheel, rpm, duration_s):
    angles = np.array(parse_tooth_angles_deg(wheel)) / 360
    times_s = (np.arange(rpm / 60 * duration_s)[:, None] + angles + 0.01).ravel() * 60 / rpm
    return times_s[times_s < duration_s]


def measure_speeds(channel, wheel):
    meter, blocks = SpeedMeter(parse_tooth_angles_deg(wheel)), Replay(Recording({"a": channel}))
    readings = [meter.measure_speed(block["a"], block.stop_s) for block in blocks.blocks(0.1)]
    return [reading.rpm for reading in readings if reading]


@given(
    wheel=st.sampled_from(["60-2", "36-1", "36-2-1", "24-0", "4-1", "1-0", "0/70/180/250"]),
    rpm=st.floats(400, 6000),
    offset_v=st.floats(-3, 3),
)
def test_speed_meter_measures_waveform_of_any_wheel(wheel, rpm, offset_v):
    pulse_times_s, times_s = generate_pulse_times(wheel, rpm, 1), np.arange(RATE_HZ) / RATE_HZ
    age_s = times_s - np.append(-1, pulse_times_s)[np.searchsorted(pulse_times_s, times_s)]
    volts = offset_v + 2.0 * (age_s < 0.5 / rpm) + np.random.default_rng(0).normal(0, 0.01, RATE_HZ)
    speeds = measure_speeds(Sampled(volts, RATE_HZ, "V"), wheel)
    assert len(speeds) >= 4
    assert speeds == pytest.approx([rpm] * len(speeds), rel=0.01)


@pytest.mark.parametrize("wheel", ["60-2", "1-0"])
def test_speed_meter_ignores_missed_and_doubled_pulses(wheel):
    times_s = generate_pulse_times(wheel, 1200, 3)
    doubled_s = (times_s[30::50] + times_s[31::50]) / 2
    times_s = np.sort(np.append(np.delete(times_s, np.s_[15::50]), doubled_s))
    speeds = measure_speeds(Edges(times_s), wheel)
    assert speeds == pytest.approx([1200] * len(speeds), rel=0.02)
    assert len(speeds) >= 27


@pytest.mark.parametrize("wheel", ["60-2", "1-0"])
@pytest.mark.parametrize(("noise_v", "hum_v"), [(0.2, 0), (0.001, 0.03), (0, 0)])
def test_speed_meter_gives_no_reading_from_open_input(wheel, noise_v, hum_v):
    hum = hum_v * np.sin(2 * np.pi * 50 * np.arange(RATE_HZ) / RATE_HZ)
    volts = hum + np.random.default_rng(0).normal(0, noise_v, RATE_HZ)
    assert measure_speeds(Sampled(volts, RATE_HZ, "V"), wheel) == []


@pytest.mark.parametrize(("actual", "described"), [("60-2", "36-1"), ("36-1", "60-2")])
def test_speed_meter_gives_no_reading_when_wheel_is_misdescribed(actual, described):
    assert measure_speeds(Edges(generate_pulse_times(actual, 2000, 1)), described) == []


def test_speed_meter_agrees_with_real_crank_recordings(real_data):
    for row in csv.DictReader((real_data / "engine/manifest.csv").read_text().splitlines()):
        recording = recordings.read(real_data / "engine" / row["file"])
        speeds = measure_speeds(recording[row["channel"]], row["wheel"])
        assert max(speeds) == pytest.approx(float(row["rpm_max"]), rel=0.03), row["file"]
