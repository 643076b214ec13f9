"""A plan as a few fused kernels.

One graph function computes what depends only on the weights, and a second computes the rest for
each sample. That covers a contraction or a small state vector. For a larger state vector the two
compute only the matrices of the blocks.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from qloom.engine.backends.torch.matrices import evaluate_angle
from qloom.engine.backends.torch.simulation import Simulation
from qloom.engine.backends.triton import statevector, tracer
from qloom.engine.backends.triton.dense import build_dense_entries
from qloom.engine.backends.triton.graph import References, Stage
from qloom.engine.backends.triton.graph_function import GraphFunction
from qloom.engine.codegen.contraction import ContractionEmitter
from qloom.engine.codegen.matrices import MatrixEmitter
from qloom.engine.codegen.parameter_layout import ParameterLayout
from qloom.engine.codegen.statevector import emit_statevector
from qloom.engine.planning.blocks import Block, CayleyGate
from qloom.engine.planning.cost_model import count_matrix_entries, get_matrix_size
from qloom.engine.planning.planner import Plan
from qloom.engine.planning.statevector import StatevectorPlan

# Up to this size a state vector is faster as one graph than as one launch per block.
_MAX_TRACED_MULTIPLY_ADDS = 1 << 16


def try_fusing(plan: Plan, dtype: torch.dtype, device: torch.device) -> FusedSimulation | None:
    """Return the fused simulation of `plan`, or None if it exceeds the limits of the kernels."""
    steps = plan.steps
    by_block = plan.method == "statevector" and steps.multiply_adds > _MAX_TRACED_MULTIPLY_ADDS
    size = len(steps.blocks) * steps.n_scalars // 2 if by_block else steps.multiply_adds
    fits = size <= (statevector.MAX_ADDRESSES if by_block else tracer.MAX_TERMS)
    if fits and max(map(get_matrix_size, steps.blocks), default=0) <= statevector.MAX_MATRIX_SIZE:
        with suppress(tracer.GraphTooLargeError):
            return FusedSimulation(plan, dtype, device, by_block)
    return None


class FusedSimulation(Simulation):
    def __init__(self, plan: Plan, dtype: torch.dtype, device: torch.device, by_block: bool):
        super().__init__(plan, dtype, device)
        spec, steps, self._tracer = plan.spec, plan.steps, (trace := tracer.Tracer())
        self._layout = layout = ParameterLayout(spec.circuit.n_weights, steps.blocks)
        matrices = MatrixEmitter(trace, spec, layout, tile_size=1)
        parameters = trace.get_references(matrices.parameters)
        for span in (slice(spec.circuit.n_weights), *(batch.span for batch in layout.batches)):
            parameters[span] = trace.add_ports(len(parameters[span]), per_sample=False)
        trace.get_references(matrices.inputs)[:] = trace.add_ports(spec.n_inputs, True)

        self._blocks, shared = None, np.zeros(0, np.int64)
        if not isinstance(steps, StatevectorPlan):
            per_sample = trace.get_references(ContractionEmitter(matrices, steps).emit())
        elif not by_block:
            per_sample = trace.get_references(emit_statevector(matrices, steps))
        else:
            shared, per_sample, offsets = self._trace_matrices(matrices, steps.blocks)
            self._blocks = statevector.FusedStatevector(spec, steps, offsets, device)
        shared_ports, row_ports = map(np.concatenate, trace.ports)
        self._rows = GraphFunction(trace.graph, Stage.ROWS, row_ports, per_sample, device)
        self._lengths = [len(self._rows.shared) if len(per_sample) else 0, len(shared)]
        outputs = np.append(self._rows.shared[: self._lengths[0]], shared)
        self._prologue = GraphFunction(trace.graph, Stage.SHARED, shared_ports, outputs, device)
        values = {reference: value for value, reference in trace.graph.constants.items()}
        numbers = np.array([values[reference] for reference in self._prologue.shared.tolist()])
        self._numbers = self.constants.get("numbers", lambda: numbers)
        state_scalars = 2 * plan.scalars_per_sample if by_block else 0
        self.scalars_per_sample = self._rows.scalars_per_sample + state_scalars

    def _trace_matrices(
        self, matrices: MatrixEmitter, blocks: Sequence[Block]
    ) -> tuple[References, References, list[int]]:
        """Return the shared matrix entries, the per-sample entries, and each block's offset.

        The matrices of dense gates bypass the graph, and precede the shared entries.
        """
        spans = [batch.span for batch in self._layout.batches] or [slice(0, 0)]
        entries = [[np.zeros(0, np.int64)] for _ in range(2)]
        ends, offsets = [spans[-1].stop - spans[0].start, 0], []
        for block in blocks:
            if isinstance(block.gate, CayleyGate):
                offsets.append(self._layout.offsets[block.gate] - spans[0].start)
                continue
            offsets.append(ends[block.per_sample])
            if not block.only_permutes:
                matrix = self._tracer.get_references(matrices.emit_vectors(block))
                entries[block.per_sample].append(matrix[: count_matrix_entries(block)])
                ends[block.per_sample] += count_matrix_entries(block)
        return np.concatenate(entries[False]), np.concatenate(entries[True]), offsets

    def _compute_outputs(self, inputs: Tensor, weights: Tensor) -> Tensor:
        def evaluate_ports(per_sample: bool) -> list[Tensor]:
            return [
                evaluate_angle(angle, inputs, weights, self.constants).reshape(-1, 1)
                if angle is not None
                else self._load_amplitudes(inputs)
                for angle in self._tracer.port_sources[per_sample]
            ]

        # Triton launches on the current GPU, whichever one the tensors are on.
        with torch.cuda.device(inputs.get_device()):
            dense = [build_dense_entries(b, weights, self.constants) for b in self._layout.batches]
            ports = _concatenate(weights[None], *dense, *evaluate_ports(False))
            shared = self._prologue(ports, self._numbers)
            rows = _concatenate(inputs, *evaluate_ports(True))
            if self._blocks is None:
                return self._rows(rows, shared.squeeze(0))
            row_operands, entries = shared.split(self._lengths, dim=1)
            matrices = (self._rows(rows, row_operands.squeeze(0)), _concatenate(*dense, entries))
            return self._blocks(self._load_amplitudes(inputs), *matrices, inputs.requires_grad)


def _concatenate(*columns: Tensor) -> Tensor:
    return torch.cat(columns, dim=1) if len(columns) > 1 else columns[0]
