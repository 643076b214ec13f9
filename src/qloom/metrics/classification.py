"""Metrics of predicted labels against true labels."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy from sklearn import config_context, metrics

from qloom._utils.typing import Array, Indices
from qloom.metrics.confidence import compute_effective_size, compute_wilson_interval


@dataclass(frozen=True, eq=False)
class ClassificationMetrics:
    """A classifier's predictions on a test set, and the metrics computed from them.

    Attributes:
        labels: The model's classes, followed by any labels that only the test set has.
        true: The index in `labels` of each sample's label, shape (n_samples,).
        predicted: The index in `labels` of each prediction, shape (n_samples,).
        probabilities: Class probabilities or decision values, shape (n_samples, len(labels)).
        groups: The group of each sample, shape (n_samples,). None if samples are independent.
    """

    labels: list[Any]
    true: Indices
    predicted: Indices
    probabilities: Array | None = None
    groups: Array | None = None

    @classmethod
    def from_predictions(
        cls,
        y: Array,
        predicted: Array,
        classes: Array,
        probabilities: Array | None = None,
        groups: Array | None = None,
    ) -> Self:
        """Match labels by their text, so that the label "1" equals the class 1.

        Args:
            y: The true labels, shape (n_samples,).
            predicted: The predicted labels, shape (n_samples,).
            classes: The model's `classes_`, shape (n_classes,).
            probabilities: The scores for `roc_auc`, shape (n_samples, n_classes).
            groups: Samples of one group are correlated, which widens `interval`.
        """
        labels = {str(label): label for label in classes.tolist()}
        for label in np.unique(y).tolist():
            labels.setdefault(str(label), label)
        index = {name: position for position, name in enumerate(labels)}
        true, predicted = (np.array([index[str(v)] for v in a.tolist()]) for a in (y, predicted))
        if probabilities is not None:
            probabilities = np.pad(probabilities, [(0, 0), (0, len(labels) - len(classes))])
        return cls(list(labels.values()), true, predicted, probabilities, groups)

    @property
    def n_test(self) -> int:
        """The number of samples."""
        return len(self.true)

    @property
    def n_correct(self) -> int:
        """The number of correct predictions."""
        return int(np.sum(self.true == self.predicted))

    @property
    def accuracy(self) -> float:
        """The fraction of correct predictions."""
        return self.n_correct / self.n_test

    @property
    def effective_size(self) -> float:
        """The number of independent samples that would estimate the accuracy as precisely."""
        return compute_effective_size(self.true == self.predicted, self.groups)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of the accuracy, at the effective sample size."""
        return compute_wilson_interval(self.accuracy, self.effective_size)

    @property
    def confusion(self) -> Indices:
        """The confusion matrix: a row for each true label, and a column for each predicted one."""
        indices = np.arange(len(self.labels))
        return np.asarray(metrics.confusion_matrix(self.true, self.predicted, labels=indices))

    @property
    def precision(self) -> dict[str, float | None]:
        """The precision by label. None for a label that was never predicted."""
        return self._index_by_label(self._class_scores[0])

    @property
    def recall(self) -> dict[str, float | None]:
        """The recall by label. None for a label that the test set lacks."""
        return self._index_by_label(self._class_scores[1])

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall over the labels in the test set."""
        return float(np.nanmean(self._class_scores[1]))

    @property
    def macro_f1(self) -> float:
        """The mean F1 score over the labels that are in the test set or were predicted."""
        return float(np.nanmean(self._class_scores[2]))

    @cached_property
    def roc_auc(self) -> float | None:
        """The mean one-vs-rest ROC AUC over the labels in the test set.

        None without `probabilities`, or if the test set has only one label.
        """
        present = np.unique(self.true)
        if self.probabilities is None or len(present) < 2:
            return None
        # `roc_auc_score` validates each column three times, which outlasts a small fit.
        with config_context(skip_parameter_validation=True):
            curves = [metrics.roc_curve(self.true == k, self.probabilities[:, k]) for k in present]
        return float(np.mean([np.trapezoid(tpr, fpr) for fpr, tpr, _ in curves]))

    @property
    def majority_fraction(self) -> float:
        """The accuracy of always predicting the most frequent label."""
        return int(np.bincount(self.true).max()) / self.n_test

    @cached_property
    def _class_scores(self) -> tuple[Array, ...]:
        indices = np.arange(len(self.labels))
        with config_context(skip_parameter_validation=True):
            scores = metrics.precision_recall_fscore_support(
                self.true, self.predicted, labels=indices, average=None, zero_division=np.nan
            )
        return tuple(scores)

    def _index_by_label(self, values: Array) -> dict[str, float | None]:
        pairs = zip(self.labels, values.tolist(), strict=True)
        return {str(label): None if math.isnan(value) else value for label, value in pairs}
