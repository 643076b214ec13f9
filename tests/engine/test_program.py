"""Both methods against Qiskit, on seeded random circuits."""

from itertools import product

import numpy as np
import pytest
import reference

import qloom
from qloom.circuits import GATES, Circuit, Input, Operation, Weight

TOLERANCES = {"float64": 1e-10, "float32": 1e-5}
METHODS = ["statevector", "contraction"]


def assert_matches_reference(circuit, rng, methods=METHODS, n_samples=2):
    X, w = rng.uniform(-1, 1, (n_samples, circuit.n_inputs)), rng.normal(size=circuit.n_weights)
    cotangent = rng.normal(size=(n_samples, circuit.n_outcomes))
    direction_x, direction_w = rng.normal(size=X.shape), rng.normal(size=w.shape)
    direction_x, direction_w = (
        direction_x / np.linalg.norm(direction_x),
        direction_w / np.linalg.norm(direction_w),
    )

    def objective(X, w):
        return np.vdot(cotangent, reference.probabilities(circuit, X, w))

    expected = reference.probabilities(circuit, X, w)
    derivative_x = reference.derivative(lambda t: objective(X + t * direction_x, w))
    derivative_w = reference.derivative(lambda t: objective(X, w + t * direction_w))
    for method, device in product(methods, reference.DEVICES):
        for dtype, tolerance in TOLERANCES.items():
            program = qloom.compile(circuit, dtype, device, method=method)
            close = {"atol": tolerance, "rtol": 0, "err_msg": f"{method}, {dtype}, {device}"}
            np.testing.assert_allclose(program.probabilities(X, w), expected, **close)
            dX, dw = program.vjp(X, w, cotangent)
            np.testing.assert_allclose(np.vdot(dX, direction_x), derivative_x, **close)
            np.testing.assert_allclose(np.vdot(dw, direction_w), derivative_w, **close)
            if device == "cpu":
                _, weights_only = program.vjp(X, w, cotangent, input_grad=False)
                np.testing.assert_allclose(weights_only, dw, **close)


@pytest.mark.parametrize("name", GATES)
def test_program_matches_qiskit_for_each_gate(name):
    rng, gate = np.random.default_rng(0), GATES[name]

    def make_random_layer():
        return [Operation("u", qubit, rng.normal(size=3)) for qubit in range(3)]

    params = [Weight(i) + Input(i) for i in range(gate.n_params)]
    operations = [
        *make_random_layer(),
        Operation(name, (2, 0, 1)[: gate.n_qubits], params),
        *make_random_layer(),
    ]
    assert_matches_reference(Circuit(3, operations, (1, 2, 0), n_inputs=4, n_weights=4), rng)


@pytest.mark.parametrize("seed", range(21))
def test_program_matches_reference_on_random_circuits(seed):
    rng = np.random.default_rng(seed)
    n_qubits = 1 + seed % 7
    amplitudes = rng.integers(1, n_qubits + 1) if seed % 5 == 0 else 0
    options = {"real": seed % 3 == 0, "extras": seed % 2 == 0, "amplitudes": amplitudes}
    assert_matches_reference(reference.random_circuit(rng, n_qubits, 24, **options), rng)


@pytest.mark.parametrize(
    ("n_qubits", "real", "amplitudes"), [(14, False, 0), (15, True, 6), (17, False, 0)]
)
def test_blocked_statevector_matches_qiskit(n_qubits, real, amplitudes):
    rng = np.random.default_rng(n_qubits)
    options = {"real": real, "amplitudes": amplitudes, "extras": n_qubits < 16}
    body = reference.random_circuit(rng, n_qubits, 30, **options)
    chain = [Operation("cry", (q, q + 1), Weight(q % 6)) for q in range(n_qubits - 1)]
    operations = [*chain[::2], *body.operations, *chain]
    measure = (n_qubits - 1, 0, 7)
    circuit = Circuit(n_qubits, operations, measure, amplitudes=body.amplitudes)
    assert_matches_reference(circuit, rng, ["statevector"], n_samples=1)


@pytest.mark.parametrize(("seed", "n_qubits"), [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 14)])
def test_rotation_sequences_with_affine_angles_match_qiskit(seed, n_qubits):
    rng, operations = np.random.default_rng(seed), []

    def make_angle(per_sample):
        w, x = [*map(Weight, rng.integers(6, size=3))], [*map(Input, rng.integers(3, size=3))]
        if not per_sample:
            return w[0] - 2 * w[1] + 0.3
        choices = [
            x[0],
            w[0] + w[1] * x[0] + x[1] * w[2] * 0.5,
            (x[0] - x[1] + 1) * w[0],
            x[0] - x[2],
        ]
        return choices[rng.integers(len(choices))]

    for layer in range(3):
        for qubit in range(n_qubits):
            controls = [0] if qubit and rng.random() < 0.2 else []
            per_sample = rng.random() < 0.7
            for gate in rng.choice(["rx", "ry", "rz"], rng.integers(1, 5)):
                angle = make_angle(per_sample)
                operations.append(Operation(str(gate), qubit, angle, controls=controls))
        operations += [Operation("cz", (q, q + 1)) for q in range(layer % 2, n_qubits - 1, 2)]
    methods = METHODS if n_qubits < 10 else ["statevector"]
    measure = range(1, n_qubits, 2) if n_qubits > 1 else [0]
    circuit = Circuit(n_qubits, operations, measure, n_inputs=3, n_weights=6)
    assert_matches_reference(circuit, rng, methods, n_samples=1)


@pytest.mark.parametrize("n_qubits", [2, 3, 5, 8])
def test_program_matches_qiskit_on_ring_tree(n_qubits):
    assert_matches_reference(qloom.circuits.ring_tree(n_qubits, 3), np.random.default_rng(n_qubits))


@pytest.mark.parametrize("seed", range(100, 106))
def test_checkpointed_contraction_matches_qiskit(seed, monkeypatch):
    monkeypatch.setattr("qloom.engine.backends.cpu.backend._MAX_CONTRACTION_BYTES", 0)
    rng = np.random.default_rng(seed)
    options = {"real": seed % 3 == 0, "amplitudes": 2 * (seed % 4 == 0)}
    assert_matches_reference(
        reference.random_circuit(rng, 2 + seed % 5, 24, **options), rng, ["contraction"]
    )
