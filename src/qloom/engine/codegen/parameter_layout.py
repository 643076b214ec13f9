"""The layout of the parameter buffer: the weights, then the matrix of each dense gate."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Array, Floats, Indices
from qloom.circuits.dense_gates import get_skew_layout
from qloom.engine.planning.blocks import Block, CayleyGate

# A cache line, in float32 scalars.
_ALIGNMENT = 16


def to_real_matrices(matrices: Array) -> Floats:
    """Return the real matrices that act on (real part, imaginary part) as `matrices` do."""
    return np.block([[matrices.real, -matrices.imag], [matrices.imag, matrices.real]])


class DenseGateBatch(NamedTuple):
    """Dense gates of one kind and size, whose matrices occupy `span` of the parameter buffer.

    The skew-symmetric generator of gate m is `signs * weights[weight_indices[m][sources]]`.
    """

    weight_indices: Indices
    sources: Indices
    signs: Floats
    span: slice

    def get_matrices(self, parameters: Floats) -> Floats:
        return parameters[self.span].reshape(-1, *self.signs.shape)


class ParameterLayout:
    """Assigns each dense gate of `blocks` an offset in a buffer of `size` scalars."""

    def __init__(self, n_weights: int, blocks: Iterable[Block]) -> None:
        kinds: defaultdict[tuple[str, int], dict[CayleyGate, None]] = defaultdict(dict)
        for gate in (factor.gate for block in blocks for factor in block.factors):
            if isinstance(gate, CayleyGate):
                kinds[gate.name, gate.n_qubits][gate] = None
        self.offsets: dict[CayleyGate, int] = {}
        self.batches: list[DenseGateBatch] = []
        self.n_weights, self.size = n_weights, n_weights + -n_weights % _ALIGNMENT
        # The largest matrices come first, so that each one that can starts on a cache line.
        for (name, n_qubits), gates in sorted(kinds.items(), key=lambda kind: -kind[0][1]):
            sources, signs = _get_real_layout(name, n_qubits)
            span = slice(self.size, self.size + len(gates) * signs.size)
            self.offsets.update(zip(gates, range(span.start, span.stop, signs.size), strict=True))
            weight_indices = np.array([gate.weight_indices for gate in gates])
            self.batches.append(DenseGateBatch(weight_indices, sources, signs, span))
            self.size = span.stop
        self.size += -self.size % _ALIGNMENT


def _get_real_layout(name: str, n_qubits: int) -> tuple[Indices, Floats]:
    """Return `get_skew_layout` for the real form of the matrix."""
    sources, signs = get_skew_layout(name, n_qubits)
    if name == "orthogonal":
        return sources[0], signs[0]
    return np.block([[*sources], [*sources[::-1]]]), to_real_matrices(signs[0] + 1j * signs[1])
