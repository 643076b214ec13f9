"""The kernels of the vector machine. They take pointers and counts, and never allocate.

All arithmetic is real: a complex state has one more wire, which selects the real or the imaginary
part. The annotations of an opcode's kernel tell the interpreter how to decode its operands.
docs/engine.md derives the backward kernels.
"""

from collections.abc import Callable
from typing import Any

import numba

from qloom.engine.backends.cpu.kernels.compiler import LinkOnlyCompiler
from qloom.engine.backends.cpu.simd import HAS_AVX512

type Kernel = Callable[..., Any]
# A pointer into the workspace.
type Pointer = Any
# A pointer to uint32 offsets, which count scalars unless the kernel says otherwise.
type Table = Any
# The iteration of the enclosing `Opcode.REPEAT` loop. It takes no operand.
type LoopIndex = int

# Half of the vector registers, of which there are 32 with AVX-512 and otherwise 16.
N_ACCUMULATORS = 16 if HAS_AVX512 else 8

_OPTIONS = {"error_model": "numpy", "pipeline_class": LinkOnlyCompiler, "_nrt": False}
_OPTIONS |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# Compiles a function for use by other kernels only: Python cannot call it.
kernel: Callable[[Kernel], Kernel] = numba.njit(forceinline=False, **_OPTIONS)
# The same, for a kernel with one caller, or whose call would cost as much as its body.
inlined: Callable[[Kernel], Kernel] = numba.njit(forceinline=True, **_OPTIONS)
