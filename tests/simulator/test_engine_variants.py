"""Engines with 2, 3, 4 and 6 cylinders, per-cylinder fuel, and the generator's currents."""

import numpy as np
import pytest

from recordings import InputError
from simulator import Engine
from tests.support import reference_models as reference
from tests.support.simulator_validation import simulate_ideal

# Firing top dead centres of cylinders 1, 2, ... [degrees], from the usual firing orders.
TDC_DEG = {
    2: (0, 360),
    3: (0, 240, 480),
    4: (0, 540, 180, 360),
    6: (0, 480, 240, 600, 120, 360),
}
ORDERS = np.arange(1, 13) / 2


def create_rigid_parameters(count):
    """Return a heavy crankshaft, whose speed is constant as the phasor sums assume."""
    return {
        "cylinders": count,
        "inertias_kg_m2": [0.006, 0.003, *[0.005] * count, 20, 1],
        "stiffnesses_nm_rad": [2.5e4, 1.2e5, *[2e6] * count, 2e6],
        "generator_limit_nm": 1e4,
        "settle_s": 0.5,
    }


def compute_phasors(values, angles, orders=ORDERS):
    """Return the complex amplitudes of `orders`, by least squares against the crank angle."""
    basis = np.exp(1j * np.outer(angles, np.r_[orders, np.negative(orders), 0]))
    return 2 * np.linalg.lstsq(basis, values.astype(complex))[0][: len(orders)]


@pytest.mark.parametrize("count", TDC_DEG)
def test_engine_torque_and_shaking_orders_match_phasor_sums(count):
    accelerations = [f"piston_acceleration_{number + 1}" for number in range(count)]
    channels = ["crank_angle", "crank_torque", "pressure_1", *accelerations]
    angles, torque, bar, *pistons = simulate_ideal(
        Engine, 0.16, channels, **create_rigid_parameters(count)
    )
    lever = (
        reference.compute_piston_displacement(angles + 1e-5)
        - reference.compute_piston_displacement(angles - 1e-5)
    ) / 2e-5
    single = ((bar - 1.013) * 1e5 * reference.AREA - reference.PISTON_KG * pistons[0]) * lever
    sums = np.exp(-1j * np.outer(ORDERS, np.radians(TDC_DEG[count]))).sum(axis=1)
    for total, one in ((torque, single), (np.sum(pistons, axis=0), pistons[0])):
        expected = compute_phasors(one, angles)
        tolerance = 0.01 * count * abs(expected).max()
        np.testing.assert_allclose(compute_phasors(total, angles), expected * sums, atol=tolerance)


@pytest.mark.parametrize("count", TDC_DEG)
@pytest.mark.parametrize("rpm", [800, 5000])
def test_engine_holds_speed_and_labels_misfire_at_its_tdc(count, rpm):
    engine = Engine({"cylinders": count, "rpm": rpm}, channels=["crank_speed", "crank_angle"])
    engine.inject({"kind": "misfire", "cylinder": count})
    recording = engine.read(1.2)
    assert recording["crank_speed"].values.mean() * 30 / np.pi == pytest.approx(rpm, rel=0.02)
    assert (recording.truth.label, engine.nameplate.cylinders) == (f"misfire-{count}", count)
    indices = [round(span.start_s * 1e4) for span in recording.truth.spans[1:-1]]
    degrees = np.degrees(recording["crank_angle"].values[indices])
    assert degrees == pytest.approx(TDC_DEG[count][-1], abs=2)
    assert len(engine.capabilities.switchable_faults) == count


@pytest.mark.parametrize("count", TDC_DEG)
def test_engine_torque_is_proportional_to_cylinder_count(count):
    (torque,) = simulate_ideal(Engine, 0.16, ["generator_torque"], cylinders=count)
    assert torque.mean() / count == pytest.approx(73.2 / 4, rel=0.02)


def test_cylinder_fuel_cut_equals_misfire_but_is_healthy():
    channels = ["crank_speed", "fuel_command", "fuel_command_2"]
    cut, faulty = (Engine({"ideal": True, "fuel_2": x}, channels=channels) for x in (0, 1))
    faulty.inject({"kind": "misfire", "cylinder": 2})
    cut, faulty = cut.read(0.16), faulty.read(0.16)
    spectra = [abs(np.fft.rfft(r["crank_speed"].values))[2:17:2] for r in (cut, faulty)]
    assert spectra[0] == pytest.approx(spectra[1], rel=0.02)
    assert (cut.truth.label, faulty.truth.label) == ("healthy", "misfire-2")
    assert [set(cut[name].values) for name in channels[1:]] == [{0.75}, {0}]


@pytest.mark.parametrize(("rpm", "expected_rad"), [(1500, 0.18), (3000, 0.048)])
def test_generator_currents_carry_power_and_misfire_phase_modulation(rpm, expected_rad):
    channels = ["generator_torque", *(f"generator_current_{phase}" for phase in "abc")]
    misfire = {"kind": "misfire", "cylinder": 2}
    torque, *currents = simulate_ideal(Engine, 0.32, channels, misfire, rpm=rpm)
    vector = 2 / 3 * np.exp(2j * np.pi / 3 * np.arange(3)) @ currents
    np.testing.assert_allclose(1.5 * 4 * 0.12 * abs(vector), torque, rtol=1e-4)
    mean_angles = rpm * np.pi / 30 * np.arange(torque.size) / 1e4
    modulation = np.unwrap(np.angle(vector)) - 4 * mean_angles
    # The closed form p c T / (J k² ω²) of order 0.5 neglects the governor.
    assert abs(compute_phasors(modulation, mean_angles)[0]) == pytest.approx(expected_rad, rel=0.12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Engine({"cylinders": 5}), "cylinders: should be 2, 3, 4 or 6, got 5"),
        (lambda: Engine({"cylinders": 3, "firing_order": [1, 3, 4, 2]}), "each of 3 cylinders"),
        (lambda: Engine({"cylinders": 6, "dampings_nm_s": [1] * 7}), "require 9 values, got 7"),
        (lambda: Engine({"cylinders": 2}).set(fuel_3=0), "fuel_3: .* only 2"),
        (lambda: Engine({"cylinders": 3}, channels=["pressure_4"]), "no 'pressure_4'"),
        (lambda: Engine({"cylinders": 3}).inject({"kind": "misfire", "cylinder": 4}), "only 3"),
    ],
)
def test_engine_rejects_absent_cylinders(call, message):
    with pytest.raises(InputError, match=message):
        call()
