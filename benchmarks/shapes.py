"""Circuits of other shapes, which have no goal: how near each comes to the arithmetic limit."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit import library as gates

import qloom
from benchmarks.timing import measure_median_seconds, measure_sgemm_flops
from benchmarks.workloads import build_layered
from qloom import circuits


def compose_circuit(features, ansatz):
    return qloom.from_qiskit(features.compose(ansatz), features.parameters, measure=[0, 1])


def build_reuploading(n_qubits, depth):
    x, w = ParameterVector("x", 3), ParameterVector("w", 6 * n_qubits * depth)
    circuit, weights = QuantumCircuit(n_qubits), iter(w)
    for _ in range(depth):
        for qubit in range(n_qubits):
            circuit.u(*(next(weights) * value + next(weights) for value in x), qubit)
        for qubit in range(n_qubits - 1):
            circuit.cz(qubit, qubit + 1)
    return qloom.from_qiskit(circuit, x, w, measure=[0, 1])


SHAPES = {
    "re-uploading, 2 qubits, 12 deep": (lambda: build_reuploading(2, 12), 256),
    "re-uploading, 7 qubits, 5 deep": (lambda: build_reuploading(7, 5), 256),
    "Pauli map, full CRX ansatz, 6 qubits": (
        lambda: compose_circuit(
            gates.pauli_feature_map(6, paulis=["X", "YZ"]), gates.n_local(6, "ry", "crx")
        ),
        256,
    ),
    "excitation preserving, 9 qubits": (
        lambda: compose_circuit(gates.zz_feature_map(9, 1), gates.excitation_preserving(9, reps=2)),
        256,
    ),
    "layered, 14 qubits": (lambda: build_layered(14), 32),
    "layered, 17 qubits": (lambda: build_layered(17), 8),
    "real amplitudes, 40 qubits": (
        lambda: compose_circuit(gates.z_feature_map(40, 1), gates.real_amplitudes(40, "linear")),
        256,
    ),
    "cong, amplitudes": (circuits.cong, 256),
    "mera": (circuits.mera, 256),
    "qcnn": (circuits.qcnn, 512),
    "qcnn, 64 x 64 in color": (lambda: circuits.qcnn(64, 64, colours=3), 128),
    "pixel tree, 16 x 16": (circuits.pixel_tree, 256),
    "pixel tree, 28 x 28": (lambda: circuits.pixel_tree(28, 28), 256),
}


def time_step(circuit, batch):
    rng, program = np.random.default_rng(0), qloom.compile(circuit)
    X, y = rng.random((batch, circuit.n_inputs), np.float32), rng.integers(2, size=batch)
    w = rng.normal(size=circuit.n_weights)
    program.loss_and_grad(X, y, w)
    return program, measure_median_seconds(lambda: program.loss_and_grad(X, y, w), 0.3) / batch


def main():
    print("\nshapes: microseconds per sample, and the fraction of the sgemm rate")
    timings = {name: time_step(build(), batch) for name, (build, batch) in SHAPES.items()}
    sgemm = measure_sgemm_flops()
    for name, (program, seconds) in timings.items():
        efficiency = program.cost.gradient_flops / seconds / sgemm
        print(f"  {name:38}{program.method:12}{seconds * 1e6:10.2f}{efficiency:6.0%}")
