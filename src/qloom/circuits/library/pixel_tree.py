"""A tree tensor network with one qubit for each pixel and no classical encoder."""

from itertools import count, islice

import numpy as np

from qloom._utils.constraints import integer_range
from qloom.circuits.circuit import Circuit
from qloom.circuits.dense_gates import count_weights
from qloom.circuits.expressions import Input, Weight
from qloom.circuits.library.ring_tree import count_readout_qubits
from qloom.circuits.operation import Operation
from qloom.errors import InputError

MAX_PIXELS = 4096


def pixel_tree(
    height: int = 16, width: int = 16, n_classes: int = 10, *, colours: int = 1, bond: int = 2
) -> Circuit:
    """Build RY(x) on each pixel's qubit, then a tree of dense orthogonal blocks.

    Qubit and input i are value i of the flattened (height, width, colours) image. The tree bisects
    the image recursively along its longer side, and the root's qubits are measured.

    Args:
        height: The image's height in pixels.
        width: The image's width in pixels.
        n_classes: The root has enough qubits to give each class an outcome.
        colours: The number of color channels.
        bond: The number of qubits, 1 to 3, that a block passes to its parent. Blocks near the
            root pass more if the classes need them.

    Returns:
        A circuit with height * width * colours qubits and inputs.
    """
    n_qubits, n_measured = height * width * colours, count_readout_qubits(n_classes)
    if not n_measured <= n_qubits <= MAX_PIXELS or min(height, width, colours) < 1:
        raise InputError(
            f"A pixel tree for {n_classes} classes has {n_measured} to {MAX_PIXELS} pixel values; "
            f"got {height} x {width} x {colours}."
        )
    integer_range(1, 3).check("bond", bond)
    operations = [Operation("ry", qubit, Input(qubit)) for qubit in range(n_qubits)]
    weights = map(Weight, count())

    def build_subtree(region: np.ndarray, n_outputs: int) -> list[int]:
        """Append the blocks of `region`, and return its `n_outputs` output qubits."""
        qubits: list[int] = region.ravel().tolist()
        if len(qubits) <= n_outputs and region.size < n_qubits:
            return qubits
        if len(qubits) > max(2 * bond, n_outputs):
            axis = int(np.argmax(region.shape[:2])) if region[..., 0].size > 1 else 2
            first, second = np.array_split(region, 2, axis)
            n_per_half = max(bond, -(-n_outputs // 2))
            qubits = build_subtree(first, n_per_half)
            qubits += build_subtree(second, max(n_per_half, n_outputs - len(qubits)))
        params = islice(weights, count_weights("orthogonal", len(qubits)))
        operations.append(Operation("orthogonal", qubits, params))
        # Every other qubit first, so that an untrained block outputs qubits of both halves.
        return (qubits[::2] + qubits[1::2])[:n_outputs]

    pixels = np.arange(n_qubits).reshape(height, width, colours)
    measure = build_subtree(pixels, max(n_measured, min(2 * bond, n_qubits)))
    return Circuit(n_qubits, operations, measure)
