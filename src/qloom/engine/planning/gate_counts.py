"""The number of CX gates in each operation's synthesis, which sets its two-qubit error."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from qloom.circuits import GATES, Operation

# Any other named gate on two qubits takes two.
_CX_COUNTS = dict.fromkeys(["cx", "cy", "cz", "ch", "ecr"], 1)
_CX_COUNTS |= {"swap": 3, "ccx": 6, "ccz": 6, "cswap": 8}
_MULTIPLEXED_ROTATIONS = ("rx", "ry", "rz", "orthogonal")


def count_cx(operations: Sequence[Operation]) -> Iterator[float]:
    """Yield the CX count of each operation.

    Consecutive operations with the same controls form one multiplexer, and divide its count.
    """
    for _, group in groupby(operations, attrgetter("controls")):
        run = list(group)
        n_states = len({operation.control_state for operation in run})
        yield from (_count_operation_cx(operation) / n_states for operation in run)


def count_loading_cx(n_qubits: int) -> int:
    """Return the CX count of loading real amplitudes with multiplexed rotations."""
    return (1 << n_qubits) - n_qubits - 1


def _count_operation_cx(operation: Operation) -> int:
    gate, width, n_controls = operation.gate, len(operation.qubits), len(operation.controls)
    if (name := "c" * n_controls + gate) in GATES:
        return _CX_COUNTS.get(name, 2 if operation.n_qubits > 1 else 0)
    if not n_controls:
        return 2 if (gate, width) == ("orthogonal", 2) else _count_unitary_cx(width)
    size = 1 << width
    if gate in _MULTIPLEXED_ROTATIONS:
        return size * (size - 1) // 2 << n_controls
    return (_count_unitary_cx(width) + n_controls * size // 2) << n_controls


def _count_unitary_cx(n_qubits: int) -> int:
    """Return the count of Qiskit's quantum Shannon decomposition: 0, 3, 19, 95 and so on."""
    return ((22 << 2 * n_qubits) - (72 << n_qubits) + 80) // 48
