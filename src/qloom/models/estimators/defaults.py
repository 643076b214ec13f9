"""The default preprocessing and training of models without a classical encoder."""

import math
from dataclasses import replace

from qloom.errors import InputError
from qloom.models.encoders.fixed import fit_fixed_encoder
from qloom.models.preprocessing.augmentation import Augmentation, resolve_augmentation
from qloom.models.preprocessing.states import StateInput
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Pad, Reshape, Transform
from qloom.models.training.config import TrainingConfig
from qloom.models.training.trainer import Trainer

# A circuit has far less capacity than a network, so these are half the usual limits.
_AUGMENTATION = Augmentation(rotation=6, zoom=0.06, shear=0.06, shift=0.04, bend=0.02, thicken=0)


def fit_amplitude_transforms(training_data: TrainingData, size: int) -> list[Transform]:
    """Fit the steps from a table to `size` amplitudes, where `size` exceeds the feature count.

    A state loses the norm and the sign of its input. An added constant feature preserves both.
    """
    return [training_data.fit_standardizer(), Pad(size, math.sqrt(training_data.shape[0]))]


def fit_input_steps(
    encoder: str, n_inputs: int, training_data: TrainingData, trainer: Trainer
) -> tuple[list[Transform], str]:
    """Fit the steps from a sample to the `n_inputs` inputs of a circuit.

    Returns:
        The steps, and `encoder` with "auto" resolved to "pca" or "none".
    """
    n_features = math.prod(training_data.shape)
    is_states = isinstance(training_data.reader, StateInput)
    if encoder == "auto":
        encoder = "pca" if n_features > n_inputs and not is_states else "none"
    if encoder != "none":
        steps, _ = fit_fixed_encoder(encoder, training_data, trainer, n_inputs, one_range=True)
        return steps, encoder
    if n_features != n_inputs:
        raise InputError(
            f"The circuit has {n_inputs} inputs, and X has {n_features} feature(s). They must be "
            "equal, unless PCA reduces the features."
        )
    return [Reshape([n_inputs])], encoder


def scale_training_config(
    training_data: TrainingData,
    base: TrainingConfig,
    sample_budget: int,
    augment: bool | Augmentation = False,
) -> TrainingConfig:
    """Scale `base` to the data, so that 60,000 samples train on `sample_budget` in total."""
    n_samples = len(training_data.labels)
    # A larger training set gets more steps, but fewer epochs.
    epochs = min(max(round(sample_budget / math.sqrt(60_000 * n_samples)), 3), 120)
    default = _AUGMENTATION if training_data.is_images else None
    return replace(
        base,
        epochs=epochs,
        batch_size=min(max(n_samples // 16, 32), base.batch_size),
        augment=resolve_augmentation(augment, default),
        schedule="one-cycle",
        validation_fraction=0.1,
        refit=0.2,
        patience=max(epochs // 3, 8),
    )
