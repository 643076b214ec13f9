"""Functions from circuits to circuits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from qloom.circuits.circuit import Circuit
from qloom.circuits.expressions import Weight
from qloom.circuits.operation import Operation


def prune_light_cone[T](
    operations: Sequence[T],
    measure: Iterable[int],
    get_qubits: Callable[[T], Iterable[int]] = attrgetter("all_qubits"),
) -> list[T]:
    """Return the operations in the backward light cone of the qubits in `measure`, in time order.

    Args:
        get_qubits: Returns an operation's qubits, for types other than `Operation`.
    """
    cone, retained = set(measure), []
    for operation in reversed(operations):
        if not cone.isdisjoint(get_qubits(operation)):
            cone.update(get_qubits(operation))
            retained.append(operation)
    return retained[::-1]


def repeat_ansatz(circuit: Circuit, depth: int) -> Circuit:
    """Return the circuit with all but its feature map applied `depth` times, each with new weights.

    The feature map is the longest prefix that has no weight and ends with an input.
    """
    kinds = [set(map(type, operation.variables)) for operation in circuit.operations]
    first_trained = next((i for i, kind in enumerate(kinds) if Weight in kind), len(kinds))
    start = max((i + 1 for i, kind in enumerate(kinds[:first_trained]) if kind), default=0)
    return circuit.repeat(depth, start=start)


def remove_entanglers(circuit: Circuit) -> Circuit:
    """Return the circuit with one-qubit gates only.

    A fixed multi-qubit gate is removed. A parameterized one becomes an RY on each of its qubits,
    so that every qubit stays trainable. Amplitude encoding is kept.
    """
    return circuit.replace(operations=[op for old in circuit.operations for op in _separate(old)])


def _separate(operation: Operation) -> Iterator[Operation]:
    angles = operation.params
    if operation.n_qubits == 1:
        yield operation
    elif len(operation.qubits) == 1 and angles:
        yield Operation(operation.gate, operation.qubits, angles)
    elif angles:
        for index, qubit in enumerate(operation.qubits):
            yield Operation("ry", qubit, angles[index % len(angles)])
