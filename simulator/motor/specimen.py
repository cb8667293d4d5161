"""One motor: its winding, magnets and air gap, and the tables that follow from them."""

import math
from typing import NamedTuple

import numpy as np

from evrig_core.arrays import Float64Array
from simulator.motor.parameters import MotorParameters
from simulator.random import Scatter

MU_0 = 4e-7 * math.pi
MAGNET_PERMEABILITY, MAGNET_ARC = 1.05, 0.85  # relative; fraction of the pole pitch
MAX_HARMONIC = 13  # of the magnets' field, in electrical orders
POINTS_PER_POLE_PAIR = 512  # interpolation error: 2e-5 of the flux


class AirGap(NamedTuple):
    """The state of the magnetic circuit. A complex offset points to the narrowest gap."""

    magnet_strengths: Float64Array
    static_m: complex
    dynamic_m: complex  # in the frame of the rotor


class MotorSpecimen:
    """The true values of one motor. Angles are measured from the bearing's load zone."""

    def __init__(self, params: MotorParameters, scatter: Scatter) -> None:
        self.params, slots, pole_pairs = params, params.slots, params.pole_pairs
        self.resistance_ohm = params.resistance_ohm * scatter.draw_factor(5)
        self.inductance_h = params.inductance_mh / 1e3 * scatter.draw_factor(5)
        self.sensor_gains = scatter.draw_factor(0.5, 3)
        self.sensor_offsets_a = scatter.draw_offset(0.2, 3)
        self.mode_rad_s = math.tau * params.stator_mode_hz * scatter.draw_factor(10)
        self.mode_kg = params.stator_mode_kg * scatter.draw_factor(25)
        strengths = scatter.draw_factor(2) * scatter.draw_factor(1.5, 2 * pole_pairs)
        offsets_m = scatter.draw_offset(0.015 * params.air_gap_mm / 1e3, 4).view(complex)
        self.air_gap = AirGap(strengths, *offsets_m)

        # Star of slots: each coil joins the phase and polarity whose axis is nearest to its own.
        indices = np.arange(slots)
        axes = np.exp(1j * math.pi / 3 * ((12 * pole_pairs * indices + slots) // (2 * slots)))
        fundamental = np.mean(axes * np.exp(-1j * math.tau * pole_pairs * indices / slots))
        self.coil_angles = math.tau * indices / slots + np.angle(fundamental) / pole_pairs
        self.radius_m = params.gap_radius_mm / 1e3
        self.gap_m = (params.air_gap_mm + params.magnet_mm / MAGNET_PERMEABILITY) / 1e3
        self.gap_area_m2 = math.tau * self.radius_m * params.stack_mm / 1e3
        coil_m2 = params.turns_per_coil * self.gap_area_m2 / slots
        self.coil_weights = 2 / 3 * coil_m2 * axes * scatter.draw_factor(0.5, slots)
        wb_per_t = slots / 3 * coil_m2 * abs(fundamental) * np.sinc(pole_pairs / slots)
        self.field_t = float(params.flux_wb / wb_per_t)  # amplitude of the fundamental
        self.magnetic_stiffness_n_m = self.gap_area_m2 * self.field_t**2 / (4 * MU_0 * self.gap_m)

    def tabulate_field(self, air_gap: AirGap) -> Float64Array:
        """Tabulate one revolution, with the first row repeated at the end.

        The columns are the flux linkage vector (real, imaginary) [Wb], its derivative by the rotor
        angle, the flux density in the tooth under the sensor [T], and the cogging torque [N m].
        """
        params, pole_pairs = self.params, self.params.pole_pairs
        point_count = POINTS_PER_POLE_PAIR << (pole_pairs - 1).bit_length()
        angles = math.tau * np.arange(point_count) / point_count
        orders = np.arange(1, MAX_HARMONIC * pole_pairs + 1)
        shape = np.sin(orders * MAGNET_ARC * math.pi / (2 * pole_pairs)) / orders
        shape *= np.exp(-orders * params.air_gap_mm / params.gap_radius_mm)
        polarised = air_gap.magnet_strengths * (-1) ** np.arange(2 * pole_pairs)
        harmonics = np.fft.fft(polarised, norm="forward")[orders % (2 * pole_pairs)]
        harmonics *= self.field_t * shape / shape[pole_pairs - 1] * np.sinc(orders / params.slots)
        spectra = np.conj(harmonics * np.exp(1j * np.outer(self.coil_angles, orders))) / 2
        fields_t = np.fft.irfft(np.pad(spectra, ((0, 0), (1, 0))), point_count, norm="forward")
        offsets_m = air_gap.static_m + air_gap.dynamic_m * np.exp(1j * angles)
        fields_t /= 1 - np.outer(np.exp(-1j * self.coil_angles), offsets_m / self.gap_m).real
        flux = self.coil_weights.real @ fields_t + 1j * (self.coil_weights.imag @ fields_t)
        slope = np.fft.ifft(np.fft.fft(flux) * 1j * np.fft.fftfreq(point_count, 1 / point_count))
        cogging = params.cogging_nm * np.sin(math.lcm(params.slots, 2 * pole_pairs) * angles)
        table = np.column_stack(
            [flux.real, flux.imag, slope.real, slope.imag, fields_t[0], cogging]
        )
        return np.concatenate([table, table[:1]])

    def compute_pull_n(self, air_gap: AirGap) -> tuple[complex, complex]:
        """Return the stationary and the rotating unbalanced magnetic pull on the stator."""
        magnet_field_t = self.field_t * math.pi / 4 / math.sin(MAGNET_ARC * math.pi / 2)
        total_pull_n = magnet_field_t**2 / (2 * MU_0) * MAGNET_ARC * self.gap_area_m2
        magnets_n = total_pull_n * np.fft.ifft(air_gap.magnet_strengths**2)[1]
        stiffness = self.magnetic_stiffness_n_m
        return stiffness * air_gap.static_m, stiffness * air_gap.dynamic_m + magnets_n
