"""Kernels for a sequence of RX, RY and RZ gates on one qubit, multiplied out as a unit quaternion.

The quaternion (w, x, y, z) is the matrix wI - i(xX + yY + zZ). Its four vectors stay in registers,
where the 16 of the real matrix would not. Rotation k is exp(-i t P), where `axes[k]` selects the
Pauli matrix P and `trig` holds cos t and sin t. Each row of `table` has the offsets of the real
parts of two amplitudes, then those of their imaginary parts.
"""

from typing import Any

from qloom.engine.backends.cpu import simd
from qloom.engine.backends.cpu.kernels import Pointer, Table, inlined, kernel
from qloom.engine.backends.cpu.simd import advance, count_lanes, gather, load, scatter, splat


@inlined
def _multiply_out(trig: Pointer, axes: Table, count: int) -> Any:
    lanes = count_lanes(trig)
    w, x, y, z = splat(trig, 1.0), splat(trig, 0.0), splat(trig, 0.0), splat(trig, 0.0)
    for k in range(count):
        simd.disable_unroll()
        c, s = load(trig, 2 * k * lanes), load(trig, (2 * k + 1) * lanes)
        if axes[k] == 0:
            w, x, y, z = c * w - s * x, c * x + s * w, c * y - s * z, c * z + s * y
        elif axes[k] == 1:
            w, y, z, x = c * w - s * y, c * y + s * w, c * z - s * x, c * x + s * z
        else:
            w, z, x, y = c * w - s * z, c * z + s * w, c * x - s * y, c * y + s * x
    return w, x, y, z


@kernel
def apply_rotations(
    ket: Pointer, table: Table, n_groups: int, trig: Pointer, axes: Table, count: int
) -> None:
    w, x, y, z = _multiply_out(trig, axes, count)
    for group in range(n_groups):
        simd.disable_unroll()
        offsets = advance(table, 4 * group)
        r0, r1, i0, i1 = gather(ket, offsets, 4)
        reals = w * r0 + z * i0 - y * r1 + x * i1, y * r0 + x * i0 + w * r1 - z * i1
        imaginaries = w * i0 - z * r0 - y * i1 - x * r1, y * i0 - x * r0 + w * i1 + z * r1
        scatter(ket, offsets, reals + imaginaries)


@inlined
def _store_inverse(state: Pointer, offsets: Table, quaternion: Any, amplitudes: Any) -> None:
    (w, x, y, z), (r0, r1, i0, i1) = quaternion, amplitudes
    simd.store(state, offsets[0], w * r0 - z * i0 + y * r1 - x * i1)
    simd.store(state, offsets[1], w * r1 + z * i1 - y * r0 - x * i0)
    simd.store(state, offsets[2], w * i0 + z * r0 + y * i1 + x * r1)
    simd.store(state, offsets[3], w * i1 - z * r1 - y * i0 + x * r0)


@kernel
def apply_rotations_adjoint(
    ket: Pointer,
    table: Table,
    n_groups: int,
    trig: Pointer,
    axes: Table,
    count: int,
    bra: Pointer,
    grads: Pointer,
) -> None:
    """Invert the rotations on the ket and the bra in one pass, and add the gradient in each t."""
    lanes, quaternion = count_lanes(ket), _multiply_out(trig, axes, count)
    # Each is bra . (-iP ket): the gradient in the t of a rotation about P at this point.
    x = y = z = splat(ket, 0.0)
    for group in range(n_groups):
        simd.disable_unroll()
        offsets = advance(table, 4 * group)
        r0, r1, i0, i1 = kets = gather(ket, offsets, 4)
        a0, a1, b0, b1 = bras = gather(bra, offsets, 4)
        x = x + a0 * i1 - b0 * r1 + a1 * i0 - b1 * r0
        y = y - a0 * r1 - b0 * i1 + a1 * r0 + b1 * i0
        z = z + a0 * i0 - b0 * r0 - a1 * i1 + b1 * r1
        _store_inverse(ket, offsets, quaternion, kets)
        _store_inverse(bra, offsets, quaternion, bras)
    # Moving back past a rotation turns (x, y, z) by -2t about its axis.
    for k in range(count - 1, -1, -1):
        simd.disable_unroll()
        cosine, sine = load(trig, 2 * k * lanes), load(trig, (2 * k + 1) * lanes)
        c, s = cosine * cosine - sine * sine, cosine * sine * 2.0
        if axes[k] == 0:
            grad, y, z = x, c * y + s * z, c * z - s * y
        elif axes[k] == 1:
            grad, z, x = y, c * z + s * x, c * x - s * z
        else:
            grad, x, y = z, c * x + s * y, c * y - s * x
        simd.store(grads, k * lanes, load(grads, k * lanes) + grad)
