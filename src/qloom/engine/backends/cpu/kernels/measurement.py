"""Kernels that turn a state into outcome probabilities."""

import numba

from qloom.engine.backends.cpu.atomics import get_address, make_pointer
from qloom.engine.backends.cpu.kernels import Pointer, Table, kernel
from qloom.engine.backends.cpu.simd import advance, count_lanes, gather, load, splat, store


@kernel
def measure(out: Pointer, ket: Pointer, table: Table, n_groups: int, n_outcomes: int) -> None:
    """Sum the squared amplitudes by outcome. `table` has shape (n_groups, n_outcomes)."""
    for outcome in range(0, n_outcomes, 2):
        even = odd = splat(ket, 0.0)
        for group in range(n_groups):
            first, second = gather(ket, advance(table, group * n_outcomes + outcome), 2)
            even, odd = even + first * first, odd + second * second
        store(out, outcome * count_lanes(ket), even)
        store(out, (outcome + 1) * count_lanes(ket), odd)


@kernel
def measure_grad(
    grads: Pointer, bra: Pointer, ket: Pointer, table: Table, n_groups: int, n_outcomes: int
) -> None:
    for outcome in range(n_outcomes):
        factor = load(grads, outcome * count_lanes(ket)) * 2.0
        for group in range(n_groups):
            offset = table[group * n_outcomes + outcome]
            store(bra, offset, load(ket, offset) * factor)


@kernel
def measure_blocked(
    out: Pointer, temp: Pointer, ket: Pointer, table: Table, n_outer: int, n_inner: int, size: int
) -> None:
    """Sum the squared amplitudes of one sample, whose state fills the lanes, into `size` outcomes.

    `table` holds (start, outcome) for each outer group, the inner offsets, and each lane's term
    of the outcome. Starts and offsets count vectors. The sums are long, so `temp` is float64.
    """
    lanes, totals = count_lanes(ket), make_pointer(get_address(temp), numba.float64)
    inner, lane_outcomes = advance(table, 2 * n_outer), advance(table, 2 * n_outer + n_inner)
    for outcome in range(size):
        totals[outcome] = 0.0
    for i in range(n_outer):
        sums = splat(ket, 0.0)
        for j in range(n_inner):
            value = load(advance(ket, table[2 * i] * lanes), inner[j] * lanes)
            sums += value * value
        store(out, 0, sums)
        for lane in range(lanes):
            totals[table[2 * i + 1] + lane_outcomes[lane]] += out[lane]
    for outcome in range(size):
        out[outcome] = totals[outcome]


@kernel
def measure_blocked_grad(
    grads: Pointer, bra: Pointer, ket: Pointer, table: Table, n_outer: int, n_inner: int
) -> None:
    lanes = count_lanes(ket)
    inner, lane_outcomes = advance(table, 2 * n_outer), advance(table, 2 * n_outer + n_inner)
    for i in range(n_outer):
        values, out = advance(ket, table[2 * i] * lanes), advance(bra, table[2 * i] * lanes)
        for lane in range(lanes):
            out[lane] = grads[table[2 * i + 1] + lane_outcomes[lane]]
        factor = load(out, 0) * 2.0
        for j in range(n_inner):
            store(out, inner[j] * lanes, load(values, inner[j] * lanes) * factor)
