"""The simulators against independent references. The tests assert every check, and
`python -m benchmarks simulator-validation` prints the table in docs/physics.md."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import integrate, signal, stats
lazy import opentorsion

from simulator import Engine, Wheel
from simulator.engine.kernel import STAGE, START, solve_slider_crank
from simulator.random import Scatter
from simulator.wheel.specimen import WheelSpecimen
from tests.support import reference_models as reference

MISFIRE = {"kind": "misfire", "cylinder": 2}
SPALL = {"kind": "inner", "width_mm": 0.3, "depth_mm": 0.1}


def simulate_engine_rpm(rpm, seconds, **parameters):
    """Return the simulated flywheel speed for the case that `reference.solve_engine_rpm` solves."""
    case = {"rpm": rpm, "ideal": True, "leak_mm2": 0, "settle_s": reference.SETTLE_S}
    engine = Engine(case | parameters, channels=["crank_speed"])
    engine.inject(MISFIRE)
    return engine.read(seconds)["crank_speed"].values.astype(float) * 30 / np.pi


def simulate_wheel_vibration(rpm, seconds, **parameters):
    """Return the simulated vibration for the case that `reference.solve_wheel_vibration` solves."""
    case = {"rpm": rpm, "ideal": True, "path_gain": 1, "settle_s": reference.SETTLE_S}
    wheel = Wheel(case | parameters, channels=["vibration"])
    wheel.inject(SPALL)
    return wheel.read(seconds)["vibration"].values


class ValidationCheck(NamedTuple):
    description: str
    reference_name: str
    minimum: float
    maximum: float
    measure: Callable[[], list[float]]


CHECKS: dict[str, ValidationCheck] = {}


def register_check(description, reference_name, minimum=0.0, maximum=math.inf):
    def add_check(measure):
        CHECKS[measure.__name__] = ValidationCheck(
            description, reference_name, minimum, maximum, measure
        )
        return measure

    return add_check


def simulate_ideal(machine, seconds, channels, *faults, **parameters):
    """Return the channels of a machine without random effects, as float64 arrays."""
    bench = machine({"ideal": True} | parameters, channels=channels)
    for fault in faults:
        bench.inject(fault)
    measured = bench.read(seconds).channels.values()
    return [c.values.astype(float) if hasattr(c, "values") else c.times_s for c in measured]


def differentiate_displacement(phi, step=1e-5):
    return (
        reference.compute_piston_displacement(phi + step)
        - reference.compute_piston_displacement(phi - step)
    ) / (2 * step)


def apply_band_pass(values, rate_hz, edges_hz=(1000, 5000)):
    sections = signal.butter(4, edges_hz, "bandpass", fs=rate_hz, output="sos")
    return signal.sosfiltfilt(sections, values)


def compute_envelope_spectrum(values, rate_hz, rpm):
    """Return orders and the amplitude spectrum of the squared envelope, finely interpolated."""
    power = np.abs(signal.hilbert(values)) ** 2
    size = 4 * power.size
    spectrum = np.abs(np.fft.rfft((power - power.mean()) * np.hanning(power.size), size))
    return np.fft.rfftfreq(size, 1 / rate_hz) * 60 / rpm, spectrum


def find_peak(axis, spectrum, expected, tolerance=0.02):
    """Return the position and value of the maximum within a relative `tolerance` of `expected`."""
    inside = np.flatnonzero(np.abs(axis / expected - 1) < tolerance)
    peak_index = inside[spectrum[inside].argmax()]
    return axis[peak_index], spectrum[peak_index]


@register_check(
    "Piston's ds/dφ, d²s/dφ²; error over the crank radius", "central differences", maximum=1e-6
)
def measure_kinematics_error():
    phi = np.linspace(0, math.tau, 361)
    actual = np.array([solve_slider_crank(0.0424, 0.14, math.sin(x), math.cos(x)) for x in phi]).T
    second_derivative = (
        differentiate_displacement(phi + 2e-4, 2e-4) - differentiate_displacement(phi - 2e-4, 2e-4)
    ) / 4e-4
    return [
        np.abs(actual[1] - differentiate_displacement(phi)).max() / 0.0424,
        np.abs(actual[2] - second_derivative).max() / 0.0424,
    ]


@register_check("Spread of p V^γ with no burn, cooling or leak", "adiabatic law", maximum=1e-6)
def measure_adiabatic_error():
    channels = ["pressure_1", "piston_position_1", "crank_angle"]
    bar, displacement, angle = simulate_ideal(
        Engine, 0.08, channels, fuel=0, gamma=1.35, heat_loss=0, leak_mm2=0
    )
    is_closed = np.cos(angle / 2) > math.cos(math.radians(118 / 2))
    constant = (bar * (reference.SWEPT / 10 + reference.AREA * displacement) ** 1.35)[is_closed]
    return [np.abs(constant / constant.mean() - 1).max()]


@register_check(
    "Gas work less friction, damping and generator, over gas work",
    "change of kinetic and spring energy",
    maximum=1e-4,
)
def measure_energy_balance():
    engine = Engine({"ideal": True, "settle_s": 0.1})
    engine.inject({"kind": "misfire", "cylinder": 2})
    engine.read(0)
    integrator, states = engine._integrator, []
    for _ in range(1001):
        states.append(integrator.state.copy())
        integrator.integrate_ticks(1)
    angles, speeds, pressures, (measured_speed, _, braking) = (
        np.hstack(states)[name][:, START].T
        for name in ("angles", "speeds", "pressures", "governor")
    )
    piston_m_s = differentiate_displacement(angles[2:6] - reference.OFFSETS[:, None]) * speeds[2:6]
    mean_m_s = 2 * reference.CRANK * measured_speed / math.pi
    friction_pa = (0.5 + 0.06 * mean_m_s + 0.0009 * mean_m_s**2) * 1e5 + 0.03 * pressures
    gas_w = ((pressures - 1.013e5) * reference.AREA * piston_m_s).sum(0)
    lost_w = (reference.SWEPT / (4 * math.pi) * friction_pa * speeds[2:6]).sum(0)
    lost_w += reference.DAMPERS @ np.diff(speeds, axis=0) ** 2 + braking * speeds[7]
    stored_j = reference.INERTIAS @ speeds**2 + reference.SPRINGS @ np.diff(angles, axis=0) ** 2
    stored_j = (stored_j + reference.PISTON_KG * (piston_m_s**2).sum(0)) / 2
    gas_j, lost_j = integrate.simpson([gas_w, lost_w], dx=1e-4)
    return [abs(gas_j - lost_j - (stored_j[-1] - stored_j[0])) / gas_j]


@register_check(
    "Flywheel speed in a misfire at steps of 100, 50 and 25 µs; largest error, rpm",
    "`solve_ivp`, DOP853, tolerance 1e-10",
    maximum=0.03,
)
def measure_engine_convergence():
    exact = reference.solve_engine_rpm(1500, np.arange(3000) / 1e4, max_step=1e-4)
    return [
        np.abs(simulate_engine_rpm(1500, 0.3, rate_hz=k * 1e4)[::k] - exact).max()
        for k in (1, 2, 4)
    ]


@register_check(
    "The seven torsional modes, excited in the running engine; error, %", "openTorsion", maximum=0.1
)
def measure_torsional_mode_error():
    inertias = reference.INERTIAS.copy()
    inertias[2:6] += reference.PISTON_KG * reference.CRANK**2 / 2
    shafts = [opentorsion.Shaft(i, i + 1, k=k, I=0) for i, k in enumerate(reference.SPRINGS)]
    disks = [opentorsion.Disk(i, I=inertia) for i, inertia in enumerate(inertias)]
    squares, _ = opentorsion.Assembly(shafts, disk_elements=disks).undamped_modal_analysis()
    expected_hz = np.sort(np.sqrt(np.abs(squares)))[1:] / math.tau
    parameters = {"ideal": True, "rpm": 600, "fuel": 0, "manifold_bar": 0.3, "rate_hz": 1e5}
    parameters |= {"inertias_kg_m2": inertias, "dampings_nm_s": [0] * 7, "reciprocating_kg": 0}
    runs = []
    for impulse_rad_s in (0, 1):
        engine = Engine(parameters | {"settle_s": 0}, channels=["crank_acceleration"])
        engine.read(0)
        engine._integrator.state["speeds"][0, [START, STAGE]] += impulse_rad_s * np.array(
            [1, -2, 3, 0, -1, -2, 0, 0]
        )
        runs.append(engine.read(0.5)["crank_acceleration"].values.astype(float))
    ringing = (runs[1] - runs[0]) * np.blackman(runs[0].size)
    spectrum = np.fft.rfftfreq(1 << 21, 1e-5), np.abs(np.fft.rfft(ringing, 1 << 21))
    return [100 * max(abs(find_peak(*spectrum, hz, 0.1)[0] / hz - 1) for hz in expected_hz)]


def measure_misfire_dip_rpm(rpm, manifold_bar):
    """Return the largest loss of speed to one misfire, relative to a healthy run at equal angle."""
    channels, case = ["crank_speed", "crank_angle"], {"rpm": rpm, "manifold_bar": manifold_bar}
    once = {"kind": "misfire", "cylinder": 1, "start_s": 0.01, "every": 1000}
    healthy, faulty = (
        simulate_ideal(Engine, 0.3, channels, *faults, **case) for faults in ([], [once])
    )
    angles = [np.unwrap(angle, period=2 * math.tau) for _, angle in (healthy, faulty)]
    return (np.interp(angles[1], angles[0], healthy[0]) - faulty[0]).max() * 30 / math.pi


def compute_imep_bar(*faults, rpm=1500, **parameters):
    """Return cylinder 1's net mean effective pressure over one cycle, and its peak."""
    channels = ["pressure_1", "piston_position_1"]
    bar, displacement = simulate_ideal(
        Engine, 120 / rpm + 1e-4, channels, *faults, rpm=rpm, **parameters
    )
    return np.trapezoid(bar, displacement) / (2 * reference.CRANK), bar.max()


