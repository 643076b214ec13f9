"""NumPy files, and the checks that every array of samples goes through."""

import logging
import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
lazy import pandas as pd

from qloom._utils.messages import format_list
from qloom._utils.typing import Array
from qloom.data import limits, pixels, shift
from qloom.data.labels import flatten_labels
from qloom.data.samples import Samples, Splits
from qloom.data.schema import ArraySchema, Column, TableSchema
from qloom.errors import InputError, ParameterRef

log = logging.getLogger(__name__)

SUFFIXES = (".npz", ".npy")

# The names of samples and labels, in lower case: those of Keras, of MedMNIST, and others.
_KEY_PATTERNS = [
    ("x_{}", "y_{}"),
    ("{}_images", "{}_labels"),
    ("{}_x", "{}_y"),
    ("{}_data", "{}_labels"),
]
_UNSPLIT_KEYS = [
    *product(("x", "images", "image", "data", "features"), ("y", "labels", "label", "target")),
    ("arr_0", "arr_1"),
]
_KEYS = {
    split: [(x.format(name), y.format(name)) for name in names for x, y in _KEY_PATTERNS]
    + (_UNSPLIT_KEYS if split == "train" else [])
    for split, names in {"train": ["train"], "test": ["test", "val", "valid", "validation"]}.items()
}


def read_numpy(path: Path, labeled: bool) -> Splits:
    """Return the samples of an .npz or .npy file."""
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return {"train": make_samples(_read_array(file, path), None, path)}
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, path, labeled)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"{path} is corrupt or is not a NumPy file ({error}).") from error


def _read_archive(archive: zipfile.ZipFile, path: Path, labeled: bool) -> Splits:
    limits.UNPACKED_BYTES.check(sum(member.file_size for member in archive.infolist()), path)
    members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}

    unused = set(members)

    def read_member(key: str) -> Array:
        unused.discard(key)
        with archive.open(members[key]) as file:
            return _read_array(file, f"{key} in {path}")

    splits = {}
    # The roles of several unnamed arrays are ambiguous.
    for split, pairs in () if "arr_2" in members else _KEYS.items():
        if present := [(x, y) for x, y in pairs if x in members]:
            x, y = max(present, key=lambda pair: labeled and pair[1] in members)
            splits[split] = make_samples(
                read_member(x), read_member(y) if y in members else None, path
            )
    if not splits and len(members) == 1:
        splits["train"] = make_samples(read_member(*members), None, path)
    if not splits:
        raise InputError(
            f"{path} holds {format_list(members)}. Name its arrays X and y, or x_train, y_train, "
            "x_test and y_test."
        )
    if unused or ("test" in splits and "test" not in x):
        used = format_list([key for key in members if key not in unused])
        log.warning("Of the arrays %s in %s, used %s.", format_list(members), path, used)
    return splits


def _read_array(file: IO[bytes], source: object) -> Array:
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{source} holds Python objects, and loading those could run code. Save it again as "
            "numbers or text, with .astype(float) or .astype(str)."
        )
    limits.check_array(shape, dtype.itemsize, source)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)


def make_samples(X: Array, y: Array | None, source: object) -> Samples:
    """Return rows, or images with their channels last, with one label for each."""
    if X.dtype.kind not in "biuf":
        raise InputError(f"{source}: samples must be real numbers; got {X.dtype}.")
    X = pixels.move_channels_last(X)
    if X.ndim == 4 and X.shape[3] == 1:
        X = X[..., 0]
    if not (X.size and (X.ndim in (2, 3) or (X.ndim == 4 and X.shape[3] <= 4))):
        raise InputError(
            f"{source}: samples have shape {X.shape}. qloom takes rows (n, features) or images "
            "(n, height, width) with up to 4 channels, and not volumes."
        )
    labels = None if y is None else flatten_labels(y, len(X), source)
    return Samples(np.ascontiguousarray(X), labels)


def allow_missing_values(samples: Samples) -> Samples:
    """Return rows that contain NaN as a table, in which NaN is a missing value."""
    X = samples.X
    if not (isinstance(X, np.ndarray) and X.ndim == 2 and np.isnan(X.min())):
        return samples
    names = [f"column {index + 1}" for index in range(X.shape[1])]
    schema = TableSchema(dict.fromkeys(names, Column("number")), f"column {len(names) + 1}", False)
    return replace(samples, X=convert_to_frame(X, names, "X"), schema=schema)


def convert_to_frame(X: Array, names: Sequence[str], source: object) -> pd.DataFrame:
    if X.shape[1:] != (len(names),):
        raise InputError(
            f"{source} has samples of shape {X.shape[1:]}, and the model takes a table with the "
            f"columns {format_list(names)}."
        )
    return pd.DataFrame(X, columns=names, dtype=np.float64)


def reshape_to_images(samples: Samples, shape: Sequence[int], source: object) -> Samples:
    """Return rows of pixels, in row-major order, as images of `shape`."""
    X, parameter = samples.X, ParameterRef("image_shape", tuple(shape))
    if X.shape[1:] != (math.prod(shape),):
        raise InputError(
            parameter, f" needs {math.prod(shape)} features; {source} has {X.shape[1:]}."
        )
    if samples.is_table:
        for name, column in X.items():
            if column.dtype.kind != "f" or column.hasnans:
                raise InputError(
                    f"{source}: column {name!r} lacks a number in some row, for ", parameter, "."
                )
        X = X.to_numpy(np.float32)
        if X.min() >= 0 and 127 < X.max() <= 255 and np.array_equal(X, X.astype(np.uint8)):
            X = X.astype(np.uint8)
    return replace(samples, X=make_samples(X.reshape(len(X), *shape), None, source).X)


def fit_schema(X: Array) -> ArraySchema:
    if X.ndim == 2:
        return ArraySchema(X.shape[1:], X.dtype.name, 0, 1, bounds=shift.fit_bounds(X))
    if not np.isfinite(pixel_range := pixels.fit_pixel_range(X)).all():
        raise InputError("The images contain NaN or infinity. Replace those pixels.")
    return ArraySchema(X.shape[1:], X.dtype.name, *pixel_range)


def convert_to_schema(X: Any, schema: ArraySchema, source: object, allow_shift: bool) -> Array:
    """Return X in the shape of the training samples and, for images, on their pixel scale."""
    array, shape = np.asarray(X), tuple(schema.shape)
    flat = (math.prod(shape),)
    is_flattened = flat in (array.shape[1:], shape) and array[0].size == flat[0]
    if array.shape[1:] != shape and not is_flattened:
        raise InputError(
            f"{source} has samples of shape {array.shape[1:]}; the model takes {shape}."
        )
    array = array.reshape(len(array), *shape)
    if len(shape) == 1:
        if schema.bounds is not None and not allow_shift:
            shift.check_bounds(array, schema.bounds, range(shape[0]), source)
        return array
    if np.isnan(array.min()):
        raise InputError(f"{source} has an image with a missing pixel.")
    array = pixels.convert_pixels(array, (schema.low, schema.high))
    if not allow_shift:
        pixels.check_pixels(array, (schema.low, schema.high), source)
    if schema.dtype in ("uint8", "uint16") and array.dtype != schema.dtype:
        return np.rint(np.clip(array, 0.0, schema.high)).astype(schema.dtype)
    return array
