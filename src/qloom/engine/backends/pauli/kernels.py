"""The forward and backward passes, on one tile of samples at a time, one sample in each lane.

Each window's components are copied block by block into a buffer that stays in the L1 cache. The
backward pass is adjoint differentiation: it recovers the state before each step by inverting it.
"""

from typing import Any, NamedTuple

import numba

from qloom._utils.typing import Array, Floats
from qloom.engine.backends.cpu.kernels import Pointer, Table, inlined, kernel
from qloom.engine.backends.cpu.kernels.loss import compute_cross_entropy
from qloom.engine.backends.cpu.kernels.rotations import store_cos_sin
from qloom.engine.backends.cpu.simd import (
    add_outer,
    advance,
    count_lanes,
    gather,
    get_pointer,
    load,
    load_tile,
    multiply_tile,
    scatter,
    splat,
    store,
    store_tile,
    sum_lanes,
)
from qloom.engine.backends.pauli.encoding import NONE, StepKind, Tables

# An affine map is 12 vectors, row by row: the image of X, Y and Z in terms of I, X, Y and Z.
MAP_SIZE = 12
# A factor holds its chain's product up to itself, then the cosine and sine of its angle.
FACTOR_SIZE = MAP_SIZE + 2


class Workspace(NamedTuple):
    """One thread's memory. Each array is 2-D, with one row for each buffer, factor or chain."""

    states: Array
    windows: Array
    factors: Array
    inverses: Array
    map_grads: Array
    checkpoints: Array


class LossTask(NamedTuple):
    """A `Loss` as the loss kernel reads it: each array is an address, which is 0 if it is empty."""

    n_samples: int = 0
    labels: int = 0
    sample_weights: int = 0
    outcome_classes: int = 0
    n_classes: int = 0
    beta: float = 1.0
    scale: float = 1.0


class Batch(NamedTuple):
    """The arguments and results. Per-sample arrays have shape (n_tiles, n_values, lanes).

    `outcome_grads` is empty for the forward pass alone. It holds the cotangent, or is computed
    from `loss` if that has samples.
    """

    features: Array
    feature_grads: Array
    outcomes: Array
    outcome_grads: Array
    coefficients: Array
    coefficient_grads: Floats
    values: Array
    value_grads: Floats
    loss: LossTask
    scratch: Floats


@kernel
def _get_row(array: Array, index: int) -> Pointer:
    return advance(get_pointer(array), index * array.shape[1])


@kernel
def _clear(pointer: Pointer, n_scalars: int) -> None:
    for offset in range(0, n_scalars, count_lanes(pointer)):
        store(pointer, offset, splat(pointer, 0.0))


@kernel
def _gather(window: Pointer, state: Pointer, offsets: Table, size: int) -> None:
    for index in range(size):
        store(window, index * count_lanes(window), load(state, offsets[index]))


@kernel
def _scatter(window: Pointer, state: Pointer, offsets: Table, size: int) -> None:
    for index in range(size):
        store(state, offsets[index], load(window, index * count_lanes(window)))


@kernel
def _copy(target: Pointer, source: Pointer, size: int) -> None:
    for index in range(size):
        store(target, index * count_lanes(target), load(source, index * count_lanes(target)))


# In the next four kernels, `quads` lists the offsets of a qubit's I, X, Y and Z components, for
# each value of the other qubits. A unital map has no I column, which saves a quarter of the work.
@inlined
def _apply_linear(state: Pointer, quads: Table, size: int, matrix: Any) -> None:
    for index in range(0, size, 4):
        bloch = advance(quads, index + 1)
        scatter(state, bloch, multiply_tile(matrix, gather(state, bloch, 3)))


@kernel
def _apply_map(state: Pointer, quads: Table, size: int, matrix: Pointer, unital: int) -> None:
    m = load_tile(matrix, 0, 1, count_lanes(state), MAP_SIZE)
    linear = (m[1], m[2], m[3], m[5], m[6], m[7], m[9], m[10], m[11])
    if unital:
        _apply_linear(state, quads, size, linear)
        return
    for index in range(0, size, 4):
        i, x, y, z = gather(state, advance(quads, index), 4)
        # Column by column, so that the matrix and the sums fit in 16 registers.
        sums = add_outer((m[0] * i, m[4] * i, m[8] * i), (m[1], m[5], m[9]), (x,))
        sums = add_outer(sums, (m[2], m[6], m[10]), (y,))
        scatter(state, advance(quads, index + 1), add_outer(sums, (m[3], m[7], m[11]), (z,)))


