"""The healthy motor against motulator, and each fault's signature against its closed form."""

import numpy as np
import pytest

from recordings import InputError
from simulator import Motor
from tests.support.motulator_drive import compute_mean, simulate_drive

AXES = np.exp(2j * np.pi / 3 * np.arange(3))
RESISTANCE, INDUCTANCE, FLUX, POLE_PAIRS = 0.045, 0.6e-3, 0.1134, 16
OMEGA = POLE_PAIRS * 450 * np.pi / 30
TORQUE_CONSTANT = 1.5 * POLE_PAIRS * FLUX
ELECTRICAL_CHANNELS = (*Motor.DEFAULT[1:-1], "fault_current")


class Run:
    """Three revolutions of an ideal motor, by default at 450 rpm and 100 N m."""

    def __init__(self, *faults, channels=ELECTRICAL_CHANNELS, **parameters):
        motor = Motor({"ideal": True, "settle_s": 0.2} | parameters, channels=channels)
        for fault in faults:
            motor.inject(fault)
        recording = motor.read(180 / motor.parameters.rpm)
        self.signals = {name: recording[name].values.astype(float) for name in channels}
        self.angles = self.signals["rotor_angle"]

    def get_phases(self, name):
        return np.array([self.signals[f"{name}_{phase}"] for phase in "abc"])

    def get_vector(self, name):
        return 2 / 3 * AXES @ self.get_phases(name)

    def measure_order(self, values, order):
        """Return the complex amplitude at a mechanical order, or half of a real signal's."""
        return np.average(
            values * np.exp(-1j * order * self.angles), weights=np.hanning(len(values))
        )

    def measure_flux(self, order):
        """Return the magnet flux linkage at an order, from the voltage equation."""
        omega = OMEGA * order / POLE_PAIRS
        current, voltage = (
            self.measure_order(self.get_vector(n), order) for n in ("current", "voltage")
        )
        return abs((voltage - (RESISTANCE + 1j * omega * INDUCTANCE) * current) / omega)


@pytest.mark.parametrize(("rpm", "torque_nm"), [(450, 100), (900, -250)])
def test_healthy_motor_matches_motulator(rpm, torque_nm):
    times_s, current, voltage, torque = simulate_drive(rpm, torque_nm, 0.03, pwm=True)
    rotation = np.exp(-1j * POLE_PAIRS * rpm * np.pi / 30 * times_s)
    interval_s = 0.03 - 60 / 450 / POLE_PAIRS * 2, 0.03
    expected_a, expected_v, expected_nm = (
        compute_mean(times_s, values, *interval_s)
        for values in (current * rotation, voltage * rotation, torque)
    )
    grid_s = np.arange(*interval_s, 4e-6)
    expected_ripple_a = np.std(np.interp(grid_s, times_s, current * rotation))
    run = Run(rpm=rpm, torque_nm=torque_nm, rate_hz=250_000)
    assert run.measure_order(run.get_vector("current"), 16) == pytest.approx(expected_a, rel=0.006)
    assert run.measure_order(run.get_vector("voltage"), 16) == pytest.approx(expected_v, rel=0.004)
    assert run.signals["torque"].mean() == pytest.approx(expected_nm, rel=0.004)
    spectrum = np.fft.fft(run.get_vector("current"), norm="forward")
    is_ripple = abs(np.fft.fftfreq(spectrum.size, 4e-6)) > 5000
    assert np.linalg.norm(spectrum[is_ripple]) == pytest.approx(expected_ripple_a, rel=0.02)


def test_motor_weakens_field_at_voltage_limit():
    run = Run(rpm=1500)
    current, voltage = (run.measure_order(run.get_vector(n), 16) for n in ("current", "voltage"))
    max_flux = 0.95 * 400 / np.sqrt(3) / (OMEGA * 1500 / 450)
    expected_d = (
        np.sqrt(max_flux**2 - (INDUCTANCE * 100 / TORQUE_CONSTANT) ** 2) - FLUX
    ) / INDUCTANCE
    assert current == pytest.approx(expected_d + 100j / TORQUE_CONSTANT, rel=0.03)
    assert abs(voltage) == pytest.approx(0.96 * 400 / np.sqrt(3), rel=0.015)


