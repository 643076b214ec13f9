"""Plans a layer's matrix products as blocks for `multiply_blocks`. A sample is a row of a matrix.

In channels-last images, the pixels under one row of a convolution's kernel are adjacent. So each
output pixel is a sum of a few dense products over the batch, and nothing is unfolded or padded.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from qloom._utils.typing import Array
from qloom.engine.backends.cpu.thread_pool import BoundTask
from qloom.nn.networks.kernels import MAX_DEPTH, Product, multiply_blocks
from qloom.nn.networks.layers import LayerSpec
from qloom.nn.networks.lines import LINE_SIZE

# About 10 microseconds. Shards that are smaller, or more numerous, spend their time on the queue.
_MIN_SHARD_MULTIPLICATIONS = 400_000
_MAX_SHARDS = 32
# The rows of more images would leave the cache and the TLB between one pixel and the next.
_IMAGES_PER_PASS = 48


class Segments(NamedTuple):
    """Runs of `length` adjacent inputs and weights that contribute to one output pixel."""

    inputs: Array
    weights: Array
    outputs: Array
    length: Array


class _Terms(NamedTuple):
    """Products of submatrices, which are added to the output. Each field is an array or a scalar.

    A term multiplies `depth` columns of the left matrix by `width` columns of the right one. The
    other fields are the rows and columns at which the submatrices start.
    """

    depth: Any
    width: Any
    output_column: Any
    left_row: Any = 0
    left_column: Any = 0
    right_row: Any = 0
    right_column: Any = 0


def list_segments(input_shape: tuple[int, ...], spec: LayerSpec) -> Segments:
    """Return offsets within one sample's inputs, one channel's weights and one sample's outputs."""
    if not (size := spec.kernel_size):
        return Segments(*np.array([[0], [0], [0], [math.prod(input_shape)]]))
    height, width, n_channels = input_shape
    n_rows, n_columns, _ = spec.get_output_shape(input_shape)
    row, column, kernel_row = np.indices((n_rows, n_columns, size)).reshape(3, -1)
    input_row, left = row * spec.stride + kernel_row - size // 2, column * spec.stride - size // 2
    start, stop = np.maximum(left, 0), np.minimum(left + size, width)
    segments = [
        (input_row * width + start) * n_channels,
        (kernel_row * size + start - left) * n_channels,
        (row * n_columns + column) * spec.width,
        (stop - start) * n_channels,
    ]
    return Segments(*np.array(segments)[:, (input_row >= 0) & (input_row < height)])


def convolve(images: Array, kernel: Array, stride: int) -> Array:
    """Convolve (n, height, width, in) images with a (k, k, in, out) kernel, on this thread."""
    size, n_outputs = len(kernel), kernel.shape[-1]
    # A kernel may come from a file, and compiled code does not check its bounds.
    if kernel.shape != (size, size, images.shape[-1], n_outputs) or not kernel.size or stride < 1:
        raise ValueError(
            f"A kernel of shape {kernel.shape} and stride {stride} does not apply to images of "
            f"shape {images.shape[1:]}."
        )
    spec, shape = LayerSpec(n_outputs, kernel_size=size, stride=stride), images.shape[1:]
    outputs = np.empty((len(images), *spec.get_output_shape(shape)), np.float32)
    inputs, weight = (np.ascontiguousarray(array, np.float32) for array in (images, kernel))
    plan = _plan_convolution(shape, spec)
    plan = plan._replace(n_rows=len(inputs), left=inputs, right=weight, output=outputs)
    bind_product(plan).run(threads=1)
    return outputs


@lru_cache(64)
def _plan_convolution(input_shape: tuple[int, ...], spec: LayerSpec) -> Product:
    """Plan on placeholders, which contiguous matrices of any number of samples can replace."""
    sizes = (math.prod(input_shape), math.prod(spec.get_output_shape(input_shape)))
    inputs, outputs = (np.empty((1, size), np.float32) for size in sizes)
    transposed = np.empty((spec.get_fan_in(input_shape), spec.width), np.float32)
    plan = plan_forward(list_segments(input_shape, spec), inputs, transposed, outputs)
    return plan._replace(rows_per_pass=_IMAGES_PER_PASS)


