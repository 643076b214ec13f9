"""Raw input, validated and converted to numbers: arrays and images."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array

from qloom._utils.typing import Array
from qloom.data import limits, pixels, shift
from qloom.data.schema import ArraySchema, Schema
from qloom.errors import InputError
from qloom.models.preprocessing.transforms import Transform

MAX_CHANNELS = 16
# Squares of larger numbers overflow single precision, in which models train.
_MAX_MAGNITUDE = 1e18


class InputTransform(Transform):
    """The first step of every model, which takes what the user passes as X."""

    @property
    @abstractmethod
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one raw sample."""

    @property
    @abstractmethod
    def output_shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def check(self, X: Any, owner: str) -> Array:
        """Return X as the array whose slices this transform takes. Errors name `owner`."""

    @abstractmethod
    def check_distribution(self, X: Array) -> None:
        """Raise InputError if most of the result of `check` is far outside the training data."""

    def get_schema(self) -> Schema | None:
        """Return the schema with which `qloom.data.read` reads later files, if one is stored."""
        return None


def as_array(X: Any) -> Array:
    """Return X as a numeric array with at least one row and one column, not copied if it is one."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim > 1 and X.size:
        array = np.asarray(X)
    else:
        try:
            array = check_array(X, allow_nd=True, ensure_all_finite=False, input_name="X")
        except ValueError as error:
            raise InputError(str(error)) from error
    if np.ma.is_masked(X):
        raise InputError("X has masked values. Pass a DataFrame with NaN where one is missing.")
    if array.ndim > 4 or not array.size:
        raise InputError(
            "X must have shape (n_samples, n_features) or (n_samples, height, width[, channels]); "
            f"got {array.shape}."
        )
    limits.check_array(array.shape, array.itemsize, "X")
    return array


def check_numbers(X: Array, source: str = "X") -> Array:
    """Return X, unless it has NaN or a value that would overflow in training."""
    if X.dtype.kind == "f" and not float(np.abs(X).max(initial=0)) <= _MAX_MAGNITUDE:
        if np.isnan(X).any():
            raise InputError(
                f"{source} contains NaN. Only a DataFrame's columns may have missing values."
            )
        raise InputError(f"{source} contains infinity or a value beyond {_MAX_MAGNITUDE:g}.")
    return X


def check_width(actual: int, expected: int, owner: str) -> None:
    if actual != expected:
        raise InputError(
            f"X has {actual} features, but {owner} is expecting {expected} features as input."
        )


@dataclass(frozen=True, eq=False)
class ArrayInput(InputTransform, kind="numbers"):
    """A table of finite numbers, unchanged. `bounds` is the result of `shift.fit_bounds`."""

    n_columns: int
    bounds: Array | None = None

    @classmethod
    def fit(cls, X: Array) -> Self:
        return cls(X.shape[1], shift.fit_bounds(X))

    @property
    def n_parameters(self) -> int:
        return 0

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.n_columns,)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.input_shape

    def check(self, X: Any, owner: str) -> Array:
        array = as_array(X)
        if array.ndim != 2:
            raise InputError(
                f"{owner} was fitted on a table of {self.n_columns} columns; "
                f"got shape {array.shape}."
            )
        check_width(array.shape[1], self.n_columns, owner)
        return array

    def check_distribution(self, X: Array) -> None:
        if self.bounds is not None:
            shift.check_bounds(X, self.bounds, range(self.n_columns), "X")

    def get_schema(self) -> Schema | None:
        if self.bounds is None:
            return None
        return ArraySchema(self.input_shape, "float64", 0, 1, bounds=self.bounds)

    def __call__(self, X: Array) -> Array:
        return check_numbers(X).astype(np.float64)


@dataclass(frozen=True, eq=False)
class ImageInput(InputTransform, kind="images"):
    """Images of one size, as float32 in [0, 1] with a channel axis.

    Attributes:
        black: The lower end of the training images' pixel range.
        white: Its upper end.
        whole: Whether their dtype implied that range.
    """

    shape: Sequence[int]
    black: float
    white: float
    whole: bool

    @classmethod
    def fit(cls, X: Array) -> Self:
        X = pixels.move_channels_last(X)
        if X.ndim == 4 and X.shape[3] > MAX_CHANNELS:
            raise InputError(
                f"Images have shape (n, height, width, channels) with at most {MAX_CHANNELS} "
                f"channels; got {X.shape}. If the channels come first, use X.transpose(0, 2, 3, 1)."
            )
        black, white = check_numbers(np.array(pixels.fit_pixel_range(X))).tolist()
        return cls(X.shape[1:], black, white, whole=X.dtype.name in pixels.RANGE_BY_DTYPE)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.shape)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.shape[:2], math.prod(self.shape[2:]))

    def check(self, X: Any, owner: str) -> Array:
        array = as_array(X)
        for images in (array, np.moveaxis(array, 1, -1) if array.ndim == 4 else array):
            if (*images.shape[1:3], math.prod(images.shape[3:])) == self.output_shape:
                return pixels.convert_pixels(images, (self.black, self.white))
        raise InputError(
            f"{owner} was fitted on images of shape {self.input_shape}, so X must have shape "
            f"(n_samples, {', '.join(map(str, self.shape))}); got {array.shape}."
        )

    def check_distribution(self, X: Array) -> None:
        pixels.check_pixels(X, (self.black, self.white), "X")

    def __call__(self, X: Array) -> Array:
        images = check_numbers(X).astype(np.float32, order="C").reshape(len(X), *self.output_shape)
        images -= self.black
        images /= self.white - self.black
        return images.clip(0, 1, out=images)
