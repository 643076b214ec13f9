"""An explicit SIMD vector type for numba, and register tiles (tuples) of it.

LLVM maps the type onto AVX-512, AVX2 or NEON. Pointer offsets count scalars.
"""

import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

CPU_FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else get_host_cpu_features()
HAS_AVX512 = "+avx512f" in CPU_FEATURES
VECTOR_BYTES = 64 if HAS_AVX512 else 32

# An LLVM value, or a list of them for a tuple.
type Value = Any
# An argument that must be a compile-time integer, and is passed as a Python `int`.
type Constant = int
# An argument that is cast to `intp`.
type Index = Any
type _Decorator = Callable[[Callable[..., Value]], Callable[..., Any]]

_INT32 = ir.IntType(32)


def allocate_aligned(size: int, dtype: Any) -> np.ndarray:
    """Return a zeroed array of 4- or 8-byte elements that starts on a cache line."""
    padded = np.zeros(size + 16, dtype)
    return padded[-padded.ctypes.data % 64 // padded.itemsize :][:size]


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, n_bytes: int = VECTOR_BYTES) -> None:
        self.dtype, self.lanes = dtype, n_bytes * 8 // dtype.bitwidth
        element = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.llvm = ir.VectorType(element, self.lanes)
        super().__init__(f"Vector({dtype}, {self.lanes})")


register_model(Vector)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))


def _get_vector_type(argument: Any) -> Vector:
    element = argument if isinstance(argument, Vector) else argument.dtype
    return element if isinstance(element, Vector) else Vector(element)


