"""Knowledge distillation, which keeps a network from overfitting a small table.

A few hundred samples leave a network unconstrained between them. Kernel ridge regression, a linear
model and boosted trees generalize better, so an ensemble of them labels synthetic samples for it.
The ensemble is used in training only: neither it nor any sample is stored in the model.
"""

import math
import warnings
from bisect import bisect
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.ensemble import HistGradientBoostingClassifier
lazy from sklearn.linear_model import LogisticRegression

from qloom._utils.blas import get_thread_pools
from qloom._utils.typing import Array
from qloom.data import assign_folds
from qloom.models.encoders.scaling import rank_columns
from qloom.models.losses import compute_cross_entropy
from qloom.models.preprocessing.transforms import map_chunks
from qloom.models.training.batches import Batch
from qloom.models.training.calibration import Calibration, fit_temperature

# Inverse squared kernel widths, as multiples of 1 / (total variance).
_GAMMAS = [0.2, 0.7, 2.4, 8.0]
_RIDGE_PENALTIES = np.geomspace(1e-3, 10, 9)
_LOGISTIC_PENALTIES = (100 / 3, 10 / 3, 1 / 3, 1 / 30)
_N_FOLDS = 5
# The time of kernel ridge regression is cubic in its samples.
_MAX_KERNEL_SAMPLES = 3_000
# With more classes, logistic regression and boosting cost too much. A linear discriminant replaces
# them, with kernels only if its loss exceeds _NEGLIGIBLE_LOSS.
MANY_CLASSES = 32
_NEGLIGIBLE_LOSS = 0.05
_MAX_TREE_FEATURES = 200
_MAX_TREE_LOSS_RATIO = 1.1
_MIN_TREE_WEIGHT_FOR_MASK = 0.7
_N_PERMUTED_SAMPLES = 500
# The total variation distance by which dropping columns may move the mean prediction.
_MAX_MASK_CHANGE = 0.02
_CHUNK_WIDTH = 512
_MIN_RELATIVE_WEIGHT = 0.05
# The noise of a synthetic sample, in nearest-neighbor distances, and its mixup coefficient.
_MAX_NOISE = 1.3
_MAX_MIXUP = 0.4

# Maps inputs to logits.
type _Predictor = Callable[[Array], Array]


class _Member(NamedTuple):
    """A fitted model of the ensemble, and the out-of-fold logits of the training samples."""

    predict: _Predictor
    logits: Array


class Teacher:
    """Replaces samples with synthetic neighbors, whose targets are an ensemble's probabilities.

    Attributes:
        losses: The out-of-fold cross-entropy of each training sample.
        input_mask: Multiplies the synthetic inputs after they are labeled.
    """

    def __init__(self, samples: Batch, rng: np.random.Generator, threads: int = 1) -> None:
        X, y, self._threads = samples.inputs, samples.labels, threads
        groups = np.arange(len(y)) if samples.groups is None else samples.groups
        # Class weights rescale the ensemble's output. Members see the weights within a class.
        weight = np.ones(len(y)) if samples.sample_weight is None else samples.sample_weight
        self._class_weights = np.bincount(y, weight) / np.bincount(y).clip(1) + 1e-12
        samples = Batch(X, y, weight / self._class_weights[y], groups=groups)

        support = rng.permutation(groups.max() + 1)[groups].argsort()[:_MAX_KERNEL_SAMPLES]
        distances = _compute_squared_distances(X[support], X[support])
        variance = max(float(X.var(axis=0).sum()), 1e-6)
        validator = _CrossValidator(samples, assign_folds(y, _N_FOLDS, rng, groups))
        members, gammas = [validator.fit_linear()], _GAMMAS
        self._has_many_classes = len(self._class_weights) > MANY_CLASSES
        if self._has_many_classes:
            is_solved = _calibrate(members[0].logits, samples).loss < _NEGLIGIBLE_LOSS
            gammas = [] if is_solved else _GAMMAS[1:3]
        members += [_fit_kernel_ridge(samples, support, distances, g / variance) for g in gammas]
        n_smooth_members = len(members)
        if not self._has_many_classes:
            members += validator.fit_trees_if_competitive(members)

        scales = [_calibrate(member.logits, samples).inverse_temperature for member in members]
        logits = [scale * member.logits for scale, member in zip(scales, members, strict=True)]
        likelihoods = np.exp([-compute_cross_entropy(each, y) for each in logits])
        weights = _fit_mixture_weights(likelihoods, samples.sample_weight)
        self.losses = -np.log(weights @ likelihoods + 1e-12)
        self._ensemble = [entry for entry in zip(weights, scales, members, strict=True) if entry[0]]
        self._tree_weight = weights[n_smooth_members:].sum()
        self.input_mask = np.ones(X.shape[1], bool)
        # A new sample is about as far from the training samples as they are from each other.
        nearest = np.where(distances > 1e-4 * variance, distances, np.inf).min(axis=1)
        self._noise_std = _MAX_NOISE * math.sqrt(np.median(nearest.clip(0, variance)) / X.shape[1])

    def predict_proba(self, inputs: Array) -> Array:
        def predict_chunk(chunk: Array) -> Array:
            mixture = self._class_weights * sum(
                weight * softmax(scale * member.predict(chunk), axis=1)
                for weight, scale, member in self._ensemble
            )
            return np.asarray(mixture / mixture.sum(axis=1, keepdims=True))

        return map_chunks(predict_chunk, inputs, _CHUNK_WIDTH, self._threads)

    def __call__(self, batch: Batch, rng: np.random.Generator) -> Batch:
        inputs = batch.inputs
        mixup, noise = rng.random((2, len(inputs), 1), np.float32)
        inputs = inputs + _MAX_MIXUP * mixup**2 * (rng.permutation(inputs) - inputs)
        inputs += self._noise_std * noise * rng.standard_normal(inputs.shape, np.float32)
        targets = self.predict_proba(inputs)
        # One angle for each bit cannot express a mixture of classes, so these get hard labels.
        soft_targets = None if self._has_many_classes else targets
        return Batch(inputs * self.input_mask, targets.argmax(axis=1), targets=soft_targets)

    def find_used_columns(self, inputs: Array, rng: np.random.Generator) -> Array:
        """Return a mask without the columns whose joint permutation hardly changes the output."""
        inputs = inputs[rng.integers(len(inputs), size=_N_PERMUTED_SAMPLES)]
        expected, permuted = self.predict_proba(inputs), rng.permutation(inputs)

        def measure_change(is_permuted: Array) -> float:
            actual = self.predict_proba(np.where(is_permuted, permuted, inputs))
            return float(np.abs(actual - expected).sum(axis=1).mean() / 2)

        columns = np.arange(inputs.shape[1])
        # Of the members, only trees ignore columns.
        if self._tree_weight < _MIN_TREE_WEIGHT_FOR_MASK:
            return columns >= 0
        ranks = np.argsort([measure_change(columns == column) for column in columns]).argsort()
        n_unused = bisect(columns[1:], _MAX_MASK_CHANGE, key=lambda n: measure_change(ranks < n))
        return np.asarray(ranks >= n_unused)


