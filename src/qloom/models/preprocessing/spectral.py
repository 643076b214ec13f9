"""Low-frequency cosine coefficients of an image, and data augmentation on those coefficients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from scipy.fft import dct

from qloom._utils.typing import Array
from qloom.models.preprocessing.augmentation import Augmentation
from qloom.models.preprocessing.transforms import Transform, flatten_samples, invert_scale

# A color difference ranks with this spatial frequency, so most coefficients describe brightness.
_COLOR_FREQUENCY = 8
# Coefficients shrink with frequency, and this exponent partly compensates for that.
_FREQUENCY_EXPONENT = 0.25
# The mean brightness would otherwise dominate every angle that it enters.
_MEAN_SCALE = 0.25
_N_WARPS = 256
_WARPS_PER_CALL = 16
_SAMPLES_PER_WARP = 32


@dataclass(frozen=True, eq=False)
class CosineFeatures(Transform, kind="cosine features"):
    """The lowest frequencies of an image's DCT, normalized to unit RMS. Nothing is fitted.

    Attributes:
        shape: The (height, width, n_channels) of the images.
        frequencies: The (vertical, horizontal, channel) index of each coefficient.
        scales: The constant that multiplies each coefficient before the normalization.
    """

    shape: Sequence[int]
    frequencies: Sequence[Sequence[int]]
    scales: Sequence[float]

    @classmethod
    def from_shape(cls, shape: Sequence[int], max_features: int) -> CosineFeatures:
        """Select the `max_features` lowest frequencies of images of this shape."""
        indices = np.indices(shape).reshape(3, -1).T
        radii = _compute_radii(indices, shape)
        lowest = np.argsort(radii, kind="stable")[:max_features]
        scales = (1 + radii[lowest]) ** _FREQUENCY_EXPONENT
        scales[0] = _MEAN_SCALE
        return cls(list(shape), indices[lowest].tolist(), scales.tolist())

    @property
    def radii(self) -> Array:
        """The magnitude of each coefficient's frequency."""
        return _compute_radii(np.array(self.frequencies), self.shape)

    @cached_property
    def basis(self) -> Array:
        """The orthonormal basis images, (n_features, height, width, n_channels)."""
        axes = zip(self.shape, np.transpose(self.frequencies), strict=True)
        factors = [dct(np.eye(size), norm="ortho", axis=0)[index] for size, index in axes]
        return np.asarray(np.einsum("fh,fw,fc->fhwc", *factors))

    @cached_property
    def projection(self) -> Array:
        """The matrix from flattened images to scaled coefficients, (n_values, n_features)."""
        return np.asarray(flatten_samples(self.basis).T * self.scales)

    @property
    def n_parameters(self) -> int:
        # The base class would count the cached basis, which is not fitted.
        return 0

    def __call__(self, batch: Array) -> Array:
        return _normalize(flatten_samples(batch) @ self.projection.astype(batch.dtype, copy=False))


class CosineAugmenter:
    """Applies random warps to cosine features, without going back to pixels.

    A warp is linear in the pixels, so it is one small matrix on the features. Those matrices are
    drawn once. `Augmentation.thicken` is not linear, and does not apply.
    """

    def __init__(
        self, features: CosineFeatures, augmentation: Augmentation, rng: np.random.Generator
    ) -> None:
        augmentation = replace(augmentation, thicken=0)
        height, width, n_channels = features.shape
        # The basis images are the channels of one image, so that all get the same warp.
        images = features.basis.transpose(1, 2, 3, 0) / features.scales
        stack = np.tile(images.reshape(1, height, width, -1), (_WARPS_PER_CALL, 1, 1, 1))
        stack, projection = stack.astype(np.float32), features.projection.astype(np.float32)
        shape = (_WARPS_PER_CALL, height * width * n_channels, -1)
        self._matrices = np.concatenate(
            [
                augmentation(stack, rng).reshape(shape).mT @ projection
                for _ in range(_N_WARPS // _WARPS_PER_CALL)
            ]
        )

    def __call__(self, batch: Array, rng: np.random.Generator) -> Array:
        chunks = np.array_split(batch, math.ceil(len(batch) / _SAMPLES_PER_WARP))
        warped = [chunk @ self._matrices[rng.integers(_N_WARPS)] for chunk in chunks]
        return _normalize(np.concatenate(warped))


def _compute_radii(indices: Array, shape: Sequence[int]) -> Array:
    # In half cycles across the longer side, so that both axes keep the same spatial resolution.
    steps = [max(shape[:2]) / shape[0], max(shape[:2]) / shape[1], _COLOR_FREQUENCY]
    return np.asarray(np.linalg.norm(indices * steps, axis=1))


def _normalize(features: Array) -> Array:
    rms = np.sqrt(np.einsum("nf,nf->n", features, features) / features.shape[1])
    return np.asarray(features * invert_scale(rms).astype(features.dtype)[:, None])
