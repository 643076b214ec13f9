"""Exact synthesis of multiplexers and states from multiplexed rotations.

A multiplexer applies entry s of a stack where its controls are in state s. The constructions are
those of Shende, Bullock and Markov (arXiv:quant-ph/0406176), with the real case kept real.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from qiskit.synthesis import OneQubitEulerDecomposer, TwoQubitWeylDecomposition, qs_decomposition
from scipy.linalg import cossin, schur

from qloom._utils.typing import Array
from qloom.hardware.synthesis.basis_gates import Instruction, Qubits, read_instructions

_TOLERANCE = 1e-12
_EULER = OneQubitEulerDecomposer("U")


def synthesize_rotations(
    gate: str, angles: Array, target: int, controls: Qubits
) -> Iterator[Instruction]:
    """Synthesize RX, RY or RZ by `angles[s]`, with at most one two-qubit gate for each angle."""
    sparse = [a if abs(a) > _TOLERANCE else None for a in _compute_gray_angles(angles).tolist()]
    return _iter_gray_gates(gate, sparse, target, controls)


def synthesize_multiplexer(
    stack: Array, targets: Qubits, controls: Qubits
) -> Iterator[Instruction]:
    """Synthesize unitaries of shape (2**controls, 2**targets, 2**targets), up to global phase."""
    if not controls:
        yield from _synthesize_unitary(stack[0], targets)
    elif np.abs(stack.imag).max() < _TOLERANCE and (np.linalg.det(stack.real) > 0).all():
        yield from _synthesize_real(stack.real, targets, controls)
    else:
        yield from _demultiplex(stack, targets, controls)


def synthesize_loader(angles: Sequence[Any]) -> Iterator[Instruction]:
    """Prepare the state whose angles `compute_loader_angles` returned, with 2**n - n - 1 CZ."""
    n_qubits = len(angles).bit_length()
    for level, target in enumerate(reversed(range(n_qubits))):
        controls = tuple(range(target + 1, n_qubits))
        gates = [
            *_iter_gray_gates("ry", angles[(1 << level) - 1 : (2 << level) - 1], target, controls)
        ]
        # The reversed sequence starts with a CZ whose target is still |0>, so that CZ is omitted.
        yield from reversed(gates[:-1] if level else gates)


def compute_loader_angles(amplitudes: Array) -> Array:
    """Return angles (n_samples, 2**n - 1) for unnormalized real amplitudes (n_samples, 2**n)."""
    levels = []
    while amplitudes.shape[1] > 1:
        low, high = amplitudes[:, ::2], amplitudes[:, 1::2]
        levels.append(_compute_gray_angles(2 * np.arctan2(high, low)))
        amplitudes = np.hypot(low, high)
    return np.hstack(levels[::-1])


def synthesize_phases(angles: Sequence[Any]) -> Iterator[Instruction]:
    """Apply the diagonal whose angles `compute_phase_angles` returned, with 2**n - 2 CX."""
    n_qubits = len(angles).bit_length()
    for level, target in enumerate(reversed(range(n_qubits))):
        controls = tuple(range(target + 1, n_qubits))
        yield from _iter_gray_gates(
            "rz", angles[(1 << level) - 1 : (2 << level) - 1], target, controls
        )


def compute_phase_angles(phases: Array) -> Array:
    """Return angles (n_samples, 2**n - 1) for the phase of each basis state (n_samples, 2**n)."""
    levels = []
    while phases.shape[1] > 1:
        low, high = phases[:, ::2], phases[:, 1::2]
        levels.append(_compute_gray_angles(high - low))
        phases = (low + high) / 2
    return np.hstack(levels[::-1])


def _compute_gray_angles(angles: Array) -> Array:
    """Return the Walsh transform of the last axis, in Gray-code order."""
    shape, indices = angles.shape, np.arange(angles.shape[-1])
    for bit in range(len(indices).bit_length() - 1):
        low, high = np.moveaxis(angles.reshape(-1, 2, 1 << bit), 1, 0)
        angles = np.stack([low + high, low - high], axis=1) / 2
    return angles.reshape(shape)[..., indices ^ indices >> 1]


def _iter_gray_gates(
    gate: str, angles: Sequence[Any], target: int, controls: Qubits
) -> Iterator[Instruction]:
    """Yield each rotation that is not None, signed by the parity of its Gray code's controls."""
    flip = "cx" if gate == "rz" else "cz"

    def iter_flips(mask: int) -> Iterator[Instruction]:
        return (Instruction(flip, (c, target)) for i, c in enumerate(controls) if mask >> i & 1)

    code = 0
    for step, angle in enumerate(angles):
        if angle is not None:
            code, previous = step ^ step >> 1, code
            yield from iter_flips(code ^ previous)
            yield Instruction(gate, (target,), (angle,))
    yield from iter_flips(code)


