"""Circuits from the literature, for comparison. docs/baselines.md gives the sources."""

from collections.abc import Callable, Sequence
from itertools import count, islice

from qloom._utils.constraints import integer_range, one_of
from qloom.circuits.circuit import Circuit
from qloom.circuits.expressions import Input, Weight
from qloom.circuits.library.ring_tree import count_readout_qubits
from qloom.circuits.operation import Operation

N_QUBITS = 8
_MAX_QUBITS = {"amplitude": 22, "angle": 4096}
type BlockBuilder = Callable[[int, int, Sequence[Weight]], list[Operation]]
type Pairs = Sequence[tuple[int, int]]


def _build_ttn_block(a: int, b: int, w: Sequence[Weight]) -> list[Operation]:
    return [Operation("ry", a, w[0]), Operation("ry", b, w[1]), Operation("cx", (a, b))]


def _build_so4_block(a: int, b: int, w: Sequence[Weight]) -> list[Operation]:
    return [op for start in (0, 2, 4) for op in _build_ttn_block(a, b, w[start:])][:-1]


def _build_su4_block(a: int, b: int, w: Sequence[Weight]) -> list[Operation]:
    operations = [Operation("u", a, w[:3]), Operation("u", b, w[3:6]), Operation("cx", (a, b))]
    operations += [Operation("ry", a, w[6]), Operation("rz", b, w[7]), Operation("cx", (b, a))]
    operations += [Operation("ry", a, w[8]), Operation("cx", (a, b))]
    return [*operations, Operation("u", a, w[9:12]), Operation("u", b, w[12:])]


def _build_pooling(a: int, b: int, w: Sequence[Weight]) -> list[Operation]:
    return [Operation("crz", (a, b), w[0]), Operation("x", a), Operation("crx", (a, b), w[1])]


# Each block's builder and number of weights.
BLOCKS = {"ttn": (_build_ttn_block, 2), "so4": (_build_so4_block, 6), "su4": (_build_su4_block, 15)}


def cong(
    n_classes: int = 2, *, n_qubits: int = N_QUBITS, block: str = "su4", encoding: str = "amplitude"
) -> Circuit:
    """Build the Cong-style QCNN of Hur, Kim and Park. The blocks of a layer share their weights.

    Each stage applies a ring of blocks, then pools pairs of neighbors. An unpaired qubit passes
    to the next stage.

    Args:
        n_classes: Pooling stops while enough qubits remain to give each class an outcome.
        n_qubits: The width. The published circuit has 8 qubits.
        block: The two-qubit block: "ttn" (2 weights), "so4" (6) or "su4" (15).
        encoding: "amplitude" loads a full state of 2**n_qubits real or complex amplitudes, on up
            to 22 qubits. "angle" loads one input on each qubit with RY.

    Returns:
        A circuit with 2**n_qubits inputs for "amplitude", or n_qubits for "angle".
    """
    feature_map = _build_feature_map(n_qubits, encoding)
    n_measured, (build, size) = count_readout_qubits(n_classes, n_qubits), _get_block(block)
    weights, level = map(Weight, count()), list(range(n_qubits))
    operations = list(feature_map.operations)
    while len(level) > 1:
        pairs, shared = _pair_neighbors(level), list(islice(weights, size))
        closing_pair = [(level[0], level[-1])] if len(level) > 2 else []
        ring = [*closing_pair, *pairs, *_pair_neighbors(level[1:])]
        operations += [op for pair in ring for op in build(*pair, shared)]
        if len(level) - len(pairs) < n_measured:
            break
        # As published, pooling keeps the first qubit of each pair, but the second of the last pair.
        pooled = [(b, a) for a, b in pairs] if len(level) > 2 else pairs
        shared = list(islice(weights, 2))
        operations += [op for pair in pooled for op in _build_pooling(*pair, shared)]
        level = _get_next_level(level, pooled)
    return feature_map.replace(operations=operations, measure=level, n_weights=None)


def ttn(
    n_classes: int = 4, *, n_qubits: int = N_QUBITS, block: str = "su4", encoding: str = "angle"
) -> Circuit:
    """Build a binary tree of n_qubits - 1 blocks, reconstructed from Lazzarin, Galli and Prati.

    Args:
        n_classes: The circuit measures the narrowest level that has at least two qubits and this
            many outcomes.
        n_qubits: The number of qubits.
        block: The two-qubit block, as for `cong`.
        encoding: "angle" or "amplitude", as for `cong`.

    Returns:
        A circuit with 2**n_qubits inputs for "amplitude", or n_qubits for "angle".
    """
    return _build_tree(_build_feature_map(n_qubits, encoding), n_classes, block, disentangle=False)


def mera(
    n_classes: int = 4, *, n_qubits: int = N_QUBITS, block: str = "su4", encoding: str = "angle"
) -> Circuit:
    """Build `ttn` with a disentangling block between neighboring branches before each level.

    Args:
        n_classes: The circuit measures the narrowest level that has at least two qubits and this
            many outcomes.
        n_qubits: The number of qubits.
        block: The two-qubit block, as for `cong`.
        encoding: "angle" or "amplitude", as for `cong`.

    Returns:
        A circuit with 2**n_qubits inputs for "amplitude", or n_qubits for "angle".
    """
    return _build_tree(_build_feature_map(n_qubits, encoding), n_classes, block, disentangle=True)


def _build_tree(feature_map: Circuit, n_classes: int, block: str, *, disentangle: bool) -> Circuit:
    n_qubits, (build, size) = feature_map.n_qubits, _get_block(block)
    max_measured = max((n_qubits + 1) // 2, min(n_qubits, 4))
    n_measured = max(count_readout_qubits(n_classes, max_measured), 2)
    level = measure = list(range(n_qubits))
    operations, weights = list(feature_map.operations), map(Weight, count())
    while len(level) > 1:
        # Alternating the direction makes the outputs of two sibling blocks neighbors.
        pairs = [(b, a) if i % 2 else (a, b) for i, (a, b) in enumerate(_pair_neighbors(level))]
        for pair in [*(_pair_neighbors(level[1:]) if disentangle else []), *pairs]:
            operations += build(*pair, list(islice(weights, size)))
        level = _get_next_level(level, pairs)
        if len(level) >= n_measured:
            measure = level
    return feature_map.replace(operations=operations, measure=measure, n_weights=None)


def _pair_neighbors(qubits: list[int]) -> Pairs:
    return list(zip(qubits[::2], qubits[1::2], strict=False))


def _get_next_level(level: list[int], pairs: Pairs) -> list[int]:
    """Return the second qubit of each pair, and the unpaired qubit of `level` if there is one."""
    return [target for _, target in pairs] + level[2 * len(pairs) :]


def _build_feature_map(n_qubits: int, encoding: str) -> Circuit:
    one_of(*_MAX_QUBITS).check("encoding", encoding)
    integer_range(2, _MAX_QUBITS[encoding]).check("n_qubits", n_qubits)
    if encoding == "amplitude":
        return Circuit(n_qubits, [], amplitudes=range(1 << n_qubits))
    return Circuit(n_qubits, [Operation("ry", qubit, Input(qubit)) for qubit in range(n_qubits)])


def _get_block(name: str) -> tuple[BlockBuilder, int]:
    one_of(*BLOCKS).check("block", name)
    return BLOCKS[name]
