"""The classifier of the triplet-autoencoder paper: an encoder, then the ring-tree circuit."""

import os
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

import numpy as np

from qloom._utils.constraints import NONE, instance_of, integer_range, one_of
from qloom._utils.typing import Array
from qloom.circuits import Circuit, Weight, ring_tree
from qloom.circuits.library.ring_tree import count_readout_qubits
from qloom.errors import InputError, ParameterRef
from qloom.models.classifier import QuantumClassifier
from qloom.models.design import Design
from qloom.models.encoders import ENCODERS
from qloom.models.encoders.autoencoder import TripletLoss
from qloom.models.encoders.best import build_best_autoencoder
from qloom.models.encoders.fixed import fit_fixed_encoder
from qloom.models.encoders.pretrained import Pretrained
from qloom.models.preprocessing.augmentation import AUGMENT_CONSTRAINT, Augmentation
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.readouts.base import OutcomeMap
from qloom.models.training.cobyla import check_evaluation_count
from qloom.models.training.config import TrainingConfig
from qloom.models.training.distillation import MANY_CLASSES
from qloom.models.training.trainer import Trainer
from qloom.nn.networks.layers import LayerSpec

MAX_QUBITS = 4096
_DEFAULT_QUBITS = 8
_PAPER_CONFIG = TrainingConfig(epochs=1000, optimizer="cobyla", shots=4096)
_FIXED_ENCODER_CONFIG = TrainingConfig(
    1, learning_rate=0.05, schedule="one-cycle", beta=8.0, validation_fraction=0.1, refit=0.25
)
_PAPER_INITIAL_WEIGHT = 0.5
_INITIAL_WEIGHT_STD = 0.3
# At the full rate, the circuit drifts from the permutation and classes begin to overlap.
_PERMUTATION_LR_SCALE = 0.1
_SOURCE = instance_of("a hub name, a directory", str, os.PathLike)


