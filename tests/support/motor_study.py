"""Scattered motor specimens at random operating points, for the accuracy of the motor diagnosis."""

import csv

import numpy as np

from recordings import Nameplate, read
from simulator import Motor

FAULTS = {
    "healthy": None,
    "inter_turn": {"kind": "inter_turn", "turns": 3, "resistance_ohm": 0.001},
    "open_phase": {"kind": "open_phase"},
    "open_switch": {"kind": "open_switch"},
    "demagnetisation": {"kind": "demagnetisation", "fraction": 0.5},
    "sensor offset": {"kind": "current_sensor", "offset_a": 3},
    "sensor gain": {"kind": "current_sensor", "gain": 1.05},
    "eccentricity": {"kind": "eccentricity"},
    **{kind: {"kind": kind, "width_mm": 0.5} for kind in ("outer", "inner", "ball")},
    "cage": {"kind": "cage"},
}
PHASE_KINDS = ("inter_turn", "open_phase", "open_switch", "current_sensor")
ELECTRICAL_CHANNELS = Motor.DEFAULT[1:-2]


def simulate_specimen(fault, unit, seconds=4, channels=None, seed=0):
    """Return a recording at 250 to 850 rpm and ±25 to 220 N m, and the fault with its phase.

    The nameplate's resistance and inductance are wrong by a further 10 % rms.
    """
    rng = np.random.default_rng([seed, unit])
    torque_nm = rng.uniform(25, 220) * rng.choice([-1, 1])
    parameters = {"rpm": rng.uniform(250, 850), "torque_nm": torque_nm, "settle_s": 0.25}
    motor = Motor(parameters, seed=seed, unit=unit, channels=channels)
    errors = np.exp(0.1 * rng.standard_normal(2))
    if fault:
        if fault["kind"] in PHASE_KINDS:
            fault = fault | {"phase": "abc"[unit % 3]}
        if fault["kind"] == "open_switch":
            fault = fault | {"side": ("upper", "lower")[unit % 2]}
        motor.inject(fault)
    nameplate = Nameplate(resistance_ohm=0.045 * errors[0], inductance_mh=0.6 * errors[1])
    return motor.read(seconds).described(nameplate), fault


def load_real_records(data_directory):
    """Yield the manifest row and the recording of each real record, described by its currents."""
    directory = data_directory / "winding_faults"
    with (directory / "manifest.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        recording = read(directory / row["file"])
        names = dict(zip(("current_a", "current_b", "current_c"), recording.channels, strict=False))
        yield row, recording.described(Nameplate(**names))
