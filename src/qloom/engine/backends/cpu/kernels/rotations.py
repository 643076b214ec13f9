"""Kernels that compute angles from inputs and weights, and rotation matrices from angles."""

import math
from typing import Any

import numba

from qloom.engine.backends.cpu import simd
from qloom.engine.backends.cpu.kernels import Pointer, kernel
from qloom.engine.backends.cpu.simd import count_lanes, floor, load, splat, store
from qloom.engine.codegen.opcodes import FunctionCode

# Cody-Waite argument reduction: a multiple below 4,096 of these parts of pi is exact in float32.
_PI_HIGH, _PI_MIDDLE = 3.140625, 9.67502593994140625e-4
_PI_LOW = math.pi - _PI_HIGH - _PI_MIDDLE + math.sin(math.pi)
_MAX_FAST_ANGLE = 1e4
_TAYLOR_TERMS = 12
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(_TAYLOR_TERMS))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(_TAYLOR_TERMS))


@kernel
def store_cos_sin(trig: Pointer, angle: Any) -> None:
    """Store the cosine of the vector `angle` at `trig`, and its sine in the next vector."""
    lanes = count_lanes(trig)
    if not simd.sum_lanes(angle * angle) < _MAX_FAST_ANGLE**2:
        store(trig, 0, angle)
        for lane in range(lanes):
            trig[lanes + lane], trig[lane] = math.sin(trig[lane]), math.cos(trig[lane])
        return
    multiple = floor(angle * (1 / math.pi) + 0.5)
    remainder = angle - multiple * _PI_HIGH - multiple * _PI_MIDDLE - multiple * _PI_LOW
    sign = (floor(multiple * 0.5) * 2.0 - multiple) * 2.0 + 1.0
    square = remainder * remainder
    degree = 6 if lanes == simd.VECTOR_BYTES // 4 else _TAYLOR_TERMS - 1
    cosine, sine = splat(trig, _COSINE[degree]), splat(trig, _SINE[degree])
    for k in range(degree - 1, -1, -1):
        cosine, sine = cosine * square + _COSINE[k], sine * square + _SINE[k]
    store(trig, 0, cosine * sign)
    store(trig, lanes, sine * (remainder * sign))


@kernel
def evaluate_cos_sin(trig: Pointer, angles: Pointer, count: int) -> None:
    lanes = count_lanes(trig)
    for i in range(count):
        store_cos_sin(simd.advance(trig, 2 * i * lanes), load(angles, i * lanes))


@kernel
def build_rotation(out: Pointer, angle: Pointer, terms: Pointer, count: int, trig: Pointer) -> None:
    """Write A + B cos + C sin. `terms` holds `count` scalars of A, B and C each, then the scale."""
    lanes = count_lanes(out)
    store_cos_sin(trig, load(angle, 0) * terms[3 * count])
    cosine, sine = load(trig, 0), load(trig, lanes)
    for i in range(count):
        store(out, i * lanes, cosine * terms[count + i] + terms[i] + sine * terms[2 * count + i])


@kernel
def build_rotation_grad(
    matrix_grad: Pointer, angle_grad: Pointer, terms: Pointer, count: int, trig: Pointer
) -> None:
    lanes = count_lanes(trig)
    cosine_grad = sine_grad = splat(trig, 0.0)
    for i in range(count):
        grad = load(matrix_grad, i * lanes)
        cosine_grad += grad * terms[count + i]
        sine_grad += grad * terms[2 * count + i]
    derivative = sine_grad * load(trig, 0) - cosine_grad * load(trig, lanes)
    store(angle_grad, 0, load(angle_grad, 0) + derivative * terms[3 * count])


@kernel
def multiply_add(out: Pointer, a: Pointer, b: Pointer, addend: Pointer) -> None:
    store(out, 0, load(a, 0) * load(b, 0) + load(addend, 0))


@kernel
def evaluate_function(out: Pointer, first: Pointer, second: Pointer, code: int) -> None:
    """Write three vectors: the function's value and its partial derivative in each argument."""
    lanes = count_lanes(out)
    for lane in range(lanes):
        x, y = numba.float64(first[lane]), numba.float64(second[lane])
        second_partial = 0.0
        if code == FunctionCode.pow:
            value, derivative = x**y, y * x ** (y - 1) if y else 0.0
            second_partial = value * math.log(x) if value else 0.0
        elif code == FunctionCode.sin:
            value, derivative = math.sin(x), math.cos(x)
        elif code == FunctionCode.cos:
            value, derivative = math.cos(x), -math.sin(x)
        elif code == FunctionCode.tan:
            value, derivative = math.tan(x), 1 / math.cos(x) ** 2
        elif code == FunctionCode.asin:
            value, derivative = math.asin(x), 1 / math.sqrt(1 - x * x)
        elif code == FunctionCode.acos:
            value, derivative = math.acos(x), -1 / math.sqrt(1 - x * x)
        elif code == FunctionCode.atan:
            value, derivative = math.atan(x), 1 / (1 + x * x)
        elif code == FunctionCode.exp:
            value = derivative = math.exp(x)
        elif code == FunctionCode.log:
            value, derivative = math.log(x), 1 / x
        else:
            sign = 1.0 * (x > 0) - (x < 0) + 0 * x
            value, derivative = (abs(x), sign) if code == FunctionCode.abs else (sign, 0.0)
        out[lane], out[lanes + lane], out[2 * lanes + lane] = value, derivative, second_partial
