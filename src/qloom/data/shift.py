"""Detection of later data in another unit or scale than the training data."""

from collections.abc import Sequence

import numpy as np

from qloom._utils.typing import Array, Floats
from qloom.errors import InputError, ParameterRef

# Fewer training values do not define a range.
MIN_TRAINING_VALUES = 10
_MAX_SAMPLE_ROWS = 1_000
_MAX_SAMPLE_VALUES = 250_000
_MIN_FAR_ROWS = 3
# Among many columns, a few rows are more likely to be far in one of them by chance.
_MIN_FAR_ROWS_IF_WIDE = 10
_WIDE_COLUMN_COUNT = 50


def make_shift_error(description: str) -> InputError:
    """Return the error for later data that does not resemble the training data."""
    return InputError(
        f"{description} Convert the data, or set ",
        ParameterRef("allow_shift", True),
        " to use it as it is.",
    )


def fit_bounds(X: Array) -> Floats:
    """Return each column's plausible values, shape (n_features, 3), or NaN if it has no range.

    They are a lower bound, an upper bound, and the magnitude below which a nonzero value is rare.
    The bounds lie three times the training range, and at least 50%, beyond that range.
    """
    sample = np.sort(_sample_rows(X), axis=0)
    nonzero = np.sort(np.where(sample == 0, np.nan, sample), axis=0)
    low, high = _get_quantile(nonzero, 0.01), _get_quantile(nonzero, 0.99)
    has_zero = (sample == 0).any(axis=0)
    low, high = np.where(has_zero, np.minimum(low, 0), low), np.where(has_zero, high.clip(0), high)
    margins = np.maximum(3 * (high - low), np.abs([low, high]) / 2)
    floor = _get_quantile(np.sort(np.abs(nonzero), axis=0), 0.05) / 4
    bounds = np.column_stack([low - margins[0], high + margins[1], floor])
    bounds[~(low < high) | (np.isfinite(sample).sum(axis=0) < MIN_TRAINING_VALUES)] = np.nan
    return bounds


def check_bounds(X: Array, bounds: Array, names: Sequence[object], source: object) -> None:
    """Raise InputError if most values of a column are out of bounds, or nearly all too small."""
    is_wide = X.shape[1] > _WIDE_COLUMN_COUNT
    if len(X) < (min_rows := _MIN_FAR_ROWS_IF_WIDE if is_wide else _MIN_FAR_ROWS):
        return
    sample, (low, high, floor) = _sample_rows(X), bounds.T
    far_counts = ((sample < low) | (sample > high)).sum(axis=0)
    is_far = (far_counts >= min_rows) & (2 * far_counts > np.isfinite(sample).sum(axis=0))
    is_nonzero = np.abs(sample) > 0
    is_small = (is_nonzero & (np.abs(sample) < floor)).sum(axis=0) > 0.9 * is_nonzero.sum(axis=0)
    for index in np.flatnonzero(is_far | is_small).tolist():
        values = sample[is_nonzero[:, index], index]
        if is_far[index] or len(np.unique(values)) >= MIN_TRAINING_VALUES:
            raise make_shift_error(
                f"{source}: the values of column {names[index]!r}, from {values.min():g} to "
                f"{values.max():g}, are far {'outside' if is_far[index] else 'smaller than'} those "
                "of the training data, so they are probably in another unit."
            )


def check_coverage(is_covered: Array, coverage: float | None, description: str) -> None:
    """Raise InputError if a column has significantly fewer usable values than in training."""
    count = len(is_covered)
    if (
        coverage
        and count >= 5
        and (1 - coverage) ** count < 1e-6
        and is_covered.mean() < coverage / 10
    ):
        raise make_shift_error(description)


def _sample_rows(X: Array) -> Floats:
    count = min(_MAX_SAMPLE_ROWS, max(_MAX_SAMPLE_VALUES // X.shape[1], 100))
    if len(X) > count:
        X = X[np.random.default_rng(0).choice(len(X), count, replace=False)]
    sample = X.astype(np.float64)
    sample[~(np.abs(sample) < 1e300)] = np.nan
    return sample


def _get_quantile(sorted_values: Floats, fraction: float) -> Floats:
    """Return the nearest-rank quantile of each sorted column, whose NaN values come last."""
    last = (np.isfinite(sorted_values).sum(axis=0) - 1).clip(0)
    ranks = np.rint(fraction * last).astype(np.intp)
    return np.take_along_axis(sorted_values, ranks[None], axis=0).ravel()
