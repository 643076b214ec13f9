"""A support vector machine on precomputed kernels, and the selection of its hyperparameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from sklearn import config_context
lazy from sklearn.svm import SVC

from qloom._utils.typing import Array
from qloom.data import assign_folds, sample_stratified
from qloom.models.io.serialization import Serializable
from qloom.models.training.batches import Batch
from qloom.models.training.calibration import fit_temperature

_N_FOLDS = 3
_MAX_TUNING_SAMPLES = 600


@dataclass(frozen=True, eq=False)
class SupportVectorMachine(Serializable, kind="support vector machine"):
    """The one-versus-one classifiers of a fitted scikit-learn `SVC`, as arrays.

    Attributes:
        support: The training index of each support vector. They are sorted by class.
        counts: The number of support vectors of each class, (n_classes,).
        coefficients: The dual coefficient of each support vector against each class,
            (n_support, n_classes).
        intercepts: The intercept of class i against class j, (n_classes, n_classes).
    """

    support: Array
    counts: Array
    coefficients: Array
    intercepts: Array

    @classmethod
    def fit(cls, gram: Array, labels: Array, C: float, sample_weight: Array | None) -> Self:
        """Fit to the Gram matrix of the training set, in which every class must occur."""
        with config_context(assume_finite=True, skip_parameter_validation=True):
            # A fixed seed, or SVC would draw one from NumPy's global generator.
            svc = SVC(C=C, kernel="precomputed", random_state=0).fit(gram, labels, sample_weight)
        n_classes = len(svc.classes_)
        coefficients = np.zeros((len(svc.support_), n_classes))
        is_other_class = labels[svc.support_, None] != np.arange(n_classes)
        coefficients[is_other_class] = np.abs(svc.dual_coef_).T.ravel()
        intercepts = np.zeros((n_classes, n_classes))
        # scikit-learn negates the decision function of a binary problem.
        intercepts[np.triu_indices(n_classes, 1)] = svc.intercept_ * (-1 if n_classes == 2 else 1)
        return cls(svc.support_, svc.n_support_, coefficients, intercepts - intercepts.T)

    @property
    def n_parameters(self) -> int:
        """The number of dual coefficients and intercepts."""
        n_classes = len(self.counts)
        return len(self.support) * (n_classes - 1) + n_classes * (n_classes - 1) // 2

    def compute_logits(self, kernel: Array) -> Array:
        """Return each class's smallest margin against another class.

        Args:
            kernel: The kernel between samples and support vectors, (n_samples, n_support).
        """
        offsets = np.cumsum(self.counts)[:-1]
        parts = zip(np.split(kernel, offsets, 1), np.split(self.coefficients, offsets), strict=True)
        sums = np.stack([values @ coefficients for values, coefficients in parts], axis=1)
        margins = sums - sums.transpose(0, 2, 1) + self.intercepts
        is_other_class = ~np.eye(len(self.counts), dtype=bool)
        return np.asarray(margins.min(axis=2, where=is_other_class, initial=np.inf))


class Selection(NamedTuple):
    """A cross-validated candidate. Candidates are ordered by their calibrated loss."""

    loss: float
    kernel_index: int
    C: float
    inverse_temperature: float


def select_hyperparameters(
    samples: Batch,
    kernels: Sequence[Callable[[Array], Array]],
    penalties: Sequence[float],
    rng: np.random.Generator,
) -> Selection:
    """Cross-validate each kernel and C on a stratified subset, and return the best.

    Args:
        samples: The training set. A group is never split between folds.
        kernels: Functions from inputs to their Gram matrix.
        penalties: The values of C.
        rng: Draws the subset and the folds.

    Returns:
        The first kernel and penalty, uncalibrated, if no class has samples in two folds.
    """
    counts = np.bincount(samples.labels)
    quotas = np.maximum(np.round(counts * _MAX_TUNING_SAMPLES / counts.sum()), _N_FOLDS)
    subset = samples.take(sample_stratified(samples.labels, quotas, rng.permutation(counts.sum())))
    labels, sample_weight = subset.labels, subset.sample_weight
    folds = assign_folds(labels, _N_FOLDS, rng, subset.groups)
    # Every fit must see every class, so a group with all of a class's samples is never validated.
    is_confined = np.array([np.ptp(folds[labels == k]) == 0 for k in range(len(counts))])[labels]
    if subset.groups is not None:
        is_confined = np.isin(subset.groups, subset.groups[is_confined])
    folds[is_confined] = -1
    if is_confined.all():
        return Selection(np.inf, 0, penalties[0], 1.0)
    validation_set = subset.take(~is_confined)

    def cross_validate(index: int, gram: Array, C: float) -> Selection:
        logits = np.empty((len(labels), len(counts)))
        for fold in np.unique(folds[~is_confined]):
            train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            weights = None if sample_weight is None else sample_weight[train]
            machine = SupportVectorMachine.fit(
                gram[np.ix_(train, train)], labels[train], C, weights
            )
            logits[test] = machine.compute_logits(gram[np.ix_(test, train[machine.support])])
        scale, loss = fit_temperature(
            logits[~is_confined], validation_set.labels, None, validation_set.sample_weight
        )
        return Selection(loss, index, C, scale)

    grams = (compute_gram(subset.inputs) for compute_gram in kernels)
    return min(cross_validate(i, gram, C) for i, gram in enumerate(grams) for C in penalties)