@kernel
def _apply_transpose(state: Pointer, quads: Table, size: int, matrix: Pointer, unital: int) -> None:
    m = load_tile(matrix, 0, 1, count_lanes(state), MAP_SIZE)
    linear = (m[1], m[5], m[9], m[2], m[6], m[10], m[3], m[7], m[11])
    if unital:
        _apply_linear(state, quads, size, linear)
        return
    for index in range(0, size, 4):
        i, x, y, z = gather(state, advance(quads, index), 4)
        store(state, quads[index], i + m[0] * x + m[4] * y + m[8] * z)
        scatter(state, advance(quads, index + 1), multiply_tile(linear, (x, y, z)))


@kernel
def _add_map_grad(
    state: Pointer, adjoint: Pointer, quads: Table, size: int, grad: Pointer, unital: int
) -> None:
    lanes = count_lanes(state)
    if unital:
        linear = load_tile(advance(grad, lanes), 4 * lanes, 3, lanes, 3)
        for index in range(0, size, 4):
            bloch = advance(quads, index + 1)
            linear = add_outer(linear, gather(adjoint, bloch, 3), gather(state, bloch, 3))
        store_tile(advance(grad, lanes), 4 * lanes, lanes, 3, linear)
        return
    # Column by column, so that the sums and the operands fit in 16 registers.
    sums = load_tile(grad, lanes, 4, 4 * lanes, 3)
    for index in range(0, size, 4):
        quad = advance(quads, index)
        sums = add_outer(sums, gather(state, quad, 4), gather(adjoint, advance(quad, 1), 3))
    store_tile(grad, lanes, 4 * lanes, 3, sums)


@kernel
def _scale(state: Pointer, offsets: Table, count: int, factors: Pointer) -> None:
    for index in range(count):
        store(state, offsets[index], load(state, offsets[index]) * factors[index])


@kernel
def _invert_map(matrix: Pointer, inverse: Pointer) -> None:
    lanes = count_lanes(matrix)
    u, a, b, c, v, d, e, f, w, g, h, i = load_tile(matrix, 0, 1, lanes, MAP_SIZE)
    adjugate = (
        (e * i - f * h, c * h - b * i, b * f - c * e),
        (f * g - d * i, a * i - c * g, c * d - a * f),
        (d * h - e * g, b * g - a * h, a * e - b * d),
    )
    scale = splat(matrix, 1.0) / (a * adjugate[0][0] + b * adjugate[1][0] + c * adjugate[2][0])
    for row in range(3):
        x, y, z = adjugate[row]
        entries = ((x * u + y * v + z * w) * scale * -1.0, x * scale, y * scale, z * scale)
        store_tile(advance(inverse, 4 * row * lanes), 0, lanes, 4, entries)


@kernel
def _apply_sparse(
    target: Pointer, source: Pointer, groups: Table, count: int, entries: Array, values: Array
) -> None:
    for entry in entries:
        row, column = advance(target, entry.row), advance(source, entry.column)
        value = splat(source, values[entry.value])
        if entry.is_first:
            for index in range(count):
                store(row, groups[index], load(column, groups[index]) * value)
        else:
            for index in range(count):
                group = groups[index]
                store(row, group, load(column, group) * value + load(row, group))


@kernel
def _add_sparse_grad(
    state: Pointer, adjoint: Pointer, groups: Table, count: int, entries: Array, grads: Floats
) -> None:
    for entry in entries:
        total = splat(state, 0.0)
        for index in range(count):
            group = groups[index]
            total += load(adjoint, entry.row + group) * load(state, entry.column + group)
        grads[entry.value] += sum_lanes(total)


@kernel
def _build_maps(tables: Tables, batch: Batch, work: Workspace, features: Pointer) -> None:
    """Evaluate each angle, and multiply out each chain of factors."""
    lanes = count_lanes(features)
    for chain in range(len(tables.chains) - 1):
        first = tables.chains[chain]
        for index in range(MAP_SIZE):
            entry = splat(features, tables.factors[first, index])
            store(_get_row(work.factors, first), index * lanes, entry)
        for factor in range(first + 1, tables.chains[chain + 1]):
            angle = splat(features, 0.0)
            for term in range(tables.terms[factor], tables.terms[factor + 1]):
                feature = load(features, tables.term_features[term] * lanes)
                angle += feature * batch.coefficients[term]
            before, after = _get_row(work.factors, factor - 1), _get_row(work.factors, factor)
            store_cos_sin(advance(after, MAP_SIZE * lanes), angle)
            cos, sin = load_tile(advance(after, MAP_SIZE * lanes), 0, 1, lanes, 2)
            for column in range(4):
                x, y, z = load_tile(advance(before, column * lanes), 0, 1, 4 * lanes, 3)
                x, y = cos * x - sin * y, sin * x + cos * y
                for row in range(3):
                    c = advance(_get_row(tables.factors, factor), 4 * row)
                    entry = x * c[1] + y * c[2] + z * c[3]
                    store(after, (4 * row + column) * lanes, entry if column else entry + c[0])


