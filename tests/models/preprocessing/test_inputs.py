"""Channel order and pixel scale of images, and the scale of arrays."""

import numpy as np
import pytest

from qloom import InputError
from qloom.models.preprocessing.dataframe import fit_input

BYTES = np.random.default_rng(0).integers(256, size=(20, 8, 8), dtype=np.uint8)
SCALES = {
    "uint8": BYTES,
    "uint16": BYTES.astype(np.uint16) * 257,
    "0 to 1": BYTES / 255,
    "0 to 255": BYTES.astype(np.float32),
    "int64": BYTES.astype(np.int64),
    "-1 to 1": BYTES / 127.5 - 1,
}
# These could also be bright or dark images on the training scale.
AMBIGUOUS = {("-1 to 1", "0 to 1"), ("uint16", "0 to 255"), ("uint16", "int64")}


def encode_features(training, later):
    reader, *_ = fit_input(training)
    reader.check_distribution(checked := reader.check(later, "The model"))
    return reader(checked)


@pytest.mark.parametrize("later", SCALES)
@pytest.mark.parametrize("training", SCALES)
def test_images_convert_between_standard_scales(training, later):
    if (training, later) in AMBIGUOUS:
        with pytest.raises(InputError, match=r"has pixels from.*allow_shift=True"):
            encode_features(SCALES[training], SCALES[later])
    else:
        actual = encode_features(SCALES[training], SCALES[later])
        np.testing.assert_allclose(actual[..., 0], BYTES / 255, atol=1e-6)


@pytest.mark.parametrize("value", [1.001, 300])
def test_images_share_one_scale_despite_outlier_pixel(value):
    later = BYTES / 255
    later[0, 0, 0] = value
    np.testing.assert_allclose(encode_features(BYTES, later)[..., 0], later.clip(0, 1), atol=1e-6)


@pytest.mark.parametrize(
    ("training", "later"),
    [
        (BYTES / 16, BYTES),
        (BYTES / 16, BYTES / 255),
        (BYTES / 255, BYTES / 16),
        (BYTES, BYTES / 80 - 1),
    ],
)
def test_images_refuse_nonstandard_scale(training, later):
    with pytest.raises(InputError, match="has pixels from"):
        encode_features(training, later)


@pytest.mark.parametrize("shape", [(8, 8, 1), (4, 4, 1), (8, 8, 3), (4, 4, 3), (6, 12, 3)])
def test_images_may_have_channels_first(shape):
    last = np.random.default_rng(0).random((5, *shape))
    first = last.transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(encode_features(first, first), encode_features(last, last))
    np.testing.assert_array_equal(encode_features(last, first), encode_features(last, last))


def test_array_refuses_rescaled_column_but_not_outlier_row():
    X = np.random.default_rng(0).normal(size=(50, 3))
    with pytest.raises(InputError, match="column 1,"):
        encode_features(X, X * [1, 1000, 1])
    for later in np.vstack([X, X[:1] * 1000]), X[:1] * 1000:
        np.testing.assert_array_equal(encode_features(X, later), later)
