"""Physics: the independent checks, then figures that guard against drift."""

import numpy as np
import pytest
from scipy import signal, stats

from simulator import Engine, Wheel
from tests.support import reference_models as reference
from tests.support.simulator_validation import (
    CHECKS,
    apply_band_pass,
    compute_envelope_spectrum,
    compute_imep_bar,
    find_peak,
    measure_misfire_dip_rpm,
    simulate_ideal,
)


@pytest.mark.parametrize("name", CHECKS)
def test_simulator_passes_validation_check(name):
    check = CHECKS[name]
    measured = check.measure()
    assert measured
    assert all(check.minimum <= value <= check.maximum for value in measured), measured


@pytest.mark.parametrize(
    ("rpm", "manifold_bar", "expected"),
    [
        (1500, 0.4, [20.6, 2.91, 24.7, 19.5, 54, 840, 3400]),
        (1500, 0.8, [41.3, 7.04, 73.2, 55.9, 114, 1830, 8100]),
        (3000, 0.8, [42.5, 7.51, 75.0, 17.3, 61, 1710, 5900]),
        (3000, 1.0, [53.1, 9.71, 100.9, 28.5, 77, 2230, 8300]),
    ],
)
def test_engine_operating_points_are_unchanged(rpm, manifold_bar, expected):
    case = {"rpm": rpm, "manifold_bar": manifold_bar}
    channels = ["generator_torque", "crank_speed", "side_thrust_1", "main_bearing_3"]
    torque, speed, thrust, bearing = simulate_ideal(Engine, 0.16, channels, **case)
    imep, peak_bar = compute_imep_bar(**case)
    ripple_rpm, dip_rpm = np.ptp(speed) * 30 / np.pi, measure_misfire_dip_rpm(**case)
    measured = [
        peak_bar,
        imep,
        torque.mean(),
        ripple_rpm,
        dip_rpm,
        abs(thrust).max(),
        bearing.max(),
    ]
    assert measured == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"kind": "misfire"}, (-0.50, 16.9)),
        ({"kind": "misfire", "burn": 0.5}, (3.58, 28.3)),
        ({"kind": "compression_loss", "leak_mm2": 1.8}, (5.74, 37.7)),
        ({"kind": "compression_loss", "leak_mm2": 4.8}, (4.00, 32.5)),
        ({"kind": "late_burn", "delay_deg": 30}, (5.64, 16.9)),
    ],
)
def test_engine_faults_change_cylinder_pressure(fault, expected):
    assert compute_imep_bar(fault | {"cylinder": 1}) == pytest.approx(expected, rel=0.03)


def test_engine_forces_balance():
    names = ["pressure_1", "piston_position_1", "piston_acceleration_1", "piston_force"]
    names += ["rod_force_1", "side_thrust_1", "crank_speed", "crank_acceleration"]
    bar, displacement, acceleration, inertia, rod, thrust, speed, gain = simulate_ideal(
        Engine, 0.08, names, rate_hz=4e4
    )
    along_bore = (bar - 1.013) * 1e5 * reference.AREA + inertia
    np.testing.assert_allclose(np.hypot(along_bore, thrust), abs(rod), atol=0.05)
    np.testing.assert_allclose(inertia, -0.45 * acceleration, atol=0.01)
    differenced = np.diff(displacement[::8], 2) * 5000**2
    np.testing.assert_allclose(differenced, acceleration[8:-8:8], atol=0.01 * acceleration.max())
    np.testing.assert_allclose(np.gradient(speed)[1:-1] * 4e4, gain[1:-1], atol=0.01 * gain.max())


def test_block_roll_matches_continuous_filter():
    names = ["generator_torque", "crank_torque", "block_lateral"]
    braking, driving, lateral = simulate_ideal(Engine, 2, names, {"kind": "misfire", "cylinder": 3})
    omega, times_s = 2 * np.pi * 12, np.arange(lateral.size) / 1e4
    roll = ([0.25 / 5, 0, 0], [1, 0.16 * omega, omega**2])
    expected = signal.lsim(roll, braking - driving, times_s)[1]
    np.testing.assert_allclose(lateral[-1600:], expected[-1600:], atol=0.005 * lateral.max())
    half_order = 2 * abs(np.mean((lateral * np.exp(25j * np.pi * times_s))[-1600:]))
    assert half_order == pytest.approx(13.3, rel=0.03)


