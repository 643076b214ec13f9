"""The triplet autoencoder of both recipes, as a training objective."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Array
from qloom.models.encoders.muon import Muon
from qloom.models.encoders.triplets import TripletFunction, compute_batch_hard_loss
from qloom.models.preprocessing.layers import ConvolutionLayer, DenseLayer
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import (
    Transform,
    apply_transforms,
    flatten_samples,
    map_chunks,
)
from qloom.models.training.batches import Batch
from qloom.models.training.config import TrainingConfig
from qloom.models.training.objectives import Backward, Encoder, Objective, ParameterGroup
from qloom.models.training.trainer import Trainer
from qloom.nn.networks.cpu import CpuNetwork
from qloom.nn.networks.layers import Layer, LayerSpec, Network, initialize_layers
lazy from qloom.nn.networks.torch import TorchNetwork

# The name of batch normalization's running statistics in a checkpoint.
_STATISTICS_KEY = "normalisation"


class TripletLoss(NamedTuple):
    """triplet_weight * triplet loss + reconstruction_weight * mean squared error."""

    margin: float
    triplet_weight: float
    reconstruction_weight: float


class Architecture(NamedTuple):
    """An autoencoder's layers, and how the optimizer treats them.

    Attributes:
        lr_scale: The network's learning rate, relative to that of the `TrainingConfig`.
        use_muon: Train the encoder's hidden weights with `Muon`.
        gradient_limit: Clip each entry of the classifier's gradient at the embeddings to this.
    """

    input_shape: tuple[int, ...]
    encoder: list[LayerSpec]
    decoder: list[LayerSpec]
    compute_triplet_loss: TripletFunction = compute_batch_hard_loss
    lr_scale: float = 1.0
    weight_decay: float = 0.0
    use_muon: bool = False
    gradient_limit: float = math.inf


class Autoencoder(Encoder, Objective):
    """An encoder with a loss of its own, so that it can also train without a circuit."""

    def __init__(
        self,
        architecture: Architecture,
        loss: TripletLoss,
        rng: np.random.Generator,
        threads: int = 1,
        device: str = "cpu",
    ) -> None:
        specs, n_encoding = architecture.encoder + architecture.decoder, len(architecture.encoder)
        stack = initialize_layers(architecture.input_shape, specs, rng)
        self._encoding, self._decoding = stack.layers[:n_encoding], stack.layers[n_encoding:]

        def create_network(layers: Sequence[Layer], *, input_grad: bool) -> Network:
            if device == "cpu":
                return CpuNetwork(layers, threads, input_grad=input_grad)
            return TorchNetwork(layers, device, input_grad=input_grad)

        self._encoder = create_network(self._encoding, input_grad=False)
        self._decoder = create_network(self._decoding, input_grad=True)
        self._architecture, self._loss, self._gradient = architecture, loss, stack.gradient
        matrices = [(layer.offset, layer.weight.shape) for layer in self._encoding[:-1]]
        optimizer = Muon(matrices) if architecture.use_muon else None
        settings = (architecture.lr_scale, architecture.weight_decay, optimizer)
        self.parameters = {"network": ParameterGroup(stack.parameters, *settings)}
        self.statistics = {_STATISTICS_KEY: stack.statistics}

    def forward(self, batch: Batch, rng: np.random.Generator) -> tuple[Array, Backward]:
        inputs = flatten_samples(batch.inputs)
        latent = self._encoder.forward(inputs)

        def backward(latent_grad: Array) -> tuple[float, Array]:
            margin, triplet_weight, weight = self._loss
            loss, grad = self._architecture.compute_triplet_loss(latent, batch.labels, margin, rng)
            limit = self._architecture.gradient_limit
            loss, grad = (
                triplet_weight * loss,
                triplet_weight * grad + latent_grad.clip(-limit, limit),
            )
            if weight:
                errors = self._decoder.forward(latent) - inputs
                loss += weight * float(np.vdot(errors, errors)) / errors.size
                errors *= 2 * weight / errors.size
                grad += self._decoder.backward(errors)
            self._encoder.backward(grad)
            return loss, self._gradient

        return latent, backward

    def loss_and_grad(self, batch: Batch, rng: np.random.Generator) -> tuple[float, list[Array]]:
        latent, backward = self.forward(batch, rng)
        loss, gradient = backward(np.zeros_like(latent))
        return loss, [gradient]

    def encode(self, inputs: Array) -> Array:
        apply_layers = partial(apply_transforms, [*map(_freeze_layer, self._encoding)])
        return map_chunks(apply_layers, inputs, math.prod(inputs.shape[1:]))

    def mask_inputs(self, is_used: Array) -> bool:
        self._encoding[0].weight[:, ~is_used] = 0
        return True

    def freeze(self) -> tuple[list[Transform], list[Transform]]:
        return [*map(_freeze_layer, self._encoding)], [*map(_freeze_layer, self._decoding)]


def _freeze_layer(layer: Layer) -> Transform:
    (weight, bias), spec = layer.fold_batch_norm(), layer.spec
    if size := spec.kernel_size:
        kernel = weight.reshape(size, size, -1, spec.width)
        return ConvolutionLayer(kernel, bias, spec.activation, spec.stride)
    return DenseLayer(weight, bias, spec.activation)


class AutoencoderSpec(NamedTuple):
    """An untrained autoencoder.

    Attributes:
        preprocessing: Fitted transforms from the reader's output to the network's input.
        postprocessing: Transforms from the decoder's output back to the reader's output.
    """

    preprocessing: list[Transform]
    encoder: Autoencoder
    postprocessing: list[Transform]
    training: TrainingConfig

    def train(
        self, training_data: TrainingData, trainer: Trainer, config: TrainingConfig
    ) -> tuple[list[Transform], list[Transform]]:
        """Train without a circuit, and return the transforms that encode and that decode."""
        samples = training_data.to_batch(training_data.transform(self.preprocessing))
        trainer.run_gradient_descent("autoencoder", self.encoder, samples, config)
        encoder, decoder = self.encoder.freeze()
        return self.preprocessing + encoder, decoder + self.postprocessing