@register_check(
    "Speed lost to one misfire, over the estimate; three loads", "IMEP Vd/(Jt ω)", 1.0, 1.25
)
def measure_misfire_dip_ratio():
    ratios = []
    for rpm, manifold_bar in ((1500, 0.8), (3000, 0.8), (3000, 1.0)):
        work_j = compute_imep_bar(rpm=rpm, manifold_bar=manifold_bar)[0] * 1e5 * reference.SWEPT
        estimate_rpm = work_j / (reference.TOTAL_INERTIA * rpm) * (30 / math.pi) ** 2
        ratios.append(measure_misfire_dip_rpm(rpm, manifold_bar) / estimate_rpm)
    return ratios


@register_check(
    "Block's vertical order 2 at 1500 and 3000 rpm; error, %",
    "series of the shaking force",
    maximum=0.5,
)
def measure_shaking_force_error():
    errors = []
    for rpm in (1500, 3000):
        rigid = (130, 5, 1e5)  # the series excludes the structural modes
        (vertical,) = simulate_ideal(Engine, 0.4, ["block_vertical"], rpm=rpm, block_masses=rigid)
        hz, ratio = rpm / 30, reference.CRANK / reference.ROD
        actual = 2 * abs(np.mean(vertical * np.exp(1j * math.tau * hz * np.arange(4000) / 1e4)))
        force_n = 4 * reference.PISTON_KG * reference.CRANK * (rpm * math.pi / 30) ** 2
        force_n *= ratio + ratio**3 / 4 + 15 * ratio**5 / 128
        errors.append(100 * abs(actual / (force_n / 130 / (1 - (10 / hz) ** 2)) - 1))
    return errors


