"""The losses that the trainer minimizes, and the encoder interface that they train through."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qloom._utils.typing import Array
from qloom.engine import Program, ShotProgram
from qloom.models.losses import compute_cross_entropy
from qloom.models.preprocessing.transforms import Transform, flatten_samples
from qloom.models.readouts.base import LossAndGradients, Readout
from qloom.models.training.batches import Batch
from qloom.models.training.optimizers import Optimizer

type EpochRecord = dict[str, Any]
# Maps the loss gradient at an encoder's outputs to its auxiliary loss and parameter gradient.
type Backward = Callable[[Array], tuple[float, Array]]


class ParameterGroup(NamedTuple):
    """A flat array that is trained in place, at `lr_scale` times the learning rate.

    `optimizer`, if set, replaces the optimizer of the `TrainingConfig` for this group.
    """

    values: Array
    lr_scale: float = 1.0
    weight_decay: float = 0.0
    optimizer: Optimizer | None = None


class Trainable:
    """The optimizer updates `parameters`. Forward passes update `statistics`."""

    parameters: dict[str, ParameterGroup]
    statistics: dict[str, Array]

    def get_arrays(self) -> dict[str, Array]:
        """Return every array that training changes, without copying."""
        return {name: group.values for name, group in self.parameters.items()} | self.statistics

    def mask_inputs(self, is_used: Array) -> bool:
        """Zero the weights of unused input columns, and return True, if the model has any."""
        return False


class Objective(Trainable, ABC):
    """A loss to minimize."""

    @abstractmethod
    def loss_and_grad(self, batch: Batch, rng: np.random.Generator) -> tuple[float, list[Array]]:
        """Return the loss, and its gradient for each of `parameters`."""

    def compute_logits(self, inputs: Array) -> Array:
        """Return class scores. Only training with a validation set calls this."""
        raise NotImplementedError

    def get_epoch_metrics(self) -> EpochRecord:
        """Return further metrics of the epoch that has just ended."""
        return {}


class Encoder(Trainable, ABC):
    """A map to the circuit's inputs that is trained jointly with the circuit."""

    @abstractmethod
    def forward(self, batch: Batch, rng: np.random.Generator) -> tuple[Array, Backward]:
        """Return the outputs in training mode, and the function that backpropagates from them."""

    @abstractmethod
    def encode(self, inputs: Array) -> Array:
        """Return the outputs in inference mode."""

    @abstractmethod
    def freeze(self) -> tuple[list[Transform], list[Transform]]:
        """Return the current encoder and decoder as transforms."""


class ClassificationObjective(Objective):
    """The cross-entropy of a classifier, backpropagated into an optional encoder."""

    def __init__(self, name: str, group: ParameterGroup, encoder: Encoder | None) -> None:
        self._weights, self._encoder = group.values, encoder
        self.parameters = {name: group} | (encoder.parameters if encoder else {})
        self.statistics = encoder.statistics if encoder else {}

    @abstractmethod
    def _classify(self, inputs: Array) -> Array:
        """Return the logits of encoded, flattened inputs."""

    @abstractmethod
    def _differentiate(
        self, inputs: Array, targets: Array, sample_weight: Array | None, rng: np.random.Generator
    ) -> LossAndGradients:
        """Differentiate with respect to the weights and, behind an encoder, to `inputs`."""

    def loss_and_grad(self, batch: Batch, rng: np.random.Generator) -> tuple[float, list[Array]]:
        inputs, backward = batch.inputs, None
        if self._encoder:
            inputs, backward = self._encoder.forward(batch, rng)
        targets = batch.labels if batch.targets is None else batch.targets
        loss, weight_grad, input_grad = self._differentiate(
            flatten_samples(inputs), targets, batch.sample_weight, rng
        )
        if backward is None or input_grad is None:
            return float(loss), [weight_grad]
        encoder_loss, encoder_grad = backward(input_grad)
        return float(loss) + encoder_loss, [weight_grad, encoder_grad]

    def mask_inputs(self, is_used: Array) -> bool:
        return self._encoder is not None and self._encoder.mask_inputs(is_used)

    def compute_logits(self, inputs: Array) -> Array:
        encoded = self._encoder.encode(inputs) if self._encoder else inputs
        return self._classify(flatten_samples(encoded))


