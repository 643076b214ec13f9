"""Trains layers with PyTorch, on a GPU. Importing this module loads PyTorch."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qloom._utils.typing import Array
from qloom.nn.context import configure_torch
from qloom.nn.networks.layers import NORM_EPSILON, NORM_MOMENTUM, Layer, LayerSpec

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda values: values,
    "relu": torch.relu_,
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "angle": lambda values: math.pi * torch.sigmoid(values),
}


class TorchNetwork:
    """A `Network` on `device`. The layers' arrays stay on the host, where the optimizer runs."""

    def __init__(self, layers: Sequence[Layer], device: str, *, input_grad: bool) -> None:
        self._layers, self._device, self._input_grad = layers, device, input_grad
        self._outputs, self._sources = torch.empty(0), list[Tensor]()

    def forward(self, inputs: Array) -> Array:
        layers = self._layers
        with configure_torch(device=self._device, requires_grad=True):
            parameters = [array for layer in layers for array in (layer.weight, layer.affine)]
            values, *tensors = self._upload([inputs.reshape(len(inputs), -1), *parameters])
            statistics = self._upload([layer.statistics for layer in layers])
            self._sources = [*tensors, values] if self._input_grad else tensors
            for tensor in self._sources:
                tensor.requires_grad_()
            values = values.view(len(inputs), *layers[0].input_shape)
            for layer, *state in zip(layers, tensors[::2], tensors[1::2], statistics, strict=True):
                values = _apply_layer(layer.spec, values, *state)
            self._outputs = values.flatten(1)
            *updated, outputs = _download([*statistics, self._outputs])
        for layer, array in zip(layers, updated, strict=True):
            layer.statistics[:] = array
        return outputs

    def backward(self, output_grad: Array) -> Array:
        with configure_torch(device=self._device, requires_grad=True):
            cotangents = self._upload([output_grad])
            grads = iter(_download(torch.autograd.grad(self._outputs, self._sources, cotangents)))
        for layer in self._layers:
            layer.weight_grad[:], layer.affine_grad[:] = next(grads), next(grads)
        return next(grads, np.empty(0, np.float32))

    def _upload(self, arrays: Sequence[Array]) -> list[Tensor]:
        """Copy `arrays` to the device in one transfer."""
        flat = torch.from_numpy(np.concatenate(arrays, axis=None, dtype=np.float32))
        parts = flat.to(self._device).split([array.size for array in arrays])
        return [part.view(array.shape).detach() for part, array in zip(parts, arrays, strict=True)]


def _download(tensors: Sequence[Tensor]) -> list[Array]:
    """Copy `tensors` to the host in one transfer."""
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors]).cpu()
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape).numpy() for part, tensor in zip(parts, tensors, strict=True)]


def _apply_layer(
    spec: LayerSpec, values: Tensor, weight: Tensor, affine: Tensor, statistics: Tensor
) -> Tensor:
    bias = None if spec.batch_norm else affine[0]
    if size := spec.kernel_size:
        kernel = weight.view(spec.width, size, size, -1).permute(0, 3, 1, 2)
        values = functional.conv2d(values.permute(0, 3, 1, 2), kernel, bias, spec.stride, size // 2)
    else:
        values = functional.linear(values.flatten(1), weight, bias)
    if spec.batch_norm:
        # A single sample has no batch statistics, so it uses the running ones.
        state = (statistics[0], statistics[1], affine[0], affine[1])
        values = functional.batch_norm(values, *state, len(values) > 1, NORM_MOMENTUM, NORM_EPSILON)
    values = _ACTIVATIONS[spec.activation](values)
    return values.permute(0, 2, 3, 1) if size else values
