"""What is timed: one loss-and-gradient step, from NumPy arrays in to NumPy arrays out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map

import qloom
from qloom.circuits import PaperNetwork, PatchEncoding

ADJOINT_PEERS = ("mindquantum", "qulacs", "lightning")
STATE_PEERS = (*ADJOINT_PEERS, "pyvqnet backprop")
JAX_STATE = ("tensorcircuit state", "tensorcircuit state pmap")
JAX_CONTRACTION = ("tensorcircuit contraction", "tensorcircuit contraction pmap")


@dataclass(frozen=True)
class Workload:
    name: str
    build: Callable[[], qloom.Circuit]
    batch: int
    goal: float
    peers: tuple[str, ...]
    # An equivalent circuit that qloom trains on, and programs for that one to be no slower than.
    reduce: Callable[[], qloom.Circuit] | None = None
    handwritten_peers: tuple[str, ...] = ()
    n_labels: int | None = None

    @cached_property
    def circuit(self):
        return self.build()

    @cached_property
    def simulation_circuit(self):
        return self.reduce() if self.reduce else self.circuit

    @property
    def n_classes(self):
        return self.circuit.n_outcomes

    def make_data(self):
        rng = np.random.default_rng(0)
        X = rng.uniform(0, np.pi, (self.batch, self.circuit.n_inputs))
        y = rng.integers(self.n_labels or self.n_classes, size=self.batch)
        return X, y, rng.uniform(-np.pi, np.pi, self.circuit.n_weights)


def build_ring_tree(n_qubits):
    """`qloom.circuits.ring_tree`, for a power of two, as a Qiskit user would write it."""
    x, w = ParameterVector("x", n_qubits), ParameterVector("w", 4 * (2 * n_qubits - 1))
    pairs = [(q, (q + 1) % n_qubits) for q in range(n_qubits)]
    for level in range(n_qubits.bit_length() - 1):
        pairs += [
            (q - 2**level, q) for q in range(2 ** (level + 1) - 1, n_qubits, 2 ** (level + 1))
        ]
    circuit, block = QuantumCircuit(n_qubits), real_amplitudes(2, reps=1)
    for qubit in range(n_qubits):
        circuit.h(qubit)
        circuit.ry(x[qubit], qubit)
    for index, pair in enumerate(pairs):
        circuit.compose(block.assign_parameters(w[4 * index : 4 * index + 4]), pair, inplace=True)
    return qloom.from_qiskit(circuit, x, w, measure=pairs[-1])


def build_layered(n_qubits, depth=4):
    x, w = ParameterVector("x", n_qubits), ParameterVector("w", 2 * depth * n_qubits)
    circuit, angles = QuantumCircuit(n_qubits), iter(w)
    for _ in range(depth):
        for qubit in range(n_qubits):
            circuit.rx(x[qubit], qubit)
            circuit.ry(next(angles), qubit)
            circuit.rz(next(angles), qubit)
        for qubit in range(n_qubits):
            circuit.cx(qubit, (qubit + 1) % n_qubits)
    return qloom.from_qiskit(circuit, x, w, measure=[0, 1, 2])


def build_zz_su2(n_qubits):
    features, ansatz = zz_feature_map(n_qubits), efficient_su2(n_qubits)
    return qloom.from_qiskit(features.compose(ansatz), features.parameters, measure=[0, 1])


QCNN = PaperNetwork(PatchEncoding(28, 28), channels=4)
ALL_PEERS = (*JAX_STATE, *JAX_CONTRACTION, *STATE_PEERS)
WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("ring-tree-8-batch-1200", partial(build_ring_tree, 8), 1200, 20, ALL_PEERS),
        Workload("ring-tree-8-batch-64", partial(build_ring_tree, 8), 64, 10, ALL_PEERS),
        Workload("ring-tree-16", partial(build_ring_tree, 16), 256, 15, JAX_CONTRACTION),
        Workload("layered-10", partial(build_layered, 10), 256, 15, JAX_STATE + STATE_PEERS),
        Workload("zz-su2-4", partial(build_zz_su2, 4), 256, 15, JAX_STATE + STATE_PEERS),
        Workload("zz-su2-8", partial(build_zz_su2, 8), 256, 15, JAX_STATE + STATE_PEERS),
        Workload("zz-su2-12", partial(build_zz_su2, 12), 64, 15, JAX_STATE + STATE_PEERS),
        # Backpropagation would store 20 GiB: 8 rows of 8 MiB after each of 320 gates.
        Workload(
            "layered-20", partial(build_layered, 20), 8, 3, (*ADJOINT_PEERS, "pyvqnet adjoint")
        ),
        Workload(
            "qcnn-13",
            QCNN.build_full_circuit,
            128,
            200,
            JAX_STATE + STATE_PEERS,
            QCNN.build_reduced_circuit,
            ("torch eager", "torch compiled"),
            n_labels=8,
        ),
    ]
}
