"""Pauli transfer matrices of unitaries, and their gradients."""

from functools import cache

import numpy as np

from qloom._utils.typing import Array, Floats
from qloom.circuits import GATES, Operation
from qloom.circuits.dense_gates import get_skew_layout

# Smaller entries are rounding errors, and are dropped to keep a matrix sparse.
TOLERANCE = 1e-14


@cache
def get_paulis(n_qubits: int) -> Array:
    """Return the matrix of each Pauli string, of shape (4**n, 2**n, 2**n)."""
    if n_qubits == 1:
        return np.array([GATES[name].matrix() for name in ("id", "x", "y", "z")])
    return np.array([np.kron(a, b) for a in get_paulis(1) for b in get_paulis(n_qubits - 1)])


def expand_in_paulis(hermitian: Array) -> Floats:
    """Return the coefficient of each Pauli string in matrices of shape (..., 2**n, 2**n)."""
    size = hermitian.shape[-1]
    paulis = get_paulis(size.bit_length() - 1).reshape(size * size, -1)
    coefficients = (hermitian.reshape(*hermitian.shape[:-2], -1) @ paulis.conj().T).real / size
    return np.where(np.abs(coefficients) > TOLERANCE, coefficients, 0)


def build_transfer_matrix(unitary: Array) -> Floats:
    """Return R[i, j] = Tr(P_i U P_j U^dagger) / 2**n."""
    paulis = get_paulis(len(unitary).bit_length() - 1)
    return expand_in_paulis(unitary @ paulis @ unitary.conj().T).T


def add_controls(matrix: Array, operation: Operation, fill: float = 1.0) -> Array:
    """Return `matrix` on `operation.all_qubits`, with `fill` * I in the other control states."""
    controlled = fill * np.eye(1 << operation.n_qubits, dtype=complex)
    block = _get_active_block(operation)
    controlled[block, block] = matrix
    return controlled


def backpropagate_dense_gate(operation: Operation, weights: Floats, grad: Floats) -> Floats:
    """Return the gradient in `weights`, given `grad` in a dense gate's transfer matrix."""
    target, paulis = operation.to_matrix(weights=weights), get_paulis(operation.n_qubits)
    unitary, block = add_controls(target, operation), _get_active_block(operation)
    # The loss changes by Re Tr(dU K), and the Cayley transform gives dU = B dA B.
    k = (np.tensordot(grad, paulis, 1) @ unitary.conj().T @ paulis).sum(0) * 2 / len(unitary)
    b = (target + np.eye(len(target))) / 2
    skew_grad = (b @ k[block, block] @ b).T
    sources, signs = get_skew_layout(operation.gate, len(operation.qubits))
    parts = signs * np.array([skew_grad.real, -skew_grad.imag])[: len(signs)]
    indices = np.array([weight.index for weight in operation.variables])[sources]
    return np.bincount(indices.ravel(), parts.ravel(), len(weights)).astype(float)


def _get_active_block(operation: Operation) -> slice:
    size = 1 << len(operation.qubits)
    return slice(size * operation.control_state, size * (operation.control_state + 1))
