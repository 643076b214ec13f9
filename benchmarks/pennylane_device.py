"""One PennyLane script on `qloom.qubit` and on PennyLane's own simulators, forward and backward.

Usage: python -m benchmarks.pennylane_device [COMPETITOR WORKLOAD QUBITS BATCH]
With arguments, this times one competitor and prints JSON. Lightning has no build for qloom's
Python and runs in its own environment, so each competitor imports only what it needs.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import check_agreement, measure_median_seconds

LIGHTNING_PYTHON = Path(__file__).parents[1] / ".venv-lightning/bin/python"
N_LAYERS = 4
PEERS = ("default.qubit", "lightning.qubit")
# Qubits, batch, and the goal of each of qloom's interfaces against the faster peer.
SIZES = [
    *((n_qubits, 256, {"qloom.qubit": 15, "QuantumLayer": 40}) for n_qubits in (4, 8, 12)),
    *((n_qubits, 1, {"qloom.qubit": 2}) for n_qubits in (4, 20)),
]


def define_circuits(qml, n):
    """Return each workload's quantum function. `weights` has shape (N_LAYERS, n, 3)."""
    wires = range(n)

    def measure_each_wire():
        return [qml.expval(qml.Z(wire)) for wire in wires]

    def apply_layers(inputs, weights):
        qml.AngleEmbedding(inputs, wires)
        qml.StronglyEntanglingLayers(weights, wires)

    def entangling_layers(inputs, weights):
        apply_layers(inputs, weights)
        return measure_each_wire()

    def amplitude_embedding(inputs, weights):
        qml.AmplitudeEmbedding(inputs, wires, pad_with=0.1)
        qml.BasicEntanglerLayers(weights[..., 0], wires, qml.RY)
        return [qml.probs(wires=[0, 1])]

    def iqp_two_design(inputs, weights):
        qml.IQPEmbedding(inputs, wires)
        qml.SimplifiedTwoDesign(weights[0, :, 2], weights[:, 1:, :2], wires)
        return measure_each_wire()

    def qaoa_random_layers(inputs, weights):
        qml.QAOAEmbedding(inputs, weights[..., :2].reshape(N_LAYERS, 2 * n), wires)
        qml.RandomLayers(weights[..., 2], wires)
        return measure_each_wire()

    def gate_by_gate(inputs, weights):
        for layer in weights:
            for wire in wires:
                qml.RY(inputs[..., wire], wire)
                qml.Rot(*layer[wire], wire)
            for wire in wires[1:]:
                qml.CZ([wire - 1, wire])
        return measure_each_wire()

    def mps_blocks(inputs, weights):
        def apply_block(weights, wires):
            qml.U3(*weights, wires[0])
            qml.CNOT(wires)

        qml.AngleEmbedding(inputs, wires)
        qml.MPS(wires, 2, apply_block, 3, weights[0, 1:])
        return [qml.expval(qml.Z(n - 1))]

    def qcnn_pooling(inputs, weights):
        qml.AngleEmbedding(inputs, wires)
        for level, layer in enumerate(weights[: n.bit_length() - 1]):
            for target in wires[:: 2 << level]:
                source = target + (1 << level)
                qml.IsingXX(layer[0, 0], [target, source])
                qml.cond(qml.measure(source), qml.U3)(*layer[1], target)
        return [qml.probs(wires=0)]

    def kernel(inputs, weights):
        qml.IQPEmbedding(inputs, wires)
        qml.adjoint(qml.IQPEmbedding)(weights[0, :, 0], wires)
        return [qml.expval(qml.Projector([0] * n, wires))]

    bonds = [pauli(i) @ pauli(i + 1) for i in wires[:-1] for pauli in (qml.X, qml.Y, qml.Z)]
    heisenberg = qml.Hamiltonian(np.linspace(0.5, 1, len(bonds)), bonds)

    def hamiltonian(inputs, weights):
        apply_layers(inputs, weights)
        return [qml.expval(heisenberg)]

    letters = np.random.default_rng(0).choice(list("IIXYZ"), (200, n))
    words = [qml.pauli.string_to_pauli_word("".join(word)) for word in letters]
    random_paulis = qml.Hamiltonian(np.linspace(0.5, 1, len(words)), words)

    def vqe_200_terms(inputs, weights):
        qml.StronglyEntanglingLayers(weights, wires)
        return [qml.expval(random_paulis)]

    def time_evolution(inputs, weights):
        qml.AngleEmbedding(inputs, wires)
        qml.ApproxTimeEvolution(heisenberg, weights[0, 0, 0], 2)
        return measure_each_wire()

    def hermitian(inputs, weights):
        apply_layers(inputs, weights)
        return [qml.expval(qml.Hermitian(np.array([[1, 2j], [-2j, 0]]), wire)) for wire in (0, 1)]

    functions = [entangling_layers, amplitude_embedding, iqp_two_design, qaoa_random_layers]
    functions += [gate_by_gate, mps_blocks, qcnn_pooling, kernel, hamiltonian, time_evolution]
    return {function.__name__: function for function in [*functions, vqe_200_terms, hermitian]}


