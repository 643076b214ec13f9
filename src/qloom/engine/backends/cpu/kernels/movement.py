"""Kernels that copy and transpose data, within the workspace and to and from the caller."""

from qloom.engine.backends.cpu import simd
from qloom.engine.backends.cpu.kernels import LoopIndex, Pointer, Table, inlined, kernel
from qloom.engine.backends.cpu.simd import advance, count_lanes, load, load_tile, store, transpose


@inlined
def fill_zero(out: Pointer, count: int) -> None:
    for i in range(count):
        out[i] = 0.0


@inlined
def broadcast(vectors: Pointer, scalars: Pointer, count: int) -> None:
    for i in range(count):
        store(vectors, i * count_lanes(vectors), simd.splat(vectors, scalars[i]))


@kernel
def broadcast_grad(vectors: Pointer, scalars: Pointer, count: int) -> None:
    """Add the sum over the lanes of each vector to its scalar."""
    lanes = count_lanes(scalars)
    n_vectorized = count // lanes * lanes
    for i in range(0, n_vectorized, lanes):
        total = load(scalars, i)
        for column in transpose(load_tile(advance(vectors, i * lanes), lanes, lanes, 0, 1)):
            total += column
        store(scalars, i, total)
    for i in range(n_vectorized, count):
        scalars[i] += simd.sum_lanes(load(vectors, i * lanes))


@kernel
def extract_lane(scalars: Pointer, vectors: Pointer, count: int) -> None:
    for i in range(count):
        scalars[i] = vectors[i * count_lanes(vectors)]


@kernel
def extract_lane_grad(scalars: Pointer, vectors: Pointer, count: int) -> None:
    for i in range(count):
        vectors[i * count_lanes(vectors)] += scalars[i]


@kernel
def load_chunk(
    chunk: Pointer, state: Pointer, offsets: Table, count: int, starts: Table, index: LoopIndex
) -> None:
    """Gather `count` vectors from `starts[index] + offsets`, which count vectors."""
    lanes = count_lanes(chunk)
    source = advance(state, starts[index] * lanes)
    for i in range(count):
        store(chunk, i * lanes, load(source, offsets[i] * lanes))


@kernel
def store_chunk(
    chunk: Pointer, state: Pointer, offsets: Table, count: int, starts: Table, index: LoopIndex
) -> None:
    lanes = count_lanes(chunk)
    target = advance(state, starts[index] * lanes)
    for i in range(count):
        store(target, offsets[i] * lanes, load(chunk, i * lanes))


@kernel
def permute(out: Pointer, x: Pointer, outer: Table, n_outer: int, inner: Table, size: int) -> None:
    """Copy a scalar for each sum of one (out, x) offset pair in `outer` and one in `inner`."""
    for i in range(n_outer):
        target, source = advance(out, outer[2 * i]), advance(x, outer[2 * i + 1])
        for j in range(size):
            simd.disable_unroll()
            target[inner[2 * j]] = source[inner[2 * j + 1]]


@kernel
def negate(state: Pointer, table: Table, count: int) -> None:
    for i in range(count):
        simd.disable_unroll()
        store(state, table[i], load(state, table[i]) * -1.0)


@kernel
def swap_lane_wires(state: Pointer, table: Table, n_groups: int) -> None:
    """Swap the wires in the lanes with the wires that index each row of `table`."""
    lanes = count_lanes(state)
    for group in range(n_groups):
        offsets = advance(table, group * lanes)
        simd.scatter(state, offsets, transpose(simd.gather(state, offsets, lanes)))


@kernel
def _transpose_square(out: Pointer, out_stride: int, source: Pointer, stride: int) -> None:
    """Transpose as many rows and columns of scalars as there are lanes."""
    rows = load_tile(source, stride, count_lanes(out), 0, 1)
    simd.store_tile(out, out_stride, 0, 1, transpose(rows))


@kernel
def transpose_matrix(out: Pointer, matrix: Pointer, size: int) -> None:
    for i in range(0, size, count_lanes(out)):
        for j in range(0, size, count_lanes(out)):
            _transpose_square(advance(out, j * size + i), size, advance(matrix, i * size + j), size)


@kernel
def pack_tile(tile: Pointer, tile_size: int, rows: Pointer, n_rows: int, n_columns: int) -> None:
    """Transpose rows into a tile. A partial tile repeats the last row, which is a valid input."""
    lanes = count_lanes(tile)
    n_vectorized = n_columns // lanes * lanes if n_rows == lanes else 0
    for column in range(0, n_vectorized, lanes):
        _transpose_square(advance(tile, column * lanes), lanes, advance(rows, column), n_columns)
    for lane in range(tile_size):
        row = advance(rows, min(lane, n_rows - 1) * n_columns)
        for column in range(n_vectorized, n_columns):
            tile[column * tile_size + lane] = row[column]


@kernel
def unpack_tile(tile: Pointer, tile_size: int, rows: Pointer, n_rows: int, n_columns: int) -> None:
    lanes = count_lanes(tile)
    n_vectorized = n_columns // lanes * lanes if n_rows == lanes else 0
    for column in range(0, n_vectorized, lanes):
        _transpose_square(advance(rows, column), n_columns, advance(tile, column * lanes), lanes)
    for lane in range(n_rows):
        for column in range(n_vectorized, n_columns):
            rows[lane * n_columns + column] = tile[column * tile_size + lane]
