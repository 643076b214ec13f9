"""The derivative-free training stage: COBYLA (Powell, 1994) without constraints.

The rules and constants are those of `scipy.optimize.minimize(method="COBYLA")`, whose own
arithmetic takes longer than a loss evaluation. They evaluate the same points, up to rounding.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from qloom._utils.blas import limit_blas_threads
from qloom._utils.typing import Array
from qloom.errors import InvalidParameterError
from qloom.models.training.objectives import EpochRecord
from qloom.models.training.trainer import Trainer

_INITIAL_RADIUS = 1.0
_FINAL_RADIUS = 1e-4
_CDF_CELLS = 1 << 16


class _StopRequestedError(Exception):
    """Ends a COBYLA run when the trainer is asked to stop."""


def check_evaluation_count(n_evaluations: int, n_weights: int) -> None:
    """Raise InvalidParameterError unless the initial simplex and one step fit in the count."""
    if n_evaluations < n_weights + 2:
        expected = f"at least {n_weights + 2} for COBYLA on {n_weights} weights"
        raise InvalidParameterError("epochs", expected, n_evaluations)


@limit_blas_threads(1)
def run_cobyla(
    trainer: Trainer,
    stage: str,
    evaluate: Callable[[Array, np.random.Generator], EpochRecord],
    initial_weights: Array,
    n_evaluations: int,
) -> Array:
    """Return the weights that minimize `evaluate(weights, rng)["loss"]`.

    Fresh shot noise would collapse the trust region long before a minimum, so every evaluation
    samples its shots with the same random numbers.
    """
    check_evaluation_count(n_evaluations, len(initial_weights))
    if trainer.state.revision == 1:
        # Those losses belong to another sequence of points, so the stage starts again.
        history = trainer.state.history
        history[:] = [record for record in history if record["stage"] != stage]
    # COBYLA is deterministic given its losses, so replaying the recorded ones resumes it.
    losses = [record["loss"] for record in trainer.get_records(stage)]
    rng = FixedSeedGenerator(trainer.create_rng(stage).bit_generator)
    index, best_loss, best_weights = 0, math.inf, initial_weights

    def compute_loss(weights: Array) -> float:
        nonlocal index, best_loss, best_weights
        if trainer.stop_requested:
            raise _StopRequestedError
        if index == len(losses):
            metrics = evaluate(weights, rng)
            trainer.finish_epoch(stage, index, n_evaluations, metrics, {})
            losses.append(metrics["loss"])
        if (loss := float(losses[index])) < best_loss:
            best_loss, best_weights = loss, weights.copy()
        index += 1
        return loss

    with suppress(_StopRequestedError):
        minimize_cobyla(compute_loss, initial_weights, n_evaluations)
    return best_weights


class FixedSeedGenerator(np.random.Generator):
    """Samples every multinomial with the same uniform numbers, as a seeded Qiskit sampler does.

    The counts are then a monotonic function of the cumulative probabilities.
    """

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        self._cumulative_counts: dict[int, Array] = {}

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Array:
        if n not in self._cumulative_counts:
            # The empirical distribution function of n uniform numbers, on a fine grid.
            counts = super().multinomial(n, np.full(_CDF_CELLS, 1 / _CDF_CELLS))
            self._cumulative_counts[n] = np.cumulative_sum(counts, include_initial=True)
        cells = (_CDF_CELLS * pvals.cumsum(axis=-1) + 0.5).astype(np.intp)
        cumulative: Array = self._cumulative_counts[n].take(np.moveaxis(cells, -1, 0), mode="clip")
        return np.moveaxis(np.diff(cumulative, axis=0, prepend=0), 0, -1)


class _Simplex:
    """n + 1 evaluated points, the best of them last, and the linear model through them."""

    def __init__(self, compute_loss: Callable[[Array], float], start: Array) -> None:
        n = len(start)
        self.points, self.losses = np.tile(start, (n + 1, 1)), np.full(n + 1, compute_loss(start))
        for index in range(n):
            self.points[index] = self.points[n]
            self.points[index, index] += _INITIAL_RADIUS
            self.losses[index] = compute_loss(self.points[index])
            if self.losses[index] < self.losses[n]:
                self._swap_with_last(index, self.points, self.losses)
        self.rebuild_basis()

    def rebuild_basis(self) -> None:
        """Compute row i of `basis`, the gradient of barycentric coordinate i, without drift."""
        inverse = np.linalg.inv(self.points[:-1] - self.points[-1]).T
        self.basis = np.vstack([inverse, -inverse.sum(axis=0)])

    def get_gradient(self) -> Array:
        return np.asarray((self.losses - self.losses[-1]) @ self.basis)

    def get_squared_distances(self, point: Array) -> Array:
        offsets = self.points - point
        return np.asarray(np.vecdot(offsets, offsets))

    def get_coordinates(self, point: Array) -> Array:
        """Return the barycentric coordinates of `point`."""
        coordinates: Array = self.basis @ (point - self.points[-1])
        coordinates[-1] += 1
        return coordinates

    def replace_point(self, index: int, point: Array, loss: float) -> None:
        coordinates = self.get_coordinates(point)
        row = self.basis[index] / coordinates[index]
        self.basis -= coordinates[:, None] * row
        self.basis[index], self.points[index], self.losses[index] = row, point, loss
        if self.losses[best := int(self.losses.argmin())] < self.losses[-1]:
            self._swap_with_last(best, self.points, self.losses, self.basis)

    @staticmethod
    def _swap_with_last(index: int, *arrays: Array) -> None:
        for array in arrays:
            array[[index, -1]] = array[[-1, index]]


def minimize_cobyla(compute_loss: Callable[[Array], float], start: Array, budget: int) -> Array:
    """Return the best point of at most `budget` evaluations, which must exceed len(start) + 1."""
    simplex = _Simplex(compute_loss, np.asarray(start, np.float64))
    budget -= len(start) + 1
    # `radius` bounds a step. `resolution`, its lower bound, shrinks when no step succeeds.
    radius = resolution = _INITIAL_RADIUS
    while budget:
        best, gradient = simplex.points[-1], simplex.get_gradient()
        is_compact = simplex.get_squared_distances(best).max() <= 4 * radius**2
        slope, step_size, improvement = math.sqrt(gradient @ gradient), radius, 0.0
        if slope:
            point = best - radius / slope * gradient
            loss, budget = compute_loss(point), budget - 1
            improvement = simplex.losses[-1] - loss
            ratio = improvement / (radius * slope)
            radius *= 0.5 if ratio <= 0.1 else 1 if ratio <= 0.7 else 2
            radius = resolution if radius <= 1.5 * resolution else radius
            # Drop the point that is farthest and whose removal keeps the most volume.
            distances = simplex.get_squared_distances(point if improvement > 0 else best)
            scores = np.maximum(1, distances / max(resolution, radius / 10) ** 2)
            scores *= np.abs(simplex.get_coordinates(point))
            simplex.replace_point(
                int(scores[: None if improvement > 0 else -1].argmax()), point, loss
            )
        else:
            radius = step_size = resolution
        if improvement > 0 or not budget:
            continue
        distances = simplex.get_squared_distances(simplex.points[-1])
        if not is_compact and distances.max() > 4 * radius**2:
            # Geometry step: move the farthest point close, along the normal of its opposite face.
            index = int(distances.argmax())
            step = simplex.basis[index] * (radius / 2 / np.linalg.norm(simplex.basis[index]))
            point = simplex.points[-1] + (-step if step @ simplex.get_gradient() > 0 else step)
            simplex.replace_point(index, point, compute_loss(point))
            budget -= 1
        elif is_compact and step_size <= resolution:
            if (excess := resolution / _FINAL_RADIUS) <= 1:
                break
            reduced = _FINAL_RADIUS * (
                excess / 10 if excess > 250 else excess**0.5 if excess > 16 else 1
            )
            radius, resolution = max(resolution / 2, reduced), reduced
            simplex.rebuild_basis()
    return np.array(simplex.points[-1])
