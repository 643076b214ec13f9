"""Quantum states as input: rows of complex amplitudes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qloom._utils.typing import Array
from qloom.errors import InputError
from qloom.models.preprocessing.inputs import ArrayInput
from qloom.models.preprocessing.transforms import Transform


@dataclass(frozen=True, eq=False)
class StateInput(ArrayInput, kind="states"):
    """A table of finite real or complex amplitudes, which are passed on unchanged."""

    def check(self, X: Any, owner: str) -> Array:
        states = np.asarray(X)
        if states.dtype.kind not in "biufc" or states.shape[1:] != self.input_shape or not len(X):
            raise InputError(
                f"{owner} expects states of shape (n_samples, {self.n_columns}); got "
                f"{states.dtype} values of shape {states.shape}."
            )
        return states

    def __call__(self, X: Array) -> Array:
        if X.dtype.kind != "c":
            return super().__call__(X)
        return super().__call__(split_complex(X)).view(np.complex128)


@dataclass(frozen=True, eq=False)
class SplitComplex(Transform, kind="split complex"):
    """Replaces each complex column by its real and imaginary parts, for a classical model."""

    def __call__(self, batch: Array) -> Array:
        return split_complex(batch)


def split_complex(values: Array) -> Array:
    """Return the interleaved real and imaginary parts: (n, m) becomes (n, 2 * m)."""
    return np.ascontiguousarray(values, np.complex128).view(np.float64)


def is_complex_table(X: Any) -> bool:
    """Return whether X is a 2-D complex array, or a list whose first row is complex."""
    if isinstance(X, list | tuple):
        X = np.asarray(X[:1])
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind == "c"