def bind_product(product: Product) -> BoundTask:
    return BoundTask(multiply_blocks, product, len(product.starts) - 1)


def plan_forward(segments: Segments, inputs: Array, transposed: Array, out: Array) -> Product:
    """Plan the layer's linear map, given the transpose of its weight."""
    source, weights, target, length = segments
    terms = _Terms(length, transposed.shape[1], target, left_column=source, right_row=weights)
    return _plan_product(inputs, transposed, out, terms)


def plan_input_grad(segments: Segments, grad: Array, weight: Array, out: Array) -> Product:
    source, weights, target, length = segments
    terms = _Terms(len(weight), length, source, left_column=target, right_column=weights)
    return _plan_product(grad, weight, out, terms)


def plan_weight_grad(segments: Segments, grad: Array, inputs: Array, out: Array) -> Product:
    source, weights, target, length = segments
    terms = _Terms(len(inputs), length, weights, left_row=target, right_column=source)
    return _plan_product(grad.T, inputs, out, terms)


def _plan_product(left: Array, right: Array, out: Array, terms: _Terms) -> Product:
    """Plan the sum of `terms`, which replaces the float32 matrix `out`."""
    blocks = _split_into_blocks(_Terms(*np.broadcast_arrays(*terms)), out.shape[1])
    order, starts = _group_into_shards(blocks, len(out))
    left_strides, right_strides, out_strides = (
        np.array(matrix.strides) // matrix.itemsize for matrix in (left, right, out)
    )
    offsets = (
        left_strides @ [blocks.left_row, blocks.left_column],
        right_strides @ [blocks.right_row, blocks.right_column],
    )
    table = np.column_stack([*offsets, blocks.output_column, blocks.depth, blocks.width])
    matrices = (left, *left_strides, right, *right_strides, out, out_strides[0])
    return Product._make([table[order], starts, len(out), len(out), *matrices])


def _repeat_terms(terms: _Terms, counts: Array) -> tuple[_Terms, Array]:
    """Repeat term i counts[i] times, and return each copy's index among its copies too."""
    indices = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return _Terms(*np.repeat(terms, counts, axis=1)), indices


def _split_into_blocks(terms: _Terms, n_columns: int) -> _Terms:
    """Cut terms at each line of output columns and at `MAX_DEPTH`, after clearing each line."""
    start, stop = terms.output_column, terms.output_column + terms.width
    terms, index = _repeat_terms(terms, (stop - 1) // LINE_SIZE - start // LINE_SIZE + 1)
    start, stop = terms.output_column, terms.output_column + terms.width
    line = (start // LINE_SIZE + index) * LINE_SIZE
    column = np.maximum(line, start)
    terms = terms._replace(
        width=np.minimum(line + LINE_SIZE, stop) - column,
        output_column=column,
        right_column=terms.right_column + column - start,
    )
    terms, index = _repeat_terms(terms, -(-terms.depth // MAX_DEPTH))
    terms = terms._replace(
        depth=np.minimum(terms.depth - index * MAX_DEPTH, MAX_DEPTH),
        left_column=terms.left_column + index * MAX_DEPTH,
        right_row=terms.right_row + index * MAX_DEPTH,
    )
    line = np.arange(0, n_columns, LINE_SIZE)
    clearing = _Terms(0, np.minimum(n_columns - line, LINE_SIZE), line)
    return _Terms(*np.hstack([np.broadcast_arrays(*clearing), terms]))


def _group_into_shards(blocks: _Terms, n_rows: int) -> tuple[Array, Array]:
    """Return the order that sorts `blocks` into shards of about equal cost, and their bounds.

    A line belongs to one shard, and its blocks keep their order, so its sum is always the same.
    """
    lines = blocks.output_column // LINE_SIZE
    costs = np.bincount(lines, blocks.depth).astype(np.int64)
    total = int(costs.sum())
    n_shards = min(max(total * n_rows * LINE_SIZE // _MIN_SHARD_MULTIPLICATIONS, 1), _MAX_SHARDS)
    shards = ((costs.cumsum() - costs) * n_shards // total)[lines]
    return shards.argsort(kind="stable"), np.append(0, np.unique(np.bincount(shards).cumsum()))
