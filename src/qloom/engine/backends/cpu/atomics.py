"""Intrinsics for threads that share memory without the GIL: addresses and atomic counters."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from qloom.engine.backends.cpu.simd import CPU_FEATURES, Code, Index, Value, define_intrinsic

_HAS_PAUSE = "+sse2" in CPU_FEATURES
# The iterations of a spin-wait loop in about 0.25 ms.
SPIN_COUNT = 15_000 if _HAS_PAUSE else 500_000

# Fields of a record. Python passes an array, and a kernel reads a pointer to its first element.
type Float32Pointer = Any
type Int64Pointer = Any
_FIELD_TYPES = {
    int: types.int64,
    float: types.float64,
    Float32Pointer: types.CPointer(types.float32),
    Int64Pointer: types.CPointer(types.int64),
}


@define_intrinsic(lambda pointer: types.intp)
def get_address(code: Code, pointer: Value) -> Value:
    return code.builder.ptrtoint(pointer, cgutils.intp_t)


def _get_pointer_type(_: Any, element: Any) -> Any:
    if not isinstance(element, types.NamedTupleClass):
        return types.CPointer(element.dtype)
    record = element.instance_class
    fields = [_FIELD_TYPES[annotation] for annotation in record.__annotations__.values()]
    return types.CPointer(types.BaseTuple.from_types(fields, record))


@define_intrinsic(_get_pointer_type)
def make_pointer(code: Code, address: Index, element: Value) -> Value:
    """Return a pointer to `element`, a scalar type or a `NamedTuple` of 8-byte fields."""
    return code.builder.inttoptr(address, code.context.get_value_type(code.signature.return_type))


@define_intrinsic()
def call_function(code: Code, address: Index, first: Index, second: Index) -> None:
    """Call the C function at `address`, which takes two integers."""
    # numba's wrapper of a function without a result returns a null pointer.
    signature = ir.FunctionType(cgutils.voidptr_t, [cgutils.intp_t] * 2)
    code.builder.call(code.builder.inttoptr(address, signature.as_pointer()), [first, second])


@define_intrinsic(lambda counter: types.int64)
def atomic_load(code: Code, counter: Value) -> Value:
    return code.builder.load_atomic(counter, "acquire", 8)


@define_intrinsic(lambda *_: types.int64)
def atomic_add(code: Code, counter: Value, amount: Index) -> Value:
    """Add, publish this thread's earlier writes, and return the counter's previous value."""
    return code.builder.atomic_rmw("add", counter, amount, "acq_rel")


@define_intrinsic(lambda *_: types.boolean)
def compare_and_swap(code: Code, counter: Value, expected: Index, value: Index) -> Value:
    """Store `value` if the counter equals `expected`, and return whether it did."""
    result = code.builder.cmpxchg(counter, expected, value, "acq_rel", "acquire")
    return code.builder.extract_value(result, 1)


@define_intrinsic()
def pause(code: Code) -> None:
    """Tell the processor that this is a spin-wait loop."""
    if _HAS_PAUSE:
        module, signature = code.builder.module, ir.FunctionType(ir.VoidType(), [])
        function = cgutils.get_or_insert_function(module, signature, "llvm.x86.sse2.pause")
        code.builder.call(function, [])
