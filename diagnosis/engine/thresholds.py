"""The settable thresholds of the misfire diagnosis."""

import math
from dataclasses import dataclass
from numbers import Real

from evrig_core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class MisfireThresholds:
    """The criteria of the misfire diagnosis.

    Deficits and variations are fractions of a healthy firing's work. A default marked "tuned" was
    chosen on simulated engines; no real recording of a misfire was available.

    Parameters
    ----------
    min_rpm : float
        Firings below this speed [rpm] are not evaluated, because compression dominates them.
    min_deficit : float
        A firing is flagged from this work deficit. Tuned.
    min_sigmas : float
        It must also exceed this multiple of the cycle-to-cycle variation. Six standard deviations
        give under one false flag in 10⁸ firings of Gaussian variation.
    fault_deficit : float
        Median deficit of the flagged firings from which they are a fault, not weak combustion.
        Tuned.
    max_imbalance : float
        Median deficit of one cylinder, relative to the strongest, above which it is weak. A
        simulated cylinder that burns 80 % of its charge exceeds it, and a few healthy ones do.
    max_variation : float
        Cycle-to-cycle variation (rms) above which a misfire could be missed. Combustion is
        conventionally called unstable from 0.1.
    min_variation : float
        Variation (rms) that is evidence of combustion. Simulated engines have about 0.01 when
        fired, and 0.001 when motored.
    min_interruption_deficit : float
        Abrupt fall of work and firing pulses, in all cylinders, that is an interruption. Tuned.
    max_burst_cycles, min_burst_count : int
        Without a fuel command, interruptions are misfires, not fuel cuts, if each lasts at most
        this many cycles and this many occur in one analysis window.
    min_combustion_ratio : float
        Indicated work, relative to that expected from the manifold pressure, below which a firing
        has no combustion. It lies between motoring (0) and firing (1), with a margin for the
        unknown efficiency.
    load_ratio : float
        A ripple is a load disturbance if it exceeds by this factor what its sidebands around the
        firing order imply. The ratio is about 1 for combustion. Tuned.
    pair_log_odds, runout_log_odds : float
        A ripple at order 1 is a misfire of two opposite cylinders from `pair_log_odds` [nats] in
        favour of that, and runout from `runout_log_odds` against it. Tuned.
    repeat_revolutions : int
        Two misfires within this many revolutions are a fault, as in on-board diagnostics.
    max_isolated_fraction : float
        Tolerated fraction of firings that are isolated misfires.
    min_cylinder_fraction : float
        A cylinder is reported from this fraction of the worst cylinder's misfire count.
    max_ambiguous_fraction : float
        Tolerated fraction of firings in which a misfire could have been missed.
    max_dropout_fraction : float
        Tolerated fraction of lost signal, in a record of at least `min_dropout_revolutions`.
    min_dropout_revolutions : int

    Raises
    ------
    InputError
        If a value is not a finite number of at least 0.
    """

    min_rpm: float = 500.0
    min_deficit: float = 0.3
    min_sigmas: float = 6.0
    fault_deficit: float = 0.45
    max_imbalance: float = 0.09
    max_variation: float = 0.11
    min_variation: float = 0.003
    min_interruption_deficit: float = 0.4
    max_burst_cycles: int = 5
    min_burst_count: int = 3
    min_combustion_ratio: float = 0.4
    load_ratio: float = 4.0
    pair_log_odds: float = 3.0
    runout_log_odds: float = 2.5
    repeat_revolutions: int = 200
    max_isolated_fraction: float = 0.001
    min_cylinder_fraction: float = 0.1
    max_ambiguous_fraction: float = 0.02
    max_dropout_fraction: float = 0.01
    min_dropout_revolutions: int = 1000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise InputError(f"{name} must be a finite number of at least 0, got {value!r}")
