"""The Muon optimizer (Jordan et al., 2024): momentum with orthogonalized matrix updates."""

import math
from collections.abc import Sequence

import numpy as np

from qloom._utils.typing import Array
from qloom.models.training.optimizers import apply_adam

_MOMENTUM = 0.9
# An orthogonal update has entries of about 1 / sqrt(fan-in), where Adam's are about 1.
_LR_SCALE = 4.0
# The layers after the last matrix set the angles. At the base rate they converge last by far.
_OUTPUT_LR_SCALE = 6.0
# A Newton-Schulz step: an odd quintic that lifts singular values in (0, 1] toward 1.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_N_ITERATIONS = 3


class Muon:
    """An `Optimizer` that applies Muon to some matrices of a flat array, and Adam to the rest.

    Args:
        matrices: The offset and the shape of each matrix, in order of offset.
    """

    def __init__(self, matrices: Sequence[tuple[int, tuple[int, ...]]]) -> None:
        self._matrices = matrices

    def __call__(
        self, values: Array, gradient: Array, moments: Array, lr: float, step: int
    ) -> None:
        def get_segment(start: int, stop: int) -> tuple[Array, Array, Array]:
            # Each segment's two moments are adjacent, because Adam needs a contiguous array.
            pair = moments.reshape(-1)[2 * start : 2 * stop].reshape(2, -1)
            return values[start:stop], gradient[start:stop], pair

        end = 0
        for offset, (n_rows, n_columns) in self._matrices:
            apply_adam(*get_segment(end, offset), lr, step)
            end = offset + n_rows * n_columns
            weight, grad, (velocity, direction) = get_segment(offset, end)
            velocity *= _MOMENTUM
            velocity += grad
            # Nesterov's direction, up to a scale that `orthogonalize` removes.
            np.multiply(velocity, _MOMENTUM, out=direction)
            direction += grad
            step_size = lr * _LR_SCALE * math.sqrt(max(n_rows / n_columns, 1))
            weight -= orthogonalize(direction.reshape(n_rows, n_columns), step_size).ravel()
        apply_adam(*get_segment(end, len(values)), lr * _OUTPUT_LR_SCALE, step)


def orthogonalize(matrix: Array, scale: float = 1.0) -> Array:
    """Return `matrix` with the same singular vectors, and large singular values near `scale`."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.T, scale).T
    # Iterating on the Gram matrix needs only two products with the wide matrix.
    gram = matrix @ matrix.T
    norm = np.linalg.norm(gram) + 1e-30
    gram /= norm
    product = None
    for iteration in range(1, _N_ITERATIONS + 1):
        factor = _CUBIC * gram + _QUINTIC * (gram @ gram)
        factor.flat[:: len(gram) + 1] += _LINEAR
        product = factor if product is None else factor @ product
        if iteration < _N_ITERATIONS:
            gram = factor @ gram @ factor
    return np.asarray((scale / np.sqrt(norm) * product) @ matrix)
