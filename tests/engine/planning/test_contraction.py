"""Contraction of circuits that are too wide for a state vector."""

from itertools import count, islice, pairwise

import numpy as np
import pytest
import reference
from qiskit_aer import AerSimulator

import qloom
from qloom import Circuit, Input, Operation, Weight
from qloom.circuits import pixel_tree, ring_tree


def simulate_with_aer(circuit, x, w):
    bound = reference.qiskit_circuit(circuit, x, w)
    bound.save_probabilities(list(circuit.measure))
    simulator = AerSimulator(method="matrix_product_state", mps_swap_direction="mps_swap_right")
    return simulator.run(bound, shots=1).result().data()["probabilities"]


def make_random_ring(n_qubits, seed):
    """Complex gates around a ring, so that every qubit reaches the measured ones."""
    rng, weights = np.random.default_rng(seed), map(Weight, count())
    operations = [Operation("rx", qubit, Input(qubit)) for qubit in range(n_qubits)]
    for qubit in range(n_qubits):
        gate, pair = rng.choice(["rxx", "rzx", "cp", "ryy"]), (qubit, (qubit + 1) % n_qubits)
        operations += [Operation(str(gate), pair, next(weights))]
        operations += [Operation("u", pair[1], islice(weights, 3))]
    return Circuit(n_qubits, operations, (n_qubits - 1, 0, n_qubits // 2))


@pytest.mark.parametrize(
    "circuit",
    [
        make_random_ring(64, seed=0),
        make_random_ring(101, seed=1),
        pixel_tree(1, 64, 4, bond=1),
        pixel_tree(1, 128, 4, bond=1),
        ring_tree(24, 10),
        # Aer needs minutes for this one.
        pytest.param(ring_tree(64, 4), marks=pytest.mark.accuracy),
    ],
    ids=lambda circuit: f"{circuit.n_qubits} qubits, {circuit.n_weights} weights",
)
def test_contraction_matches_matrix_product_states(circuit):
    rng = np.random.default_rng(circuit.n_qubits)
    x, w = rng.uniform(0, np.pi, circuit.n_inputs), rng.normal(size=circuit.n_weights)
    expected = simulate_with_aer(circuit, x, w)
    for device in reference.DEVICES:
        program = qloom.compile(circuit, "float64", device)
        assert program.method == "contraction"
        np.testing.assert_allclose(program.probabilities([x], w)[0], expected, atol=1e-8)


def test_contraction_cost_is_linear_in_width():
    narrow, wide = (qloom.compile(ring_tree(n_qubits, 4)) for n_qubits in (64, 1024))
    assert wide.cost.gradient_flops < 20 * narrow.cost.gradient_flops
    assert wide.cost.bytes < 100e6
    rng = np.random.default_rng(0)
    X, w = rng.uniform(0, np.pi, (5, 1024)), rng.normal(size=wide.circuit.n_weights)
    _, single = wide.loss_and_grad(X, [0, 1, 2, 3, 0], w)
    _, double = qloom.compile(wide.circuit, "float64").loss_and_grad(X, [0, 1, 2, 3, 0], w)
    assert np.abs(double).max() > 1e-2
    np.testing.assert_allclose(single, double, atol=1e-4)


@pytest.mark.parametrize("n_qubits", [1, 2, 4])
def test_contraction_handles_network_of_one_tensor(n_qubits):
    program = qloom.compile(Circuit(n_qubits, [Operation("h", 0)], [0]), method="contraction")
    np.testing.assert_allclose(program.probabilities([[]], []), [[0.5, 0.5]], atol=1e-6)


@pytest.mark.parametrize("measure", [(0, 63), (27, 28)])
def test_planner_simulates_shallow_grid(measure):
    grid = np.arange(64).reshape(8, 8)
    edges = sorted(pair for line in (*grid, *grid.T) for pair in pairwise(line.tolist()))
    rotations = [[Operation("ry", q, Weight(64 * i + q)) for q in range(64)] for i in range(2)]
    entanglers = [Operation("cz", edge) for edge in edges]
    circuit = Circuit(64, [*rotations[0], *entanglers, *rotations[1], *entanglers], measure)
    w = np.random.default_rng(0).normal(size=128)
    actual = qloom.compile(circuit, "float64").probabilities([[]], w)

    # The last layer of CZ is diagonal, so only the measured qubits and their neighbors matter.
    qubits = sorted({qubit for edge in edges if {*edge} & {*measure} for qubit in edge})
    local = [
        gate.replace(qubits=map(qubits.index, gate.qubits))
        for gate in circuit.operations
        if {*gate.qubits} <= {*qubits}
    ]
    expected = reference.probabilities(
        Circuit(len(qubits), local, map(qubits.index, measure)), [[]], w
    )
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_planner_selects_cheaper_method():
    layer = [Operation("rxx", (a, b), Input(0)) for a in range(8) for b in range(a)]
    assert qloom.compile(Circuit(8, layer * 2, [0])).method == "statevector"
    assert qloom.compile(ring_tree(16, 4)).method == "contraction"
