"""Optimizer steps on flat NumPy arrays, and learning rate schedules."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from qloom._utils.typing import Array
from qloom.engine.backends.cpu.jit import compile_cached

# Updates in place, given (values, gradient, moments, learning rate, step).
type Optimizer = Callable[[Array, Array, Array, float, int], None]

_MOMENTUM = 0.9
_SQUARE_MOMENTUM = 0.999
_EPSILON = 1e-8
_FLUSH_THRESHOLD = 1e-30
_WARMUP_FRACTION = 0.15


def apply_adam(values: Array, gradient: Array, moments: Array, lr: float, step: int) -> None:
    """Update `values` and `moments`, of shape (2, n), in place. `step` counts from 1."""
    correction = math.sqrt(1 - _SQUARE_MOMENTUM**step)
    step_size = lr * correction / (1 - _MOMENTUM**step)
    gradient = np.ascontiguousarray(gradient, values.dtype)
    _compile_adam(values.dtype)(values, gradient, moments, step_size, _EPSILON * correction)


def _run_adam_kernel(values: Any, gradient: Any, moments: Any, step_size: Any, eps: Any) -> None:
    """Make one pass over memory, where NumPy would make twelve."""
    real, means, squares = values.dtype.type, moments[0], moments[1]
    for i in range(len(values)):
        grad = gradient[i]
        mean = means[i] + (grad - means[i]) * real(1 - _MOMENTUM)
        square = squares[i] + (grad * grad - squares[i]) * real(1 - _SQUARE_MOMENTUM)
        # With a zero gradient the mean would decay into subnormal numbers, which are slow.
        means[i], squares[i] = mean if abs(mean) > real(_FLUSH_THRESHOLD) else real(0), square
        values[i] -= mean / (np.sqrt(square) + eps) * step_size


@cache
def _compile_adam(dtype: np.dtype[Any]) -> Callable[..., None]:
    real = numba.from_dtype(dtype)
    signature = numba.none(real[::1], real[::1], real[:, ::1], real, real)
    return compile_cached(_run_adam_kernel, signature)


def apply_nesterov(values: Array, gradient: Array, moments: Array, lr: float, step: int) -> None:
    """Update `values` and the velocity, `moments[0]`, in place."""
    velocity = moments[0]
    velocity *= _MOMENTUM
    velocity += gradient
    values -= lr * (gradient + _MOMENTUM * velocity)


OPTIMIZERS = {"adam": apply_adam, "nesterov": apply_nesterov}
# Each maps the completed fraction t of the steps to a fraction of the peak learning rate.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda t: 1.0,
    "cosine": lambda t: (1 + math.cos(math.pi * t)) / 2,
    "one-cycle": lambda t: min(t / _WARMUP_FRACTION, (1 - t) / (1 - _WARMUP_FRACTION)),
}
