"""Takes one shard of a batch through the vector machine, one tile of samples at a time."""

from typing import Any, NamedTuple

import numba

from qloom.engine.backends.cpu.atomics import get_address, make_pointer
from qloom.engine.backends.cpu.interpreter import execute
from qloom.engine.backends.cpu.kernels import inlined
from qloom.engine.backends.cpu.kernels.loss import compute_cross_entropy
from qloom.engine.backends.cpu.kernels.movement import pack_tile, unpack_tile
from qloom.engine.backends.cpu.simd import advance, get_pointer
from qloom.engine.codegen.opcodes import Header


class Shard(NamedTuple):
    """The addresses of an executable and of one thread's memory. `scratch[0]` receives the loss."""

    instructions: int
    tables: int
    header: int
    memory: int
    scratch: int
    cancel_flag: int


class Task(NamedTuple):
    """One pass over a batch. An array is given by its address, which is 0 if the array is empty.

    With `labels` or `cotangents` the task computes gradients, and `results` receives those of the
    inputs. Otherwise `results` receives the outputs. The fields from `labels` on are a `Loss`.
    """

    n_shards: int
    n_samples: int
    shards: int
    inputs: int
    results: int
    cotangents: int
    labels: int
    sample_weights: int
    outcome_classes: int
    n_classes: int
    beta: float
    scale: float


def get_write_signature(dtype: str) -> Any:
    """Return the numba signature of `write_task`."""
    real, integer, double = getattr(numba, dtype), numba.int64, numba.float64
    rows = numba.types.Array(real, 2, "C", readonly=True)
    integers, doubles = (numba.types.Array(t, 1, "C", readonly=True) for t in (integer, double))
    loss = (integers, doubles, integers, integer, double, double)
    return numba.none(integer[::1], integer[:, ::1], rows, real[:, ::1], rows, *loss)


@inlined
def _locate(array: Any) -> Any:
    return get_address(get_pointer(array)) if array.size else 0


def write_task(
    record: Any,
    shards: Any,
    inputs: Any,
    results: Any,
    cotangents: Any,
    labels: Any,
    sample_weights: Any,
    classes: Any,
    n_classes: int,
    beta: float,
    scale: float,
) -> None:
    """Store a `Task` in `record`. Python takes a microsecond to read each array's address."""
    arrays = (_locate(shards), _locate(inputs), _locate(results), _locate(cotangents))
    loss = (_locate(labels), _locate(sample_weights), _locate(classes), n_classes, beta, scale)
    make_pointer(_locate(record), Task)[0] = Task(*(len(shards), len(inputs), *arrays, *loss))


def run_float32_shard(address: int, index: int) -> None:
    _run_shard(make_pointer(address, Task)[0], index, numba.float32)


def run_float64_shard(address: int, index: int) -> None:
    _run_shard(make_pointer(address, Task)[0], index, numba.float64)


@inlined
def _run_shard(task: Task, index: int, dtype: Any) -> None:
    """Run the prologue, the forward and backward sections for each tile, and the epilogue."""
    shard = make_pointer(task.shards, Shard)[index]
    header = make_pointer(shard.header, Header)[0]
    memory, scratch = make_pointer(shard.memory, dtype), make_pointer(shard.scratch, numba.float64)
    code = make_pointer(shard.instructions, numba.int64)
    tables, results = make_pointer(shard.tables, numba.uint32), make_pointer(task.results, dtype)
    machine = (memory, code, tables, make_pointer(shard.cancel_flag, numba.int64))
    outputs, output_grads = advance(memory, header.outputs), advance(memory, header.output_grads)
    size, n_inputs, n_outputs = header.tile_size, header.n_inputs, header.n_outputs

    n_tiles, loss = (task.n_samples + size - 1) // size, 0.0
    execute(machine, numba.intp(0), header.forward_start)
    for tile in range(n_tiles * index // task.n_shards, n_tiles * (index + 1) // task.n_shards):
        first, count = tile * size, min(size, task.n_samples - tile * size)
        inputs = advance(make_pointer(task.inputs, dtype), first * n_inputs)
        pack_tile(advance(memory, header.inputs), size, inputs, count, n_inputs)
        execute(machine, header.forward_start, header.backward_start)
        if task.cotangents:
            cotangents = advance(make_pointer(task.cotangents, dtype), first * n_outputs)
            pack_tile(output_grads, size, cotangents, count, n_outputs)
        elif task.labels:
            for lane in range(count):
                outcomes = (advance(outputs, lane), advance(output_grads, lane), size, n_outputs)
                loss += compute_cross_entropy(*outcomes, task, first + lane, scratch)
        else:
            unpack_tile(outputs, size, advance(results, first * n_outputs), count, n_outputs)
            continue
        for lane in range(count, size):
            for output in range(n_outputs):
                output_grads[output * size + lane] = 0.0
        execute(machine, header.backward_start, header.epilogue_start)
        if task.results:
            input_grads = advance(memory, header.input_grads)
            unpack_tile(input_grads, size, advance(results, first * n_inputs), count, n_inputs)
    execute(machine, header.epilogue_start, header.end)
    scratch[0] = loss
