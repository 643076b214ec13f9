"""Neural network layers for inference."""

from dataclasses import dataclass

import numpy as np

from qloom._utils.typing import Array
from qloom.models.preprocessing.transforms import Transform, flatten_samples
from qloom.nn.networks.activations import ACTIVATIONS
from qloom.nn.networks.products import convolve


@dataclass(frozen=True, eq=False)
class DenseLayer(Transform, kind="dense"):
    """activation(x @ weight + bias) on flattened samples."""

    weight: Array
    bias: Array
    activation: str = "none"

    def __call__(self, batch: Array) -> Array:
        return ACTIVATIONS[self.activation].apply(flatten_samples(batch) @ self.weight + self.bias)


@dataclass(frozen=True, eq=False)
class ConvolutionLayer(Transform, kind="convolution"):
    """A convolution padded with zeros by half its kernel. `weight` is (k, k, in, out)."""

    weight: Array
    bias: Array
    activation: str
    stride: int

    def __call__(self, batch: Array) -> Array:
        features = convolve(batch, self.weight, self.stride)
        # NumPy broadcasts slowly along a short axis, so the bias is repeated for a whole image.
        features += np.tile(self.bias, (*features.shape[1:3], 1))
        return ACTIVATIONS[self.activation].apply(features)