def test_dead_time_adds_square_wave_to_command():
    ideal, real = (Run(dead_time_us=value) for value in (0, 1))
    added_v = real.measure_order(real.get_vector("voltage") - ideal.get_vector("voltage"), 16)
    assert abs(added_v) == pytest.approx(4 / np.pi * 400 * 1e-6 * 1e4, rel=0.03)


@pytest.mark.parametrize(
    ("phase", "turns", "ohm"), [("a", 1, 1e-3), ("b", 3, 1e-3), ("c", 10, 0.1)]
)
def test_inter_turn_short_matches_loop_equation(phase, turns, ohm):
    run = Run({"kind": "inter_turn", "phase": phase, "turns": turns, "resistance_ohm": ohm})
    fraction, axis = turns / 120, AXES["abc".index(phase)]
    loop = ohm + fraction * RESISTANCE * (1 - 2 * fraction / 3)
    loop += 1j * OMEGA * fraction**2 * INDUCTANCE * (12 - 2 / 3)
    voltage, current = run.get_vector("voltage"), run.get_vector("current")
    expected_a = fraction * 2 * run.measure_order((voltage / axis).real, 16) / loop
    assert 2 * run.measure_order(run.signals["fault_current"], 16) == pytest.approx(
        expected_a, rel=0.01
    )
    injected = run.measure_order(current, -16)
    injected -= run.measure_order(voltage, -16) / (RESISTANCE - 1j * OMEGA * INDUCTANCE)
    assert injected == pytest.approx(fraction / 3 * np.conj(expected_a) * axis, rel=0.02)


def test_demagnetisation_changes_only_linked_orders():
    run = Run({"kind": "demagnetisation", "fraction": 0.3})
    assert run.measure_flux(16) / Run().measure_flux(16) == pytest.approx(1 - 0.3 / 32, abs=1e-4)
    shape = np.sin(0.85 * np.pi / 2 * 20 / 16) / np.sin(0.85 * np.pi / 2) * (16 / 20) ** 2
    expected = 0.3 / 32 * shape * np.exp(-4 * 1.2 / 160)
    assert run.measure_flux(-20) / FLUX == pytest.approx(expected, rel=0.02)
    assert max(run.measure_flux(order) for order in (15, 17, -16, 20)) < 1e-4 * FLUX


def test_eccentricity_pulls_on_bearing_but_adds_no_current_lines():
    channels = (*ELECTRICAL_CHANNELS, "contact_force", "vibration")
    healthy = Run(channels=channels)
    dynamic, static = (
        Run({"kind": "eccentricity", key: 0.36}, channels=channels)
        for key in ("dynamic_mm", "static_mm")
    )
    ratio = 0.36 / (1.2 + 5 / 1.05)
    gain = dynamic.measure_flux(16) / healthy.measure_flux(16)
    assert gain == pytest.approx(1 / np.sqrt(1 - ratio**2), abs=1e-4)
    assert max(dynamic.measure_flux(order) for order in (15, 17, -16, -17)) < 1e-4 * FLUX
    pull_n = np.pi * 0.16 * 0.05 / (2 * 4e-7 * np.pi) * ratio  # at 1 T
    assert 2 * dynamic.measure_order(dynamic.signals["contact_force"], 1) == pytest.approx(
        pull_n, rel=0.02
    )
    assert static.signals["contact_force"].mean() - 9810 == pytest.approx(pull_n, rel=0.02)
    lines = [abs(dynamic.measure_order(dynamic.signals["vibration"], k)) for k in (31, 32, 33)]
    assert np.divide(lines, lines[1]) == pytest.approx([ratio, 1, ratio], rel=0.12)


def test_eccentricity_gives_negative_sequence_when_winding_has_no_symmetry():
    run = Run({"kind": "eccentricity", "static_mm": 0.36}, slots=33)
    assert run.measure_flux(-16) / FLUX == pytest.approx(0.36 / (1.2 + 5 / 1.05) / 2, rel=0.03)


