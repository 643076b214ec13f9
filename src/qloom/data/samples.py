"""Samples in memory: what every reader returns, and what training takes."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from qloom._utils.checksum import compute_checksum
from qloom._utils.typing import Array, Indices
from qloom.data import grouping
from qloom.data.schema import Schema, TableSchema
from qloom.errors import InputError, ParameterRef

# An alias is evaluated lazily, so a dataclass field of this type does not import pandas.
type Frame = pd.DataFrame

_ROW_FIELDS = ("X", "y", "files", "row_numbers", "identifiers")


def is_dataframe(X: object) -> bool:
    """Return whether X is a pandas, Polars or Arrow table, without importing any of them."""
    return hasattr(X, "__arrow_c_stream__") and hasattr(type(X), "columns")


@dataclass(frozen=True, eq=False)
class Samples:
    """Samples, with their labels and their origin where the source has them.

    Attributes:
        X: The features: a DataFrame, shape (n, n_features), or images (n, h, w) or (n, h, w, c).
        y: The labels, shape (n,).
        files: The path of each image file, relative to its directory.
        schema: How the columns of a table were typed.
        row_numbers: Each sample's 1-based row in its table file.
        identifiers: The identifier columns of a table, as text.
        group_columns: The columns of `identifiers` whose values define groups.
    """

    X: Any
    y: Array | None = None
    files: NDArray[np.str_] | None = None
    schema: TableSchema | None = None
    row_numbers: Indices | None = None
    identifiers: Frame | None = None
    group_columns: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.X)

    @property
    def is_table(self) -> bool:
        return is_dataframe(self.X)

    @cached_property
    def groups(self) -> Indices | None:
        """An id per row, shared by identical rows and by rows of one group; None if all differ."""
        return grouping.find_groups(self.X, self.get_group_values())

    def get_group_values(self) -> list[pd.Series]:
        """Return the group columns."""
        columns = self.identifiers
        return [] if columns is None else [columns[name] for name in self.group_columns]

    def take(self, indices: Indices) -> Samples:
        """Return the samples at `indices`."""
        if np.array_equal(indices, np.arange(len(self))):
            return self
        fields: dict[str, Any] = {
            name: rows.take(indices).reset_index(drop=True) if is_dataframe(rows) else rows[indices]
            for name in _ROW_FIELDS
            if (rows := getattr(self, name)) is not None
        }
        return replace(self, **fields)

    def concatenate(self, other: Samples) -> Samples:
        """Return these samples followed by `other`. A field that either lacks is None."""
        fields: dict[str, Any] = dict.fromkeys(_ROW_FIELDS)
        for name in _ROW_FIELDS:
            first, second = pair = getattr(self, name), getattr(other, name)
            if is_dataframe(first):
                fields[name] = pd.concat(pair, ignore_index=True).reindex(
                    range(len(self) + len(other))
                )
            elif first is not None and second is not None:
                fields[name] = np.concatenate(pair)
        return replace(self, **fields)

    def compute_checksum(self) -> str:
        """Return the SHA-256 of the values and labels, independent of the file format."""
        if self.is_table:
            columns = (self.X[name] for name in sorted(self.X))
            arrays = (np.asarray(c, np.float64 if c.dtype.kind == "f" else None) for c in columns)
        else:
            arrays = (array for array in [np.asarray(self.X)])
        labels = [] if self.y is None else [self.y]
        return compute_checksum(chain([repr(self.X.shape)], arrays, labels))

    def compute_fingerprints(self) -> grouping.Hashes:
        """Return the sorted hashes of the rows and the group values."""
        rows = grouping.hash_distinctive_rows(self.X)
        hashes = [np.zeros(0, np.uint64) if rows is None else rows, *self.hash_group_values()]
        return np.trim_zeros(np.unique(np.concatenate(hashes)), "f")

    def hash_group_values(self) -> list[grouping.Hashes]:
        """Return a hash per row for each group column, which is 0 for a missing value."""
        return [grouping.hash_values(f"{v.name}=" + v) for v in self.get_group_values()]


# The samples of a source, keyed "train" and "test". A source that is not split has only "train".
type Splits = dict[str, Samples]


def drop_overlap(samples: Samples, fingerprints: Array) -> tuple[Samples, int]:
    """Remove the samples that equal a training row or belong to a training group.

    Args:
        samples: The samples to evaluate on.
        fingerprints: The result of `compute_fingerprints` on the training set.

    Returns:
        The remaining samples, and the number removed.

    Raises:
        InputError: If no sample remains.
    """
    hashes = [grouping.hash_rows(samples.X), *samples.hash_group_values()]
    is_overlap = np.isin(hashes, fingerprints)
    unseen = np.flatnonzero(~is_overlap.any(axis=0))
    if not len(unseen) and is_overlap[0].all():
        raise InputError("Every test row is also a training row. Use rows that training never saw.")
    if not len(unseen):
        raise InputError(
            f"Every test row has the {' or '.join(map(repr, samples.group_columns))} of a training "
            "row. Use other groups, or if the column is a feature, train with ",
            ParameterRef("keep", list(samples.group_columns)),
            ".",
        )
    return samples.take(unseen), len(samples) - len(unseen)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A training set and a test set.

    Attributes:
        name: The name of the data set or of its file.
        train: The training samples.
        test: The test samples.
        schema: The schema of the training set, to which `read` converts other data.
        arguments: The keywords with which `load` reads this again, from any working directory.
        has_predefined_test_set: False if the test set is a seeded split of the source.
        n_overlap: The number of rows of a predefined test set that overlapped the training set.
    """

    name: str
    train: Samples
    test: Samples
    schema: Schema
    arguments: dict[str, Any]
    has_predefined_test_set: bool = False
    n_overlap: int = 0

    @property
    def X_train(self) -> Any:
        return self.train.X

    @property
    def y_train(self) -> Any:
        return self.train.y

    @property
    def X_test(self) -> Any:
        return self.test.X

    @property
    def y_test(self) -> Any:
        return self.test.y

    def compute_checksum(self) -> str:
        """Return the SHA-256 of all that a model can see: values, labels, column order, dtypes."""
        dtypes = [
            [f"{name}: {dtype}" for name, dtype in split.X.dtypes.items()]
            if split.is_table
            else str(split.X.dtype)
            for split in (self.train, self.test)
        ]
        checksums = self.train.compute_checksum(), self.test.compute_checksum()
        return compute_checksum([ascii((*checksums, dtypes))])
