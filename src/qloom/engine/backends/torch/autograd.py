"""Guard against double backward in custom autograd functions."""

import torch


def check_first_order() -> None:
    """Raise in a backward pass that builds a graph. `once_differentiable` would give zeros."""
    if torch.is_grad_enabled():
        raise RuntimeError("The Triton kernels have no second derivatives; use `Simulation`.")
