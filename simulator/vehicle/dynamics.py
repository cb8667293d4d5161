"""The vehicle's motion on a drive cycle, the wheels' speeds, torques and loads, and the road."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.interpolate import PchipInterpolator

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from evrig_core.units import RAD_S_PER_RPM, STANDARD_GRAVITY_M_S2
from simulator.profiles import Setpoint, read_profiles
from simulator.vehicle.parameters import VehicleParameters
from simulator.wheel.parameters import ROAD_CLASS_A_M3

AIR_DENSITY_KG_M3 = 1.2
BUILT_IN_CYCLES = frozendict(wltc3b=Path(__file__).with_name("wltc3b.csv"))
SPEED_UNITS_M_S = frozendict({"": 1 / 3.6, "kmh": 1 / 3.6, "kph": 1 / 3.6, "ms": 1, "mph": 0.44704})
# Of each location: +1 at the rear, and +1 on the right.
REAR_SIGNS, RIGHT_SIGNS = np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]])[:, :, None]
MIN_LOAD_N = 200.0  # the tyres do not lift
CREEP_M_S = 0.1  # rolling resistance fades out below this speed
ROAD_BAND_PER_M, CONTACT_PATCH_M = (0.011, 10.0), 0.03
ROAD_STEP_M, ROAD_POINT_COUNT = 0.02, 1 << 19  # the road repeats after 10.5 km


class DriveCycle:
    """The speed against time, by monotone cubic interpolation, for a continuous torque."""

    def __init__(self, name: str, start_s: float) -> None:
        profiles = read_profiles(path := BUILT_IN_CYCLES.get(name.lower(), name))
        pattern = r"(?:2|v|(?:vehicle|target)?(?:speed|velocity))(\w*)"
        matches = {key: re.fullmatch(pattern, re.sub(r"[\W_]", "", key)) for key in profiles}
        units = {key: m[1] for key, m in matches.items() if m and m[1] in SPEED_UNITS_M_S}
        if len(units) != 1:
            columns = f"{list(profiles)!s:.100}"
            raise InputError(
                f"requires one column speed_kmh, speed_mph or speed_m_s, got {columns}", path=path
            )
        [(key, unit)] = units.items()
        times_s, speeds = profiles[key]
        if speeds.min() < 0 or np.diff(times_s).min() <= 0:
            raise InputError("the times must increase, and no speed can be negative", path=path)
        if start_s >= times_s[-1]:
            raise InputError(f"cycle_start_s: the drive cycle ends at {times_s[-1]:g} s")
        self.times_s = times_s - start_s
        self._speed = PchipInterpolator(self.times_s, speeds * SPEED_UNITS_M_S[unit])
        self._acceleration, self._distance = self._speed.derivative(), self._speed.antiderivative()

    def evaluate(self, times_s: Float64Array) -> tuple[Any, Any, Any]:
        """Return distance [m], speed [m/s] and acceleration [m/s²]; the end speeds hold outside."""
        inside_s = np.clip(times_s, self.times_s[0], self.times_s[-1])
        speeds = np.maximum(self._speed(inside_s), 0)
        distances = self._distance(inside_s) + speeds * (times_s - inside_s)
        return distances, speeds, self._acceleration(inside_s) * (inside_s == times_s)


class Driving:
    """The commands of the four motors. The vehicle follows the cycle despite any fault."""

    def __init__(
        self,
        params: VehicleParameters,
        cycle: DriveCycle,
        setpoints: Mapping[str, Setpoint],
        radii_m: Float64Array,
        rotor_kg: float,
    ) -> None:
        self.params, self.cycle, self.setpoints = params, cycle, setpoints
        self._radii_m, self._rotor_kg = radii_m[:, None], rotor_kg
        self.cache: dict[tuple[float, int], dict[str, Any]] = {}  # the wheels share their times

    def compute_commands(self, times_s: Float64Array) -> dict[str, Any]:
        """Return `rpm`, `torque_nm`, `load_n` and `distance_m`, each with shape (wheel, time)."""
        if (key := (times_s[0], times_s.size)) in self.cache:
            return self.cache[key]
        if longer := self.cache.get((times_s[0], times_s.size + 1)):
            return {name: values[:, :-1] for name, values in longer.items()}
        params, (distances, speeds, accelerations) = self.params, self.cycle.evaluate(times_s)
        slopes = np.arctan(self.setpoints["grade_percent"].evaluate(times_s) / 100)
        curvatures = self.setpoints["curvature_per_m"].evaluate(times_s)
        normal_n = params.mass_kg * STANDARD_GRAVITY_M_S2 * np.cos(slopes)
        body_n = params.mass_kg * (accelerations + STANDARD_GRAVITY_M_S2 * np.sin(slopes))
        road_n = params.rolling_resistance * normal_n * np.minimum(speeds / CREEP_M_S, 1)
        road_n += AIR_DENSITY_KG_M3 * params.drag_area_m2 * speeds**2 / 2
        rad_per_m = (1 + RIGHT_SIGNS * params.track_m * curvatures / 2) / self._radii_m
        transfer_n = REAR_SIGNS * body_n / params.wheelbase_m
        transfer_n += RIGHT_SIGNS * params.mass_kg * speeds**2 * curvatures / params.track_m
        tyre_n = normal_n / 4 + transfer_n * params.height_m / 2
        inertia_nm = params.wheel_inertia_kg_m2 * accelerations * rad_per_m
        self.cache[key] = {
            "rpm": speeds * rad_per_m / RAD_S_PER_RPM,
            "torque_nm": (body_n + road_n) / 4 * self._radii_m + inertia_nm,
            "load_n": np.maximum(tyre_n - self._rotor_kg * STANDARD_GRAVITY_M_S2, MIN_LOAD_N),
            "distance_m": distances - REAR_SIGNS * params.wheelbase_m / 2,
        }
        return self.cache[key]


class WheelCommand(NamedTuple):
    """One of `Driving`'s commands for one wheel, as a `Setpoint`."""

    driving: Driving
    name: str
    wheel_index: int
    stop_s: float = math.inf
    stop_value: float = math.nan

    def evaluate(self, times_s: Any) -> Any:
        values = self.driving.compute_commands(np.atleast_1d(times_s))[self.name][self.wheel_index]
        return values if np.ndim(times_s) else values[0]


