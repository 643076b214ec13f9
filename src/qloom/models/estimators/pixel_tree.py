"""The classifier with one qubit for each pixel."""

import math
from dataclasses import dataclass
from typing import Annotated

from qloom._utils.constraints import integer_range, one_of
from qloom.circuits import pixel_tree
from qloom.circuits.library.ring_tree import count_readout_qubits
from qloom.models.classifier import QuantumClassifier
from qloom.models.design import Design
from qloom.models.encoders.fixed import fit_fixed_encoder
from qloom.models.estimators.defaults import scale_training_config
from qloom.models.preprocessing.augmentation import AUGMENT_CONSTRAINT, Augmentation
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Power, Resize, Transform
from qloom.models.readouts.base import OutcomeMap
from qloom.models.training.config import TrainingConfig
from qloom.models.training.trainer import Trainer

_TRAINING = TrainingConfig(1, 256, learning_rate=0.06, beta=10.0)
_SAMPLE_BUDGET = 2_400_000
_INITIAL_STD = 0.4
# Black is |0> and white nearly |1>. The square root separates the many dark pixel values.
_TO_ANGLES = Power(0.5, 0.9 * math.pi)
_MIN_QUBITS = 4


@dataclass(kw_only=True, repr=False, eq=False)
class PixelTreeClassifier(QuantumClassifier, kind="pixel-tree"):
    """Rotates one qubit by each pixel, and reduces the image through a tree of dense blocks.

    On images nothing outside the circuit is fitted. A table gets a qubit for each column, which is
    scaled by its training range.

    Args:
        image_size: Larger images are shrunk to this many pixels a side.
        bond: The number of qubits that each block passes to its parent. Each further qubit
            multiplies the time by about 30.
        augment: Data augmentation for images: True, False or an `Augmentation`.
        recipe: Only "best", since the model has no published recipe.
    """

    image_size: Annotated[int, integer_range(2, 64)] = 16
    bond: Annotated[int, integer_range(1, 3)] = 2
    augment: Annotated[bool | Augmentation, AUGMENT_CONSTRAINT] = True
    recipe: Annotated[str, one_of("best")] = "best"

    def _design(self, training_data: TrainingData, trainer: Trainer) -> Design:
        steps: list[Transform]
        if training_data.is_images:
            resize = Resize.from_max_side(training_data.shape, self.image_size)
            height, width, n_channels = resize.height, resize.width, training_data.shape[2]
            steps = [resize, _TO_ANGLES]
        else:
            min_width = max(2 * count_readout_qubits(training_data.n_classes), _MIN_QUBITS)
            height, width, n_channels = 1, max(training_data.shape[0], min_width), 1
            steps, _ = fit_fixed_encoder("none", training_data, trainer, width, one_range=False)
        circuit = pixel_tree(
            height, width, training_data.n_classes, colours=n_channels, bond=self.bond
        )
        readout = OutcomeMap.modulo(circuit.n_outcomes, training_data.n_classes)
        weights = trainer.create_rng("weights").normal(0, _INITIAL_STD, circuit.n_weights)
        training = scale_training_config(training_data, _TRAINING, _SAMPLE_BUDGET, self.augment)
        return Design(circuit, readout, weights, training, steps)
