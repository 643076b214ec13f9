"""95% confidence intervals of accuracies and of differences between them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
lazy from scipy import stats

from qloom._utils.typing import Array


class Estimate(NamedTuple):
    """A mean and the bounds of its 95% confidence interval."""

    mean: float
    low: float
    high: float


@lru_cache(maxsize=4096)
def compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    """Return the Wilson score interval. A fractional count of successes is rounded outward."""
    size = max(round(sample_size), 1)
    count = round(proportion * size, 6)
    lower, upper = (
        stats.binomtest(successes, size).proportion_ci(method="wilson")
        for successes in (math.floor(count), math.ceil(count))
    )
    return float(lower.low), float(upper.high)


def compute_effective_size(correct_mask: Array, groups: Array | None) -> float:
    """Return the sample size divided by the design effect of the groups.

    The design effect is the cluster-robust variance of the accuracy over its binomial variance.
    One fully correlated pseudo-group keeps it defined when all predictions are correct.
    """
    n_samples = len(correct_mask)
    if groups is None:
        return n_samples
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    accuracy, group_size = correct_mask.mean(), (sizes**2).sum() / n_samples
    squares = (np.bincount(codes, correct_mask - accuracy) ** 2).sum()
    clustered = squares * len(sizes) / max(len(sizes) - 1, 1) + group_size**2 / 4
    binomial = n_samples * accuracy * (1 - accuracy) + group_size / 4
    return float(n_samples / np.clip(clustered / binomial, 1, group_size))


def compute_t_interval(values: Sequence[float]) -> Estimate:
    """Return the mean of two or more values, with Student's t interval."""
    mean = fmean(values)
    standard_error = np.std(values, ddof=1) / math.sqrt(len(values))
    margin = float(stats.t.ppf(0.975, len(values) - 1) * standard_error)
    return Estimate(mean, mean - margin, mean + margin)


def aggregate_seeds(accuracies: Sequence[float], sample_size: float) -> Estimate:
    """Return the mean accuracy over seeds that share a test set of `sample_size` samples.

    The Wilson margin of the test set and the t margin of the seeds add in quadrature (the MOVER
    method), so the interval has a width even if all seeds agree.
    """
    mean = fmean(accuracies)
    low, high = compute_wilson_interval(mean, sample_size)
    margin = compute_t_interval(accuracies).high - mean if len(accuracies) > 1 else 0.0
    low, high = mean - math.hypot(mean - low, margin), mean + math.hypot(high - mean, margin)
    return Estimate(mean, max(low, 0.0), min(high, 1.0))


def aggregate_folds(accuracies: Sequence[float], sample_size: float, n_folds: int) -> Estimate:
    """Return the mean accuracy of repeated k-fold cross-validation on `sample_size` samples."""
    mean = fmean(accuracies)
    pooled = Estimate(mean, *compute_wilson_interval(mean, sample_size))
    return widen_for_folds(pooled, accuracies, n_folds)


def widen_for_folds(
    pooled: Estimate, values: Sequence[float], n_folds: int, minimum: float = 0.0
) -> Estimate:
    """Return the mean of the folds' `values`, with the union of two intervals.

    Folds share training samples, so their values are correlated. The corrected resampled t interval
    (Nadeau and Bengio, 2003) allows for that, but has no width if the folds happen to agree.

    Args:
        pooled: The interval that treats all out-of-fold predictions as one test set.
        minimum: The lowest possible value.
    """
    mean, count, margin = fmean(values), len(values), 0.0
    if count > 1:
        margin = (compute_t_interval(values).high - mean) * math.sqrt(1 + count / (n_folds - 1))
    low, high = min(pooled.low, mean - margin), max(pooled.high, mean + margin)
    return Estimate(mean, max(low, minimum), min(high, 1.0))


def compute_paired_difference(differences: Array, groups: Array | None = None) -> Estimate:
    """Return the mean of per-sample differences in correctness, shape (n_seeds, n_samples).

    All seeds share the test set, so a difference of one sample in thirty can repeat for each seed
    and still be chance. The variance is therefore that over seeds plus that over samples, with
    Satterthwaite's degrees of freedom. The samples of one of `groups` count as one cluster.
    """
    (n_seeds, n_samples), mean = differences.shape, float(differences.mean())
    groups = np.arange(n_samples) if groups is None else groups
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    residuals = np.bincount(codes, differences.mean(axis=0) - mean)
    # A pseudo-count of one group for each model keeps the coverage when few samples differ.
    squares = float((residuals**2).sum() + 2 * sizes.mean() ** 2)
    group_dof = max(len(sizes) - 1, 1)
    components = [(squares * len(sizes) / group_dof / n_samples**2, group_dof)]
    if n_seeds > 1:
        components.append((float(differences.mean(axis=1).var(ddof=1)) / n_seeds, n_seeds - 1))
    variance = sum(component for component, _ in components)
    dof = variance**2 / sum(component**2 / count for component, count in components)
    margin = float(stats.t.ppf(0.975, dof)) * math.sqrt(variance)
    return Estimate(mean, max(mean - margin, -1.0), min(mean + margin, 1.0))
