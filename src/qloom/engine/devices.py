"""The devices that programs run on."""

import re

lazy import torch

from qloom.errors import InputError, InvalidParameterError, ParameterRef

# The PyTorch backend on CPU tensors, so that it can be tested on any machine.
TORCH_CPU = "torch-cpu"
# The same with the Triton kernels, which then need TRITON_INTERPRET=1.
TRITON_CPU = "triton-cpu"


def check_device(device: str) -> str:
    """Return the name of `device`, or raise `InputError` if it is unknown or unavailable."""
    name = str(device)
    if name in ("cpu", TORCH_CPU, TRITON_CPU):
        return name
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InvalidParameterError("device", "'cpu', 'cuda' or 'cuda:N'", name)
    count = torch.cuda.device_count()
    if int(match[1] or 0) >= count:
        reason = f"finds {count} GPU(s)" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"Device {name!r} is not available: PyTorch {torch.__version__} {reason}. Use ",
            ParameterRef("device", "cpu"),
            ", or a machine with an NVIDIA GPU and a CUDA build of PyTorch.",
        )
    return name