def _calibrate(logits: Array, samples: Batch) -> Calibration:
    return fit_temperature(logits, samples.labels, sample_weight=samples.sample_weight)


def _compute_squared_distances(first: Array, second: Array) -> Array:
    distances: Array = (-2 * first) @ second.T
    distances += np.einsum("ij,ij->i", second, second)
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    return distances


def _fit_mixture_weights(likelihoods: Array, sample_weight: Array | None) -> Array:
    """Maximize the mixture's likelihood, given (n_members, n_samples) likelihoods, by EM."""
    weights = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(100):
        weights *= np.average(likelihoods / (weights @ likelihoods + 1e-12), 1, sample_weight)
    weights[weights < _MIN_RELATIVE_WEIGHT * weights.max()] = 0
    return np.asarray(weights / weights.sum())


def _fit_kernel_ridge(samples: Batch, support: Array, distances: Array, gamma: float) -> _Member:
    """Fit Cauchy-kernel ridge regression to the samples at the indices `support`.

    One eigendecomposition gives the exact leave-one-group-out predictions for every penalty.
    """
    support_inputs, labels, sample_weight, _, groups = support_samples = samples.take(support)

    def apply_kernel(squared: Array) -> Array:
        squared += 1 / gamma
        return np.asarray(np.divide(1 / gamma, squared, out=squared))

    root_weight = np.sqrt(np.asarray(sample_weight, np.float32).clip(1e-6))[:, None]
    targets = np.float32(labels[:, None] == np.arange(samples.labels.max() + 1))
    prior = targets.mean(axis=0)
    gram = apply_kernel(distances.copy()) * root_weight * root_weight.T
    values, vectors = eigh(gram, driver="evd", overwrite_a=True)
    projected, squares = vectors.T @ (root_weight * (targets - prior)), np.square(vectors)
    # A group's samples are adjacent. Each block holds the indices of the groups of one size.
    _, starts, sizes = np.unique(np.asarray(groups), return_index=True, return_counts=True)
    blocks = [starts[sizes == size, None] + np.arange(size) for size in set(sizes) - {1}]

    def solve(penalty: float) -> tuple[Array, Array]:
        inverse = 1 / (values.clip(0) + np.float32(penalty))
        coefficients = vectors @ (inverse[:, None] * projected)
        residuals = coefficients / (squares @ inverse)[:, None]
        for block in blocks:
            precision = vectors[block] * inverse @ vectors[block].mT
            residuals[block] = np.linalg.solve(precision, coefficients[block])
        return root_weight * coefficients, targets - residuals / root_weight

    coefficients, support_logits = min(
        map(solve, _RIDGE_PENALTIES),
        key=lambda solution: _calibrate(solution[1], support_samples).loss,
    )

    def predict(inputs: Array) -> Array:
        kernel = apply_kernel(_compute_squared_distances(inputs, support_inputs))
        return np.asarray(kernel @ coefficients + prior)

    logits = map_chunks(predict, samples.inputs, _CHUNK_WIDTH)
    logits[support] = support_logits
    return _Member(predict, logits)


