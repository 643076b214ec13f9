"""The layers of a network, as views of flat arrays that an optimizer and a checkpoint share."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from qloom._utils.typing import Array

NORM_EPSILON, NORM_MOMENTUM = 1e-5, 0.1


class LayerSpec(NamedTuple):
    """A dense layer, or a convolution if `kernel_size` is positive.

    Attributes:
        width: The number of output features or channels.
        activation: A key of `ACTIVATIONS`.
        batch_norm: Apply batch normalization before the activation.
        kernel_size: An odd size. The input is padded with zeros by half of it.
    """

    width: int
    activation: str = "none"
    batch_norm: bool = False
    kernel_size: int = 0
    stride: int = 1

    def get_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        sides = input_shape[:2] if self.kernel_size else ()
        return (*(math.ceil(side / self.stride) for side in sides), self.width)

    def get_fan_in(self, input_shape: Sequence[int]) -> int:
        return self.kernel_size**2 * input_shape[-1] or math.prod(input_shape)


class Layer(NamedTuple):
    """A linear map, optional batch normalization and an activation, on channels-last input.

    Attributes:
        offset: The index of the first weight in the flat parameters.
        weight: (width, fan-in). A convolution's fan-in runs over rows, columns and channels.
        affine: The gains and the biases of batch normalization, or else only the biases.
        statistics: The running means and variances, or no rows without batch normalization.
    """

    spec: LayerSpec
    input_shape: tuple[int, ...]
    offset: int
    weight: Array
    affine: Array
    weight_grad: Array
    affine_grad: Array
    statistics: Array

    def fold_batch_norm(self) -> tuple[Array, Array]:
        """Return copies of the (fan-in, width) weight and the bias that apply in inference."""
        if not self.spec.batch_norm:
            return self.weight.T.copy(), self.affine[0].copy()
        (gain, bias), (mean, variance) = self.affine, self.statistics
        scale = gain / np.sqrt(variance + NORM_EPSILON)
        return np.multiply(self.weight.T, scale, order="C"), bias - scale * mean


class LayerStack(NamedTuple):
    """Consecutive layers, and the flat float32 arrays of which they hold views."""

    layers: list[Layer]
    parameters: Array
    gradient: Array
    statistics: Array


class Network(Protocol):
    """Consecutive layers in training mode. The next call may overwrite a returned array."""

    def forward(self, inputs: Array) -> Array:
        """Return the flattened outputs, and update the running statistics."""

    def backward(self, output_grad: Array) -> Array:
        """Write the layers' gradients. Return the inputs' gradient, or an empty array for data."""


def initialize_layers(
    input_shape: Sequence[int], specs: Sequence[LayerSpec], rng: np.random.Generator
) -> LayerStack:
    """Return layers with the initial values of `torch.nn.Linear` and `torch.nn.BatchNorm1d`."""
    shapes, values, statistics = [tuple(input_shape)], [], []
    for spec in specs:
        fan_in, ones = spec.get_fan_in(shapes[-1]), np.ones(spec.width)
        shapes.append(spec.get_output_shape(shapes[-1]))
        bound = fan_in**-0.5
        values.append(rng.uniform(-bound, bound, (spec.width, fan_in)))
        if spec.batch_norm:
            values.append(np.outer([1, 0], ones))
        else:
            values.append(rng.uniform(-bound, bound, (1, spec.width)))
        statistics.append(np.outer([0, 1] if spec.batch_norm else [], ones))

    parameters, views = _concatenate(values)
    gradient, grads = _concatenate([np.zeros_like(view) for view in views])
    flat_statistics, statistics = _concatenate(statistics)
    offsets = np.cumsum([0, *(view.size for view in views)]).tolist()
    arrays = (offsets[:-1:2], views[::2], views[1::2], grads[::2], grads[1::2], statistics)
    layers = [*map(Layer, specs, shapes[:-1], *arrays, strict=True)]
    return LayerStack(layers, parameters, gradient, flat_statistics)


def _concatenate(arrays: list[Array]) -> tuple[Array, list[Array]]:
    """Return the values in one flat float32 array, and a view of it for each of `arrays`."""
    flat = np.concatenate(arrays, axis=None, dtype=np.float32)
    parts = np.split(flat, np.cumsum([array.size for array in arrays[:-1]], dtype=int))
    return flat, [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]
