"""TensorCircuit-NG on JAX: jitted and vectorized, and optionally with a device for each core."""

import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.peers.common import load_states
from qloom.circuits.expressions import evaluate

_NAMES = {"cx": "cnot", "p": "phase", "ccx": "toffoli", "cswap": "fredkin"}


def _build_controlled_matrix(op):
    size = 2 ** len(op.qubits)
    matrix = np.eye(2**op.n_qubits, dtype=np.complex64)
    block = slice(size * op.control_state, size * (op.control_state + 1))
    matrix[block, block] = op.to_matrix()
    return matrix


def prepare(workload, method, mapping="vmap"):
    import jax
    import jax.numpy as jnp

    n_devices = os.cpu_count() if mapping == "pmap" else 1
    jax.config.update("jax_num_cpu_devices", n_devices)
    jax.config.update("jax_compilation_cache_dir", str(Path(sys.prefix) / "jax-cache"))
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex64")
    if method == "contraction":
        import cotengra

        search = cotengra.ReusableHyperOptimizer(
            methods=["greedy"],
            optlib="random",
            max_repeats=64,
            minimize="combo",
            reconf_opts={},
            parallel=False,
            directory=str(Path(sys.prefix) / "cotengra-cache"),
        )
        tc.set_contractor("custom", optimizer=search, preprocessing=True)
    circuit = workload.circuit
    high_bit_first = circuit.measure[::-1]
    sources = np.reshape(circuit.amplitudes or 0, [2] * circuit.n_amplitude_qubits).T.ravel()

    def start(x):
        # TensorCircuit's qubit 0 is the highest bit, so the amplitudes are gathered in that order.
        state = load_states(sources, x[None], jnp)[0]
        return jnp.pad(state[:, None], [(0, 0), (0, 2**circuit.n_qubits // len(state) - 1)]).ravel()

    def probabilities(x, w):
        peer = tc.Circuit(circuit.n_qubits, inputs=start(x) if circuit.amplitudes else None)
        for op in circuit.operations:
            angles = [evaluate(param, x, w, jnp.__dict__.__getitem__) for param in op.params]
            options = {"theta": angles[0]} if angles else {}
            if op.controls and not angles:
                peer.any(*op.all_qubits[::-1], unitary=_build_controlled_matrix(op))
            else:
                name = "c" * len(op.controls) + _NAMES.get(op.gate, op.gate)
                getattr(peer, name)(*op.controls, *op.qubits, **options)
        if method == "state":
            squares = jnp.abs(peer.state().reshape([2] * circuit.n_qubits)) ** 2
            return jnp.einsum(squares, range(circuit.n_qubits), high_bit_first).ravel()
        ket, ket_ends = peer._copy()
        bra, bra_ends = peer._copy(conj=True)
        for qubit in set(range(circuit.n_qubits)) - set(circuit.measure):
            ket_ends[qubit] ^ bra_ends[qubit]
        order = [ends[qubit] for ends in (ket_ends, bra_ends) for qubit in high_bit_first]
        density = tc.contractor(ket + bra, output_edge_order=order).tensor
        return jnp.diagonal(density.reshape(circuit.n_outcomes, -1)).real

    def loss(w, X, y):
        outcomes = jax.vmap(probabilities, (0, None))(X, w)
        return -jnp.log(jnp.take_along_axis(outcomes, y[:, None], axis=1)).mean()

    if n_devices == 1:
        jitted = jax.jit(jax.value_and_grad(loss))
        return lambda X, y, w: tuple(map(np.asarray, jitted(w, X, y)))
    mapped = jax.pmap(jax.value_and_grad(loss), in_axes=(None, 0, 0))

    def step(X, y, w):
        parts = mapped(w, X.reshape(n_devices, -1, X.shape[1]), y.reshape(n_devices, -1))
        return tuple(np.asarray(part).mean(axis=0) for part in parts)

    return step