class CircuitObjective(ClassificationObjective):
    """The readout's loss, with exact gradients. `weights` is trained in place."""

    def __init__(
        self,
        program: Program,
        readout: Readout,
        weights: Array,
        beta: float,
        encoder: Encoder | None = None,
        lr_scale: float = 1.0,
    ) -> None:
        super().__init__("circuit", ParameterGroup(weights, lr_scale), encoder)
        self._program, self._readout, self._beta = program, readout, beta

    def evaluate_weights(
        self, samples: Batch, shots: int | None, weights: Array, rng: np.random.Generator
    ) -> EpochRecord:
        """Return the loss and accuracy at `weights`, estimated from `shots` per sample."""
        sampler = ShotProgram(self._program, shots)
        frequencies = sampler.sample_frequencies(flatten_samples(samples.inputs), weights, rng)
        # NumPy reduces a short axis several times faster if it is not the contiguous one.
        logits = np.asfortranarray(self._readout.compute_logits(frequencies))
        losses = compute_cross_entropy(self._beta * logits, samples.labels)
        return {
            "loss": float(np.average(losses, weights=samples.sample_weight)),
            "accuracy": float(np.mean(logits.argmax(axis=1) == samples.labels)),
        } | ({"shots": sampler.spent} if shots else {})

    def _classify(self, inputs: Array) -> Array:
        return self._readout.compute_logits(self._program.probabilities(inputs, self._weights))

    def _differentiate(
        self, inputs: Array, targets: Array, sample_weight: Array | None, rng: np.random.Generator
    ) -> LossAndGradients:
        input_grad = self._encoder is not None
        return self._readout.loss_and_grad(
            self._program, inputs, targets, self._weights, self._beta, sample_weight, input_grad
        )


class FiniteShotObjective(CircuitObjective):
    """The same loss estimated from shots, with a "parameter-shift" or "spsa" gradient."""

    def __init__(self, *arguments: Any, gradient: str, shots: int | None) -> None:
        super().__init__(*arguments)
        self._sampler, self._gradient = ShotProgram(self._program, shots), gradient
        self._validation_shots = 0

    def get_epoch_metrics(self) -> EpochRecord:
        training_shots, self._sampler.spent = self._sampler.spent, 0
        return {"shots": training_shots + self._validation_shots}

    def _classify(self, inputs: Array) -> Array:
        # Seeded by the weights, so that calibration reuses the counts of the last validation,
        # and a resumed fit reproduces them.
        rng = np.random.default_rng(zlib.crc32(self._weights.tobytes()))
        sampler = ShotProgram(self._program, self._sampler.shots)
        frequencies = sampler.sample_frequencies(inputs, self._weights, rng)
        self._validation_shots = sampler.spent
        return self._readout.compute_logits(self._smooth_frequencies(frequencies))

    def _differentiate(
        self, inputs: Array, targets: Array, sample_weight: Array | None, rng: np.random.Generator
    ) -> LossAndGradients:
        sampler, weights, input_grad = self._sampler, self._weights, self._encoder is not None
        self._validation_shots, loss = 0, math.nan

        def compute_cotangent(frequencies: Array) -> Array:
            nonlocal loss
            loss, cotangent = self._readout.compute_loss_and_cotangent(
                self._smooth_frequencies(frequencies), targets, self._beta, sample_weight
            )
            return cotangent

        if self._gradient == "spsa":
            grads = sampler.spsa(inputs, weights, compute_cotangent, rng, input_grad=input_grad)
        else:
            cotangent = compute_cotangent(sampler.sample_frequencies(inputs, weights, rng))
            grads = sampler.parameter_shift(inputs, weights, cotangent, rng, input_grad=input_grad)
        return loss, grads[1], grads[0]

    def _smooth_frequencies(self, frequencies: Array) -> Array:
        """Add a pseudo-count for each class, since an unobserved class has an infinite loss."""
        if (shots := self._sampler.shots) is None:
            return frequencies
        n_classes = self._readout.compute_logits(frequencies[:1]).shape[1]
        counts = shots * frequencies + n_classes / frequencies.shape[1]
        return np.asarray(counts / (shots + n_classes))
