"""One engine: its dimensions in SI units, with the manufacturing variation applied."""

import math

import numpy as np

from evrig_core.arrays import Float64Array
from recordings.nameplate.engine import parse_tooth_angles_deg
from simulator.engine.parameters import EngineParameters
from simulator.random import Scatter

PASCAL_PER_BAR = 1e5
# One cylinder of the default engine, to which the feed-forward torque is fitted.
REFERENCE_SWEPT_M3 = 0.0848 * math.pi * 0.075**2 / 4


class EngineSpecimen:
    """The true values of one engine. Every attribute is a constant of the kernel.

    The nodes of the torsional chain are the damper ring, the pulley, the throws, the flywheel and
    the generator.
    """

    def __init__(self, params: EngineParameters, scatter: Scatter) -> None:
        count, factor = params.cylinders, scatter.draw_factor
        self.radius_m, self.rod_m = params.crank_radius_mm / 1e3, params.rod_mm / 1e3
        self.bore_m, self.area_m2 = params.bore_mm / 1e3, math.pi * (params.bore_mm / 2e3) ** 2
        self.swept_m3 = 2 * self.radius_m * self.area_m2
        self.size_ratio = self.swept_m3 / REFERENCE_SWEPT_M3 * (count / 4)

        self.mean_heat_j_kg = params.heat_mj_kg * 1e6 * factor(2, count)
        self.mean_burn_start = np.radians(params.burn_start_deg + scatter.draw_offset(1, count))
        self.mean_burn_duration = math.radians(params.burn_duration_deg) * factor(4, count)
        self.mean_leak_m2 = params.leak_mm2 * 1e-6 * factor(30, count)
        self.reciprocating_kg = params.reciprocating_kg * factor(0.5, count)
        self.clearance_m3 = self.swept_m3 / (params.compression_ratio * factor(1, count) - 1)

        self.inertias = params.inertias_kg_m2 * factor(3, count + 4)
        self.stiffnesses = params.stiffnesses_nm_rad * np.r_[factor(15), factor(5, count + 2)]
        self.dampings = params.dampings_nm_s * factor(25, count + 3)
        self.friction = np.multiply(params.friction, factor(10))
        self.governor_factors = factor(15, 2)
        self.cycle_variation = params.cycle_variation * factor(25)
        self.block_modes_hz = params.block_modes_hz * np.r_[factor(10, 2), factor(8, 3)]

    @property
    def total_inertia(self) -> float:
        """The sum of all inertias, with the mean contribution of the pistons [kg m²]."""
        pistons = np.pad(self.reciprocating_kg * self.radius_m**2 / 2, 2)
        return float((self.inertias + pistons).sum())

    def compute_fastest_mode_rad_s(self) -> float:
        """Return the largest magnitude among the eigenvalues of the damped torsional chain."""
        size = self.inertias.size
        twist = np.diff(np.eye(size), axis=0)
        couplings = [
            -(twist.T * coefficients) @ twist / self.inertias[:, None]
            for coefficients in (self.stiffnesses, self.dampings)
        ]
        system = np.vstack([np.eye(size, 2 * size, size), np.hstack(couplings)])
        return float(np.abs(np.linalg.eigvals(system)).max())


def draw_teeth(params: EngineParameters, scatter: Scatter) -> Float64Array:
    """Return the trigger wheel's true tooth angles [rad] from cylinder 1's top dead centre."""
    offset = math.radians(scatter.draw_offset(0.5))
    # Every wheel has tooth errors, so they do not scale with `scatter`.
    rng, angles = scatter.rng, np.radians(parse_tooth_angles_deg(params.wheel))
    errors_deg = params.tooth_error_deg * Scatter(rng, 1).draw_offset(1, angles.size)
    for order, max_deg in ((1, params.wheel_runout_deg), (2, params.wheel_ovality_deg)):
        errors_deg += max_deg * rng.random() * np.sin(order * angles + math.tau * rng.random())
    return np.asarray(angles + np.radians(errors_deg) - math.radians(params.tdc_deg) + offset)


def estimate_torque_nm(size_ratio: float, manifold_bar: float, fuel: float) -> float:
    """Return the generator controller's estimate of the engine's mean torque."""
    return size_ratio * (fuel * (125 * manifold_bar - 7) - 18)
