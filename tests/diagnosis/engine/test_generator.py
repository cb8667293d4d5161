"""The misfire diagnosis from the phase of the generator's currents."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from diagnosis import EngineMonitor, crank_angle, diagnose
from diagnosis.engine.generator import CurrentEncoder
from recordings import InputError, Nameplate, Recording, Replay, Sampled
from simulator import Engine

CURRENTS = [f"generator_current_{phase}" for phase in "abc"]


@cache
def simulate_engine(*dead_cylinders, cylinders=4, rpm=2000):
    engine = Engine(rpm=rpm, cylinders=cylinders, settle_s=0.5, channels=[*CURRENTS, "cam"])
    if dead_cylinders:
        engine.inject(kind="misfire", cylinders=list(dead_cylinders))
    return engine.read(1.5)


def diagnose_with_keys(recording, **keys):
    return diagnose(recording.described(Nameplate(**keys)))


def replace_currents(recording, transform, rate_hz=10_000):
    rows = transform(np.array([recording[name].values for name in CURRENTS]))
    channels = {name: Sampled(rows[k], rate_hz=rate_hz) for k, name in enumerate(CURRENTS)}
    return replace(recording, channels={**recording.channels, **channels})


@pytest.mark.parametrize(("cylinders", "dead"), [(4, ()), (4, (1,)), (4, (3,)), (2, (2,))])
@pytest.mark.parametrize("channel", [CURRENTS, CURRENTS[::-1], CURRENTS[:2]])
def test_diagnose_names_dead_cylinder_from_currents_and_cam(cylinders, dead, channel):
    verdict = diagnose_with_keys(simulate_engine(*dead, cylinders=cylinders), channel=channel)
    assert verdict.verdict == ("fault" if dead else "no-fault-found")
    assert tuple(fault.cylinder for fault in verdict.faults) == dead
    assert verdict.rpm.mean == pytest.approx(2000, rel=0.01)


def test_diagnose_names_no_cylinder_without_cam():
    verdict = diagnose_with_keys(simulate_engine(3), cam=None)
    assert [fault.cylinder for fault in verdict.faults] == [None]


@pytest.mark.parametrize("pole_pairs", [2, 3, 5, 8])
@pytest.mark.parametrize("keys", [{"rpm": None}, {"cam": None}, {"cam": None, "rpm": None}])
def test_diagnose_is_undecided_when_pole_pair_count_is_wrong(pole_pairs, keys):
    for recording in simulate_engine(), simulate_engine(2, cylinders=2):
        verdict = diagnose_with_keys(recording, generator_pole_pairs=pole_pairs, **keys)
        assert verdict.reason_code == "pole_pair_mismatch"


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x * [[1], [0], [1]],
        lambda x: x * [[1], [-1], [1]],
        lambda x: np.array([x[0], 0 * x[1], -x[0]]),
        lambda x: np.random.default_rng(0).normal(0, 0.3, x.shape),
        lambda x: x * np.nan,
    ],
    ids=["dead", "reversed", "dead with computed third", "no load", "NaN"],
)
def test_diagnose_is_undecided_when_currents_have_no_phase(transform):
    verdict = diagnose(replace_currents(simulate_engine(), transform))
    assert verdict.reason_code == "signal_lost"
    assert "currents have no reliable phase" in verdict.reason


def test_diagnose_is_undecided_when_generator_current_is_near_zero():
    recording = Engine(manifold_bar=0.22, channels=[*CURRENTS, "cam"]).read(2)
    assert diagnose(recording).verdict == "undecided"


def test_diagnose_is_undecided_when_generator_motors_dead_engine():
    assert diagnose(simulate_engine(1, 2, 3, 4, rpm=1500)).verdict == "undecided"


def test_diagnose_does_not_pass_opposite_pair_at_high_speed():
    rng = np.random.default_rng(2008)  # a specimen whose ripple resembles runout
    keys = {"rpm": rng.uniform(1200, 4000), "manifold_bar": rng.uniform(0.5, 1)}
    engine = Engine(keys, settle_s=1, unit=2008, channels=[*CURRENTS, "cam"])
    engine.inject(kind="misfire", cylinders=[2, 3])
    assert diagnose(engine.read(2)).label in ("misfire-2+misfire-3", "undecided")


def test_diagnose_is_undecided_when_currents_are_undersampled():
    recording = replace_currents(simulate_engine(), lambda x: x[:, ::5], rate_hz=2000)
    assert diagnose(recording).reason_code == "undersampled"


def test_diagnose_raises_when_channel_names_one_current():
    with pytest.raises(InputError, match="two or three phase currents"):
        diagnose_with_keys(simulate_engine(), channel=CURRENTS[0])


@pytest.mark.parametrize("block_s", [0.0007, 0.037, 1])
def test_encoder_measures_speed_when_noise_exceeds_advance_per_sample(block_s):
    rate_hz, speed_rad_s = 200_000, 150
    phases = 2 * speed_rad_s * np.arange(rate_hz // 5) / rate_hz - np.c_[0:3] * 2 * np.pi / 3
    rows = 50 * np.sin(phases) + np.random.default_rng(0).normal(0, 0.3, phases.shape)
    recording = Recording({n: Sampled(rows[k], rate_hz=rate_hz) for k, n in enumerate(CURRENTS)})
    encoder = CurrentEncoder(Nameplate(channel=CURRENTS, generator_pole_pairs=2))
    blocks = map(encoder.convert_block, Replay(recording).blocks(block_s))
    edges_s = np.concatenate([block["generator_phase"].times_s for block in blocks])
    assert edges_s.size > 165
    assert np.degrees(speed_rad_s * np.diff(edges_s[1:])) == pytest.approx(10, abs=0.1)


def test_monitor_gives_same_firings_for_any_block_size():
    recording = simulate_engine(3)
    monitor = EngineMonitor(recording.nameplate)
    for block in Replay(recording).blocks(0.037):
        monitor.feed(block)
    expected = diagnose(recording).evidence.firings["lost"]
    assert monitor.verdict().evidence.firings["lost"] == pytest.approx(expected, abs=1e-4)


def test_crank_angle_follows_rotor_angle_from_currents():
    recording = Engine(channels=[*CURRENTS, "cam", "generator_angle"]).read(1)
    angle, rotor = crank_angle(recording), recording["generator_angle"]
    expected_rad = np.interp(angle.times_s, rotor.times_s, np.unwrap(rotor.values.astype(float)))
    assert angle.phased
    assert np.degrees(np.std(angle.angle_rad - expected_rad)) < 0.1
