"""The size, channel order and pixel scale of images, for the readers and the models alike."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from qloom._utils.typing import Array
from qloom.data.shift import make_shift_error

# The values of black and white.
type PixelRange = tuple[float, float]

_UNIT, _SIGNED, _BYTE, _WORD = (0.0, 1.0), (-1.0, 1.0), (0.0, 255.0), (0.0, 65535.0)
RANGE_BY_DTYPE = {"bool": _UNIT, "uint8": _BYTE, "uint16": _WORD}
_MAX_SAMPLE_IMAGES = 256


def limit_image_size(size: Sequence[float], max_side: int) -> tuple[int, int]:
    """Return (height, width) scaled down in proportion until neither exceeds `max_side`."""
    return scale_image_size(size, min(max_side, max(size[:2])))


def scale_image_size(size: Sequence[float], longer_side: float) -> tuple[int, int]:
    """Return (height, width) scaled in proportion so that the larger is `longer_side`."""
    height, width = (max(round(side * (longer_side / max(size[:2]))), 1) for side in size[:2])
    return height, width


def move_channels_last(X: Array) -> Array:
    """Return (n, channels, height, width) images with their channels last, and others as is."""
    if X.ndim != 4 or X.shape[1] > 4:
        return X
    _, first, middle, last = X.shape
    is_square = middle == last != first
    if (last > 4 and (first != middle or first in (1, 3) or last > 16)) or (
        is_square and (first == 1 or last == 4)
    ):
        return np.moveaxis(X, 1, 3)
    return X


def fit_pixel_range(X: Array) -> PixelRange:
    """Return the range of X's dtype, or else [0, 1] widened to hold every pixel."""
    return RANGE_BY_DTYPE.get(X.dtype.name) or (float(X.min(initial=0)), float(X.max(initial=1)))


def convert_pixels(X: Array, training_range: PixelRange) -> Array:
    """Return images on the training scale, if both scales are standard ones; otherwise X.

    The standard scales are [0, 1], [-1, 1], 8 bits and 16 bits. One scale is found for all of X.
    """
    if RANGE_BY_DTYPE.get(X.dtype.name) == training_range:
        return X
    target, (low, high) = _find_standard_range(*training_range), _measure_range(X)
    source = _find_standard_range(low, high)
    if X.dtype == np.uint8 and (high > 1 or target != _UNIT):
        source = _BYTE
    elif X.dtype == np.uint16 and high > 255:
        source = _WORD
    elif (source, target) == (_UNIT, _SIGNED) or (source, target) == (_BYTE, _WORD):
        # These are also valid bright or dark images on the training scale.
        source = None
    if source is None or target is None or source == target or low == high == 0:
        return X
    # Training values up to 100 are not known to be dark 8-bit pixels.
    if training_range[1] < 0.7 * target[1]:
        return X
    scale = np.float32((target[1] - target[0]) / (source[1] - source[0]))
    return (X.astype(np.float32) - source[0]) * scale + target[0]


def check_pixels(X: Array, training_range: PixelRange, source: object) -> None:
    """Raise InputError if the typical range of converted images is far from `training_range`."""
    if RANGE_BY_DTYPE.get(X.dtype.name) == training_range:
        return
    (black, white), (low, high) = training_range, _measure_range(X)
    span = white - black
    is_dark = white > 8 and 0 < high < max(1.5, span / 64) and (len(X) > 2 or high % 1 != 0)
    is_centered = black < -0.1 * white and (white > 1.5 or black < -0.75 * white)
    lacks_negatives = is_centered and len(X) >= 10 and X.min() >= 0
    if low < black - span or high > white + span or is_dark or lacks_negatives:
        raise make_shift_error(
            f"{source} has pixels from {low:g} to {high:g}, and the training images had pixels "
            f"from {black:g} to {white:g}."
        )


def _measure_range(X: Array) -> PixelRange:
    """Return the median minimum and maximum of the nonblank images, which no outlier moves."""
    sample = X[:: -(-len(X) // _MAX_SAMPLE_IMAGES)]
    sample = sample.reshape(len(sample), -1)
    ranges = np.array([sample.min(axis=1), sample.max(axis=1)], np.float64)
    ranges = ranges[:, ranges.any(axis=0)]
    low, high = map(median, ranges.tolist()) if ranges.size else (0.0, 0.0)
    return low, high


def _find_standard_range(low: float, high: float) -> PixelRange | None:
    if -1.01 <= low <= -0.5 and high <= 1.01:
        return _SIGNED
    for standard, min_high in ((_UNIT, 0), (_BYTE, 64), (_WORD, 16_384)):
        if low >= -0.1 * standard[1] and min_high < high <= 1.1 * standard[1]:
            return standard
    return None
