"""Times mps-to-circuit, which needs an older Python, in its own environment.

Usage: python -m benchmarks.peers.mps_loader FILE
The file holds unit vectors and a layer count, and then the seconds per state, the mean fidelity
and the mean CX count. The time covers the matrix product state and its circuit, but not synthesis.
"""

import pickle
import sys
import time
from pathlib import Path

import numpy as np
from mps_to_circuit import mps_to_circuit
from qiskit.quantum_info import Statevector
from quimb.tensor import MatrixProductState


def build_circuit(state, n_layers):
    n_qubits = len(state).bit_length() - 1
    # Site 0 becomes qubit 0, which is the least significant bit in Qiskit.
    mps = MatrixProductState.from_dense(state.reshape([2] * n_qubits).T.ravel())
    mps.permute_arrays("lrp")
    return mps_to_circuit(list(mps.arrays), method="approximate", num_layers=n_layers)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    rows, n_layers = pickle.loads(file.read_bytes())
    states = np.array(rows)
    build_circuit(states[0], n_layers)
    start = time.perf_counter()
    circuits = [build_circuit(state, n_layers) for state in states]
    seconds = (time.perf_counter() - start) / len(states)
    overlaps = [Statevector(c).data @ state for c, state in zip(circuits, states, strict=True)]
    # A lower bound: Qiskit synthesizes most of these gates with 3 CX.
    n_cx = 2 * np.mean([circuit.num_nonlocal_gates() for circuit in circuits])
    file.write_bytes(pickle.dumps((seconds, float(np.mean(np.abs(overlaps) ** 2)), float(n_cx))))
