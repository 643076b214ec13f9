"""The Triton kernels. None uses atomics, so results are bitwise reproducible."""

# mypy: ignore-errors

import triton
import triton.language as tl

# The default of `enable_fp_fusion` differs between Triton's versions.
LAUNCH_OPTIONS = {"enable_fp_fusion": True}


@triton.jit
def _load_ports(base, source, slots, count, valid, SPAN: tl.constexpr, LANES: tl.constexpr):
    for start in range(0, count, SPAN):
        ports = start + tl.arange(0, SPAN)[:, None]
        slot = tl.load(slots + ports, ports < count, -1)
        tl.store(base + slot * LANES, tl.load(source + ports, (slot >= 0) & valid, 0), slot >= 0)


@triton.jit
def _load_signed(base, references, LANES: tl.constexpr):
    values = tl.load(base + (references >> 1) * LANES)
    return tl.where((references & 1) == 1, -values, values)


@triton.jit
def _load_product(base, term, LANES: tl.constexpr):
    left = _load_signed(base, (term >> 32).to(tl.int32), LANES)
    return left * tl.load(base + term.to(tl.int32) * LANES)


_PORT_COUNTS = ["n_row_ports", "n_shared_ports", "n_row_results", "n_summed_results"]


@triton.jit(do_not_specialize=["n_slots", "n_rows", "n_steps", *_PORT_COUNTS])
def run_schedule(
    memory,
    n_slots,
    n_rows,
    terms,
    ends,
    has_trig,
    n_steps,
    row_ports,
    row_slots,
    n_row_ports,
    shared_ports,
    shared_slots,
    n_shared_ports,
    row_results,
    row_references,
    n_row_results,
    summed_results,
    summed_references,
    n_summed_results,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
):
    """Load the ports, run a `Schedule`, and store the results, for a tile of `LANES` rows."""
    SPAN: tl.constexpr = 2 * WIDTH
    tile, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)[None, :]
    base, rows = memory + tile * n_slots * LANES + lanes, tile * LANES + lanes
    valid = rows < n_rows
    _load_ports(base, row_ports + rows * n_row_ports, row_slots, n_row_ports, valid, SPAN, LANES)
    _load_ports(base, shared_ports + 0 * lanes, shared_slots, n_shared_ports, valid, SPAN, LANES)

    # Axis 0 is the threads, each with one sum in one vector, so that they never exchange values.
    VECTOR: tl.constexpr = min(LANES, 128 // memory.dtype.element_ty.primitive_bitwidth)
    PARTS: tl.constexpr = LANES // VECTOR
    threads = tl.arange(0, WIDTH * PARTS)[:, None]
    columns, lane_ids = threads // PARTS, threads % PARTS * VECTOR + tl.arange(0, VECTOR)[None, :]
    local = memory + tile * n_slots * LANES + lane_ids
    sums = tl.zeros(local.shape, memory.dtype.element_ty)
    # Prefetch the next step while this one runs, since memory latency dominates.
    a, b = tl.load(terms + columns), tl.load(terms + WIDTH + columns)
    c, d = tl.load(terms + 2 * WIDTH + columns), tl.load(terms + 3 * WIDTH + columns)
    for step in range(n_steps):
        end, is_trig = tl.load(ends + step * WIDTH + columns), tl.load(has_trig + step)
        next_terms = terms + (step + 1) * 4 * WIDTH + columns
        e, f = tl.load(next_terms), tl.load(next_terms + WIDTH)
        g, h = tl.load(next_terms + 2 * WIDTH), tl.load(next_terms + 3 * WIDTH)
        tl.debug_barrier()
        sums += _load_product(local, a, LANES) + _load_product(local, b, LANES)
        sums += _load_product(local, c, LANES) + _load_product(local, d, LANES)
        if is_trig != 0:
            kind = end & 3
            sums = tl.where(kind == 1, tl.cos(sums), tl.where(kind == 2, tl.sin(sums), sums))
        tl.store(local + (end >> 2) * LANES, sums, end >= 0)
        sums = tl.where(end >= 0, 0, sums)
        a, b, c, d = e, f, g, h
    tl.debug_barrier()

    for start in range(0, n_row_results, SPAN):
        offsets = start + tl.arange(0, SPAN)[:, None]
        mask = offsets < n_row_results
        values = _load_signed(base, tl.load(row_references + offsets, mask, 0), LANES)
        tl.store(row_results + rows * n_row_results + offsets, values, mask & valid)
    for start in range(0, n_summed_results, SPAN):
        offsets = start + tl.arange(0, SPAN)[:, None]
        mask = offsets < n_summed_results
        values = _load_signed(base, tl.load(summed_references + offsets, mask, 0), LANES)
        total = tl.sum(tl.where(valid, values, 0), 1, keep_dims=True)
        tl.store(summed_results + tile * n_summed_results + offsets, total, mask)


@triton.jit(do_not_specialize=["n_scalars", "n_entries", "offset", "n_items"])
def apply_block(
    kets,
    bras,
    n_scalars,
    matrices,
    grads,
    n_entries,
    offset,
    table,
    group_bits,
    n_items,
    SIZE: tl.constexpr,
    COUNT: tl.constexpr,
    HEIGHT: tl.constexpr,
    TILE: tl.constexpr,
    ADJOINT: tl.constexpr,
    NEEDS_GRAD: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """Multiply the kets in place by `COUNT` matrices of `SIZE` rows, or run the `ADJOINT` step.

    The matrices lie along the diagonals of larger ones, of `HEIGHT` rows, which suit the tensor
    cores, and `table` is (large matrix, its row, group). A program takes one large matrix from one
    row of `matrices`, and a shard of the `n_items` groups that it acts on, in one state or in all.
    """
    sample, shard, large = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.program_id(2)
    COPIES: tl.constexpr = HEIGHT // SIZE
    DISTINCT: tl.constexpr = min(COUNT, COPIES)
    i, j = tl.arange(0, HEIGHT)[:, None], tl.arange(0, HEIGHT)[None, :]
    first = offset + large * DISTINCT * SIZE * SIZE
    diagonal = i // SIZE == j // SIZE
    row, column = (i, j) if ADJOINT else (j, i)
    entries = row % (DISTINCT * SIZE) * SIZE + column % SIZE
    matrix = tl.load(matrices + sample * n_entries + first + entries, diagonal, 0)
    outer = tl.zeros((HEIGHT, HEIGHT), matrix.dtype)
    for start in range(shard * TILE, n_items, tl.num_programs(1) * TILE):
        items = start + tl.arange(0, TILE)[:, None]
        rows = items >> group_bits
        groups = ((large * HEIGHT + j) << group_bits) + items - (rows << group_bits)
        addresses = tl.load(table + groups, items < n_items, -1)
        offsets, mask = (sample + rows) * n_scalars + addresses, addresses >= 0
        ket = tl.load(kets + offsets, mask, 0)
        if ADJOINT:
            bra = tl.load(bras + offsets, mask, 0)
        ket = tl.dot(ket, matrix, input_precision=PRECISION, out_dtype=matrix.dtype)
        if NEEDS_GRAD:
            outer = tl.dot(bra.T, ket, outer, input_precision=PRECISION, out_dtype=matrix.dtype)
        tl.debug_barrier()
        tl.store(kets + offsets, ket, mask)
        if ADJOINT:
            bra = tl.dot(bra, matrix, input_precision=PRECISION, out_dtype=matrix.dtype)
            tl.store(bras + offsets, bra, mask)
    if NEEDS_GRAD:
        SHAPE: tl.constexpr = (COPIES // DISTINCT, DISTINCT * SIZE, COPIES, SIZE)
        small = tl.sum(tl.sum(tl.where(diagonal, outer, 0).reshape(SHAPE), 2), 0)
        cells = tl.arange(0, DISTINCT * SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
        tl.store(grads + (sample * tl.num_programs(1) + shard) * n_entries + first + cells, small)


@triton.jit
def invert(matrices, inverses, SIZE: tl.constexpr):
    """Invert by Gauss-Jordan. A positive definite symmetric part needs no pivoting."""
    i, j = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    offsets = tl.program_id(0) * SIZE * SIZE + i * SIZE + j
    matrix = tl.load(matrices + offsets)
    for k in range(SIZE):
        row = tl.sum(tl.where(i == k, matrix, 0), 0, keep_dims=True)
        column = tl.sum(tl.where(j == k, matrix, 0), 1, keep_dims=True)
        row = tl.where(j == k, 1, row) / tl.sum(tl.where(j == k, row, 0))
        matrix = tl.where(i == k, row, tl.where(j == k, 0, matrix) - column * row)
    tl.store(inverses + offsets, matrix)
