"""CP decomposition of each tensor in a stack, and inner products of the decomposed tensors."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike
lazy from tensorly.decomposition import parafac

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError

MAX_ITERATIONS = 100
TOLERANCE = 1e-9  # relative change of a term's weight at convergence
KERNEL_CHUNK_SIZE = 1 << 21  # term products in memory at once


@dataclass(frozen=True, slots=True, eq=False)
class Factors:
    """The CP factors of n tensors. Indexing selects tensors.

    Attributes
    ----------
    values : ndarray, n × rank × (I + J + K)
        The three vectors of each term, concatenated. The last is scaled by the term's weight.
    shape : tuple of int
        (I, J, K).
    """

    values: Float64Array
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Factors:
        return Factors(self.values[rows], self.shape)

    @property
    def modes(self) -> list[Float64Array]:
        """The factor arrays: n × rank × I, n × rank × J and n × rank × K."""
        return np.split(self.values, np.cumsum(self.shape[:-1]), axis=2)

    def tensors(self) -> Float64Array:
        """Reconstruct the tensors.

        Returns
        -------
        ndarray, n × I × J × K
        """
        return np.asarray(np.einsum("nri,nrj,nrk->nijk", *self.modes))


def cp_kernel(left: Factors, right: Factors) -> Float64Array:
    """Compute inner products of decomposed tensors without reconstructing them.

    Parameters
    ----------
    left, right : Factors
        Factors of n and of m tensors of the same shape.

    Returns
    -------
    ndarray, n × m
    """
    kernel = np.empty((len(left), len(right)))
    product_count = left.values.shape[1] * right.values.shape[1] * len(right)
    row_count, right_modes = max(1, KERNEL_CHUNK_SIZE // max(product_count, 1)), right.modes
    for start in range(0, len(left), row_count):
        pairs = zip(left[start : start + row_count].modes, right_modes, strict=True)
        a, b, c = (np.tensordot(first, second, axes=(2, 2)) for first, second in pairs)
        kernel[start : start + row_count] = (a * b * c).sum(axis=(1, 3))
    return kernel


def cp_decompose(tensors: ArrayLike, rank: int = 1) -> Factors:
    """Compute the CP decomposition of each tensor in a stack.

    Parameters
    ----------
    tensors : array_like, n × I × J × K
        A stack of matrices or vectors is treated as tensors whose other modes have length 1.
    rank : int
        Rank 1 uses power iteration, and higher ranks TensorLy's alternating least squares.

    Returns
    -------
    Factors

    Raises
    ------
    InputError
        If `tensors` has another number of dimensions or is not finite, or `rank` is below 1.

    Examples
    --------
    >>> tensor = np.einsum("i,j,k", [1.0, 2.0], [3.0, 4.0, 5.0], [1.0, -1.0, 2.0])
    >>> np.allclose(cp_decompose([tensor]).tensors(), tensor)
    True
    """
    stack = np.asarray(tensors, dtype=np.float64)
    if not 2 <= stack.ndim <= 4 or 0 in stack.shape[1:]:
        raise InputError(f"tensors must be n × I × J × K, got shape {stack.shape}")
    if rank < 1:
        raise InputError(f"rank must be at least 1, got {rank}")
    shape = (*stack.shape[1:], 1, 1)[:3]
    stack = stack.reshape(len(stack), *shape)
    if rank * max(shape) >= math.prod(shape):
        values = _decompose_exactly(stack, rank)
    elif rank == 1:
        values = _decompose_rank_one(stack)
    else:
        values = np.array([_decompose_by_least_squares(tensor, rank) for tensor in stack])
    if not np.isfinite(values).all():
        raise InputError("tensors contain NaN, infinity or values that overflow when squared")
    return Factors(values.reshape(len(stack), rank, sum(shape)), shape)


def _decompose_exactly(stack: Float64Array, rank: int) -> Float64Array:
    """Return exact factors, with one term per fibre along the longest mode."""
    longest = int(np.argmax(stack.shape[1:]))
    modes = [np.zeros((len(stack), rank, size)) for size in stack.shape[1:]]
    first, second = (mode for axis, mode in enumerate(modes) if axis != longest)
    fibres = np.moveaxis(stack, longest + 1, -1)
    for term, (row, column) in enumerate(np.ndindex(fibres.shape[1:3])):
        first[:, term, row] = second[:, term, column] = 1
        modes[longest][:, term] = fibres[:, row, column]
    return np.concatenate(modes, axis=2)


def _decompose_by_least_squares(tensor: Float64Array, rank: int) -> Float64Array:
    """Return the rank × (I + J + K) factors of one tensor."""
    norm = float(np.linalg.norm(tensor))
    if not 0 < norm < math.inf:
        return np.full((rank, sum(tensor.shape)), norm)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a mode shorter than rank
        # The ridge keeps the normal equations solvable if the tensor's true rank is lower.
        weights, (a, b, c) = parafac(tensor / norm, rank, random_state=0, l2_reg=1e-12)
    return np.concatenate([a, b, c * weights * norm]).T


def _decompose_rank_one(stack: Float64Array) -> Float64Array:
    """Return the n × (I + J + K) factors of the best rank-1 approximations."""
    _, height, width, _ = stack.shape
    if height > width:  # each iteration solves an eigenproblem of the first mode's size
        swapped = _decompose_rank_one(stack.swapaxes(1, 2))
        b, a, c = np.split(swapped, [width, width + height], axis=1)
        return np.hstack([a, b, c])
    factors = np.zeros((len(stack), sum(stack.shape[1:])))
    # Numba compiles separately for writeable arrays, so always pass a read-only view.
    read_only = np.ascontiguousarray(stack).view()
    read_only.flags.writeable = False
    _run_power_iteration(read_only, factors)
    return factors


@njit(cache=True, fastmath={"reassoc", "contract"})
def _run_power_iteration(stack: Float64Array, factors: Float64Array) -> None:
    """Write each tensor's rank-1 vectors a, b and c into its row of `factors`."""
    tensor_count, height, width, depth = stack.shape
    matrix, outer = np.empty((height, width)), np.empty(height * width)
    gram, scaled = np.empty((height, height)), np.empty((height, height))
    for n in range(tensor_count):
        unfolded, row = stack[n].reshape(height * width, depth), factors[n]
        a, b, c = row[:height], row[height : height + width], row[height + width :]
        c[:] = 1.0
        weight, restart_count = 0.0, 0
        for _ in range(MAX_ITERATIONS + depth):
            np.dot(unfolded, c, matrix.reshape(height * width))
            energy = _find_singular_vectors(matrix, gram, scaled, a, b)
            if energy == 0 and restart_count < depth:  # the slices cancel: restart from one slice
                c[:] = 0.0
                c[restart_count] = 1.0
                restart_count += 1
                continue
            if not 0 < energy < np.inf:
                row[:] = energy
                break
            for i in range(height):
                for j in range(width):
                    outer[i * width + j] = a[i] * b[j]
            np.dot(outer, unfolded, c)
            previous_weight, weight = weight, math.sqrt(np.dot(c, c))
            if abs(weight - previous_weight) < TOLERANCE * weight:
                break


