"""One stage of a graph as a differentiable function of tensors, with a kernel launch each way."""

from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qloom.engine.backends.torch.autograd import check_first_order
from qloom.engine.backends.triton import kernels
from qloom.engine.backends.triton.graph import ONE, ZERO, Graph, Reads, References, Stage, Terms
from qloom.engine.backends.triton.schedule import Slots, build_schedule

_VECTOR_BYTES, _WARP = 16, 32
_EMPTY = np.zeros(0, np.int64)
# Derivatives are added to a graph when they are first needed, from any thread.
_GRAPH_LOCK = Lock()


def _select_tiling(n_rows: int) -> tuple[int, int]:
    """Return (rows per tile, threads per row). A small batch needs more threads for each row."""
    if n_rows <= 256:
        return (1, 512)
    return (4, 256) if n_rows <= 4096 else (16, 64)


class _KernelLaunch:
    """Runs `terms`. `io` lists the row ports, shared ports, row results and summed results."""

    def __init__(
        self, graph: Graph, terms: Terms, slots: Slots, io: tuple[References, ...], device: Any
    ) -> None:
        self._graph, self._terms, self.slots, self._device = graph, terms, slots, device
        tables = [*map(slots.get_slots, io[:2]), *map(slots.get_signed_slots, io[2:])]
        self._tables = [torch.tensor(table, dtype=torch.int32, device=device) for table in tables]
        self._schedules: dict[int, list[Tensor]] = {}

    def __call__(self, memory: Tensor, rows: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        lanes, width = _select_tiling(len(rows))
        if width not in self._schedules:
            arrays = build_schedule(self._graph, self._terms, self.slots, width)
            self._schedules[width] = [torch.tensor(a, device=self._device) for a in arrays]
        steps, (n_tiles, n_slots, _) = self._schedules[width], memory.shape
        results = rows.new_empty(len(rows), len(self._tables[2]))
        sums = rows.new_empty(n_tiles, len(self._tables[3]))
        tensors = (rows.contiguous(), shared.contiguous(), results, sums)
        ports = [x for a, b in zip(tensors, self._tables, strict=True) for x in (a, b, len(b))]
        kernels.run_schedule[n_tiles,](
            *(memory, n_slots, len(rows), *steps, len(steps[0]) - 1, *ports),
            WIDTH=width,
            LANES=lanes,
            num_warps=width * max(lanes * rows.itemsize // _VECTOR_BYTES, 1) // _WARP,
            **kernels.LAUNCH_OPTIONS,
        )
        return results, sums


class GraphFunction:
    """Maps (rows, len(ports)) and the values of `shared` to (rows, len(outputs)).

    `shared` holds the other nodes from outside the stage that the outputs need, 0 and 1 first.
    """

    def __init__(
        self, graph: Graph, stage: Stage, ports: References, outputs: References, device: Any
    ) -> None:
        self._graph, self._ports, self._outputs, self._device = graph, ports, outputs, device
        self._port_reads = Reads.ROWS if stage is Stage.ROWS else Reads.WEIGHTS
        self._terms = terms = graph.find_required_terms(outputs, stage)
        used = np.zeros(graph.size, bool)
        for references in (np.array([ZERO, ONE]), terms.left, terms.right, outputs, 2 * terms.node):
            used[references >> 1] = True
        slots = Slots(np.flatnonzero(used))
        used[terms.node] = used[ports >> 1] = False
        self.shared = 2 * np.flatnonzero(used)
        io = (ports, self.shared, outputs, _EMPTY)
        self.forward = _KernelLaunch(graph, terms, slots, io, device)
        self._backward: dict[tuple[bool, bool], _KernelLaunch] = {}

    @property
    def scalars_per_sample(self) -> int:
        """The approximate memory of a gradient: each node and result, and their gradients."""
        return 2 * (len(self.forward.slots.nodes) + len(self._outputs))

    def __call__(self, rows: Tensor, shared: Tensor) -> Tensor:
        if not len(self._outputs):
            return rows.new_empty(len(rows), 0)
        results: Tensor = _ApplyGraph.apply(rows, shared, self)
        return results

    def get_backward(self, needs_row_grads: bool, needs_shared_grads: bool) -> _KernelLaunch:
        key = (needs_row_grads, needs_shared_grads)
        with _GRAPH_LOCK:
            if key not in self._backward:
                self._backward[key] = self._differentiate(*key)
        return self._backward[key]

    def _differentiate(self, needs_row_grads: bool, needs_shared_grads: bool) -> _KernelLaunch:
        graph = self._graph
        reads_mask = self._port_reads * needs_row_grads | Reads.WEIGHTS * needs_shared_grads
        seeds = graph.add_inputs(len(self._outputs), Stage.BACKWARD)
        grads = graph.add_gradients(self._terms, self._outputs, seeds, reads_mask)
        row_grads = grads[self._ports >> 1] if needs_row_grads else _EMPTY
        shared_grads = grads[self.shared >> 1] if needs_shared_grads else _EMPTY
        terms = graph.find_required_terms(np.append(row_grads, shared_grads), Stage.BACKWARD)
        nodes = [self.forward.slots.nodes, seeds >> 1, np.unique(terms.node)]
        io = (seeds, _EMPTY, row_grads, shared_grads)
        return _KernelLaunch(graph, terms, Slots(np.concatenate(nodes)), io, self._device)


class _ApplyGraph(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, shared: Tensor, function: GraphFunction) -> Tensor:
        needs_grads, lanes = ctx.needs_input_grad[:2], _select_tiling(len(rows))[0]
        ctx.last = function.get_backward(*needs_grads) if any(needs_grads) else function.forward
        memory = rows.new_empty(-(-len(rows) // lanes), len(ctx.last.slots.nodes), lanes)
        ctx.save_for_backward(memory)
        return function.forward(memory, rows, shared)[0]

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        check_first_order()
        row_grads, sums = ctx.last(*ctx.saved_tensors, cotangent, cotangent.new_empty(0))
        needs_rows, needs_shared, _ = ctx.needs_input_grad
        return row_grads if needs_rows else None, sums.sum(0) if needs_shared else None, None
