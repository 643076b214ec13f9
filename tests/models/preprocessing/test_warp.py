import numpy as np
import pytest
import torch
from torch.nn import functional

from qloom.models.preprocessing.warp import warp_images


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_warp_images_rotates_and_translates(rng):
    images = rng.random((1, 4, 4, 3), np.float32)
    zeros = np.zeros((1, 2, 3, 3), np.float32)
    rotated = warp_images(images, np.float32([[[0, -1, 0], [1, 0, 0]]]), zeros)
    np.testing.assert_allclose(rotated, np.rot90(images, axes=(1, 2)), atol=1e-6)
    translated = warp_images(images, np.float32([[[1, 0, 0], [0, 1, 0]]]), zeros + 0.5)
    np.testing.assert_allclose(translated[:, :-1, :-1], images[:, 1:, 1:], atol=1e-5)


@pytest.mark.parametrize("shape", [(9, 14, 1), (1, 5, 3), (6, 1, 2)])
def test_warp_images_matches_pytorch(shape, rng):
    images = rng.random((7, *shape), np.float32)
    affine, offsets = rng.standard_normal((7, 2, 3), "f"), rng.standard_normal((7, 2, 5, 5), "f")
    inputs = torch.tensor(images).permute(0, 3, 1, 2)
    grid = functional.affine_grid(torch.tensor(affine), inputs.shape, align_corners=False)
    elastic = functional.interpolate(torch.tensor(offsets), shape[:2], None, "bicubic", True)
    grid += elastic.permute(0, 2, 3, 1)
    expected = functional.grid_sample(inputs, grid, "bilinear", "border", False).permute(0, 2, 3, 1)
    np.testing.assert_allclose(warp_images(images, affine, offsets), expected, atol=1e-4)


@np.errstate(invalid="ignore")
def test_warp_images_clamps_non_finite_coordinates():
    affine = np.float32([[[0, 0, np.nan], [0, 0, np.inf]]])
    warped = warp_images(np.float32([[[[1]], [[2]]]]), affine, np.zeros((1, 2, 2, 2), "f"))
    assert (warped == 2).all()
