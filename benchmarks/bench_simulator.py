"""The simulators beside fixed-step Runge-Kutta and `solve_ivp`, and against real time."""

import math
import tracemalloc
from functools import partial

import numpy as np
lazy from scipy.interpolate import CubicSpline

from benchmarks.harness import Row, measure_time, register_benchmark, register_study
from simulator import Engine, Motor, Vehicle, Wheel
lazy from benchmarks import runge_kutta
lazy from tests.support import motulator_drive, reference_models, simulator_validation

CURRENTS = ("current_a", "current_b", "current_c")
# LSODA was faster than RK23, RK45 and DOP853 at equal error, and neither system is stiff.
TOLERANCES = 10 ** -np.arange(5, 9, 0.5)


def measure_alternately(*jobs, round_count=5):
    """Return each job's best time. Alternating them lets the host's load affect all equally."""
    rounds = [[measure_time(job, repeats=1)[0] for job in jobs] for _ in range(round_count)]
    return np.min(rounds, axis=0)


def find_first_accurate(candidates, compute_error, max_error):
    """Return the first of `candidates`, cheapest first, whose error is at most `max_error`."""
    with np.errstate(all="ignore"):  # a step can be unstable
        return next(each for each in candidates if compute_error(each) <= max_error)


@register_benchmark
def measure_engine():
    """A misfire at 1500 rpm. The error is the largest in rpm over the first 0.3 s."""
    rpm, trial_s, duration_s = 1500, 0.3, 10
    exact = CubicSpline(*runge_kutta.integrate_engine_rpm(rpm, trial_s + 0.01, 2e-6))

    def compute_error(times_s, speeds):
        return np.abs(speeds - exact(times_s)).max()

    def solve_adaptively(seconds, tolerance):
        times_s = np.arange(round(seconds * 1e4)) / 1e4
        return times_s, reference_models.solve_engine_rpm(rpm, times_s, "LSODA", tolerance)

    # The longest step requires block modes below 0.35 times the rate; they do not act on the crank.
    longest = {"rate_hz": 6400, "step_us": 157, "block_modes_hz": (10, 12, 500, 1000, 2000)}
    for description, keys in ("default step", {"rate_hz": 10_000}), ("longest step", longest):
        simulate = partial(simulator_validation.simulate_engine_rpm, rpm, **keys)
        speeds = simulate(trial_s)
        error = compute_error(np.arange(speeds.size) / keys["rate_hz"], speeds)
        integrate = partial(runge_kutta.integrate_engine_rpm, rpm)
        step_us = find_first_accurate(
            range(250, 0, -5),
            lambda us, run=integrate: compute_error(*run(trial_s, us * 1e-6)),
            error,
        )
        tolerance = find_first_accurate(
            TOLERANCES, lambda each: compute_error(*solve_adaptively(trial_s, each)), error
        )
        seconds, peer_s = measure_alternately(
            partial(simulate, duration_s), partial(integrate, duration_s, step_us * 1e-6)
        )
        library_s, _ = measure_time(partial(solve_adaptively, 1, tolerance), repeats=2)
        our_step_us = 1e6 / keys["rate_hz"]
        yield Row(
            "engine",
            f"{duration_s} s, misfire, {description} of {our_step_us:.0f} µs",
            seconds,
            f"RK4 in numba, {step_us} µs",
            peer_s,
            error,
            "largest error in rpm",
            "solve_ivp, LSODA",
            library_s * duration_s,
            f"The simulator takes one step for each of its {keys['rate_hz']:,} samples a second, "
            f"while the baseline steps at its stability limit of {step_us} µs; a step is "
            f"{peer_s / seconds * step_us / our_step_us:.1f} times as fast as the baseline's.",
            is_headline=description == "default step",
        )


@register_benchmark
def measure_wheel():
    """An inner-race spall at 450 rpm. The peers are timed without the anti-alias filter."""
    rpm, rate_hz, trial_s, duration_s = 450, 12_800, 0.15, 2
    integrate = partial(runge_kutta.integrate_wheel_acceleration, rpm)

    def integrate_trial(oversampling):
        acceleration = integrate(trial_s, rate_hz, oversampling)
        return reference_models.filter_vibration(acceleration, oversampling)

    def compute_error(vibration):
        return np.std(vibration - exact) / np.std(exact)

    exact, simulate = integrate_trial(64), simulator_validation.simulate_wheel_vibration
    error = compute_error(simulate(rpm, trial_s))
    count = find_first_accurate(range(2, 64), lambda n: compute_error(integrate_trial(n)), error)
    solve = partial(reference_models.solve_wheel_vibration, rpm, trial_s, rate_hz, method="LSODA")
    tolerance = find_first_accurate(TOLERANCES, lambda t: compute_error(solve(tolerance=t)), error)
    times_s = np.arange(rate_hz) / rate_hz
    seconds, peer_s, library_s = measure_alternately(
        partial(simulate, rpm, duration_s),
        partial(integrate, duration_s, rate_hz, count),
        partial(reference_models.solve_wheel_acceleration, rpm, times_s, "LSODA", tolerance),
        round_count=3,
    )
    yield Row(
        "wheel",
        f"{duration_s} s, inner-race spall",
        seconds,
        f"RK4 in numba, {1e6 / rate_hz / count:.1f} µs",
        peer_s,
        error,
        "relative rms error",
        "solve_ivp, LSODA",
        library_s * duration_s,
        is_headline=True,
    )


