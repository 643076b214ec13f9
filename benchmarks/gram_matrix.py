"""Gram matrices of the IQP feature map, beside Qiskit Machine Learning and PennyLane."""

import resource
import sys
import time
from itertools import combinations

import numpy as np

from benchmarks.competitor import run_in_fresh_process

# (samples, qubits)
SIZES = ((2_000, 10), (500, 16))
MEMORY_SIZE = (10_000, 10)
SPEEDUP_GOAL, TOLERANCE, MEMORY_GOAL_BYTES = 10, 1e-5, 2e9


def make_inputs(n_samples, n_qubits):
    # A narrow range keeps the entries far from zero, where any two results would agree.
    return np.random.default_rng(0).uniform(-0.4, 0.4, (n_samples, n_qubits))


def prepare_qloom(n_qubits):
    from qloom import kernels

    feature_map = kernels.iqp(n_qubits)
    return lambda X: kernels.compute_gram_matrix(feature_map, X)


def prepare_qiskit(n_qubits):
    from qiskit.circuit import ParameterVector, QuantumCircuit
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    x, circuit = ParameterVector("x", n_qubits), QuantumCircuit(n_qubits)
    for qubit in range(n_qubits):
        circuit.h(qubit)
        circuit.rz(x[qubit], qubit)
    for i, j in combinations(range(n_qubits), 2):
        circuit.rzz(x[i] * x[j], i, j)
    return FidelityStatevectorKernel(feature_map=circuit).evaluate


def prepare_pennylane(n_qubits):
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=n_qubits), diff_method=None)
    def compute_states(X):
        qml.IQPEmbedding(X, wires=range(n_qubits))
        return qml.state()

    def compute_gram(X):
        # Batches of about 2**20 amplitudes bound the simulator's temporary arrays.
        batches = np.array_split(X, max(len(X) << n_qubits >> 20, 1))
        states = np.vstack([compute_states(batch) for batch in batches])
        return np.abs(states @ states.conj().T) ** 2

    return compute_gram


COMPETITORS = {
    "qloom": prepare_qloom,
    "Qiskit FidelityStatevectorKernel": prepare_qiskit,
    "PennyLane states and a product": prepare_pennylane,
}


def measure_gram_matrix(name, n_samples, n_qubits):
    """Return the seconds of one call after a warm-up on two samples, and its result."""
    compute_gram, X = COMPETITORS[name](n_qubits), make_inputs(n_samples, n_qubits)
    compute_gram(X[:2])
    start_time = time.perf_counter()
    gram = compute_gram(X)
    return time.perf_counter() - start_time, gram


def measure_fit(n_samples, n_qubits):
    """Return the seconds and the process's peak resident bytes for a default fit."""
    from qloom.models import QuantumKernelClassifier

    X, start_time = make_inputs(n_samples, n_qubits), time.perf_counter()
    QuantumKernelClassifier(random_state=0).fit(X, X[:, 0] * X[:, 1] + X[:, 2] / 4 > 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start_time, peak * (1 if sys.platform == "darwin" else 1024)


def compare_competitors(n_samples, n_qubits):
    print(f"\ngram_matrix: seconds for {n_samples:,} samples on {n_qubits} qubits")
    seconds, expected = run_in_fresh_process(measure_gram_matrix, "qloom", n_samples, n_qubits)
    print(f"  {'qloom':34}{seconds:9.2f}", flush=True)
    for name in list(COMPETITORS)[1:]:
        peer_seconds, gram = run_in_fresh_process(measure_gram_matrix, name, n_samples, n_qubits)
        if not (error := np.abs(gram - expected).max()) <= TOLERANCE:
            raise AssertionError(f"{name} differs from qloom by {error}")
        goal = f" (goal {SPEEDUP_GOAL})" if name.startswith("Qiskit") else ""
        ratio = f"qloom is {peer_seconds / seconds:.1f} times as fast{goal}"
        print(f"  {name:34}{peer_seconds:9.2f}  {ratio}; max difference {error:.0e}", flush=True)


def main():
    # First, since on Linux a child's peak memory starts from that of its parent.
    seconds, peak = run_in_fresh_process(measure_fit, *MEMORY_SIZE)
    print(
        f"\ngram_matrix: a fit on {MEMORY_SIZE[0]:,} samples and {MEMORY_SIZE[1]} qubits takes "
        f"{seconds:.1f} s and {peak / 1e9:.2f} GB (goal under {MEMORY_GOAL_BYTES / 1e9:g})"
    )
    for size in SIZES:
        compare_competitors(*size)


if __name__ == "__main__":
    main()
