"""The default motor in motulator, an independent drive simulator with its own controller."""

import math

import numpy as np
from motulator.drive import model
from motulator.drive.control import sm


def simulate_drive(rpm, torque_nm, seconds, *, pwm):
    """Return the times [s], the stator-frame current and voltage vectors, and the torque."""
    machine = model.SynchronousMachinePars(16, 0.045, 0.6e-3, 0.6e-3, 0.1134)
    drive = model.Drive(
        model.SynchronousMachine(machine),
        model.ExternalRotorSpeed(rpm * math.pi / 30),
        model.VoltageSourceConverter(400, model.CarrierComparison() if pwm else None),
        sensors=model.DriveSensors(theta_M=model.Sensor()),
    )
    # motulator samples twice per carrier period.
    config = sm.CurrentVectorControllerCfg(
        i_s_max=147, alpha_c=math.tau * 500, sensorless=False, T_s=50e-6 if pwm else 100e-6
    )
    controller = sm.VectorControlSystem(sm.CurrentVectorController(machine, config))
    controller.set_torque_ref(lambda time_s: torque_nm)
    results = model.Simulation(drive, controller, show_progress=False).simulate(seconds).mdl
    return results.t, results.machine.i_s_ab, results.converter.u_c_ab, results.machine.tau_M


def compute_mean(times_s, values, start_s, stop_s):
    """Return the time average of values at the solver's uneven times."""
    areas = np.diff(times_s) * (values[1:] + values[:-1]) / 2
    integral = np.interp([start_s, stop_s], times_s, np.r_[0, np.cumsum(areas)])
    return np.diff(integral)[0] / (stop_s - start_s)
