"""A second engine, with any cylinders and crank wheel, that shares no code with the simulator.

It is rigid and integrated in crank angle: the kinetic energy is the running sum of the work done.
The misfire diagnosis is checked on it for the engines that the simulator does not cover.
"""

from collections.abc import Callable

import numpy as np

from recordings import Edges, Fault, FaultSpan, Nameplate, Recording, Truth
from recordings.nameplate.engine import parse_tooth_angles_deg

STEPS = 1680  # per cycle; a multiple of every cylinder count up to 8
ANGLE = np.arange(STEPS) * 4 * np.pi / STEPS - 2 * np.pi  # 0 at firing top dead centre
SWEPT_M3, CRANK_M, ROD_RATIO, COMPRESSION, PISTON_KG = 5e-4, 0.045, 0.31, 10.0, 0.55
TDC_DEG, CAM_DEG = 114.0, 250.0
ORDERS = {1: "1", 2: "12", 3: "132", 4: "1342", 5: "12453", 6: "153624", 8: "18436572"}

STROKE = 1 - np.cos(ANGLE) + (1 - np.sqrt(1 - (ROD_RATIO * np.sin(ANGLE)) ** 2)) / ROD_RATIO
VOLUME = SWEPT_M3 * (1 / (COMPRESSION - 1) + STROKE / 2)


def compute_cylinder_work() -> tuple[np.ndarray, np.ndarray]:
    """Return the work in each step at 1 bar of manifold pressure: unfired, and added by burning."""
    is_closed = np.abs(ANGLE) < np.pi
    burnt = 1 - np.exp(-5 * np.clip((np.degrees(ANGLE) + 15) / 60, 0, None) ** 3)
    unfired = 1e5 * ((VOLUME.max() / VOLUME) ** 1.3 - 1)
    added = np.cumsum(0.3 * 1000 * np.gradient(burnt) * VOLUME**0.3) / VOLUME**1.3
    return unfired * is_closed * np.gradient(VOLUME), added * is_closed * np.gradient(VOLUME)


def simulate_rigid_engine(
    *,
    cylinders: int = 4,
    wheel: str = "60-2",
    rpm: float | tuple[float, float] = 2000,
    load_bar: float | tuple[float, float] = 0.7,
    cycles: int = 60,
    inertia_kg_m2: float = 0.2,
    variation: float = 0.02,
    tooth_deg: float = 0.03,
    runout_deg: float = 0.05,
    ripple: tuple[float, float] = (0.5, 0.0),
    smooth: bool = False,
    jitter_deg: float = 0.005,
    misfires: Callable[[int, int], bool] = lambda cycle, cylinder: False,
    seed: int = 0,
) -> Recording:
    """Return crank and cam edges. A pair of speeds is a ramp, and a pair of loads a step.

    `ripple` is the order of a sinusoidal load torque and its amplitude relative to the mean torque.
    With `smooth`, combustion gives a half sine of torque over the power stroke.
    """
    rng = np.random.default_rng(seed)
    order = [int(digit) for digit in ORDERS[cylinders]]
    step, count = STEPS // cylinders, cycles * cylinders
    dead = np.array([misfires(k // cylinders, order[k % cylinders]) for k in range(count)])
    burn = np.tile(rng.normal(1, 0.02, cylinders), cycles) * rng.normal(1, variation, count) * ~dead
    load = np.repeat(np.broadcast_to(load_bar, 2), [count // 2, count - count // 2])
    unfired, added = compute_cylinder_work()
    if smooth:
        half_sine = np.sin(ANGLE) * ((ANGLE > 0) & (np.pi > ANGLE))
        added = half_sine * added.sum() / half_sine.sum()
    work = np.zeros(count * step + STEPS)
    for k in range(count):
        work[k * step :][:STEPS] += load[k] * (unfired + burn[k] * added)
    work = work[STEPS // 2 :][: count * step].reshape(count, step)  # from cylinder 1's first TDC

    target_energy = (
        0.5 * inertia_kg_m2 * (np.linspace(*np.broadcast_to(rpm, 2), count) * np.pi / 30) ** 2
    )
    energy, brake = target_energy[0], work[cylinders : 3 * cylinders].sum() / (2 * cylinders)
    for k in range(count):  # a governor that settles in about ten cycles
        excess = (energy - target_energy[k]) / cylinders
        brake += 0.06 * excess / cylinders
        work[k] -= (brake + 0.4 * excess) / step
        energy += work[k].sum()
    phase = ripple[0] * np.arange(work.size) * 4 * np.pi / STEPS + 2.4 * seed
    work -= ripple[1] * load.mean() * added.sum() / step * np.cos(phase).reshape(work.shape)
    piston_gain = CRANK_M * np.gradient(STROKE, ANGLE)
    pistons = sum(np.roll(PISTON_KG * piston_gain**2, k * step) for k in range(cylinders))
    inertia = inertia_kg_m2 + np.tile(pistons - pistons.mean(), cycles)
    speed = np.sqrt(2 * (target_energy[0] + np.cumsum(work)) / inertia)
    angle = np.arange(speed.size) * 4 * np.pi / STEPS
    time_s = np.cumsum(4 * np.pi / STEPS / speed)

    teeth = np.radians(parse_tooth_angles_deg(wheel))
    error_deg = runout_deg * np.sin(teeth + rng.uniform(0, 7)) + rng.normal(
        0, tooth_deg, teeth.size
    )
    revolutions_rad = 2 * np.pi * np.arange(2 * cycles)[:, None]
    crank = (revolutions_rad + teeth + np.radians(error_deg - TDC_DEG)).ravel()
    crank += rng.normal(0, np.radians(jitter_deg), crank.size)
    cam = 2 * revolutions_rad.ravel() + np.radians(CAM_DEG)
    first, last = 4 * np.pi, angle[-1] - 2 * np.pi  # the ends lack their neighbours' work
    tdc_s = np.append(time_s[::step], time_s[-1])
    spans = [
        FaultSpan(Fault("misfire", order[k % cylinders]), tdc_s[k], tdc_s[k + 1])
        for k in np.flatnonzero(dead)
        if first < angle[k * step] < last - np.pi
    ]
    channels = {
        name: Edges(np.interp(angles[(angles > first) & (angles < last)], angle, time_s))
        for name, angles in {"crank": crank, "cam": cam}.items()
    }
    nameplate = Nameplate(
        channel="crank",
        cam="cam",
        wheel=wheel,
        firing_order=order,
        tdc_deg=TDC_DEG,
        cam_deg=CAM_DEG,
    )
    return Recording(channels, nameplate, truth=Truth(spans=tuple(spans)))
