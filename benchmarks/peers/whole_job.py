"""The first paper's 4-class experiment as a user of another library would write it.

Usage: python -m benchmarks.peers.whole_job LIBRARY MNIST_DIRECTORY [EVALUATIONS]
It prints the test accuracy, and the seconds spent in the circuit's training.
"""

import gzip
import math
import os
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize
from torch import nn

N_CLASSES, PER_CLASS, SHOTS = 4, 300, 4096
TREE = [(0, 1), (2, 3), (4, 5), (6, 7), (1, 3), (5, 7), (3, 7)]
PAIRS = [(qubit, (qubit + 1) % 8) for qubit in range(8)] + TREE


def read_mnist(directory, part, limit):
    images, labels = (
        np.frombuffer(gzip.decompress(Path(directory, name).read_bytes()), np.uint8, offset=offset)
        for name, offset in [
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        ]
    )
    rows = np.concatenate([np.flatnonzero(labels == k)[:limit] for k in range(N_CLASSES)])
    return torch.from_numpy(images.reshape(-1, 784)[rows] / np.float32(255)), labels[rows]


def train_encoder(X):
    encoder = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 8))
    decoder = nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 784))
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], fused=True)
    labels = torch.arange(len(X)) // PER_CLASS
    for _ in range(100):
        for batch in torch.randperm(len(X)).split(100):
            images = X[batch]
            latent, is_same = encoder(images), labels[batch, None] == labels[batch]
            anchors, positives = is_same.triu(1).nonzero().T
            negatives = torch.multinomial((~is_same).float(), len(batch), True)[anchors, positives]
            triplets = (latent.index_select(0, i) for i in (anchors, positives, negatives))
            loss = nn.functional.triplet_margin_loss(*triplets)
            loss += 0.5 * nn.functional.mse_loss(decoder(latent), images)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return encoder.requires_grad_(False)


def build_circuit(circuit, rotate, x, w):
    for qubit in range(8):
        rotate(qubit, x[qubit] + np.pi / 2)
    for block, pair in enumerate(PAIRS):
        for index in range(4):
            if index == 2:
                circuit.cx(*pair)
            rotate(pair[index % 2], w[4 * block + index])
    return circuit


def prepare_tensorcircuit(n_devices):
    import jax

    jax.config.update("jax_num_cpu_devices", n_devices)
    import tensorcircuit as tc

    jax.config.update("jax_compilation_cache_dir", str(Path(sys.prefix) / "jax-cache"))
    tc.set_backend("jax")

    def simulate_sample(x, w):
        circuit = tc.Circuit(8)
        state = build_circuit(circuit, lambda q, angle: circuit.ry(q, theta=angle), x, w).state()
        return (abs(state.reshape(8, 2, 8, 2)) ** 2).sum((0, 2)).T.ravel()

    batched = jax.vmap(simulate_sample, (0, None))
    batched = jax.pmap(batched, in_axes=(0, None)) if n_devices > 1 else jax.jit(batched)
    shape = (n_devices, -1, 8) if n_devices > 1 else (-1, 8)

    def run(X, w):
        # One batch size, so that it compiles once.
        size = N_CLASSES * PER_CLASS
        padded = np.resize(X, (-(-len(X) // size), size, 8))
        probabilities = np.array([batched(part.reshape(shape), w) for part in padded], float)
        return probabilities.reshape(-1, N_CLASSES)[: len(X)]

    return run


def prepare_qiskit():
    from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
    from qiskit.circuit import ParameterVector
    from qiskit_machine_learning.neural_networks import SamplerQNN

    x, w = ParameterVector("x", 8), ParameterVector("w", 60)
    # Under any other name, SamplerQNN pools the counts of all rows.
    circuit = QuantumCircuit(QuantumRegister(8), ClassicalRegister(2, "meas"))
    build_circuit(circuit, lambda q, angle: circuit.ry(angle, q), x, w).measure([3, 7], [0, 1])
    # Its default, exact sampler is over twice as fast as Aer's on 8 qubits.
    network = SamplerQNN(
        circuit=circuit, input_params=x, weight_params=w, interpret=int, output_shape=N_CLASSES
    )
    return network.forward


LIBRARIES = {
    "tensorcircuit": partial(prepare_tensorcircuit, 1),
    "tensorcircuit-pmap": partial(prepare_tensorcircuit, math.gcd(os.cpu_count(), 1200)),
    "qiskit": prepare_qiskit,
}


def main(library, directory, evaluations=1000):
    torch.manual_seed(0)
    (X, y), (X_test, y_test) = (
        read_mnist(directory, "train", PER_CLASS),
        read_mnist(directory, "t10k", None),
    )
    encoder = train_encoder(X)
    latent = encoder(X)
    angles, test_angles = (
        (np.pi * (z - latent.min()) / (latent.max() - latent.min())).clip(0, np.pi).numpy()
        for z in (latent, encoder(X_test))
    )
    run, history = LIBRARIES[library](), []

    def loss(w):
        if len(history) == int(evaluations):
            raise StopIteration
        exact = run(angles, w)[range(len(y)), y].clip(0, 1)
        probabilities = np.random.default_rng(0).binomial(SHOTS, exact) / SHOTS
        history.append((-np.log(probabilities.clip(1e-12)).mean(), w.copy()))
        return history[-1][0]

    def get_best_weights():
        return min(history, key=lambda evaluation: evaluation[0])[1]

    start = time.perf_counter()
    with suppress(StopIteration):
        minimize(loss, np.full(60, 0.5), method="COBYLA", options={"maxiter": 1000})
    training = time.perf_counter() - start
    print(np.mean(run(test_angles, get_best_weights()).argmax(1) == y_test), training)


if __name__ == "__main__":
    main(*sys.argv[1:])
