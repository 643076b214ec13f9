"""State vector simulation with one kernel launch per block, and adjoint differentiation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qloom.engine.backends.torch.autograd import check_first_order
from qloom.engine.backends.triton import kernels
from qloom.engine.codegen.state import build_address_table
from qloom.engine.planning.blocks import Block
from qloom.engine.planning.cost_model import get_wires
from qloom.engine.planning.layout import Addresses, Layout
from qloom.engine.planning.spec import SimulationSpec
from qloom.engine.planning.statevector import StatevectorPlan

MAX_MATRIX_SIZE = 64
MAX_ADDRESSES = 1 << 28
# The smallest product that Triton's `dot` takes.
_MIN_HEIGHT = 16
_WARPS = 4
_TILE_SCALARS, _MAX_PROGRAMS, _MAX_PARTIAL_SUMS = 1024, 2048, 1 << 22


class _Step(NamedTuple):
    block: Block
    offset: int
    table: Tensor
    n_matrices: int
    size: int


def _stack_addresses(table: Addresses) -> Addresses:
    """Reshape (matrix, group, row) for `kernels.apply_block`, padding the groups with -1."""
    count, n_groups, size = table.shape
    height = max(size, _MIN_HEIGHT)
    copies = max(height // (count * size), 1)
    padding = [(0, 0), (0, max(copies - n_groups, 0)), (0, 0)]
    split = np.pad(table, padding, constant_values=-1).reshape(count, copies, -1, size)
    return split.transpose(1, 0, 3, 2).reshape(-1, height, split.shape[2])


class FusedStatevector:
    """`offsets[i]` is where block i's matrix starts, among a row's entries or the shared ones."""

    def __init__(
        self,
        spec: SimulationSpec,
        plan: StatevectorPlan,
        offsets: Sequence[int],
        device: torch.device,
    ) -> None:
        def to_device(addresses: Addresses) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(addresses, np.int32)).to(device)

        self.steps, self.n_scalars = [], 1 << len(plan.wires)
        self.returns_state = spec.returns_state
        layout = Layout(spec.initial_wires)
        for block, offset in zip(plan.blocks, offsets, strict=True):
            layout.add_wires(get_wires(block))
            if block.monomial:
                layout.permute(block.all_qubits, block.permutation)
            if not block.only_permutes:
                table = build_address_table(layout, block)
                count, _, size = table.shape
                self.steps.append(
                    _Step(block, offset, to_device(_stack_addresses(table)), count, size)
                )
        layout.add_wires(spec.output_wires)
        measured = np.sort(layout.group_addresses(spec.output_wires).T, axis=1)
        outcome_indices = np.empty(self.n_scalars, np.int64)
        outcome_indices[measured] = np.arange(len(measured))[:, None]
        self.measured, self.outcome_indices = to_device(measured), to_device(outcome_indices)

    def __call__(self, start: Tensor, rows: Tensor, shared: Tensor, input_grad: bool) -> Tensor:
        """Return the outcomes from the initial amplitudes and the two sets of matrix entries."""
        outcomes: Tensor = _ApplyBlocks.apply(start, rows, shared, self, input_grad)
        return outcomes


def _count_shards(kets: Tensor, matrices: Tensor) -> int:
    """Return the number of Triton programs that divide the work of one row of `matrices`."""
    n_shards = min(_MAX_PROGRAMS, kets.numel() // _TILE_SCALARS) // len(matrices)
    return max(min(n_shards, _MAX_PARTIAL_SUMS // max(matrices.numel(), 1)), 1)


def select_precision(dtype: torch.dtype) -> str:
    """Three passes of the tensor cores match float32, but compile only for NVIDIA GPUs."""
    return "tf32x3" if dtype == torch.float32 and not torch.version.hip else "ieee"


def _launch_step(
    step: _Step, matrices: Tensor, kets: Tensor, bras: Tensor | None, grads: Tensor | None
) -> None:
    n_large, height, n_groups = step.table.shape
    kernels.apply_block[len(matrices), _count_shards(kets, matrices), n_large](
        *(kets, bras, kets.shape[1], matrices, grads, matrices.shape[1], step.offset, step.table),
        group_bits=n_groups.bit_length() - 1,
        n_items=n_groups * len(kets) // len(matrices),
        SIZE=step.size,
        COUNT=min(step.n_matrices, height // step.size),
        HEIGHT=height,
        TILE=max(_TILE_SCALARS // height, _MIN_HEIGHT),
        ADJOINT=bras is not None,
        NEEDS_GRAD=grads is not None,
        PRECISION=select_precision(kets.dtype),
        num_stages=1,
        num_warps=_WARPS,
        **kernels.LAUNCH_OPTIONS,
    )


class _ApplyBlocks(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, start: Tensor, per_sample: Tensor, shared: Tensor, plan: Any, input_grad: bool
    ) -> Tensor:
        kets = torch.nn.functional.pad(start, (0, plan.n_scalars - start.shape[1]))
        for step in plan.steps:
            _launch_step(step, per_sample if step.block.per_sample else shared, kets, None, None)
        ctx.save_for_backward(kets, per_sample, shared)
        ctx.plan, ctx.input_grad, ctx.n_loaded = plan, input_grad, start.shape[1]
        amplitudes: Tensor = kets.index_select(1, plan.measured.ravel())
        if plan.returns_state:
            return amplitudes
        return amplitudes.square_().view(-1, *plan.measured.shape).sum(2)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        check_first_order()
        final, per_sample, shared = ctx.saved_tensors
        kets = final.clone()
        bras = cotangent.index_select(1, ctx.plan.outcome_indices)
        if not ctx.plan.returns_state:
            bras.mul_(kets).mul_(2)
        matrices = (shared, per_sample)
        grads = [m.new_zeros(len(m), _count_shards(kets, m), m.shape[1]) for m in matrices]
        steps = ctx.plan.steps
        needs_grads = [s.block.trainable or (ctx.input_grad and s.block.per_sample) for s in steps]
        first = 0 if ctx.needs_input_grad[0] else [*needs_grads, True].index(True)
        for step, needs_grad in reversed([*zip(steps, needs_grads, strict=True)][first:]):
            side = step.block.per_sample
            _launch_step(step, matrices[side], kets, bras, grads[side] if needs_grad else None)
        return bras[:, : ctx.n_loaded], grads[1].sum(1), grads[0].sum(1), None, None
