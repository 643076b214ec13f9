"""The float32 kernels of a network. Each takes the address of its record, and a shard's index."""

from typing import Any, NamedTuple

import numpy as np

from qloom.engine.backends.cpu.atomics import (
    Float32Pointer,
    Int64Pointer,
    get_address,
    make_pointer,
)
from qloom.engine.backends.cpu.kernels import Kernel, inlined
from qloom.engine.backends.cpu.simd import (
    HAS_AVX512,
    add_outer,
    advance,
    disable_unroll,
    splat,
    sqrt,
)
from qloom.nn.networks.layers import NORM_EPSILON, NORM_MOMENTUM
from qloom.nn.networks.lines import (
    LINE_SIZE,
    allocate_lines,
    load_line,
    load_rows,
    splat_rows,
    store_line,
    store_rows,
    zero_unless_above,
)

# A block of the right matrix has at most this many rows, so that it stays in the L1 cache.
MAX_DEPTH = 256
# The accumulators take 12 of the 16 AVX2 registers. With AVX-512, 8 hide the latency of an FMA.
_TILE_ROWS = 8 if HAS_AVX512 else 6
_SHORT_TILE_ROWS = 4


class Block(NamedTuple):
    """output[:, :width] += left[:, :depth] @ right[:depth, :width], from these offsets.

    A depth of 0 clears the columns instead.
    """

    left: int
    right: int
    output: int
    depth: int
    width: int


class Product(NamedTuple):
    """A block-sparse matrix product. Shard i has the blocks `starts[i]` to `starts[i + 1]`."""

    blocks: Int64Pointer
    starts: Int64Pointer
    n_rows: int
    rows_per_pass: int
    left: Float32Pointer
    left_row_stride: int
    left_column_stride: int
    right: Float32Pointer
    right_row_stride: int
    right_column_stride: int
    output: Float32Pointer
    output_row_stride: int


@inlined
def _pack_block(panel: Any, task: Product, block: Block) -> None:
    """Copy a block of the right matrix to consecutive lines. Strided rows share cache sets."""
    right, stride = advance(task.right, block.right), task.right_row_stride
    is_contiguous = task.right_column_stride == 1
    for row in range(block.depth):
        line = load_line(right, row * stride, block.width if is_contiguous else 0)
        store_line(panel, row * LINE_SIZE, LINE_SIZE, line)
    for column in range(0 if is_contiguous else block.width):
        source = advance(right, column * task.right_column_stride)
        for row in range(block.depth):
            disable_unroll()
            panel[row * LINE_SIZE + column] = source[row * stride]


def _make_tile_kernel(n_rows: int) -> Kernel:
    """Return the product of a packed block with rows `row` to `row + last`, at most `n_rows`."""

    @inlined
    def multiply(panel: Any, task: Product, block: Block, row: int, last: int) -> None:
        left = advance(task.left, block.left + row * task.left_row_stride)
        output = advance(task.output, block.output + row * task.output_row_stride)
        n_kept = block.width if block.depth else 0
        tile = load_rows(output, task.output_row_stride, last, n_kept, n_rows)
        for step in range(block.depth):
            disable_unroll()
            column = advance(left, step * task.left_column_stride)
            scalars = splat_rows(column, task.left_row_stride, last, n_rows)
            tile = add_outer(tile, scalars, (load_line(panel, step * LINE_SIZE, LINE_SIZE),))
        store_rows(output, task.output_row_stride, last, block.width, tile)

    return multiply


_multiply_tile, _multiply_short_tile = map(_make_tile_kernel, (_TILE_ROWS, _SHORT_TILE_ROWS))


def multiply_blocks(address: int, shard: int) -> None:
    task, panel = make_pointer(address, Product)[0], allocate_lines(MAX_DEPTH)
    for start in range(0, task.n_rows, task.rows_per_pass):
        stop = min(start + task.rows_per_pass, task.n_rows)
        for index in range(task.starts[shard], task.starts[shard + 1]):
            block = make_pointer(get_address(task.blocks), Block)[index]
            _pack_block(panel, task, block)
            for row in range(start, stop, _TILE_ROWS):
                if stop - row > _SHORT_TILE_ROWS:
                    _multiply_tile(panel, task, block, row, stop - 1 - row)
                else:
                    _multiply_short_tile(panel, task, block, row, stop - 1 - row)


