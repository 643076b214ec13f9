"""The classifier of the convolution paper: an amplitude-encoded image, and gates as layers."""

from dataclasses import dataclass, field, fields
from typing import Annotated, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from qloom._utils.constraints import NONE, instance_of, integer_range, one_of
from qloom._utils.typing import Array
from qloom.circuits import (
    Convolution,
    ConvolutionStack,
    FullNetwork,
    PaperNetwork,
    PatchEncoding,
)
from qloom.circuits.library.ring_tree import count_readout_qubits
from qloom.errors import InputError, InvalidParameterError, ParameterRef
from qloom.models.classifier import QuantumClassifier
from qloom.models.design import Design
from qloom.models.estimators.defaults import fit_amplitude_transforms, scale_training_config
from qloom.models.preprocessing.augmentation import AUGMENT_CONSTRAINT, Augmentation
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Power, Resize, Transform
from qloom.models.readouts.base import OutcomeMap, Readout
from qloom.models.readouts.decodings import SeparateChannels
from qloom.models.training.config import TrainingConfig
from qloom.models.training.trainer import Trainer

_PAPER_TRAINING = TrainingConfig(10, 256, learning_rate=0.1, beta=4.0, validation_fraction=0.1)
_BEST_TRAINING = TrainingConfig(1, 512, learning_rate=0.04, beta=10.0)
_BEST_SAMPLE_BUDGET = 2_000_000
_INITIAL_STD = {"best": 0.1, "paper": 0.7}
_PAPER_CHANNELS, _PAPER_STARTS = 8, 16
_SEPARATE_CHANNELS, _SEPARATE_FLOOR = 8, 0.01
# With fewer qubits, a class has too few outcomes for a nonlinear decision boundary.
_EXTRA_QUBITS, _MIN_QUBITS = 2, 6
_PAIR = instance_of("a pair", tuple, list)


