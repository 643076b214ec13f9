import numpy as np
import pytest

from qloom.models.encoders.muon import Muon, orthogonalize
from qloom.models.training.optimizers import apply_adam


@pytest.mark.parametrize("shape", [(5, 12), (12, 5), (1, 3)])
def test_orthogonalize_equalizes_singular_values(shape):
    matrix = np.random.default_rng(0).standard_normal(shape, np.float32)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalize(matrix) @ right.T
    np.testing.assert_allclose(core, np.diag(core.diagonal()), atol=1e-4)
    np.testing.assert_allclose(core.diagonal(), 1, atol=0.35)


def test_orthogonalize_keeps_zero_finite():
    assert not orthogonalize(np.zeros((3, 4), np.float32)).any()


def test_muon_applies_adam_outside_matrices():
    actual, expected, moments = np.zeros(20, "f"), np.zeros(20, "f"), np.zeros((2, 2, 20), "f")
    for step, gradient in enumerate(np.random.default_rng(0).standard_normal((3, 20), "f"), 1):
        Muon([(0, (2, 3)), (9, (3, 2))])(actual, gradient, moments[0], 0.1, step)
        apply_adam(expected, gradient, moments[1], 0.1, step)
    assert np.flatnonzero(np.isclose(actual, expected)).tolist() == [6, 7, 8]
    np.testing.assert_allclose(actual[15:], 6 * expected[15:], rtol=1e-5)
