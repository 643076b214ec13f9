import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, ndtr

from qloom.metrics.confidence import (
    aggregate_folds,
    aggregate_seeds,
    compute_effective_size,
    compute_paired_difference,
    compute_t_interval,
)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(2, 12))
def test_t_interval_equals_t_test(seed, count):
    values = np.random.default_rng(seed).random(count)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert compute_t_interval(values.tolist()) == pytest.approx((values.mean(), *expected))


def test_aggregate_seeds_gives_wilson_interval_for_one_seed():
    assert aggregate_seeds([0.9], 30) == pytest.approx((0.9, 0.7438, 0.9654), abs=1e-4)


def test_aggregate_seeds_covers_test_set_and_seeds():
    agreeing, varying = aggregate_seeds([0.9] * 5, 30), aggregate_seeds([0.8, 0.9, 1.0], 30)
    assert agreeing == pytest.approx(aggregate_seeds([0.9], 30))
    assert varying.low < min(agreeing.low, compute_t_interval([0.8, 0.9, 1.0]).low)


def test_aggregate_folds_applies_nadeau_bengio_correction():
    accuracies = [0.5, 0.6, 0.7, 0.8, 0.9]
    margin = 2.7764 * np.sqrt((1 / 5 + 1 / 4) * 0.025)
    assert aggregate_folds(accuracies, 1000, 5) == pytest.approx(
        (0.7, 0.7 - margin, 0.7 + margin), abs=1e-4
    )


def simulate_coverage(rng, n_groups, group_size, separation, n_folds, n_runs):
    """Return how often the interval covers the exact accuracy of a nearest-centroid classifier.

    The two classes are unit Gaussians, so the accuracy of a fitted hyperplane has a closed form.
    The samples of a group share 80% of their variance.
    """
    groups, mean = np.arange(n_groups).repeat(group_size), np.array([separation, 0, 0, 0, 0])
    signs, folds = 1 - groups % 2 * 2, groups // 2 % n_folds

    def fit(X, signs):
        positive, negative = X[signs > 0].mean(axis=0), X[signs < 0].mean(axis=0)
        normal = (positive - negative) / np.linalg.norm(positive - negative)
        return normal, (positive + negative) @ normal / 2

    covered = []
    for _ in range(n_runs):
        X = signs[:, None] * mean + rng.normal(0, 0.8**0.5, (n_groups, 5))[groups]
        X += rng.normal(0, 0.2**0.5, X.shape)
        accuracies, size = [], 0
        for is_test in folds == np.arange(n_folds)[:, None]:
            normal, offset = fit(X[~is_test], signs[~is_test])
            correct_mask = np.sign(X[is_test] @ normal - offset) == signs[is_test]
            accuracies.append(correct_mask.mean())
            size += compute_effective_size(correct_mask, groups[is_test])
        normal, offset = fit(X, signs)
        truth = ndtr([mean @ normal - offset, mean @ normal + offset]).mean()
        _, low, high = aggregate_folds(accuracies, size, n_folds)
        covered.append(low <= truth <= high)
    return np.mean(covered)


@pytest.mark.parametrize(
    ("n_groups", "group_size", "separation", "n_folds"),
    [(60, 1, 0.0, 5), (200, 1, 0.5, 10), (60, 1, 2.0, 5), (30, 8, 1.0, 5)],
)
def test_aggregate_folds_covers_true_accuracy(n_groups, group_size, separation, n_folds):
    rng = np.random.default_rng(0)
    assert simulate_coverage(rng, n_groups, group_size, separation, n_folds, 300) >= 0.93


def test_paired_difference_counts_correlated_group_once():
    differences = np.random.default_rng(0).integers(-1, 2, (3, 40))
    grouped = compute_paired_difference(differences.repeat(6, axis=1), np.arange(40).repeat(6))
    assert grouped == pytest.approx(compute_paired_difference(differences))


@pytest.mark.parametrize("n_different", range(9))
def test_paired_difference_agrees_with_sign_test(n_different):
    differences = np.zeros((5, 30))
    differences[:, :n_different] = 1
    assert (compute_paired_difference(differences).low > 0) == (2 * 0.5**n_different < 0.05)


@pytest.mark.parametrize(("seed_std", "sample_std"), [(0.0, 3.0), (1.0, 0.0), (0.5, 2.0)])
def test_paired_difference_controls_false_positives(seed_std, sample_std):
    rng = np.random.default_rng(0)

    def sample_correct_mask():
        logits = 1.5 + rng.normal(0, seed_std, (5, 1)) + rng.normal(0, sample_std, 200)
        return (rng.random((5, 200)) < expit(logits)).astype(float)

    estimates = [
        compute_paired_difference(sample_correct_mask() - sample_correct_mask())
        for _ in range(1000)
    ]
    # 5%, plus three standard errors of 1,000 draws.
    assert np.mean([not low <= 0 <= high for _, low, high in estimates]) < 0.071