@register_check(
    "Falling zeros of the pickup's voltage; largest error, degrees",
    "the 58 tooth angles",
    maximum=0.01,
)
def measure_zero_crossing_error():
    volts, angle = simulate_ideal(Engine, 0.08, ["crank_voltage", "crank_angle"], rate_hz=2e5)
    armed = np.r_[np.full(10, False), volts[:-10] > 0.2 * volts.max()]  # the gap is flat
    before = np.flatnonzero((volts[:-1] > 0) & (volts[1:] <= 0) & armed[:-1])
    zeros = before + volts[before] / (volts[before] - volts[before + 1])
    degrees = np.degrees(np.interp(zeros, np.arange(angle.size), np.unwrap(angle)))
    teeth = (degrees - 270 + 3) % 360 // 6
    assert set(teeth) == set(range(58))
    return [np.abs((degrees - 270 + 3) % 6 - 3).max()]


def create_nominal_specimen(**parameters):
    return WheelSpecimen(Wheel(parameters).parameters, Scatter(np.random.default_rng(0), 0))


@register_check(
    "Most loaded ball and roller, Qmax Z cos α/W; error, %", "Stribeck: 4.37 and 4.08", maximum=1
)
def measure_stribeck_error():
    errors = []
    for preset, expected in (("cwru", 4.37), ("paper", 4.08)):
        bearing = create_nominal_specimen(preset=preset, clearance_um=0)
        max_load_n = (
            bearing.stiffness
            * (bearing.solve_equilibrium(1000)[0] * bearing.contact_cosine) ** bearing.exponent
        )
        actual = (
            max_load_n
            * bearing.row_count
            * bearing.elements_per_row
            * bearing.contact_cosine
            / 1000
        )
        errors.append(100 * abs(actual / expected - 1))
    return errors


