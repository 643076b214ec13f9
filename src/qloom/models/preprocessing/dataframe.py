"""DataFrames as features: imputed numbers, missing-value indicators and one-hot categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from qloom._utils.typing import Array, Indices
from qloom.data import limits
from qloom.data.grouping import find_groups
from qloom.data.options import ReadOptions
from qloom.data.pixels import move_channels_last
from qloom.data.samples import is_dataframe
from qloom.data.schema import (
    EPOCH_SECONDS,
    Column,
    TableSchema,
    schema_to_dict,
    table_schema_from_dict,
)
from qloom.errors import InputError
from qloom.models.io.serialization import Serializable
from qloom.models.preprocessing.inputs import (
    ArrayInput,
    ImageInput,
    InputTransform,
    as_array,
    check_numbers,
    check_width,
)
lazy from qloom.data import tables


def fit_input(X: Any, groups: Any = None) -> tuple[InputTransform, Array, Indices | None]:
    """Fit the transform that reads samples like X.

    Args:
        X: Rows, images, or a pandas, Polars or Arrow table.
        groups: A value per row. Rows with equal values are not independent.

    Returns:
        The transform; X as its `check` returns it; and a group id per row, shared by identical
        rows and by rows of one group, or None if all rows are independent.
    """
    reader: InputTransform
    if is_dataframe(X):
        reader, checked, group_values = DataFrameInput.fit(X)
    else:
        X, group_values = as_array(X), []
        reader = ArrayInput.fit(X) if X.ndim == 2 else ImageInput.fit(X)
        checked = move_channels_last(X)
    if groups is not None:
        if np.shape(groups) != (len(checked),):
            raise InputError(f"groups must have shape ({len(checked)},); got {np.shape(groups)}.")
        group_values = [groups]
    return reader, checked, find_groups(checked, group_values)


@dataclass(frozen=True, eq=False)
class NumberColumn(Serializable, kind="number column"):
    """A missing value becomes `fill`. If `flagged`, one more feature says that it was missing."""

    name: str
    fill: float
    flagged: bool


@dataclass(frozen=True, eq=False)
class CategoryColumn(Serializable, kind="category column"):
    """One feature for each category, "" being a missing value. Any other value sets none."""

    name: str
    categories: Sequence[str]


@dataclass(frozen=True, eq=False)
class DataFrameInput(InputTransform, kind="table"):
    """Features in order: the numbers, their missing-value indicators, then the categories.

    Attributes:
        names: Every column of the training frame.
        schema: The `TableSchema` as a dict. Files of format 1 have none.
    """

    names: Sequence[str]
    numbers: Sequence[NumberColumn]
    categories: Sequence[CategoryColumn]
    schema: dict[str, Any] | None = None

    @classmethod
    def fit(cls, frame: Any) -> tuple[Self, Array, list[Any]]:
        """Return the fitted transform, the checked frame, and its group columns."""
        samples = tables.read_frame(frame, ReadOptions())
        schema = tables.fit_statistics(samples)
        rare = [n for n in schema.list_columns("category") if not schema.columns[n].categories]
        schema = replace(schema, columns=schema.columns | dict.fromkeys(rare, Column("unused")))
        if not schema.features:
            raise InputError("X has nothing to learn from: no value of any column repeats.")
        encoded, numbers, categories = tables.encode_frame(samples.X, schema), [], []
        for values, (name, column) in zip(encoded.T, schema.features.items(), strict=True):
            if column.kind != "category":
                present = check_numbers(values[~np.isnan(values)], f"Column {name!r}")
                fill = float(np.median(present)) if len(present) else 0.0
                numbers.append(NumberColumn(name, fill, len(present) < len(values)))
            elif sorted(map(str.lower, column.categories)) == ["false", "true"]:
                categories.append(CategoryColumn(name, [max(column.categories, key=str.lower)]))
            else:
                categories.append(CategoryColumn(name, column.categories))
        is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
        names = list(map(str, frame.column_names if is_arrow else frame.columns))
        reader = cls(names, numbers, categories, schema_to_dict(schema, statistics=True))
        limits.check_array((len(encoded), *reader.output_shape), 4, "X, one-hot encoded,")
        return reader, encoded, samples.get_group_values()

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (len(self.names),)

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        n_numeric = sum(1 + column.flagged for column in self.numbers)
        return (n_numeric + sum(len(column.categories) for column in self.categories),)

    @property
    def n_parameters(self) -> int:
        return len(self.numbers)

    @property
    def used(self) -> list[str]:
        """The names of the feature columns."""
        return list(self._table_schema.features)

    @cached_property
    def _table_schema(self) -> TableSchema:
        if self.schema is not None:
            return table_schema_from_dict(self.schema)
        # Format 1 saw the dates of a file in days, and those of a DataFrame in seconds.
        columns = {
            c.name: Column("number", unit=EPOCH_SECONDS if abs(c.fill) > 1e6 else None)
            for c in self.numbers
        }
        return TableSchema(
            columns | {c.name: Column("category", c.categories) for c in self.categories}
        )

    def get_schema(self) -> TableSchema | None:
        return None if self.schema is None else self._table_schema

    def check(self, X: Any, owner: str) -> Array:
        if not is_dataframe(X):
            cells = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
            if cells.ndim != 2:
                raise InputError(f"X must have shape (n_samples, n_columns); got {cells.shape}.")
            check_width(cells.shape[1], len(self.names), owner)
            X = pd.DataFrame(cells, columns=self.names, copy=False)
        if isinstance(X, pd.DataFrame) and len(X) and self._is_plain(X):
            return np.asarray(X.to_numpy(np.float64, na_value=np.nan))
        return tables.encode_frame(tables.convert_frame(X, self._table_schema), self._table_schema)

    def _is_plain(self, X: pd.DataFrame) -> bool:
        """Return whether X is exactly the feature columns, all numbers, and needs no conversion."""
        names, numeric = list(map(str, X.columns)), self._table_schema.list_columns("number")
        return names == self.used == numeric and all(dtype.kind in "iuf" for dtype in X.dtypes)

    def check_distribution(self, X: Array) -> None:
        tables.check_distribution(X, self._table_schema, "X")

    def __call__(self, X: Array) -> Array:
        columns = self._table_schema.features
        indices = {name: index for index, name in enumerate(columns)}
        values = X[:, [indices[column.name] for column in self.numbers]]
        is_missing = np.isnan(values)
        blocks = [
            check_numbers(np.where(is_missing, [column.fill for column in self.numbers], values)),
            is_missing[:, [column.flagged for column in self.numbers]],
        ]
        for column in self.categories:
            codes = np.flatnonzero(np.isin(columns[column.name].categories, column.categories))
            blocks.append(X[:, indices[column.name], None] == codes)
        return np.ascontiguousarray(np.hstack(blocks), np.float64)