@njit(cache=True, fastmath={"reassoc", "contract"})
def _find_singular_vectors(
    matrix: Float64Array, gram: Float64Array, scaled: Float64Array, a: Float64Array, b: Float64Array
) -> float:
    """Set `a` and `b` to the leading singular vectors, and return the squared norm of `matrix`.

    `gram` and `scaled` are work buffers.
    """
    height = len(matrix)
    np.dot(matrix, matrix.T, gram)
    energy = np.trace(gram)
    if not 0 < energy < np.inf:
        return float(energy)
    # Repeated squaring at unit trace converges to the projector on the leading eigenvector.
    trace, pivot = energy, 0
    for _ in range(40):
        for i in range(height):
            for j in range(height):
                scaled[i, j] = gram[i, j] / trace
        np.dot(scaled, scaled, gram)
        trace = np.trace(gram)
        if trace > 1 - 1e-9:
            break
    for i in range(height):
        if gram[i, i] > gram[pivot, pivot]:
            pivot = i
    norm = math.sqrt(np.dot(gram[pivot], gram[pivot]))
    for i in range(height):
        a[i] = gram[pivot, i] / norm
    np.dot(a, matrix, b)
    norm = math.sqrt(np.dot(b, b))
    for j in range(len(b)):
        b[j] /= norm
    return float(energy)
