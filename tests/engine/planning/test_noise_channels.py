"""The noisy engine against Aer's density matrix."""

import pickle

import noise_reference
import numpy as np
import pytest
import reference
from noise_reference import sample_noise
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qloom
from qloom.circuits import GATES, Circuit, Input, Operation, Weight, ring_tree
from qloom.circuits.dense_gates import count_weights
from qloom.circuits.library.baselines import cong, mera, ttn
from qloom.circuits.library.pixel_tree import pixel_tree
from qloom.circuits.noise import Noise
from qloom.engine.planning.gate_counts import count_cx, count_loading_cx
from qloom.hardware.synthesis.synthesizer import synthesize

TOLERANCES = {"float64": 1e-10, "float32": 1e-5}


def sample_arguments(circuit, rng, n_rows=2):
    return rng.uniform(-1, 1, (n_rows, circuit.n_inputs)), rng.normal(size=circuit.n_weights)


def assert_agrees(circuit, noise, rng, expect=noise_reference.probabilities, **options):
    """Probabilities against `expect`, and gradients against differences of those probabilities."""
    X, w = sample_arguments(circuit, rng)
    expected = expect(circuit, noise, X, w)
    cotangent = rng.normal(size=expected.shape)
    direction_x, direction_w = (a / np.linalg.norm(a) for a in sample_arguments(circuit, rng))
    exact = qloom.compile(circuit, "float64", noise=noise, **options)
    derivative = reference.derivative(
        lambda t: np.vdot(cotangent, exact.probabilities(X + t * direction_x, w + t * direction_w))
    )
    for device in reference.DEVICES:
        for dtype, tolerance in TOLERANCES.items():
            program = qloom.compile(circuit, dtype, device, noise=noise, **options)
            close = {"atol": tolerance, "rtol": 0, "err_msg": f"{dtype}, {device}"}
            np.testing.assert_allclose(program.probabilities(X, w), expected, **close)
            dX, dw = program.vjp(X, w, cotangent)
            np.testing.assert_allclose(
                np.vdot(dX, direction_x) + dw @ direction_w, derivative, **close
            )


def test_ring_tree_matches_aer_noise_model():
    circuit, model = ring_tree(8, 10), NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.004, 1), ["h", "ry"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.03, 2), "cx")

    def simulate_in_aer(circuit, noise, X, w):
        bound = [reference.qiskit_circuit(circuit, x, w) for x in X]
        for each in bound:
            each.save_probabilities(circuit.measure)
        result = AerSimulator(method="density_matrix", noise_model=model).run(bound).result()
        outcomes = np.array([result.data(row)["probabilities"] for row in range(len(X))])
        return noise_reference.apply_readout_error(outcomes, noise)

    rng = np.random.default_rng(0)
    assert_agrees(circuit, sample_noise(circuit, rng, 0.004, 0.03), rng, simulate_in_aer)


TREES = {
    "ring-tree": ring_tree(5, 3),
    "pixel tree": pixel_tree(2, 3, 4),
    "thin pixel tree": pixel_tree(2, 4, 2, bond=1),
    "ttn": ttn(block="so4"),
    "mera": mera(10, block="ttn"),
    "cong": cong(4, block="ttn", encoding="angle"),
}


