"""Kernels for amplitude encoding."""

from qloom.engine.backends.cpu.kernels import Pointer, Table, kernel
from qloom.engine.backends.cpu.simd import is_zero, load, max_abs, splat, sqrt, store


@kernel
def normalize(state: Pointer, inputs: Pointer, table: Table, count: int, scale: Pointer) -> None:
    """Load a zeroed state from `count` pairs (state offset, input offset), and save 1 / norm."""
    maximum = total = splat(state, 0.0)
    for i in range(count):
        maximum = max_abs(maximum, load(inputs, table[2 * i + 1]))
    # Squaring raw values could overflow or underflow. The lower bound keeps `prescale` finite.
    all_zero = is_zero(maximum)
    prescale = splat(state, 1.0) / max_abs(maximum, splat(state, 1e-37))
    for i in range(count):
        value = load(inputs, table[2 * i + 1]) * prescale
        total += value * value
    factor = (splat(state, 1.0) - all_zero) / sqrt(total + all_zero)
    for i in range(count):
        store(state, table[2 * i], load(inputs, table[2 * i + 1]) * prescale * factor)
    store(state, 0, load(state, 0) + all_zero)
    store(scale, 0, prescale * factor)


@kernel
def normalize_grad(
    bra: Pointer, input_grads: Pointer, table: Table, count: int, scale: Pointer, ket: Pointer
) -> None:
    overlap = splat(ket, 0.0)
    for i in range(count):
        overlap += load(bra, table[2 * i]) * load(ket, table[2 * i])
    for i in range(count):
        offset, source = table[2 * i], table[2 * i + 1]
        tangent = load(bra, offset) - overlap * load(ket, offset)
        store(input_grads, source, load(input_grads, source) + tangent * load(scale, 0))
