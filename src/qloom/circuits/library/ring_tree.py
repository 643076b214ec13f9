"""The ring-and-tree tensor-network circuit of the triplet-autoencoder paper."""

from qloom._utils.constraints import integer_range
from qloom.circuits.circuit import Circuit
from qloom.circuits.expressions import Input, Weight
from qloom.circuits.operation import Operation
from qloom.errors import InputError


def ring_tree(n_qubits: int = 8, n_classes: int = 4) -> Circuit:
    """Build H and RY(x) on each qubit, a ring of two-qubit blocks, then a binary tree of them.

    A tree level pairs neighbors and keeps the second of each pair; an unpaired qubit passes to the
    next level. Each block has four weights, so eight qubits have 60.

    Args:
        n_qubits: The number of qubits, and of inputs.
        n_classes: The circuit measures the narrowest level that has at least two qubits and
            `n_classes` outcomes.

    Returns:
        A circuit with one input for each qubit.
    """
    integer_range(2).check("n_qubits", n_qubits)
    n_measured = max(count_readout_qubits(n_classes, n_qubits), 2)
    pairs = [(qubit, (qubit + 1) % n_qubits) for qubit in range(n_qubits)]
    level = measure = list(range(n_qubits))
    while len(level) > 1:
        pairs += zip(level[::2], level[1::2], strict=False)
        level = level[1::2] + level[len(level) // 2 * 2 :]
        if len(level) >= n_measured:
            measure = level

    operations = []
    for qubit in range(n_qubits):
        operations += [Operation("h", qubit), Operation("ry", qubit, Input(qubit))]
    for block, (a, b) in enumerate(pairs):
        rotations = [Operation("ry", q, Weight(4 * block + i)) for i, q in enumerate((a, b) * 2)]
        operations += [*rotations[:2], Operation("cx", (a, b)), *rotations[2:]]
    return Circuit(n_qubits, operations, measure)


def count_readout_qubits(n_classes: int, max_qubits: int | None = None) -> int:
    """Return the minimum number of measured qubits that gives each class an outcome.

    Raises:
        InputError: If that number exceeds `max_qubits`, or `n_classes` is below 2.
    """
    if n_classes < 2:
        raise InputError(f"A classifier needs at least 2 classes; got {n_classes}.")
    count = int(n_classes - 1).bit_length()
    if max_qubits is not None and count > max_qubits:
        raise InputError(
            f"{n_classes} classes need at least {count} qubits; the circuit can measure "
            f"{max_qubits}, which holds {1 << max_qubits} classes."
        )
    return count