def test_sensor_errors_give_torque_ripple_through_controller():
    offset = Run({"kind": "current_sensor", "phase": "b", "offset_a": 2})
    assert offset.get_phases("current").sum(axis=0) == pytest.approx(2, abs=1e-3)
    ripple_nm = 2 * abs(offset.measure_order(offset.signals["torque"], 16))
    assert ripple_nm == pytest.approx(2 / 3 * TORQUE_CONSTANT * 2, rel=0.05)
    gain = Run({"kind": "current_sensor", "gain": 1.05})
    sum_a = 2 * abs(gain.measure_order(gain.get_phases("current").sum(axis=0), 16))
    assert sum_a == pytest.approx(0.05 * 100 / TORQUE_CONSTANT, rel=0.05)
    ripple_nm = 2 * abs(gain.measure_order(gain.signals["torque"], 32))
    assert ripple_nm == pytest.approx(100 * 0.05 / 3, rel=0.1)


def test_open_phase_gives_equal_sequences_and_two_give_no_current():
    run = Run({"kind": "open_phase", "phase": "b"})
    positive, negative = (abs(run.measure_order(run.get_vector("current"), k)) for k in (16, -16))
    assert abs(run.signals["current_b"]).max() < 1e-3
    assert negative == pytest.approx(positive, rel=1e-3)
    assert positive > 15
    both = Run(*({"kind": "open_phase", "phase": phase} for phase in "ab"))
    assert not both.get_phases("current").any()


@pytest.mark.parametrize(("side", "sign"), [("upper", -1), ("lower", 1)])
def test_open_switch_removes_one_half_wave(side, sign):
    run = Run({"kind": "open_switch", "phase": "c", "side": side})
    normalised = run.signals["current_c"] / abs(run.get_vector("current"))
    assert normalised.mean() == pytest.approx(sign / np.pi, rel=0.05)


def test_inverter_force_lines_are_offset_from_current_lines():
    run = Run(rate_hz=64_000, channels=("vibration", "current_a", "rotor_angle"))

    def measure_sidebands(name, orders):
        spectrum = abs(np.fft.rfft(run.signals[name] * np.hanning(25_600)))
        return spectrum[[round((10_000 + 120 * order) * 0.4) for order in orders]]

    odd, even = (-3, -1, 1, 3), (-4, -2, 2, 4)
    assert (
        measure_sidebands("current_a", even).min() > 3 * measure_sidebands("current_a", odd).max()
    )
    assert (
        measure_sidebands("vibration", odd).min()
        > 3 * measure_sidebands("vibration", (0, *even)).max()
    )


def test_electrical_fault_acts_only_in_its_interval():
    motor = Motor(channels=["current_a"])
    motor.inject({"kind": "open_phase", "start_s": 0.1, "stop_s": 0.2})
    recording = motor.read(0.3)
    rms_a = recording["current_a"].values.reshape(3, -1)[:, 50:-50].std(axis=1)
    assert rms_a == pytest.approx([26, 0.3, 26], rel=0.15)
    assert recording.truth.spans == ((("open_phase", None), 0.1, 0.2),)


@pytest.mark.parametrize(
    ("parameters", "fault", "message"),
    [
        ({"slots": 35}, None, "balanced three-phase"),
        ({"torque_nm": 500}, None, "exceeds torque_limit_nm"),
        ({"rpm": 4000}, None, "inverter_hz"),
        ({"rpm": 1000, "dc_link_v": 48}, None, "field-weakening"),
        ({}, {"kind": "open_phase", "phase": "d"}, "phase"),
        ({}, {"kind": "inter_turn", "turns": 11}, "a coil has only 10"),
        ({}, {"kind": "demagnetisation", "magnets": 33}, "only 32"),
        ({}, {"kind": "eccentricity", "static_mm": 1.2}, "air_gap_mm"),
    ],
)
def test_motor_rejects_infeasible_input(parameters, fault, message):
    with pytest.raises(InputError, match=message):
        Motor(parameters).check({}, [fault] if fault else [])


def test_averaged_inverter_at_one_step_per_sample_matches_pwm():
    fine, coarse = Run(), Run(pwm=False, step_us=80)
    for name in ("current", "voltage"):
        expected, actual = (run.measure_order(run.get_vector(name), 16) for run in (fine, coarse))
        assert actual == pytest.approx(expected, rel=0.002)
