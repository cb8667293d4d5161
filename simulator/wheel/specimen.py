"""One bearing in its rig: SI dimensions, manufacturing variation and static equilibrium."""

import math

import numpy as np

from simulator.random import Scatter
from simulator.wheel.parameters import RigParameters

WAVINESS_ORDERS = np.arange(2, 61)
SURFACES = ("inner", "outer", "ball")  # the order of `surface_radii_m` and `pivot_radii_m`
_COSINES = np.cos(np.linspace(0, math.pi, 256, endpoint=False) + math.pi / 512)


class WheelSpecimen:
    """The true values of one rig. Every attribute is a constant of the kernel."""

    def __init__(self, params: RigParameters, scatter: Scatter) -> None:
        bearing, factor = params.bearing, scatter.draw_factor
        self.elements_per_row, self.row_count = bearing.elements, params.rows
        self.contact_cosine = math.cos(math.radians(bearing.contact_deg))
        self.exponent = 3 / 2 if params.contact == "ball" else 10 / 9
        self.stiffness = (params.contact_stiffness or _estimate_stiffness(params)) * factor(10)
        self.load_factor = factor(10)
        self.masses_kg = np.array([params.stator_kg, params.rotor_kg]) * factor(10, 2)
        self.reduced_mass_kg = float(self.masses_kg.prod() / self.masses_kg.sum())
        self.gap_m = (params.clearance_um / 2 + scatter.draw_uniform(-1, 3)) * 1e-6
        resonance_rad_s = math.tau * params.resonance_hz * factor(12)
        self.contact_damping = params.contact_damping * factor(30)
        resonance_damping = params.resonance_damping * factor(30)
        self.resonator = [resonance_rad_s**2, 2 * resonance_damping * resonance_rad_s]
        self.path_gain = params.path_gain * factor(40)
        self.roughness_m = params.roughness_um * 1e-6 * factor(40)
        self.slip = params.slip * max(1 + scatter.draw_uniform(-1, 0.5), 0)
        self.spall_factor = factor(20)
        self.spall_position = math.radians(scatter.draw_uniform(-40, 40))
        self.motor_forces_n = np.array(params.tone_forces_n[:3]) * factor(40, 3)
        self.inverter_n = params.tone_forces_n[3] * factor(40)
        self.waviness_m = params.waviness_um * 1e-6 * factor(40) * (2 / WAVINESS_ORDERS) ** 1.5
        self.waviness_phases = scatter.rng.uniform(0, math.tau, (2, WAVINESS_ORDERS.size))

        element_m, pitch_m = bearing.element_mm * factor(0.2) / 1e3, bearing.pitch_mm / 1e3
        self.element_m = element_m
        ratio = element_m * self.contact_cosine / pitch_m
        self.surface_radii_m = [pitch_m * (1 - ratio) / 2, pitch_m * (1 + ratio) / 2, element_m / 2]
        # The radius on which an element pivots about the edge of a spall, at each race.
        self.pivot_radii_m = [element_m * (1 - ratio) / 2, element_m * (1 + ratio) / 2]
        self.cage_order = (1 - ratio if params.rotating_ring == "inner" else 1 + ratio) / 2
        self.spin_order = pitch_m * (1 - ratio**2) / (2 * element_m)
        self.rolling_m_per_rad = pitch_m * (1 - ratio**2) / 4

    def solve_equilibrium(self, load_n: float) -> tuple[float, float]:
        """Return the radial displacement [m] and stiffness [N/m], averaged over the cage angle."""
        cosines = self.contact_cosine * _COSINES
        scale = self.stiffness * self.elements_per_row * self.row_count / cosines.size
        # The force is convex in the displacement, so Newton's method converges from above.
        upper_bound_m = 2 * (8 * load_n / (scale * cosines.size)) ** (1 / self.exponent)
        sag_m = (max(self.gap_m, 0) + upper_bound_m) / self.contact_cosine**2
        for _ in range(50):
            deflection = np.maximum(sag_m * cosines - self.gap_m, 0)
            secant = scale * deflection ** (self.exponent - 1) * cosines
            force_n, stiffness_n_m = secant @ deflection, self.exponent * secant @ cosines
            if abs(force_n - load_n) < 1e-9 * load_n:
                break
            sag_m -= (force_n - load_n) / stiffness_n_m
        return float(sag_m), float(stiffness_n_m)


def _estimate_stiffness(params: RigParameters) -> float:
    """Return K for steel, by Hertz's scaling for a ball and by Palmgren's law for a roller."""
    if params.contact == "ball":
        return 8e9 * math.sqrt(params.bearing.element_mm / 7.94)
    length_mm = params.bearing.element_mm * 10 / 5.6
    return float(3.73e4 * length_mm ** (8 / 9) * 1e3 ** (10 / 9))