def test_engine_cycle_variation_is_realistic():
    quiet = {"scatter": 0, "sensor_noise": 0, "speed_wander": 0, "load_step_nm": 0}
    recording = Engine(quiet, channels=["pressure_1", "piston_position_1", "cam"]).read(16)
    bar, displacement = recording["pressure_1"].values, recording["piston_position_1"].values
    starts = np.rint((recording["cam"].times_s - 0.015) * 1e4).astype(int)[1:]  # in the intake
    work = np.add.reduceat((bar[1:] + bar[:-1]) * np.diff(displacement), starts)[:-1]
    assert stats.variation(work) == pytest.approx(0.015, rel=0.3)
    assert stats.variation(np.maximum.reduceat(bar, starts)[:-1]) == pytest.approx(0.08, rel=0.3)


@pytest.mark.parametrize(
    ("preset", "rpm", "kind", "rms", "kurtosis", "order"),
    [
        ("paper", 300, None, 0.65, 3.0, None),
        ("paper", 300, "inner", 1.38, 17, 10.72),
        ("paper", 300, "outer", 0.77, 12, 8.28),
        ("paper", 300, "ball", 0.77, 15, 6.77),
        ("paper", 600, None, 1.04, 3.0, None),
        ("paper", 600, "inner", 4.27, 10, 10.72),
        ("paper", 600, "outer", 1.72, 21, 8.28),
        ("paper", 600, "ball", 1.76, 28, 6.76),
        ("cwru", 1797, None, 0.63, 3.0, None),
        ("cwru", 1797, "inner", 0.79, 6.1, 5.42),
        ("cwru", 1797, "outer", 0.87, 4.2, 3.58),
        ("cwru", 1797, "ball", 0.73, 4.9, 4.71),
    ],
)
def test_bearing_signatures_are_unchanged(preset, rpm, kind, rms, kurtosis, order):
    wheel = Wheel(
        {"preset": preset, "rpm": rpm, "scatter": 0, "shocks_per_s": 0, "speed_wander": 0}
    )
    if kind:
        wheel.inject({"kind": kind})
    vibration = wheel.read(10 if preset == "paper" else 5)["vibration"]
    values = apply_band_pass(vibration.values, vibration.rate_hz)
    assert values.std() == pytest.approx(rms, rel=0.2)
    assert stats.kurtosis(values, fisher=False) == pytest.approx(kurtosis, rel=0.3)
    orders, spectrum = compute_envelope_spectrum(values, vibration.rate_hz, rpm)
    measured, snr = find_peak(orders, spectrum, order or 7, 0.03 if order else 0.6)
    snr /= np.median(spectrum[abs(orders / measured - 1) < 0.3])
    if order:
        assert (measured, snr > 8) == (pytest.approx(order, rel=0.005), True)
    else:
        assert snr < 5


def test_road_force_follows_iso_8608_spectrum():
    """Between the body's bounce and the wheel's hop, the contact force follows the linear model."""
    wheel = Wheel({"ideal": True, "road_roughness": 4, "rate_hz": 1000}, channels=["contact_force"])
    hz, measured = signal.welch(
        wheel.read(30)["contact_force"].values.astype(float), 1000, nperseg=500
    )
    hz, measured, speed_m_s = hz[5:25], measured[5:25], 0.28 * 450 * np.pi / 30
    s = 2j * np.pi * hz
    road = 4 * 16e-6 * 0.1**2 * speed_m_s / hz**2 / abs(1 + s * 0.03 / speed_m_s) ** 4
    stator = 12 * s**2 + 2000 * s + 3e4
    expected = road * abs(3e5 * stator / (stator + 25 * s**2 + 300 * s + 3e5)) ** 2
    assert np.mean(measured / expected) == pytest.approx(1, abs=0.1)
