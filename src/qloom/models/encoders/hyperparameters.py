"""The layers and training configuration of the best recipe, as functions of the data's size.

`is_legacy` selects those of a revision 1 checkpoint, which determine its arrays and its schedule.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from qloom.models.training.config import TrainingConfig
from qloom.models.training.distillation import MANY_CLASSES
from qloom.nn.networks.layers import LayerSpec

_BASE_CONFIG = TrainingConfig(
    1, learning_rate=0.02, schedule="one-cycle", beta=2.0, validation_fraction=0.1, refit=0.4
)
# A smaller table has too noisy a validation set, so it trains by distillation alone.
_MIN_SAMPLES_FOR_VALIDATION = 1_000
_MAX_SAMPLES_FOR_DISTILLATION = 50_000
_MIN_SMALL_IMAGES_FOR_LARGE_NETWORK = 10_000
# A class with one outcome can get a probability near 0, and so a gradient that dominates the
# momentum for a hundred steps.
_MANY_CLASSES_GRADIENT_LIMIT = 0.3


class Hyperparameters(NamedTuple):
    """The encoder's hidden layers, and how they train."""

    hidden: list[LayerSpec]
    weight_decay: float
    config: TrainingConfig
    use_muon: bool = False
    gradient_limit: float = math.inf


def select_for_images(side: int, n_samples: int, *, is_legacy: bool) -> Hyperparameters:
    """Return a convolutional network that reduces images of `side` pixels to at most 4 x 4."""

    def make_convolution(width: int, stride: int = 1, kernel_size: int = 3) -> LayerSpec:
        return LayerSpec(width, "relu", True, kernel_size, stride)

    hidden = [make_convolution(16, 2, kernel_size=5)] if side > 16 else []
    if hidden or is_legacy or n_samples >= _MIN_SMALL_IMAGES_FOR_LARGE_NETWORK:
        hidden += [make_convolution(32), make_convolution(64, 2), make_convolution(64)]
        dense_width = 128
    else:
        hidden = [make_convolution(16), make_convolution(32, 2), make_convolution(48)]
        dense_width = 96
    while side > 4 * math.prod(spec.stride for spec in hidden):
        hidden.append(make_convolution(64, 2))
    hidden.append(LayerSpec(dense_width, "relu", batch_norm=True))

    if is_legacy:
        epochs = min(max(round(4000 / math.sqrt(n_samples)), 4), 240)
        config = replace(_BASE_CONFIG, epochs=epochs, patience=max(epochs // 4, 8))
        return Hyperparameters(hidden, 0.25, config)
    # Up to 2,000 samples get the same number of steps. More get more steps, but fewer epochs.
    step_factor = max(math.sqrt(n_samples / 2_000), 1)
    n_draws = step_factor * (96_000 if side > 16 else 48_000)
    epochs = min(max(round(n_draws / n_samples), 4), 160)
    config = replace(_BASE_CONFIG, epochs=epochs, patience=max(epochs // 4, 8))
    config = replace(config, refit=0.6, unaugmented_fraction=0.05)
    # The total decay over all steps is the same at any size.
    return Hyperparameters(hidden, 1.2 / step_factor, config, use_muon=True)


def select_for_table(
    n_samples: int, n_features: int, n_classes: int, *, distill: bool, is_legacy: bool
) -> Hyperparameters:
    """Return a dense network. With `distill`, it also learns from a teacher ensemble."""
    config = replace(_BASE_CONFIG, learning_rate=0.03, patience=8)
    if distill and n_samples <= _MAX_SAMPLES_FOR_DISTILLATION:
        count = min(1_500 + 400 * n_classes + 2 * n_samples, 12_000)
        # A low-dimensional space is covered by fewer samples.
        config = replace(config, n_synthetic_samples=count if n_features > 4 else count // 2)
    hidden = [LayerSpec(192, "relu", batch_norm=True)] * 3
    has_many_classes = n_classes > MANY_CLASSES and not is_legacy
    limit = _MANY_CLASSES_GRADIENT_LIMIT if has_many_classes else math.inf
    if has_many_classes and config.n_synthetic_samples and n_samples < 30 * n_classes:
        config = replace(config, epochs=12 + n_classes // 64, validation_fraction=0.0)
        return Hyperparameters(hidden, 0.1, config, True, limit)
    if distill and n_samples < _MIN_SAMPLES_FOR_VALIDATION:
        width, depth = (128, 3) if n_classes > 4 else (96, 2)
        hidden = [LayerSpec(width, "silu", batch_norm=True)] * depth
        # The kinks of a ReLU layer let the network follow the thresholds of trees.
        hidden[0] = hidden[0] if is_legacy else hidden[0]._replace(activation="relu")
        return Hyperparameters(hidden, 0.02, replace(config, epochs=40, validation_fraction=0.0))
    epochs = min(max(round(10_000 / math.sqrt(n_samples)), 5), 100)
    config = replace(config, epochs=epochs, batch_size=min(max(n_samples // 16, 32), 256))
    return Hyperparameters(hidden, 0.1, config, has_many_classes, limit)
