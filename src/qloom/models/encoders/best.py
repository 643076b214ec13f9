"""The autoencoder of the best recipe: convolutional for images, and dense for tables."""

import math
from dataclasses import replace

from qloom.models.encoders.autoencoder import (
    Architecture,
    Autoencoder,
    AutoencoderSpec,
    TripletLoss,
)
from qloom.models.encoders.hyperparameters import select_for_images, select_for_table
from qloom.models.encoders.scaling import fit_projection, fit_table_scaler
from qloom.models.preprocessing.augmentation import Augmentation, resolve_augmentation
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Reshape, Resize, Transform
from qloom.models.training.trainer import Trainer
from qloom.nn.networks.layers import LayerSpec

# The network's learning rate, relative to the circuit's.
_LR_SCALE = 0.3
_MAX_UNPROJECTED_FEATURES = 100
# The time of the projection is cubic in the samples.
_MAX_PROJECTED_SAMPLES = 3_000


def build_best_autoencoder(
    data: TrainingData,
    latent: LayerSpec,
    loss: TripletLoss,
    trainer: Trainer,
    device: str,
    augment: bool | Augmentation,
    image_size: int,
) -> AutoencoderSpec:
    """Build the network, and fit the transforms around it."""
    # A checkpoint resumes with the network and preprocessing that it was started with.
    is_legacy = trainer.state.revision == 1
    shape, n_samples = data.shape, len(data.labels)
    steps: list[Transform]
    if data.is_images:
        resize = Resize.from_max_side(shape, image_size)
        standardize = data.fit_standardizer([resize])
        steps, inverse = [resize, standardize], [standardize.invert(), Resize(*shape[:2])]
        shape = (resize.height, resize.width, shape[2])
        hyperparameters = select_for_images(max(shape[:2]), n_samples, is_legacy=is_legacy)
    else:
        if is_legacy:
            steps, inverse = [standardize := data.fit_standardizer()], [standardize.invert()]
        else:
            steps, inverse = fit_table_scaler(data)
        is_wide = shape[0] > max(n_samples, _MAX_UNPROJECTED_FEATURES)
        if is_wide and n_samples <= _MAX_PROJECTED_SAMPLES and not is_legacy:
            samples = data.to_batch(data.transform(steps))
            project, unproject = fit_projection(samples, trainer.create_rng("projection"))
            steps, inverse, shape = [*steps, project], [unproject, *inverse], project.bias.shape
        hyperparameters = select_for_table(
            n_samples, shape[0], data.n_classes, distill=augment is True, is_legacy=is_legacy
        )
    hidden, weight_decay, config, use_muon, gradient_limit = hyperparameters
    config = replace(config, augment=resolve_augmentation(augment, Augmentation()))

    layers = [*hidden, latent], [LayerSpec(64, "relu"), LayerSpec(math.prod(shape))]
    architecture = Architecture(
        shape,
        *layers,
        lr_scale=_LR_SCALE,
        weight_decay=weight_decay,
        use_muon=use_muon,
        gradient_limit=gradient_limit,
    )
    rng = trainer.create_rng("network")
    encoder = Autoencoder(architecture, loss, rng, trainer.threads, device)
    return AutoencoderSpec(steps, encoder, [Reshape(shape), *inverse], config)
