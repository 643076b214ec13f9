"""The pairwise products that contract a tensor network."""

from qloom.engine.backends.cpu import simd
from qloom.engine.backends.cpu.kernels import (
    N_ACCUMULATORS,
    Kernel,
    Pointer,
    Table,
    inlined,
)
from qloom.engine.backends.cpu.simd import advance, gather
from qloom.engine.codegen.opcodes import WriteMode


def _make_tiled_kernel(rows: int, columns: int) -> Kernel:
    n_sums = rows * columns

    @inlined
    def contract_tiled(
        out: Pointer, a: Pointer, b: Pointer, table: Table, m: int, n: int, k: int, mode: int
    ) -> None:
        a_rows, b_columns = table, advance(table, 2 * m)
        out_rows, out_columns = advance(a_rows, m), advance(b_columns, n)
        a_inner, b_inner = advance(out_columns, n), advance(out_columns, n + k)
        for i in range(0, m, rows):
            for j in range(0, n, columns):
                sums = simd.zeros(out, n_sums)
                for inner in range(k):
                    simd.disable_unroll()
                    left = gather(advance(a, a_inner[inner]), advance(a_rows, i), rows)
                    right = gather(advance(b, b_inner[inner]), advance(b_columns, j), columns)
                    sums = simd.add_outer(sums, left, right)
                row_table, column_table = advance(out_rows, i), advance(out_columns, j)
                if mode == WriteMode.ASSIGN:
                    simd.scatter_grid(out, row_table, column_table, columns, sums)
                else:
                    simd.add_grid(
                        out, row_table, column_table, columns, sums, simd.splat(out, mode)
                    )

    return contract_tiled


_MAX_TILE_WIDTH = N_ACCUMULATORS // 4
_contract_4xw = _make_tiled_kernel(4, _MAX_TILE_WIDTH)
_contract_2x2 = _make_tiled_kernel(2, 2)
_contract_4x1 = _make_tiled_kernel(4, 1)
_contract_1x1 = _make_tiled_kernel(1, 1)


@inlined
def contract(
    out: Pointer, a: Pointer, b: Pointer, table: Table, batch: int, m: int, n: int, k: int, op: int
) -> None:
    """Compute `batch` products of shape (m, k) x (k, n), with m >= n. `op` is a `WriteMode`.

    `table` holds, in turn: each batch's offsets in (out, a, b); the rows' in a, then out; the
    columns' in b, then out; the summed index's in a, then b.
    """
    shape = advance(table, 3 * batch)
    for i in range(0, 3 * batch, 3):
        pointers = (advance(out, table[i]), advance(a, table[i + 1]), advance(b, table[i + 2]))
        operands = (*pointers, shape, m, n, k, op)
        if m >= 4 and n >= _MAX_TILE_WIDTH:
            _contract_4xw(*operands)
        elif n >= 2:
            _contract_2x2(*operands)
        elif m >= 4:
            _contract_4x1(*operands)
        else:
            _contract_1x1(*operands)
