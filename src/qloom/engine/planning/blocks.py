"""Blocks, the engine's intermediate representation, and the lowering of a circuit to them."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from qloom.circuits import GATES, Circuit, Function, Input, Operation, Weight, prune_light_cone
from qloom.circuits.dense_gates import DENSE_GATES
from qloom.circuits.expressions import Angle, evaluate, iter_variables
from qloom.circuits.gates import Matrix, Rotation
from qloom.engine.planning.layout import Addresses, Layout
from qloom.errors import InputError

_ZERO_TOLERANCE = 1e-15
_PAULIS = [GATES[name].matrix() for name in "xyz"]
ABSENT = -1


class AffineTerm(NamedTuple):
    """`coefficient * weights[weight] * inputs[column]`, where an `ABSENT` factor is 1."""

    coefficient: float
    weight: int = ABSENT
    column: int = ABSENT


def expand_affine(angle: Angle) -> list[AffineTerm] | None:
    """Return `angle` as a sum of terms, or None unless it is affine in inputs and in weights."""
    if isinstance(angle, Weight):
        return [AffineTerm(1.0, weight=angle.index)]
    if isinstance(angle, Input):
        return [AffineTerm(1.0, column=angle.index)]
    if isinstance(angle, float):
        return [AffineTerm(angle)]
    if not isinstance(angle, Function) or angle.name not in ("add", "multiply"):
        return None
    left, right = map(expand_affine, angle.arguments)
    if left is None or right is None:
        return None
    if angle.name == "add":
        return left + right
    # A product of two sums is left alone, as its expansion is quadratic in size.
    if len(left) > 1 < len(right):
        return None
    terms = []
    for a, b in product(left, right):
        if ABSENT not in (a.weight, b.weight) or ABSENT not in (a.column, b.column):
            return None
        indices = max(a.weight, b.weight), max(a.column, b.column)
        terms.append(AffineTerm(a.coefficient * b.coefficient, *indices))
    return terms


@dataclass(frozen=True, eq=False)
class GateTerms:
    """A fixed matrix (one term) or a rotation (three terms, as in `Rotation.terms`)."""

    terms: Matrix
    scale: float = 0.0

    @cached_property
    def real(self) -> bool:
        return bool(np.abs(self.terms.imag).max() < _ZERO_TOLERANCE)

    @cached_property
    def permutation(self) -> Addresses | None:
        """The image of each basis state, or None if the matrix is not monomial."""
        pattern = np.abs(self.terms).max(axis=0) > _ZERO_TOLERANCE
        return pattern.argmax(axis=0) if pattern.sum() == len(pattern) else None

    @cached_property
    def only_permutes(self) -> bool:
        return self.permutation is not None and bool(np.all(self.terms.sum(axis=2) == 1))

    @cached_property
    def flipped_bits(self) -> int:
        """A mask of the qubits on which the gate does not commute with Z."""
        rows, columns = np.nonzero(np.abs(self.terms).max(axis=0) > _ZERO_TOLERANCE)
        return int(np.bitwise_or.reduce(rows ^ columns))

    @cached_property
    def axis(self) -> int | None:
        """The index of the Pauli matrix P, if the gate is exp(i * scale * angle * P)."""
        if self.terms.shape != (3, 2, 2):
            return None
        return next((i for i, p in enumerate(_PAULIS) if (self.terms[2] == 1j * p).all()), None)


@dataclass(frozen=True)
class CayleyGate:
    """A trainable dense gate; see `qloom.circuits.dense_gates`."""

    name: str
    n_qubits: int
    weight_indices: tuple[int, ...]

    permutation = None
    only_permutes = False
    flipped_bits = -1

    @property
    def real(self) -> bool:
        return self.name == "orthogonal"


type BlockGate = GateTerms | CayleyGate


@dataclass(frozen=True, eq=False)
class Block:
    """A unitary on `qubits`, applied where `controls` are in `control_state`.

    A *factor* is a block with a `gate` (and an `angle`, for a rotation). Any other block is the
    product of its `parts`, which are factors in time order.

    Attributes:
        per_sample: The matrix depends on inputs.
        trainable: The matrix depends on weights.
        monomial: The matrix is a permutation times a diagonal, which is cheaper to apply.
        only_permutes: The matrix is a permutation, which costs nothing to apply.
        affine_terms: The result of `expand_affine` for `angle`.
    """

    qubits: tuple[int, ...]
    controls: tuple[int, ...] = ()
    control_state: int = 0
    real: bool = True
    per_sample: bool = False
    trainable: bool = False
    monomial: bool = False
    only_permutes: bool = False
    gate: BlockGate | None = None
    angle: Angle | None = None
    affine_terms: list[AffineTerm] | None = None
    parts: tuple[Block, ...] = ()

    @property
    def all_qubits(self) -> tuple[int, ...]:
        return self.qubits + self.controls

    @property
    def factors(self) -> tuple[Block, ...]:
        return self.parts or (self,)

    @property
    def only_flips_signs(self) -> bool:
        """Whether the matrix is a fixed permutation with entries of 1 and -1."""
        return self.monomial and self.real and not (self.per_sample or self.trainable)

    @cached_property
    def rotation_axes(self) -> list[int] | None:
        """The axis of each part, if this is a dense product of RX, RY and RZ with affine angles."""
        if self.real or self.monomial or len(self.qubits) > 1:
            return None
        gates = (part.gate for part in self.parts if part.affine_terms)
        axes = [g.axis for g in gates if isinstance(g, GateTerms) and g.axis is not None]
        return axes if len(axes) == len(self.factors) else None

    @cached_property
    def permutation(self) -> Addresses:
        """The image of each basis state of `all_qubits` under a monomial block."""
        size = 1 << len(self.qubits)
        if self.gate is None or (images := self.gate.permutation) is None:
            layout = Layout(self.qubits)
            for part in self.inner_parts:
                layout.permute(part.all_qubits, part.permutation)
            images = np.argsort(layout.addresses)
        permutation = np.arange(size << len(self.controls))
        permutation.reshape(-1, size)[self.control_state] = images + size * self.control_state
        return permutation

    @cached_property
    def inner_parts(self) -> tuple[Block, ...]:
        """The parts without the controls that apply to the whole block."""
        if not self.controls:
            return self.parts
        return tuple(_make_factor(p.gate, p.angle, p.qubits) for p in self.parts if p.gate)

    def to_dense(self) -> Block:
        """Return the same unitary as one dense matrix, controls included."""
        if not (self.controls or self.monomial):
            return self
        flags = (self.real, self.per_sample, self.trainable)
        return Block(self.all_qubits, (), 0, *flags, parts=self.factors)


@dataclass(frozen=True, eq=False)
class Channel(Block):
    """A depolarizing channel, which only a contraction can simulate.

    With probability 1 - `joint_fidelity` the qubits are replaced by the maximally mixed state
    together, and with probability 1 - `qubit_fidelities[i]` qubit i alone is.
    """

    joint_fidelity: float = 1.0
    qubit_fidelities: tuple[float, ...] = ()

    @classmethod
    def from_fidelities(cls, by_qubit: dict[int, float], joint: float) -> Channel:
        return cls(tuple(by_qubit), joint_fidelity=joint, qubit_fidelities=(*by_qubit.values(),))


def lower_circuit(circuit: Circuit) -> list[Block]:
    """Return the factors of the operations in the light cone of the measured qubits."""
    operations = prune_light_cone(circuit.operations, circuit.measure)
    return [factor for operation in operations for factor in lower_operation(operation)]


def drop_commuting_factors(factors: list[Block], measure: tuple[int, ...]) -> list[Block]:
    """Drop the factors that commute with the measurement, as propagated back to them.

    This narrows the light cone. Otherwise one layer of CZ gates, listed along a line or a grid,
    would draw in every qubit.
    """
    # The observable acts on `support`, and commutes with Z on the qubits outside `off_diagonal`.
    support, off_diagonal, retained = set(measure), set[int](), []
    for factor in reversed(factors):
        mask = factor.gate.flipped_bits if factor.gate else -1
        flipped = [qubit for bit, qubit in enumerate(factor.qubits) if mask >> bit & 1]
        if not (support.isdisjoint(flipped) and off_diagonal.isdisjoint(factor.all_qubits)):
            support.update(factor.all_qubits)
            off_diagonal.update(flipped)
            retained.append(factor)
    return retained[::-1]


def lower_operation(operation: Operation) -> list[Block]:
    """Return the factors of `operation`, in time order."""
    wiring = (operation.qubits, operation.controls, operation.control_state)
    return [_make_factor(gate, angle, *wiring) for gate, angle in _decompose(operation)]


def _decompose(operation: Operation) -> list[tuple[BlockGate, Angle | None]]:
    if operation.gate in DENSE_GATES:
        weight_indices = tuple(weight.index for weight in operation.variables)
        return [(CayleyGate(operation.gate, len(operation.qubits), weight_indices), None)]
    if operation.matrix is not None:
        return [(GateTerms(np.array([operation.matrix])), None)]
    gates: list[tuple[BlockGate, Angle | None]] = []
    for part, gate in zip(GATES[operation.gate].factors, _get_terms(operation.gate), strict=True):
        if not isinstance(part, Rotation):
            gates.append((gate, None))
        elif any(iter_variables(angle := operation.params[part.parameter])):
            gates.append((gate, angle))
        elif np.isfinite(value := evaluate(angle, (), ())):
            gates.append((GateTerms(part.matrix(value)[None]), None))
        else:
            raise InputError(f"The angle {angle} of gate {operation.gate!r} is not finite.")
    return gates


@cache
def _get_terms(name: str) -> list[GateTerms]:
    return [
        GateTerms(part.terms, part.scale) if isinstance(part, Rotation) else GateTerms(part[None])
        for part in GATES[name].factors
    ]


def _make_factor(
    gate: BlockGate,
    angle: Angle | None,
    qubits: tuple[int, ...],
    controls: tuple[int, ...] = (),
    control_state: int = 0,
) -> Block:
    terms = None if angle is None else expand_affine(angle)
    if terms is not None:
        per_sample = any(term.column != ABSENT for term in terms)
        trainable = any(term.weight != ABSENT for term in terms)
    else:
        variable_types = set() if angle is None else set(map(type, iter_variables(angle)))
        per_sample = Input in variable_types
        trainable = Weight in variable_types or isinstance(gate, CayleyGate)
    flags = (gate.real, per_sample, trainable, gate.permutation is not None, gate.only_permutes)
    return Block(qubits, controls, control_state, *flags, gate, angle, terms)
