"""Qulacs's backpropagation, in a single-threaded process for each core. It has only float64."""

import os

import numpy as np

from benchmarks.peers.common import build_parallel_step, load_states

_FIXED = {"h": "add_H_gate", "x": "add_X_gate", "cx": "add_CNOT_gate", "cz": "add_CZ_gate"}
_AXES = {"rx": "X", "ry": "Y", "rz": "Z", "p": "Z"}
_worker = {}


def prepare(circuit):
    os.environ["OMP_NUM_THREADS"] = os.environ["QULACS_NUM_THREADS"] = "1"
    return build_parallel_step(_start, _run, circuit)


def _start(circuit):
    import qulacs

    peer, rotations, factors = qulacs.ParametricQuantumCircuit(circuit.n_qubits), [], []
    if circuit.amplitudes:
        for qubit in range(circuit.n_amplitude_qubits):
            peer.add_H_gate(qubit)
        peer.add_gate(qulacs.gate.Identity(0))
    for op in circuit.operations:
        if op.gate in _AXES:
            # Qulacs negates angles, and differentiates a controlled rotation only as two halves.
            for factor in (-0.5, 0.5) if op.controls else (-1,):
                getattr(peer, f"add_parametric_R{_AXES[op.gate]}_gate")(*op.qubits, 0)
                rotations.append(op)
                factors.append(factor)
                if op.controls:
                    peer.add_CNOT_gate(*op.controls, *op.qubits)
        elif op.gate in _FIXED and not op.controls:
            getattr(peer, _FIXED[op.gate])(*op.qubits)
        else:
            peer.add_gate(_build_controlled_gate(qulacs.gate, op))
    weights = [(i, op.weight) for i, op in enumerate(rotations) if op.weight is not None]
    data = [(i, op.column) for i, op in enumerate(rotations) if op.column is not None]
    _worker.update(circuit=circuit, peer=peer, weights=weights, data=data)
    _worker["factors"] = np.array(factors)


def _build_controlled_gate(gates, op):
    n_builtin_controls = int(op.gate.startswith("c"))
    base = {"x": gates.X, "cz": gates.Z, "cswap": gates.SWAP}[op.gate](
        *op.qubits[n_builtin_controls:]
    )
    gate = gates.to_matrix_gate(base)
    for qubit in op.qubits[:n_builtin_controls]:
        gate.add_control_qubit(qubit, 1)
    for bit, qubit in enumerate(op.controls):
        gate.add_control_qubit(qubit, op.control_state >> bit & 1)
    return gate


def _run(X, y, w):
    import qulacs

    circuit, peer, factors = _worker["circuit"], _worker["peer"], _worker["factors"]
    slots, weight_indices = np.array(_worker["weights"]).T
    for slot, weight_index in _worker["weights"]:
        peer.set_parameter(slot, factors[slot] * w[weight_index])
    state, loss, grad = qulacs.QuantumState(circuit.n_qubits), 0.0, np.zeros(len(w))
    projectors = [(qulacs.gate.P0(qubit), qulacs.gate.P1(qubit)) for qubit in circuit.measure]
    loaded = [*range(circuit.n_amplitude_qubits)]
    starts = load_states(circuit.amplitudes, X) if loaded else [None] * len(X)
    angles = [()] * len(X) if loaded else (-X).tolist()
    for values, start, label in zip(angles, starts, y, strict=True):
        for slot, column in _worker["data"]:
            peer.set_parameter(slot, values[column])
        if start is not None:
            # Backpropagation starts from |0>, so the loading must be gates: H, then a diagonal.
            peer.remove_gate(len(loaded))
            peer.add_gate(
                qulacs.gate.DiagonalMatrix(loaded, start * len(start) ** 0.5), len(loaded)
            )
        state.set_zero_state()
        peer.update_quantum_state(state)
        for bit, pair in enumerate(projectors):
            pair[label >> bit & 1].update_quantum_state(state)
        probability = state.get_squared_norm()
        loss -= np.log(probability)
        gradients = np.array(peer.backprop_inner_product(state))
        grad -= np.bincount(weight_indices, 2 * (factors * gradients)[slots] / probability, len(w))
    return loss, grad