def generate_road(params: VehicleParameters, rng: np.random.Generator) -> Float64Array:
    """Return the ISO 8608 heights [m] of the left and right track, as the contact patch sees them.

    The tracks are coherent only at wavelengths well above their distance.
    """
    per_m = np.fft.rfftfreq(ROAD_POINT_COUNT, ROAD_STEP_M)
    in_band = (ROAD_BAND_PER_M[0] <= per_m) & (per_m <= ROAD_BAND_PER_M[1])
    density_m3 = params.road_roughness * ROAD_CLASS_A_M3 * (0.1 / per_m[in_band]) ** 2
    patch = 1 / (1 + (math.tau * CONTACT_PATCH_M * per_m[in_band]) ** 2)
    left, other = rng.standard_normal((2, 2 * in_band.sum())).view(complex)
    coherence = np.exp(-2 * params.track_m * per_m[in_band])
    spectra = np.zeros((2, per_m.size), complex)
    spectra[:, in_band] = left, coherence * left + np.sqrt(1 - coherence**2) * other
    spectra[:, in_band] *= np.sqrt(density_m3 * per_m[1]) / 2 * patch
    return np.fft.irfft(spectra, norm="forward")


def interpolate_road(heights_m: Float64Array, distances_m: Any) -> Any:
    """Return one periodic track's height at `distances_m`."""
    indices, weights = np.divmod(distances_m / ROAD_STEP_M, 1)
    before, after = heights_m.take(indices.astype(int) + np.array([[0], [1]]), mode="wrap")
    return before + weights * (after - before)
