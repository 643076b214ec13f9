"""The autoencoder of the paper's recipe: one hidden layer each way, and in-batch triplets."""

import math

import numpy as np

from qloom.models.encoders.autoencoder import (
    Architecture,
    Autoencoder,
    AutoencoderSpec,
    TripletLoss,
)
from qloom.models.encoders.triplets import compute_all_pairs_loss
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Rescale, Reshape
from qloom.models.training.config import TrainingConfig
from qloom.models.training.trainer import Trainer
from qloom.nn.networks.layers import LayerSpec

PAPER_LOSS = TripletLoss(margin=1.0, triplet_weight=1.0, reconstruction_weight=0.5)
_CONFIG = TrainingConfig(epochs=100, batch_size=100, learning_rate=1e-3)
_HIDDEN = LayerSpec(256, "relu")


def build_paper_autoencoder(
    training_data: TrainingData, n_latent: int, loss: TripletLoss, trainer: Trainer
) -> AutoencoderSpec:
    """Build the paper's network, on inputs in [0, 1]."""
    shape = training_data.shape
    # A revision 1 checkpoint holds a decoder that ends in a sigmoid.
    output = LayerSpec(math.prod(shape), "sigmoid" if trainer.state.revision == 1 else "none")
    layers = [_HIDDEN, LayerSpec(n_latent)], [_HIDDEN, output]
    architecture = Architecture(shape, *layers, compute_all_pairs_loss)
    encoder = Autoencoder(architecture, loss, trainer.create_rng("network"), trainer.threads)
    if training_data.is_images:
        return AutoencoderSpec([], encoder, [Reshape(shape)], _CONFIG)
    to_unit = Rescale.from_range(training_data.transform(dtype=np.float64), axis=0, high=1.0)
    return AutoencoderSpec([to_unit], encoder, [to_unit.invert()], _CONFIG)
