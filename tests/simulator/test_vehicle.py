"""The drive cycle, the road, the energy balance, the range extender and the vehicle's diagnosis."""

import pickle

import numpy as np
import pytest
from scipy import signal
from wltp.cycles import class3

from diagnosis import diagnose
from recordings import InputError, join
from simulator import Vehicle
from simulator.vehicle.dynamics import DriveCycle, generate_road

LOCATIONS = ("front_left", "front_right", "rear_left", "rear_right")
FAST = {"ideal": True, "step_us": 40, "settle_s": 0.1}
GRAVITY = 9.80665


def list_channels(*names):
    return [f"{name}_{location}" for name in names for location in LOCATIONS]


def test_wltc_matches_regulation_sums_and_wltp_package():
    cycle = DriveCycle("wltc3b", 0)
    distances_m, speeds_m_s, _ = cycle.evaluate(np.arange(1801.0))
    sums = np.add.reduceat(3.6 * speeds_m_s, [0, 590, 1023, 1478])
    assert sums == pytest.approx([11_140.3, 17_121.2, 25_782.2, 29_714.9], abs=1e-6)
    assert 3.6 * speeds_m_s == pytest.approx(class3.class_data_b()["cycle"], abs=1e-9)
    assert distances_m[-1] == pytest.approx(23_266, abs=1)
    assert Vehicle().duration_s == 1800


def test_road_has_iso_8608_spectrum():
    heights_m = generate_road(Vehicle().parameters, np.random.default_rng(0))
    per_m, density = signal.welch(heights_m, 50, nperseg=1 << 14)
    in_band = (per_m > 0.03) & (per_m < 1)
    ratios = density[:, in_band] / (64e-6 * (0.1 / per_m[in_band]) ** 2)
    assert ratios.mean(axis=1) == pytest.approx(1, abs=0.05)


def test_vehicle_energy_balances(write_text_file):
    path = write_text_file("time_s,speed_kmh\n0,35\n1,35\n5,60\n8,60\n12,40\n14,40", "cycle.csv")
    names = ["vehicle_speed", "state_of_charge", "battery_power", "generator_torque", "crank_speed"]
    parameters = {"drive_cycle": path, "state_of_charge": 0.2, "grade_percent": 2}
    vehicle = Vehicle(FAST | parameters, channels=names + list_channels("current_a", "current_b"))
    recording = vehicle.read(14.01)
    speed, charge, battery_w, torque, crank = (recording[n].values.astype(float) for n in names)
    speed, slope = speed / 3.6, np.arctan(0.02)
    road_n = 1700 * GRAVITY * (0.01 * np.cos(slope) + np.sin(slope)) + 0.39 * speed**2
    road_j = np.trapezoid(road_n * speed, dx=0.01)
    kinetic_j = (1700 + 4 * 1.6 / 0.28**2) * (speed[-1] ** 2 - speed[0] ** 2) / 2
    a, b = np.reshape(
        [recording[n].values for n in list_channels("current_a", "current_b")], (2, 4, -1)
    )
    copper_j = 0.045 * (a**2 + b**2 + (a + b) ** 2).sum() / 1600
    currents_a = (360 - np.sqrt(360**2 - 0.4 * battery_w[100::100])) / 0.2
    shaft_j = (torque * crank)[:140_000].reshape(14, -1).sum(axis=1) / 1e4
    generator_j = np.where(shaft_j > 0, 0.95 * shaft_j, shaft_j / 0.95).sum()
    battery_j = (charge[0] - charge[-1]) * 20 * 3.6e6
    assert generator_j > 1e5
    expected_j = road_j + kinetic_j + copper_j + 0.1 * (currents_a**2).sum()
    assert battery_j + generator_j == pytest.approx(expected_j, rel=0.005)


def test_wheels_follow_load_transfer_and_curvature(write_text_file):
    path = write_text_file("t;v (m/s)\n0;10\n4;14", "cycle.csv")
    parameters = {"drive_cycle": path, "curvature_per_m": 0.01}
    recording = Vehicle(FAST | parameters, channels=list_channels("load", "speed")).read(2.01)
    values = np.array([channel.values[25_600] for channel in recording.channels.values()])
    pitch_n, roll_n = 1700 * 1 * 0.55 / 2.6 / 2, 1700 * 1.44 * 0.55 / 1.55 / 2
    expected_n = 380 * GRAVITY + np.add.outer([-pitch_n, pitch_n], [-roll_n, roll_n]).ravel()
    assert values[:4] == pytest.approx(expected_n, rel=1e-3)
    expected_rpm = 12 / 0.28 * 30 / np.pi * (1 + 0.01 * 1.55 / 2 * np.array([-1, 1, -1, 1]))
    assert values[4:] == pytest.approx(expected_rpm, rel=1e-3)


