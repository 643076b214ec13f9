"""Selects the framework of a tensor. A framework is imported only when its tensors appear."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from pennylane.exceptions import DeviceError
from pennylane.math import asarray

from qloom._utils.typing import Array
from qloom.pennylane.interfaces.base import Differentiable

# The module of this package for each top-level package that defines a tensor class.
_MODULES = {
    "torch": "torch",
    "jax": "jax",
    "jaxlib": "jax",
    "autograd": "autograd",
    "pennylane": "autograd",
}


def evaluate_plan(plan: Differentiable, params: Sequence[Any], like: str | None) -> Sequence[Any]:
    """Return the plan's outputs as differentiable tensors of the parameters' framework.

    If all parameters are NumPy values, the outputs are converted to the framework named `like`.
    """
    interfaces = {_find_interface(kind) for kind in set(map(type, params))} - {None}
    if len(interfaces) > 1:
        # PennyLane's own arrays often hold the constants of a PyTorch or JAX circuit.
        interfaces.discard(_import_interface("autograd"))
    if len(interfaces) > 1:
        raise DeviceError("The circuit's parameters mix PyTorch and JAX tensors.")
    if not interfaces:
        outputs = plan.bind_params([np.asarray(param) for param in params]).compute_outputs()
        is_numpy = like in (None, "numpy")
        return [output[()] if is_numpy else asarray(output, like=like) for output in outputs]
    tensors: Sequence[Any] = interfaces.pop().evaluate_plan(plan, params)
    return tensors


def is_traced(value: Any) -> bool:
    """Return True if a framework is differentiating or compiling `value`."""
    kind: type = type(value)
    interface = _find_interface(kind)
    return bool(interface and interface.is_traced(value))


def to_numpy(value: Any) -> Array:
    """Return the value of a tensor that is not traced."""
    return np.asarray(value.numpy(force=True) if hasattr(value, "resolve_conj") else value)


@cache
def _find_interface(kind: type) -> Any:
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    if "tensorflow" in packages:
        raise DeviceError("TensorFlow tensors are not supported by qloom.qubit.")
    return next((_import_interface(_MODULES[name]) for name in packages if name in _MODULES), None)


def _import_interface(name: str) -> Any:
    return import_module(f"{__package__}.{name}")
