"""State tensors: a batch axis, then an axis of size two for each qubit, in any order."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from qloom._utils.typing import Array
from qloom.engine.planning.blocks import Block

# The qubit on each axis of a state, or None for an axis that is not a qubit.
type Axes = Sequence[int | None]


class DeviceConstantCache:
    """Arrays that are copied to the device once."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._dtypes = {"f": dtype, "c": dtype.to_complex(), "i": torch.int64}
        self._device = device
        self._tensors: dict[Hashable, Tensor] = {}

    def get(self, key: Hashable, create: Callable[[], Array]) -> Tensor:
        if key not in self._tensors:
            array = create()
            # The tensor outlives any inference mode or `torch.func` transform of this call.
            with torch.inference_mode(False), torch._C._DisableFuncTorch():
                dtype = self._dtypes[array.dtype.kind]
                self._tensors[key] = torch.tensor(array, dtype=dtype, device=self._device)
        return self._tensors[key]


def apply_block(
    state: Tensor, axes: Axes, block: Block, matrix: Tensor | None, constants: DeviceConstantCache
) -> tuple[Tensor, Axes]:
    """Return the new state and its axes. The block's qubits stay last, which saves a copy."""
    moved = block.all_qubits[::-1]
    last = range(len(axes) - len(moved), len(axes))
    state = state.movedim([axes.index(qubit) for qubit in moved], [*last])
    shape, size = state.shape, 1 << len(block.qubits)
    flat = state.reshape(shape[0], -1, 1 << len(moved))
    if block.monomial:
        flat = flat[..., constants.get(("moves", block), block.permutation.argsort)]
    if matrix is not None:
        flat = flat.to(torch.promote_types(flat.dtype, matrix.dtype))
        start = block.control_state * size
        active, transposed = flat[..., start : start + size], matrix.to(flat.dtype).mT
        if block.monomial:
            active = active * transposed
        else:
            active = active @ (transposed[0] if len(transposed) == 1 else transposed)
        pieces = [flat[..., :start], active, flat[..., start + size :]]
        flat = torch.cat(pieces, dim=-1) if block.controls else active
    return flat.reshape(shape), [*(axis for axis in axes if axis not in moved), *moved]


def load_amplitudes(inputs: Tensor, sources: Tensor) -> Tensor:
    """Return normalized amplitudes. A source of -1 is padding, and a zero row gives |0...0>."""
    values = torch.nn.functional.pad(inputs, (0, 1))[:, sources]
    maximum = values.detach().abs().amax(dim=1, keepdim=True)
    all_zero = maximum == 0
    ground = torch.arange(len(sources), device=inputs.device) == 0
    values = torch.where(all_zero, ground, values / torch.where(all_zero, 1, maximum))
    return values / values.square().sum(dim=1, keepdim=True).sqrt()
