"""Emits the instructions that turn inputs and weights into angles, and angles into matrices."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from qloom._utils.typing import Floats
from qloom.circuits import Function, Input, Weight
from qloom.circuits.expressions import Angle
from qloom.engine.codegen.affine import ScaledAngle, emit_affine_angles
from qloom.engine.codegen.emitter import Buffer, Emitter, Grad, GradientMode, View
from qloom.engine.codegen.opcodes import FunctionCode, Opcode
from qloom.engine.codegen.parameter_layout import ParameterLayout, to_real_matrices
from qloom.engine.codegen.state import BlockOperand, MatrixOperand, RotationOperand, StateEmitter
from qloom.engine.planning import cost_model
from qloom.engine.planning.blocks import ABSENT, Block, CayleyGate, GateTerms
from qloom.engine.planning.cost_model import IMAGINARY
from qloom.engine.planning.layout import Layout
from qloom.engine.planning.spec import SimulationSpec


class MatrixEmitter:
    """Emits each block's matrix once per call, or once per tile if it depends on inputs.

    A tile has `tile_size` samples: one per lane, or only one if the lanes hold amplitudes.
    """

    def __init__(
        self, emitter: Emitter, spec: SimulationSpec, layout: ParameterLayout, tile_size: int
    ) -> None:
        self.emitter, self.spec, self.tile_size = emitter, spec, tile_size
        mode, self._dense_offsets = emitter.gradient_mode, layout.offsets
        self.parameters = Buffer(layout.size, False, mode is not GradientMode.NONE)
        self.inputs = Buffer(spec.n_inputs * tile_size, True, mode is GradientMode.ALL)
        # The angles and factors that have been emitted.
        self.cache: dict[Any, View] = {}
        self._batched_angles: dict[Block, View] = {}
        self._rotation_operands: dict[Block, RotationOperand] = {}

    @cached_property
    def input_vectors(self) -> View:
        """The inputs, with a vector for each column."""
        inputs = View(self.inputs)
        return inputs if self.tile_size > 1 else self.broadcast(inputs, self.inputs.size)

    def batch_rotations(self, blocks: Sequence[Block]) -> None:
        """Emit the angles of the blocks that have `rotation_axes`, which then need no matrix."""
        emitter, mode = self.emitter, self.emitter.gradient_mode
        for per_sample in (False, True):
            batch = [b for b in blocks if b.rotation_axes and b.per_sample == per_sample]
            half_angles: list[ScaledAngle] = [
                (part.affine_terms, -part.gate.scale)
                for part in (part for block in batch for part in block.parts)
                if part.affine_terms and isinstance(part.gate, GateTerms)
            ]
            if not batch:
                continue
            inputs, offset = self.input_vectors if per_sample else None, 0
            angles = emit_affine_angles(emitter, half_angles, self.parameters, inputs)
            trig = emitter.allocate(2 * len(half_angles), per_sample)
            emitter.emit(per_sample, Opcode.EVALUATE_COS_SIN, trig, angles, len(half_angles))
            for block in batch:
                min_mode = GradientMode.WEIGHTS if block.trainable else GradientMode.ALL
                views = View(angles, offset), View(trig, 2 * offset)
                self._rotation_operands[block] = RotationOperand(*views, mode >= min_mode)
                offset += len(block.parts) * emitter.lanes

    def batch_angles(self, blocks: Sequence[Block]) -> None:
        """Emit at once the affine angles that are sums over several inputs."""
        angles = {
            factor: (terms, 1.0)
            for block in blocks
            if block.per_sample and block not in self._rotation_operands
            for factor in block.inner_parts or (block,)
            if (terms := factor.affine_terms) and sum(t.column != ABSENT for t in terms) > 1
        }
        if angles:
            inputs, lanes = self.input_vectors, self.emitter.lanes
            out = emit_affine_angles(self.emitter, [*angles.values()], self.parameters, inputs)
            self._batched_angles = {factor: View(out, i * lanes) for i, factor in enumerate(angles)}

    def emit_operand(self, block: Block) -> BlockOperand:
        """Emit the operand of `block`. Return None for a signed permutation."""
        if block.only_flips_signs or block in self._rotation_operands:
            return self._rotation_operands.get(block)
        size = cost_model.get_matrix_size(block)
        if size <= cost_model.MAX_SMALL_MATRIX_SIZE:
            return MatrixOperand(self.emit_vectors(block))
        matrix, transposed = self.emit_scalars(block), Buffer(size * size, per_sample=False)
        self.emitter.emit(False, Opcode.TRANSPOSE_MATRIX, transposed, matrix, size)
        return MatrixOperand(matrix, transposed)

    def emit_scalars(self, block: Block) -> View:
        """Emit the matrix of a block that all samples share, with a scalar for each entry."""
        count = cost_model.count_matrix_entries(block)
        return self.get_precomputed(block) or self.extract_lane(self.emit_vectors(block), count)

    def emit_vectors(self, block: Block) -> View:
        """Emit the matrix in the layout of `MatrixOperand`, with a vector for each entry."""
        if block.gate is None:
            return self._emit_product(block)
        if isinstance(block.gate, GateTerms) and block in self._batched_angles:
            return self._emit_rotation(block.gate, self._batched_angles[block])
        if (key := (block.gate, block.angle)) not in self.cache:
            if scalars := self.get_precomputed(block):
                self.cache[key] = self.broadcast(scalars, cost_model.count_matrix_entries(block))
            elif isinstance(block.gate, GateTerms) and block.angle is not None:
                self.cache[key] = self._emit_rotation(block.gate, self._emit_angle(block.angle))
        return self.cache[key]

    def get_precomputed(self, block: Block) -> View | None:
        """Return the matrix as scalars, if it is a constant or is in the parameter buffer."""
        if isinstance(block.gate, CayleyGate):
            return View(self.parameters, self._dense_offsets[block.gate])
        if block.gate is not None and block.angle is None:
            return self.emitter.add_constant(_get_real_terms(block.gate))
        return None

    def broadcast(self, scalars: View, count: int, per_sample: bool = False) -> View:
        """Copy each of `count` scalars into every lane of a vector."""
        emitter, source = self.emitter, scalars.buffer
        out = emitter.allocate(count, per_sample or source.per_sample, source.requires_grad)
        emitter.emit(out.per_sample, Opcode.BROADCAST, out, scalars, count)
        emitter.differentiate(out, Opcode.BROADCAST_GRAD, Grad(out), Grad(scalars), count)
        return View(out)

    def extract_lane(self, vectors: View, count: int, out: Buffer | None = None) -> View:
        """Copy lane 0 of each of `count` vectors, whose lanes are all equal, to a scalar."""
        out = out or Buffer(count, vectors.buffer.per_sample)
        out.requires_grad = vectors.buffer.requires_grad
        self.emitter.emit(out.per_sample, Opcode.EXTRACT_LANE, out, vectors, count)
        self.emitter.differentiate(out, Opcode.EXTRACT_LANE_GRAD, Grad(out), Grad(vectors), count)
        return View(out)

    def emit_initial_state(self, n_vectors: int) -> Buffer:
        """Emit a state that starts with the normalized amplitudes, or else with |0...0>."""
        emitter, columns = self.emitter, self.spec.amplitude_columns
        state = emitter.allocate(n_vectors, per_sample=True)
        emitter.emit(True, Opcode.FILL_ZERO, state, state.size)
        if not columns:
            emitter.emit(True, Opcode.BROADCAST, state, emitter.add_constant(1.0), 1)
        elif amplitudes := emitter.get_external_amplitudes(len(columns)):
            emitter.emit(True, Opcode.BROADCAST, state, amplitudes, len(columns))
        else:
            inputs = self.input_vectors
            pairs = np.array([pair for pair in enumerate(columns) if pair[1] >= 0])
            table, scale = emitter.add_table(pairs * emitter.lanes), emitter.allocate(1, True)
            emitter.emit(True, Opcode.NORMALIZE, state, inputs, table, len(pairs), scale)
            state.requires_grad = self.inputs.requires_grad
            operands = (Grad(state), Grad(inputs), table, len(pairs), scale, state)
            emitter.differentiate(state, Opcode.NORMALIZE_GRAD, *operands)
        return state

    def _emit_product(self, block: Block) -> View:
        """Multiply out a block by applying its parts to the columns of the identity."""
        operands = [self.emit_operand(part) for part in block.inner_parts]
        imaginary, size = () if block.real else (IMAGINARY,), 1 << len(block.qubits)
        if block.monomial:
            identity, rows = np.tile(np.eye(2 - block.real), (size, 1, 1)), imaginary + block.qubits
        else:
            identity, rows = np.eye(size << len(imaginary)), block.qubits + imaginary
        n_column_wires = identity.shape[-1].bit_length() - 1
        layout = Layout([*range(IMAGINARY - n_column_wires, IMAGINARY), *rows])
        # Start from the inverse of the parts' permutations, so that the result is in order.
        for part in reversed(block.inner_parts):
            if part.monomial:
                layout.permute(part.all_qubits, part.permutation.argsort())
        initial = self.emitter.add_constant(identity.ravel()[layout.addresses.argsort()])
        matrix = self.broadcast(initial, identity.size, block.per_sample)
        for part, operand in zip(block.inner_parts, operands, strict=True):
            StateEmitter(self.emitter, matrix.buffer, layout).apply(part, operand)
        return matrix

    def _emit_rotation(self, gate: GateTerms, angle: View) -> View:
        emitter, per_sample, terms = self.emitter, angle.buffer.per_sample, _get_real_terms(gate)
        matrix = emitter.allocate(terms[0].size, per_sample, angle.buffer.requires_grad)
        constants = emitter.add_constant(np.append(terms, gate.scale))
        rest = (constants, terms[0].size, emitter.allocate(2, per_sample))
        emitter.emit(per_sample, Opcode.BUILD_ROTATION, matrix, angle, *rest)
        emitter.differentiate(matrix, Opcode.BUILD_ROTATION_GRAD, Grad(matrix), Grad(angle), *rest)
        return View(matrix)

    def _emit_angle(self, angle: Angle) -> View:
        if (view := self.cache.get(angle)) is not None:
            return view
        match angle:
            case Function():
                view = self.emitter.get_external_angle(angle) or self._emit_function(angle)
            case Input(index):
                view = View(self.inputs, index * self.tile_size)
                view = view if self.tile_size > 1 else self.broadcast(view, 1)
            case Weight(index):
                view = self.broadcast(View(self.parameters, index), 1)
            case _:
                view = self.broadcast(self.emitter.add_constant(np.array(angle)), 1)
        return self.cache.setdefault(angle, view)

    def _emit_function(self, angle: Function) -> View:
        emitter, arguments = self.emitter, [*map(self._emit_angle, angle.arguments)]
        per_sample = any(view.buffer.per_sample for view in arguments)
        first, last = arguments[0], arguments[-1]
        # `Opcode.EVALUATE_FUNCTION` writes both partial derivatives after the value.
        out = emitter.allocate(3 if angle.name in FunctionCode.__members__ else 1, per_sample)
        out.requires_grad = any(view.buffer.requires_grad for view in arguments)
        if angle.name == "add":
            partials = [self._emit_angle(1.0)] * 2
            emitter.emit(per_sample, Opcode.MULTIPLY_ADD, out, first, partials[0], last)
        elif angle.name == "multiply":
            partials = [last, first]
            emitter.emit(per_sample, Opcode.MULTIPLY_ADD, out, first, last, self._emit_angle(0.0))
        else:
            partials = [View(out, emitter.lanes), View(out, 2 * emitter.lanes)]
            code = FunctionCode[angle.name]
            emitter.emit(per_sample, Opcode.EVALUATE_FUNCTION, out, first, last, code)
        for argument, partial in reversed([*zip(arguments, partials, strict=False)]):
            if argument.buffer.requires_grad:
                grad = Grad(argument)
                emitter.differentiate(out, Opcode.MULTIPLY_ADD, grad, Grad(out), partial, grad)
        return View(out)


@lru_cache(maxsize=256)
def _get_real_terms(gate: GateTerms) -> Floats:
    terms = gate.terms if gate.permutation is None else gate.terms.sum(axis=2)[..., None, None]
    return terms.real if gate.real else to_real_matrices(terms)
