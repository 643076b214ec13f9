"""The comparison circuits as classifiers. docs/baselines.md gives their sources."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from qloom._utils.constraints import NONE, integer_range, one_of
from qloom.circuits import Circuit, cong, mera, ttn
from qloom.circuits.library.baselines import BLOCKS, N_QUBITS
from qloom.errors import InputError, ParameterRef
from qloom.models.classifier import QuantumClassifier
from qloom.models.design import Design
from qloom.models.encoders.fixed import fit_fixed_encoder
from qloom.models.estimators.defaults import fit_amplitude_transforms, scale_training_config
from qloom.models.preprocessing.states import StateInput, is_complex_table
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Pad, Resize, Transform
from qloom.models.readouts.base import OutcomeMap, Readout
from qloom.models.readouts.decodings import AmplitudeDecoding, QubitDecoding
from qloom.models.training.config import TrainingConfig
from qloom.models.training.trainer import Trainer

_BUILDERS = {"cong": cong, "ttn": ttn, "mera": mera}
# 200 steps of 25 samples. The source's rate of 0.01 is for a summed loss, not a mean.
_CONG_TRAINING = TrainingConfig(10, 25, 0.25, optimizer="nesterov", rows_per_epoch=500)
_NETWORK_TRAINING = TrainingConfig(30, 32, 0.01)
_BEST_TRAINING = TrainingConfig(1, 256, learning_rate=0.05, beta=8.0)
_BEST_SAMPLE_BUDGET = 1_500_000


@dataclass(kw_only=True, repr=False, eq=False)
class BaselineClassifier(QuantumClassifier, kind="baseline"):
    """A circuit from the literature.

    Args:
        architecture: "cong", "ttn" or "mera".
        n_qubits: The width. None is 8, or the width of the states for `encoder="state"`.
        block: The two-qubit block: "su4", "so4" or "ttn".
        encoder: "pca" or "triplet" computes an angle for each qubit. "none" loads the features
            as amplitudes. "state" takes each row of X, real or complex, as a full quantum state.
            "auto" is "state" for complex X, "none" for "cong", and otherwise "pca".
        decoding: "amplitude" scores a class by its outcomes' probability. "qubit" reads one bit
            of the class from each measured qubit.
        recipe: "paper" trains as the source does, as far as that is known. "best" uses the
            training procedure of qloom's other models.
    """

    architecture: Annotated[str, one_of(*_BUILDERS)] = field(default="cong", kw_only=False)
    n_qubits: Annotated[int | None, integer_range(2, 4096) | NONE] = None
    block: Annotated[str, one_of(*BLOCKS)] = "su4"
    encoder: Annotated[str, one_of("auto", "pca", "triplet", "none", "state")] = "auto"
    decoding: Annotated[str, one_of("amplitude", "qubit")] = "amplitude"
    recipe: Annotated[str, one_of("best", "paper")] = "best"

    def _takes_states(self, X: Any) -> bool:
        if self.encoder == "state":
            return is_complex_table(X) or (isinstance(X, np.ndarray) and X.ndim == 2)
        return self.encoder == "auto" and is_complex_table(X) and _is_dimension(np.shape(X)[1])

    def _design(self, training_data: TrainingData, trainer: Trainer) -> Design:
        is_cong, encoder = self.architecture == "cong", self.encoder
        n_qubits = self.n_qubits or N_QUBITS
        if encoder == "state" or isinstance(training_data.reader, StateInput):
            encoder, n_qubits = "state", _count_state_qubits(training_data, self.n_qubits)
        elif encoder == "auto":
            encoder = "none" if is_cong else "pca"
        encoding = "amplitude" if encoder in ("none", "state") else "angle"
        circuit = _BUILDERS[self.architecture](
            training_data.n_classes, n_qubits=n_qubits, block=self.block, encoding=encoding
        )
        steps, decoder = list[Transform](), list[Transform]()
        if encoder == "none":
            steps = _fit_amplitude_steps(training_data, n_qubits)
        elif encoder != "state":
            steps, decoder = fit_fixed_encoder(
                encoder, training_data, trainer, n_qubits, one_range=True
            )
        training = _CONG_TRAINING if is_cong else _NETWORK_TRAINING
        if self.recipe == "best":
            training = scale_training_config(training_data, _BEST_TRAINING, _BEST_SAMPLE_BUDGET)
        weights = trainer.create_rng("weights").standard_normal(circuit.n_weights)
        readout = self._build_readout(circuit, training_data.n_classes)
        return Design(
            circuit,
            readout,
            weights,
            training,
            steps,
            decoder=decoder,
            settings={"encoder": encoder},
        )

    def _build_readout(self, circuit: Circuit, n_classes: int) -> Readout:
        if self.decoding == "qubit":
            return QubitDecoding(len(circuit.measure), n_classes)
        if self.recipe == "paper" and self.architecture != "cong":
            return AmplitudeDecoding(np.arange(circuit.n_outcomes) % n_classes)
        return OutcomeMap.modulo(circuit.n_outcomes, n_classes)


def _is_dimension(size: int) -> bool:
    return size >= 4 and size.bit_count() == 1


def _count_state_qubits(training_data: TrainingData, n_qubits: int | None) -> int:
    size = training_data.shape[0]
    if training_data.is_images or not _is_dimension(size) or (n_qubits and size != 1 << n_qubits):
        raise InputError(
            f"States have shape (n_samples, 2**{n_qubits or 'n_qubits'}), on 2 or more qubits; "
            f"got samples of shape {training_data.reader.input_shape}."
        )
    return size.bit_length() - 1


def _fit_amplitude_steps(training_data: TrainingData, n_qubits: int) -> list[Transform]:
    size = 1 << n_qubits
    # A table needs one further amplitude for its constant feature.
    min_size = training_data.shape[-1] + (not training_data.is_images)
    if min_size > size:
        raise InputError(
            f"{n_qubits} qubits store {size} amplitudes, and X needs {min_size}. Increase ",
            ParameterRef("n_qubits"),
            ", or use ",
            ParameterRef("encoder", "pca"),
            ".",
        )
    if training_data.is_images:
        side = 1 << math.isqrt(size // min_size).bit_length() - 1
        return [Resize(side, side), Pad(size)]
    return fit_amplitude_transforms(training_data, size)
