"""Emits a tensor network contraction, with one sample per lane."""

from collections import Counter
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Floats
from qloom.engine.codegen.assembler import Assembler
from qloom.engine.codegen.emitter import Buffer, Emitter, View
from qloom.engine.codegen.matrices import MatrixEmitter
from qloom.engine.codegen.opcodes import Opcode, WriteMode
from qloom.engine.planning.blocks import Block
from qloom.engine.planning.contraction import ContractionPlan, ContractionStep, Operand
from qloom.engine.planning.cost_model import count_matrix_entries
from qloom.engine.planning.layout import Addresses, compute_offsets

# The index name of a measured bit before readout error.
_TRUE_BIT = -1
# A checkpoint segment ends when its intermediates are this many times larger than its result,
# or when they reach this many vectors.
_MAX_SEGMENT_RATIO, _MAX_SEGMENT_VECTORS = 16, 4096


class _Tensor(NamedTuple):
    """The real part, then any imaginary part, with each index's stride in scalars."""

    parts: tuple[View, ...]
    strides: tuple[int, ...]


class _RealArray(NamedTuple):
    """One real array in a product, with its stride for each named index."""

    view: View
    strides: dict[int, int]


class ContractionEmitter:
    """Emits the steps of `plan`, and saves every intermediate for the backward pass."""

    def __init__(self, matrices: MatrixEmitter, plan: ContractionPlan) -> None:
        self.matrices, self.emitter, self.leaves = matrices, matrices.emitter, plan.leaves
        self.steps = dict(enumerate(plan.steps, start=len(plan.leaves)))
        self.tensors: dict[int, _Tensor] = {}

    def emit(self) -> Buffer:
        """Return the outcome probabilities."""
        for index, step in self.steps.items():
            self.tensors[index] = self.emit_step(index, *map(self.get_tensor, step[:2]))
        return self.tensors[index].parts[0].buffer

    def get_tensor(self, operand: Operand) -> _Tensor:
        """Return the tensor of `operand`. A leaf is emitted on first use."""
        if (index := operand.tensor) in self.tensors:
            return self.tensors[index]
        matrices, (block, _, constant) = self.matrices, self.leaves[index]
        strides = _pack_strides(len(operand.indices), self.emitter.lanes)
        if block is not None:
            tensor = self.view_matrix(matrices.emit_vectors(block), index, block)
        elif constant is not None:
            entries = matrices.broadcast(self.emitter.add_constant(constant), constant.size)
            tensor = _Tensor((entries,), strides)
        else:
            state = matrices.emit_initial_state(len(matrices.spec.amplitude_columns))
            offsets = range(0, state.size, self.emitter.lanes << len(strides))
            tensor = _Tensor(tuple(View(state, offset) for offset in offsets), strides)
        return self.tensors.setdefault(index, tensor)

    def view_matrix(self, matrix: View, leaf_index: int, block: Block) -> _Tensor:
        width, lanes = len(block.qubits), self.emitter.lanes
        row_stride = lanes << (width + (not block.real))
        # The left half of [[re, -im], [im, re]] holds both parts.
        parts = (matrix, View(matrix.buffer, matrix.offset + (row_stride << width)))
        input_strides = (lanes << bit for bit in self.leaves[leaf_index].connected_inputs)
        return _Tensor(parts[: 2 - block.real], (*_pack_strides(width, row_stride), *input_strides))

    def emit_step(self, index: int, left: _Tensor, right: _Tensor) -> _Tensor:
        """Emit a complex product as up to four real ones. The last step's result is real."""
        step, is_last = self.steps[index], index + 1 not in self.steps
        buffers = [view.buffer for view in left.parts + right.parts]
        per_sample = is_last or any(buffer.per_sample for buffer in buffers)
        requires_grad = any(buffer.requires_grad for buffer in buffers)
        strides, views = _pack_strides(len(step.indices), self.emitter.lanes), []
        left_parts, right_parts = _split_parts(left, step.left), _split_parts(right, step.right)
        pairs = list(product(enumerate(left_parts), enumerate(right_parts)))
        for imaginary in range(1 if is_last else max(len(left.parts), len(right.parts))):
            views.append(View(self.emitter.allocate(1 << len(strides), per_sample, requires_grad)))
            out = _RealArray(views[-1], dict(zip(step.indices, strides, strict=True)))
            terms = [(i, j, a, b) for (i, a), (j, b) in pairs if i ^ j == imaginary]
            for position, (i, j, a, b) in enumerate(terms):
                negative = (i and j) ^ (i and step.left.conjugate) ^ (j and step.right.conjugate)
                _emit_term(self.emitter, out, a, b, negative=bool(negative), first=not position)
        return _Tensor(tuple(views), strides)


