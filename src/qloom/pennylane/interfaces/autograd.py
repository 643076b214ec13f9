"""A plan as an Autograd primitive."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from autograd.extend import Box, defvjp_argnums, primitive
from pennylane.exceptions import DeviceError
from pennylane.numpy import tensor

from qloom.pennylane.interfaces.base import HIGHER_ORDER_MESSAGE, Differentiable


def evaluate_plan(plan: Differentiable, params: Sequence[Any]) -> Any:
    """Return the plan's outputs as PennyLane tensors, or as boxes during differentiation."""
    outputs = _primitive(plan, *params)
    if is_traced(outputs):
        return list(outputs)
    requires_grad = any(getattr(param, "requires_grad", False) for param in params)
    return [tensor(output, requires_grad=requires_grad) for output in outputs]


def is_traced(value: Any) -> bool:
    """Return True if Autograd is differentiating `value`."""
    return isinstance(value, Box)


def _compute_outputs(plan: Differentiable, *params: Any) -> tuple[Any, ...]:
    return tuple(plan.bind_params([*map(np.asarray, params)]).compute_outputs())


def _make_vjp(argnums: Sequence[int], outputs: Any, arguments: Any, keywords: Any) -> Any:
    plan, *params = arguments

    def compute_vjp(cotangents: Any) -> list[Any]:
        if any(map(is_traced, [*params, cotangents, *cotangents])):
            raise DeviceError(HIGHER_ORDER_MESSAGE)
        evaluation = plan.bind_params([*map(np.asarray, params)])
        requires_grad = [index + 1 in argnums for index in range(len(params))]
        # Autograd's complex gradients are the conjugates of the engine's.
        grads = evaluation.compute_vjp([np.conj(np.asarray(c)) for c in cotangents], requires_grad)
        return [grads[argnum - 1].conj() for argnum in argnums]

    return compute_vjp


_primitive = primitive(_compute_outputs)
defvjp_argnums(_primitive, _make_vjp)