@kernel
def _backpropagate_maps(
    tables: Tables, batch: Batch, work: Workspace, features: Pointer, feature_grads: Pointer
) -> None:
    """Pass the gradient of each chain's product to the coefficients and features of its angles."""
    lanes = count_lanes(features)
    for chain in range(len(tables.chains) - 1):
        for factor in range(tables.chains[chain + 1] - 1, tables.chains[chain], -1):
            trig = advance(_get_row(work.factors, factor), MAP_SIZE * lanes)
            cos, sin = load_tile(trig, 0, 1, lanes, 2)
            c, before = _get_row(tables.factors, factor), _get_row(work.factors, factor - 1)
            d_angle = splat(features, 0.0)
            for column in range(4):
                grad = advance(_get_row(work.map_grads, chain), column * lanes)
                u, v, w = load_tile(grad, 0, 1, 4 * lanes, 3)
                x, y = u * c[1] + v * c[5] + w * c[9], u * c[2] + v * c[6] + w * c[10]
                x, y, z = cos * x + sin * y, cos * y - sin * x, u * c[3] + v * c[7] + w * c[11]
                store_tile(grad, 0, 4 * lanes, 3, (x, y, z))
                d_angle += y * load(before, column * lanes) - x * load(before, (4 + column) * lanes)
            for term in range(tables.terms[factor], tables.terms[factor + 1]):
                offset = tables.term_features[term] * lanes
                batch.coefficient_grads[term] += sum_lanes(d_angle * load(features, offset))
                total = d_angle * batch.coefficients[term] + load(feature_grads, offset)
                store(feature_grads, offset, total)


@kernel
def _run_forward(tables: Tables, batch: Batch, work: Workspace, window: Any, block: int) -> None:
    size, offsets = tables.window_size, get_pointer(tables.offsets)
    memory = advance(_get_row(work.states, 0), offsets[window.blocks + block])
    state, output_window = _get_row(work.windows, 0), _get_row(work.windows, 1)
    _gather(state, memory, advance(offsets, window.before), size)
    for step in tables.steps[window.start : window.stop]:
        table = advance(offsets, step.offsets)
        if step.checkpoint != NONE and len(batch.outcome_grads):
            _copy(
                _get_row(work.checkpoints, step.checkpoint * tables.n_blocks + block), state, size
            )
        if step.kind == StepKind.CHAIN:
            matrix = _get_row(work.factors, tables.chains[step.chain + 1] - 1)
            _apply_map(state, table, size, matrix, step.unital)
        elif step.kind == StepKind.SCALE:
            _scale(state, table, step.count, advance(get_pointer(batch.values), step.forward))
        else:
            entries = tables.entries[step.forward : step.transpose]
            _apply_sparse(output_window, state, table, step.count, entries, batch.values)
            state, output_window = output_window, state
    _scatter(state, memory, advance(offsets, window.after), size)


