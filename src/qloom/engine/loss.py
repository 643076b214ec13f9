"""The definition of the classification loss."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

DISCARD = -1
# Class probabilities are clipped to this minimum, so that the loss and its gradient stay finite.
PROBABILITY_FLOOR = 1e-24


class Loss(NamedTuple):
    """The cross-entropy of softmax(beta * log class probability), summed with weights.

    Sample i has the weight `scale * sample_weights[i]`, or `scale` if `sample_weights` is empty.
    `classes` maps each outcome to its class, or to `DISCARD`.
    """

    labels: NDArray[np.int64]
    sample_weights: NDArray[np.float64]
    classes: NDArray[np.int64]
    n_classes: int
    beta: float
    scale: float


def slice_objective(objective: Loss | NDArray[Any], rows: slice) -> Loss | NDArray[Any]:
    """Return the part of a loss or a cotangent that belongs to the samples in `rows`."""
    if not isinstance(objective, Loss):
        return objective[rows]
    labels, sample_weights = objective.labels[rows], objective.sample_weights[rows]
    return objective._replace(labels=labels, sample_weights=sample_weights)
