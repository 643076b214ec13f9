"""Activation functions and their derivatives."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Array


class Activation(NamedTuple):
    """A function, and its derivative given the function's inputs. A ReLU applies in place."""

    apply: Callable[[Array], Array]
    differentiate: Callable[[Array], Array]


def _compute_sigmoid(values: Array) -> Array:
    """Unlike SciPy's `expit`, `exp` is vectorized. The bound keeps it from overflowing."""
    return np.asarray(1 / (1 + np.exp(np.minimum(-values, 80))))


def _differentiate_sigmoid(values: Array) -> Array:
    sigmoid = _compute_sigmoid(values)
    return np.asarray(sigmoid * (1 - sigmoid))


def _differentiate_silu(values: Array) -> Array:
    sigmoid = _compute_sigmoid(values)
    return np.asarray(sigmoid * (1 + values * (1 - sigmoid)))


ACTIVATIONS = {
    "none": Activation(lambda values: values, np.ones_like),
    "relu": Activation(lambda values: np.maximum(values, 0, out=values), lambda values: values > 0),
    "silu": Activation(lambda values: values * _compute_sigmoid(values), _differentiate_silu),
    "sigmoid": Activation(_compute_sigmoid, _differentiate_sigmoid),
    "angle": Activation(
        lambda values: math.pi * _compute_sigmoid(values),
        lambda values: math.pi * _differentiate_sigmoid(values),
    ),
}