def _synthesize_real(stack: Array, targets: Qubits, controls: Qubits) -> Iterator[Instruction]:
    """Synthesize special orthogonal matrices with one RY and one CZ per degree of freedom."""
    *rest, top = targets
    if not rest:
        angles = 2 * np.arctan2(stack[:, 1, 0], stack[:, 0, 0])
        yield from synthesize_rotations("ry", angles, top, controls)
        return
    after, angles, before = map(np.concatenate, zip(*map(_decompose_rotation, stack), strict=True))
    yield from _synthesize_real(before, tuple(rest), (top, *controls))
    yield from synthesize_rotations("ry", angles, top, (*rest, *controls))
    yield from _synthesize_real(after, tuple(rest), (top, *controls))


def _decompose_rotation(rotation: Array) -> tuple[Array, Array, Array]:
    """Return the cosine-sine decomposition: two half-size rotations, RY angles, and two more."""
    half = len(rotation) // 2
    after, angles, before = map(np.array, cossin(rotation, half, half, separate=True))
    # Negate one column or row of a block with determinant -1, and compensate in the first angle.
    left, right = np.sign(np.linalg.det(after)), np.sign(np.linalg.det(before))
    after[:, :, 0] *= left[:, None]
    before[:, 0, :] *= right[:, None]
    cosine, sine = right[0] * left * (math.cos(angles[0]), math.sin(angles[0]))
    angles[0] = math.atan2(sine, cosine)
    return after, 2 * angles, before


def _demultiplex(stack: Array, targets: Qubits, controls: Qubits) -> Iterator[Instruction]:
    """Eliminate the last control, which selects U = V D W or U' = V D* W."""
    low, high = np.split(stack.astype(complex), 2)
    *rest, top = controls
    if np.abs(low - high).max() < _TOLERANCE:
        yield from synthesize_multiplexer(low, targets, tuple(rest))
        return
    squares, after = map(np.array, zip(*map(schur, low @ high.conj().mT), strict=True))
    phases = np.angle(squares.diagonal(axis1=1, axis2=2))
    before = np.exp(0.5j * phases)[..., None] * (after.conj().mT @ high)
    yield from synthesize_multiplexer(before, targets, tuple(rest))
    yield from synthesize_rotations("rz", -phases.ravel(), top, (*targets, *rest))
    yield from synthesize_multiplexer(after, targets, tuple(rest))


def _synthesize_unitary(matrix: Array, qubits: Qubits) -> Iterator[Instruction]:
    matrix = np.array(matrix, complex, order="C")
    if len(qubits) == 1:
        yield Instruction("u", qubits, tuple(_EULER.angles(matrix)))
    elif len(qubits) == 2:
        yield from _synthesize_two_qubits(matrix, *qubits)
    else:
        yield from read_instructions(qs_decomposition(matrix), qubits)


def _synthesize_two_qubits(matrix: Array, low: int, high: int) -> Iterator[Instruction]:
    """Synthesize exactly. Qiskit's two-qubit synthesis rounds to special gates, by up to 3e-5."""
    weyl = TwoQubitWeylDecomposition(matrix, fidelity=None)
    # RX(pi / 2) swaps the YY and ZZ terms. A real rotation then has no YY term.
    rx = np.array([[1, -1j], [-1j, 1]]) / math.sqrt(2)
    yield from _synthesize_unitary(rx @ weyl.K2r, (low,))
    yield from _synthesize_unitary(rx @ weyl.K2l, (high,))
    yield Instruction("cx", (low, high))
    yield Instruction("rx", (low,), (-2 * weyl.a,))
    yield Instruction("rz", (high,), (-2 * weyl.b,))
    phase = np.eye(2)
    if abs(weyl.c) > _TOLERANCE:
        yield Instruction("cz", (low, high))
        yield Instruction("rx", (low,), (2 * weyl.c,))
        # The second CZ and the final CX merge into one CX between phase gates.
        yield from (Instruction("sdg", (qubit,)) for qubit in (low, high))
        phase = np.diag([1, 1j])
    yield Instruction("cx", (low, high))
    yield from _synthesize_unitary(weyl.K1r @ rx.conj(), (low,))
    yield from _synthesize_unitary(weyl.K1l @ rx.conj() @ phase, (high,))
