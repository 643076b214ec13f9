"""The qubit reuse pass."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from qloom.hardware.synthesis.basis_gates import Instruction


def reuse_wires(
    instructions: Sequence[Instruction], measure: Sequence[int]
) -> tuple[list[Instruction], int, list[int]]:
    """Map the qubits onto fewer wires, resetting a wire before it is reused.

    Returns the instructions, the number of wires, and the wires to measure.
    """
    ordered = _schedule_depth_first(instructions)
    last_use = {qubit: i for i, step in enumerate(ordered) for qubit in step.qubits}
    wires: dict[int, int] = {}
    free: list[int] = []
    mapped: list[Instruction] = []
    n_wires = 0

    def get_wire(qubit: int) -> int:
        nonlocal n_wires
        if qubit in wires:
            return wires[qubit]
        if free:
            wires[qubit] = free.pop()
            mapped.append(Instruction("reset", (wires[qubit],), is_loading=True))
        else:
            wires[qubit], n_wires = n_wires, n_wires + 1
        return wires[qubit]

    for i, step in enumerate(ordered):
        mapped.append(step._replace(qubits=tuple(map(get_wire, step.qubits))))
        free += [wires[q] for q in step.qubits if last_use[q] == i and q not in measure]
    measured = [*map(get_wire, measure)]
    return mapped, n_wires, measured


def _schedule_depth_first(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Allocate one qubit at a time, and schedule every ready gate before allocating the next.

    Qubits are allocated in the order of their first multi-qubit gate, so a tree is scheduled
    depth first, even if it was written level by level.
    """
    multi_qubit = (step.qubits for step in instructions if len(step.qubits) > 1)
    allocation_order = dict.fromkeys(
        chain.from_iterable([*multi_qubit, *(s.qubits for s in instructions)])
    )
    stage_of = {qubit: stage for stage, qubit in enumerate(allocation_order)}
    stages = defaultdict(list)
    for step in instructions:
        stage = max(stage_of[qubit] for qubit in step.qubits)
        stage_of.update(dict.fromkeys(step.qubits, stage))
        stages[stage].append(step)
    return [step for stage in sorted(stages) for step in stages[stage]]
