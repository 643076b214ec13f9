"""Noisy outcomes from Aer's density matrix, with a channel written out after every gate."""

from functools import reduce

import numpy as np
import reference
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix, Operator
from qiskit_aer import AerSimulator
from qiskit_aer.noise import depolarizing_error, thermal_relaxation_error

from qloom.circuits import Circuit, Noise
from qloom.circuits.noise import GateError
from qloom.engine.planning.gate_counts import count_cx


def sample_noise(circuit, rng, one_qubit=0.03, two_qubit=0.01, *, calibrated=False):
    """Return random readout errors, and if `calibrated`, a random error for most gates."""
    errors = []
    for gate, qubits in dict.fromkeys((op.gate, op.all_qubits) for op in circuit.operations):
        if calibrated and rng.random() < 0.8:
            t1 = rng.uniform(10, 30, len(qubits))
            times = (rng.choice([0, 1, 2]), t1, t1 * rng.uniform(0.3, 2, len(qubits)))
            errors.append(GateError(gate, qubits, rng.uniform(0, 0.05), *times))
    return Noise(one_qubit, two_qubit, rng.uniform(0, 0.2, (len(circuit.measure), 2)), errors)


def build_noisy_circuit(circuit, noise, x, w):
    def depolarize(qubits, n_cx):
        rate = noise.one_qubit if len(qubits) == 1 else 1 - (1 - noise.two_qubit) ** n_cx
        noisy.append(depolarizing_error(rate, len(qubits)), qubits)

    noisy = QuantumCircuit(circuit.n_qubits)
    if n_loaded := circuit.n_amplitude_qubits:
        loading = Circuit(circuit.n_qubits, [], amplitudes=circuit.amplitudes)
        state, size = DensityMatrix(reference.final_state(loading, x, w)).data, 2**n_loaded
        # Aer would expand this wide channel into 4**n_loaded Pauli terms.
        fidelity = (
            (1 - noise.two_qubit) ** (size - n_loaded - 1) if size > 2 else 1 - noise.one_qubit
        )
        state *= fidelity
        state[range(size), range(size)] += (1 - fidelity) / size
        noisy.set_density_matrix(state)
    for operation, n_cx in zip(circuit.operations, count_cx(circuit.operations), strict=True):
        noisy.unitary(Operator(reference.qiskit_gate(operation, x, w)), operation.all_qubits)
        key = (operation.gate, operation.all_qubits)
        if error := next((error for error in noise.gate_errors if error[:2] == key), None):
            noisy.append(depolarizing_error(error.depolarizing, len(error.qubits)), error.qubits)
            for qubit, t1, t2 in zip(error.qubits, error.t1, error.t2, strict=False):
                noisy.append(thermal_relaxation_error(t1, t2, error.duration), [qubit])
        else:
            depolarize(operation.all_qubits, n_cx)
    noisy.save_probabilities(circuit.measure)
    return noisy


def apply_readout_error(outcomes, noise):
    n_bits = outcomes.shape[1].bit_length() - 1
    pairs = noise.readout * (n_bits // len(noise.readout))
    matrices = [np.array([[1 - p10, p10], [p01, 1 - p01]]) for p10, p01 in pairs]
    return outcomes @ reduce(np.kron, reversed(matrices))


def probabilities(circuit, noise, X, w):
    simulator = AerSimulator(method="density_matrix", max_parallel_threads=1, zero_threshold=0.0)
    result = simulator.run([build_noisy_circuit(circuit, noise, x, w) for x in X], shots=1).result()
    return apply_readout_error(
        np.array([result.data(row)["probabilities"] for row in range(len(X))]), noise
    )