@pytest.mark.parametrize("name", TREES)
def test_tree_circuits_match_aer(name):
    rng = np.random.default_rng(1)
    assert_agrees(TREES[name], sample_noise(TREES[name], rng, 0.01, 0.004), rng)


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits_match_aer(seed):
    rng = np.random.default_rng(seed)
    n_qubits = 1 + seed % 4
    options = {"real": seed % 5 == 0, "amplitudes": n_qubits * (seed % 3 == 0)}
    body = reference.random_circuit(rng, n_qubits, 9, **options)
    rates = [(0.03, 0.004), (0.03, 0.004), (0, 0.004), (0.03, 0)][seed // 3]
    assert_agrees(body, sample_noise(body, rng, *rates), rng)


@pytest.mark.parametrize(("n_qubits", "method"), [(4, "statevector"), (4, "contraction")])
def test_readout_error_works_with_either_method(n_qubits, method):
    rng, circuit = np.random.default_rng(2), ring_tree(n_qubits, 10)
    assert_agrees(circuit, sample_noise(circuit, rng, 0, 0), rng, method=method)


def test_readout_error_works_with_blocked_statevector():
    def simulate_readout_error(circuit, noise, X, w):
        return noise_reference.apply_readout_error(reference.probabilities(circuit, X, w), noise)

    rng, circuit = np.random.default_rng(3), ring_tree(14, 8)
    assert_agrees(
        circuit, sample_noise(circuit, rng, 0, 0), rng, simulate_readout_error, method="statevector"
    )


@pytest.mark.parametrize("device", reference.DEVICES)
def test_loss_uses_noisy_probabilities(device):
    rng, circuit = np.random.default_rng(4), ring_tree(4, 4)
    noise, (X, w), y = sample_noise(circuit, rng), sample_arguments(circuit, rng, 3), [3, 0, 1]
    program = pickle.loads(pickle.dumps(qloom.compile(circuit, "float64", device, noise=noise)))
    probabilities = noise_reference.probabilities(circuit, noise, X, w)
    loss, gradient = program.loss_and_grad(X, y, w, 4)
    assert loss == pytest.approx(-np.log(probabilities[range(3), y]).mean(), abs=1e-10)
    expected = program.vjp(X, w, -np.eye(4)[y] / probabilities / 3)[1]
    np.testing.assert_allclose(gradient, expected, atol=1e-10)


def test_expectations_include_basis_change_and_readout_error():
    circuit = Circuit(2, [Operation("ry", 0, Input(0)), Operation("ry", 1, Weight(0))], (1, 0))
    program = qloom.compile(circuit, "float64", noise=Noise(0.1, 0, [(0.05, 0.05), (0.2, 0.2)]))
    actual = program.expectations([[0.3]], [1.1], ["XI", "IZ"])
    np.testing.assert_allclose(actual, [[np.sin(0.3) * 0.9**2 * 0.6, np.cos(1.1) * 0.9 * 0.9]])


def test_zero_noise_selects_noiseless_plan():
    circuit = ring_tree(8, 4)
    assert qloom.compile(circuit, noise=Noise()).cost == qloom.compile(circuit).cost


def test_noisy_tree_cost_is_linear_in_width():
    noise = Noise(0.001, 0.01, 0.02)
    for small, large in [(ring_tree(16), ring_tree(64)), (pixel_tree(8, 8), pixel_tree(16, 16))]:
        narrow, wide = (qloom.compile(c, noise=noise).cost.flops for c in (small, large))
        assert wide < 5 * narrow


def make_dense_gate(gate, width, first=0, **controls):
    weights = [Weight(first + index) for index in range(count_weights(gate, width))]
    return Operation(gate, range(width), weights, **controls)


OPERATIONS = {
    **{
        name: [Operation(name, range(gate.n_qubits), [0.3, 0.5, 0.7, 0.9][: gate.n_params])]
        for name, gate in GATES.items()
    },
    **{
        f"{g} {n}": [make_dense_gate(g, n)] for g in ("orthogonal", "unitary") for n in (1, 2, 3, 4)
    },
    "ry, 3 controls": [Operation("ry", 0, 0.3, controls=(1, 2, 3))],
    "x, 2 controls": [Operation("x", 0, controls=(1, 2))],
    "kernel for each channel": [
        make_dense_gate("orthogonal", 2, 6 * state, controls=(2, 3), control_state=state)
        for state in range(4)
    ],
    "controlled unitary": [make_dense_gate("unitary", 2, controls=2)],
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_count_cx_matches_export(name):
    circuit = Circuit(4, OPERATIONS[name])
    weights = np.random.default_rng(0).normal(size=circuit.n_weights)
    exported = synthesize(circuit, weights).circuit.num_nonlocal_gates()
    assert sum(count_cx(circuit.operations)) == exported


def test_count_loading_cx_matches_export():
    exported = synthesize(Circuit(5, [], amplitudes=range(32)), []).circuit
    assert count_loading_cx(5) == exported.num_nonlocal_gates()


def test_compile_rejects_invalid_noise():
    with pytest.raises(qloom.InputError, match="state vector cannot hold"):
        qloom.compile(ring_tree(), method="statevector", noise=Noise(0.1))
    with pytest.raises(qloom.InputError, match=r"must be a qloom\.Noise"):
        qloom.compile(ring_tree(), noise=0.1)
    with pytest.raises(qloom.InputError, match="3 bits, and 2 are measured"):
        qloom.compile(ring_tree(), noise=Noise(readout=np.full((3, 2), 0.1)))
    with pytest.raises(qloom.TooCostlyError, match="gate noise"):
        qloom.compile(Circuit(45, [Operation("h", q) for q in range(45)]), noise=Noise(1e-6))