class CheckpointedContractionEmitter(ContractionEmitter):
    """Emits a network that exceeds the cache with gradient checkpointing.

    Shared tensors are stored as scalars, which each tile broadcasts to the lanes. Only a few small
    per-sample tensors are saved, from which the backward pass recomputes the others.
    """

    def __init__(self, asm: Assembler, matrices: MatrixEmitter, plan: ContractionPlan) -> None:
        super().__init__(matrices, plan)
        self._asm = asm
        self._scalars: dict[int, list[tuple[View, int]]] = {}

    def emit(self) -> Buffer:
        for segment in _find_checkpoint_segments(self.steps):
            operands = [o for i in segment for o in self.steps[i][:2] if o.tensor not in segment]
            per_sample = _is_per_sample(self.steps[segment[-1]])
            shared = {o.tensor for o in operands if per_sample and not o.per_sample}
            for operand in operands:
                if operand.tensor not in shared:
                    self.get_tensor(operand)
                elif operand.tensor not in self._scalars:
                    self._scalars[operand.tensor] = self._store_as_scalars(operand)
            if per_sample:
                self._asm.rematerialize(partial(self._emit_segment, segment, shared))
            else:
                self._emit_segment(segment, shared)
        return self.tensors[max(self.steps)].parts[0].buffer

    def _emit_segment(self, segment: list[int], shared: set[int]) -> list[Buffer]:
        local = {index: self._broadcast(index) for index in sorted(shared)}
        for index in segment:
            a, b = (local.get(o.tensor) or self.tensors[o.tensor] for o in self.steps[index][:2])
            local[index] = self.emit_step(index, a, b)
        self.tensors.setdefault(index, local[index])
        return [part.buffer for part in local[index].parts]

    def _store_as_scalars(self, operand: Operand) -> list[tuple[View, int]]:
        matrices, count = self.matrices, 1 << len(operand.indices)
        if operand.tensor in self.steps or not (block := self.leaves[operand.tensor].block):
            parts = self.get_tensor(operand).parts
            return [(matrices.extract_lane(part, count), count) for part in parts]

        def emit_matrix() -> list[Buffer]:
            # An empty cache keeps the block's parts out of memory while the tiles run.
            cache, matrices.cache = matrices.cache, {}
            matrix, matrices.cache = matrices.emit_scalars(block), cache
            return [matrix.buffer]

        matrix = matrices.get_precomputed(block) or View(self._asm.rematerialize(emit_matrix)[0])
        return [(matrix, count_matrix_entries(block))]

    def _broadcast(self, index: int) -> _Tensor:
        parts = [self.matrices.broadcast(*part, per_sample=True) for part in self._scalars[index]]
        if index not in self.steps and (block := self.leaves[index].block):
            return self.view_matrix(parts[0], index, block)
        return _Tensor(tuple(parts), self.tensors[index].strides)


def _find_checkpoint_segments(steps: dict[int, ContractionStep]) -> list[list[int]]:
    """Return subtrees of per-sample steps whose result is far smaller than their intermediates."""
    n_readers = Counter(t for step in steps.values() for t in {step.left.tensor, step.right.tensor})
    segments: list[list[int]] = []
    open_segments: dict[int, tuple[list[int], int]] = {}
    for index, step in steps.items():
        segment, size = [], (result_size := 1 << len(step.indices))
        for operand in step[:2]:
            earlier_steps, n_vectors = open_segments.pop(operand.tensor, ([], 0))
            segment += earlier_steps
            size += n_vectors if operand.per_sample else 1 << len(operand.indices)
        segment.append(index)
        can_extend = n_readers[index] == 1 and _is_per_sample(step)
        if can_extend and size < min(_MAX_SEGMENT_RATIO * result_size, _MAX_SEGMENT_VECTORS):
            open_segments[index] = segment, size
        else:
            segments.append(segment)
    return segments


