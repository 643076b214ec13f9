"""Trainable dense gates: any orthogonal or unitary matrix, through the Cayley transform.

The weights fill a skew-Hermitian matrix A, and the gate is (I - A/2)^-1 (I + A/2). Zero weights
give the identity, and for small weights the gate is exp(A) to second order.
"""

from functools import cache
from typing import Any

import numpy as np

from qloom._utils.typing import Array, Floats, Indices

DENSE_GATES = ("orthogonal", "unitary")
MAX_DENSE_QUBITS = 10


def count_weights(gate: str, n_qubits: int) -> int:
    """Return the number of weights of an "orthogonal" or "unitary" gate."""
    size = 1 << n_qubits
    return size * (size - 1) // 2 if gate == "orthogonal" else size * size


@cache
def get_skew_layout(gate: str, n_qubits: int) -> tuple[Indices, Floats]:
    """Return `sources` and `signs` such that A[part] = signs[part] * weights[sources[part]].

    Part 0 is the real part, filled from the upper triangle row by row. A unitary gate's part 1
    is the imaginary part, which takes the remaining weights in the same order, diagonal included.
    """
    size = 1 << n_qubits
    n_parts = 1 if gate == "orthogonal" else 2
    sources = np.zeros((n_parts, size, size), np.intp)
    signs = np.zeros((n_parts, size, size))
    offset = 0
    for part, symmetry in enumerate((-1, 1)[:n_parts]):
        rows, columns = np.triu_indices(size, k=1 - part)
        sources[part, rows, columns] = sources[part, columns, rows] = offset + np.arange(len(rows))
        signs[part, rows, columns], signs[part, columns, rows] = 1, symmetry
        offset += len(rows)
    return sources, signs


def apply_cayley_transform(parts: Any, identity: Any, inverse: Any) -> Any:
    """Compute the gates from A, given as (..., part, row, column) in NumPy or PyTorch."""
    skew = parts[..., 0, :, :]
    if parts.shape[-3] == 2:
        skew = skew + 1j * parts[..., 1, :, :]
    return 2 * inverse(identity - skew / 2) - identity


def build_dense_matrices(gate: str, n_qubits: int, weights: Floats) -> Array:
    """Build the gate's matrices, (..., size, size), from `weights` of shape (..., n_weights)."""
    sources, signs = get_skew_layout(gate, n_qubits)
    parts = signs * weights[..., sources]
    return np.asarray(apply_cayley_transform(parts, np.eye(1 << n_qubits), np.linalg.inv))
