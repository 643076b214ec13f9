"""Intrinsics on lines: vectors of 16 float32 values, which fill one cache line on any processor.

A line at the right edge of a matrix has a `width` below 16, and no memory past it is accessed.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from qloom.engine.backends.cpu.simd import Code, Constant, Index, Value, Vector, define_intrinsic

LINE_SIZE = 16
_LINE = Vector(types.float32, 4 * LINE_SIZE)
_INDICES = ir.VectorType(ir.IntType(32), LINE_SIZE)

_returns_line = define_intrinsic(lambda *_: _LINE)
_returns_lines = define_intrinsic(lambda *arguments: types.UniTuple(_LINE, arguments[-1]))


def _broadcast(code: Code, scalar: Value) -> Value:
    empty = ir.VectorType(scalar.type, LINE_SIZE)(ir.Undefined)
    single = code.builder.insert_element(empty, scalar, cgutils.int32_t(0))
    return code.shuffle(single, single, [0] * LINE_SIZE)


def _access(code: Code, pointers: list[Value], width: Value, lines: list[Value] | None) -> Any:
    """Store `lines` at `pointers`, or load and return them if `lines` is None."""
    builder, alignment = code.builder, cgutils.int32_t(4)
    pointers = [builder.bitcast(pointer, _LINE.llvm.as_pointer()) for pointer in pointers]
    slots = [cgutils.alloca_once(builder, _LINE.llvm) for _ in pointers]

    def call_masked(name: str, result: Any, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        name = f"llvm.masked.{name}.v{LINE_SIZE}f32.p0"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, name), arguments
        )

    # Masked accesses are slow without AVX-512, so a whole line avoids them.
    is_whole = builder.icmp_signed(">=", width, width.type(LINE_SIZE))
    with builder.if_else(is_whole, likely=True) as (whole, partial):
        with whole:
            if lines is not None:
                code.store(pointers, lines)
            for pointer, slot in zip(pointers, slots, strict=True) if lines is None else ():
                builder.store(builder.load(pointer, align=4), slot)
        with partial:
            widths = _broadcast(code, builder.trunc(width, cgutils.int32_t))
            mask = builder.icmp_signed("<", _INDICES(list(range(LINE_SIZE))), widths)
            for index, pointer in enumerate(pointers):
                if lines is not None:
                    call_masked("store", ir.VoidType(), lines[index], pointer, alignment, mask)
                    continue
                line = call_masked("load", _LINE.llvm, pointer, alignment, mask, _LINE.llvm(None))
                builder.store(line, slots[index])
    return [builder.load(slot) for slot in slots]


def _locate_rows(code: Code, first: Value, stride: Value, last: Value, count: int) -> list[Value]:
    """Return `count` pointers that are `stride` apart. Those after row `last` repeat it."""
    builder, indices = code.builder, map(last.type, range(1, count))
    rows = (builder.select(builder.icmp_signed("<", row, last), row, last) for row in indices)
    return [first, *(builder.gep(first, [builder.mul(row, stride)]) for row in rows)]


@define_intrinsic(lambda _: types.CPointer(types.float32))
def allocate_lines(code: Code, count: Constant) -> Value:
    """Return a pointer to `count` uninitialized lines on the stack."""
    lines = cgutils.alloca_once(code.builder, _LINE.llvm, size=count)
    return code.builder.bitcast(lines, ir.FloatType().as_pointer())


@_returns_line
def load_line(code: Code, pointer: Value, offset: Index, width: Index) -> Value:
    """Load `width` values. The other lanes are 0."""
    return _access(code, [code.builder.gep(pointer, [offset])], width, None)[0]


@define_intrinsic()
def store_line(code: Code, pointer: Value, offset: Index, width: Index, line: Value) -> None:
    _access(code, [code.builder.gep(pointer, [offset])], width, [line])


@_returns_lines
def load_rows(
    code: Code, pointer: Value, stride: Index, last: Index, width: Index, count: Constant
) -> Value:
    return _access(code, _locate_rows(code, pointer, stride, last, count), width, None)


@define_intrinsic()
def store_rows(
    code: Code, pointer: Value, stride: Index, last: Index, width: Index, lines: Value
) -> None:
    _access(code, _locate_rows(code, pointer, stride, last, len(lines)), width, lines)


@_returns_lines
def splat_rows(code: Code, pointer: Value, stride: Index, last: Index, count: Constant) -> Value:
    """Return a line for each of `count` scalars that are `stride` apart."""
    pointers = _locate_rows(code, pointer, stride, last, count)
    return [_broadcast(code, code.builder.load(pointer)) for pointer in pointers]


@_returns_line
def zero_unless_above(code: Code, line: Value, tested: Value, threshold: Value) -> Value:
    """Zero the lanes where `tested` <= `threshold`, which is false if either is NaN."""
    is_below = code.builder.fcmp_ordered("<=", tested, threshold)
    return code.builder.select(is_below, line.type(None), line)
