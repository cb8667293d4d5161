"""Spall severity, the cage fault, the confounders, standstill, profiles and bearing lives."""

import numpy as np
import pytest
from scipy import stats

from recordings import InputError, join
from simulator import Engine, Wheel
from tests.support.simulator_validation import (
    apply_band_pass,
    compute_envelope_spectrum,
    find_peak,
    simulate_ideal,
)


def simulate_band(*faults, seconds=1, **parameters):
    wheel = Wheel({"scatter": 0, "shocks_per_s": 0, "speed_wander": 0, "slip": 0} | parameters)
    for fault in faults:
        wheel.inject(fault)
    return apply_band_pass(wheel.read(seconds)["vibration"].values, 12_800)


@pytest.mark.parametrize("kind", ["inner", "outer", "ball"])
def test_spall_level_grows_with_width_and_stays_impulsive(kind):
    signals = [simulate_band({"kind": kind, "width_mm": width}) for width in (0.3, 1, 3, 8)]
    levels = np.std(signals, axis=1)
    assert all(np.diff(levels) > 0)
    assert levels[-1] > 2 * levels[0]
    assert stats.kurtosis(signals, axis=1, fisher=False).min() > 5


@pytest.mark.parametrize(
    ("faults", "parameters", "order"),
    [
        ([{"kind": "cage"}], {}, (1 + 5.6 * np.cos(np.radians(14)) / 39) / 2),
        ([], {"looseness_n": 500}, 2),
    ],
)
def test_impacts_repeat_at_kinematic_order(faults, parameters, order):
    values = simulate_band(*faults, seconds=4, **parameters)
    orders, spectrum = compute_envelope_spectrum(values, 12_800, 450)
    measured, power = find_peak(orders, spectrum, 2 * order, 0.1)
    assert measured == pytest.approx(2 * order, rel=0.01)
    assert power > 5 * np.median(spectrum[(orders > 0.3) & (orders < 5)])


def test_unbalance_response_matches_rigid_two_mass_model():
    (vibration,) = simulate_ideal(Wheel, 0.8, ["vibration"], unbalance_g_m=10, path_gain=1)
    omega = 450 * np.pi / 30
    expected = 0.01 * omega**4 / abs(3.3e5 - 37 * omega**2 + 2300j * omega)
    assert abs(np.fft.rfft(vibration))[6] * 2 / vibration.size == pytest.approx(expected, rel=0.01)


def test_state_channels_follow_commands():
    wheel = Wheel({"ideal": True}, channels=["speed", "load", "defect_size"])
    wheel.inject({"kind": "outer", "width_mm": 1, "growth_mm_s": 2, "start_s": 0.5})
    wheel.set(rpm=650, load_n=5810, ramp_s=1)
    recording = wheel.read(1)
    times_s = recording["speed"].times_s
    assert recording["speed"].values == pytest.approx(450 + 200 * times_s, abs=0.1)
    assert recording["load"].values == pytest.approx(9810 - 4000 * times_s, abs=2)
    sizes_mm = recording["defect_size"].values
    assert not sizes_mm[times_s < 0.5].any()
    assert sizes_mm[times_s > 0.501] == pytest.approx(2 * times_s[times_s > 0.501], abs=1e-3)


def test_wheel_follows_profile_through_stop(tmp_path):
    path = tmp_path / "profile.csv"
    path.write_text("time_s,rpm\n0,300\n1,0\n5,0\n6,600\n7,600\n")
    wheels = [
        Wheel({"profile": path, "pulses_per_turn": 48, "speed_wander": 0, "looseness_n": 1})
        for _ in range(2)
    ]
    recording = wheels[0].read(wheels[0].duration_s)
    edges_s, values = recording["tacho"].times_s, recording["vibration"].values
    assert len(edges_s) == pytest.approx(48 * (2.5 + 5 + 10), abs=1)
    assert not ((edges_s > 1.01) & (edges_s < 5)).any()
    levels = apply_band_pass(values, 12_800).reshape(14, -1).std(axis=1)
    assert levels[3:10].max() < 0.1 * levels[-1]
    assert levels[10] < levels[11] < 2 * levels[-1]
    assert recording.nameplate.rpm is None
    assert np.array_equal(join(wheels[1].blocks(0.37, 7))["vibration"].values, values)


