"""Temperature scaling: one factor on the logits that calibrates them and changes no label."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize_scalar

from qloom._utils.typing import Array
from qloom.models.losses import compute_negative_log_likelihood, normalize_sample_weight

# The standard deviation of a normal prior on log(inverse temperature / beta).
_LOG_PRIOR_STD = 0.5


class Calibration(NamedTuple):
    """An inverse temperature, and the regularized loss that it minimizes."""

    inverse_temperature: float
    loss: float


def fit_temperature(
    logits: Array, targets: Array, beta: float | None = None, sample_weight: Array | None = None
) -> Calibration:
    """Fit s in softmax(s * logits) to samples that the logits were not trained on.

    A regularizer keeps s finite when every sample is correct, as is common in a small set.

    Args:
        logits: Class scores, (n_samples, n_classes).
        targets: Class indices, or class probabilities.
        beta: The median of a log-normal prior on s. None adds one randomly labeled pseudo-sample
            instead, for scores of unknown scale.
        sample_weight: The weight of each sample in the loss.
    """
    # Transposed, since NumPy reduces a short last axis slowly.
    centered = np.ascontiguousarray((logits - logits.max(axis=1, keepdims=True)).T, np.float64)
    weights = normalize_sample_weight(sample_weight, len(targets))
    # The cross-entropy is log(sum(exp(s * centered))) + s * the gap to the target's logit.
    target_gap = weights @ compute_negative_log_likelihood(centered.T, targets)
    pseudo_sample_gap = -centered.mean() / len(targets)

    def compute_loss(log_ratio: float) -> float:
        scale = (beta or 1.0) * math.exp(log_ratio)
        loss = float(weights @ np.log(np.exp(scale * centered).sum(axis=0)) + scale * target_gap)
        if beta is None:
            return float(loss + scale * pseudo_sample_gap)
        return len(targets) * loss + (log_ratio / _LOG_PRIOR_STD) ** 2 / 2

    bounds, tolerance = ((-3, 5), 0.02) if beta is None else ((-4, 4), 0.01)
    result = minimize_scalar(compute_loss, bounds=bounds, options={"xatol": tolerance})
    return Calibration((beta or 1.0) * math.exp(result.x), result.fun)
