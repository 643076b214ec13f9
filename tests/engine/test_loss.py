"""`loss_and_grad` and `expectations` against Qiskit and finite differences."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.quantum_info import Pauli
from scipy.special import log_softmax

import qloom
from qloom.circuits import ring_tree

CIRCUIT = ring_tree(4, 8)
READOUTS = {
    "plain": {"n_classes": 3},
    "sharp": {"n_classes": 5, "beta": 7.0},
    "discarding": {"outcome_classes": [2, -1, 0, 1, -1, -1, 1, 0] * 2, "beta": 2.0},
    "weighted": {"n_classes": 3, "sample_weight": [0.2, 3.0, 0.0]},
}


def compute_reference_loss(
    X, y, w, n_classes=3, beta=1.0, outcome_classes=None, sample_weight=None
):
    classes = np.arange(16) % n_classes if outcome_classes is None else np.array(outcome_classes)
    class_probabilities = reference.probabilities(CIRCUIT, X, w) @ (
        classes[:, None] == range(n_classes)
    )
    losses = -log_softmax(beta * np.log(class_probabilities), axis=1)[range(len(y)), y]
    return np.average(losses, weights=sample_weight)


@pytest.mark.parametrize("device", reference.DEVICES)
@pytest.mark.parametrize("method", ["statevector", "contraction"])
@pytest.mark.parametrize("name", READOUTS)
def test_loss_and_grad_matches_finite_differences(name, method, device):
    rng, readout, y = np.random.default_rng(1), READOUTS[name], [2, 0, 1]
    X, direction_x = rng.normal(size=(2, 3, 4))
    w, direction_w = rng.normal(size=(2, CIRCUIT.n_weights))
    direction_x, direction_w = direction_x / 10, direction_w / 10
    program = qloom.compile(CIRCUIT, "float64", device, method=method)
    loss, dw, dX = program.loss_and_grad(X, y, w, input_grad=True, **readout)
    derivative = reference.derivative(
        lambda t: compute_reference_loss(X + t * direction_x, y, w + t * direction_w, **readout)
    )
    assert loss == pytest.approx(compute_reference_loss(X, y, w, **readout), abs=1e-10)
    assert np.vdot(dX, direction_x) + np.vdot(dw, direction_w) == pytest.approx(
        derivative, abs=1e-10
    )
    np.testing.assert_allclose(program.loss_and_grad(X, y, w, **readout)[1], dw, atol=1e-12)


@pytest.mark.parametrize("device", reference.DEVICES)
def test_expectations_match_qiskit(device):
    rng, paulis = np.random.default_rng(2), ["ZZI", "XIY", "IIZ", "YXZ", "III"]
    body = reference.random_circuit(rng, 4, 20, extras=False)
    circuit = qloom.Circuit(4, body.operations, (3, 0, 2), n_inputs=3, n_weights=6)
    (x, direction_x), (w, direction_w) = rng.normal(size=(2, 3)), rng.normal(size=(2, 6))
    cotangent = rng.normal(size=5)

    def expected(t):
        state = reference.final_state(circuit, x + t * direction_x, w + t * direction_w)
        return np.real([state.expectation_value(Pauli(p), [3, 0, 2]) for p in paulis])

    program = qloom.compile(circuit, "float64", device)
    np.testing.assert_allclose(program.expectations([x], w, paulis)[0], expected(0), atol=1e-10)
    dX, dw = program.vjp([x], w, [cotangent], paulis)
    derivative = reference.derivative(lambda t: expected(t) @ cotangent, step=1e-3)
    assert dX[0] @ direction_x + dw @ direction_w == pytest.approx(derivative, abs=1e-10)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 8), st.integers(1, 40), st.booleans())
def test_methods_agree_on_any_circuit_and_batch(seed, n_qubits, n_samples, real):
    rng = np.random.default_rng(seed)
    circuit = reference.random_circuit(rng, n_qubits, 14, real=real)
    X, w = rng.normal(size=(n_samples, circuit.n_inputs)), rng.normal(size=circuit.n_weights)
    cotangent = rng.normal(size=(n_samples, circuit.n_outcomes))
    programs = [qloom.compile(circuit, "float64", method=m) for m in ("statevector", "contraction")]
    results = [(p.probabilities(X, w), *p.vjp(X, w, cotangent)) for p in programs]
    np.testing.assert_allclose(results[0][0].sum(axis=1), 1, atol=1e-12)
    for first, second in zip(*results, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-10)
