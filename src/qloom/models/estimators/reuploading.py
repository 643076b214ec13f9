"""The data re-uploading classifier, whose circuit fits a budget of two-qubit gates."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from qloom._utils.constraints import NONE, integer_range, one_of
from qloom._utils.typing import Array
from qloom.circuits import Noise, reuploading
from qloom.circuits.library.reuploading import MAX_FEATURES_PER_ANGLE, MAX_TWO_QUBIT_GATES
from qloom.models.classifier import QuantumClassifier
from qloom.models.design import Design
from qloom.models.estimators.defaults import scale_training_config
from qloom.models.preprocessing.augmentation import (
    AUGMENT_CONSTRAINT,
    Augmentation,
    resolve_augmentation,
)
from qloom.models.preprocessing.spectral import CosineAugmenter, CosineFeatures
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Power, Resize, Transform
from qloom.models.readouts.base import BalancedOutcomeMap
from qloom.models.training.config import TrainingConfig
from qloom.models.training.trainer import Trainer

# The steps, each feature's relative upload rate, and the training configuration.
type _Preparation = tuple[list[Transform], Array, TrainingConfig]

_N_IMAGE_FEATURES = 96
_RATE_EXPONENT = -0.8
_FEATURES_PER_ANGLE = 4
# From this product of samples and classes, the circuit has its full size.
_FULL_SIZE_LABELS = 360_000
_FULL_SIZE_GATES, _MIN_GATES = 150, 6
_FULL_SIZE_WEIGHTS = 3_200
_OFFSET_STD, _TOTAL_SCALE_STD = 0.3, 0.5

_SAMPLE_BUDGET = 3_000_000
# The learning rate is divided by the square root of the number of scales.
_TRAINING = TrainingConfig(1, 128, learning_rate=0.3, beta=4.0)
_TABLE_LR_SCALE = 0.6
_N_SYNTHETIC_SAMPLES = 6_000
_AUGMENTATION = Augmentation(
    rotation=6, zoom=0.05, shear=0.05, shift=0.035, bend=0.015, thicken=0, noise=0.3
)
# Readout error puts a floor under every probability. That bounds the loss's gradient, without
# which a deep circuit can diverge, and rewards a margin that survives noise.
_TRAINING_NOISE = Noise(readout=0.05)
_NOISY_FRACTION = 0.02


@dataclass(kw_only=True, repr=False, eq=False)
class ReuploadingClassifier(QuantumClassifier, kind="reuploading"):
    """Uploads the features again in every layer of a narrow circuit that needs no routing.

    Each angle is a trained offset plus trained scales times a few features. With several features
    in an angle, the angles are a sparse linear layer of the features. On images the features are
    a fixed cosine transform, so nothing outside the circuit is fitted.

    Args:
        n_qubits: None selects 4, or the fewest that give each class an outcome.
        max_two_qubit_gates: The maximum number of two-qubit gates after transpiling for a line or
            a heavy-hex device. A small training set gets fewer.
        features_per_angle: The number of features in each angle. None selects 4. There are
            always enough angles to take every feature.
        image_size: Larger images are shrunk to this many pixels a side.
        augment: Data augmentation: True, False or an `Augmentation`, whose `thicken` does not
            apply. On a small table it includes knowledge distillation.
        recipe: Only "best", since the model has no published recipe.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> model = ReuploadingClassifier(max_two_qubit_gates=6, random_state=0).fit(X, y)
        >>> model.predict(X[:2])
        array([0, 0])
    """

    n_qubits: Annotated[int | None, integer_range(2, 20) | NONE] = None
    max_two_qubit_gates: Annotated[int, integer_range(0, MAX_TWO_QUBIT_GATES)] = 150
    features_per_angle: Annotated[int | None, integer_range(1, MAX_FEATURES_PER_ANGLE) | NONE] = (
        None
    )
    image_size: Annotated[int, integer_range(2, 64)] = 32
    augment: Annotated[bool | Augmentation, AUGMENT_CONSTRAINT] = True
    recipe: Annotated[str, one_of("best")] = "best"

    def _design(self, training_data: TrainingData, trainer: Trainer) -> Design:
        training = scale_training_config(training_data, _TRAINING, _SAMPLE_BUDGET)
        prepare = self._prepare_images if training_data.is_images else self._prepare_table
        steps, feature_rates, training = prepare(training_data, training, trainer)

        n_features, n_classes = len(feature_rates), training_data.n_classes
        n_terms = min(self.features_per_angle or _FEATURES_PER_ANGLE, n_features)
        # The circuit grows with the training set, since a small one would be overfitted.
        size = min(math.sqrt(len(training_data.labels) * n_classes / _FULL_SIZE_LABELS), 1)
        n_gates = self.max_two_qubit_gates
        if size < 1:
            n_gates = min(max(round(size * _FULL_SIZE_GATES), _MIN_GATES), n_gates)
        circuit = reuploading(
            n_features,
            n_classes,
            n_qubits=self.n_qubits,
            max_two_qubit_gates=n_gates,
            features_per_angle=n_terms,
            feature_rates=feature_rates,
            min_angles=round(size * _FULL_SIZE_WEIGHTS / (n_terms + 1)),
            seed=int(trainer.create_rng("features").integers(1 << 32)),
        )
        n_angles, rng = circuit.n_weights // (n_terms + 1), trainer.create_rng("weights")
        # The changes that the scales make to a state add in quadrature.
        step = 1 / math.sqrt(n_angles * n_terms)
        scales = rng.normal(0, _TOTAL_SCALE_STD * step, (n_angles, n_terms))
        return Design(
            circuit,
            BalancedOutcomeMap.modulo(circuit.n_outcomes, n_classes),
            np.column_stack([rng.normal(0, _OFFSET_STD, n_angles), scales]).ravel(),
            replace(training, learning_rate=training.learning_rate * step),
            steps,
            training_noise=_TRAINING_NOISE,
            noisy_fraction=_NOISY_FRACTION,
            settings={"n_qubits": circuit.n_qubits, "features_per_angle": n_terms},
        )

    def _prepare_images(
        self, training_data: TrainingData, training: TrainingConfig, trainer: Trainer
    ) -> _Preparation:
        resize = Resize.from_max_side(training_data.shape, self.image_size)
        shape = (resize.height, resize.width, training_data.shape[2])
        features = CosineFeatures.from_shape(shape, _N_IMAGE_FEATURES)
        if augmentation := resolve_augmentation(self.augment, _AUGMENTATION):
            augmenter = CosineAugmenter(features, augmentation, trainer.create_rng("warps"))
            training = replace(training, augment=augmenter)
        # Low frequencies carry more of an image, so they are uploaded more often.
        return [resize, Power(0.5), features], (1 + features.radii) ** _RATE_EXPONENT, training

    def _prepare_table(
        self, training_data: TrainingData, training: TrainingConfig, trainer: Trainer
    ) -> _Preparation:
        is_small = len(training_data.labels) <= _N_SYNTHETIC_SAMPLES
        training = replace(
            training,
            learning_rate=training.learning_rate * _TABLE_LR_SCALE,
            augment=resolve_augmentation(self.augment, _AUGMENTATION),
            n_synthetic_samples=_N_SYNTHETIC_SAMPLES if self.augment and is_small else 0,
        )
        return [training_data.fit_standardizer()], np.ones(training_data.shape[0]), training
