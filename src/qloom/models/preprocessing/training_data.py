"""The validated training set that an estimator is fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array

from qloom._utils.checksum import compute_checksum
from qloom._utils.typing import Array, Indices
from qloom.data import encode_labels
from qloom.errors import InputError, InvalidParameterError, ParameterRef
from qloom.models.preprocessing.dataframe import fit_input
from qloom.models.preprocessing.inputs import ImageInput, InputTransform
from qloom.models.preprocessing.states import StateInput, split_complex
from qloom.models.preprocessing.transforms import (
    Rescale,
    Transform,
    apply_transforms,
    cast_precision,
    flatten_samples,
    invert_scale,
    iter_chunks,
    map_chunks,
)
from qloom.models.training.batches import Batch

_MAX_Z_SCORE = 8.0
_MAX_MEAN_COPIES = 4
# A training set with at most this many groups per sample is sorted.
_SORT_THRESHOLD = 0.9


@dataclass(frozen=True)
class TrainingData:
    """A validated training set.

    Attributes:
        reader: The fitted transform from raw samples to numbers.
        raw: The samples as `reader.check` returns them.
        labels: Indices into `classes`, of shape (n_samples,).
        classes: The sorted distinct labels.
        sample_weight: Each sample's weight in the loss. None is uniform.
        groups: An id shared by identical samples and by the samples of one group. None if all
            samples are independent.
    """

    reader: InputTransform
    raw: Array
    labels: Array
    classes: Array
    sample_weight: Array | None = None
    groups: Array | None = None

    @classmethod
    def read(
        cls, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, states: bool = False
    ) -> Self:
        """Validate the arguments of `fit`, and fit the reader.

        With `states`, X may be a complex array of amplitudes.
        """
        reader: InputTransform
        if states:
            reader = StateInput(np.shape(X)[-1])
            X = reader.check(X, "fit")
            _, _, groups = fit_input(split_complex(X), groups)
        else:
            reader, X, groups = fit_input(X, groups)
        classes, labels = encode_labels(y, len(X))
        return cls(reader, X, labels, classes, _check_sample_weight(sample_weight, len(X)), groups)

    def take(self, indices: Indices) -> Self:
        """Return the samples at `indices`, with the same reader and classes."""
        return replace(
            self,
            raw=self.raw[indices],
            labels=self.labels[indices],
            sample_weight=None if self.sample_weight is None else self.sample_weight[indices],
            groups=None if self.groups is None else self.groups[indices],
        )

    def normalize(self) -> Self:
        """Return the form in which a weight of k and k copies of a sample give the same fit.

        Samples of weight 0 are dropped, and small integer weights become copies. A set with
        many copies is sorted, since the order in which they are listed has no meaning.
        """
        data, n_samples = self, len(self.labels)
        if (weights := self.sample_weight) is not None:
            is_count = (weights % 1 == 0).all() and weights.mean() <= _MAX_MEAN_COPIES
            indices = np.arange(n_samples).repeat(weights.astype(int) if is_count else weights > 0)
            groups = np.arange(n_samples) if self.groups is None else self.groups
            data = replace(self, sample_weight=None if is_count else weights, groups=groups)
            classes, labels = encode_labels(self.classes[self.labels[indices]], len(indices))
            data = replace(data.take(indices), classes=classes, labels=labels)
        if data.groups is None or len(np.unique(data.groups)) > _SORT_THRESHOLD * len(data.labels):
            return data
        direction = np.random.default_rng(0).standard_normal(size := math.prod(self.shape))
        keys = map_chunks(lambda X: flatten_samples(self.reader(X)) @ direction, data.raw, size)
        return data.take(np.lexsort((keys, data.labels)))

    def to_batch(self, inputs: Array) -> Batch:
        """Combine `inputs`, one row for each sample, with the labels, weights and groups."""
        return Batch(inputs, self.labels, self.sample_weight, groups=self.groups)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def is_images(self) -> bool:
        return isinstance(self.reader, ImageInput)

    @property
    def shape(self) -> tuple[int, ...]:
        """The reader's output shape: (n_features,) or (height, width, n_channels)."""
        return self.reader.output_shape

    def transform(self, steps: Sequence[Transform] = (), dtype: Any = np.float32) -> Array:
        """Apply the reader and `steps` to every sample."""
        return map_chunks(
            lambda chunk: cast_precision(apply_transforms([self.reader, *steps], chunk), dtype),
            self.raw,
            math.prod(self.shape),
        )

    def fit_standardizer(self, steps: Sequence[Transform] = ()) -> Rescale:
        """Fit a transform after `steps` that standardizes each column or image channel.

        It clips a table to the training range, since a network extrapolates arbitrarily.
        """
        samples = self.transform(steps, np.float32 if self.is_images else np.float64)
        columns = samples.reshape(-1, samples.shape[-1])
        std = np.array([column.std(dtype=np.float64) for column in columns.T])
        std[np.ptp(columns, axis=0) == 0] = 0
        mean = columns.mean(axis=0, dtype=np.float64)
        if self.is_images:
            return Rescale(mean, invert_scale(std), -_MAX_Z_SCORE, _MAX_Z_SCORE)
        # Dividing a rare category's 0 or 1 by its small std would let it dominate the rest.
        is_binary = ((columns == 0) | (columns == 1)).all(axis=0)
        std[is_binary & (std > 0)] = 0.5
        scale = invert_scale(std)
        bounds = (np.array([columns.min(axis=0), columns.max(axis=0)]) - mean) * scale
        return Rescale(mean, scale, *bounds.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE))

    def compute_checksum(self) -> str:
        """Return the digest of the labels and the reader's output that a checkpoint stores."""
        header = repr((self.shape, self.classes.tolist())), self.labels.astype(np.int64)
        chunks = map(self.reader, iter_chunks(self.raw, math.prod(self.shape)))
        return compute_checksum(chain(header, chunks))


def _check_sample_weight(sample_weight: Any, n_samples: int) -> Array | None:
    if sample_weight is None:
        return None
    try:
        weights = check_array(sample_weight, ensure_2d=False, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(ParameterRef("sample_weight"), f" is invalid: {error}") from error
    if weights.shape != (n_samples,):
        raise InvalidParameterError("sample_weight", f"of shape {(n_samples,)}", weights.shape)
    if weights.min() < 0:
        raise InvalidParameterError("sample_weight", "non-negative", float(weights.min()))
    if not weights.any():
        raise InputError(ParameterRef("sample_weight"), " must have a weight above zero.")
    return np.asarray(weights)
