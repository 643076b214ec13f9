"""The gate table. Names, matrices and qubit order are Qiskit's: a gate's first qubit is bit 0.

Every gate is a product of fixed matrices and one-angle rotations. Simulation and gradients
derive from that product, so a new gate is one line here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Matrix = NDArray[np.complex128]


@dataclass(frozen=True, eq=False)
class Rotation:
    """exp(i * scale * angle * generator), for a generator with eigenvalues in {-1, 0, 1}.

    Attributes:
        parameter: The index of the gate's parameter that is this rotation's angle.
    """

    generator: Matrix
    scale: float
    parameter: int = 0

    @property
    def terms(self) -> Matrix:
        """A, B, C such that the rotation is A + B cos(scale * angle) + C sin(scale * angle)."""
        active = self.generator @ self.generator
        return np.stack([np.eye(len(active)) - active, active, 1j * self.generator])

    def matrix(self, angle: float) -> Matrix:
        phase = self.scale * angle
        return np.tensordot([1, np.cos(phase), np.sin(phase)], self.terms, axes=1)


@dataclass(frozen=True, eq=False)
class Gate:
    """A named gate, as its factors in time order."""

    name: str
    factors: tuple[Matrix | Rotation, ...]

    @property
    def n_qubits(self) -> int:
        first = self.factors[0]
        return len(first.generator if isinstance(first, Rotation) else first).bit_length() - 1

    @property
    def n_params(self) -> int:
        return len({factor.parameter for factor in self.factors if isinstance(factor, Rotation)})

    def matrix(self, *angles: float) -> Matrix:
        """Return the unitary, of shape (2**n_qubits, 2**n_qubits)."""
        matrices = [
            f.matrix(angles[f.parameter]) if isinstance(f, Rotation) else f for f in self.factors
        ]
        return reduce(np.matmul, reversed(matrices))


def _to_matrix(rows: ArrayLike) -> Matrix:
    return np.array(rows, dtype=np.complex128)


def _kron(*per_qubit: Matrix) -> Matrix:
    """Return the Kronecker product with the first matrix on the first (lowest) qubit."""
    return _to_matrix(reduce(lambda low, high: np.kron(high, low).astype(complex), per_qubit))


_I, _X, _Z = _to_matrix(np.eye(2)), _to_matrix([[0, 1], [1, 0]]), _to_matrix([[1, 0], [0, -1]])
_Y = _to_matrix([[0, -1j], [1j, 0]])
_ZERO, _ONE = (_I + _Z) / 2, (_I - _Z) / 2
_H = (_X + _Z) / np.sqrt(2)
_S, _T = _ZERO + 1j * _ONE, _ZERO + np.exp(0.25j * np.pi) * _ONE
_SX = ((1 + 1j) * _I + (1 - 1j) * _X) / 2
_XX, _YY, _ZZ = _kron(_X, _X), _kron(_Y, _Y), _kron(_Z, _Z)
_SWAP = (_kron(_I, _I) + _XX + _YY + _ZZ) / 2


def _make_rotation(generator: Matrix, parameter: int = 0, sign: int = 1) -> Rotation:
    return Rotation(generator, -0.5 * sign, parameter)


def _make_phase(parameter: int = 0) -> Rotation:
    return Rotation(_ONE, 1.0, parameter)


def _add_control(*factors: Matrix | Rotation) -> list[Matrix | Rotation]:
    """Return the factors, controlled by a new first qubit."""
    return [
        Rotation(_kron(_ONE, factor.generator), factor.scale, factor.parameter)
        if isinstance(factor, Rotation)
        else _kron(_ZERO, _to_matrix(np.eye(len(factor)))) + _kron(_ONE, factor)
        for factor in factors
    ]


def _conjugate_rotation(rotation: Rotation, axis: Matrix, sign: int) -> list[Matrix | Rotation]:
    """Return `rotation`, conjugated by a rotation about `axis` by the gate's second angle."""
    return [_make_rotation(axis, 1, sign), rotation, _make_rotation(axis, 1, -sign)]


_U = [_make_phase(2), _make_rotation(_Y), _make_phase(1)]
_FACTORS: dict[str, Sequence[Matrix | Rotation]] = {
    "id": [_I],
    "x": [_X],
    "y": [_Y],
    "z": [_Z],
    "h": [_H],
    "s": [_S],
    "sdg": [_S.conj()],
    "t": [_T],
    "tdg": [_T.conj()],
    "sx": [_SX],
    "sxdg": [_SX.conj()],
    "rx": [_make_rotation(_X)],
    "ry": [_make_rotation(_Y)],
    "rz": [_make_rotation(_Z)],
    "p": [_make_phase()],
    "r": _conjugate_rotation(_make_rotation(_X), _Z, -1),
    "u": _U,
    "cx": _add_control(_X),
    "cy": _add_control(_Y),
    "cz": _add_control(_Z),
    "ch": _add_control(_H),
    "cs": _add_control(_S),
    "csdg": _add_control(_S.conj()),
    "csx": _add_control(_SX),
    "crx": _add_control(_make_rotation(_X)),
    "cry": _add_control(_make_rotation(_Y)),
    "crz": _add_control(_make_rotation(_Z)),
    "cp": _add_control(_make_phase()),
    "cu": _add_control(Rotation(_I, 1.0, 3), *_U),
    "swap": [_SWAP],
    "iswap": [(_kron(_I, _I) + _ZZ + 1j * (_XX + _YY)) / 2],
    "dcx": [_SWAP @ (_kron(_I, _ZERO) + _kron(_X, _ONE))],
    "ecr": [(_kron(_X, _I) - _kron(_Y, _X)) / np.sqrt(2)],
    "rxx": [_make_rotation(_XX)],
    "ryy": [_make_rotation(_YY)],
    "rzz": [_make_rotation(_ZZ)],
    "rzx": [_make_rotation(_kron(_Z, _X))],
    "xx_plus_yy": _conjugate_rotation(_make_rotation((_XX + _YY) / 2), _kron(_Z, _I), 1),
    "xx_minus_yy": _conjugate_rotation(_make_rotation((_XX - _YY) / 2), _kron(_I, _Z), -1),
    "ccx": _add_control(*_add_control(_X)),
    "ccz": _add_control(*_add_control(_Z)),
    "cswap": _add_control(_SWAP),
}

GATES = {name: Gate(name, tuple(factors)) for name, factors in _FACTORS.items()}
