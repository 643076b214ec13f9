"""Emits a cache-blocked state vector simulation of one sample, for states that exceed the cache.

The lanes hold a few of the state's wires. Blocks run in stages. A stage acts only on its local
wires, so it can load a chunk that fits in L2, apply all its blocks there, and store the chunk.
"""

from collections.abc import Sequence

import numpy as np

from qloom.engine.codegen.assembler import Assembler
from qloom.engine.codegen.emitter import Buffer, Grad, Section, View
from qloom.engine.codegen.matrices import MatrixEmitter
from qloom.engine.codegen.opcodes import Opcode
from qloom.engine.codegen.state import StateEmitter
from qloom.engine.planning.blocks import Block
from qloom.engine.planning.cost_model import get_wires
from qloom.engine.planning.layout import Addresses, Layout, compute_offsets
from qloom.engine.planning.statevector import StatevectorPlan

# A chunk of the ket and one of the bra, 4,096 vectors each, take at most 512 KiB.
_N_LOCAL_WIRES = 12
# The measurement sums this many wires in the working precision, and the others in float64.
_N_INNER_SUM_WIRES = 10
# The wires of the scalars that are copied together, which span a few cache lines.
_N_CONTIGUOUS_WIRES = 5


def supports_blocking(plan: StatevectorPlan, lanes: int) -> bool:
    """Return whether every block leaves enough other wires to fill the lanes twice."""
    max_width = max((len(get_wires(block)) for block in plan.blocks), default=0)
    return max_width + 2 * (lanes.bit_length() - 1) <= len(plan.wires)


def emit_blocked_statevector(
    asm: Assembler, matrices: MatrixEmitter, plan: StatevectorPlan
) -> Buffer:
    """Emit `plan`, and return the outputs."""
    state, remaining = _BlockedState(asm, matrices, plan), list(plan.blocks)
    while remaining:
        stage, remaining = state.split_stage(remaining)
        state.emit_stage(stage)
    emit_outputs = state.emit_amplitudes if matrices.spec.returns_state else state.emit_measurement
    return emit_outputs(matrices.spec.output_wires)


