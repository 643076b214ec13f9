"""Builds the real matrices of dense gates; see `qloom.circuits.dense_gates`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from qloom.circuits.dense_gates import apply_cayley_transform
from qloom.engine.backends.torch.autograd import check_first_order
from qloom.engine.backends.torch.states import DeviceConstantCache
from qloom.engine.backends.triton import kernels
from qloom.engine.codegen.parameter_layout import DenseGateBatch


def build_dense_entries(
    batch: DenseGateBatch, weights: Tensor, constants: DeviceConstantCache
) -> Tensor:
    """Return the entries of the matrices of `batch`, as one row."""
    key, size = batch.span.start, len(batch.signs)
    indices = constants.get(("indices", key), lambda: batch.weight_indices[:, None, batch.sources])
    parts = weights[indices] * constants.get(("signs", key), lambda: batch.signs)
    identity = constants.get(("identity", size), lambda: np.eye(size))
    matrices: Tensor = apply_cayley_transform(parts, identity, _Inverse.apply)
    return matrices.reshape(1, -1)


class _Inverse(torch.autograd.Function):
    """`torch.linalg.inv` may call a library that a CUDA graph cannot capture."""

    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> Tensor:
        inverses = matrices.new_empty(matrices.shape)
        launch = kernels.invert[len(matrices),]
        launch(matrices.contiguous(), inverses, SIZE=matrices.shape[1], **kernels.LAUNCH_OPTIONS)
        ctx.save_for_backward(inverses)
        return inverses

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Tensor:
        check_first_order()
        adjoint: Tensor = ctx.saved_tensors[0].mT
        return -adjoint @ cotangent @ adjoint
