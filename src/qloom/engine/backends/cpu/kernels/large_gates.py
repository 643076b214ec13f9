"""Kernels for matrices of 16 or more rows, which all lanes share."""

from qloom.engine.backends.cpu import simd
from qloom.engine.backends.cpu.kernels import N_ACCUMULATORS, Pointer, Table, kernel
from qloom.engine.backends.cpu.simd import advance, count_lanes, load


@kernel
def _pack(packed: Pointer, state: Pointer, table: Table, size: int) -> None:
    for k in range(size):
        simd.store(packed, k * count_lanes(state), load(state, table[k]))


@kernel
def apply_large(
    state: Pointer, columns: Pointer, table: Table, size: int, n_groups: int, scratch: Pointer
) -> None:
    """Multiply the state in place by a column-major matrix of scalars."""
    for group in range(n_groups):
        offsets = advance(table, group * size)
        _pack(scratch, state, offsets, size)
        for i in range(0, size, N_ACCUMULATORS):
            sums = simd.zeros(state, N_ACCUMULATORS)
            for k in range(size):
                simd.disable_unroll()
                entries = simd.splat_each(advance(columns, k * size + i), 1, N_ACCUMULATORS)
                sums = simd.add_outer(sums, entries, (load(scratch, k * count_lanes(state)),))
            simd.scatter(state, advance(offsets, i), sums)


@kernel
def accumulate_outer_product(
    grad: Pointer, bra: Pointer, ket: Pointer, table: Table, size: int, n_groups: int, temp: Pointer
) -> None:
    """Add bra x ket, summed over the lanes, to a row-major matrix of scalars."""
    lanes = count_lanes(ket)
    transposed_ket = advance(temp, size * lanes)
    for group in range(n_groups):
        offsets = advance(table, group * size)
        _pack(temp, bra, offsets, size)
        for j in range(0, size, lanes):
            square = simd.transpose(simd.gather(ket, advance(offsets, j), lanes))
            simd.store_tile(advance(transposed_ket, j * lanes), lanes, 0, 1, square)
        for i in range(0, size, N_ACCUMULATORS):
            for j in range(0, size, lanes):
                corner = advance(grad, i * size + j)
                sums = simd.load_tile(corner, size, N_ACCUMULATORS, 0, 1)
                for lane in range(lanes):
                    simd.disable_unroll()
                    column = simd.splat_each(advance(temp, i * lanes + lane), lanes, N_ACCUMULATORS)
                    sums = simd.add_outer(sums, column, (load(transposed_ket, (j + lane) * lanes),))
                simd.store_tile(corner, size, 0, 1, sums)