class _BlockedState:
    def __init__(self, asm: Assembler, matrices: MatrixEmitter, plan: StatevectorPlan) -> None:
        self.asm, self.matrices, self.n_lane_wires = asm, matrices, asm.lanes.bit_length() - 1
        self.lane_wires = list(plan.wires[: self.n_lane_wires])
        # The wires of a vector's address, from bit 0 up.
        self.address_wires = list(plan.wires[self.n_lane_wires :])
        self.active_wires = set(matrices.spec.initial_wires)

        self.ket = asm.allocate(1 << len(self.address_wires), per_sample=True)
        asm.emit(True, Opcode.FILL_ZERO, self.ket, self.ket.size)
        n_loaded = 1 << len(self.active_wires)
        matrices.extract_lane(View(matrices.emit_initial_state(n_loaded)), n_loaded, self.ket)
        self.bra = Grad(self.ket, zeroed=False)

    def split_stage(self, blocks: Sequence[Block]) -> tuple[list[Block], list[Block]]:
        """Return the blocks that can run next within one set of local wires, and the rest."""
        local_wires, blocked_qubits = set(self.lane_wires), set[int]()
        stage: list[Block] = []
        rest: list[Block] = []
        for block in blocks:
            wires = local_wires.union(get_wires(block))
            fits = len(wires) <= _N_LOCAL_WIRES + self.n_lane_wires or not (stage or rest)
            if fits and blocked_qubits.isdisjoint(block.all_qubits):
                stage.append(block)
                local_wires = wires
            else:
                rest.append(block)
                blocked_qubits.update(block.all_qubits)
        return stage, rest

    def emit_stage(self, stage: Sequence[Block]) -> None:
        asm, ket, bra = self.asm, self.ket, self.bra
        used = {wire for block in stage for wire in get_wires(block)}
        max_width = max(len(get_wires(block)) for block in stage)
        n_local = max(_N_LOCAL_WIRES, max_width + self.n_lane_wires, len(used - {*self.lane_wires}))
        selected = sorted(self.address_wires, key=lambda wire: wire not in used)[:n_local]
        local = [wire for wire in self.address_wires if wire in selected]
        # The |1> half of a wire that is not active yet is zero.
        outer = [w for w in self.address_wires if w not in selected and w in self.active_wires]
        self.active_wires |= used | {*local, *self.lane_wires}
        offsets, starts = self._compute_offsets(local), self._compute_offsets(outer)
        operands = [self.matrices.emit_operand(block) for block in stage]

        chunk = asm.allocate(len(offsets), True, needs_bra := ket.requires_grad)
        state = StateEmitter(asm, chunk, Layout(local))
        before = (asm.add_table(offsets), len(offsets), asm.add_table(starts))
        loop_starts = {Section.FORWARD: len(asm.sections[Section.FORWARD])}

        def close_loop(section: Section) -> None:
            body_length = len(asm.sections[section]) - loop_starts[section]
            asm.append(section, (Opcode.REPEAT, len(starts), body_length))

        def end_backward() -> None:
            if needs_bra:
                asm.emit_backward(True, Opcode.STORE_CHUNK, chunk, ket, *before)
                asm.emit_backward(True, Opcode.STORE_CHUNK, Grad(chunk), bra, *before)
            if chunk.requires_grad:
                close_loop(Section.BACKWARD)

        asm.on_backward(end_backward)
        asm.emit(True, Opcode.LOAD_CHUNK, chunk, ket, *before)
        for index, (block, operand) in enumerate(zip(stage, operands, strict=True)):
            if not set(self.lane_wires).isdisjoint(get_wires(block)):
                self._swap_lane_wires(state, stage[index:])
            state.apply(block, operand)
        after = (asm.add_table(offsets[state.layout.addresses.argsort()]), *before[1:])
        asm.emit(True, Opcode.STORE_CHUNK, chunk, ket, *after)
        close_loop(Section.FORWARD)
        renamed = dict(zip(local, state.layout.wires, strict=True))
        self.address_wires = [renamed.get(wire, wire) for wire in self.address_wires]
        ket.requires_grad = chunk.requires_grad

        def begin_backward() -> None:
            # Gradients accumulate over the chunks, so they are zeroed before the loop.
            for operand in operands:
                if operand is not None and operand[0].buffer.requires_grad:
                    asm.get_grad(operand[0])
            loop_starts[Section.BACKWARD] = len(asm.sections[Section.BACKWARD])
            asm.emit_backward(True, Opcode.LOAD_CHUNK, chunk, ket, *after)
            asm.emit_backward(True, Opcode.LOAD_CHUNK, Grad(chunk, zeroed=False), bra, *after)

        if chunk.requires_grad:
            asm.on_backward(begin_backward)

    def emit_measurement(self, measured: Sequence[int]) -> Buffer:
        def compute_outcomes(wires: Sequence[int]) -> Addresses:
            return compute_offsets([1 << measured.index(w) if w in measured else 0 for w in wires])

        inner = [wire for wire in self.address_wires if wire not in measured][:_N_INNER_SUM_WIRES]
        outer = [wire for wire in self.address_wires if wire not in inner]
        groups = np.stack([self._compute_offsets(outer), compute_outcomes(outer)], axis=1)
        tables = (groups.ravel(), self._compute_offsets(inner), compute_outcomes(self.lane_wires))
        asm, out = self.asm, Buffer(1 << len(measured), True, self.ket.requires_grad)
        operands = (self.ket, asm.add_table(np.concatenate(tables)), len(groups), 1 << len(inner))
        totals = Buffer(out.size * 8 * asm.lanes // asm.vector_bytes, per_sample=True)
        asm.emit(True, Opcode.MEASURE_BLOCKED, out, totals, *operands, out.size)
        asm.differentiate(out, Opcode.MEASURE_BLOCKED_GRAD, Grad(out), self.bra, *operands)
        return out

    def emit_amplitudes(self, output_wires: Sequence[int]) -> Buffer:
        """Copy the state, with `output_wires[i]` as address bit i."""
        orders = (output_wires, self.lane_wires + self.address_wires)
        # The inner loop covers whole cache lines of both the source and the target.
        inner = {wire for order in orders for wire in order[:_N_CONTIGUOUS_WIRES]}
        loops = [[wire for wire in output_wires if (wire in inner) == side] for side in (0, 1)]
        outer_pairs, inner_pairs = (
            np.stack([compute_offsets([1 << o.index(w) for w in wires]) for o in orders], axis=1)
            for wires in loops
        )
        asm, out = self.asm, Buffer(self.ket.size, True, self.ket.requires_grad)

        def add_tables(step: int) -> list[int]:
            tables = (outer_pairs[:, ::step], inner_pairs[:, ::step])
            return [operand for table in tables for operand in (asm.add_table(table), len(table))]

        asm.emit(True, Opcode.PERMUTE, out, self.ket, *add_tables(1))
        asm.differentiate(out, Opcode.PERMUTE, self.bra, Grad(out), *add_tables(-1))
        return out

    def _compute_offsets(self, wires: Sequence[int]) -> Addresses:
        return compute_offsets([1 << self.address_wires.index(wire) for wire in wires])

    def _swap_lane_wires(self, state: StateEmitter, upcoming: Sequence[Block]) -> None:
        """Move into the lanes the local wires whose next use is latest."""
        asm, chunk, layout = self.asm, state.buffer, state.layout
        next_use = {w: i for i, block in reversed([*enumerate(upcoming)]) for w in get_wires(block)}
        idle = sorted(layout.wires, key=lambda wire: -next_use.get(wire, len(upcoming)))
        idle = idle[: self.n_lane_wires]
        addresses = layout.group_addresses(idle)
        operands = (asm.add_table(addresses * asm.lanes), len(addresses))
        asm.emit(True, Opcode.SWAP_LANE_WIRES, chunk, *operands)
        for target in (Grad(chunk), chunk):
            asm.differentiate(chunk, Opcode.SWAP_LANE_WIRES, target, *operands)
        renamed = dict(zip(idle, self.lane_wires, strict=True))
        layout.wires, self.lane_wires = [renamed.get(wire, wire) for wire in layout.wires], idle