@dataclass(kw_only=True, repr=False, eq=False)
class ConvolutionalClassifier(QuantumClassifier, kind="qcnn"):
    """Loads an image into amplitudes, patch by patch, so that each gate is a convolution layer.

    On images nothing outside the circuit is fitted. "best" also takes a table, which it
    standardizes and reads as one row of pixels.

    Args:
        recipe: "paper" is the published circuit of 40 weights, and its training. "best" keeps
            every channel, with a dense kernel for each.
        channels: The first-layer channels that the paper's circuit passes on: 1, 4 or 8, which
            is the default.
        readout: The paper's circuit has its channels "summed" over positions, or with one
            first-layer channel, eight read as "separate" classifiers.
        starts: Train from this many random initial weights, and keep the run that does best on
            the validation set. None is 16 for the paper's circuit, which has many local minima,
            and otherwise 1.
        kernel_size: The side of a patch, or its (height, width).
        image_size: Larger images are shrunk to this many pixels a side.
        augment: Data augmentation under "best": True, False or an `Augmentation`.

    Attributes:
        stack_: The encoding and the layers, as a `ConvolutionStack`.
        network_: The same as JSON values, for the model file.

    Example:
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits()
        >>> model = ConvolutionalClassifier(epochs=5, random_state=0)
        >>> model.fit(digits.images, digits.target).n_classical_parameters_
        0
    """

    recipe: Annotated[str, one_of("best", "paper")] = "best"
    channels: Annotated[int | None, integer_range(1) | NONE] = None
    readout: Annotated[str, one_of("summed", "separate")] = "summed"
    starts: Annotated[int | None, integer_range(1) | NONE] = None
    kernel_size: Annotated[int | tuple[int, int], integer_range(2, 8) | _PAIR] = 4
    image_size: Annotated[int, integer_range(2, 512)] = 32
    augment: Annotated[bool | Augmentation, AUGMENT_CONSTRAINT] = True

    network_: dict[str, Any] = field(init=False)

    def check_options(self) -> None:
        super().check_options()
        recipe = ParameterRef("recipe", self.recipe)
        if self.recipe == "best" and (self.channels or self.readout == "separate"):
            option = ParameterRef("channels" if self.channels else "readout")
            raise InputError(option, " applies only to ", ParameterRef("recipe", "paper"), ".")
        if self.recipe == "paper" and isinstance(self.augment, Augmentation):
            raise InputError(ParameterRef("augment"), " does not apply to ", recipe, ".")
        if self.gradient != "exact" and (self.starts or 1) > 1:
            raise InvalidParameterError("starts", "1 unless gradients are exact", self.starts)

    @property
    def stack_(self) -> ConvolutionStack:
        """The fitted model's encoding and layers."""
        check_is_fitted(self)
        encoding, layers = self.network_["encoding"], self.network_["layers"]
        return ConvolutionStack(PatchEncoding(**encoding), [Convolution(**spec) for spec in layers])

    def kernels(self) -> list[Array]:
        """Return each layer's kernels, of shape (n_input_channels, n_output_channels, n_taps)."""
        return self.stack_.kernels(self.weights_)

    def feature_maps(self, X: Any) -> list[Array]:
        """Compute the amplitudes after each convolution layer.

        Args:
            X: Samples in the form that `fit` received.

        Returns:
            For each layer, an array of shape (n_samples, n_channels, height, width).
        """
        stack = self.stack_
        maps = [stack.feature_maps(image, self.weights_) for image in self.encode(X)]
        return [np.array(layer) for layer in zip(*maps, strict=True)]

    def _design(self, training_data: TrainingData, trainer: Trainer) -> Design:
        steps, encoding = self._select_encoding(training_data)
        n_classes = training_data.n_classes
        network: PaperNetwork | FullNetwork
        settings: dict[str, Any]
        if self.recipe == "paper":
            separate = self.readout == "separate"
            channels = self.channels or (1 if separate else _PAPER_CHANNELS)
            network = PaperNetwork(encoding, channels, positions=separate)
            circuit, reduced = network.build_full_circuit(), network.build_reduced_circuit()
            readout, training = _build_paper_readout(network, n_classes), _PAPER_TRAINING
            settings = {"channels": channels}
        else:
            network = FullNetwork(encoding, n_classes)
            circuit, reduced, settings = network.circuit(), None, {"readout": None}
            readout = OutcomeMap.modulo(circuit.n_outcomes, n_classes)
            training = scale_training_config(
                training_data, _BEST_TRAINING, _BEST_SAMPLE_BUDGET, self.augment
            )
            # Each pixel's probability is then its fraction of the image's total intensity.
            steps += [Power(0.5)] if training_data.is_images else []
        # On a device, each further start would cost as many shots again.
        default_starts = _PAPER_STARTS if (self.recipe, self.gradient) == ("paper", "exact") else 1
        shape = (self.starts or default_starts, circuit.n_weights)
        starts = trainer.create_rng("weights").normal(0, _INITIAL_STD[self.recipe], shape)
        settings["starts"] = len(starts)
        layers = [_get_fields(layer) for layer in network.stack.layers]
        extra = {"network": {"encoding": _get_fields(encoding), "layers": layers}}
        return Design(
            circuit,
            readout,
            starts,
            training,
            steps,
            simulation_circuit=reduced,
            settings=settings,
            extra=extra,
        )

    def _select_encoding(
        self, training_data: TrainingData
    ) -> tuple[list[Transform], PatchEncoding]:
        min_qubits = count_readout_qubits(training_data.n_classes) + _EXTRA_QUBITS
        if not training_data.is_images:
            if self.recipe == "paper":
                raise InputError(
                    "The paper's network takes images of shape (n_samples, height, width), and X "
                    "is a table. Reshape it, or use ",
                    ParameterRef("recipe", "best"),
                    ".",
                )
            taps = int(np.prod(np.broadcast_to(self.kernel_size, 2)))
            size = max(training_data.shape[0] + 1, 1 << max(min_qubits, _MIN_QUBITS), taps)
            encoding = PatchEncoding(1, size, 1, (1, taps))
            return fit_amplitude_transforms(training_data, size), encoding
        resize = Resize.from_max_side(training_data.shape, self.image_size)
        while True:
            shape = (resize.height, resize.width, training_data.shape[2])
            encoding = PatchEncoding(*shape, self.kernel_size)
            if self.recipe == "paper" or encoding.n_qubits >= min_qubits:
                return [resize], encoding
            resize = Resize(2 * resize.height, 2 * resize.width)


def _build_paper_readout(network: PaperNetwork, n_classes: int) -> Readout:
    """An outcome's bits are, from the lowest: B's channel, the marker (0), and the position."""
    network.check_classes(n_classes)
    n_channels = 1 << len(network.encoding.groups[1])
    outcomes = np.arange(1 << len(network.measure))
    if network.positions:
        selected = outcomes.reshape(-1, 1 << len(network.marker), n_channels)[:, 0]
        # Each channel starts one position later, so that no class is tied to one corner.
        rotated = [np.roll(row, i) for i, row in enumerate(selected.T[:_SEPARATE_CHANNELS])]
        return SeparateChannels(np.array(rotated), n_classes, _SEPARATE_FLOOR)
    return OutcomeMap(np.where(outcomes < n_classes, outcomes, -1))


def _get_fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}