class _CrossValidator:
    """Fits the members that need cross-validation for their out-of-fold logits."""

    def __init__(self, samples: Batch, folds: Array) -> None:
        self._samples, self._folds, y = samples, folds, samples.labels
        # A class within one fold is never held out, so that every fit sees every class.
        self._is_confined = np.bincount(np.unique(y * _N_FOLDS + folds) // _N_FOLDS)[y] == 1

    def fit_linear(self) -> _Member:
        if self._samples.labels.max() >= MANY_CLASSES:
            return self._cross_validate(_fit_discriminant)
        fits = (partial(_fit_logistic, alpha) for alpha in _LOGISTIC_PENALTIES)
        return min(
            map(self._cross_validate, fits), key=lambda m: _calibrate(m.logits, self._samples).loss
        )

    def fit_trees_if_competitive(self, members: list[_Member]) -> list[_Member]:
        """Return boosted trees, unless another of `members` is clearly better on the first fold."""
        in_fold = self._folds == 0
        logits, fold = self._predict_fold(_fit_trees, 0), self._samples.take(in_fold)
        best_loss = min(_calibrate(member.logits[in_fold], fold).loss for member in members)
        if _calibrate(logits, fold).loss > _MAX_TREE_LOSS_RATIO * best_loss:
            return []
        return [self._cross_validate(_fit_trees, logits)]

    def _cross_validate(self, fit: Callable[[Batch], _Predictor], *known_folds: Array) -> _Member:
        logits = np.empty((len(self._folds), self._samples.labels.max() + 1), np.float32)
        for fold in np.unique(self._folds):
            is_known = fold < len(known_folds)
            logits[self._folds == fold] = (
                known_folds[fold] if is_known else self._predict_fold(fit, fold)
            )
        return _Member(fit(self._samples), logits)

    def _predict_fold(self, fit: Callable[[Batch], _Predictor], fold: int) -> Array:
        in_fold = self._folds == fold
        return fit(self._samples.take(~in_fold | self._is_confined))(self._samples.inputs[in_fold])


def _fit_logistic(alpha: float, samples: Batch) -> _Predictor:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression(alpha=alpha, tol=1e-3).fit(*samples[:3])
    weight, bias = np.float32(model.coef_.T), np.float32(model.intercept_)
    return lambda inputs: _expand_binary(inputs @ weight + bias)


def _fit_discriminant(samples: Batch) -> _Predictor:
    """Fit linear discriminant analysis, with a covariance that is shrunk toward the identity."""
    X, y, counts = samples.inputs, samples.labels, np.bincount(samples.labels)
    means = np.zeros((len(counts), X.shape[1]))
    np.add.at(means, y, X / counts[y, None])
    residuals = X - means[y]
    covariance = (residuals.T @ residuals + np.eye(X.shape[1])) / len(X)
    weight = np.linalg.solve(covariance, means.T)
    bias = np.log(counts) - np.vecdot(means, weight.T) / 2
    return lambda inputs: np.asarray(inputs @ weight + bias, np.float32)


def _fit_trees(samples: Batch) -> _Predictor:
    X, y, columns = samples.inputs, samples.labels, np.arange(samples.inputs.shape[1])
    if len(columns) > _MAX_TREE_FEATURES:
        columns = rank_columns(samples)[:_MAX_TREE_FEATURES]
    model = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=50,
        max_leaf_nodes=16,
        min_samples_leaf=min(len(y) // 25 + 1, 20),
        early_stopping=False,
        random_state=0,
    )
    weight = np.asarray(samples.sample_weight)
    # Trees this small gain nothing from threads, and scikit-learn would use every core.
    single_thread = get_thread_pools().wrap(limits=1, user_api="openmp")
    # Weights make binning several times slower.
    single_thread(model.fit)(X[:, columns], y, weight if np.ptp(weight) > 1e-4 else None)
    predict = single_thread(model.decision_function)
    return lambda inputs: _expand_binary(predict(inputs[:, columns]))


def _expand_binary(scores: Array) -> Array:
    """Return a logit for each class. For two classes, scikit-learn scores only the second."""
    scores = scores.reshape(len(scores), -1)
    return scores if scores.shape[1] > 1 else np.hstack([np.zeros_like(scores), scores])
