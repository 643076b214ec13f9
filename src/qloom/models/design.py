"""The model specification that an architecture supplies and the fit pipeline trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qloom._utils.typing import Array
from qloom.circuits import Circuit, Noise
from qloom.models.preprocessing.transforms import Transform
from qloom.models.readouts.base import Readout
from qloom.models.training.config import TrainingConfig
from qloom.models.training.objectives import Encoder


@dataclass(frozen=True)
class Design:
    """The specification of an untrained model.

    Attributes:
        circuit: The circuit that a device would run.
        readout: The map from outcome probabilities to class logits.
        weights: The initial weights, (n_weights,). With shape (n_starts, n_weights), training
            runs from each start, and the best on the validation set is kept.
        training: The training configuration. The estimator's options override its fields.
        steps: Fitted transforms from the reader's output to the circuit's inputs. They may keep
            an image's shape, since samples are flattened as they enter the circuit.
        encoder: A network after `steps` that is trained jointly with the circuit.
        decoder: Transforms back to the reader's output, from the circuit's inputs or from the
            output of the encoder's decoder. None discards the encoder's decoder too.
        simulation_circuit: A cheaper circuit with the same outcome probabilities. Exact training
            and prediction run it instead of `circuit` when there is no gate noise.
        inputs: The training samples after `steps`, if they are already computed.
        head: The hidden layer widths of a classical network that replaces the circuit and the
            readout. An empty sequence is a linear head.
        trainable: False freezes the circuit at its initial weights. An encoder still trains.
        lr_scale: The circuit's learning rate, relative to that of `training`.
        training_noise: Noise that regularizes training when the estimator has no `noise`.
        noisy_fraction: The final fraction of training that simulates the estimator's gate noise.
            The earlier epochs run under `training_noise`, which is cheaper.
        settings: The values that `_design` resolved for options such as "auto", for
            `get_settings`. None marks an option that had no effect.
        extra: Further fitted attributes, by name without the trailing underscore.
    """

    circuit: Circuit
    readout: Readout
    weights: Array
    training: TrainingConfig
    steps: Sequence[Transform] = ()
    encoder: Encoder | None = None
    decoder: Sequence[Transform] | None = ()
    simulation_circuit: Circuit | None = None
    inputs: Array | None = None
    head: Sequence[int] | None = None
    trainable: bool = True
    lr_scale: float = 1.0
    training_noise: Noise | None = None
    noisy_fraction: float = 1.0
    settings: dict[str, Any] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def n_classes(self) -> int:
        """The number of classes that the readout scores."""
        return int(self.readout.compute_logits(np.ones((1, self.circuit.n_outcomes))).shape[1])


# A control experiment: the specification of a model with one component removed or replaced.
type Ablation = Callable[[Design], Design]
