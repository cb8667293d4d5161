import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnosis.engine import crank_angle
from diagnosis.monitor import diagnose
from recordings import Edges, InputError, Nameplate, Recording, Sampled
from recordings.manifest import read_manifest
from recordings.nameplate.engine import parse_tooth_angles_deg
from simulator import Engine

SUBARU = "/".join(str(10 * k) for k in range(36) if k not in (13, 14, 31, 32, 34, 35))
WHEELS = ["60-2", "36-1", "36-2-1", "36-1-1", "12-1", "4-1", "24-0", "0/70/180/250", SUBARU]


def generate_motion(rpm, revolution_count=40):
    """Return the time at each degree, given speeds [rpm] and the ripple of four cylinders."""
    degrees = np.arange(-25, 360 * revolution_count + 26)
    mean = (
        np.interp(degrees / 360, np.linspace(0, revolution_count, np.size(rpm)), np.ravel(rpm))
        * np.pi
        / 30
    )
    speed = np.sqrt(mean**2 + np.minimum(200, 0.5 * mean**2) * np.sin(np.radians(2 * degrees + 40)))
    return degrees, np.cumsum(np.radians(1) / speed)


def generate_tooth_times(wheel, degrees, times_s, shift_deg=0.0):
    angles_deg = np.add.outer(
        360 * np.arange(-1, degrees[-1] // 360 + 1), parse_tooth_angles_deg(wheel)
    ).ravel()
    return np.interp(
        angles_deg[(angles_deg > degrees[0]) & (angles_deg < degrees[-1] - 10)] + shift_deg,
        degrees,
        times_s,
    )


def create_edge_recording(times_s, wheel):
    return Recording({"crank": Edges(np.sort(times_s))}, Nameplate(wheel=wheel))


def create_logic_recording(changes_s, wheel):
    levels = Sampled(
        np.arange(changes_s.size + 1) % 2, None, stamps_s=np.append(0, np.sort(changes_s))
    )
    return Recording({"crank": levels}, Nameplate(wheel=wheel))


def assert_decodes(recording, degrees, times_s):
    verdict = diagnose(recording)
    assert verdict.turns == pytest.approx(degrees[-1] // 360, abs=1), verdict.reason
    true_rpm = np.ptp(degrees) / np.ptp(times_s) / 6
    assert verdict.rpm.mean == pytest.approx(true_rpm, rel=0.03)
    assert verdict.verdict != "fault"


@pytest.mark.parametrize("wheel", WHEELS)
@pytest.mark.parametrize(
    "rpm", [170, 7000, [180, 200, 200, 200, 200, *[1400] * 8, 250, 900, 900, 900]]
)
def test_decoder_handles_each_wheel_from_cranking_to_high_speed(wheel, rpm):
    motion = generate_motion(rpm)
    assert_decodes(create_edge_recording(generate_tooth_times(wheel, *motion), wheel), *motion)


@given(
    st.sampled_from(["60-2", "36-1", "36-2-1", SUBARU]),
    st.sampled_from([250, 2500]),
    st.integers(0, 999),
)
def test_crank_angle_tolerates_missed_teeth_and_spurious_edges(wheel, rpm, seed):
    rng, (degrees, times_s) = np.random.default_rng(seed), generate_motion(rpm)
    true_s = generate_tooth_times(wheel, degrees, times_s)
    kept_s = true_s[rng.random(true_s.size) > 0.01]
    recording = create_edge_recording(
        np.append(kept_s, rng.uniform(0, times_s[-1], true_s.size // 50)), wheel
    )
    assert_decodes(recording, degrees, times_s)
    angle = crank_angle(recording)
    error_deg = (
        np.degrees(angle.angle_rad) - np.interp(angle.times_s, times_s, degrees) + 180
    ) % 360 - 180
    assert np.mean(np.abs(error_deg) < 1) > 0.96


@pytest.mark.parametrize("wheel", ["60-2", "36-1", "0/70/180/250"])
@pytest.mark.parametrize("rpm", [200, 2000])
def test_decoder_ignores_bounce_and_glitch_bursts(wheel, rpm):
    rng, motion = np.random.default_rng(0), generate_motion(rpm)
    true_s = np.append(
        generate_tooth_times(wheel, *motion), generate_tooth_times(wheel, *motion, shift_deg=3)
    )
    bounce_s = np.add.outer(true_s, 1e-6 * np.arange(5))
    glitch_s = np.add.outer(rng.uniform(0, motion[1][-1], true_s.size // 20), 1e-6 * np.arange(6))
    assert_decodes(create_logic_recording(np.append(bounce_s, glitch_s), wheel), *motion)


def test_decoder_accepts_narrow_pulses():
    motion = generate_motion(200)
    assert_decodes(
        create_logic_recording(
            np.add.outer(generate_tooth_times("36-1", *motion), [0, 5e-5]).ravel(), "36-1"
        ),
        *motion,
    )


def test_decoder_selects_edge_with_less_jitter():
    motion = generate_motion(900)
    falling_s = generate_tooth_times("60-2", *motion, shift_deg=5.5)
    rising_s = falling_s - np.random.default_rng(0).uniform(1, 5, falling_s.size) / 5400
    assert (
        diagnose(create_logic_recording(np.append(rising_s, falling_s), "60-2")).details["crank"][
            "edge"
        ]
        == "falling"
    )


def test_decoder_reports_stall_as_sync_loss():
    run_s = generate_tooth_times("60-2", *generate_motion(1200, revolution_count=10))
    recording = create_edge_recording(np.append(run_s, run_s + 30), "60-2")
    verdict = diagnose(recording)
    assert (verdict.turns, verdict.details["crank"]["sync_losses"]) == (20, 1)
    assert verdict.rpm == pytest.approx((1200,) * 3, rel=0.001)
    angle = crank_angle(recording)
    np.testing.assert_allclose(angle.lost_s, [[run_s[-1], run_s[0] + 30]], atol=0.003)
    assert (np.diff(angle.angle_rad) > 0).all()
    assert np.isnan(angle.speed()[1]).sum() == 1


@pytest.mark.parametrize(
    ("actual", "specified"),
    [
        ("60-2", "36-1"),
        ("36-1", "60-2"),
        ("60-2", "36-2"),
        ("36-0", "36-1"),
        ("12-1", "36-1"),
        ("60-2", "24-0"),
        ("0/70/180/250", "36-1"),
        ("36-1", "0/70/180/250"),
        ("60-2", "4-1"),
    ],
)
@pytest.mark.parametrize("rpm", [300, 1500])
def test_diagnose_is_undecided_without_speed_when_wheel_is_wrong(actual, specified, rpm):
    recording = create_edge_recording(
        generate_tooth_times(actual, *generate_motion(rpm, revolution_count=100)), specified
    )
    verdict = diagnose(recording)
    assert (verdict.verdict, verdict.rpm) == ("undecided", None)
    assert "wheel = " in verdict.reason
    with pytest.raises(InputError, match="does not fit"):
        crank_angle(recording)


@pytest.mark.parametrize("wheel", WHEELS)
@pytest.mark.parametrize("rate_hz", [500, 20_000])
def test_diagnose_is_undecided_when_signal_is_noise(wheel, rate_hz):
    noise = Sampled(np.random.default_rng(0).normal(size=20_000), rate_hz)
    verdict = diagnose(Recording({"crank": noise}, Nameplate(wheel=wheel)))
    assert (verdict.verdict, verdict.rpm) == ("undecided", None)


@pytest.mark.parametrize("channels", [("crank", "cam"), Engine.WIRED])
def test_crank_angle_matches_simulator_ground_truth(channels):
    keys = {"rpm": 2000, "tooth_error_deg": 0.05}
    recording = Engine(keys, unit=1, channels=[*channels, "crank_angle", "crank_speed"]).read(1.5)
    angle, true_angle, true_speed = (
        crank_angle(recording),
        recording["crank_angle"],
        recording["crank_speed"],
    )
    assert angle.phased
    true_rad = np.interp(
        angle.times_s, true_angle.times_s, np.unwrap(true_angle.values, period=4 * np.pi)
    )
    error_deg = np.degrees((angle.angle_rad - true_rad + 2 * np.pi) % (4 * np.pi) - 2 * np.pi)[:-2]
    assert abs(error_deg.mean()) < 1.5  # the wheel's offset on the shaft cannot be known
    assert error_deg.std() < 0.04
    middle_s = (angle.times_s[1:] + angle.times_s[:-1]) / 2
    true_rpm = np.interp(middle_s, true_speed.times_s, true_speed.values) * 30 / np.pi
    assert np.std(angle.speed()[1] - true_rpm) < 12  # 24 rpm without tooth correction


def test_diagnose_matches_reference_speeds_of_real_captures(real_data):
    entries = read_manifest(real_data / "engine" / "manifest.csv")
    assert entries
    for entry in entries:
        verdict, expected = diagnose(entry.read()), entry.columns
        assert verdict.turns == pytest.approx(int(expected["turns"]), abs=1), entry.path
        for name, rpm in verdict.rpm._asdict().items():
            assert rpm == pytest.approx(float(expected[f"rpm_{name}"]), rel=0.01), entry.path
        assert verdict.verdict != "fault", entry.path
