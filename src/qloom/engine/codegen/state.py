"""Emits in-place gate application, and its gradient by adjoint differentiation."""

from typing import NamedTuple

import numpy as np

from qloom.engine.codegen.emitter import Buffer, Emitter, Grad, View
from qloom.engine.codegen.opcodes import Needs, Opcode
from qloom.engine.planning.blocks import Block, GateTerms
from qloom.engine.planning.cost_model import get_wires
from qloom.engine.planning.layout import Addresses, Layout


class MatrixOperand(NamedTuple):
    """A block's row-major real matrix. A monomial block has one for each basis state.

    A complex entry a + ib appears as [[a, -b], [b, a]] on the `IMAGINARY` wire, the top bit.
    A matrix of up to `MAX_SMALL_MATRIX_SIZE` rows is stored as vectors, and a larger one as
    scalars together with its `transposed` copy.
    """

    matrix: View
    transposed: Buffer | None = None


class RotationOperand(NamedTuple):
    """The half angles of a block that has `rotation_axes`, and their cosines and sines."""

    angles: View
    trig: View
    requires_grad: bool


type BlockOperand = MatrixOperand | RotationOperand | None


def build_address_table(layout: Layout, block: Block) -> Addresses:
    """Return the addresses that `block` acts on, by (matrix, group, row of the matrix)."""
    wires = get_wires(block)
    shape = (-1, 1 << len(block.controls), 1 << (len(wires) - len(block.controls)))
    groups = layout.group_addresses(wires).reshape(shape)[:, block.control_state]
    groups = groups[groups[:, 0].argsort()]
    if block.monomial:
        return groups.reshape(len(groups), -1, 1 << len(block.qubits)).transpose(2, 0, 1)
    return groups[None]


class StateEmitter(NamedTuple):
    """A state (the ket) in `buffer`, whose gradient is the bra."""

    emitter: Emitter
    buffer: Buffer
    layout: Layout

    def apply(self, block: Block, operand: BlockOperand) -> None:
        """Emit `block`, whose `operand` comes from `MatrixEmitter.emit_operand`."""
        if block.only_flips_signs and not block.only_permutes:
            self._flip_signs(block)
        elif block.monomial:
            self.layout.permute(block.all_qubits, block.permutation)
        if isinstance(operand, RotationOperand):
            self._apply_rotations(block, operand)
        elif operand is not None:
            self._apply_matrix(block, operand)

    def _flip_signs(self, block: Block) -> None:
        emitter, ket, layout = self
        is_negated = np.zeros(len(layout.addresses), bool)
        for factor in block.factors:
            layout.permute(factor.all_qubits, factor.permutation)
            if isinstance(factor.gate, GateTerms) and not factor.only_permutes:
                is_negative = factor.gate.terms[0].real.sum(axis=1) < 0
                is_negated[build_address_table(layout, factor)[is_negative]] ^= True
        addresses = np.flatnonzero(is_negated)
        operands = (emitter.add_table(addresses * emitter.lanes), len(addresses))
        emitter.emit(ket.per_sample, Opcode.NEGATE, ket, *operands)
        for target in (Grad(ket), ket):
            emitter.differentiate(ket, Opcode.NEGATE, target, *operands)

    def _apply_rotations(self, block: Block, operand: RotationOperand) -> None:
        emitter, ket, layout = self
        (addresses,), axes = build_address_table(layout, block), block.rotation_axes or []
        groups = (emitter.add_table(addresses * emitter.lanes), len(addresses))
        operands = (ket, *groups, operand.trig, emitter.add_table(axes), len(axes))
        emitter.emit(True, Opcode.APPLY_ROTATIONS, *operands)
        ket.requires_grad |= operand.requires_grad
        grads = (Grad(ket), Grad(operand.angles))
        emitter.differentiate(ket, Opcode.APPLY_ROTATIONS_ADJOINT, *operands, *grads)

    def _apply_matrix(self, block: Block, operand: MatrixOperand) -> None:
        emitter, ket, (matrix, transposed) = self.emitter, self.buffer, operand
        addresses = build_address_table(self.layout, block)
        count, n_groups, size = addresses.shape
        shape, bra = (emitter.add_table(addresses * emitter.lanes), size, n_groups), Grad(ket)
        needs_bra, needs_grad = ket.requires_grad, matrix.buffer.requires_grad
        ket.requires_grad = needs_bra or needs_grad
        if transposed is None:
            emitter.emit(ket.per_sample, Opcode.APPLY_SMALL, ket, matrix, *shape, count)
            needs = Needs.BRA * needs_bra | Needs.MATRIX_GRAD * needs_grad
            grads = (bra, Grad(matrix) if needs_grad else matrix, needs)
            adjoint = (Opcode.APPLY_SMALL_ADJOINT, ket, matrix, *shape, count, *grads)
            emitter.differentiate(ket, *adjoint)
            return
        scratch = emitter.allocate(size, ket.per_sample)
        emitter.emit(ket.per_sample, Opcode.APPLY_LARGE, ket, transposed, *shape, scratch)
        # The backward steps run in reverse order of registration.
        operands = (*shape, emitter.allocate(2 * size, ket.per_sample))
        if needs_bra:
            emitter.differentiate(ket, Opcode.APPLY_LARGE, bra, matrix, *operands)
        if needs_grad:
            opcode = Opcode.ACCUMULATE_OUTER_PRODUCT
            emitter.differentiate(ket, opcode, Grad(matrix), bra, ket, *operands)
        emitter.differentiate(ket, Opcode.APPLY_LARGE, ket, matrix, *operands)
