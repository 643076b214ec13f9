"""Decoding image files of any size, mode and depth into one array."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
lazy from PIL import ExifTags, Image, ImageOps

from qloom._utils.typing import Array
from qloom.data import limits
from qloom.data.options import ReadOptions
from qloom.data.pixels import scale_image_size
from qloom.data.samples import Samples
from qloom.data.schema import ArraySchema
from qloom.errors import InputError

# Pillow reads more, but for some formats it does so by running another program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".pgm", ".ppm", ".pbm", ".avif"),
)
MAX_SIDE = 64
# The input size of pretrained image networks.
PRETRAINED_IMAGE_SIZE = 224
_BATCH_SIZE = 64
_BACKGROUNDS = (255, 0, 128)
_MIN_CONTRAST = 48
_MAX_BACKGROUND_SAMPLES = 200


class _Header(NamedTuple):
    height: int
    width: int
    is_color: bool
    is_high_depth: bool
    is_transparent: bool


def read_training_images(samples: Samples, options: ReadOptions) -> tuple[Samples, ArraySchema]:
    """Decode the files in `samples.X` to one size, mode and depth, and return that schema too.

    The size is the median, with the longer side `options.image_size` or at most `MAX_SIDE`. The
    images have color if any file has, and 16 bits if any file has.
    """
    paths = samples.X
    headers = list(_map_paths(_read_header, paths))
    size = median(h.height for h in headers), median(h.width for h in headers)
    shape: tuple[int, ...] = scale_image_size(size, options.image_size or min(max(size), MAX_SIDE))
    shape += (3,) * any(header.is_color for header in headers)
    bits = 16 if any(header.is_high_depth for header in headers) else 8
    transparent = paths[[h.is_transparent and options.format_version > 1 for h in headers]]
    schema = ArraySchema(shape, f"uint{bits}", 0, 2**bits - 1, _select_background(transparent))
    images = read_images(paths, schema)
    if images.ndim == 4 and all((image == image[..., :1]).all() for image in images):
        images, schema = images[..., 0].copy(), replace(schema, shape=shape[:2])
    return replace(samples, X=images), schema


def _select_background(paths: Sequence[Path]) -> int:
    """Return the gray level that contrasts with the most transparent images, preferably white."""

    def find_low_contrast_backgrounds(path: Path) -> Array:
        with _open_image(path) as image:
            rgba = np.asarray(image.convert("RGBA").resize((64, 64), Image.Resampling.NEAREST))
        visible = rgba[rgba[..., 3] > 0, :3].astype(np.int16)
        if not len(visible) or rgba[..., 3].min() == 255:
            return np.zeros(len(_BACKGROUNDS), bool)
        return np.array([np.abs(visible - gray).mean() < _MIN_CONTRAST for gray in _BACKGROUNDS])

    sample = paths[:: len(paths) // _MAX_BACKGROUND_SAMPLES + 1]
    counts = sum(_map_paths(find_low_contrast_backgrounds, sample), np.zeros(len(_BACKGROUNDS)))
    return _BACKGROUNDS[int(counts.argmin())]


def read_images(paths: Sequence[Path], schema: ArraySchema) -> Array:
    """Decode image files to the size, channels and range of the training set."""
    if len(schema.shape) < 2 or tuple(schema.shape[2:]) not in ((), (3,)):
        raise InputError(
            f"The model takes samples of shape {tuple(schema.shape)}, which are not gray or RGB "
            "images, so it cannot read image files."
        )
    size = len(paths) * math.prod(schema.shape) * np.dtype(schema.dtype).itemsize
    limits.UNPACKED_BYTES.check(size, f"The set of {len(paths):,} images")
    images = np.empty((len(paths), *schema.shape), schema.dtype)
    for index, pixels in enumerate(_map_paths(partial(_decode_image, schema=schema), paths)):
        images[index] = pixels
    return images


def _map_paths[T](read: Callable[[Path], T], paths: Sequence[Path]) -> Iterator[T]:
    """Yield `read` of each path in order, computed on several threads."""
    batches = batched(paths, _BATCH_SIZE, strict=False)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        pool = ThreadPoolExecutor(min(os.process_cpu_count() or 1, 8))
        try:
            for batch in pool.map(lambda batch: list(map(read, batch)), batches):
                yield from batch
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            limits.PIXELS.check(image.width * image.height, path)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has over {limits.PIXELS.maximum:,} pixels.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not a readable image ({error}). Remove it.") from error


def _read_header(path: Path) -> _Header:
    with _open_image(path) as image:
        width, height = image.size
        # Pillow reports a TIFF's size already rotated, and looks for a PNG's EXIF by decoding it.
        is_tagged = "exif" in image.info and image.format != "TIFF"
        if is_tagged and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        is_color = Image.getmodebase(image.mode) != "L"
        return _Header(height, width, is_color, _is_high_depth(image), image.has_transparency_data)


def _is_high_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _decode_image(path: Path, schema: ArraySchema) -> Array:
    height, width, *channels = schema.shape
    with _open_image(path) as image:
        # Lets a large JPEG be decoded at a fraction of its size.
        image.draft(None, (2 * max(height, width),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        if _is_high_depth(image):
            white = 1 if image.mode == "F" else 65_535
            values = np.asarray(image, np.float32)
            if not 0 <= values.min() <= values.max() <= white:
                raise InputError(f"{path} has pixels outside 0 to {white}. Save it with 16 bits.")
            opaque = Image.fromarray(values)
        else:
            white, opaque = (
                255,
                _composite_on_gray(image, schema.background).convert("RGB" if channels else "L"),
            )
        pixels = np.asarray(opaque.resize((width, height), Image.Resampling.BILINEAR), np.float64)
    pixels = schema.low + pixels * (schema.high - schema.low) / white
    pixels = pixels if np.dtype(schema.dtype).kind == "f" else np.rint(pixels)
    return pixels[..., None] if pixels.ndim < len(schema.shape) else pixels


def _composite_on_gray(image: Image.Image, gray: int) -> Image.Image:
    if not image.has_transparency_data:
        return image
    background = Image.new("RGBA", image.size, (gray, gray, gray, 255))
    return Image.alpha_composite(background, image.convert("RGBA"))
