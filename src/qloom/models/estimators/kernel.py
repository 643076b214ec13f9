"""The support vector classifier with a quantum kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import numpy as np
from sklearn.utils import gen_batches
lazy from sklearn.metrics.pairwise import rbf_kernel

from qloom import kernels
from qloom._utils.constraints import BOOLEAN, NONE, integer_range, one_of, real_range
from qloom._utils.resources import get_memory_limit
from qloom._utils.typing import Array
from qloom.circuits import Circuit, Noise, remove_entanglers
from qloom.errors import InputError, InvalidParameterError, ParameterRef, TooCostlyError
from qloom.kernels.validation import FEATURE_MAP
from qloom.models.base_classifier import SHOTS, Classifier, Measurement
from qloom.models.estimators.defaults import fit_input_steps
from qloom.models.preprocessing.states import is_complex_table
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import (
    Affine,
    Select,
    Transform,
    apply_transforms,
    invert_scale,
)
from qloom.models.training.svm import SupportVectorMachine, select_hyperparameters
from qloom.models.training.trainer import Trainer

MAX_SAMPLES = 20_000
MAX_CLASSES = 256
_FEATURE_MAPS = {
    "iqp": kernels.iqp,
    "separable": kernels.separable,
    "hamiltonian": kernels.hamiltonian,
}
# The first of each is the default for a training set that is too small to cross-validate.
_BANDWIDTHS = (0.4, 1.0, 0.2, 0.1, 0.05)
_PENALTIES = (10.0, 1.0, 100.0, 1000.0)
_MAX_DIRECT_FEATURES, _N_COMPONENTS = 12, 10
# Limits on n_samples**2 * 2**n_qubits: for the default width, and for any fidelity kernel.
_DEFAULT_PRODUCTS, _MAX_PRODUCTS = 1 << 36, 1 << 44
_CHUNK_ENTRIES = 1 << 23


@dataclass(kw_only=True, repr=False, eq=False)
class QuantumKernelClassifier(Classifier, kind="kernel"):
    """A support vector machine whose kernel compares the quantum states of two samples.

    `bandwidth` and `C`, where they are None, are selected by cross-validation on the training set.

    Args:
        feature_map: "iqp" (the default), "separable", "hamiltonian", or a `Circuit`.
        kernel: "fidelity" is the squared overlap of two states. "projected" is an RBF kernel on
            the Pauli expectation values of each qubit.
        C: The inverse regularization strength of the SVM.
        bandwidth: Each input's training range is mapped to bandwidth * [-pi/2, pi/2], without
            clipping. "unscaled" leaves the inputs unchanged, and is the default for amplitude
            encoding and for a `Circuit` with a given `C`.
        repeats: The number of layers of a named feature map.
        n_qubits: The width of a named feature map. Features that outnumber its inputs are reduced
            by PCA, and fewer are repeated. None gives an input to each of up to 12 features,
            and otherwise uses 10.
        gamma_factor: The projected kernel's gamma is this factor divided by the input count and
            by the variance of the training set's expectation values.
        weights: The values of the feature map's weights, if it has any. They are not trained.
        entangle: False removes the feature map's entangling gates.
        shots: Estimate each kernel entry or expectation value of training from this many shots.

    Attributes:
        C_: The value of `C` that was used.
        bandwidth_: The value of `bandwidth` that was used.
        gamma_: The projected kernel's gamma, or None for the fidelity kernel.
        support_vectors_: The circuit inputs of the support vectors, or for the projected kernel
            their expectation values.
        n_support_: The number of support vectors of each class.
        machine_: The dual coefficients and intercepts.
        n_training_shots_: The shots that the training set's kernel matrix used.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> QuantumKernelClassifier(random_state=0).fit(X, y).predict(X[:2])
        array([0, 0])
    """

    feature_map: Annotated[Circuit | str | None, FEATURE_MAP | one_of(*_FEATURE_MAPS) | NONE] = (
        field(default=None, kw_only=False)
    )
    kernel: Annotated[str, one_of("fidelity", "projected")] = field(
        default="fidelity", kw_only=False
    )
    C: Annotated[float | None, real_range(1e-9) | NONE] = field(default=None, kw_only=False)
    bandwidth: Annotated[float | str | None, real_range(1e-9) | one_of("unscaled") | NONE] = None
    repeats: Annotated[int, integer_range(1, 100)] = 1
    n_qubits: Annotated[int | None, integer_range(1, 256) | NONE] = None
    gamma_factor: Annotated[float, real_range(1e-9)] = 1.0
    weights: Sequence[float] | Array | None = None
    entangle: Annotated[bool, BOOLEAN] = True
    shots: Annotated[int | None, SHOTS] = None

    C_: float = field(init=False)
    bandwidth_: float | str = field(init=False)
    gamma_: float | None = field(init=False)
    support_vectors_: Array = field(init=False)
    machine_: SupportVectorMachine = field(init=False)
    n_training_shots_: int = field(init=False)

    def check_options(self) -> None:
        super().check_options()
        if isinstance(self.feature_map, Circuit):
            if self.n_qubits or self.repeats != 1:
                option = ParameterRef("n_qubits" if self.n_qubits else "repeats")
                raise InputError(option, " applies only to a named feature map.")
            if not self.feature_map.n_inputs:
                raise InputError(f"A feature map needs inputs; got {self.feature_map}.")
        if self.gamma_factor != 1 and self.kernel != "projected":
            projected = ParameterRef("kernel", "projected")
            raise InputError(ParameterRef("gamma_factor"), " applies only to ", projected, ".")

    @property
    def n_support_(self) -> Array:
        return self.machine_.counts

    @property
    def shots_spent_(self) -> int:
        return self.n_training_shots_

    @property
    def n_circuit_parameters_(self) -> int:
        return 0

    @property
    def n_classical_parameters_(self) -> int:
        svm_size = self.support_vectors_.size + self.machine_.n_parameters
        return super().n_classical_parameters_ + svm_size

    def _takes_states(self, X: Any) -> bool:
        circuit = self.feature_map
        return isinstance(circuit, Circuit) and bool(circuit.amplitudes) and is_complex_table(X)

    def _fit(self, training_data: TrainingData, trainer: Trainer) -> dict[str, Any]:
        circuit = self._build_feature_map(training_data)
        self._check_cost(circuit, training_data)
        n_features, n_inputs = math.prod(training_data.shape), circuit.n_inputs
        steps: list[Transform] = [Select([index % n_features for index in range(n_inputs)])]
        if n_features > n_inputs or not self.n_qubits:
            steps, _ = fit_input_steps("auto", n_inputs, training_data, trainer)
        inputs = training_data.transform(steps, np.float64)
        samples = self._apply_class_weight(training_data).to_batch(inputs)
        measurement = Measurement(self.shots, trainer.create_rng("shots"))

        def compute_gram(scaling: list[Transform], inputs: Array) -> Array:
            return self._fit_kernel(circuit, apply_transforms(scaling, inputs), measurement)[0]

        bandwidths = self._list_bandwidths(circuit)
        scalings = [_fit_scaling(inputs, b, n_features > n_inputs) for b in bandwidths]
        _, index, C, inverse_temperature = select_hyperparameters(
            samples,
            [partial(compute_gram, scaling) for scaling in scalings],
            _PENALTIES if self.C is None else [self.C],
            trainer.create_rng("folds"),
        )
        inputs = apply_transforms(scalings[index], inputs)
        gram, vectors, gamma = self._fit_kernel(circuit, inputs, measurement)
        machine = SupportVectorMachine.fit(gram, samples.labels, C, samples.sample_weight)
        n_circuits = math.comb(len(inputs), 2) if gamma is None else 3 * len(inputs)
        return {
            "steps": [*steps, *scalings[index]],
            "decoder": [],
            "circuit": circuit,
            "weights": np.array(() if self.weights is None else self.weights, np.float64),
            "inverse_temperature": inverse_temperature,
            "settings": self._get_named_map_settings(circuit)
            | {"C": C, "bandwidth": bandwidths[index], "gamma_factor": gamma and self.gamma_factor},
            "C": C,
            "bandwidth": bandwidths[index],
            "gamma": gamma,
            "support_vectors": vectors[machine.support],
            "machine": machine,
            "n_training_shots": n_circuits * int(self.shots or 0),
        }

    def _fit_kernel(
        self, circuit: Circuit, inputs: Array, measurement: Measurement
    ) -> tuple[Array, Array, float | None]:
        """Return the Gram matrix, the vectors that the kernel compares, and its gamma."""
        options = self._get_kernel_options(self.weights, measurement)
        if self.kernel == "fidelity":
            return kernels.compute_gram_matrix(circuit, inputs, **options), inputs, None
        features = kernels.compute_pauli_features(circuit, inputs, **options)
        variance = float(features.var()) or 1.0
        gamma = self.gamma_factor / (variance * min(circuit.n_inputs, circuit.n_qubits))
        return rbf_kernel(features, gamma=gamma), features, gamma

    def _compute_logits(self, X: Array, measurement: Measurement) -> Array:
        if (max_gates := measurement.max_loading_gates) is not None:
            raise InvalidParameterError("max_loading_gates", "unset for a kernel model", max_gates)
        if self.gamma_ is None and measurement.noise not in (None, Noise()):
            raise InputError(
                "The fidelity kernel is simulated on pure states, so it takes no ",
                ParameterRef("noise"),
                ". Use ",
                ParameterRef("kernel", "projected"),
                ".",
            )
        options, vectors = (
            self._get_kernel_options(self.weights_, measurement),
            self._map_encoded(X),
        )
        compute_kernel: Callable[..., Array]
        if self.gamma_ is None:
            compute_kernel = partial(kernels.compute_gram_matrix, self.circuit_, **options)
        else:
            options["noise"] = measurement.noise
            vectors = kernels.compute_pauli_features(self.circuit_, vectors, **options)
            compute_kernel = partial(rbf_kernel, gamma=self.gamma_)
        chunk_size = _CHUNK_ENTRIES // max(len(self.support_vectors_), len(self.classes_) ** 2)
        chunks = (vectors[chunk] for chunk in gen_batches(len(vectors), chunk_size))
        matrices = (compute_kernel(X=chunk, Y=self.support_vectors_) for chunk in chunks)
        return np.vstack(list(map(self.machine_.compute_logits, matrices)))

    def _get_named_map_settings(self, circuit: Circuit) -> dict[str, Any]:
        if isinstance(self.feature_map, Circuit):
            return {"repeats": None}
        return {"feature_map": self.feature_map or "iqp", "n_qubits": circuit.n_qubits}

    def _get_kernel_options(self, weights: Any, measurement: Measurement) -> dict[str, Any]:
        sampling = {"weights": weights, "shots": measurement.shots, "seed": measurement.rng}
        return sampling | {"device": self.device, "threads": self.threads}

    def _build_feature_map(self, training_data: TrainingData) -> Circuit:
        circuit = self.feature_map
        if not isinstance(circuit, Circuit):
            n_inputs = math.prod(training_data.shape)
            # Without a bandwidth search there is only one Gram matrix, so it can be wider.
            max_width = math.log2(_DEFAULT_PRODUCTS / len(training_data.labels) ** 2)
            if self.n_qubits:
                n_inputs = max(self.n_qubits - (circuit == "hamiltonian"), 1)
            elif n_inputs > max(_MAX_DIRECT_FEATURES, min(max_width, 20) if self.bandwidth else 0):
                n_inputs = _N_COMPONENTS
            circuit = _FEATURE_MAPS[circuit or "iqp"](n_inputs, self.repeats)
        circuit = circuit.replace(measure=range(circuit.n_qubits))
        return circuit if self.entangle else remove_entanglers(circuit)

    def _list_bandwidths(self, circuit: Circuit) -> list[float | str]:
        if self.bandwidth is not None:
            return [self.bandwidth]
        if not isinstance(self.feature_map, Circuit):
            return [*_BANDWIDTHS]
        return ["unscaled", *(() if self.C or circuit.amplitudes else _BANDWIDTHS)]

    def _check_cost(self, circuit: Circuit, training_data: TrainingData) -> None:
        n_samples = len(training_data.labels)
        max_samples = min(MAX_SAMPLES, math.isqrt(get_memory_limit() // 16))
        if n_samples > max_samples:
            raise TooCostlyError(
                f"The kernel matrix of {n_samples:,} samples needs {8 * n_samples**2 / 2**30:,.1f} "
                f"GiB, and the limit is {max_samples:,} samples. Train on a subset, or use a "
                "variational model, whose cost is linear in the samples."
            )
        if training_data.n_classes > MAX_CLASSES:
            raise TooCostlyError(
                f"An SVM fits a classifier for each pair of classes, so the limit is {MAX_CLASSES} "
                f"classes; got {training_data.n_classes:,}. Use a variational model."
            )
        if self.kernel == "fidelity" and n_samples**2 << circuit.n_qubits > _MAX_PRODUCTS:
            raise TooCostlyError(
                f"The fidelity kernel of {n_samples:,} samples on {circuit.n_qubits} qubits "
                "exceeds the limit n_samples**2 * 2**n_qubits <= 2**44. Use fewer samples or "
                "qubits, or ",
                ParameterRef("kernel", "projected"),
                ".",
            )


def _fit_scaling(inputs: Array, bandwidth: float | str, shared: bool) -> list[Transform]:
    """Center each input's range. With `shared`, all inputs take the scale of the widest."""
    if isinstance(bandwidth, str):
        return []
    low, high = inputs.min(axis=0), inputs.max(axis=0)
    scale = bandwidth * math.pi * invert_scale(np.maximum(high - low, shared * (high - low).max()))
    return [Affine(scale, -scale * (low + high) / 2)]
