"""The choice of physical qubits: dead couplers, and chains for circuits on a line."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from qiskit import QuantumCircuit
from qiskit.transpiler import Target

from qloom.hardware.synthesis.basis_gates import Qubits, read_instructions

# A calibration marks a dead gate with an error of 1. At 0.5, a gate or a readout is already random.
_DEAD_ERROR = 0.5
# A heavy-hex device has fewer paths than this of up to about 6 qubits, so their search is exact.
_BEAM_WIDTH = 2000


def restrict_target(target: Target, excluded: Iterable[Qubits]) -> Target:
    """Return a copy of `target` without control flow, and without gates on the `excluded` qargs."""
    excluded = set(excluded)
    restricted = Target(
        num_qubits=target.num_qubits, dt=target.dt, qubit_properties=target.qubit_properties
    )
    for name, calibrations in target.items():
        if usable_calibrations := {
            q: value for q, value in calibrations.items() if q and q not in excluded
        }:
            restricted.add_instruction(target.operation_from_name(name), usable_calibrations, name)
    return restricted


def remove_dead_couplers(target: Target) -> Target:
    """Return `target` without the dead couplers and the couplers of dead qubits."""
    dead = {
        frozenset(qubits)
        for calibrations in target.values()
        for qubits, calibration in calibrations.items()
        if qubits and (getattr(calibration, "error", None) or 0) >= _DEAD_ERROR
    }
    if not dead:
        return target
    pairs = (qubits for qubits in target.qargs if qubits and len(qubits) > 1)
    return restrict_target(target, (p for p in pairs if any(d.issubset(p) for d in dead)))


def find_chain_layout(circuit: QuantumCircuit, target: Target) -> list[int] | None:
    """Return the physical qubit of each qubit, on the path with the least calibrated error.

    Returns None if the two-qubit gates do not lie on a line, or if no path is long enough.
    """
    gate_counts: Counter[frozenset[int]] = Counter()
    measured: set[int] = set()
    for name, qubits, *_ in read_instructions(circuit, range(circuit.num_qubits)):
        if name == "measure":
            measured.update(qubits)
        else:
            gate_counts[frozenset(qubits)] += name not in ("rz", "p")
    line = _order_along_line([tuple(qubits) for qubits in gate_counts], measured)
    if line is None:
        return None

    # Each table holds -log(1 - error), which adds up along a circuit.
    pulses, readouts = defaultdict[int, float](float), defaultdict[int, float](float)
    couplers = defaultdict[int, dict[int, float]](dict)
    for name, calibrations in target.items():
        for qargs, calibration in calibrations.items():
            cost = -math.log1p(-min(getattr(calibration, "error", None) or 0, 0.999))
            if qargs and len(qargs) == 2:
                couplers[qargs[0]][qargs[1]] = couplers[qargs[1]][qargs[0]] = cost
            elif qargs:
                table = readouts if name == "measure" else pulses
                table[qargs[0]] = max(table[qargs[0]], cost)

    def get_qubit_cost(qubit: int, physical: int) -> float:
        # A rotation takes two pulses.
        n_pulses = 2 * gate_counts[frozenset([qubit])]
        return n_pulses * pulses[physical] + (qubit in measured) * readouts[physical]

    beam: list[tuple[float, Qubits]] = [(get_qubit_cost(line[0], p), (p,)) for p in couplers]
    for pair in pairwise(line):
        n_gates = gate_counts[frozenset(pair)]
        extensions = (
            (total + n_gates * cost + get_qubit_cost(pair[1], neighbor), (*path, neighbor))
            for total, path in beam
            for neighbor, cost in couplers[path[-1]].items()
            if neighbor not in path
        )
        beam = heapq.nsmallest(_BEAM_WIDTH, extensions)
    if not beam:
        return None
    layout = dict(zip(line, min(beam)[1], strict=True))
    unused = (physical for physical in range(target.num_qubits) if physical not in layout.values())
    return [layout[q] if q in layout else next(unused) for q in range(circuit.num_qubits)]


def _order_along_line(groups: list[Qubits], measured: set[int]) -> list[int] | None:
    """Return the used qubits in an order in which every pair in `groups` is adjacent, or None."""
    neighbors = {qubit: set[int]() for qubit in sorted(measured.union(*groups))}
    for group in groups:
        for qubit in group:
            neighbors[qubit] |= set(group) - {qubit}
    if max(map(len, neighbors.values())) > 2:
        return None
    line: list[int] = []
    for end in [qubit for qubit, others in neighbors.items() if len(others) < 2]:
        following = {end}
        while following := following.difference(line):
            line += following
            following = neighbors[line[-1]]
    # A ring has no end, so its qubits are missing.
    return line if len(line) == len(neighbors) else None
