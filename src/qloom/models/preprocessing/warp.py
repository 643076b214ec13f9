"""Resampling of a batch of images along an affine map and an elastic deformation."""

from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np

from qloom._utils.typing import Array
from qloom.engine.backends.cpu.jit import compile_cached
from qloom.engine.backends.cpu.kernels import Kernel

# The parameter of Keys' bicubic interpolation, as in OpenCV and PyTorch.
_CUBIC_SHARPNESS = -0.75


def warp_images(images: Array, affine: Array, displacements: Array) -> Array:
    """Sample float32 images at affine @ (x, y, 1) + displacement(x, y), with border padding.

    Args:
        images: (n, height, width, channels). x and y run from -1 to 1 across an image.
        affine: (n, 2, 3).
        displacements: (n, 2, k, k), on a coarse grid that is interpolated bicubically.
    """
    n_images, height, width, _ = images.shape
    # The sampling grid is linear in the coefficients, so it is one matrix product.
    coefficients = np.concatenate([affine, displacements.reshape(n_images, 2, -1)], axis=2)
    basis = _build_basis(height, width, displacements.shape[-1])
    grid = coefficients.reshape(2 * n_images, -1).astype(np.float32) @ basis
    warped = np.empty(images.shape, np.float32)
    _compile_sampler()(np.ascontiguousarray(images, np.float32), grid, warped)
    return warped


@lru_cache(4)
def _build_basis(height: int, width: int, grid_size: int) -> Array:
    """Return the images of x, y, 1 and each point of the coarse grid, as rows."""
    y, x = np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in (height, width)), indexing="ij")
    elastic = np.kron(*(_build_interpolation(grid_size, side) for side in (height, width)))
    return np.vstack([x.ravel(), y.ravel(), np.ones(x.size), elastic], dtype=np.float32)


def _build_interpolation(n_points: int, side: int) -> Array:
    """Return the weight of each of `n_points` at each pixel. The end points repeat outward."""
    points, a = np.arange(-1, n_points + 2), _CUBIC_SHARPNESS
    d = np.abs(points[:, None] - np.linspace(0, n_points - 1, side))
    weights = np.select(
        [d < 1, d < 2], [((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2]
    )
    return np.asarray(np.eye(n_points)[:, points.clip(0, n_points - 1)] @ weights)


def _sample_bilinear(images: Any, grid: Any, out: Any) -> None:
    n_images, height, width, n_channels = images.shape
    real, index, one = np.float32, np.uint32, np.uint32(1)
    x_scale, y_scale = real(width / 2), real(height / 2)
    last_column, last_row = index(width - 1), index(height - 1)
    for image in range(n_images):
        for channel in range(n_channels):
            for pixel_row in range(height):
                for pixel_column in range(width):
                    pixel = index(pixel_row * width + pixel_column)
                    x = (grid[2 * image, pixel] + real(1)) * x_scale - real(0.5)
                    y = (grid[2 * image + 1, pixel] + real(1)) * y_scale - real(0.5)
                    # These comparisons also replace NaN, which would index out of bounds.
                    x = min(x, real(last_column)) if x > 0 else real(0)
                    y = min(y, real(last_row)) if y > 0 else real(0)
                    left, top = index(x), index(y)
                    right, bottom = min(left + one, last_column), min(top + one, last_row)
                    x, y = x - real(left), y - real(top)
                    upper = images[image, top, left, channel]
                    upper += (images[image, top, right, channel] - upper) * x
                    lower = images[image, bottom, left, channel]
                    lower += (images[image, bottom, right, channel] - lower) * x
                    out[image, pixel_row, pixel_column, channel] = upper + (lower - upper) * y


@cache
def _compile_sampler() -> Kernel:
    source = numba.types.Array(numba.float32, 4, "C", readonly=True)
    signature = numba.none(source, numba.float32[:, ::1], numba.float32[:, :, :, ::1])
    return compile_cached(_sample_bilinear, signature)
