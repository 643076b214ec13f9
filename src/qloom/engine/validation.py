"""Validates the arguments of a program. The kernels do not check their own."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qloom._utils.typing import Array
from qloom.circuits import Circuit, Noise
from qloom.engine.loss import DISCARD, Loss
from qloom.errors import InputError, InvalidParameterError

_NO_WEIGHTS = np.empty(0)


def check_circuit_and_noise(circuit: object, noise: object) -> None:
    if not isinstance(circuit, Circuit):
        raise InputError(
            f"circuit must be a qloom.Circuit; got {type(circuit).__name__}. "
            "Convert it with qloom.from_qiskit or qloom.from_pennylane."
        )
    if not isinstance(noise, Noise | None):
        expected = "a qloom.Noise, such as the result of qloom.hardware.noise_from_backend"
        raise InvalidParameterError("noise", expected, noise)


def check_array(
    values: ArrayLike,
    name: str,
    shape: tuple[int | None, ...],
    limit: float,
    *,
    allow_complex: bool = False,
) -> Any:
    """Return `values` as an array of `shape`, with magnitudes of at most `limit`.

    A `shape[0]` of None allows any length.
    """
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if array.dtype.kind not in ("biufc" if allow_complex else "biuf"):
        expected = "numbers" if allow_complex else "real numbers"
        raise InputError(f"{name} must contain {expected}; got dtype {array.dtype}.")
    if array.shape[1:] != shape[1:] or not array.ndim or shape[0] not in (None, len(array)):
        expected = ", ".join("n_samples" if size is None else str(size) for size in shape)
        raise InputError(f"{name} must have shape ({expected}); got {array.shape}.")
    if not is_bounded(array, limit):
        index = tuple(map(int, np.argwhere(~(np.abs(array.astype(complex)) <= limit))[0]))
        problem = "too large for this dtype" if np.isfinite(array[index]) else "NaN or infinite"
        raise InputError(f"{name}{list(index)} is {array[index]}: {problem}.")
    return array


def is_bounded(array: Array, limit: float) -> bool:
    """Return whether every real and imaginary part is in [-limit, limit], which NaN is not."""
    if not array.size:
        return True
    if array.dtype.kind == "c":
        array = array[..., None].view(array.real.dtype)
    # Two reductions need no temporary array.
    minimum, maximum = _find_extrema(array)
    return -limit <= minimum <= maximum <= limit


def build_loss(
    labels: ArrayLike,
    n_samples: int,
    n_outcomes: int,
    n_classes: int | None,
    beta: float,
    outcome_classes: ArrayLike | None,
    sample_weight: ArrayLike | None,
) -> Loss:
    """Validate the arguments of `Program.loss_and_grad`."""
    if not n_samples:
        raise InputError("X has no samples, so the loss is undefined.")
    if not 0 < beta < math.inf:
        raise InvalidParameterError("beta", "positive and finite", beta)
    if n_classes is not None and not 2 <= n_classes <= n_outcomes:
        expected = f"at least 2, and at most the number of outcomes, {n_outcomes}"
        raise InvalidParameterError("n_classes", expected, n_classes)
    max_classes = n_classes or n_outcomes
    if outcome_classes is None:
        n_classes, classes = max_classes, _get_modulo_classes(n_outcomes, max_classes)
    else:
        valid = range(DISCARD, max_classes)
        classes = _check_indices(outcome_classes, "outcome_classes", n_outcomes, valid)
        n_classes = n_classes or max(int(classes.max()) + 1, 2)
        if not (counts := np.bincount(classes + 1, minlength=n_classes + 1)[1:]).all():
            raise InputError(f"outcome_classes assigns no outcome to class {counts.argmin()}.")

    weights, total = _NO_WEIGHTS, float(n_samples)
    if sample_weight is not None:
        weights = check_array(sample_weight, "sample_weight", (n_samples,), 1e300).astype(float)
        if weights.min() < 0 or not (total := float(weights.sum())):
            raise InputError("sample_weight must be >= 0, and must not be all zero.")
    labels = _check_indices(labels, "y", n_samples, range(n_classes))
    return Loss(labels, weights, classes, int(n_classes), float(beta), 1 / total)


def _check_indices(values: ArrayLike, name: str, length: int, valid: range) -> Array:
    array = np.asarray(values)
    if array.shape != (length,):
        raise InputError(f"{name} must have shape ({length},); got {array.shape}.")
    if array.dtype.kind not in "biu" and (array.dtype.kind != "f" or (array % 1).any()):
        raise InputError(f"{name} must contain integer class indices; got dtype {array.dtype}.")
    minimum, maximum = _find_extrema(array)
    if minimum < valid.start or maximum >= valid.stop:
        actual = f"[{minimum}, {maximum}]"
        raise InputError(f"{name} must be in [{valid[0]}, {valid[-1]}]; got values in {actual}.")
    return np.ascontiguousarray(array, np.int64)


@lru_cache(maxsize=8)
def _get_modulo_classes(n_outcomes: int, n_classes: int) -> Array:
    return np.arange(n_outcomes) % n_classes


def _find_extrema(array: Array) -> tuple[float, float]:
    # On small arrays argmin and argmax are much faster than min and max, and also propagate NaN.
    # But they would copy an array that is strided or read-only.
    if array.flags.carray:
        return array.item(array.argmin()), array.item(array.argmax())
    return array.min().item(), array.max().item()
