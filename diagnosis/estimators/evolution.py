"""Differential evolution (rand/1/bin), vectorised over each generation."""

from collections.abc import Callable

import numpy as np

from evrig_core.arrays import Float64Array


def run_differential_evolution(
    compute_losses: Callable[[Float64Array], Float64Array],
    population: Float64Array,
    bounds: Float64Array,
    rng: np.random.RandomState,
    generation_count: int = 50,
    mutation: float = 0.5,
    crossover: float = 0.2,
) -> tuple[Float64Array, float, int]:
    """Minimise a non-negative loss, stopping early when it reaches 0.

    Parameters
    ----------
    compute_losses : callable
        Maps candidates × parameters to one loss per candidate.
    population : ndarray, candidates × parameters
        Initial candidates. Updated in place.
    bounds : ndarray, 2 × parameters
        Lower and upper bounds.
    rng : RandomState
    generation_count : int
    mutation, crossover : float
        Differential weight, and crossover probability.

    Returns
    -------
    tuple
        The best candidate, its loss, and the number of candidates evaluated.
    """
    size, parameter_count = population.shape
    losses, evaluation_count, rows = compute_losses(population), size, np.arange(size)
    for _ in range(generation_count):
        if losses.min() <= 0:
            break
        donors = rng.random_sample((size, size - 1)).argpartition((0, 1, 2))[:, :3]
        base, first, second = population[(donors + (donors >= rows[:, None])).T]
        mutants = (base + mutation * (first - second)).clip(*bounds)
        is_crossed = rng.random_sample(population.shape) < crossover
        is_crossed[rows, rng.randint(parameter_count, size=size)] = True
        trials = np.where(is_crossed, mutants, population)
        trial_losses = compute_losses(trials)
        accepted = trial_losses <= losses
        population[accepted], losses[accepted] = trials[accepted], trial_losses[accepted]
        evaluation_count += size
    return population[losses.argmin()], float(losses.min()), evaluation_count
