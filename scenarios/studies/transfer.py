"""Simulation-to-real transfer: a bearing model trained from a nameplate alone."""

import math
from dataclasses import replace
from itertools import product
from typing import cast

import numpy as np

from diagnosis.features.orders import DEFECTS
from diagnosis.models.model import UNREACHABLE_CONFIDENCE, Model
from evrig_core.config import validate_config
from evrig_core.errors import InputError
from recordings import Bearing, Nameplate, Recording, Sampled
from recordings.faults import HEALTHY
from scenarios.training import examples, fit
from simulator import Wheel

METHOD = "order-logistic"
MAX_NOISE_RATIO = 0.5  # noise from the rest of the machine, relative to the simulated RMS
NOMINAL_ELEMENT_MM = 8.0  # fault orders do not determine a bearing's size
MAX_RATE_HZ = 25_600.0  # the features do not depend on the rate, but the simulation's cost does


def infer_geometry(nameplate: Nameplate) -> Bearing:
    """Return the nameplate's geometry, or one that has its fault orders.

    BPFO + BPFI is the number of elements, their difference gives the diameter ratio, and BSF then
    gives the contact angle.

    >>> bearing = infer_geometry(Nameplate(orders={"bpfo": 3.585, "bpfi": 5.415}))
    >>> bearing.elements, round(bearing.element_mm / bearing.pitch_mm, 3)
    (9, 0.203)
    """
    orders = nameplate.orders
    if nameplate.bearing and not orders:
        return nameplate.bearing
    if not (orders and orders.bpfo and orders.bpfi and orders.bpfi > orders.bpfo):
        raise InputError("simulating a bearing needs its geometry, or bpfo and a larger bpfi")
    ratio = (orders.bpfi - orders.bpfo) / (orders.bpfi + orders.bpfo)
    cosine = min(2 * orders.bsf * ratio / (1 - ratio**2), 1) if orders.bsf else 1
    geometry = {
        "elements": round(orders.bpfo + orders.bpfi),
        "element_mm": NOMINAL_ELEMENT_MM,
        "pitch_mm": NOMINAL_ELEMENT_MM * cosine / ratio,
        "contact_deg": math.degrees(math.acos(cosine)),
    }
    return validate_config(Bearing, geometry, "no bearing has these orders")


def train_from_nameplate(
    nameplate: Nameplate, *, rate_hz: float, seconds: float = 4.0, units: int = 10, seed: int = 0
) -> Model:
    """Train an `order-logistic` model on simulations of the bearing that `nameplate` describes.

    The resonance, the defect width, the slip, the background noise and the error of the stated
    speed are drawn at random for each run.

    The model names a defect or is `undecided`, and never reports `no-fault-found`: unlike the
    simulated defects, some real ones leave no lines, so their absence is no evidence of health.

    Parameters
    ----------
    nameplate : Nameplate
        Must set `rpm`, and `bearing` or `orders` with `bpfo` and `bpfi`.
    rate_hz : float
        Sample rate of the recordings to diagnose [Hz].
    seconds : float
        Duration of each run [s].
    units : int
        Number of specimens, at least 2. Each runs healthy and with each defect.
    seed : int

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the nameplate lacks the speed or a consistent geometry, or `units` is below 2.
    """
    if not (rpm := nameplate.rpm):
        raise InputError("simulating a bearing needs its speed; specify rpm in the nameplate")
    if units < 2:
        raise InputError(f"units must be 2 or more, got {units}")
    bearing, rate_hz, examples_list = infer_geometry(nameplate), min(rate_hz, MAX_RATE_HZ), []
    stated = Nameplate(
        **nameplate.model_dump(include={"bearing", "orders", "rotating_ring", "rpm"})
    )
    for unit, (run, label) in product(range(units), enumerate((HEALTHY, *DEFECTS))):
        rng = np.random.default_rng([seed, unit, run])
        parameters = {
            "preset": "bench",
            "bearing": bearing,
            "rotating_ring": nameplate.rotating_ring,
            "rate_hz": rate_hz,
            "rpm": rpm * rng.uniform(0.97, 1.03),
            "resonance_hz": rng.uniform(0.15, 0.35) * rate_hz,
            "slip": rng.uniform(0, 0.01),
        }
        wheel = Wheel(parameters, seed=seed, unit=unit, run=run, channels=["vibration"])
        if label != HEALTHY:
            wheel.inject({"kind": label, "width_mm": bearing.element_mm * rng.uniform(0.04, 0.12)})
        channel = cast(Sampled, wheel.read(seconds)["vibration"])
        noise_rms = rng.uniform(0, MAX_NOISE_RATIO) * channel.values.std()
        values = channel.values + noise_rms * rng.standard_normal(len(channel))
        recording = Recording({"vibration": replace(channel, values=values)}, stated)
        examples_list.append(examples(recording, METHOD, label))
    model = fit(
        examples_list, METHOD, groups=np.arange(units).repeat(1 + len(DEFECTS)).tolist(), seed=seed
    )
    scores = {
        name: score.model_copy(
            update={"min_confidence": score.min_confidence | {HEALTHY: UNREACHABLE_CONFIDENCE}}
        )
        for name, score in model.card.held_out.items()
    }
    return replace(model, card=model.card.model_copy(update={"held_out": scores}))
