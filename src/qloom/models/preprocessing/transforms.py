"""The fitted transforms between a raw sample and the circuit's inputs, in NumPy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import batched, chain
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from qloom._utils.blas import limit_blas_threads
from qloom._utils.typing import Array
from qloom.data import limit_image_size
from qloom.models.io.serialization import Serializable

_CHUNK_VALUES = 1 << 18
_MAX_CHUNK_SAMPLES = 4096
_CHUNKS_PER_THREAD = 8


class Transform(Serializable, ABC):
    """A map applied to each sample of a batch. Images are (n, height, width, n_channels)."""

    @abstractmethod
    def __call__(self, batch: Array, /) -> Array: ...

    def to_device(self, device: str) -> Transform:
        """Return the transform that runs on `device`. Only an expensive one overrides this."""
        return self

    @property
    def n_parameters(self) -> int:
        """The number of fitted values."""
        return sum(value.size for value in vars(self).values() if isinstance(value, np.ndarray))


def apply_transforms(steps: Iterable[Callable[[Array], Array]], batch: Array) -> Array:
    for step in steps:
        batch = step(batch)
    return batch


def iter_chunks(X: Array, sample_size: int) -> Iterator[Array]:
    """Return slices of X, with a bounded number of values in each."""
    size = min(max(_CHUNK_VALUES // sample_size, 1), _MAX_CHUNK_SAMPLES)
    return (X[start : start + size] for start in range(0, max(len(X), 1), size))


def map_chunks(
    function: Callable[[Array], Array], X: Array, sample_size: int, threads: int = 1
) -> Array:
    """Compute `function(X)` in chunks, so that working memory does not grow with `len(X)`."""
    chunks = iter_chunks(X, sample_size)
    if threads == 1:
        return concatenate_chunks(map(function, chunks), len(X))
    return concatenate_chunks(iter_transformed([function], chunks, threads), len(X))


def concatenate_chunks(chunks: Iterator[Array], n_samples: int) -> Array:
    """Concatenate `chunks`, of which all but the last have one length, without storing them."""
    if len(first := next(chunks)) == n_samples:
        return first
    result = np.empty((n_samples, *first.shape[1:]), first.dtype)
    for index, chunk in enumerate(chain([first], chunks)):
        result[index * len(first) : (index + 1) * len(first)] = chunk
    return result


def iter_transformed(
    steps: Sequence[Callable[[Array], Array]], chunks: Iterator[Array], threads: int
) -> Iterator[Array]:
    """Yield each chunk after `steps`, which run on up to `threads` threads."""
    transform = partial(apply_transforms, steps)
    with ThreadPoolExecutor(threads) as pool:
        # The pool is idle while the consumer works, so their threads do not compete for cores.
        for group in batched(chunks, _CHUNKS_PER_THREAD * threads, strict=False):
            if threads == 1 or len(group) == 1:
                yield from map(transform, group)
                continue
            with limit_blas_threads(1):
                outputs = list(pool.map(transform, group))
            yield from outputs


def cast_precision(values: Array, dtype: DTypeLike) -> Array:
    """Convert to the real `dtype`, or to its complex counterpart if `values` is complex."""
    is_complex = values.dtype.kind == "c"
    return values.astype(np.result_type(dtype, np.complex64) if is_complex else dtype, copy=False)


def flatten_samples(batch: Array) -> Array:
    return batch.reshape(len(batch), -1)


@dataclass(frozen=True, eq=False)
class Rescale(Transform, kind="rescale"):
    """(x - centre) * scale along the last axis, clipped to [low, high]."""

    centre: Array
    scale: Array
    low: float
    high: float

    @classmethod
    def from_range(cls, samples: Array, axis: int | None = None, high: float = math.pi) -> Self:
        """Map the range of `samples` to [0, high]: per column for `axis=0`, else globally.

        Angles are periodic, so without clipping an outlier would wrap into another class.
        """
        low = np.atleast_1d(samples.min(axis)).astype(np.float64)
        return cls(low, high * invert_scale(samples.max(axis) - low), 0.0, high)

    def invert(self) -> Affine:
        """Return the inverse transform, for values that were not clipped."""
        return Affine(invert_scale(self.scale), self.centre)

    def __call__(self, batch: Array) -> Array:
        with np.errstate(over="ignore"):
            scaled: Array = batch - self.centre
            scaled *= self.scale
        # Input is finite and far below the float64 limit, so only the product can overflow.
        return scaled.clip(self.low, self.high, out=scaled).astype(batch.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Clip(Transform, kind="clip"):
    """Clips each column to [low, high]."""

    low: Array
    high: Array

    def __call__(self, batch: Array) -> Array:
        return np.asarray(batch.clip(self.low, self.high))


@dataclass(frozen=True, eq=False)
class Affine(Transform, kind="affine"):
    """x * scale + offset along the last axis."""

    scale: Array
    offset: Array

    def __call__(self, batch: Array) -> Array:
        return np.asarray(batch * self.scale + self.offset)


def invert_scale(scale: Array) -> Array:
    """Return 1 / scale, and 0 where the scale is 0: a constant column has no information."""
    is_positive = scale > np.finfo(np.float64).tiny
    return np.asarray(np.divide(1.0, scale, out=np.zeros(scale.shape), where=is_positive))


@dataclass(frozen=True, eq=False)
class Resize(Transform, kind="resize"):
    """Resamples images by area interpolation."""

    height: int
    width: int

    @classmethod
    def from_max_side(cls, shape: Sequence[int], max_side: int) -> Self:
        """Shrink images of `shape`, keeping their aspect ratio, to at most `max_side`."""
        return cls(*limit_image_size(shape, max_side))

    def __call__(self, batch: Array) -> Array:
        if batch.shape[1:3] == (self.height, self.width):
            return batch
        vertical = _compute_area_weights(batch.shape[1], self.height).astype(batch.dtype)
        horizontal = _compute_area_weights(batch.shape[2], self.width).astype(batch.dtype)
        resized: Array = vertical @ batch.transpose(0, 3, 1, 2) @ horizontal.T
        return resized.transpose(0, 2, 3, 1)


@lru_cache(maxsize=16)
def _compute_area_weights(input_size: int, output_size: int) -> Array:
    edges = np.linspace(0, input_size, output_size + 1)[:, None]
    overlap = (edges - np.arange(input_size)).clip(0, 1)
    return np.diff(overlap, axis=0) * (output_size / input_size)


@dataclass(frozen=True, eq=False)
class Reshape(Transform, kind="reshape"):
    """Gives each sample this shape."""

    shape: Sequence[int]

    def __call__(self, batch: Array) -> Array:
        return batch.reshape(len(batch), *self.shape)


@dataclass(frozen=True, eq=False)
class Power(Transform, kind="power"):
    """factor * x ** exponent, for x >= 0. Both values are constants, not fitted."""

    exponent: float
    factor: float = 1.0

    def __call__(self, batch: Array) -> Array:
        return np.asarray(self.factor * batch.clip(0) ** self.exponent)


@dataclass(frozen=True, eq=False)
class Pad(Transform, kind="pad"):
    """Flattens each sample, and appends `marker` and then zeros up to `size` values."""

    size: int
    marker: float = 0.0

    def __call__(self, batch: Array) -> Array:
        width = batch[0].size
        padded = np.zeros((len(batch), self.size), batch.dtype)
        padded[:, :width], padded[:, width : width + 1] = flatten_samples(batch), self.marker
        return padded


@dataclass(frozen=True, eq=False)
class Select(Transform, kind="select"):
    """Selects columns of the flattened samples, in any order and with repetition."""

    columns: Sequence[int]

    def __call__(self, batch: Array) -> Array:
        return flatten_samples(batch).take(self.columns, axis=1)
