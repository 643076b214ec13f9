"""Preprocessing of a table that is robust to outliers, sentinels, skew and great width."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri
lazy from sklearn.feature_selection import f_classif

from qloom._utils.typing import Array
from qloom.data import assign_folds
from qloom.models.preprocessing.layers import DenseLayer
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Transform
from qloom.models.training.batches import Batch
from qloom.models.training.calibration import fit_temperature

_N_KNOTS = 35
# The widest gap between neighboring knots, in units of the column's robust standard deviation.
_MAX_GAP = 4.0
_WIDEST_GAP = 1.0
# A column whose standard deviation still exceeds the robust one by this factor is heavy-tailed.
_MAX_STD_RATIO = 4.5
_N_FOLDS = 5
_SUBSET_SIZES = (4, 8, 16, 32, 64)
# A subset of the columns is chosen only if its loss is below this fraction of that of all columns.
_MAX_SUBSET_LOSS_RATIO = 0.7


@dataclass(frozen=True, eq=False)
class PiecewiseLinear(Transform, kind="piecewise linear"):
    """Interpolates some columns, and leaves the others. Values beyond the knots are clipped.

    Attributes:
        columns: The indices of the transformed columns.
        knots: Their nondecreasing inputs, (len(columns), n_knots).
        values: The output at each knot.
    """

    columns: list[int]
    knots: Array
    values: Array

    def invert(self) -> Self:
        return replace(self, knots=self.values, values=self.knots)

    def __call__(self, batch: Array) -> Array:
        result = batch.astype(np.float64)
        for column, knots, values in zip(self.columns, self.knots, self.values, strict=True):
            result[:, column] = np.interp(batch[:, column], knots, values)
        return result


def fit_table_scaler(data: TrainingData) -> tuple[list[Transform], list[Transform]]:
    """Return transforms that standardize a table robustly, and the transforms that invert them.

    A well-behaved column is only shifted and scaled.
    """
    maps = enumerate(map(_fit_column, data.transform(dtype=np.float64).T))
    steps: list[PiecewiseLinear] = []
    if irregular := {column: knots for column, knots in maps if knots is not None}:
        steps = [PiecewiseLinear(list(irregular), *np.stack(list(irregular.values()), axis=1))]
    standardize = data.fit_standardizer(steps)
    return [*steps, standardize], [standardize.invert(), *(step.invert() for step in steps)]


def _fit_column(column: Array) -> Array | None:
    """Return the knots and values, (2, _N_KNOTS), that regularize a column, if it needs them.

    Wide gaps, which outliers and sentinels such as -999 leave, are narrowed. A column that is still
    heavy-tailed is mapped to normal scores.
    """
    distinct, counts = np.unique(column, return_counts=True)
    if len(distinct) < 3:
        return None
    # Evenly spaced normal scores put more knots in the tails.
    cumulative, limit = counts.cumsum() / len(column), ndtri(0.5 / len(column))
    indices = cumulative.searchsorted(ndtr(np.linspace(limit, -limit, _N_KNOTS - 2)))
    widest_gap = np.diff(distinct).argmax()
    indices = np.sort([*indices, widest_gap, widest_gap + 1])
    selected, positions = np.unique(indices, return_inverse=True)
    knots, scores = distinct[selected], ndtri((cumulative - counts / (2 * len(column)))[selected])
    # The robust standard deviation: the median slope of value against normal score.
    slopes = np.diff(knots) / np.diff(scores)
    robust_std = np.quantile(slopes.repeat(np.diff(selected)), 0.5, method="lower")
    with np.errstate(over="ignore"):
        gaps = np.diff(knots) / robust_std
    # A frequent sentinel would still dominate the variance, so its gap is narrowed further.
    narrowed = np.where(gaps < gaps.max(), gaps.clip(max=_MAX_GAP), _WIDEST_GAP)
    values = np.cumulative_sum(narrowed, include_initial=True)
    if np.interp(column, knots, values).std() > _MAX_STD_RATIO:
        values = scores
    elif gaps.max() <= _MAX_GAP:
        return None
    return np.array([knots, values])[:, positions]


def fit_projection(samples: Batch, rng: np.random.Generator) -> tuple[DenseLayer, DenseLayer]:
    """Reduce a standardized table with more columns than samples. Return the map and its inverse.

    If the signal is in a few columns, those are selected. Otherwise the outputs are coordinates in
    the span of the samples, outside which a network could only keep its random initial weights.
    """
    X, scale = samples.inputs, 1.0
    if size := _select_subset_size(samples, rng):
        basis = np.arange(X.shape[1])[:, None] == rank_columns(samples)[:size]
    else:
        variances, vectors = np.linalg.eigh(np.asarray(X @ X.T, np.float64))
        variances = variances.clip(1e-12)
        is_kept = variances > 1e-6 * variances[-1]
        basis = X.T @ (vectors[:, is_kept] / np.sqrt(variances[is_kept]))
        scale = math.sqrt(len(X) / variances[is_kept].mean())
    weight, inverse = np.asarray(scale * basis, np.float32), np.asarray(basis.T / scale, np.float32)
    return DenseLayer(weight, np.zeros_like(weight[0])), DenseLayer(inverse, np.zeros_like(X[0]))


def _select_subset_size(samples: Batch, rng: np.random.Generator) -> int | None:
    """Cross-validate a nearest-centroid classifier on the top-ranked columns, and on all (None)."""
    X, y = samples.inputs, samples.labels
    folds, classes = assign_folds(y, _N_FOLDS, rng, samples.groups), np.arange(y.max() + 1)
    logits = {size: np.zeros((len(y), len(classes))) for size in (None, *_SUBSET_SIZES)}
    for fold in range(_N_FOLDS):
        train = samples.take(folds != fold)
        indicator = np.float32(train.labels == classes[:, None])
        centroids = indicator @ train.inputs / indicator.sum(axis=1, keepdims=True).clip(1)
        ranking = rank_columns(train)
        for size, scores in logits.items():
            inputs, means = X[folds == fold][:, ranking[:size]], centroids[:, ranking[:size]]
            scores[folds == fold] = inputs @ means.T - np.vecdot(means, means) / 2
    losses = {size: fit_temperature(s / (s.std() or 1), y).loss for size, s in logits.items()}
    losses[None] *= _MAX_SUBSET_LOSS_RATIO
    return min(losses, key=losses.__getitem__)


def rank_columns(samples: Batch) -> Array:
    """Return the column indices in order of decreasing one-way ANOVA statistic."""
    # A constant column warns, and its statistic, NaN, is sorted last.
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(np.argsort(-f_classif(samples.inputs, samples.labels)[0], kind="stable"))
