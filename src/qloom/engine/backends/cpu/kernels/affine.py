"""Kernels that compute many angles at once, as a sparse linear layer of the inputs.

`table` has, for each angle, its number of inputs and then their offsets. `coefficients` has, for
each angle, its bias and then a slope for each input.
"""

from qloom.engine.backends.cpu.kernels import Pointer, Table, kernel
from qloom.engine.backends.cpu.simd import advance, count_lanes, disable_unroll, load, splat, store


@kernel
def multiply_sparse(out: Pointer, x: Pointer, values: Pointer, pairs: Table, count: int) -> None:
    """Add to the scalars `out` a sparse matrix, given by (row, column) `pairs`, times `x`."""
    for i in range(count):
        disable_unroll()
        out[pairs[2 * i]] += values[i] * x[pairs[2 * i + 1]]


@kernel
def evaluate_affine(
    angles: Pointer, inputs: Pointer, coefficients: Pointer, table: Table, n_angles: int
) -> None:
    for angle in range(n_angles):
        total, size = splat(angles, coefficients[0]), table[0] + 1
        for k in range(1, size):
            disable_unroll()
            total += load(inputs, table[k]) * coefficients[k]
        store(angles, angle * count_lanes(angles), total)
        table, coefficients = advance(table, size), advance(coefficients, size)


@kernel
def affine_coefficient_grad(
    angle_grads: Pointer, inputs: Pointer, grads: Pointer, table: Table, n_angles: int
) -> None:
    """Add to `grads`, which has a vector for each coefficient."""
    lanes = count_lanes(grads)
    for angle in range(n_angles):
        grad, size = load(angle_grads, angle * lanes), table[0] + 1
        store(grads, 0, load(grads, 0) + grad)
        for k in range(1, size):
            disable_unroll()
            store(grads, k * lanes, load(grads, k * lanes) + grad * load(inputs, table[k]))
        table, grads = advance(table, size), advance(grads, size * lanes)


@kernel
def affine_input_grad(
    angle_grads: Pointer, grads: Pointer, coefficients: Pointer, table: Table, n_angles: int
) -> None:
    for angle in range(n_angles):
        grad, size = load(angle_grads, angle * count_lanes(grads)), table[0] + 1
        for k in range(1, size):
            disable_unroll()
            store(grads, table[k], load(grads, table[k]) + grad * coefficients[k])
        table, coefficients = advance(table, size), advance(coefficients, size)
