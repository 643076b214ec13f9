"""PennyLane Lightning's adjoint Jacobian in single precision, in a process for each core.

This calls the C++ bindings directly, so no time goes to a QNode or to serializing a tape.
"""

import os
from functools import partial

import numpy as np

from benchmarks.peers.common import build_parallel_step, load_full_states

_NAMES = {
    "h": "Hadamard",
    "x": "PauliX",
    "cx": "CNOT",
    "cz": "CZ",
    "cswap": "CSWAP",
    "rx": "RX",
    "ry": "RY",
    "rz": "RZ",
    "p": "PhaseShift",
}
_BASE_NAMES = {"CNOT": "PauliX", "CZ": "PauliZ", "CSWAP": "SWAP"}
_worker = {}


def prepare(circuit):
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    return build_parallel_step(_start_worker, _run_shard, circuit)


def _convert_operation(op, n_qubits):
    """The name, wires, control wires and control values. Lightning's wire 0 is the highest bit."""
    name = _NAMES[op.gate]
    wires, controls = ([n_qubits - 1 - q for q in qubits] for qubits in (op.qubits, op.controls))
    values = [bool(op.control_state >> bit & 1) for bit in range(len(controls))]
    if values == [True] and name in ("RX", "RY", "RZ"):
        return f"C{name}", controls + wires, [], []
    if controls and name in _BASE_NAMES:
        return _BASE_NAMES[name], wires[1:], [*controls, wires[0]], [*values, True]
    return name, wires, controls, values


def _start_worker(circuit):
    from pennylane_lightning import lightning_qubit_ops as bindings

    state, operations = bindings.StateVectorC64(circuit.n_qubits), circuit.operations
    gates = [_convert_operation(op, circuit.n_qubits) for op in operations]
    # Each list is updated in place, and both the forward and the backward pass read it.
    angles = [[] if op.weight is None and op.column is None else [0.0] for op in operations]
    calls = [
        partial(
            getattr(state, name), *((controls, values) if controls else ()), wires, False, angle
        )
        for (name, wires, controls, values), angle in zip(gates, angles, strict=True)
    ]
    # The backward pass ends at the first trainable gate.
    first = next(index for index, op in enumerate(operations) if op.weight is not None)
    names, wires, controls, values = zip(*gates[first:], strict=True)
    inverses, matrices = [False] * len(names), [np.empty(0, np.complex64)] * len(names)
    arguments = (names, angles[first:], wires, inverses, matrices, controls, values)
    pairs = [*zip(angles, operations, strict=True)]
    rotations = [op for angle, op in pairs[first:] if angle]
    _worker.update(
        circuit=circuit,
        state=state,
        calls=calls,
        weights=[(angle, op.weight) for angle, op in pairs if op.weight is not None],
        data=[(angle, op.column) for angle, op in pairs if op.column is not None],
        trainable=[index for index, op in enumerate(rotations) if op.weight is not None],
        reuploads_data=any(op.column is not None for op in rotations),
        build_operations=partial(bindings.algorithms.create_ops_listC64, *arguments),
        compute_jacobian=bindings.algorithms.AdjointJacobianC64(),
        measurements=bindings.MeasurementsC64(state),
        projectors=[
            _build_projector(bindings.observables, circuit, label)
            for label in range(2 ** len(circuit.measure))
        ],
    )


def _build_projector(observables, circuit, label):
    factors = [
        observables.HermitianObsC64(
            np.diag(np.eye(2, dtype=np.complex64)[label >> bit & 1]).ravel(),
            [circuit.n_qubits - 1 - qubit],
        )
        for bit, qubit in enumerate(circuit.measure)
    ]
    return observables.TensorProdObsC64(factors)


def _run_shard(X, y, w):
    circuit, state, trainable = _worker["circuit"], _worker["state"], _worker["trainable"]
    for angle, weight_index in _worker["weights"]:
        angle[0] = float(w[weight_index])
    rows = load_full_states(circuit, X).astype(np.complex64) if circuit.amplitudes else X.tolist()
    operations, probabilities, jacobians = None, [], []
    for row, label in zip(rows, y, strict=True):
        if circuit.amplitudes:
            state.updateData(row)
        else:
            state.resetStateVector()
        for angle, column in _worker["data"]:
            angle[0] = row[column]
        for apply_gate in _worker["calls"]:
            apply_gate()
        if operations is None or _worker["reuploads_data"]:
            operations = _worker["build_operations"]()
        projector = _worker["projectors"][label]
        probabilities.append(_worker["measurements"].expval(projector))
        jacobians.append(_worker["compute_jacobian"](state, [projector], operations, trainable))
    gradient = -np.reciprocal(probabilities) @ np.array(jacobians)
    weight_indices = [weight_index for _, weight_index in _worker["weights"]]
    return -np.log(probabilities).sum(), np.bincount(weight_indices, gradient, len(w))
