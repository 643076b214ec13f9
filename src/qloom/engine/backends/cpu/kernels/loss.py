"""The kernel of `qloom.engine.loss.Loss`."""

import math
from typing import Any

import numba

from qloom.engine.backends.cpu.atomics import make_pointer
from qloom.engine.backends.cpu.kernels import Pointer, kernel
from qloom.engine.backends.cpu.simd import advance
from qloom.engine.loss import PROBABILITY_FLOOR


@kernel
def compute_cross_entropy(
    outcomes: Pointer, grads: Pointer, stride: int, size: int, task: Any, sample: int, temp: Pointer
) -> float:
    """Return the weighted loss of one sample, and write its gradient in each outcome to `grads`.

    The `size` outcomes are `stride` apart. `task` is a `Task`, and `temp` has room for
    2 * (n_classes + 1) float64 values.
    """
    n_classes, beta, weight = task.n_classes, task.beta, task.scale
    classes = make_pointer(task.outcome_classes, numba.int64)
    label = make_pointer(task.labels, numba.int64)[sample]
    if task.sample_weights:
        weight *= make_pointer(task.sample_weights, numba.float64)[sample]
    # Entry -1 of these collects the discarded outcomes.
    probabilities, class_grads = advance(temp, 1), advance(temp, n_classes + 2)
    for index in range(-1, n_classes):
        probabilities[index] = 0.0
    for outcome in range(size):
        probabilities[classes[outcome]] += outcomes[outcome * stride]
    maximum = total = 0.0
    for index in range(n_classes):
        probabilities[index] = max(probabilities[index], PROBABILITY_FLOOR)
        maximum = max(maximum, probabilities[index])
    if beta == 1.0:
        for index in range(n_classes):
            total += probabilities[index]
        for index in range(n_classes):
            class_grads[index] = weight / total
        loss = math.log(total / probabilities[label])
    else:
        for index in range(n_classes):
            class_grads[index] = math.exp(beta * math.log(probabilities[index] / maximum))
            total += class_grads[index]
        for index in range(n_classes):
            class_grads[index] *= weight * beta / (total * probabilities[index])
        loss = math.log(total) - beta * math.log(probabilities[label] / maximum)
    class_grads[label] -= weight * beta / probabilities[label]
    for index in range(-1, n_classes):
        if index < 0 or probabilities[index] <= PROBABILITY_FLOOR:
            class_grads[index] = 0.0
    for outcome in range(size):
        grads[outcome * stride] = class_grads[classes[outcome]]
    return float(weight * loss)
