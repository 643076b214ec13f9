import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from qloom.models import TrainingData
from qloom.models.encoders.scaling import fit_projection, fit_table_scaler
from qloom.models.preprocessing.transforms import apply_transforms
from qloom.models.training.batches import Batch

NORMAL = np.random.default_rng(0).normal(size=500)
INDICES = np.arange(500)


def scale_column(column):
    X = column[:, None]
    steps, inverse = fit_table_scaler(TrainingData.read(X, np.arange(len(X)) % 2))
    scaled = apply_transforms(steps, X)
    return scaled[:, 0], apply_transforms(inverse, scaled)[:, 0]


@pytest.mark.parametrize("column", [NORMAL, INDICES / 7, INDICES % 5.0])
def test_scaler_only_standardizes_regular_column(column):
    np.testing.assert_allclose(
        scale_column(column)[0], (column - column.mean()) / column.std(), atol=1e-9
    )


@pytest.mark.parametrize(
    ("column", "n_outliers"),
    [
        (np.where(INDICES < 1, 99_999, NORMAL), 1),
        (np.where(INDICES < 15, -999, NORMAL), 15),
        (np.where(INDICES < 200, -999, NORMAL), 200),
        (np.where(INDICES < 10, 1e4 * NORMAL, NORMAL), 10),
        (np.exp(3 * NORMAL), 0),
    ],
    ids=["outlier", "rare sentinel", "common sentinel", "scattered outliers", "log-normal"],
)
def test_scaler_preserves_bulk_of_irregular_column(column, n_outliers):
    scaled, restored = scale_column(column)
    assert scaled[n_outliers:].std() > 0.15
    assert np.corrcoef(scaled[n_outliers:], NORMAL[n_outliers:])[0, 1] > 0.98
    np.testing.assert_allclose(restored[n_outliers:], column[n_outliers:], rtol=1e-6, atol=1e-6)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(arrays(np.float64, st.integers(4, 60), elements=st.floats(-1e17, 1e17)))
def test_scaler_is_monotonic_and_bounded(column):
    scaled, _ = scale_column(np.sort(column))
    assert (np.diff(scaled) >= -1e-9).all()
    assert np.abs(scaled).max() <= 8


def make_wide_table(n_informative, shift):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    X = rng.standard_normal((60, 1_000), np.float32)
    X[:, :n_informative] += shift * (y[:, None] - 0.5)
    return X, *fit_projection(Batch(X, y), rng)


def test_projection_keeps_span_for_dense_signal():
    X, project, unproject = make_wide_table(300, 0.5)
    assert project(X).shape == (60, 60)
    np.testing.assert_allclose(unproject(project(X)), X, atol=1e-3)


def test_projection_selects_columns_for_sparse_signal():
    X, project, _ = make_wide_table(4, 2.0)
    np.testing.assert_array_equal(np.sort(project(X)[:, :4]), np.sort(X[:, :4]))
