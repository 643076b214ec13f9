"""Approximate amplitude loading of state vectors, and of a model's samples."""

from functools import lru_cache
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qloom._utils.constraints import integer_range
from qloom._utils.typing import Array, Floats
from qloom.circuits import Circuit, Input
from qloom.circuits.library.patch_encoding import MAX_IMAGE_QUBITS
from qloom.engine import validation
from qloom.engine.planning.gate_counts import count_loading_cx
from qloom.errors import InputError, ParameterRef
from qloom.hardware.loading.staircase import LoadingResult, Staircase
from qloom.hardware.model_protocol import Model
from qloom.hardware.synthesis.synthesizer import synthesize

_MAX_CACHED_VALUES = 1 << 23


def prepare_states(amplitudes: ArrayLike, max_two_qubit_gates: int = 150) -> list[QuantumCircuit]:
    """Build circuits that approximately prepare real states, on a line of qubits.

    Args:
        amplitudes: Shape (n_states, 2**n_qubits), in Qiskit's order. Rows are normalized, and a
            row of zeros stands for basis state 0. Further axes, as of images, are flattened.
        max_two_qubit_gates: The maximum number of CZ gates in each circuit.

    Returns:
        For each row, a circuit of RY gates, and of CZ gates between qubits i and i + 1. Its
        `metadata["fidelity"]` is the fidelity of its state with the row.

    Example:
        >>> (circuit,) = prepare_states([[1, 2, 3, 4]], max_two_qubit_gates=2)
        >>> round(circuit.metadata["fidelity"], 6)
        1.0
    """
    integer_range(0).check("max_two_qubit_gates", max_two_qubit_gates)
    rows = np.asarray(amplitudes)
    size = int(np.prod(rows.shape[1:]))
    if size.bit_count() != 1 or not 2 <= size <= 1 << MAX_IMAGE_QUBITS:
        expected = f"(n_states, 2**n_qubits) with n_qubits in [1, {MAX_IMAGE_QUBITS}]"
        raise InputError(f"amplitudes must have shape {expected}; got {rows.shape}.")
    rows = validation.check_array(rows.reshape(-1, size), "amplitudes", (None, size), 1e300)
    staircase = Staircase(size.bit_length() - 1, max_two_qubit_gates)
    synthesized = synthesize(Circuit(staircase.n_qubits, staircase.operations), [])
    template = synthesized.circuit.remove_final_measurements(inplace=False)
    circuits = []
    for angles, fidelity in zip(*staircase.fit(rows.astype(float)), strict=True):
        circuits.append(template.assign_parameters(angles))
        circuits[-1].metadata = {"fidelity": float(fidelity)}
    return circuits


class AmplitudeLoader:
    """Replaces a circuit's exact amplitude loading by a circuit of limited size.

    Attributes:
        circuit: The circuit with the same weights and outcomes, whose inputs `fit` returns. It is
            the original circuit if exact loading is within the budget.
    """

    def __init__(self, circuit: Circuit, max_loading_gates: int) -> None:
        self._source = self.circuit = circuit
        self._cache: dict[bytes, Floats] = {}
        self._staircase = None
        if count_loading_cx(circuit.n_amplitude_qubits) > max_loading_gates:
            self._staircase = staircase = Staircase(circuit.n_amplitude_qubits, max_loading_gates)
            # Inputs that are also gate angles follow the loading angles.
            variables = (variable for op in circuit.operations for variable in op.variables)
            self._n_angle_inputs = 1 + max(
                (v.index for v in variables if isinstance(v, Input)), default=-1
            )
            inputs = [Input(staircase.n_angles + index) for index in range(self._n_angle_inputs)]
            operations = [op.substitute(inputs=inputs) for op in circuit.operations]
            self.circuit = circuit.replace(
                operations=staircase.operations + operations, amplitudes=(), n_inputs=None
            )

    def fit(self, inputs: Array) -> LoadingResult:
        """Return the inputs of `circuit`, given those of the original circuit. Rows are cached."""
        if np.iscomplexobj(inputs):
            raise InputError(ParameterRef("max_loading_gates"), " supports real amplitudes only.")
        inputs = validation.check_array(inputs, "X", (None, self._source.n_inputs), 1e300)
        if self._staircase is None:
            return LoadingResult(inputs, np.ones(len(inputs)))
        amplitudes = np.pad(inputs.astype(float), ((0, 0), (0, 1)))[:, self._source.amplitudes]
        keys = [sha256(row.tobytes()).digest() for row in amplitudes]
        cache, width = self._cache, self._staircase.n_angles + 1
        if missing := {key: index for index, key in enumerate(keys) if key not in cache}:
            fitted = np.column_stack(self._staircase.fit(amplitudes[[*missing.values()]]))
            cache.update(zip(missing, fitted, strict=True))
        rows = np.array([cache[key] for key in keys]).reshape(-1, width)
        if len(cache) * width > _MAX_CACHED_VALUES:
            self._cache = {}
        return LoadingResult(
            np.hstack([rows[:, :-1], inputs[:, : self._n_angle_inputs]]), rows[:, -1]
        )


@lru_cache(maxsize=4, typed=True)
def get_amplitude_loader(circuit: Circuit, max_loading_gates: int) -> AmplitudeLoader:
    """Return the cached approximate loader of an amplitude-encoded circuit.

    Args:
        circuit: A circuit with `amplitudes`.
        max_loading_gates: The maximum number of two-qubit gates that load a sample.
    """
    integer_range(0).check("max_loading_gates", max_loading_gates)
    if not circuit.amplitudes:
        problem = " applies to amplitude-encoded models only, and this circuit encodes angles."
        raise InputError(ParameterRef("max_loading_gates"), problem)
    return AmplitudeLoader(circuit, max_loading_gates)


def compute_loading_fidelities(model: Model, X: Any, max_loading_gates: int) -> Floats:
    """Compute the fidelity of each sample's approximately loaded state with the exact one.

    Args:
        model: A fitted amplitude-encoded classifier.
        X: Raw samples.
        max_loading_gates: The maximum number of two-qubit gates that load a sample.

    Returns:
        Shape (n_samples,).
    """
    return get_amplitude_loader(model.circuit_, max_loading_gates).fit(model.encode(X)).fidelities
