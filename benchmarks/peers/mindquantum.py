"""MindQuantum's adjoint gradient in single precision, with one observable for each row's label."""

import os
from functools import cache

import mindquantum as mq
import numpy as np
from scipy import sparse

from benchmarks.peers.common import build_parallel_step, get_projector_terms, load_full_states

_ROTATIONS = {"rx": mq.RX, "ry": mq.RY, "rz": mq.RZ, "p": mq.PhaseShift}
_FIXED = {"h": mq.H, "x": mq.X, "cx": mq.X, "cz": mq.Z, "cswap": mq.SWAP}
# With more measured qubits, a sparse projector is quicker than a sum of Pauli strings.
_MAX_PAULI_QUBITS = 3
_worker = {}


def prepare(circuit):
    if circuit.amplitudes:
        # A batch shares one initial state, so here the rows run one by one.
        os.environ["OMP_NUM_THREADS"] = "1"
        return build_parallel_step(_start, _run_loaded, circuit)
    _, evaluator, data_order, weight_order = _build(circuit)

    def step(X, y, w):
        values, loss, grad = X[:, data_order], 0.0, np.zeros(len(w))
        for label in np.unique(y):
            probabilities, _, gradients = evaluator(label)(values[y == label], w[weight_order])
            loss -= np.log(probabilities.real).sum()
            grad[weight_order] -= (gradients.real[:, 0] / probabilities.real).sum(axis=0)
        return loss / len(X), grad / len(X)

    return step


def _start(circuit):
    _worker.update(circuit=circuit, built=_build(circuit))


def _run_loaded(X, y, w):
    simulator, evaluator, _, weight_order = _worker["built"]
    loss, grad = 0.0, np.zeros(len(w))
    for state, label in zip(load_full_states(_worker["circuit"], X), y, strict=True):
        simulator.set_qs(state)
        probability, gradients = evaluator(label)(w[weight_order])
        loss -= np.log(probability.real.item())
        grad[weight_order] -= gradients.real.ravel() / probability.real.item()
    return loss, grad


def _build(circuit):
    peer = mq.Circuit()
    for op in circuit.operations:
        if op.gate in _FIXED:
            gate = _FIXED[op.gate]
        elif op.weight is not None:
            gate = _ROTATIONS[op.gate](f"w{op.weight}")
        else:
            gate = _ROTATIONS[op.gate](f"a{op.column}").no_grad()
            gate.coeff.as_encoder()
        n_builtin_controls = int(op.gate.startswith("c"))
        flips = [mq.X.on(q) for bit, q in enumerate(op.controls) if not op.control_state >> bit & 1]
        applied = gate.on(
            list(op.qubits[n_builtin_controls:]), [*op.qubits[:n_builtin_controls], *op.controls]
        )
        peer += mq.Circuit([*flips, applied, *flips])
    simulator = mq.Simulator("mqvector", circuit.n_qubits, dtype=mq.complex64)

    @cache
    def evaluator(label):
        observable = mq.Hamiltonian(_build_projector(circuit, label)).astype(mq.complex64)
        workers = 1 if circuit.amplitudes else os.cpu_count()
        return simulator.get_expectation_with_grad(observable, peer, parallel_worker=workers)

    data_order = [int(name[1:]) for name in peer.encoder_params_name]
    return simulator, evaluator, data_order, [int(name[1:]) for name in peer.ansatz_params_name]


def _build_projector(circuit, label):
    if len(circuit.measure) <= _MAX_PAULI_QUBITS:
        terms = get_projector_terms(circuit.measure, label)
        return sum((mq.QubitOperator(pauli, c) for c, pauli in terms), mq.QubitOperator())
    states = np.arange(2**circuit.n_qubits)
    outcomes = sum((states >> qubit & 1) << bit for bit, qubit in enumerate(circuit.measure))
    indices = np.flatnonzero(outcomes == label)
    entries = (np.ones(len(indices), np.complex64), (indices, indices))
    return sparse.csr_matrix(entries, shape=(len(states), len(states)))
