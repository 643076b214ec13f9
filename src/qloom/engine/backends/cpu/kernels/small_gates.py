"""Kernels for matrices of up to 8 rows, which may differ from lane to lane."""

import numba

from qloom.engine.backends.cpu import simd
from qloom.engine.backends.cpu.kernels import (
    N_ACCUMULATORS,
    Kernel,
    Pointer,
    Table,
    inlined,
    kernel,
)
from qloom.engine.backends.cpu.simd import advance, count_lanes, gather, load, load_tile, scatter
from qloom.engine.codegen.opcodes import Needs

# The vectors of each state that stay in L1 across the three passes of the adjoint.
_STRIP_VECTORS = 128


def _make_kernels(size: int) -> tuple[Kernel, Kernel]:
    """Return the product and the outer product for a matrix of `size` x `size` vectors."""
    rows, columns = min(size, 4), min(size, N_ACCUMULATORS // 4)

    @inlined
    def multiply(state: Pointer, matrix: Pointer, table: Table, n: int, adjoint: int) -> None:
        lanes = count_lanes(state)
        row_stride, column_stride = (lanes, size * lanes) if adjoint else (size * lanes, lanes)
        entries = load_tile(matrix, row_stride, size, column_stride, size)
        for group in range(n):
            simd.disable_unroll()
            offsets = advance(table, group * size)
            scatter(state, offsets, simd.multiply_tile(entries, gather(state, offsets, size)))

    @inlined
    def accumulate(grad: Pointer, bra: Pointer, ket: Pointer, table: Table, n: int) -> None:
        lanes = count_lanes(ket)
        for i in range(0, size, rows):
            for j in range(0, size, columns):
                corner = advance(grad, (i * size + j) * lanes)
                sums = load_tile(corner, size * lanes, rows, lanes, columns)
                for group in range(n):
                    simd.disable_unroll()
                    left = gather(bra, advance(table, group * size + i), rows)
                    right = gather(ket, advance(table, group * size + j), columns)
                    sums = simd.add_outer(sums, left, right)
                simd.store_tile(corner, size * lanes, lanes, columns, sums)

    return multiply, accumulate


_multiply_1, _accumulate_1 = _make_kernels(1)
_multiply_2, _accumulate_2 = _make_kernels(2)
_multiply_4, _accumulate_4 = _make_kernels(4)
_, _accumulate_8 = _make_kernels(8)


def _make_streaming_kernel(row_stride: int, column_stride: int) -> Kernel:
    """Return the 8 x 8 product. The matrix exceeds the registers, so a load serves two groups."""

    @inlined
    def multiply(state: Pointer, matrix: Pointer, table: Table, n: int) -> None:
        lanes = count_lanes(state)
        for group in range(0, n, N_ACCUMULATORS // 8):
            first, second = advance(table, group * 8), advance(table, min(group + 1, n - 1) * 8)
            sums = simd.zeros(state, 16)
            for k in range(8):
                top = advance(matrix, k * column_stride * lanes)
                amplitudes = (load(state, first[k]), load(state, second[k]))
                sums = simd.add_outer(sums, amplitudes, load_tile(top, row_stride * lanes, 8, 0, 1))
            scatter(state, first, sums[:8])
            # With 8 accumulators, the sums of the second group are dead code.
            if N_ACCUMULATORS == 16:
                scatter(state, second, sums[8:])

    return multiply


_multiply_8, _multiply_8_transposed = _make_streaming_kernel(8, 1), _make_streaming_kernel(1, 8)


@kernel
def _multiply(size: int, ket: Pointer, matrix: Pointer, table: Table, n: int, adjoint: int) -> None:
    """Multiply `n` groups of amplitudes by the matrix, or by its transpose if `adjoint` is set."""
    if size == 4:
        _multiply_4(ket, matrix, table, n, adjoint)
    elif size == 2:
        _multiply_2(ket, matrix, table, n, adjoint)
    elif size == 1:
        _multiply_1(ket, matrix, table, n, adjoint)
    elif adjoint:
        _multiply_8_transposed(ket, matrix, table, n)
    else:
        _multiply_8(ket, matrix, table, n)


@inlined
def apply_small(
    state: Pointer, matrices: Pointer, table: Table, size: int, n_groups: int, count: int
) -> None:
    """Multiply in place. `table` is (count, n_groups, size), and matrix m acts on `table[m]`."""
    adjoint = numba.intp(0)
    for m in range(count):
        matrix = advance(matrices, m * size * size * count_lanes(state))
        _multiply(size, state, matrix, advance(table, m * n_groups * size), n_groups, adjoint)


@inlined
def apply_small_adjoint(
    ket: Pointer,
    matrices: Pointer,
    table: Table,
    size: int,
    n_groups: int,
    count: int,
    bra: Pointer,
    grads: Pointer,
    needs: int,
) -> None:
    """Invert `apply_small` on the ket, add bra x ket to `grads`, then invert it on the bra."""
    strip, adjoint = _STRIP_VECTORS // size, numba.intp(1)
    for m in range(count):
        offset = m * size * size * count_lanes(ket)
        matrix, grad = advance(matrices, offset), advance(grads, offset)
        for start in range(0, n_groups, strip):
            offsets, n = advance(table, (m * n_groups + start) * size), min(strip, n_groups - start)
            _multiply(size, ket, matrix, offsets, n, adjoint)
            if needs & Needs.MATRIX_GRAD:
                if size == 4:
                    _accumulate_4(grad, bra, ket, offsets, n)
                elif size == 2:
                    _accumulate_2(grad, bra, ket, offsets, n)
                elif size == 8:
                    _accumulate_8(grad, bra, ket, offsets, n)
                else:
                    _accumulate_1(grad, bra, ket, offsets, n)
            if needs & Needs.BRA:
                _multiply(size, bra, matrix, offsets, n, adjoint)
