"""Evaluation of a model on a test set, and the summary that `metrics.json` stores."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from qloom._utils.messages import format_list
from qloom._utils.typing import Array, Floats
from qloom.data import Samples
from qloom.errors import InputError
from qloom.metrics import ClassificationMetrics, EvaluationSubset, ShotCurve
from qloom.models import Classifier, QuantumClassifier
from qloom.runs.measurement import EXACT, Measurement
lazy from qloom import hardware

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's metrics on a test set.

    Attributes:
        model: The fitted classifier.
        test: The test set.
        measurement: How the outcomes behind `scores` were obtained.
        scores: The metrics under `measurement`.
        ideal_scores: The metrics from exact probabilities. None if `measurement` is exact.
        n_overlap: The samples that were excluded from `test` because the training set has them.
    """

    model: Classifier
    test: Samples
    measurement: Measurement
    scores: ClassificationMetrics
    ideal_scores: ClassificationMetrics | None
    n_overlap: int

    @classmethod
    def compute(
        cls,
        model: Classifier,
        test: Samples,
        measurement: Measurement,
        journal: Path,
        n_overlap: int,
    ) -> Self:
        """Evaluate `model`. The labels are checked first, since a backend may charge for jobs."""
        y, classes = test.y, model.classes_
        assert y is not None
        if unknown := check_labels(y, classes):
            log.warning(
                "The model has no class %s; those samples count as errors.", format_list(unknown)
            )

        def score_measurement(how: Measurement) -> ClassificationMetrics:
            probabilities = how.predict_proba(model, test.X, journal)
            predicted = classes[probabilities.argmax(axis=1)]
            return ClassificationMetrics.from_predictions(
                y, predicted, classes, probabilities, test.groups
            )

        ideal_scores = score_measurement(EXACT) if measurement.get_settings() else None
        scores = score_measurement(measurement)
        return cls(model, test, measurement, scores, ideal_scores, n_overlap)

    def summarize(self, seconds: float) -> dict[str, Any]:
        """Return the JSON object that `train` and `evaluate` print."""
        scores = self.scores
        return {
            "accuracy": scores.accuracy,
            "interval": list(scores.interval),
            **self.summarize_measurement(),
            "balanced_accuracy": scores.balanced_accuracy,
            "macro_f1": scores.macro_f1,
            "roc_auc": scores.roc_auc,
            "n_test": scores.n_test,
            "n_overlap": self.n_overlap,
            **get_model_size(self.model),
            "seconds": round(seconds, 3),
            "labels": scores.labels,
            "precision": scores.precision,
            "recall": scores.recall,
            "confusion": scores.confusion.tolist(),
        }

    def summarize_measurement(self) -> dict[str, Any]:
        """Return the settings of an inexact measurement, and the ideal accuracy beside them."""
        if self.ideal_scores is None:
            return {}
        summary = self.measurement.get_settings() | {"ideal_accuracy": self.ideal_scores.accuracy}
        if (max_gates := self.measurement.max_loading_gates) is not None:
            fidelities: Floats = hardware.compute_loading_fidelities(
                self.model, self.test.X, max_gates
            )
            summary["loading_fidelity"] = float(fidelities.mean())
            summary["min_loading_fidelity"] = float(fidelities.min())
        return summary

    def measure_shot_curve(self) -> ShotCurve | None:
        """Return noiseless accuracy by shot count, or None if the model has no cheap curve."""
        if not isinstance(self.model, QuantumClassifier):
            return None
        subset = EvaluationSubset.sample(self.model, self.test, self.scores.true)
        return None if subset is None else ShotCurve.measure(subset)


def check_labels(y: Array, classes: Array) -> list[str]:
    """Return the labels in `y` that are not among `classes`. Raise InputError if none is."""
    labels, valid = (list(map(str, np.unique(values).tolist())) for values in (y, classes))
    if set(labels).isdisjoint(valid):
        raise InputError(
            f"The test labels are {format_list(labels)}, and the model's are {format_list(valid)}."
        )
    return sorted(set(labels) - set(valid))


def get_model_size(model: Classifier) -> dict[str, int]:
    return {
        "n_qubits": model.circuit_.n_qubits,
        "circuit_parameters": int(model.n_circuit_parameters_),
        "classical_parameters": int(model.n_classical_parameters_),
    }
