"""The life of a bearing: random spall onset, stochastic growth, and snapshots until failure."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from evrig_core.arrays import Float64Array
from evrig_core.config import Settings
from evrig_core.errors import InputError
from simulator.parameters import define_field

WEIBULL_SHAPE = 1.5  # of the onset, as in ISO 281
GROWTH_EXPONENT = 1.5  # of both width and load: a Paris exponent of 3 on a line contact
# In fractions of the nominal growth period. These are plausible values, not measured ones.
GROWTH_STEP, RATE_CORRELATION, DAMAGE_DECAY, DAMAGE_EVENT_INTERVAL = 0.002, 0.07, 0.08, 0.15
MIN_DAMAGE, MAX_DAMAGE = 0.4, 4.0
MAX_SNAPSHOT_COUNT = 100_000
TIME_RESOLUTION_S = 1e-3  # of `elapsed_s`; two snapshots must not round to one time


class Life(Settings):
    """The `[life]` table of a scenario. The defaults describe an accelerated test."""

    kind: Literal["outer", "inner", "ball"] | None = Field(
        None, description="The part that fails; random if omitted"
    )
    rating_n: float | None = define_field(
        None, 0.1, 1e9, "Dynamic load rating C; twice the preset's load if omitted"
    )
    growth_revolutions: float = define_field(
        7.28e6, 1, 1e12, "Median from onset to failure, at the preset's load"
    )
    growth_scatter: float = define_field(0.4, 0, 1, "Rms of ln(growth rate) between specimens")
    growth_noise: float = define_field(0.3, 0, 1, "Rms of ln(growth rate) within a life")
    interval_s: float | None = define_field(
        None, 1e-3, 1e12, "Between snapshots; 1 % of the median life if omitted"
    )
    stop_s: float | None = define_field(
        None, 1e-3, 1e15, "End of the test; 1.6 median lives if omitted"
    )


class Snapshot(NamedTuple):
    """The state of a bearing at one time of its life.

    Parameters
    ----------
    elapsed_s, remaining_life_s : float
        Running time since the start, and until the failure [s].
    censored : int
        1 if the test ends before this bearing fails, otherwise 0.
    faults : tuple of dict
        The spall to inject; empty before the onset.
    """

    elapsed_s: float
    remaining_life_s: float
    censored: int
    faults: tuple[dict[str, Any], ...]


def plan_snapshots(
    life: Life,
    rng: np.random.Generator,
    rating_life_s: float,
    growth_s: float,
    width_ranges_mm: dict[str, tuple[float, float]],
) -> list[Snapshot]:
    """Draw one life, and return its snapshots. The last one is at the failure or at `stop_s`.

    `rating_life_s` is L10, and `growth_s` the median time from onset to failure. `width_ranges_mm`
    has the spall width at onset and at failure, by fault kind.
    """
    onset_s = rating_life_s * (rng.exponential() / -math.log(0.9)) ** (1 / WEIBULL_SHAPE)
    median_s = rating_life_s * (math.log(0.5) / math.log(0.9)) ** (1 / WEIBULL_SHAPE) + growth_s
    random_kind = str(rng.choice(list(width_ranges_mm)))
    kind = life.kind or random_kind
    growth_s *= math.exp(life.growth_scatter * np.clip(rng.standard_normal(), -3, 3))
    progress, damages = _draw_growth(rng, life.growth_noise)
    times_s = onset_s + growth_s * GROWTH_STEP * np.arange(progress.size)
    failure_s = float(np.interp(1, progress, times_s))
    end_s = min(failure_s, life.stop_s or 1.6 * median_s)
    if end_s / (interval_s := life.interval_s or median_s / 100) > MAX_SNAPSHOT_COUNT:
        raise InputError(
            f"interval_s: {interval_s:g} gives over {MAX_SNAPSHOT_COUNT:,} snapshots in a life of "
            f"{end_s:.3g} s"
        )
    snapshots = []
    for time_s in [*np.arange(0, end_s - TIME_RESOLUTION_S, interval_s).tolist(), end_s]:
        # With ds/dN = K s^n, the power s^(1 - n) is linear in the integrated rate.
        powers = np.power(width_ranges_mm[kind], 1 - GROWTH_EXPONENT)
        power = np.interp(np.interp(time_s, times_s, progress), [0, 1], powers)
        width_mm = float(f"{power ** (1 / (1 - GROWTH_EXPONENT)):.5g}")
        damage = round(float(np.interp(time_s, times_s, damages)), 3)
        faults = ({"kind": kind, "width_mm": width_mm, "damage": damage},) * (time_s >= onset_s)
        remaining_s = round(failure_s - time_s, 3)
        snapshots.append(Snapshot(round(time_s, 3), remaining_s, int(end_s < failure_s), faults))
    return snapshots


def _draw_growth(rng: np.random.Generator, noise: float) -> Float64Array:
    """Return the integrated growth rate, from 0 to past 1, and the damage factor at each step.

    ln(rate) is an Ornstein-Uhlenbeck process. The damage jumps when material breaks out, and
    decays as the elements roll the debris and the edge flat.
    """
    decay = math.exp(-GROWTH_STEP / RATE_CORRELATION)
    log_rate, progress, excess = rng.standard_normal(), 0.0, 1 - MIN_DAMAGE
    rows = [(progress, 1.0)]
    while progress < 1:
        progress += GROWTH_STEP * math.exp(noise * log_rate - noise**2 / 2)
        log_rate = decay * log_rate + math.sqrt(1 - decay**2) * rng.standard_normal()
        excess *= math.exp(-GROWTH_STEP / DAMAGE_DECAY)
        excess += rng.exponential() * (rng.random() < GROWTH_STEP / DAMAGE_EVENT_INTERVAL)
        rows.append((progress, min(MIN_DAMAGE + excess, MAX_DAMAGE)))
    return np.transpose(rows)
