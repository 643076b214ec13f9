"""The readout interface, and the readout in which each outcome counts for one class."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from qloom._utils.typing import Array
from qloom.engine import Program
from qloom.errors import InputError
from qloom.models.io.serialization import Serializable
from qloom.models.losses import (
    differentiate_cross_entropy,
)

# A loss, its gradient in the weights, and its gradient in the inputs if that was requested.
type LossAndGradients = tuple[float, Array, Array | None]

# Keeps the logarithm of an unobserved class finite.
MIN_PROBABILITY = 1e-12


class Readout(Serializable, ABC):
    """A map from outcome probabilities to class logits. The label is the largest logit."""

    @abstractmethod
    def compute_logits(self, probabilities: Array) -> Array:
        """Map probabilities (n_samples, n_outcomes) to logits (n_samples, n_classes)."""

    @abstractmethod
    def backward(self, probabilities: Array, logit_grad: Array) -> Array:
        """Return the vector-Jacobian product of `compute_logits` with `logit_grad`."""

    def describe_rule(self, labels: list[Any]) -> dict[str, Any]:
        """Return the decision `rule` as text, and the JSON values that it refers to."""
        return {"rule": "No outcome names a class alone. Use the model's class_probabilities."}

    def compute_loss_and_cotangent(
        self, probabilities: Array, targets: Array, beta: float, sample_weight: Array | None
    ) -> tuple[float, Array]:
        """Return the loss of `loss_and_grad`, and its gradient in `probabilities`."""
        logits = beta * self.compute_logits(probabilities)
        loss, logit_grad = differentiate_cross_entropy(logits, targets, sample_weight)
        return loss, self.backward(probabilities, beta * logit_grad)

    def loss_and_grad(
        self,
        program: Program,
        inputs: Array,
        targets: Array,
        weights: Array,
        beta: float,
        sample_weight: Array | None,
        input_grad: bool,
    ) -> LossAndGradients:
        """Differentiate the mean cross-entropy of softmax(beta * logits).

        `targets` contains class indices or class probabilities.
        """
        if targets.ndim == 1 and (options := self._engine_loss_options):
            options = options | {"beta": beta, "sample_weight": sample_weight}
            if input_grad:
                return program.loss_and_grad(inputs, targets, weights, input_grad=True, **options)
            loss, gradient = program.loss_and_grad(inputs, targets, weights, **options)
            return loss, gradient, None
        probabilities = program.probabilities(inputs, weights)
        loss, cotangent = self.compute_loss_and_cotangent(
            probabilities, targets, beta, sample_weight
        )
        input_gradient, gradient = program.vjp(inputs, weights, cotangent, input_grad=input_grad)
        return loss, gradient, input_gradient

    @property
    def _engine_loss_options(self) -> dict[str, Any] | None:
        """The arguments with which `Program.loss_and_grad` computes this loss, if it can."""
        return None


@dataclass(frozen=True, eq=False)
class OutcomeMap(Readout, kind="outcome map"):
    """A class's logit is the logarithm of the total probability of its outcomes.

    Attributes:
        classes: The class index of each outcome, or -1 to discard it. Shape (n_outcomes,).
    """

    classes: Array

    @classmethod
    def modulo(cls, n_outcomes: int, n_classes: int) -> Self:
        """Create the map in which outcome i counts for class i mod `n_classes`."""
        if n_classes > n_outcomes:
            raise InputError(
                f"The circuit has {n_outcomes} outcomes, too few for {n_classes} classes. "
                "Measure more qubits."
            )
        return cls(np.arange(n_outcomes) % n_classes)

    def compute_logits(self, probabilities: Array) -> Array:
        return np.asarray(np.log(self._sum_by_class(probabilities)))

    def backward(self, probabilities: Array, logit_grad: Array) -> Array:
        return np.asarray(logit_grad / self._sum_by_class(probabilities) @ self._indicator.T)

    def describe_rule(self, labels: list[Any]) -> dict[str, Any]:
        return {
            "rule": "A shot votes for outcome_labels[outcome], or for none if that is null. "
            "The label with the most votes wins.",
            "outcome_labels": [labels[i] if i >= 0 else None for i in self.classes.tolist()],
        }

    @cached_property
    def _indicator(self) -> Array:
        return np.asarray(self.classes[:, None] == np.arange(self.classes.max() + 1), np.float64)

    @cached_property
    def _engine_loss_options(self) -> dict[str, Any]:
        return {"n_classes": int(self.classes.max()) + 1, "outcome_classes": self.classes}

    def _sum_by_class(self, probabilities: Array) -> Array:
        return np.asarray(np.maximum(probabilities @ self._indicator, MIN_PROBABILITY))


@dataclass(frozen=True, eq=False)
class BalancedOutcomeMap(OutcomeMap, kind="balanced outcome map"):
    """Gives every class equally many outcomes, so that depolarizing noise favors none.

    Prediction discards the remaining outcomes. Training treats them as one more class, which is
    never correct; otherwise they could take most of the shots at no loss.
    """

    @classmethod
    def modulo(cls, n_outcomes: int, n_classes: int) -> Self:
        classes = super().modulo(n_outcomes, n_classes).classes
        classes[n_outcomes - n_outcomes % n_classes :] = -1
        return cls(classes)

    def compute_loss_and_cotangent(
        self, probabilities: Array, targets: Array, beta: float, sample_weight: Array | None
    ) -> tuple[float, Array]:
        if targets.ndim == 2 and self.classes.min() < 0:
            targets = np.pad(targets, [(0, 0), (0, 1)])
        readout = self._training_readout
        return readout.compute_loss_and_cotangent(probabilities, targets, beta, sample_weight)

    @cached_property
    def _training_readout(self) -> OutcomeMap:
        return OutcomeMap(np.where(self.classes < 0, self.classes.max() + 1, self.classes))

    @cached_property
    def _engine_loss_options(self) -> dict[str, Any]:
        return self._training_readout._engine_loss_options
