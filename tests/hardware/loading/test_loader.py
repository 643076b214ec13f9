"""Approximate amplitude loading, checked with Qiskit's state vector."""

import numpy as np
import pytest
from fake_model import FakeModel
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.quantum_info import Statevector
from sklearn.datasets import load_digits

import qloom
from qloom import Circuit, Input, InputError, Operation, Weight, hardware
from qloom.circuits import ring_tree

DIGITS = load_digits().data[:9]


def measure_fidelity(circuit, row):
    return abs(Statevector(circuit).data @ row) ** 2 / (row @ row)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(0, 40))
def test_prepare_states_meets_budget_and_reports_true_fidelity(seed, n_qubits, budget):
    rows = np.random.default_rng(seed).normal(size=(2, 2**n_qubits))
    for circuit, row in zip(hardware.prepare_states(rows, budget), rows, strict=True):
        pairs = [
            [circuit.find_bit(q).index for q in s.qubits] for s in circuit.get_instructions("cz")
        ]
        assert circuit.num_nonlocal_gates() == len(pairs) <= budget
        assert all(high - low == 1 for low, high in pairs)
        assert circuit.metadata["fidelity"] == pytest.approx(
            measure_fidelity(circuit, row), abs=1e-5
        )


def test_fidelity_rises_with_budget():
    means = [
        np.mean(
            [circuit.metadata["fidelity"] for circuit in hardware.prepare_states(DIGITS, budget)]
        )
        for budget in (0, 6, 10, 20, 40)
    ]
    assert means == sorted(set(means))
    assert means[-1] > 0.995


@pytest.mark.parametrize("index", [0, 5, 31])
def test_prepare_states_is_exact_on_basis_states_and_zero_rows(index):
    rows = np.zeros((2, 32))
    rows[0, index] = -1e-200
    basis, zero = map(Statevector, hardware.prepare_states(rows, 8))
    assert min(basis.probabilities()[index], zero.probabilities()[0]) > 1 - 1e-6


def test_prepare_states_does_not_depend_on_batch():
    assert hardware.prepare_states(DIGITS, 20)[8] == hardware.prepare_states(DIGITS[8:], 20)[0]


@pytest.mark.parametrize(
    ("amplitudes", "budget", "message"),
    [
        ([1, 0], 2, "shape"),
        ([[1, 0, 0]], 2, "shape"),
        ([[1, 1j]], 2, "real"),
        ([[1, np.nan]], 2, "NaN"),
        ([[1, 0]], -1, "max_two_qubit_gates"),
    ],
)
def test_prepare_states_rejects_invalid_arguments(amplitudes, budget, message):
    with pytest.raises(InputError, match=message):
        hardware.prepare_states(amplitudes, budget)


@pytest.fixture(scope="module")
def model():
    gates = [Operation("cry", (4, 5), Weight(0)), Operation("ry", 4, Input(20) * 0.1)]
    return FakeModel(Circuit(6, gates, measure=[5, 4, 3], amplitudes=[*range(62, -1, -1), -1]))


def test_export_sampler_and_engine_agree_on_approximate_loading(model):
    X, loader = DIGITS[:2, :63], hardware.get_amplitude_loader(model.circuit_, 24)
    angles, fidelities = loader.fit(X)
    expected = qloom.compile(loader.circuit, "float64").probabilities(angles, model.weights_)
    distances = np.abs(expected - model.exact(X)).sum(axis=1) / 2
    assert (distances > 1e-4).all()
    assert (distances < np.sqrt(1 - fidelities)).all()
    exported = hardware.to_qiskit(model, X[0], max_loading_gates=24)
    state = Statevector(exported.remove_final_measurements(inplace=False))
    np.testing.assert_allclose(state.probabilities([5, 4, 3]), expected[0], atol=1e-10)
    assert exported.metadata["loading_fidelity"] == fidelities[0]
    sampled = hardware.predict_proba(model, X, "aer", 100_000, max_loading_gates=24)
    np.testing.assert_allclose(sampled, expected, atol=0.008)
    cost = hardware.device_cost(model.circuit_, model.weights_, max_loading_gates=24)
    assert 20 < cost["loading"]["two_qubit_gates"] <= 24
    assert cost["two_qubit_gates"] <= 26


def test_loading_is_exact_if_budget_allows(model):
    assert hardware.get_amplitude_loader(model.circuit_, 57).circuit == model.circuit_
    assert hardware.compute_loading_fidelities(model, DIGITS[:2, :63], 57).tolist() == [1, 1]


def test_loader_rejects_angle_encoded_circuit():
    with pytest.raises(InputError, match="max_loading_gates applies to amplitude-encoded"):
        hardware.get_amplitude_loader(ring_tree(), 150)