def prepare_torch(qml, name, function, X, w):
    import torch

    inputs, weights = torch.tensor(X), torch.tensor(w, requires_grad=True)
    qnode = qml.QNode(function, qml.device(name, wires=w.shape[1]))

    def run_step():
        loss = torch.stack(qnode(inputs, weights)).square().mean()
        return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

    return run_step


def prepare_layer(qml, name, function, X, w):
    import torch

    import qloom

    n_qubits = w.shape[1]
    qnode = qml.QNode(function, qml.device("default.qubit"))
    circuit = qloom.from_pennylane(qnode, (n_qubits,), {"weights": w.shape})
    paulis = ["I" * wire + "Z" + "I" * (n_qubits - 1 - wire) for wire in range(n_qubits)]
    layer, inputs = qloom.nn.QuantumLayer(circuit, paulis).double(), torch.tensor(X)
    layer.weight.data = torch.tensor(w.ravel())

    def run_step():
        loss = layer(inputs).square().mean()
        return loss.item(), torch.autograd.grad(loss, layer.weight)[0].numpy()

    return run_step


def prepare_lightning(qml, name, function, X, w):
    """With `device_vjp`, one adjoint pass serves all observables."""
    device = qml.device(name, wires=w.shape[1])
    qnode = qml.QNode(function, device, diff_method="adjoint", device_vjp=True)
    compute_grad = qml.grad(lambda w: qml.numpy.mean(qml.math.stack(qnode(X, w)) ** 2))

    def run_step():
        grad = compute_grad(qml.numpy.array(w))
        return compute_grad.forward, grad

    return run_step


def prepare_jax(qml, name, function, X, w):
    import jax

    from qloom.pennylane.compatibility import restore_jax_names

    restore_jax_names()
    jax.config.update("jax_enable_x64", True)
    qnode = qml.QNode(function, qml.device(name, wires=w.shape[1]))
    step = jax.jit(jax.value_and_grad(lambda w, X: (jax.numpy.stack(qnode(X, w)) ** 2).mean()))
    return lambda: jax.block_until_ready(step(w, X))


def measure(competitor, workload, n_qubits, batch):
    """Return the seconds of a step, those of the first step, and the loss and gradient."""
    import pennylane as qml

    rng, name = np.random.default_rng(0), competitor.split()[0]
    X = rng.uniform(0, np.pi, (batch, n_qubits) if batch > 1 else n_qubits)
    w = rng.uniform(-np.pi, np.pi, (N_LAYERS, n_qubits, 3))
    forms = {"QuantumLayer": prepare_layer, "lightning.qubit": prepare_lightning}
    prepare = forms.get(name, prepare_jax if competitor.endswith("jax.jit") else prepare_torch)
    run_step = prepare(qml, name, define_circuits(qml, n_qubits)[workload], X, w)
    start = time.perf_counter()
    answer = [np.ravel(part).tolist() for part in run_step()]
    first_seconds = time.perf_counter() - start
    return measure_median_seconds(run_step), first_seconds, answer


def measure_in_fresh_process(competitor, *job):
    python = LIGHTNING_PYTHON if competitor == "lightning.qubit" else sys.executable
    command = [python, "-m", "benchmarks.pennylane_device", competitor, *map(str, job)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def compare_with_peers(n_qubits, batch, goals):
    print(f"\npennylane: {n_qubits} qubits, batch {batch}, float64: milliseconds a step")
    compiled = ["qloom.qubit jax.jit", "default.qubit jax.jit"] if batch > 1 else []
    times, expected = {}, None
    for competitor in [*goals, *PEERS, *compiled]:
        job = (competitor, "entangling_layers", n_qubits, batch)
        times[competitor], first_seconds, answer = measure_in_fresh_process(*job)
        expected = expected or answer
        check_agreement(competitor, map(np.array, answer), map(np.array, expected), 1e-9)
        note = f"  after {first_seconds:.1f} s to compile" if competitor in compiled else ""
        print(f"  {competitor:24}{times[competitor] * 1e3:12.2f}{note}", flush=True)
    fastest = min(PEERS, key=times.get)
    for name, goal in goals.items():
        print(
            f"  {name}: {times[fastest] / times[name]:.1f} times as fast as {fastest} (goal {goal})"
        )


def compare_templates(n_qubits=8, batch=256):
    import pennylane as qml

    print(f"\npennylane: other circuits on {n_qubits} qubits, batch {batch}, with PyTorch")
    print(f"  {'':24}{'qloom.qubit':>12}{'default.qubit':>15}{'ratio':>8}")
    for workload in list(define_circuits(qml, n_qubits))[1:]:
        seconds, _, answer = measure("qloom.qubit", workload, n_qubits, batch)
        peer_seconds, _, expected = measure("default.qubit", workload, n_qubits, batch)
        check_agreement(workload, map(np.array, answer), map(np.array, expected), 1e-9)
        row = f"{seconds * 1e3:12.2f}{peer_seconds * 1e3:15.2f}{peer_seconds / seconds:8.1f}"
        print(f"  {workload:24}{row}", flush=True)


def main():
    from benchmarks.competitor import run_in_fresh_process

    for size in SIZES:
        compare_with_peers(*size)
    run_in_fresh_process(compare_templates)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(*sys.argv[1:3], *map(int, sys.argv[3:]))))
    else:
        main()
