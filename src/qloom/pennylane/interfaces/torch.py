"""A plan as a PyTorch autograd function."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pennylane.exceptions import DeviceError
from torch.autograd import forward_ad

from qloom.pennylane.interfaces.base import HIGHER_ORDER_MESSAGE, Differentiable


def evaluate_plan(plan: Differentiable, params: Sequence[Any]) -> Any:
    """Return the plan's outputs as tensors on the parameters' device."""
    return _PlanFunction.apply(plan, *params)


def is_traced(tensor: torch.Tensor) -> bool:
    """Return True if reverse-mode or forward-mode differentiation is tracking `tensor`."""
    is_recorded = tensor.requires_grad and torch.is_grad_enabled()
    return is_recorded or forward_ad.unpack_dual(tensor).tangent is not None


class _PlanFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Differentiable, *params: Any) -> tuple[torch.Tensor, ...]:
        ctx.devices = [p.device if isinstance(p, torch.Tensor) else None for p in params]
        arrays = [
            np.asarray(param) if device is None else param.numpy(force=True)
            for param, device in zip(params, ctx.devices, strict=True)
        ]
        ctx.evaluation = plan.bind_params(arrays)
        device = max(filter(None, set(ctx.devices)), key=lambda device: device.type != "cpu")
        return tuple([_to_tensor(output, device) for output in ctx.evaluation.compute_outputs()])

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise DeviceError(HIGHER_ORDER_MESSAGE)
        arrays = [cotangent.numpy(force=True) for cotangent in cotangents]
        grads = ctx.evaluation.compute_vjp(arrays, ctx.needs_input_grad[1:])
        return None, *[
            None if grad is None else _to_tensor(grad, device)
            for grad, device in zip(grads, ctx.devices, strict=True)
        ]


def _to_tensor(array: Any, device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.to(device)
