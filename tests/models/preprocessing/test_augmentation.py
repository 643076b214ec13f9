import numpy as np
import pytest

from qloom.models import Augmentation

NO_CHANGE = dict.fromkeys(["rotation", "zoom", "shear", "shift", "bend", "thicken"], 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("change", NO_CHANGE)
def test_augmentation_applies_each_change_to_four_fifths(change, rng):
    images = rng.random((400, 9, 12, 1), np.float32)
    augmented = Augmentation(**NO_CHANGE | {change: getattr(Augmentation(), change)})(images, rng)
    assert np.mean(np.abs(augmented - images).max(axis=(1, 2, 3)) < 1e-5) == pytest.approx(0.2, 0.3)


def test_augmentation_flips_half_of_images(rng):
    images = rng.random((400, 5, 6, 1), np.float32)
    augmented = Augmentation(**NO_CHANGE, mirror=True)(images, rng)
    unchanged, flipped = (
        np.abs(augmented - x).max((1, 2, 3)) < 1e-5 for x in (images, images[:, :, ::-1])
    )
    assert (unchanged ^ flipped).all()
    assert flipped.mean() == pytest.approx(0.5, abs=0.1)
