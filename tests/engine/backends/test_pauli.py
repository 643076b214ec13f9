"""The Pauli basis backend, compared with Aer's density matrix and finite differences."""

import noise_reference
import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from noise_reference import sample_noise

import qloom
from qloom import Circuit, Input, Noise, Operation, Weight
from qloom.circuits import GATES, ring_tree


def assert_matches_aer(circuit, noise, rng, method="pauli", n_samples=2):
    X, dX = rng.uniform(-1, 1, (2, n_samples, circuit.n_inputs))
    w, dw = rng.normal(size=(2, circuit.n_weights))
    dX, dw = (d / (np.linalg.norm(d) or 1) for d in (dX, dw))
    expected = noise_reference.probabilities(circuit, noise, X, w)
    cotangent = rng.normal(size=expected.shape)
    exact = qloom.compile(circuit, "float64", method=method, noise=noise)
    derivative = reference.derivative(
        lambda t: np.vdot(cotangent, exact.probabilities(X + t * dX, w + t * dw))
    )
    for dtype, tolerance in [("float64", 1e-9), ("float32", 2e-5)]:
        program = qloom.compile(circuit, dtype, method=method, noise=noise)
        np.testing.assert_allclose(program.probabilities(X, w), expected, rtol=0, atol=tolerance)
        d_inputs, d_weights = program.vjp(X, w, cotangent)
        assert np.vdot(d_inputs, dX) + d_weights @ dw == pytest.approx(derivative, abs=tolerance)


def build_brickwork(n_qubits, n_layers):
    gates = []
    for layer in range(n_layers):
        for qubit in range(n_qubits):
            for gate in ("rz", "ry"):
                i = 2 * len(gates)
                gates.append(Operation(gate, qubit, Weight(i) + Weight(i + 1) * Input(i % 3)))
        gates += [Operation("cz", (q, q + 1)) for q in range(layer % 2, n_qubits - 1, 2)]
    return Circuit(n_qubits, gates, measure=[n_qubits - 1, 0, 2])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(0, 6), st.booleans())
def test_pauli_matches_aer_on_random_circuits(seed, n_qubits, n_loaded, calibrated):
    rng = np.random.default_rng(seed)
    circuit = reference.random_circuit(
        rng, n_qubits, 9, amplitudes=n_loaded * (n_loaded <= min(n_qubits, 4))
    )
    circuit = circuit.replace(operations=[op for op in circuit.operations if op.n_qubits <= 3])
    assert_matches_aer(circuit, sample_noise(circuit, rng, calibrated=calibrated), rng)


@pytest.mark.parametrize("name", [name for name, gate in GATES.items() if gate.n_params])
def test_pauli_handles_each_controlled_rotation(name):
    rng, gate = np.random.default_rng(0), GATES[name]
    params = [Weight(i) * 2 + Input(i) for i in range(gate.n_params)]
    middle = Operation(name, (2, 0)[: gate.n_qubits], params, controls=1, control_state=0)
    mixing = [Operation("u", qubit, rng.normal(size=3)) for qubit in range(3)]
    assert_matches_aer(Circuit(3, [*mixing, middle, *mixing]), Noise(0.01, 0.002), rng)


@pytest.mark.parametrize("rate", [0.005, 0.4, 1.0])
def test_pauli_gradient_is_stable_under_strong_noise(rate):
    assert_matches_aer(build_brickwork(5, 8), Noise(rate / 9, rate), np.random.default_rng(0))


def test_pauli_applies_wide_loading_noise_and_traces_out_unused_qubits():
    gates = [Operation("cry", (q, q + 1), Weight(q)) for q in (1, 2, 3, 4)]
    circuit = Circuit(6, gates, measure=[5, 2], amplitudes=[*range(30), -1, 3])
    assert_matches_aer(circuit, Noise(0.01, 0.01), np.random.default_rng(0))


def test_contraction_matches_aer_with_relaxation():
    rng, circuit = np.random.default_rng(0), ring_tree(4, 4)
    assert_matches_aer(circuit, sample_noise(circuit, rng, calibrated=True), rng, "contraction")


@pytest.mark.parametrize("threads", [1, 3])
def test_pauli_loss_matches_contraction_on_ragged_batches(threads):
    rng, circuit = np.random.default_rng(0), build_brickwork(5, 4)
    X, w = rng.normal(size=(203, 3)), rng.normal(size=circuit.n_weights)
    y, noise = rng.integers(3, size=203), sample_noise(circuit, rng)
    options = {"beta": 3.0, "sample_weight": rng.random(203), "input_grad": True}
    actual, expected = (
        qloom.compile(circuit, "float64", method=m, threads=threads, noise=noise).loss_and_grad(
            X, y, w, 3, **options
        )
        for m in ("pauli", "contraction")
    )
    for left, right in zip(actual, expected, strict=True):
        np.testing.assert_allclose(left, right, rtol=0, atol=1e-10)


def test_auto_selects_pauli_for_deep_circuits_and_contraction_for_trees():
    noise = Noise(0.001, 0.01)
    assert qloom.compile(build_brickwork(6, 30), noise=noise).method == "pauli"
    assert qloom.compile(ring_tree(8, 4), noise=noise).method == "contraction"


def test_pauli_rejects_wide_gates_and_wide_states():
    circuit = Circuit(5, [Operation("x", 0, controls=range(1, 5))])
    with pytest.raises(qloom.InputError, match="at most 4 qubits"):
        qloom.compile(circuit, method="pauli", noise=Noise(0, 0.01))
    with pytest.raises(qloom.TooCostlyError):
        qloom.compile(ring_tree(30), method="pauli", noise=Noise(0, 0.01))
