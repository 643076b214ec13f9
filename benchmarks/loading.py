"""python -m benchmarks.loading [PYTHON]: approximate loading of MNIST, beside mps-to-circuit.

The states are the first test images, padded to 32 x 32, in row order. Qiskit's state vector gives
each fidelity. PYTHON is an interpreter that has mps-to-circuit. Set OMP_NUM_THREADS=1 for one core.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from qiskit.quantum_info import Statevector

import qloom

N_IMAGES, BUDGET, GOAL_FIDELITY, GOAL_SECONDS = 64, 150, 0.94, 0.02
# The peer's layers have 9 gates each, which fit the budget if each takes only 2 CX.
PEER_LAYERS = BUDGET // 18
_OLDER_PYTHON = Path(__file__).parents[1] / ".venv-older/bin/python"


def measure_qloom(states, budget):
    """Return the seconds per state, the mean fidelity and the two-qubit gate count."""
    start = time.perf_counter()
    circuits = qloom.hardware.prepare_states(states, budget)
    seconds = (time.perf_counter() - start) / len(states)
    overlaps = [Statevector(c).data @ state for c, state in zip(circuits, states, strict=True)]
    return seconds, np.mean(np.abs(overlaps) ** 2), circuits[0].num_nonlocal_gates()


def measure_peer(states, python):
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "job")
        file.write_bytes(pickle.dumps((states.tolist(), PEER_LAYERS)))
        subprocess.run([python, "-m", "benchmarks.peers.mps_loader", file], check=True)
        return pickle.loads(file.read_bytes())


def print_row(label, seconds, fidelity, n_gates):
    print(f"  {label:15} {n_gates:4.0f} gates  fidelity {fidelity:.4f}  {1e3 * seconds:6.1f} ms")


def main(python=_OLDER_PYTHON):
    images = qloom.data.load("mnist").X_test[:N_IMAGES].reshape(-1, 28, 28).astype(float)
    pixels = np.pad(images, ((0, 0), (2, 2), (2, 2))).reshape(N_IMAGES, -1)
    qloom.hardware.prepare_states(pixels[:1])
    print(f"Goal: fidelity {GOAL_FIDELITY} in {1e3 * GOAL_SECONDS:.0f} ms within {BUDGET} gates")
    for label, rows in [("Pixels", pixels), ("Square roots of pixels", np.sqrt(pixels))]:
        states = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        print(label)
        for budget in (36, 72, 108, BUDGET):
            print_row("qloom", *measure_qloom(states, budget))
        print_row("mps-to-circuit", *measure_peer(states, python))


if __name__ == "__main__":
    main(*sys.argv[1:])
