"""Batches of training samples."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Array
from qloom.models.training.config import Augmenter

# Samples are gathered and augmented about this many values at a time, to amortize the overhead.
_CHUNK_VALUES = 1 << 18


class Batch(NamedTuple):
    """Samples along axis 0.

    Attributes:
        inputs: The samples after the design's steps.
        labels: Class indices.
        sample_weight: Each sample's weight in the loss. None is uniform.
        targets: Class probabilities that replace `labels` in the loss.
        groups: Group ids. A validation split keeps each group on one side.
    """

    inputs: Array
    labels: Array
    sample_weight: Array | None = None
    targets: Array | None = None
    groups: Array | None = None

    def take(self, index: Array | slice) -> Batch:
        """Return the samples at `index`."""
        return Batch._make([None if array is None else array[index] for array in self])


type SampleGenerator = Callable[[Batch, np.random.Generator], Batch]


def iter_batches(
    samples: Batch,
    order: Array,
    n_batches: int,
    augment: Augmenter | None,
    teacher: SampleGenerator | None,
    rng: np.random.Generator,
) -> Iterator[Batch]:
    """Yield `samples` in `order`, in batches whose sizes differ by at most 1."""
    offsets = (np.arange(n_batches + 1) * len(order) // n_batches).tolist()
    batches_per_chunk = max(_CHUNK_VALUES // (offsets[1] * samples.inputs[0].size), 1)
    for first in range(0, n_batches, batches_per_chunk):
        bounds = offsets[first : first + batches_per_chunk + 1]
        chunk = samples.take(order[bounds[0] : bounds[-1]])
        if augment:
            chunk = chunk._replace(inputs=augment(chunk.inputs, rng))
        if teacher:
            chunk = teacher(chunk, rng)
        for start, stop in itertools.pairwise(bounds):
            yield chunk.take(slice(start - bounds[0], stop - bounds[0]))
