"""Softmax cross-entropy in NumPy."""

import numpy as np

from qloom._utils.typing import Array


def compute_log_softmax(logits: Array) -> Array:
    """Normalize finite logits along axis 1. SciPy's version costs more than a circuit's step."""
    centered = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(centered - np.log(np.exp(centered).sum(axis=1, keepdims=True)))


def compute_cross_entropy(logits: Array, targets: Array) -> Array:
    """Return each sample's loss. `targets` contains class indices or class probabilities."""
    return compute_negative_log_likelihood(compute_log_softmax(logits), targets)


def compute_negative_log_likelihood(log_probabilities: Array, targets: Array) -> Array:
    """Return `compute_cross_entropy` for logits that are already normalized."""
    if targets.ndim == 2:
        return np.asarray(-(targets * log_probabilities).sum(axis=1))
    return np.asarray(-log_probabilities[np.arange(len(targets)), targets])


def differentiate_cross_entropy(
    logits: Array, targets: Array, sample_weight: Array | None
) -> tuple[float, Array]:
    """Return the weighted mean of `compute_cross_entropy`, and its gradient in `logits`."""
    log_posterior = compute_log_softmax(logits)
    weights = normalize_sample_weight(sample_weight, len(targets))
    loss = float(weights @ compute_negative_log_likelihood(log_posterior, targets))
    if targets.ndim == 1:
        targets = targets[:, None] == np.arange(logits.shape[1])
    return loss, (np.exp(log_posterior) - targets) * weights[:, None]


def normalize_sample_weight(sample_weight: Array | None, n_samples: int) -> Array:
    """Return weights that sum to 1, and are uniform if `sample_weight` is None."""
    weights = np.ones(n_samples) if sample_weight is None else sample_weight
    return np.asarray(weights / weights.sum())
