"""Simulation of an export in Qiskit, for comparison with the engine."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix, Statevector, partial_trace

from qloom._utils.typing import Array
from qloom.hardware.synthesis.basis_gates import Qubits, read_instructions

# Costs are in amplitude updates. The limit takes some tens of seconds.
_MAX_COST = 1 << 32
_CALL_COST = 1 << 13
_MAX_AMPLITUDES = 1 << 24

# A gate, or None where a qubit is discarded, and the qubits.
_Step = tuple[Any, Qubits]


def simulate(circuit: QuantumCircuit) -> Array | None:
    """Return the exact outcome probabilities of a bound export, or None if it is too large.

    Uses a state vector, or one density matrix for each group of qubits that have interacted,
    whichever is cheaper. The second supports resets, and trees of any width.
    """
    steps, measure = _read_steps(circuit)
    gates = [(gate, qubits) for gate, qubits in steps if gate is not None]
    mixed = [4 ** len(group) for _, _, group in _iter_groups(steps)] + [4 ** len(measure)]
    pure, mixed_cost = [2**circuit.num_qubits] * len(gates), 2 * _estimate_cost(mixed)
    pure_cost = np.inf if "reset" in circuit.count_ops() else _estimate_cost(pure)
    if min(pure_cost, mixed_cost) > _MAX_COST:
        return None
    if mixed_cost < pure_cost:
        return _simulate_density_matrices(steps, measure)
    state = Statevector.from_int(0, (2,) * circuit.num_qubits)
    for gate, qubits in gates:
        state = state.evolve(gate, list(qubits))
    return np.asarray(state.probabilities(measure))


def _estimate_cost(sizes: list[int]) -> float:
    fits = max(sizes, default=0) <= _MAX_AMPLITUDES
    return sum(sizes) + _CALL_COST * len(sizes) if fits else np.inf


def _read_steps(circuit: QuantumCircuit) -> tuple[list[_Step], list[int]]:
    """Return the gates, with qubits discarded after their last use, and the qubit of each bit."""
    instructions = read_instructions(circuit, range(circuit.num_qubits))
    measured: dict[int, int] = {}
    live: set[int] = set()
    steps: list[_Step] = []
    for step, (name, qubits, *_) in reversed(list(zip(circuit.data, instructions, strict=True))):
        if name == "measure":
            measured[circuit.find_bit(step.clbits[0]).index] = qubits[0]
            live.update(qubits)
        elif name == "reset":
            live.difference_update(qubits)
        else:
            steps += [(None, (qubit,)) for qubit in qubits if qubit not in live]
            steps.append((step.operation, qubits))
            live.update(qubits)
    return steps[::-1], [measured[bit] for bit in sorted(measured)]


def _iter_groups(steps: list[_Step]) -> Iterator[tuple[_Step, list[Qubits], Qubits]]:
    """Yield each step, the qubit groups that it acts on, and the group that they merge into."""
    groups: dict[int, Qubits] = {}
    for gate, qubits in steps:
        operands = list(dict.fromkeys(groups.pop(qubit, (qubit,)) for qubit in qubits))
        group = tuple(q for part in operands for q in part if gate is not None or q not in qubits)
        groups.update(dict.fromkeys(group, group))
        yield (gate, qubits), operands, group


def _simulate_density_matrices(steps: list[_Step], measure: list[int]) -> Array:
    states: dict[Qubits, DensityMatrix] = {}
    # The last step only joins the measured qubits.
    for (gate, qubits), operands, group in _iter_groups([*steps, ("join", tuple(measure))]):
        state, *others = (states.pop(part, DensityMatrix([1, 0])) for part in operands)
        for other in others:
            state = state.expand(other)
        if gate is None:
            if group:
                states[group] = partial_trace(state, [operands[0].index(qubits[0])])
        elif gate != "join":
            states[group] = state.evolve(gate, [group.index(qubit) for qubit in qubits])
    return np.asarray(state.probabilities([group.index(qubit) for qubit in measure]))