@pytest.mark.parametrize(
    "text",
    [
        "time_s,fuel\n0,1\n1,0.5\n",
        '\ufeff"Time (s)";"Fuel"\r\n0;1\r\n\r\n1;0,5\r\n;\r\n',
        "Fuel cut\nphase,fuel,time_s\nlow,1,0\nhigh,0.5,1\n",
        "# cut\nt\tfuel\t\n0\t1\t\n1\t5e-1\t",
    ],
)
def test_profile_accepts_common_dialects(tmp_path, text):
    (tmp_path / "fuel.csv").write_text(text)
    recording = Engine({"profile": tmp_path / "fuel.csv"}, channels=["fuel_command"]).read(1.5)
    channel = recording["fuel_command"]
    assert channel.values == pytest.approx(np.interp(channel.times_s, [0, 1], [1, 0.5]), abs=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_s,rmp\n0,1\n1,2", "did you mean 'rpm'"),
        ("time_s,rpm\n0,100\n1,-5", "rpm: should be greater"),
        ("time_s,rpm\n0,100\n1,20000", "too fast"),
        ("time_s,rpm\n0,100\n1,nan", "line 3: rpm is not a finite number"),
        ("time_s,rpm\n2,100\n1,100", "line 3: the time"),
        ("time_ms,rpm\n0,100\n1,100", "no column is named time_s"),
        ("time_s,rpm\n0,100", "two rows"),
    ],
)
def test_profile_rejects_invalid_table(tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(InputError, match=f"bad.csv: .*{message}"):
        Wheel({"profile": tmp_path / "bad.csv"})


def test_life_follows_rating_life_and_growth_law():
    life = {"kind": "outer", "stop_s": 1e12, "growth_scatter": 0, "growth_noise": 0}
    growth_s, rating_life_s = 7.28e6 / 7.5, 1e6 * 2 ** (10 / 3) / 7.5
    onsets_s = [
        Wheel(unit=unit).plan_life(life | {"interval_s": 1e11})[0].remaining_life_s - growth_s
        for unit in range(150)
    ]
    weibull = stats.weibull_min(1.5, scale=rating_life_s / (-np.log(0.9)) ** (1 / 1.5))
    assert stats.kstest(onsets_s, weibull.cdf).pvalue > 0.01
    for snapshot in filter(lambda each: each.faults, Wheel().plan_life(life)):
        # The closed form of ds/dN = K s^1.5, with K = 0.4 per million revolutions and root mm.
        expected_s = 2 * (snapshot.faults[0]["width_mm"] ** -0.5 - 7.347**-0.5) / 0.4e-6 / 7.5
        assert snapshot.remaining_life_s == pytest.approx(expected_s, abs=0.002 * growth_s)
    halved = Wheel({"load_n": 9810 / 2}).plan_life(life)[0].remaining_life_s
    assert halved == pytest.approx(onsets_s[0] * 2 ** (10 / 3) + growth_s * 2**1.5, rel=1e-6)


def test_lives_include_censored_units_and_non_monotonic_levels():
    lives = [Wheel(unit=unit).plan_life({}) for unit in range(40)]
    assert 3 <= sum(life[0].censored for life in lives) <= 16
    assert all((life[-1].remaining_life_s > 0) == life[0].censored for life in lives)
    assert lives[0] == Wheel(run=5).plan_life({})
    failed = next(life for life in lives if not life[0].censored)
    levels = [simulate_band(*each.faults, seconds=0.5).std() for each in failed if each.faults]
    assert max(levels[-3:]) > 2 * simulate_band().std()
    assert (np.divide(levels[1:], levels[:-1]) < 0.9).any()


def test_blind_recording_has_no_defect_size():
    recording = Wheel(channels=["speed", "defect_size"]).read(0.01)
    assert list(recording.blind().channels) == ["speed"]
