"""VQNet's batched `vqc` simulator in single precision, in a process for each core.

Its "backprop" form stores the states after every gate. Its "adjoint" form does not, but is slower
on small circuits. Gate fusion (`wrapper_compile`) raises KeyError on these circuits in 2.18.1.
"""

import os
from functools import partial

import numpy as np

from benchmarks.peers.common import build_parallel_step, get_projector_terms, load_full_states

_NAMES = {"h": "Hadamard", "cx": "CNOT", "p": "PhaseShift"}
_worker = {}


def prepare(circuit, form):
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    run = {"backprop": _run_backprop, "adjoint": _run_adjoint}[form]
    return build_parallel_step(partial(_start_worker, form), run, circuit)


def _build_gate(vqc, op, n_qubits):
    """VQNet's wire 0 is the highest bit."""
    wires = [n_qubits - 1 - qubit for qubit in (*op.controls, *op.qubits)]
    values = [op.control_state >> bit & 1 for bit in range(len(op.controls))]
    if op.gate == "x":
        return vqc.MultiControlledX(wires=wires, control_values=values)
    if not all(values):
        raise ValueError(f"VQNet has no {op.gate} gate with control_state={op.control_state}")
    gate_type = getattr(vqc, "C" * len(values) + _NAMES.get(op.gate, op.gate.upper()))
    trainable = op.weight is not None
    return gate_type(has_params=trainable, trainable=trainable, wires=wires)


def _start_worker(form, circuit):
    import pyvqnet
    from pyvqnet.qnn import vqc

    class Model(pyvqnet.nn.Module):
        def __init__(self):
            super().__init__()
            self.machine = vqc.QMachine(
                circuit.n_qubits, grad_mode=form if form == "adjoint" else ""
            )
            self.gates = pyvqnet.nn.ModuleList(gates)
            self.measure = vqc.Probability(wires=wires[::-1])

        def forward(self, x):
            self.machine.reset_states(x.shape[0])
            if circuit.amplitudes:
                vqc.vqc_amplitude_embedding(x, self.machine)
            for gate, op in zip(gates, circuit.operations, strict=True):
                options = {} if op.column is None else {"params": x[:, op.column : op.column + 1]}
                gate(q_machine=self.machine, **options)
            return self.measure(q_machine=self.machine)

    gates = [_build_gate(vqc, op, circuit.n_qubits) for op in circuit.operations]
    wires = [circuit.n_qubits - 1 - qubit for qubit in circuit.measure]
    pairs = zip(gates, circuit.operations, strict=True)
    _worker.update(
        circuit=circuit,
        model=Model(),
        to_tensor=partial(pyvqnet.QTensor, dtype=pyvqnet.kfloat32),
        weights=[(gate.params, op.weight) for gate, op in pairs if op.weight is not None],
    )
    if form == "adjoint":
        _worker["layer"] = vqc.QuantumLayerAdjoint(_worker["model"])
        # The identity term, which comes first, is a constant that `_run_adjoint` adds.
        _worker["observables"] = [
            vqc.MeasureAll(obs={pauli: c for c, pauli in get_projector_terms(wires, label)[1:]})
            for label in range(2 ** len(wires))
        ]


def _set_weights(w):
    _worker["model"].zero_grad()
    for parameter, index in _worker["weights"]:
        parameter.init_from_tensor(_worker["to_tensor"](w[index].reshape(parameter.shape)))


def _get_gradient(n_weights):
    indices = [index for _, index in _worker["weights"]]
    values = [parameter.grad.item() for parameter, _ in _worker["weights"]]
    return np.bincount(indices, values, n_weights)


def _run_backprop(X, y, w):
    circuit, to_tensor = _worker["circuit"], _worker["to_tensor"]
    _set_weights(w)
    output = _worker["model"](
        to_tensor(load_full_states(circuit, X).real if circuit.amplitudes else X)
    )
    probabilities = output.to_numpy()[np.arange(len(y)), y]
    output.backward(to_tensor(-np.eye(output.shape[1])[y] / probabilities[:, None]))
    return -np.log(probabilities).sum(), _get_gradient(len(w))


def _run_adjoint(X, y, w):
    """The adjoint method takes a pass for each observable, so the rows are grouped by label."""
    observables, to_tensor, loss = _worker["observables"], _worker["to_tensor"], 0.0
    _set_weights(w)
    for label in np.unique(y):
        _worker["model"].measure = observables[label]
        output = _worker["layer"](to_tensor(X[y == label]))
        probabilities = output.to_numpy() + 1 / len(observables)
        output.backward(to_tensor(-1 / probabilities))
        loss -= np.log(probabilities).sum()
    return loss, _get_gradient(len(w))
