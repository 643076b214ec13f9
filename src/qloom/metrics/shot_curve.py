"""Accuracy as a function of the number of shots."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from qloom import engine
from qloom._utils.typing import Array, Indices
from qloom.data import Samples
from qloom.models import QuantumClassifier

SHOT_COUNTS = tuple(1 << power for power in range(17))
ACCURACY_TOLERANCE = 0.01
# These limits keep a curve under a second.
_MAX_SAMPLES, _MIN_SAMPLES, _MAX_PROBABILITIES = 2048, 64, 1 << 18


@dataclass(frozen=True, eq=False)
class EvaluationSubset:
    """A random subset of a test set, on which accuracy is estimated from shots.

    Attributes:
        model: The fitted classifier.
        X: The samples.
        true: The index of each sample's label in `model.classes_`, shape (n_samples,).
        n_repeats: How many times each sample is measured. Above 1 for a small test set.
    """

    model: QuantumClassifier
    X: Any
    true: Indices
    n_repeats: int

    @classmethod
    def sample(
        cls, model: QuantumClassifier, test: Samples, true: Indices, max_samples: int = _MAX_SAMPLES
    ) -> Self | None:
        """Sample up to `max_samples` test samples. Return None if the limit is below 64."""
        count = min(max_samples, _MAX_SAMPLES, _MAX_PROBABILITIES // model.circuit_.n_outcomes)
        if count < _MIN_SAMPLES:
            return None
        indices = np.sort(np.random.default_rng(0).permutation(len(test))[:count])
        return cls(model, test.take(indices).X, true[indices], count // len(indices))

    def compute_accuracy(self, outcomes: Array, shots: int | None = None) -> float:
        """Return the accuracy from outcome probabilities of shape (n_samples, n_outcomes).

        Args:
            shots: Use the frequencies of this many seeded shots. None uses the probabilities.
        """
        if shots is not None:
            repeated = np.tile(outcomes, (self.n_repeats, 1))
            outcomes = engine.sample(repeated, shots, np.random.default_rng(shots))
        predicted = self.model.class_probabilities(outcomes).argmax(axis=1)
        return float(np.mean(predicted.reshape(-1, len(self.true)) == self.true))


@dataclass(frozen=True)
class ShotCurve:
    """Accuracy on a noiseless device at each of `SHOT_COUNTS`.

    Attributes:
        n_rows: The number of test samples.
        exact: The accuracy from exact probabilities.
        accuracies: The accuracy by shot count.
    """

    n_rows: int
    exact: float
    accuracies: dict[int, float]

    @classmethod
    def measure(cls, subset: EvaluationSubset) -> Self:
        """Simulate the subset once, and sample each shot count from the result."""
        outcomes = subset.model.outcome_probabilities(subset.X)
        accuracies = {shots: subset.compute_accuracy(outcomes, shots) for shots in SHOT_COUNTS}
        return cls(len(outcomes), subset.compute_accuracy(outcomes), accuracies)

    @property
    def min_shots(self) -> int | None:
        """The shot count from which accuracy stays within `ACCURACY_TOLERANCE` of exact, if any."""
        threshold = self.exact - ACCURACY_TOLERANCE
        below = [shots for shots, value in self.accuracies.items() if value < threshold]
        return next((shots for shots in self.accuracies if shots > max(below, default=0)), None)