PAPER_ORDERS = {
    "inner": 19 * (1 + reference.RATIO) / 2,
    "outer": 19 * (1 - reference.RATIO) / 2,
    "ball": 39 / 5.6 * (1 - reference.RATIO**2),
}
CWRU_ORDERS = {"cage": 0.3983, "inner": 5.4152, "outer": 3.5848, "ball": 4.7135}


@functools.cache
def compute_spall_spectrum(kind, preset):
    rpm, rate_hz = (600, 12_800) if preset == "paper" else (1797, 12_000)
    (vibration,) = simulate_ideal(Wheel, 5, ["vibration"], {"kind": kind}, preset=preset, rpm=rpm)
    return compute_envelope_spectrum(apply_band_pass(vibration, rate_hz), rate_hz, rpm)


@register_check(
    "Envelope lines of inner, outer and roller spalls without slip; error, %",
    "kinematics",
    maximum=0.2,
)
def measure_envelope_line_error():
    return [
        100 * abs(find_peak(*compute_spall_spectrum(kind, "paper"), order)[0] / order - 1)
        for kind, order in PAPER_ORDERS.items()
    ]


@register_check(
    "6205's cage, inner, outer and ball orders; error", "CWRU's published orders", maximum=1e-4
)
def measure_cwru_order_error():
    bearing = create_nominal_specimen(
        bearing={"elements": 9, "element_mm": 0.3126 * 25.4, "pitch_mm": 1.537 * 25.4}
    )
    cage = bearing.cage_order
    actual = [cage, 9 * (1 - cage), 9 * cage, 2 * bearing.spin_order]
    return np.abs(np.subtract(actual, list(CWRU_ORDERS.values()))).tolist()


def compute_sideband_ratio(spectrum, order, spacing=1):
    """Return the mean of the two nearest sidebands over the line."""
    order, height = find_peak(*spectrum, order)
    return (
        np.mean([find_peak(*spectrum, order + s, 0.005)[1] for s in (-spacing, spacing)]) / height
    )


@register_check(
    "Sidebands at ±1 order over the line: spall on the rotating ring, both rigs", "load zone", 0.5
)
def measure_rotating_sidebands():
    return [
        compute_sideband_ratio(compute_spall_spectrum("outer", "paper"), PAPER_ORDERS["outer"]),
        compute_sideband_ratio(compute_spall_spectrum("inner", "cwru"), CWRU_ORDERS["inner"]),
    ]


@register_check(
    "Sidebands at ±1 order over the line: spall on the stationary ring", "load zone", maximum=0.15
)
def measure_stationary_sidebands():
    return [
        compute_sideband_ratio(compute_spall_spectrum("inner", "paper"), PAPER_ORDERS["inner"]),
        compute_sideband_ratio(compute_spall_spectrum("outer", "cwru"), CWRU_ORDERS["outer"]),
    ]


@register_check(
    "Vibration from an inner spall at 300 and 600 rpm, default step; error, % rms",
    "`solve_ivp`, DOP853, tolerance 1e-8",
    maximum=1,
)
def measure_wheel_waveform_error():
    errors = []
    for rpm in (300, 600):
        exact = reference.solve_wheel_vibration(rpm, 0.06, 12_800)
        errors.append(100 * np.std(simulate_wheel_vibration(rpm, 0.06) - exact) / np.std(exact))
    return errors


@register_check("Reduction of that error when the step is halved, twice", "second order: 4", 3)
def measure_wheel_convergence():
    *coarse, fine = (
        simulate_wheel_vibration(600, 0.5, step_us=1e6 / 12_800 / k) for k in (3, 6, 12, 72)
    )
    errors = [np.std(vibration - fine) for vibration in coarse]
    return [errors[0] / errors[1], errors[1] / errors[2]]


@register_check(
    "Kurtosis of a healthy bearing at 1-5 kHz without shocks, 300 and 600 rpm",
    "Gaussian: 3",
    2.7,
    3.3,
)
def measure_healthy_kurtosis():
    runs = [Wheel({"rpm": rpm, "shocks_per_s": 0, "scatter": 0}).read(5) for rpm in (300, 600)]
    return [
        stats.kurtosis(apply_band_pass(r["vibration"].values, 12_800), fisher=False) for r in runs
    ]
