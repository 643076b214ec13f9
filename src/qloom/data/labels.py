"""Decoding and validation of labels, and selection of rows by label."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from sklearn.utils import column_or_1d
lazy from sklearn.utils.multiclass import check_classification_targets

from qloom._utils.constraints import integer_range
from qloom._utils.messages import format_list
from qloom._utils.typing import Array, Indices
from qloom.data import limits
from qloom.data.normalization import get_match_key, match_spellings, normalize_text
from qloom.data.splitting import sample_stratified, shuffle_each_class
from qloom.errors import InputError, MessagePart, ParameterRef

_INTEGER = re.compile(r"([+-]?(?:0|[1-9]\d{0,17}))(?:[.,]0{1,2})?")


def encode_labels(y: Any, n_samples: int) -> tuple[Array, Indices]:
    """Validate the `y` of `fit`, which holds one label or one one-hot row per sample.

    Returns:
        The sorted classes, and each sample's class index, shape (n_samples,).
    """
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    try:
        if np.ndim(array := np.asarray(y)) == 2 and array.shape[1] > 1:
            y = flatten_labels(array, n_samples, "y")
        y = column_or_1d(y, warn=True)
        if y.dtype.kind not in "biu" and (missing := pd.isna(y)).any():
            raise ValueError(f"y contains NaN: {missing.sum()} row(s) have no label. Drop them.")
        if y.dtype.kind == "f" and np.isinf(y).any():
            raise ValueError("y contains infinity, which is not a label.")
        classes, labels = np.unique(y, return_inverse=True)
        check_classification_targets(y)
        limits.CLASSES.check(len(classes), "y")
    except ValueError as error:
        raise InputError(str(error)) from error
    except TypeError as error:
        raise InputError(f"The labels in y must all be of one type: {error}.") from error
    if len(labels) != n_samples:
        raise InputError(f"X has {n_samples} rows, but y has {len(labels)} labels.")
    if len(classes) < 2:
        raise InputError(f"y has 1 class, {classes.tolist()[0]!r}; a classifier needs at least 2.")
    return classes, labels


def flatten_labels(y: Array, n_samples: int, source: object) -> Array:
    """Return shape (n_samples,) labels from a vector, a row, a column or one-hot rows."""
    if y.shape[:1] != (n_samples,) and y.shape != (1, n_samples):
        raise InputError(f"{source} has {n_samples} samples, and labels of shape {y.shape}.")
    if y.size == n_samples:
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise InputError(f"{source} has a label that is NaN or infinite.")
        return y.reshape(-1)
    if y.ndim == 2 and np.isin(y, (0, 1)).all() and np.all(y.sum(axis=1) == 1):
        return np.asarray(y.argmax(axis=1))
    raise InputError(
        f"{source} has several labels per sample, shape {y.shape}; qloom takes one. For class "
        "probabilities, use y.argmax(axis=1)."
    )


def decode_labels(labels: Array, classes: Sequence[object] | None = None) -> Array:
    """Return `labels` as integers if all are plain integers, and otherwise as strings.

    Given the `classes` of a training set, they take the spelling and the type of those.
    """
    if labels.dtype.kind in "iu":
        distinct, codes = np.unique(labels, return_inverse=True)
    else:
        codes, distinct = pd.factorize(labels)
    texts = [normalize_text(v.decode() if type(v) is bytes else str(v)) for v in distinct.tolist()]
    if classes is not None:
        texts = match_spellings(texts, map(str, classes))
    integers = [match[1] for text in texts if (match := _INTEGER.fullmatch(text))]
    is_numeric = len(integers) == len(texts) and not (classes and isinstance(classes[0], str))
    return np.asarray((np.array(integers, np.int64) if is_numeric else np.array(texts, str))[codes])


def merge_spellings(counts: Counter[str], source: str, *advice: MessagePart) -> dict[str, str]:
    """Map each label to one spelling of its class: `1.0e+00` and `01` to `1`, `Cat` to `cat`."""
    by_key = defaultdict(list)
    for label, _ in counts.most_common():
        by_key[get_match_key(label)].append(label)
    merged: dict[str, str] = {}
    for key, labels in by_key.items():
        spelling = labels[0]
        if isinstance(key, Decimal):
            is_code = len(labels) == 1 and spelling.isdecimal()
            spelling = str(int(key)) if key == int(key) and not is_code else spelling
        # In "a" and "A", or "AaBb" and "aabb", letter case may be what distinguishes classes.
        elif len(labels) > 1 and (
            len(key) < 3 or set(labels) - {key, key.upper(), key.title(), key.capitalize()}
        ):
            raise InputError(
                f"{source} has the labels {format_list(labels)}, which differ only in letter "
                "case. Spell them alike, or if they are different classes, set ",
                *advice,
            )
        merged |= dict.fromkeys(labels, spelling)
    return merged


def check_classes(y: Array, source: str, *advice: MessagePart) -> None:
    """Raise InputError for one class or too many, and with `advice` for a continuous target."""
    classes, counts = np.unique(y, return_counts=True)
    if len(classes) < 2:
        raise InputError(f"{source} has only the class {format_list(classes)}; two are needed.")
    if advice and len(classes) > 10:
        keys = [get_match_key(str(label)) for label in classes[: limits.CLASSES.maximum]]
        numbers = [key for key in keys if isinstance(key, Decimal)]
        is_continuous = len(numbers) == len(keys) and (
            any(number != int(number) for number in numbers)
            or (np.median(counts) < 5 and max(numbers) - min(numbers) > len(classes) > 20)
        )
        if is_continuous or len(classes) > len(y) / 2:
            raise InputError(
                f"{source} has {len(classes):,} distinct values in {len(y):,} rows, so it holds "
                "measurements or identifiers, not classes. ",
                *advice,
            )
    limits.CLASSES.check(len(classes), source)


def select_labels(y: Array, classes: int | None, labels: Sequence[object] | None) -> Array:
    """Return the labels to keep: the first `classes` in sorted order, `labels`, or all."""
    present = np.unique(y)
    if classes is not None and labels is not None:
        raise InputError(
            "Set ", ParameterRef("classes"), " or ", ParameterRef("labels"), ", not both."
        )
    if classes is not None:
        integer_range(2, len(present)).check("classes", classes)
    if labels is None:
        return present[:classes]
    names = present.astype(str).tolist()
    requested = match_spellings(map(str, labels), names)
    if unknown := [label for label in requested if label not in names]:
        raise InputError(
            f"The data has no label {format_list(unknown)}; it has {format_list(names)}."
        )
    return present[np.isin(names, requested)]


def take_per_class(y: Array, count: int, draw: int | None = None) -> Indices:
    """Return the sorted indices of `count` rows per class: the first, or drawn with seed `draw`."""
    integer_range(1).check("per_class", count)
    classes, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    if counts.min() < count:
        raise InputError(
            f"Class '{classes[counts.argmin()]}' has {counts.min()} training rows, fewer than ",
            ParameterRef("per_class", count),
            ". Lower it, or exclude the class with ",
            ParameterRef("labels"),
            ".",
        )
    order = np.arange(len(y)) if draw is None else shuffle_each_class(labels, draw)
    return np.sort(sample_stratified(labels, np.full(len(classes), count), order))