def _is_per_sample(step: ContractionStep) -> bool:
    return step.left.per_sample or step.right.per_sample


def _split_parts(tensor: _Tensor, operand: Operand) -> list[_RealArray]:
    strides = dict(zip(operand.indices, tensor.strides, strict=True))
    return [_RealArray(view, strides) for view in tensor.parts]


def _pack_strides(n_indices: int, first_stride: int) -> tuple[int, ...]:
    return tuple(first_stride << position for position in range(n_indices))


def emit_readout_error(matrices: MatrixEmitter, outcomes: Buffer, confusion: Floats) -> Buffer:
    """Multiply each bit of `outcomes` by its (measured value, true value) confusion matrix."""
    emitter, n_outcomes, view = matrices.emitter, 1 << len(confusion), View(outcomes)
    if matrices.tile_size == 1:
        view = matrices.broadcast(view, n_outcomes)
    strides = dict(enumerate(_pack_strides(len(confusion), emitter.lanes)))
    for bit, matrix in enumerate(confusion):
        source = _RealArray(view, {_TRUE_BIT if i == bit else i: s for i, s in strides.items()})
        entries = matrices.broadcast(emitter.add_constant(matrix), matrix.size)
        flips = _RealArray(entries, {_TRUE_BIT: emitter.lanes, bit: 2 * emitter.lanes})
        view = View(emitter.allocate(n_outcomes, True, outcomes.requires_grad))
        _emit_term(emitter, _RealArray(view, strides), source, flips, negative=False, first=True)
    return (matrices.extract_lane(view, n_outcomes) if matrices.tile_size == 1 else view).buffer


def _emit_term(
    emitter: Emitter, out: _RealArray, a: _RealArray, b: _RealArray, negative: bool, first: bool
) -> None:
    """Emit `out += a * b`, or `-=` if `negative`. The `first` term initializes `out`."""
    result, mode = out.view.buffer, WriteMode.SUBTRACT if negative else WriteMode.ADD
    if first and negative:
        emitter.emit(result.per_sample, Opcode.FILL_ZERO, result, result.size)
    forward_mode = WriteMode.ASSIGN if first and not negative else mode
    emitter.emit(result.per_sample, *_build_instruction(emitter, out, a, b), forward_mode)

    def emit_backward() -> None:
        out_grad = _RealArray(emitter.get_grad(out.view), out.strides)
        for (view, strides), other in ((a, b), (b, a)):
            if (source := view.buffer).requires_grad:
                is_whole = source.per_sample and source.size == emitter.lanes << len(strides)
                overwrite = is_whole and source.grad is None and not negative
                grad = _RealArray(emitter.get_grad(view, zeroed=not overwrite), strides)
                instruction = _build_instruction(emitter, grad, out_grad, other)
                grad_mode = WriteMode.ASSIGN if overwrite else mode
                emitter.emit_backward(result.per_sample, *instruction, grad_mode)

    if result.requires_grad:
        emitter.on_backward(emit_backward)


def _build_instruction(emitter: Emitter, *arrays: _RealArray) -> tuple[View | int, ...]:
    out, a, b = arrays
    if len(a.strides) < len(b.strides):
        a, b = b, a
    names = a.strides | b.strides
    strides = [(out.strides.get(n, 0), a.strides.get(n, 0), b.strides.get(n, 0)) for n in names]
    table, shape = _build_table(tuple(sorted(strides)))
    return Opcode.CONTRACT, out.view, a.view, b.view, emitter.add_table(table), *shape


@lru_cache(maxsize=1024)
def _build_table(strides: tuple[tuple[int, int, int], ...]) -> tuple[Addresses, tuple[int, ...]]:
    """Return the table and shape of `Opcode.CONTRACT` from each index's strides in (out, a, b)."""

    def select_offsets(*present: bool) -> Addresses:
        selected = [index for index in strides if tuple(map(bool, index)) == present]
        return np.stack([compute_offsets([index[i] for index in selected]) for i in range(3)])

    batches, inner = select_offsets(True, True, True), select_offsets(False, True, True)
    rows, columns = select_offsets(True, True, False), select_offsets(True, False, True)
    parts = [batches.T.ravel(), rows[1], rows[0], columns[2], columns[0], *inner[1:]]
    return np.concatenate(parts), tuple(part.shape[1] for part in (batches, rows, columns, inner))
