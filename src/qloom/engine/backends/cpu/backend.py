"""The CPU backend: assembles a plan, shards each batch among threads, and sums the results."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np

from qloom._utils.resources import get_memory_limit, get_thread_count
from qloom._utils.typing import Array, Floats
from qloom.engine.backends.base import Cost
from qloom.engine.backends.cpu import cayley
from qloom.engine.backends.cpu.jit import compile_machine
from qloom.engine.backends.cpu.kernels import Kernel
from qloom.engine.backends.cpu.simd import VECTOR_BYTES, allocate_aligned
from qloom.engine.backends.cpu.thread_pool import get_thread_pool
from qloom.engine.backends.cpu.tile_loop import Shard, Task
from qloom.engine.codegen import blocked_statevector, contraction
from qloom.engine.codegen.assembler import Assembler, Executable
from qloom.engine.codegen.emitter import GradientMode
from qloom.engine.codegen.matrices import MatrixEmitter
from qloom.engine.codegen.parameter_layout import ParameterLayout
from qloom.engine.codegen.statevector import emit_statevector
from qloom.engine.loss import Loss
from qloom.engine.planning.planner import Plan, check_memory
from qloom.engine.planning.statevector import StatevectorPlan

# Above this many wires a tile of samples exceeds the L2 cache, so samples run one at a time.
_MAX_TILED_WIRES = 13
# A contraction whose tile exceeds this size uses gradient checkpointing.
_MAX_CONTRACTION_BYTES = 2 << 20
# A shard's limits for one task. Its gradient is then added to a float64 total.
_MAX_CHUNK_SAMPLES, _MAX_CHUNK_VALUES = 4096, 1 << 20
# Below this estimated cost, another thread does not repay running the prologue again.
_MIN_COST_PER_THREAD = 60_000
# Above this estimated cost per shard, about 0.1 s, a task runs where Ctrl-C can interrupt it.
_MAX_BLOCKING_COST = 300_000_000

_NO_LOSS = Loss(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64), 0, 1.0, 1.0)


@cache
def _compile_for_dtype(dtype: np.dtype[Any]) -> tuple[Kernel, int]:
    return compile_machine(dtype.name, get_thread_count(None) > 1)


class _Workspace:
    """The memory of one call. It is reused, because faulting in new pages is slow."""

    def __init__(self, executable: Executable, n_parameters: int) -> None:
        self.executable, self.shard_table = executable, np.empty((0, len(Shard._fields)), np.int64)
        self.parameters = [allocate_aligned(n_parameters, np.float64) for _ in range(3)]
        # Each shard's parameters, parameter gradients and float64 scratch.
        self.shard_views: list[tuple[Array, Array, Array]] = []
        self.cancel_flag = allocate_aligned(1, np.int64)
        self.task = np.empty(len(Task._fields), np.int64)

    def add_shard(self, n_outputs: int) -> None:
        code = self.executable
        memory = allocate_aligned(code.workspace_size, code.constants.dtype)
        memory[: len(code.constants)] = code.constants
        # The padding prevents false sharing between threads.
        scratch = np.empty(2 * n_outputs + 32)
        arrays = (code.instructions, code.tables, code.header, memory, scratch, self.cancel_flag)
        shard = Shard._make(array.ctypes.data for array in arrays)
        self.shard_table = np.vstack([self.shard_table, shard])
        self.shard_views.append((memory[code.parameters], memory[code.parameter_grads], scratch))

    def run_interruptibly(self, run: Callable[..., None], *arguments: Any) -> None:
        """Call `run` in another thread. Python handles signals only outside of compiled code."""
        executor = ThreadPoolExecutor(1)
        try:
            executor.submit(run, *arguments).result()
        except BaseException:
            self.cancel_flag[0] = 1
            raise
        finally:
            executor.shutdown(wait=False)


class CpuBackend:
    """A `Backend` that runs a plan on the vector machine."""

    def __init__(self, plan: Plan, dtype: np.dtype[Any]) -> None:
        steps, lanes = plan.steps, VECTOR_BYTES // dtype.itemsize
        self._plan, self._dtype, self._empty = plan, dtype, np.empty((0, 0), dtype)
        self._layout = ParameterLayout(plan.spec.circuit.n_weights, steps.blocks)
        # List appends and pops are atomic, so any thread may borrow an idle workspace.
        self._executables: dict[GradientMode, tuple[Executable, list[_Workspace]]] = {}
        is_blocked = (
            isinstance(steps, StatevectorPlan)
            and len(steps.wires) > _MAX_TILED_WIRES
            and blocked_statevector.supports_blocking(steps, lanes)
        )
        self._tile_size = 1 if is_blocked else lanes
        self._tile_cost = steps.estimated_cost * self._tile_size // lanes
        n_bytes = plan.scalars_per_sample * self._tile_size * dtype.itemsize
        self.method, self.cost = plan.method, Cost(*plan.flops, n_bytes)
        check_memory(plan.spec.circuit, n_bytes, get_memory_limit())
        self._max_threads = get_memory_limit() // n_bytes
        chunk_size = min(_MAX_CHUNK_SAMPLES, _MAX_CHUNK_VALUES // max(plan.spec.n_inputs, 1))
        self._chunk_size = max(chunk_size // lanes, 1) * lanes

    def compute_outputs(self, X: Array, w: Floats, threads: int) -> Array:
        outputs = np.empty((len(X), self._plan.spec.n_outputs), self._dtype)
        self._run(GradientMode.NONE, X, w, threads, outputs, _NO_LOSS)
        return outputs

    def compute_gradients(
        self, X: Array, w: Floats, objective: Loss | Array, input_grad: bool, threads: int
    ) -> tuple[float, Floats, Array | None]:
        mode = GradientMode.ALL if input_grad else GradientMode.WEIGHTS
        input_grads = np.empty(X.shape, self._dtype) if input_grad else self._empty
        loss, weight_grad = self._run(mode, X, w, threads, input_grads, objective)
        return loss, weight_grad, input_grads if input_grad else None

    def _run(
        self, mode: GradientMode, X: Array, w: Floats, threads: int, out: Array, objective: Any
    ) -> tuple[float, Floats]:
        executable, idle_workspaces = self._executables.get(mode) or self._assemble(mode)
        is_loss, dtype, layout = isinstance(objective, Loss), self._dtype, self._layout
        loss, cotangents = (objective, self._empty) if is_loss else (_NO_LOSS, objective)
        n_tiles = -(-len(X) // self._tile_size)
        useful_threads = n_tiles * self._tile_cost // _MIN_COST_PER_THREAD
        n_shards = max(min(threads, n_tiles, useful_threads, self._max_threads), 1)
        try:
            workspace = idle_workspaces.pop()
        except IndexError:
            workspace = _Workspace(executable, layout.size)
        while len(workspace.shard_views) < n_shards:
            workspace.add_shard(self._plan.spec.n_outputs)
        shards, (parameters, grads, temp) = workspace.shard_views[:n_shards], workspace.parameters
        parameters[: len(w)] = w
        for batch in layout.batches:
            cayley.fill_matrices(batch, parameters, temp)
        for shard_parameters, _, _ in shards:
            shard_parameters[:] = parameters
        if mode:
            grads.fill(0)

        total_loss, shard_table = 0.0, workspace.shard_table[:n_shards]
        run: Callable[..., None] = get_thread_pool().run
        write_task, function = _compile_for_dtype(dtype)
        if n_tiles * self._tile_cost > _MAX_BLOCKING_COST * n_shards:
            run = partial(workspace.run_interruptibly, run)
        arrays, step = (X, out, cotangents, *loss[:2]), self._chunk_size * n_shards
        for start in range(0, len(X), step):
            chunk = arrays if len(X) <= step else [array[start : start + step] for array in arrays]
            inputs, results, seeds, labels, sample_weights = chunk
            inputs, seeds = np.ascontiguousarray(inputs, dtype), np.ascontiguousarray(seeds, dtype)
            arguments = (shard_table, inputs, results, seeds, labels, sample_weights, *loss[2:])
            write_task(workspace.task, *arguments)
            run(function, workspace.task, n_shards, n_shards, (workspace, arguments))
            for _, shard_grads, scratch in shards if mode else ():
                total_loss += scratch.item(0)
                grads += shard_grads
        if mode:
            for batch in layout.batches:
                cayley.backpropagate(batch, parameters, grads, temp)
            grads = grads[: len(w)].copy()
        idle_workspaces.append(workspace)
        return total_loss, grads

    def _assemble(self, mode: GradientMode) -> tuple[Executable, list[_Workspace]]:
        spec, steps, itemsize = self._plan.spec, self._plan.steps, self._dtype.itemsize
        asm = Assembler(self._dtype, VECTOR_BYTES // itemsize, mode)
        matrices = MatrixEmitter(asm, spec, self._layout, self._tile_size)
        if isinstance(steps, StatevectorPlan):
            matrices.batch_rotations(steps.blocks)
        matrices.batch_angles(steps.blocks)
        if isinstance(steps, StatevectorPlan) and self._tile_size == 1:
            outputs = blocked_statevector.emit_blocked_statevector(asm, matrices, steps)
        elif isinstance(steps, StatevectorPlan):
            outputs = emit_statevector(matrices, steps)
        elif steps.n_scalars * VECTOR_BYTES > _MAX_CONTRACTION_BYTES:
            outputs = contraction.CheckpointedContractionEmitter(asm, matrices, steps).emit()
        else:
            outputs = contraction.ContractionEmitter(matrices, steps).emit()
        if self._plan.confusion is not None:
            outputs = contraction.emit_readout_error(matrices, outputs, self._plan.confusion)
        executable = asm.link(matrices.parameters, matrices.inputs, outputs, self._tile_size)
        check_memory(spec.circuit, executable.workspace_size * itemsize, get_memory_limit())
        return self._executables.setdefault(mode, (executable, []))
