"""A dense network that replaces the circuit in a control."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from qloom._utils.typing import Array
from qloom.models.design import Design
from qloom.models.losses import differentiate_cross_entropy
from qloom.models.preprocessing.layers import DenseLayer
from qloom.models.preprocessing.states import SplitComplex
from qloom.models.preprocessing.transforms import Transform, apply_transforms, flatten_samples
from qloom.models.readouts.base import LossAndGradients
from qloom.models.training.batches import Batch
from qloom.models.training.config import TrainingConfig
from qloom.models.training.fit_procedure import train_and_calibrate
from qloom.models.training.objectives import ClassificationObjective, Encoder, ParameterGroup
from qloom.models.training.trainer import Trainer
from qloom.nn.networks.activations import ACTIVATIONS

_MIN_STEPS = 4_000
_BATCH_SIZE = 64
# A narrow head needs a higher rate than the circuit to converge within the encoder's schedule.
_JOINT_LR_SCALE = 4.0


def train_head(
    trainer: Trainer, widths: Sequence[int], design: Design, samples: Batch
) -> tuple[list[Transform], float, TrainingConfig]:
    """Train layers of these output `widths` on the inputs of the design's circuit.

    A jointly trained encoder trains through the head as it would through the circuit. Behind a
    fixed encoder, the head trains by gradient to convergence, whichever optimizer the circuit uses.

    Returns:
        The layers, their inverse temperature, and the configuration that trained them.
    """
    rng, config = trainer.create_rng("head"), replace(design.training, beta=1.0)
    steps: list[Transform] = [SplitComplex()] if np.iscomplexobj(samples.inputs) else []
    if design.encoder:
        widths = [design.circuit.n_inputs, *widths]
        head = HeadObjective(widths, math.pi / 2, 1.0, rng, design.encoder)
    else:
        samples = samples._replace(inputs=apply_transforms(steps, samples.inputs))
        inputs = flatten_samples(samples.inputs)
        std = float(np.sqrt(inputs.var(axis=0).mean())) or 1.0
        head = HeadObjective([inputs.shape[1], *widths], inputs.mean(axis=0), std, rng)
        epochs = math.ceil(_MIN_STEPS / math.ceil(len(inputs) / _BATCH_SIZE))
        config = TrainingConfig(
            epochs if config.optimizer == "cobyla" else max(epochs, config.epochs),
            _BATCH_SIZE,
            learning_rate=0.1 / math.sqrt(inputs.shape[1]),
            schedule="one-cycle",
            augment=config.augment,
        )
    inverse_temperature = train_and_calibrate(trainer, head, samples, config)
    return [*steps, *head.freeze()], inverse_temperature, config


class HeadObjective(ClassificationObjective):
    """The cross-entropy of dense layers with SiLU activations, on (inputs - mean) / std."""

    def __init__(
        self,
        widths: Sequence[int],
        mean: Array | float,
        std: float,
        rng: np.random.Generator,
        encoder: Encoder | None = None,
    ) -> None:
        # The last row of a layer is its bias.
        layers = [rng.normal(0, n**-0.5, (n + 1, m)) for n, m in pairwise(widths)]
        weights = np.concatenate(layers, axis=None)
        lr_scale = _JOINT_LR_SCALE if encoder else 1.0
        super().__init__("head", ParameterGroup(weights, lr_scale), encoder)
        sizes = [size for n, m in pairwise(widths) for size in (n * m, m)]
        shapes = [shape for n, m in pairwise(widths) for shape in ((n, m), (m,))]
        # Each layer's weight and bias, as views of the array that the optimizer updates.
        views = zip(np.split(weights, np.cumsum(sizes[:-1])), shapes, strict=True)
        self._arrays = [view.reshape(shape) for view, shape in views]
        self._mean, self._std = mean, std

    def freeze(self) -> list[Transform]:
        """Return the current layers, with the standardization folded into the first."""
        arrays = [array.copy() for array in self._arrays]
        arrays[0] /= self._std
        arrays[1] -= np.broadcast_to(self._mean, len(arrays[0])) @ arrays[0]
        *hidden, last = zip(arrays[::2], arrays[1::2], strict=True)
        return [*(DenseLayer(*layer, "silu") for layer in hidden), DenseLayer(*last)]

    def _classify(self, inputs: Array) -> Array:
        return apply_transforms(self.freeze(), inputs)

    def _differentiate(
        self, inputs: Array, targets: Array, sample_weight: Array | None, rng: np.random.Generator
    ) -> LossAndGradients:
        silu, weights, biases = ACTIVATIONS["silu"], self._arrays[::2], self._arrays[1::2]
        values, sums = [((inputs - self._mean) / self._std).astype(np.float64)], []
        for weight, bias in zip(weights, biases, strict=True):
            sums.append(values[-1] @ weight + bias)
            values.append(silu.apply(sums[-1]))
        loss, grad = differentiate_cross_entropy(sums[-1], targets, sample_weight)
        grads: list[Array] = []
        for index in reversed(range(len(weights))):
            grads[:0] = [values[index].T @ grad, grad.sum(axis=0)]
            grad = grad @ weights[index].T * (silu.differentiate(sums[index - 1]) if index else 1)
        return loss, np.concatenate(grads, axis=None), (grad / self._std).astype(inputs.dtype)