def test_bearing_force_follows_quarter_car_and_rear_lags_front(write_text_file):
    path = write_text_file("0,72\n100,72", "cycle.csv")
    names = ["contact_force_front_left", "contact_force_rear_left"]
    vehicle = Vehicle(FAST | {"drive_cycle": path, "road_roughness": 4}, channels=names)
    front, rear = (c.values[::8].astype(float) for c in vehicle.read(6).channels.values())
    times_s = np.arange(front.size) / 1600
    road_m = vehicle._integrator.wheels[0]._get_heights_m(times_s)
    s = np.polynomial.Polynomial([0, 1])
    strut, body = 22e3 + 1800 * s, 355 * s**2
    numerator = 220e3 * (25 * s**2 * (strut + body) + strut * body)
    denominator = (70 * s**2 + 220e3 + 50 * s) * (strut + body) + strut * body
    expected = signal.lsim((numerator.coef[::-1], denominator.coef[::-1]), road_m, times_s)[1]
    settled = slice(4800, None)
    assert np.std((front - expected)[settled]) < 0.05 * np.std(expected[settled])
    assert np.corrcoef(front[4800:-208], rear[5008:])[0, 1] > 0.99  # 2.6 m at 20 m/s


def test_range_extender_starts_and_stops_without_misfire_label(write_text_file, monkeypatch):
    monkeypatch.setattr("simulator.vehicle.range_extender.MIN_ON_S", 4)
    monkeypatch.setattr("simulator.vehicle.range_extender.MIN_OFF_S", 2)
    path = write_text_file("0,60\n100,60", "cycle.csv")
    parameters = {"drive_cycle": path, "battery_kwh": 0.1, "state_of_charge": 0.23, "step_us": 40}
    vehicles = [
        Vehicle(parameters, channels=["crank", "crank_speed", "fuel_command"]) for _ in range(2)
    ]
    recording = vehicles[0].read(16)
    fuel, speed = recording["fuel_command"].values, recording["crank_speed"].values
    assert np.count_nonzero(np.diff(fuel) > 0) >= 2
    assert (abs(speed[50_000:]) < 0.1).any()
    assert len(recording["crank"]) == pytest.approx(speed.sum() / 1e4 / (2 * np.pi) * 58, abs=10)
    assert (recording.truth.label, recording.marks) == ("healthy", ())
    vehicles[1].inject({"kind": "missed_tooth", "location": "front_left"})
    vehicles[1].read(0)
    blocks = join(pickle.loads(pickle.dumps(vehicles[1])).blocks(0.37, 3))
    assert np.array_equal(blocks["crank_speed"].values, speed[:30_000])


def test_diagnose_names_each_fault_with_its_location():
    vehicle = Vehicle({"cycle_start_s": 1200, "state_of_charge": 0.2})
    vehicle.inject({"kind": "outer", "location": "rear_right", "width_mm": 0.5})
    vehicle.inject({"kind": "inter_turn", "location": "front_left", "phase": "b"})
    vehicle.inject({"kind": "misfire", "cylinder": 3})
    vehicle.read(2)
    verdict = diagnose(recording := vehicle.read(8))
    assert verdict.label == recording.truth.label == "inter_turn+misfire-3+outer"
    assert {(fault.kind, fault.location, fault.phase) for fault in verdict.faults} == {
        ("outer", "rear_right", None),
        ("inter_turn", "front_left", "b"),
        ("misfire", "engine", None),
    }


def test_diagnose_is_undecided_at_standstill_or_when_one_wheel_is_lost():
    assert diagnose(Vehicle({"step_us": 40}).read(4)).reason_code == "no_operating_point"
    vehicle = Vehicle({"cycle_start_s": 1200})
    vehicle.inject({"kind": "dropout", "channel": "current_b_rear_left"})
    verdict = diagnose(vehicle.read(4))
    assert (verdict.label, verdict.reason.split(":")[0]) == ("undecided", "rear_left")


@pytest.mark.parametrize(
    ("parameters", "fault", "message"),
    [
        ({"drive_cycle": "nedc"}, None, "nedc: no such file"),
        ({"cycle_start_s": 1800}, None, "ends at 1800 s"),
        ({"grade_percent": 30}, None, "exceeds torque_limit_nm"),
        ({"motor": {"rpm": 100}}, None, "motor: rpm follows from the vehicle"),
        ({"engine": {"cylinders": 5}}, None, "engine: cylinders"),
        ({}, {"kind": "outer"}, "location: is required"),
        ({}, {"kind": "outer", "location": "left"}, "location"),
        ({}, {"kind": "inter_turn", "location": "rear_left", "turns": 11}, "turns"),
    ],
)
def test_vehicle_rejects_infeasible_input(parameters, fault, message):
    with pytest.raises(InputError, match=message):
        Vehicle(parameters).check({}, [fault] if fault else [])


def test_vehicle_fails_when_battery_is_empty():
    parameters = {"cycle_start_s": 1700, "battery_kwh": 0.1, "state_of_charge": 0.05}
    vehicle = Vehicle(FAST | parameters, channels=["state_of_charge"])
    for _ in range(2):
        with pytest.raises(InputError, match="battery cannot supply"):
            vehicle.read(3)