class Normalization(NamedTuple):
    """Batch normalization of (n_rows, n_columns) values. A shard is one line of columns.

    Attributes:
        statistics: The running means, then the running variances.
        moments: The means and inverse standard deviations that the forward pass used.
        grad: The gradient at `outputs`, which becomes the gradient at `inputs`.
        is_batch: 1 to use the batch's statistics, and 0 to use the running ones.
        threshold: Outputs up to this become 0. It is 0 for a ReLU, and otherwise NaN.
    """

    n_rows: int
    n_columns: int
    inputs: Float32Pointer
    outputs: Float32Pointer
    grad: Float32Pointer
    gain: Float32Pointer
    bias: Float32Pointer
    gain_grad: Float32Pointer
    bias_grad: Float32Pointer
    statistics: Float32Pointer
    moments: Float32Pointer
    is_batch: int
    threshold: float


@inlined
def _load_pair(pair: Any, column: int, n_columns: int) -> Any:
    return load_rows(advance(pair, column), n_columns, 1, n_columns - column, 2)


@inlined
def _store_pair(pair: Any, column: int, n_columns: int, lines: Any) -> None:
    store_rows(advance(pair, column), n_columns, 1, n_columns - column, lines)


def normalize(address: int, shard: int) -> None:
    task, column = make_pointer(address, Normalization)[0], shard * LINE_SIZE
    n_rows, stride, width = task.n_rows, task.n_columns, task.n_columns - column
    mean, variance = _load_pair(task.statistics, column, stride)
    if task.is_batch:
        # Sums of the differences from one row do not cancel when the mean is large.
        origin = load_line(task.inputs, column, width)
        total = squares = splat(origin, 0)
        for row in range(n_rows):
            difference = load_line(task.inputs, row * stride + column, width) - origin
            total, squares = total + difference, squares + difference * difference
        batch_mean = origin + total / n_rows
        spread = squares - total * total / n_rows
        spread = zero_unless_above(spread, spread, splat(spread, 0))
        mean += (batch_mean - mean) * NORM_MOMENTUM
        variance += (spread / (n_rows - 1) - variance) * NORM_MOMENTUM
        _store_pair(task.statistics, column, stride, (mean, variance))
        mean, variance = batch_mean, spread / n_rows
    inverse_std = splat(mean, 1) / sqrt(variance + NORM_EPSILON)
    _store_pair(task.moments, column, stride, (mean, inverse_std))
    gain, bias = load_line(task.gain, column, width), load_line(task.bias, column, width)
    scale, threshold = gain * inverse_std, splat(mean, task.threshold)
    for row in range(n_rows):
        offset = row * stride + column
        output = (load_line(task.inputs, offset, width) - mean) * scale + bias
        store_line(task.outputs, offset, width, zero_unless_above(output, output, threshold))


def backpropagate_normalization(address: int, shard: int) -> None:
    task, column = make_pointer(address, Normalization)[0], shard * LINE_SIZE
    n_rows, stride, width = task.n_rows, task.n_columns, task.n_columns - column
    mean, inverse_std = _load_pair(task.moments, column, stride)
    gain, bias = load_line(task.gain, column, width), load_line(task.bias, column, width)
    scale, threshold = gain * inverse_std, splat(mean, task.threshold)
    total = correlation = splat(mean, 0)
    for row in range(n_rows):
        centered = load_line(task.inputs, row * stride + column, width) - mean
        grad = load_line(task.grad, row * stride + column, width)
        grad = zero_unless_above(grad, centered * scale + bias, threshold)
        total, correlation = total + grad, correlation + grad * centered
    store_line(task.gain_grad, column, width, correlation * inverse_std)
    store_line(task.bias_grad, column, width, total)
    weight = np.float32(task.is_batch) / np.float32(n_rows)
    intercept, slope = total * weight, correlation * inverse_std * inverse_std * weight
    for row in range(n_rows):
        offset = row * stride + column
        centered = load_line(task.inputs, offset, width) - mean
        grad = load_line(task.grad, offset, width)
        grad = zero_unless_above(grad, centered * scale + bias, threshold)
        store_line(task.grad, offset, width, (grad - intercept - centered * slope) * scale)
