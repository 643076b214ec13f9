"""State vectors, complex inputs and observables, against Qiskit and finite differences."""

import numpy as np
import pytest
import reference
from qiskit.quantum_info import SparsePauliOp

import qloom
from qloom import Circuit, Input, InputError, Noise, Operation, Weight
from qloom.circuits import ring_tree
from qloom.engine import evaluators
from qloom.engine.backends.selection import select_backend


def make_complex(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def make_amplitude_circuit(rng, n_qubits, n_gates=12):
    """Columns 0 to 2 are angles, and columns 3 to 5 are amplitudes of two qubits."""
    body = reference.random_circuit(rng, n_qubits, n_gates, extras=n_qubits < 10)
    chain = [Operation("cry", (q, q + 1), Weight(q % 6)) for q in range(n_qubits - 1)]
    circuit = body.replace(
        operations=[*chain, *body.operations], amplitudes=(5, -1, 3, 4), n_inputs=6
    )
    X, direction = make_complex(rng, 2, 2, 6)
    X.imag[:, :3] = direction.imag[:, :3] = 0
    return circuit, X, direction / 4


def compute_states(circuit, X, w):
    return np.array([reference.final_state(circuit, x, w).data for x in X])


@pytest.mark.parametrize(
    ("n_qubits", "is_complex", "device"),
    [
        *((n, flag, device) for n in (2, 5) for flag in (0, 1) for device in reference.DEVICES),
        (14, 0, "cpu"),
        (14, 1, "cpu"),
    ],
)
def test_statevectors_and_their_vjp_match_qiskit(n_qubits, is_complex, device):
    rng = np.random.default_rng(n_qubits)
    circuit, X, dx = make_amplitude_circuit(rng, n_qubits)
    X, dx = (X, dx) if is_complex else (X.real, dx.real)
    w, dw = rng.normal(size=(2, circuit.n_weights)) / [[1], [10]]
    cotangent, program = (
        make_complex(rng, 2, 2**n_qubits),
        qloom.compile(circuit, "float64", device),
    )
    states = program.compute_statevectors(X, w)
    np.testing.assert_allclose(states, compute_states(circuit, X, w), atol=1e-12)
    input_grad, weight_grad = program.compute_statevector_vjp(X, w, cotangent)
    expected = reference.derivative(
        lambda t: np.vdot(cotangent, compute_states(circuit, X + t * dx, w + t * dw)).real
    )
    assert input_grad.dtype == X.dtype
    assert np.vdot(input_grad, dx).real + weight_grad @ dw == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("device", reference.DEVICES)
@pytest.mark.parametrize("n_samples", [0, 17])
def test_statevectors_include_idle_and_unmeasured_qubits(n_samples, device):
    circuit = Circuit(3, [Operation("x", 0), Operation("ry", 2, Input(0))], measure=[0])
    X = np.linspace(0, 3, n_samples)[:, None]
    states = qloom.compile(circuit, device=device).compute_statevectors(X, [])
    expected = np.cos(X / 2) * np.eye(8)[1] + np.sin(X / 2) * np.eye(8)[5]
    assert states.dtype == np.complex64
    np.testing.assert_allclose(states, expected, atol=1e-6)


def test_statevectors_reject_gate_noise_and_oversized_states():
    with pytest.raises(InputError, match="gate noise"):
        qloom.compile(ring_tree(2, 2), noise=Noise(0.1)).compute_statevectors([[0, 0]], np.ones(8))
    wide = qloom.compile(ring_tree(64, 4))
    with pytest.raises(qloom.TooCostlyError):
        wide.compute_statevectors(np.zeros((0, 64)), np.zeros(wide.circuit.n_weights))


@pytest.mark.parametrize("device", reference.DEVICES)
@pytest.mark.parametrize("method", ["statevector", "contraction"])
def test_complex_input_gradients_follow_pytorch_convention(method, device):
    rng = np.random.default_rng(0)
    circuit, X, direction = make_amplitude_circuit(rng, 4)
    w, cotangent = rng.normal(size=circuit.n_weights), rng.normal(size=(2, circuit.n_outcomes))
    program = qloom.compile(circuit, "float64", device, method=method)
    expected = reference.probabilities(circuit, X, w)
    np.testing.assert_allclose(program.probabilities(X, w), expected, atol=1e-12)
    derivative = reference.derivative(
        lambda t: np.vdot(cotangent, reference.probabilities(circuit, X + t * direction, w))
    )
    input_grad, _ = program.vjp(X, w, cotangent)
    assert np.vdot(input_grad, direction).real == pytest.approx(derivative, abs=1e-10)
    loss, _, input_grad = program.loss_and_grad(X, [1, 0], w, input_grad=True)
    seeds = -np.eye(circuit.n_outcomes)[[1, 0]] / expected / 2
    assert loss == pytest.approx(-np.log(expected[[0, 1], [1, 0]]).mean())
    np.testing.assert_allclose(input_grad, program.vjp(X, w, seeds)[0], atol=1e-10)


def test_complex_input_under_noise_equals_preparing_its_phases():
    loaded = Circuit(2, [Operation("ry", 0, 0.4), Operation("rxx", (0, 1), 0.7)], amplitudes=(0, 1))
    prepared = loaded.replace(operations=[Operation("p", 0, 0.9), *loaded.operations])
    noise, magnitudes = Noise(0, 0.1, 0.05), np.array([[0.6, 0.8]])
    actual = qloom.compile(loaded, noise=noise).probabilities(magnitudes * [1, np.exp(0.9j)], [])
    expected = qloom.compile(prepared, noise=noise).probabilities(magnitudes, [])
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_complex_input_is_rejected_for_angles():
    circuit, X, _ = make_amplitude_circuit(np.random.default_rng(0), 2)
    with pytest.raises(InputError, match="Column 1 of X must have an imaginary part of 0"):
        qloom.compile(circuit).probabilities(X + 1j * np.eye(6)[1], np.ones(circuit.n_weights))
    with pytest.raises(InputError, match=r"X\[0, 4\].*NaN"):
        qloom.compile(circuit).probabilities([[0, 0, 0, 1, complex(0, np.nan), 1]], [])


@pytest.mark.parametrize("n_qubits", [3, 12])
def test_weighted_sums_and_their_vjp_match_qiskit(n_qubits, monkeypatch):
    monkeypatch.setattr(evaluators, "_MAX_CHUNK_VALUES", 1)
    rng, qubits = np.random.default_rng(1), range(n_qubits)
    circuit = reference.random_circuit(rng, n_qubits, 30, extras=False).replace(measure=qubits)
    terms = [
        *(("Z", [q], q - 1.5) for q in qubits),
        ("XY", [0, 2], 0.5),
        ("Z", [1], 2),
        ("", [], 3),
    ]
    hamiltonian, parity = SparsePauliOp.from_sparse_list(terms, n_qubits), "Y" * n_qubits
    observables = [hamiltonian, parity, {parity: -2.0}]
    (x, dx), (w, dw) = rng.normal(size=(2, 3)), rng.normal(size=(2, 6))

    def compute_expected(t):
        state = reference.final_state(circuit, x + t * dx, w + t * dw)
        values = [state.expectation_value(op).real for op in (hamiltonian, SparsePauliOp(parity))]
        return np.array([*values, -2 * values[1]])

    program, X, cotangent = qloom.compile(circuit, "float64"), [x] * 17, rng.normal(size=3)
    np.testing.assert_allclose(
        program.expectations(X, w, observables), [compute_expected(0)] * 17, atol=1e-10
    )
    input_grad, weight_grad = program.vjp(X, w, [cotangent] * 17, observables)
    expected = reference.derivative(lambda t: compute_expected(t) @ cotangent, step=1e-3)
    assert input_grad[-1] @ dx + weight_grad @ dw / 17 == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("paulis", "cause"),
    [
        ("ZZ", "a list"),
        (SparsePauliOp("ZZ"), "a list"),
        (["Z"], "2 letters"),
        ([{"ZZ": 1j}], "real coefficients"),
        ([{"ZZ": np.nan}], "finite"),
        ([3], "SparsePauliOp"),
    ],
)
def test_expectations_reject_invalid_observables(paulis, cause):
    with pytest.raises(InputError, match=cause):
        qloom.compile(Circuit(2, [])).expectations(np.zeros((1, 0)), [], paulis)


def test_program_keeps_the_plan_of_every_basis():
    program = qloom.compile(Circuit(3, [Operation("h", 0)]))
    strings = [a + b + c for a in "XYZ" for b in "XYZ" for c in "XYZ"]
    first = program.expectations(np.zeros((1, 0)), [], strings)
    n_plans = select_backend.cache_info().misses
    np.testing.assert_array_equal(program.expectations(np.zeros((1, 0)), [], strings), first)
    assert select_backend.cache_info().misses == n_plans