class Code:
    """Emits LLVM instructions for a call with the numba signature `signature`."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.signature = context, builder, signature

    @property
    def vector(self) -> Vector:
        """The vector type of the first argument: a pointer, a vector or a tile."""
        return _get_vector_type(self.signature.args[0])

    def cast_to_element(self, value: Value, position: int) -> Value:
        source_type = self.signature.args[position]
        return self.context.cast(self.builder, value, source_type, self.vector.dtype)

    def load(self, pointer: Value) -> Value:
        pointer = self.builder.bitcast(pointer, self.vector.llvm.as_pointer())
        return self.builder.load(pointer, align=4)

    def store(self, pointers: list[Value], values: list[Value]) -> None:
        for pointer, value in zip(pointers, values, strict=True):
            self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), 4)

    def splat(self, scalar: Value) -> Value:
        single = self.builder.insert_element(self.vector.llvm(ir.Undefined), scalar, _INT32(0))
        return self.shuffle(single, single, [0] * self.vector.lanes)

    def shuffle(self, first: Value, second: Value, lanes: list[int]) -> Value:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(lanes))

    def call(self, name: str, *arguments: Value, result: Any = None, **options: Any) -> Value:
        signature = ir.FunctionType(result or self.vector.llvm, [a.type for a in arguments])
        name = f"llvm.{name}.v{self.vector.lanes}f{self.vector.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments, **options)

    def add_offsets(self, pointers: list[Value], table: Value, count: int) -> list[Value]:
        """Add each of the first `count` offsets in `table` to each pointer."""
        builder = self.builder
        offsets = [builder.load(builder.gep(table, [_INT32(i)])) for i in range(count)]
        offsets = [builder.zext(offset, cgutils.intp_t) for offset in offsets]
        return [builder.gep(pointer, [offset]) for pointer in pointers for offset in offsets]

    def add_strides(self, pointers: list[Value], stride: Value, count: int) -> list[Value]:
        """Add each of the first `count` multiples of `stride` to each pointer."""
        offsets = [self.builder.mul(stride, stride.type(i)) for i in range(count)]
        return [self.builder.gep(pointer, [offset]) for pointer in pointers for offset in offsets]


def define_intrinsic(get_result_type: Any = lambda *_: types.none) -> _Decorator:
    """Return a decorator that turns `emit(code, *values)` into a function that kernels can call.

    `get_result_type` takes the numba types of the arguments, and the value of each `Constant`.
    """

    def decorate(emit: Callable[..., Value]) -> Any:
        kinds = list(emit.__annotations__.values())[1:-1]

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Value:
            def unwrap(kind: Any, value_type: Any, value: Value) -> Value:
                if kind is Constant:
                    return value_type.literal_value
                is_tile = isinstance(value_type, types.UniTuple)
                return cgutils.unpack_tuple(builder, value) if is_tile else value

            arguments = map(unwrap, kinds, signature.args, values, strict=True)
            result = emit(Code(context, builder, signature), *arguments)
            if isinstance(result, list):
                return cgutils.pack_array(builder, result)
            return context.get_dummy_value() if result is None else result

        @wraps(emit)
        def resolve(_: Any, *arguments: Any) -> Any:
            pairs = list(zip(kinds, arguments, strict=True))
            result = get_result_type(*(t.literal_value if k is Constant else t for k, t in pairs))
            return result(*(types.intp if k is Index else t for k, t in pairs)), generate

        return intrinsic(prefer_literal=True)(resolve)

    return decorate


def _get_tile_type(pointer: Any, count: int) -> Any:
    return types.UniTuple(Vector(pointer.dtype), count)


_returns_first_type = define_intrinsic(lambda first, *_: first)
_returns_vector = define_intrinsic(lambda first, *_: _get_vector_type(first))
_returns_tile = define_intrinsic(lambda first, *rest: _get_tile_type(first, rest[-1]))


@define_intrinsic(lambda array: types.CPointer(array.dtype))
def get_pointer(code: Code, array: Value) -> Value:
    return code.context.make_array(code.signature.args[0])(code.context, code.builder, array).data


@_returns_first_type
def advance(code: Code, pointer: Value, offset: Index) -> Value:
    return code.builder.gep(pointer, [offset])


@define_intrinsic(lambda pointer: types.literal(Vector(pointer.dtype).lanes))
def count_lanes(code: Code, pointer: Value) -> Value:
    """Return the lane count for the element type of `pointer`, as a compile-time constant."""
    return cgutils.intp_t(code.vector.lanes)


@_returns_vector
def load(code: Code, pointer: Value, offset: Index) -> Value:
    return code.load(code.builder.gep(pointer, [offset]))


@define_intrinsic()
def store(code: Code, pointer: Value, offset: Index, vector: Value) -> None:
    code.store([code.builder.gep(pointer, [offset])], [vector])


@_returns_vector
def splat(code: Code, dtype_ref: Value, number: Value) -> Value:
    """Return `number` in every lane, with the element type of the pointer or vector `dtype_ref`."""
    return code.splat(code.cast_to_element(number, 1))


@_returns_vector
def floor(code: Code, vector: Value) -> Value:
    return code.call("floor", vector)


@_returns_vector
def sqrt(code: Code, vector: Value) -> Value:
    return code.call("sqrt", vector)


@_returns_vector
def max_abs(code: Code, maximum: Value, vector: Value) -> Value:
    """Return max(maximum, abs(vector))."""
    magnitude = code.call("fabs", vector)
    is_larger = code.builder.fcmp_ordered(">", magnitude, maximum)
    return code.builder.select(is_larger, magnitude, maximum)


@_returns_vector
def is_zero(code: Code, vector: Value) -> Value:
    """Return 1 in the lanes that hold 0, and 0 in the others."""
    mask = code.builder.fcmp_ordered("==", vector, vector.type(None))
    return code.builder.uitofp(mask, vector.type)


@define_intrinsic(lambda vector: vector.dtype)
def sum_lanes(code: Code, vector: Value) -> Value:
    zero = vector.type.element(-0.0)
    return code.call("vector.reduce.fadd", zero, vector, result=zero.type, fastmath=("reassoc",))


def _lower_arithmetic(name: str, context: Any, builder: Any, signature: Any, values: Any) -> Value:
    code, (left, right) = Code(context, builder, signature), values
    if not isinstance(signature.args[1], Vector):
        right = code.splat(code.cast_to_element(right, 1))
    return getattr(builder, name)(left, right, flags=("contract",))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        type_callable(_operator)(lambda _: lambda a, b: a if isinstance(a, Vector) else None)
        lower_builtin(_operator, Vector, types.Any)(partial(_lower_arithmetic, _instruction))


@_returns_tile
def zeros(code: Code, dtype_ref: Value, count: Constant) -> Value:
    return [code.vector.llvm(None)] * count


@_returns_tile
def gather(code: Code, pointer: Value, table: Value, count: Constant) -> Value:
    """Load the vectors at the first `count` offsets in `table`."""
    return [*map(code.load, code.add_offsets([pointer], table, count))]


@define_intrinsic()
def scatter(code: Code, pointer: Value, table: Value, tile: Value) -> None:
    code.store(code.add_offsets([pointer], table, len(tile)), tile)


@define_intrinsic()
def scatter_grid(
    code: Code, pointer: Value, rows: Value, columns: Value, width: Constant, tile: Value
) -> None:
    """Store entry (i, j) of a row-major tile at offset rows[i] + columns[j]."""
    row_pointers = code.add_offsets([pointer], rows, len(tile) // width)
    code.store(code.add_offsets(row_pointers, columns, width), tile)


@define_intrinsic()
def add_grid(
    code: Code, out: Value, rows: Value, columns: Value, width: Constant, tile: Value, scale: Value
) -> None:
    """Add `scale` times the tile to the entries that `scatter_grid` would overwrite."""
    row_pointers = code.add_offsets([out], rows, len(tile) // width)
    for pointer, value in zip(code.add_offsets(row_pointers, columns, width), tile, strict=True):
        code.store([pointer], [code.call("fmuladd", value, scale, code.load(pointer))])


@define_intrinsic(lambda pointer, _, height, __, width: _get_tile_type(pointer, height * width))
def load_tile(
    code: Code, pointer: Value, row_stride: Index, height: Constant, stride: Index, width: Constant
) -> Value:
    """Load a row-major tile of vectors, whose columns are `stride` apart."""
    row_pointers = code.add_strides([pointer], row_stride, height)
    return [*map(code.load, code.add_strides(row_pointers, stride, width))]


@define_intrinsic()
def store_tile(
    code: Code, pointer: Value, row_stride: Index, stride: Index, width: Constant, tile: Value
) -> None:
    row_pointers = code.add_strides([pointer], row_stride, len(tile) // width)
    code.store(code.add_strides(row_pointers, stride, width), tile)


@_returns_tile
def splat_each(code: Code, pointer: Value, stride: Index, count: Constant) -> Value:
    """Return a vector for each of `count` scalars that are `stride` apart."""
    return [code.splat(code.builder.load(p)) for p in code.add_strides([pointer], stride, count)]


@_returns_first_type
def add_outer(code: Code, tile: Value, column: Value, row: Value) -> Value:
    """Return tile[i, j] + column[i] * row[j]."""
    pairs = [(a, b) for a in column for b in row]
    return [code.call("fmuladd", *pair, total) for pair, total in zip(pairs, tile, strict=True)]


@define_intrinsic(lambda matrix, column: column)
def multiply_tile(code: Code, matrix: Value, column: Value) -> Value:
    """Return the product of a row-major square tile and a column."""
    size = len(column)
    sums = [code.builder.fmul(entry, column[0]) for entry in matrix[::size]]
    for k in range(1, size):
        sums = [code.call("fmuladd", matrix[i * size + k], column[k], sums[i]) for i in range(size)]
    return sums


@_returns_first_type
def transpose(code: Code, rows: Value) -> Value:
    """Swap the tile index with the lane, in a tile of as many vectors as there are lanes."""
    half = len(rows) // 2
    masks = [[low + i + side for i in range(half) for side in (0, 2 * half)] for low in (0, half)]
    for _ in range(half.bit_length()):
        rows = [code.shuffle(rows[i], rows[i + half], mask) for i in range(half) for mask in masks]
    return rows


@define_intrinsic()
def disable_unroll(code: Code) -> None:
    """Prevent LLVM from unrolling the enclosing loop, which would spill the tile to memory."""
    barrier = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
    code.builder.call(barrier, [], attrs=("readnone", "nounwind"))