@register_benchmark
def measure_motor_electrics():
    """A healthy motor's phase currents, with one step for each PWM period."""
    rpm, torque_nm, duration_s, library_duration_s = 450.0, 100.0, 4, 0.1
    keys = {"ideal": True, "pwm": False, "rate_hz": 10_000, "step_us": 100, "settle_s": 0.32}
    motor = Motor(keys, rpm=rpm, torque_nm=torque_nm, channels=CURRENTS)
    slopes = runge_kutta.tabulate_flux_slope()
    integrate = partial(runge_kutta.integrate_motor_currents, slopes, rpm, torque_nm)
    exact = integrate(4200, 20)[0, ::20][3200:]
    error = np.std(motor.read(0.1)["current_a"].values - exact) / np.std(exact)
    seconds, peer_s = measure_alternately(
        partial(motor.read, duration_s), partial(integrate, duration_s * 10_000, 1), round_count=20
    )
    drive = partial(motulator_drive.simulate_drive, rpm, torque_nm, library_duration_s, pwm=False)
    yield Row(
        "motor-electrics",
        f"{duration_s} s, averaged inverter, 100 µs steps",
        seconds,
        "RK4 in numba, 100 µs",
        peer_s,
        error,
        f"relative rms error; {duration_s / seconds:.0f}× real time",
        "motulator",
        measure_time(drive, repeats=2)[0] * duration_s / library_duration_s,
        f"The baseline needs {peer_s / duration_s * 1e5:.0f} ns a step for a healthy winding and "
        "its current loop alone; the simulator also computes the modulator, dead time, sensor "
        "errors, fault circuits and DC energy in every step.",
    )


@register_benchmark
def measure_simulator_speed():
    """Default effects and sensors, with a fault."""
    misfire, spall = simulator_validation.MISFIRE, simulator_validation.SPALL
    for machine, keys, fault in (Engine, {"rpm": 3000}, misfire), (Wheel, {}, spall):
        for description, channels, block_s in (
            ("default channels", None, 5),
            ("default channels, 0.1 s blocks", None, 0.1),
            ("wired channels, 0.1 s blocks", machine.WIRED, 0.1),
        ):
            bench = machine(keys, channels=channels)
            bench.inject(fault)
            yield measure_real_time(bench, description, block_s, 5)
        seconds, _ = measure_time(lambda m=machine, k=keys: m(k).read(0), repeats=20)
        yield Row(f"{machine.MACHINE}-set-up", "construction and settling", seconds)


@register_benchmark
def measure_drivetrain_speed():
    """Default effects and channels."""
    cruising = {"cycle_start_s": 1200, "state_of_charge": 0.2}
    for description, bench in (
        ("with bearing", Motor()),
        ("electrical channels only", Motor(channels=Motor.DEFAULT[1:])),
        ("engine on", Vehicle(cruising)),
        ("engine on, step_us = 40", Vehicle(cruising, step_us=40)),
        *((f"{count} cylinders", Engine(cylinders=count, rpm=3000)) for count in (2, 3, 6)),
    ):
        row = measure_real_time(bench, description, 1, 2)
        tracemalloc.start()
        peaks_mb = []
        for duration_s in (2, 10):
            tracemalloc.reset_peak()
            for _ in bench.blocks(1, duration_s):
                pass
            peaks_mb.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
        memory = f"peak {peaks_mb[0]:.0f} MB in 2 s, {peaks_mb[1]:.0f} MB in 10 s"
        yield row._replace(note=f"{row.note}; {memory}")


def measure_real_time(bench, description, block_s, duration_s):
    bench.read(2)
    seconds, _ = measure_time(lambda: list(bench.blocks(block_s, duration_s)), budget_s=0.7)
    note = f"{duration_s / seconds:.0f}× real time"
    return Row(f"{bench.MACHINE}-real-time", f"{duration_s} s, {description}", seconds, note=note)


@register_study
def measure_simulator_validation():
    """The checks that tests/simulator/test_validation.py asserts."""
    for description, reference, minimum, maximum, measure in simulator_validation.CHECKS.values():
        allowed = f"≥ {minimum:g}" if maximum == math.inf else f"{minimum:g} to {maximum:g}"
        yield {
            "Check": description,
            "Reference": reference,
            "Allowed": allowed if minimum else f"≤ {maximum:g}",
            "Measured": ", ".join(f"{value:.3g}" for value in measure()),
        }


@register_study
def measure_spall_levels():
    """The default wheel's rms at 1 to 5 kHz over 2 s, without scatter or shocks."""
    for kind in "inner", "outer":
        row = {"Spalled race": kind}
        for width_mm in 0.3, 1, 3, 8, 20:
            wheel = Wheel(scatter=0, shocks_per_s=0)
            wheel.inject(kind=kind, width_mm=width_mm)
            values = simulator_validation.apply_band_pass(wheel.read(2)["vibration"].values, 12_800)
            row[f"{width_mm} mm"] = f"{values.std():.1f}"
        yield row
