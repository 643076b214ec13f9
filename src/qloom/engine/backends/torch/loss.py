"""`qloom.engine.loss.Loss` on tensors, without atomic sums, whose order is nondeterministic."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from qloom._utils.typing import Array
from qloom.engine.backends.torch.states import DeviceConstantCache
from qloom.engine.loss import PROBABILITY_FLOOR


def compute_cross_entropy(
    outcomes: Tensor, classes: Array, constants: DeviceConstantCache, *targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the loss and its gradient in `outcomes`. `targets` are labels, weights and beta."""
    labels, weights, beta = targets[0][:, None], targets[1][:, None], targets[2]
    key, is_identity = classes.tobytes(), np.array_equal(classes, np.arange(len(classes)))
    probabilities = outcomes
    if not is_identity:
        # Padding makes column -1 zero.
        members = constants.get(("members", key), lambda: _list_class_outcomes(classes))
        probabilities = pad(outcomes, (0, 1))[:, members].sum(2)
    floored = probabilities.clamp(min=PROBABILITY_FLOOR)
    log_softmax = torch.xlogy(beta, floored).log_softmax(1)
    one_hot = labels == constants.get(("labels", key), lambda: np.arange(floored.shape[1]))
    weighted = one_hot * weights
    grads = weighted.addcmul(log_softmax.exp(), weights, value=-1)
    grads = grads * (probabilities > PROBABILITY_FLOOR) * -beta / floored
    if not is_identity:
        grads = pad(grads, (0, 1))[:, constants.get(("classes", key), lambda: classes)]
    return -(log_softmax * weighted).sum(), grads


def _list_class_outcomes(classes: Array) -> Array:
    """Return a row of outcomes for each class, padded with -1."""
    used = np.flatnonzero(classes >= 0)
    sizes = np.bincount(classes[used])
    members = np.full((len(sizes), sizes.max()), -1)
    members[np.arange(sizes.max()) < sizes[:, None]] = used[classes[used].argsort(kind="stable")]
    return members
