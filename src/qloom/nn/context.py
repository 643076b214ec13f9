"""PyTorch's global settings, overridden within a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def configure_torch(device: str = "cpu", *, requires_grad: bool = False) -> Iterator[None]:
    """Isolate a computation on `device` from the caller's autograd mode and autocast.

    This also selects deterministic GPU convolutions.
    """
    # `cudnn.flags` would also reset the user's precision setting, or fail on it.
    cudnn = torch.backends.cudnn
    previous_flags = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(requires_grad),
            torch.autocast(device.partition(":")[0], enabled=False),
        ):
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = previous_flags