@kernel
def _run_backward(tables: Tables, batch: Batch, work: Workspace, window: Any, block: int) -> None:
    size, offsets, entries = tables.window_size, get_pointer(tables.offsets), tables.entries
    state_memory = advance(_get_row(work.states, 0), offsets[window.blocks + block])
    adjoint_memory = advance(_get_row(work.states, 1), offsets[window.blocks + block])
    state, adjoint = _get_row(work.windows, 0), _get_row(work.windows, 1)
    output_window, values = _get_row(work.windows, 2), batch.values
    _gather(state, state_memory, advance(offsets, window.after), size)
    _gather(adjoint, adjoint_memory, advance(offsets, window.after), size)
    for index in range(window.stop - 1, window.start - 1, -1):
        step = tables.steps[index]
        table, count, invert = advance(offsets, step.offsets), step.count, step.checkpoint == NONE
        if not invert:
            _copy(
                state, _get_row(work.checkpoints, step.checkpoint * tables.n_blocks + block), size
            )
        if step.kind == StepKind.CHAIN:
            if invert:
                _apply_map(state, table, size, _get_row(work.inverses, step.chain), step.unital)
            grad = _get_row(work.map_grads, step.chain)
            _add_map_grad(state, adjoint, table, size, grad, step.unital)
            matrix = _get_row(work.factors, tables.chains[step.chain + 1] - 1)
            _apply_transpose(adjoint, table, size, matrix, step.unital)
        elif step.kind == StepKind.SCALE:
            if invert:
                _scale(state, table, count, advance(get_pointer(values), step.inverse))
            _scale(adjoint, table, count, advance(get_pointer(values), step.forward))
        else:
            if invert:
                _apply_sparse(
                    output_window, state, table, count, entries[step.inverse : step.stop], values
                )
                state, output_window = output_window, state
            if step.kind == StepKind.DENSE:
                forward = entries[step.forward : step.transpose]
                _add_sparse_grad(state, adjoint, table, count, forward, batch.value_grads)
            transposed = entries[step.transpose : step.inverse]
            _apply_sparse(output_window, adjoint, table, count, transposed, values)
            adjoint, output_window = output_window, adjoint
    _scatter(state, state_memory, advance(offsets, window.before), size)
    _scatter(adjoint, adjoint_memory, advance(offsets, window.before), size)


@kernel
def _transform_bits(outcomes: Pointer, matrices: Array, transpose: int) -> None:
    """Apply one 2 x 2 matrix, or its transpose, to each bit of the outcome index."""
    lanes = count_lanes(outcomes)
    for bit in range(len(matrices)):
        m = _get_row(matrices, bit)
        for index in range(1 << len(matrices) - 1):
            pair = advance(outcomes, (index + (index >> bit << bit)) * lanes)
            low, high = load(pair, 0), load(pair, lanes << bit)
            store(pair, 0, low * m[0] + high * m[1 + transpose])
            store(pair, lanes << bit, low * m[2 - transpose] + high * m[3])


def compute_loss(outcomes: Array, grads: Array, loss: LossTask, first: int, temp: Floats) -> float:
    """Return the loss of outcomes (n_outcomes, n_samples) from sample `first`, and set `grads`."""
    total, (size, stride) = 0.0, outcomes.shape
    for lane in range(min(stride, loss.n_samples - first)):
        column, grad = advance(get_pointer(outcomes), lane), advance(get_pointer(grads), lane)
        sample = first + lane
        total += compute_cross_entropy(column, grad, stride, size, loss, sample, get_pointer(temp))
    return total


_compute_loss = kernel(compute_loss)


def run_tiles(tables: Tables, batch: Batch, work: Workspace) -> float:
    """Simulate every tile of the batch, and return the loss."""
    state, adjoint = _get_row(work.states, 0), _get_row(work.states, 1)
    lanes, measured, total = count_lanes(state), get_pointer(tables.measured), 0.0
    for tile in range(len(batch.features)):
        features, outcomes = get_pointer(batch.features[tile]), get_pointer(batch.outcomes[tile])
        _build_maps(tables, batch, work, features)
        _clear(state, tables.state_size)
        for component in tables.initial:
            store(state, component[0], load(features, component[1] * lanes))
        for window in tables.windows:
            for block in range(tables.n_blocks):
                _run_forward(tables, batch, work, window, block)
        _gather(outcomes, state, measured, len(tables.measured))
        _transform_bits(outcomes, tables.readout, numba.intp(0))
        if not len(batch.outcome_grads):
            continue

        grads, feature_grads = batch.outcome_grads[tile], get_pointer(batch.feature_grads[tile])
        total += _compute_loss(batch.outcomes[tile], grads, batch.loss, tile * lanes, batch.scratch)
        _transform_bits(get_pointer(grads), tables.readout, numba.intp(1))
        _clear(adjoint, tables.state_size)
        _scatter(get_pointer(grads), adjoint, measured, len(tables.measured))
        _clear(get_pointer(work.map_grads), work.map_grads.size)
        for chain in range(len(work.inverses)):
            matrix = _get_row(work.factors, tables.chains[chain + 1] - 1)
            _invert_map(matrix, _get_row(work.inverses, chain))
        for index in range(len(tables.windows) - 1, -1, -1):
            for block in range(tables.n_blocks):
                _run_backward(tables, batch, work, tables.windows[index], block)
        for component in tables.initial:
            offset = component[1] * lanes
            store(feature_grads, offset, load(feature_grads, offset) + load(adjoint, component[0]))
        _backpropagate_maps(tables, batch, work, features, feature_grads)
    return total
