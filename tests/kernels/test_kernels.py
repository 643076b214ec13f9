"""Both kernels and the feature maps, against Qiskit and PennyLane."""

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Pauli, Statevector

import qloom
from qloom import InputError, kernels
from qloom.errors import TooCostlyError
from qloom.kernels import compute_gram_matrix, compute_pauli_features, fidelity

QISKIT_MAP = zz_feature_map(3)
FEATURE_MAP = qloom.from_qiskit(QISKIT_MAP, QISKIT_MAP.parameters, measure=[1])
X = np.random.default_rng(0).uniform(-1, 1, (13, 3))
STATES = [Statevector(QISKIT_MAP.assign_parameters(x)) for x in X]
GRAM = np.array([[abs(a.inner(b)) ** 2 for b in STATES] for a in STATES])


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 14), st.integers(1, 14), st.integers(1, 13))
def test_gram_matrix_matches_qiskit_for_any_blocking(block_size, tile_size, n_columns):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fidelity, "_MAX_BLOCK_COLUMNS", block_size)
        patch.setattr(fidelity, "_MAX_TILE_ROWS", tile_size)
        square = compute_gram_matrix(FEATURE_MAP, X)
        rectangular = compute_gram_matrix(FEATURE_MAP, X, X[-n_columns:])
    np.testing.assert_allclose(square, GRAM, atol=1e-12)
    np.testing.assert_array_equal(square, square.T)
    np.testing.assert_allclose(rectangular, GRAM[:, -n_columns:], atol=1e-12)


def test_gram_matrix_simulates_each_sample_once(monkeypatch):
    counts, compute_statevectors = [], qloom.engine.Program.compute_statevectors

    def count_samples(self, inputs, weights):
        counts.append(len(inputs))
        return compute_statevectors(self, inputs, weights)

    monkeypatch.setattr(qloom.engine.Program, "compute_statevectors", count_samples)
    compute_gram_matrix(FEATURE_MAP, np.tile(X, (30, 1)))
    assert sum(counts) == 30 * len(X)


def test_gram_matrix_with_shots_is_symmetric_and_binomial():
    gram = compute_gram_matrix(FEATURE_MAP, X, shots=400, seed=0)
    np.testing.assert_array_equal(gram, gram.T)
    np.testing.assert_array_equal(gram.diagonal(), 1)
    entries = np.tril_indices(len(X), -1)
    z_scores = (gram - GRAM)[entries] / np.sqrt(GRAM[entries] * (1 - GRAM[entries]) / 400)
    assert abs(z_scores.mean()) < 4 / np.sqrt(len(z_scores))
    assert z_scores.std() == pytest.approx(1, abs=4 / np.sqrt(2 * len(z_scores)))


@pytest.mark.parametrize("max_joint_qubits", [3, 2])
def test_pauli_features_match_qiskit(monkeypatch, max_joint_qubits):
    monkeypatch.setattr("qloom.kernels.projected._MAX_JOINT_QUBITS", max_joint_qubits)
    expected = [
        [state.expectation_value(Pauli(p), [qubit]).real for qubit in range(3) for p in "XYZ"]
        for state in STATES
    ]
    np.testing.assert_allclose(compute_pauli_features(FEATURE_MAP, X), expected, atol=1e-12)
    errors = compute_pauli_features(FEATURE_MAP, X, shots=10_000, seed=0) - expected
    assert 0 < np.abs(errors).max() < 5 / np.sqrt(10_000)


def apply_separable_map(x):
    for qubit in [0, 1, 2] * 2:
        qml.RX(np.pi / 4, qubit)
        qml.RY(x[qubit], qubit)


def apply_hamiltonian_map(x):
    for qubit, angles in enumerate(np.random.default_rng(5).uniform(0, 2 * np.pi, (4, 3))):
        qml.Rot(*angles, qubit)
    for qubit in [0, 1, 2] * 2:
        for gate in qml.IsingXX, qml.IsingYY, qml.IsingZZ:
            gate(x[qubit] * 0.4 * 3 / 2, [qubit, qubit + 1])


@pytest.mark.parametrize(
    ("feature_map", "apply_map"),
    [
        (kernels.iqp(3, 2), lambda x: qml.IQPEmbedding(x, range(3), n_repeats=2)),
        (kernels.separable(3, 2), apply_separable_map),
        (kernels.hamiltonian(3, 2, time=0.4, seed=5), apply_hamiltonian_map),
    ],
    ids=["iqp", "separable", "hamiltonian"],
)
def test_feature_map_matches_pennylane(feature_map, apply_map):
    @qml.qnode(qml.device("default.qubit"))
    def compute_state(x):
        apply_map(x)
        return qml.state()

    states = np.array([compute_state(x) for x in X[:4]])
    expected = np.abs(states @ states.conj().T) ** 2
    np.testing.assert_allclose(compute_gram_matrix(feature_map, X[:4]), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((QISKIT_MAP, X), InputError, "feature_map must be a qloom.Circuit"),
        ((FEATURE_MAP, X[:, :2]), InputError, "shape"),
        ((qloom.circuits.ring_tree(3, 2), X), InputError, "unbound weights"),
        ((FEATURE_MAP, np.zeros((2_000_000, 3))), TooCostlyError, "2,000,000 x 2,000,000"),
        ((kernels.separable(50), np.zeros((2, 50))), TooCostlyError, "50 qubits"),
    ],
)
def test_gram_matrix_rejects_invalid_input(arguments, error, message):
    with pytest.raises(error, match=message):
        compute_gram_matrix(*arguments)
