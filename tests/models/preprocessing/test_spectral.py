"""Cosine features, and their augmentation."""

import numpy as np
import pytest
from scipy.fft import dctn

from qloom.models import Augmentation
from qloom.models.preprocessing.spectral import CosineAugmenter, CosineFeatures


@pytest.mark.parametrize("shape", [(28, 28, 1), (9, 20, 3), (2, 3, 1)])
def test_cosine_features_match_scipy(shape):
    images, features = (
        np.random.default_rng(0).random((3, *shape)),
        CosineFeatures.from_shape(shape, 96),
    )
    spectra = dctn(images, axes=(1, 2, 3), norm="ortho")
    expected = spectra[:, *np.transpose(features.frequencies)] * features.scales
    expected /= np.sqrt(np.mean(expected**2, axis=1, keepdims=True))
    assert expected.shape == (3, min(96, images[0].size))
    np.testing.assert_allclose(features(images), expected, atol=1e-12)


def test_cosine_features_of_a_black_image_are_zero():
    assert not CosineFeatures.from_shape((8, 8, 1), 20)(np.zeros((1, 8, 8, 1))).any()


def test_cosine_augmenter_applies_the_warp_of_the_pixels():
    shape, rng = (6, 10, 3), np.random.default_rng(0)
    features, image = CosineFeatures.from_shape(shape, 120), rng.random((1, *shape), np.float32)
    mirror = Augmentation(rotation=0, zoom=0, shear=0, shift=0, bend=0, mirror=True)
    augmenter = CosineAugmenter(features, mirror, rng)
    outputs = np.concatenate([augmenter(features(image), rng) for _ in range(40)])
    candidates = features(np.concatenate([image, image[:, :, ::-1]]))
    errors = np.abs(outputs[:, None] - candidates).max(axis=2)
    assert errors.min(axis=1).max() < 1e-4
    assert set(errors.argmin(axis=1)) == {0, 1}
