"""What the training rows add to a schema, and the check of later rows against it."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from qloom._utils.messages import format_list
from qloom._utils.typing import Floats
from qloom.data import shift
from qloom.data.normalization import MISSING_MARKERS, match_spellings
from qloom.data.samples import Samples
from qloom.data.schema import Column, TableSchema

MAX_CATEGORIES = 256
_MAX_SAMPLE_CELLS = 1_000_000
_BOOLEANS = {"1": "true", "yes": "true", "0": "false", "no": "false"}


def fit_statistics(train: Samples) -> TableSchema:
    """Return the schema of a typed table, with the categories, bounds and coverage of its rows."""
    assert train.schema
    X, columns = train.X, dict(train.schema.columns)
    numeric = train.schema.list_columns("number", "date")
    if numeric:
        step = -(-len(X) * len(numeric) // _MAX_SAMPLE_CELLS)
        sample = np.column_stack([X[name].to_numpy(np.float64)[::step] for name in numeric])
        coverages = np.isfinite(sample).mean(axis=0).tolist()
        for name, bounds, coverage in zip(
            numeric, shift.fit_bounds(sample), coverages, strict=True
        ):
            columns[name] = replace(
                columns[name],
                bounds=None if np.isnan(bounds[0]) else bounds.tolist(),
                coverage=coverage if len(X) >= shift.MIN_TRAINING_VALUES else None,
            )
    for name in train.schema.list_columns("category"):
        counts = Counter(
            {
                "" if pd.isna(v) else v: n
                for v, n in X[name].value_counts(dropna=False, sort=False).items()
                if n
            }
        )
        is_small = len(X) - counts[""] < shift.MIN_TRAINING_VALUES
        # Ties are broken by name, so that the dtype and the row order do not matter.
        common = sorted(counts, key=lambda value: (-counts[value], value))[:MAX_CATEGORIES]
        categories = sorted(value for value in common if is_small or counts[value] > 1)
        coverage = None if is_small else sum(counts[v] for v in categories if v) / len(X)
        columns[name] = Column("category", categories, coverage=coverage)
    return replace(train.schema, columns=columns)


def encode_frame(X: pd.DataFrame, schema: TableSchema) -> Floats:
    """Return a typed table as shape (n_samples, n_features), with the index of each category.

    A missing number and an unknown category are NaN.
    """
    encoded = np.empty((len(schema.features), len(X)))
    for row, (name, column) in zip(encoded, schema.features.items(), strict=True):
        row[:] = _encode_categories(X[name], column) if column.kind == "category" else X[name]
    return encoded.T


def check_distribution(encoded: Floats, schema: TableSchema, source: object) -> None:
    """Raise InputError if a column from `encode_frame` is far from its training values."""
    features = schema.features
    bounds = np.array([column.bounds or [np.nan] * 3 for column in features.values()])
    shift.check_bounds(encoded, bounds, list(features), source)
    for values, (name, column) in zip(encoded.T, features.items(), strict=True):
        is_covered, problem = ~np.isnan(values), "is empty, unlike in the training data"
        if column.kind == "category":
            is_covered &= values != (0 if "" in column.categories else -1)
            problem = (
                f"lacks the categories of the training data, {format_list(column.categories, 5)}"
            )
        shift.check_coverage(is_covered, column.coverage, f"{source}: column {name!r} {problem}.")


def _encode_categories(series: pd.Series, column: Column) -> Floats:
    indices = {category: index for index, category in enumerate(column.categories)}
    codes, distinct = pd.factorize(series)
    # pandas gives a missing value the code -1, which is the last text.
    texts = match_spellings([*distinct, ""], indices)
    synonyms = {}
    if {category.lower() for category in indices} - {""} == {"true", "false"}:
        synonyms = dict(zip(_BOOLEANS, match_spellings(_BOOLEANS.values(), indices), strict=True))
    # pandas reads "NA" and "None" as missing, so these are one category on either route.
    if len(markers := [c for c in indices if c.lower() in MISSING_MARKERS]) == 1:
        synonyms |= dict.fromkeys(MISSING_MARKERS, markers[0])
    lookup = [indices.get(t if t in indices else synonyms.get(t.lower(), t), np.nan) for t in texts]
    return np.asarray(np.take(lookup, codes), np.float64)
