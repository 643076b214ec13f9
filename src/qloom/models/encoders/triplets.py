"""Triplet losses and their gradients. They differ in how they mine the triplets of a batch."""

from collections.abc import Callable

import numpy as np

from qloom._utils.typing import Array

# Maps (embeddings, labels, margin, rng) to the loss and its gradient at the embeddings.
type TripletFunction = Callable[[Array, Array, float, np.random.Generator], tuple[float, Array]]

_MIN_DISTANCE = 1e-3


def compute_batch_hard_loss(
    embeddings: Array, labels: Array, margin: float, rng: np.random.Generator
) -> tuple[float, Array]:
    """Return the mean of max(0, |a - p|^2 - |a - n|^2 + margin), and its gradient.

    Each anchor a is paired with its hardest positive p and negative n in the batch.
    An anchor that is alone in its class is its own positive. A batch of one class has loss 0.
    """
    squared, same_class = _compute_squared_distances(embeddings), labels[:, None] == labels
    anchors = np.flatnonzero(~same_class.all(axis=1))
    positives = np.where(same_class, squared, -np.inf).argmax(axis=1)[anchors]
    negatives = np.where(same_class, np.inf, squared).argmin(axis=1)[anchors]
    return _average_hinges(embeddings, (anchors, positives, negatives), squared, 2.0, margin)


def compute_all_pairs_loss(
    embeddings: Array, labels: Array, margin: float, rng: np.random.Generator
) -> tuple[float, Array]:
    """Return the mean of max(0, |a - p| - |a - n| + margin) over `sample_triplets`."""
    distances = np.sqrt(np.maximum(_compute_squared_distances(embeddings), _MIN_DISTANCE**2))
    triplets = sample_triplets(labels, rng)
    return _average_hinges(embeddings, triplets, distances, 1 / distances, margin)


def sample_triplets(labels: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Return the indices of every same-class pair, and of a random negative for each pair."""
    classes, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    indices, n_negatives = np.arange(len(labels)), len(labels) - counts
    is_pair = (labels[:, None] == labels) & (indices[:, None] < indices) & (len(classes) > 1)
    anchors, positives = np.divmod(np.flatnonzero(is_pair), len(labels))
    negatives_first, rows = (classes[:, None] == labels).argsort(kind="stable"), codes[anchors]
    return anchors, positives, negatives_first[rows, rng.integers(n_negatives[rows])]


def _compute_squared_distances(embeddings: Array) -> Array:
    gram = embeddings @ embeddings.T
    return np.asarray(gram.diagonal() + gram.diagonal()[:, None] - 2 * gram)


def _average_hinges(
    embeddings: Array,
    triplets: tuple[Array, Array, Array],
    distances: Array,
    slopes: Array | float,
    margin: float,
) -> tuple[float, Array]:
    """The gradient of the distance from x to y, with respect to x, is `slopes` times x - y."""
    (anchors, positives, negatives), n = triplets, len(embeddings)
    pairs = n * anchors + np.array([positives, negatives])
    hinges = np.maximum(np.subtract(*distances.take(pairs)) + margin, 0)
    pulls, pushes = (np.bincount(active, minlength=n * n) for active in pairs[:, hinges > 0])
    factors = (pulls - pushes).reshape(n, n).astype(embeddings.dtype) * slopes
    gradient = (factors.sum(axis=0) + factors.sum(axis=1))[:, None] * embeddings
    gradient -= factors @ embeddings + factors.T @ embeddings
    n_triplets = max(len(anchors), 1)
    return float(hinges.sum()) / n_triplets, gradient / n_triplets
