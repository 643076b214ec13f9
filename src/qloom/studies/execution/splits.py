"""The samples of a trial. A split is a few numbers, so a data set is sent to a worker only once."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qloom import data
from qloom._utils.checksum import compute_checksum
from qloom._utils.typing import Array, Indices
from qloom.data import Dataset, Samples
from qloom.errors import InputError, ParameterRef


class Partition(NamedTuple):
    train: Samples
    validation: Samples | None
    test: Samples


@dataclass(frozen=True)
class Split:
    """A selection of samples from a data set. The field names are part of stored trial keys.

    Attributes:
        data: The data set's `compute_data_checksum`.
        classes: Keep this many labels, in sorted order.
        per_class: Keep this many training samples of each class.
        draw: The seed of those samples, of the validation set and of the folds. None takes the
            first samples.
        validation: The fraction of the training samples that forms the validation set.
        relabel: The new label of each class.
        folds: Divide the training set into this many folds, and ignore the test set.
        fold: The index of the fold to test on.
    """

    data: str
    classes: int | None = None
    per_class: int | None = None
    draw: int | None = None
    validation: float = 0.0
    relabel: tuple[int, ...] | None = None
    folds: int | None = None
    fold: int | None = None

    def to_dict(self) -> dict[str, Any]:
        # The keys of format 1 have no entries for folds.
        omitted = () if self.folds else ("folds", "fold")
        return {name: value for name, value in vars(self).items() if name not in omitted}

    def assign_folds(self, dataset: Dataset) -> Indices:
        """Return the fold index of each training sample."""
        assert self.folds
        labels = np.unique(dataset.y_train, return_inverse=True)[1]
        rng = np.random.default_rng([self.draw or 0, 2])
        return data.assign_folds(labels, self.folds, rng, dataset.train.groups)

    def apply(self, dataset: Dataset) -> Partition:
        train, test, y = dataset.train, dataset.test, dataset.y_train
        indices = np.arange(len(train))
        if self.folds:
            is_test = self.assign_folds(dataset) == self.fold
            indices, test = indices[~is_test], train.take(indices[is_test])
        if self.classes is not None:
            selected = data.select_labels(y, self.classes, None)
            indices = indices[np.isin(y[indices], selected)]
            test = data.keep_classes(test, selected.tolist())
        if self.per_class is not None:
            indices = indices[data.take_per_class(y[indices], self.per_class, self.draw)]
        classes, labels = np.unique(y[indices], return_inverse=True)
        if self.relabel is not None:
            train, test = (_relabel(part, classes, self.relabel) for part in (train, test))
        train = train.take(indices)
        if not self.validation:
            return Partition(train, None, test)
        rng = np.random.default_rng([self.draw or 0, 1])
        mask = data.sample_validation_mask(labels, self.validation, rng, train.groups)
        if not mask.any():
            raise InputError(
                ParameterRef("validation", self.validation),
                f" of {len(indices)} training samples gives an empty validation set. Increase it, "
                "or train on more samples.",
            )
        return Partition(train.take(np.flatnonzero(~mask)), train.take(np.flatnonzero(mask)), test)


def compute_data_checksum(dataset: Dataset) -> str:
    """Return the `Split.data` of a data set. Its groups count, since they decide the splits."""
    checksum = dataset.compute_checksum()
    if not dataset.train.group_columns:
        return checksum
    groups = (part.groups for part in (dataset.train, dataset.test))
    return compute_checksum([checksum, *("" if ids is None else ids for ids in groups)])


def _relabel(samples: Samples, classes: Array, labels: tuple[int, ...]) -> Samples:
    assert samples.y is not None
    # Samples of other classes get an arbitrary label, and are never selected.
    return replace(samples, y=np.take(labels, np.searchsorted(classes, samples.y), mode="clip"))
