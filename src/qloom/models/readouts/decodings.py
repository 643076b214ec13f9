"""The readouts of the published models, whose logits are not log class probabilities."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qloom._utils.typing import Array
from qloom.models.losses import normalize_sample_weight
from qloom.models.readouts.base import OutcomeMap, Readout


@dataclass(frozen=True, eq=False)
class AmplitudeDecoding(Readout, kind="amplitude decoding"):
    """A class's logit is the probability itself of the outcomes that `classes` gives it."""

    classes: Array

    @cached_property
    def _indicator(self) -> Array:
        return np.eye(self.classes.max() + 1)[self.classes]

    def compute_logits(self, probabilities: Array) -> Array:
        return np.asarray(probabilities @ self._indicator)

    def backward(self, probabilities: Array, logit_grad: Array) -> Array:
        return logit_grad[:, self.classes]

    def describe_rule(self, labels: list[Any]) -> dict[str, Any]:
        return OutcomeMap(self.classes).describe_rule(labels)


@dataclass(frozen=True, eq=False)
class QubitDecoding(Readout, kind="qubit decoding"):
    """Measured qubit i is bit i of the class. Trains on the squared error of each <Z>."""

    n_qubits: int
    n_classes: int

    @cached_property
    def _signs(self) -> Array:
        """The Z eigenvalue of each qubit in each outcome. Row k is also the target of class k."""
        bits = np.arange(1 << self.n_qubits)[:, None] >> np.arange(self.n_qubits) & 1
        return np.asarray(1.0 - 2 * bits)

    def compute_logits(self, probabilities: Array) -> Array:
        """Return the negative squared error of each class, up to a term common to all."""
        return np.asarray(2 * probabilities @ self._signs @ self._signs[: self.n_classes].T)

    def backward(self, probabilities: Array, logit_grad: Array) -> Array:
        return np.asarray(2 * logit_grad @ self._signs[: self.n_classes] @ self._signs.T)

    def compute_loss_and_cotangent(
        self, probabilities: Array, targets: Array, beta: float, sample_weight: Array | None
    ) -> tuple[float, Array]:
        errors = probabilities @ self._signs - self._signs[targets]
        weights = normalize_sample_weight(sample_weight, len(targets))
        weighted = errors * (weights / self.n_qubits)[:, None]
        return float(np.vdot(weighted, errors)), 2 * weighted @ self._signs.T

    def describe_rule(self, labels: list[Any]) -> dict[str, Any]:
        return {
            "rule": "Take the mean of each classical bit over the shots. The label is the one "
            "whose label_bits, lowest bit first, are nearest to those means.",
            "label_bits": (self._signs[: self.n_classes] < 0).astype(int).tolist(),
        }


@dataclass(frozen=True, eq=False)
class SeparateChannels(Readout, kind="separate channels"):
    """Each channel gives its own distribution over the classes, and these are multiplied.

    Outcome `outcomes[channel, position]` counts for class `position % n_classes`. `floor` is
    added to each probability, so that one zero amplitude cannot make a logit infinite.
    """

    outcomes: Array
    n_classes: int
    floor: float

    @cached_property
    def _indicator(self) -> Array:
        return np.eye(self.n_classes)[np.arange(self.outcomes.shape[1]) % self.n_classes]

    def _sum_by_class(self, probabilities: Array) -> Array:
        return np.asarray(probabilities[:, self.outcomes] @ self._indicator + self.floor)

    def compute_logits(self, probabilities: Array) -> Array:
        # Normalizing a channel would shift every logit equally.
        return np.asarray(np.log(self._sum_by_class(probabilities)).sum(axis=1))

    def backward(self, probabilities: Array, logit_grad: Array) -> Array:
        cotangent = np.zeros(probabilities.shape)
        class_grad = logit_grad[:, None] / self._sum_by_class(probabilities)
        cotangent[:, self.outcomes] = class_grad @ self._indicator.T
        return cotangent

    def describe_rule(self, labels: list[Any]) -> dict[str, Any]:
        return {
            "rule": "label_outcomes lists, for each label, a set of outcomes in each channel. Sum "
            "the frequencies in each set, add floor, and multiply the sums. The largest product is "
            "the label.",
            "floor": self.floor,
            "label_outcomes": [
                self.outcomes[:, k :: self.n_classes].tolist() for k in range(self.n_classes)
            ],
        }
