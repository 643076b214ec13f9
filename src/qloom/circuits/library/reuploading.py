"""The data re-uploading circuit (Perez-Salinas et al., arXiv:1907.02085) on a line of qubits."""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from qloom._utils.constraints import integer_range
from qloom._utils.typing import Floats
from qloom.circuits.circuit import Circuit
from qloom.circuits.expressions import Angle, Input, Weight
from qloom.circuits.library.ring_tree import count_readout_qubits
from qloom.circuits.operation import Operation

MAX_FEATURES_PER_ANGLE = 64
MAX_TWO_QUBIT_GATES = 10_000
# Wider circuits spread a gate budget over fewer layers, and were less accurate.
_DEFAULT_QUBITS = 4


def reuploading(
    n_features: int,
    n_classes: int,
    *,
    n_qubits: int | None = None,
    max_two_qubit_gates: int = 150,
    features_per_angle: int = 4,
    feature_rates: ArrayLike = 1.0,
    min_angles: int = 0,
    seed: int = 0,
) -> Circuit:
    """Build layers of RZ and RY on each qubit, with CZ gates on alternating neighbors between them.

    Each angle is `w[j] + w[j + 1] * x[a] + w[j + 2] * x[b] + ...`, with weights of its own.
    The circuit needs no routing on a line, and each angle costs one SX pulse on IBM devices.

    Args:
        n_features: The number of inputs. Each enters at least one angle.
        n_classes: The circuit measures as few of its middle qubits as give each class an outcome.
        n_qubits: Defaults to 4, or to the number of measured qubits if that is larger.
        max_two_qubit_gates: Layers are added while their CZ gates fit this budget.
        features_per_angle: The number of inputs in one angle, at most `n_features`.
        feature_rates: How often each input is uploaded, as positive relative rates, (n_features,).
        min_angles: Each layer repeats its RZ and RY until the circuit has this many angles.
        seed: The seed of the assignment of inputs to angles.

    Example:
        >>> circuit = reuploading(64, 10, max_two_qubit_gates=30)
        >>> sum(operation.gate == "cz" for operation in circuit.operations), circuit.measure
        (30, (0, 1, 2, 3))
    """
    integer_range(1).check("n_features", n_features)
    integer_range(0, MAX_TWO_QUBIT_GATES).check("max_two_qubit_gates", max_two_qubit_gates)
    max_terms = min(n_features, MAX_FEATURES_PER_ANGLE)
    integer_range(1, max_terms).check("features_per_angle", features_per_angle)
    n_measured = count_readout_qubits(n_classes, n_qubits)
    n_qubits = max(n_measured, _DEFAULT_QUBITS) if n_qubits is None else n_qubits
    integer_range(2).check("n_qubits", n_qubits)

    layers = _list_entangling_layers(n_qubits, max_two_qubit_gates)
    min_angles = max(min_angles, math.ceil(n_features / features_per_angle))
    angles_per_repeat = 2 * n_qubits * len(layers)
    n_repeats = math.ceil(min_angles / angles_per_repeat)
    rates = np.broadcast_to(np.asarray(feature_rates, np.float64), n_features)
    columns = _assign_features(n_repeats * angles_per_repeat, features_per_angle, rates, seed)
    weights = map(Weight, itertools.count())
    angles = (_build_angle(next(weights), [(next(weights), c) for c in row]) for row in columns)

    operations = []
    for index, pairs in enumerate(layers):
        operations += [Operation("cz", pair) for pair in pairs]
        # An RZ on |0> has no effect, so the first layer is RY, RZ instead.
        for qubit, _, gate in itertools.product(
            range(n_qubits), range(n_repeats), ("rz", "ry") if index else ("ry", "rz")
        ):
            operations.append(Operation(gate, qubit, next(angles)))
    first = (n_qubits - n_measured) // 2
    return Circuit(n_qubits, operations, range(first, first + n_measured), n_inputs=n_features)


def _list_entangling_layers(n_qubits: int, budget: int) -> list[list[tuple[int, int]]]:
    """Return the CZ pairs that precede each layer of rotations. The first layer has none."""
    layers: list[list[tuple[int, int]]] = [[]]
    for start in itertools.cycle((0, 1) if n_qubits > 2 else (0,)):
        pairs = [(qubit, qubit + 1) for qubit in range(start, n_qubits - 1, 2)]
        if (budget := budget - len(pairs)) < 0:
            break
        layers.append(pairs)
    return layers


def _assign_features(n_angles: int, n_terms: int, rates: Floats, seed: int) -> list[list[int]]:
    """Return distinct columns for each angle, by stride scheduling with random jitter."""
    rng, counts, rows = np.random.default_rng(seed), np.zeros(len(rates)), []
    for _ in range(n_angles):
        jitter = rng.random(len(rates))
        deadlines = np.where(counts > 0, (counts + jitter) / rates, -jitter)
        columns = np.sort(np.argsort(deadlines)[:n_terms])
        counts[columns] += 1
        rows.append(columns.tolist())
    return rows


def _build_angle(offset: Weight, terms: list[tuple[Weight, int]]) -> Angle:
    angle: Angle = offset
    for scale, column in terms:
        angle = angle + scale * Input(column)
    return angle