@dataclass(kw_only=True, repr=False, eq=False)
class TensorNetworkClassifier(QuantumClassifier, kind="ring-tree"):
    """Encodes each sample as one angle per qubit, and classifies it with the ring-tree circuit.

    Args:
        n_qubits: The width of the circuit. None is 8, or more if the classes need more outcomes.
        encoder: "triplet", a triplet autoencoder, which "auto" selects; "pca"; "none", for at
            most `n_qubits` features; or "pretrained", for photographs.
        recipe: "paper" is the published recipe, in which `epochs` counts COBYLA evaluations.
            "best" trains the encoder and the circuit jointly by gradient descent, and calibrates
            the probabilities.
        pretrained: The hub name or directory of a pretrained image network. Setting it selects
            that encoder, whose default is "microsoft/resnet-18".
        augment: Data augmentation for the triplet encoder: True, False or an `Augmentation`.
        image_size: The maximum image side for the triplet encoder. Larger images are downscaled.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> TensorNetworkClassifier(random_state=0).fit(X, y).predict(X[:2])
        array([0, 0])
    """

    n_qubits: Annotated[int | None, integer_range(2, MAX_QUBITS) | NONE] = field(
        default=None, kw_only=False
    )
    encoder: Annotated[str, one_of(*ENCODERS)] = "auto"
    recipe: Annotated[str, one_of("best", "paper")] = "best"
    pretrained: Annotated[str | os.PathLike[str] | None, _SOURCE | NONE] = None
    augment: Annotated[bool | Augmentation, AUGMENT_CONSTRAINT] = True
    image_size: Annotated[int, integer_range(1, 512)] = 32

    def check_options(self) -> None:
        super().check_options()
        encoder, recipe = (
            ParameterRef("encoder", self._encoder),
            ParameterRef("recipe", self.recipe),
        )
        is_paper, has_limits = self.recipe == "paper", isinstance(self.augment, Augmentation)
        for has_conflict, option, other in [
            (
                self.pretrained and self._encoder != "pretrained",
                ParameterRef("pretrained"),
                encoder,
            ),
            (is_paper and self._encoder == "pretrained", encoder, recipe),
            (is_paper and self.validation_fraction, ParameterRef("validation_fraction"), recipe),
            (is_paper and self.patience, ParameterRef("patience"), recipe),
            (has_limits and is_paper, ParameterRef("augment"), recipe),
            (has_limits and self._encoder != "triplet", ParameterRef("augment"), encoder),
        ]:
            if has_conflict:
                raise InputError(option, " does not apply to ", other, ".")
        if is_paper and self.epochs:
            circuit = ring_tree(self.n_qubits or _DEFAULT_QUBITS)
            check_evaluation_count(self.epochs, circuit.n_weights)

    @property
    def can_train_with_shots(self) -> bool:
        return super().can_train_with_shots or self.recipe == "paper"

    @property
    def _encoder(self) -> str:
        if self.encoder == "auto":
            return "triplet" if self.pretrained is None else "pretrained"
        return self.encoder

    def _design(self, training_data: TrainingData, trainer: Trainer) -> Design:
        settings: dict[str, Any] = {"encoder": self._encoder}
        if (self.recipe, self._encoder) != ("best", "triplet"):
            settings["image_size"] = None
        if self._encoder != "pretrained":
            return replace(self._build_design(training_data, trainer), settings=settings)
        # The network is frozen, so its features are computed once and treated as a table.
        network = Pretrained.from_source(self.pretrained, training_data)
        features = network.extract_features(training_data, self.device)
        design = replace(self._build_design(features, trainer), settings=settings)
        inputs = features.transform(design.steps)
        return replace(design, steps=[network, *design.steps], inputs=inputs, decoder=None)

    def _build_design(self, data: TrainingData, trainer: Trainer) -> Design:
        n_qubits = self.n_qubits or max(_DEFAULT_QUBITS, count_readout_qubits(data.n_classes))
        circuit = ring_tree(n_qubits, data.n_classes)
        readout = OutcomeMap.modulo(circuit.n_outcomes, data.n_classes)
        fit_encoder = partial(fit_fixed_encoder, self._encoder, data, trainer, n_qubits)
        if self.recipe == "paper":
            steps, decoder = fit_encoder(one_range=True)
            if len(measure := circuit.measure) > 2:
                # The paper leaves the bit order open. This one did best on validation images.
                half = len(measure) // 2
                circuit = circuit.replace(measure=(*measure[half:], *measure[:half]))
            weights = np.full(circuit.n_weights, _PAPER_INITIAL_WEIGHT)
            return Design(circuit, readout, weights, _PAPER_CONFIG, steps, decoder=decoder)
        weights = trainer.create_rng("weights").normal(0, _INITIAL_WEIGHT_STD, circuit.n_weights)
        if self._encoder in ("pca", "none"):
            epochs = min(max(200_000 // len(data.labels), 10), 200)
            config = replace(_FIXED_ENCODER_CONFIG, epochs=epochs)
            return Design(circuit, readout, weights, config, fit_encoder(one_range=False)[0])
        lr_scale, has_many_classes = 1.0, data.n_classes > MANY_CLASSES
        # A revision 1 checkpoint was started from random weights.
        if len(circuit.measure) == n_qubits and has_many_classes and trainer.state.revision > 1:
            weights, lr_scale = _compute_permutation_weights(circuit), _PERMUTATION_LR_SCALE
        latent, loss = LayerSpec(n_qubits, "angle", True), TripletLoss(1.0, 0.05, 0.1)
        steps, encoder, decoder, config = build_best_autoencoder(
            data, latent, loss, trainer, self.device, self.augment, self.image_size
        )
        return Design(circuit, readout, weights, config, steps, encoder, decoder, lr_scale=lr_scale)


def _compute_permutation_weights(circuit: Circuit) -> Array:
    """Return weights with which angles of 0 and pi give basis states, which the CX gates permute.

    Each angle then sets one bit of the outcome. From random weights, many classes do not separate.
    """
    weights, seen = np.zeros(circuit.n_weights), set()
    for operation in circuit.operations:
        for angle in operation.params:
            if isinstance(angle, Weight) and operation.qubits not in seen:
                # This rotation undoes the Hadamard gate.
                weights[angle.index] = -np.pi / 2
                seen.add(operation.qubits)
    return weights
