"""python -m benchmarks.noisy_step [SRC]: a noisy training step of a data re-uploading circuit.

Each angle is an offset plus trained scales times features, so every one-qubit block differs
between samples. The baseline is the tensor network contraction: that of this version, or the
default method of the qloom in the directory SRC. Both run in float32 on one thread.
"""

import os
import pickle
import subprocess
import sys
from itertools import count

import numpy as np

import qloom
from benchmarks.timing import check_agreement, measure_median_seconds
from qloom import Circuit, Input, Operation, Weight

BATCH, N_FEATURES, FEATURES_PER_ANGLE, GOAL = 128, 128, 4, 10
NOISE = qloom.Noise(0.0005, 0.005, (0.005, 0.015))


def build_circuit(n_qubits, n_cz):
    """Return layers of RY RZ RY on each qubit of a line, between CZs on alternating pairs."""
    rng, weights, gates = np.random.default_rng(0), map(Weight, count()), []
    for layer in count():
        for qubit in range(n_qubits):
            for gate in ("ry", "rz", "ry"):
                features = map(Input, rng.choice(N_FEATURES, FEATURES_PER_ANGLE, replace=False))
                angle = sum((next(weights) * feature for feature in features), next(weights))
                gates.append(Operation(gate, qubit, angle))
        if not n_cz:
            break
        pairs = [(qubit, qubit + 1) for qubit in range(layer % 2, n_qubits - 1, 2)][:n_cz]
        gates += [Operation("cz", pair) for pair in pairs]
        n_cz -= len(pairs)
    first = (n_qubits - 4) // 2
    return Circuit(n_qubits, gates, range(first, first + 4), n_inputs=N_FEATURES)


def measure_step(circuit, noise, method="auto", batch=BATCH):
    """Return the seconds per sample of a loss and gradient, and their values."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(batch, N_FEATURES)), rng.integers(10, size=batch)
    w = rng.normal(0, 0.1, circuit.n_weights)
    program = qloom.compile(circuit, method=method, threads=1, noise=noise)
    answer = program.loss_and_grad(X, y, w, 10, beta=3)
    return measure_median_seconds(
        lambda: program.loss_and_grad(X, y, w, 10, beta=3)
    ) / batch, answer


def measure_baseline(circuit, source):
    if source is None:
        return measure_step(circuit, NOISE, "contraction")
    command = [sys.executable, "-m", __spec__.name, "--worker"]
    paths = os.pathsep.join([source, os.environ.get("PYTHONPATH", "")])
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths})
    return pickle.loads(output)


def main(source=None):
    circuit = build_circuit(6, 140)
    if source == "--worker":
        sys.stdout.buffer.write(pickle.dumps(measure_step(circuit, NOISE)))
        return
    baseline, expected = measure_baseline(circuit, source)
    seconds, answer = measure_step(circuit, NOISE)
    check_agreement("pauli", answer, expected)
    print(f"6 qubits, 140 CZ: baseline {1e6 * baseline:,.0f} us, qloom {1e6 * seconds:,.0f} us")
    print(f"speedup {baseline / seconds:.1f} (goal {GOAL})")
    for n_qubits, n_cz, batch in [
        (4, 100, 128),
        (5, 100, 128),
        (6, 140, 128),
        (8, 140, 32),
        (10, 140, 8),
    ]:
        circuit = build_circuit(n_qubits, n_cz)
        noise = qloom.hardware.noise_from_backend("fake_fez", circuit)
        noisy, ideal = (1e6 * measure_step(circuit, n, batch=batch)[0] for n in (noise, None))
        print(f"{n_qubits} qubits, {n_cz} CZ: fake_fez {noisy:,.0f} us, noiseless {ideal:,.0f} us")


if __name__ == "__main__":
    main(*sys.argv[1:])
