"""Builds the real matrices of dense gates by the Cayley transform, and differentiates it.

See `qloom.circuits.dense_gates`. LAPACK is much slower than these kernels at these matrix sizes.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from qloom._utils.typing import Floats
from qloom.engine.backends.cpu import simd
from qloom.engine.backends.cpu.jit import compile_cached
from qloom.engine.backends.cpu.kernels import Kernel, Pointer, kernel
from qloom.engine.backends.cpu.simd import disable_unroll, get_pointer, load, store
from qloom.engine.codegen.parameter_layout import DenseGateBatch


def fill_matrices(batch: DenseGateBatch, parameters: Floats, scratch: Floats) -> None:
    """Write the matrices of `batch` into `parameters`, which starts with the weights."""
    _compile_kernels()[0](parameters, *batch[:3], batch.get_matrices(parameters), scratch)


def backpropagate(batch: DenseGateBatch, parameters: Floats, grads: Floats, temp: Floats) -> None:
    """Add the gradients of the matrices to those of the weights. Overwrites the matrices."""
    # With R = U + I = 2 (I - A/2)^-1, dU = R dA R / 4.
    adjoint, matrix_grads = batch.get_matrices(parameters).mT, batch.get_matrices(grads)
    np.einsum("mii->mi", adjoint)[...] += 1
    product = np.matmul(adjoint, matrix_grads, out=batch.get_matrices(temp))
    np.matmul(product, adjoint, out=matrix_grads)
    _compile_kernels()[1](matrix_grads, *batch[:2], batch.signs / 4, grads)


@cache
def _compile_kernels() -> tuple[Kernel, Kernel]:
    vector, matrices = numba.float64[::1], numba.float64[:, :, ::1]
    layout = (numba.intp[:, ::1], numba.intp[:, ::1], numba.float64[:, ::1])
    transform = compile_cached(_transform, numba.none(vector, *layout, matrices, vector))
    return transform, compile_cached(_scatter_grads, numba.none(matrices, *layout, vector))


@kernel
def _invert(matrix: Pointer, size: int, pivots: Pointer) -> None:
    """Invert in place by Gauss-Jordan. A positive definite symmetric part needs no pivoting."""
    lanes = simd.count_lanes(matrix)
    n_vectorized = size // lanes * lanes
    for k in range(size):
        scale = 1 / matrix[k * size + k]
        for j in range(size):
            pivots[j] = matrix[k * size + j] * scale
        # With the 1 added, the update of the other columns leaves -factor * scale in this one.
        pivots[k] = 1 + scale
        for i in range(size):
            row = simd.advance(matrix, i * size)
            factor = row[k]
            for j in range(0, n_vectorized, lanes):
                disable_unroll()
                store(row, j, load(row, j) - load(pivots, j) * factor)
            for j in range(n_vectorized, size):
                disable_unroll()
                row[j] -= pivots[j] * factor
        pivots[k] = scale
        for j in range(size):
            matrix[k * size + j] = pivots[j]


def _transform(weights: Any, indices: Any, sources: Any, signs: Any, out: Any, temp: Any) -> None:
    size = len(signs)
    for m in range(len(out)):
        matrix = out[m]
        for i in range(size):
            for j in range(size):
                matrix[i, j] = -0.25 * signs[i, j] * weights[indices[m, sources[i, j]]]
            matrix[i, i] += 0.5
        _invert(get_pointer(matrix), size, get_pointer(temp))
        for i in range(size):
            matrix[i, i] -= 1


def _scatter_grads(grads: Any, indices: Any, sources: Any, signs: Any, weight_grads: Any) -> None:
    """Add the gradient in each entry of each generator to the weight that the entry came from."""
    for m in range(len(grads)):
        for i in range(len(signs)):
            for j in range(len(signs)):
                weight_grads[indices[m, sources[i, j]]] += signs[i, j] * grads[m, i, j]
