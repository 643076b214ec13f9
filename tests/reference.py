"""Slow, independent answers for the engine's tests: Qiskit's simulator, and finite differences."""

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit.library import UnitaryGate, get_standard_gate_name_mapping
from qiskit.quantum_info import Operator, Statevector
from scipy.stats import unitary_group

from qloom.circuits import GATES, Circuit, Function, Input, Operation, Weight
from qloom.circuits.expressions import evaluate

REAL_GATES = ["x", "z", "h", "ry", "cx", "cz", "ch", "cry", "swap", "ccx", "ccz", "cswap"]
DEVICES = ["cpu", "torch-cpu", *["cuda"] * torch.cuda.is_available()]
STANDARD = get_standard_gate_name_mapping()


def cayley(gate, n_qubits, weights):
    size, weights = 2**n_qubits, iter(weights)
    skew = np.zeros((size, size), complex)
    for i in range(size):
        for j in range(i + 1, size):
            skew[i, j] = next(weights)
            skew[j, i] = -skew[i, j]
    for i in range(size * (gate == "unitary")):
        for j in range(i, size):
            value = 1j * next(weights)
            skew[i, j] += value
            skew[j, i] += value * (i != j)
    return np.linalg.solve(np.eye(size) - skew / 2, np.eye(size) + skew / 2)


def qiskit_gate(operation, x, w):
    angles = [float(evaluate(param, np.real(x), w)) for param in operation.params]
    if operation.gate in STANDARD:
        gate = STANDARD[operation.gate].base_class(*angles)
    elif operation.matrix is not None:
        gate = UnitaryGate(np.array(operation.matrix))
    else:
        gate = UnitaryGate(cayley(operation.gate, len(operation.qubits), angles))
    if not operation.controls:
        return gate
    size = 2 ** len(operation.qubits)
    matrix = np.eye(2**operation.n_qubits, dtype=complex)
    indices = slice(size * operation.control_state, size * (operation.control_state + 1))
    matrix[indices, indices] = Operator(gate).data
    return UnitaryGate(matrix, check_input=False)


def qiskit_circuit(circuit, x, w):
    bound = QuantumCircuit(circuit.n_qubits)
    for operation in circuit.operations:
        bound.append(qiskit_gate(operation, x, w), operation.all_qubits)
    return bound


def final_state(circuit, x, w):
    start = np.zeros(2**circuit.n_qubits, complex)
    start[: len(circuit.amplitudes)] = [x[i] if i >= 0 else 0 for i in circuit.amplitudes]
    start[0] += not start.any()
    return Statevector(start / np.linalg.norm(start)).evolve(qiskit_circuit(circuit, x, w))


def probabilities(circuit, X, w):
    return np.array([final_state(circuit, x, w).probabilities(list(circuit.measure)) for x in X])


def derivative(function, step=5e-3):
    """The derivative at 0, by a central difference of eighth order: good to about 1e-12."""
    stencil = [4 / 5, -1 / 5, 4 / 105, -1 / 280]
    differences = [function(k * step) - function(-k * step) for k in range(1, 5)]
    return np.dot(stencil, differences) / step


def random_angle(rng, n_inputs, n_weights):
    x, w = Input(rng.integers(n_inputs)), Weight(rng.integers(n_weights))
    other = Input(rng.integers(n_inputs))
    choices = [
        w,
        w,
        w,
        x,
        rng.normal(),
        w * x + 0.3,
        (1 - x) * (0.5 - other),
        Function("sin", (w,)),
    ]
    return choices[rng.integers(len(choices))]


def random_circuit(rng, n_qubits, n_gates, *, real=False, extras=True, amplitudes=0):
    """Gates from the whole table; `extras` adds controls and dense gates."""
    n_inputs, n_weights = max(3, 2**amplitudes - 1), 6
    names = [name for name in (REAL_GATES if real else GATES) if GATES[name].n_qubits <= n_qubits]
    operations = [Operation("ry", qubit, rng.normal()) for qubit in range(1, n_qubits)]
    for _ in range(n_gates):
        order, options = rng.permutation(n_qubits), {}
        if extras and rng.random() < 0.15:
            name = "orthogonal" if real else rng.choice(["orthogonal", "unitary", "matrix"])
            width = rng.integers(1, min(n_qubits, 4) + 1)
            count = {"orthogonal": 2**width * (2**width - 1) // 2, "unitary": 4**width}.get(name, 0)
            params = [Weight(n_weights + i) for i in range(count)]
            n_weights += count
            if name == "matrix":
                options["matrix"] = unitary_group.rvs(2**width, random_state=rng)
        else:
            name = rng.choice(names)
            width = GATES[name].n_qubits
            params = [random_angle(rng, n_inputs, 6) for _ in range(GATES[name].n_params)]
        if extras and width < n_qubits and rng.random() < 0.2:
            controls = order[width : width + rng.integers(1, 3)]
            options |= {"controls": controls, "control_state": rng.integers(2 ** len(controls))}
        operations.append(Operation(str(name), order[:width], params, **options))
    measure = rng.permutation(n_qubits)[: rng.integers(1, min(n_qubits, 4) + 1)]
    sources = rng.permutation(2**amplitudes) - 1 if amplitudes else ()
    return Circuit(
        n_qubits, operations, measure, amplitudes=sources, n_inputs=n_inputs, n_weights=n_weights
    )
