"""Rows that are not independent: identical rows, and rows with the same group value."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from qloom._utils.typing import Array, Indices

type Hashes = NDArray[np.uint64]

_CHUNK_VALUES = 1 << 16
_N_PROBE_COLUMNS = 4


def hash_rows(X: Any) -> Hashes:
    """Return a 64-bit hash of each row's features. Runs store them, so they never change."""
    if isinstance(X, np.ndarray) and X.dtype.kind == "c":
        X = np.hstack([X.real, X.imag])
    hashes = np.zeros(len(X), np.uint64)
    if not isinstance(X, np.ndarray):
        for name, key in zip(sorted(X), _make_keys(X.shape[1]), strict=True):
            column = X[name]
            is_number = column.dtype.kind in "biuf"
            words = _to_float32(column.to_numpy()).view("<u4") if is_number else hash_values(column)
            hashes += _mix_bits(words) * key
        return hashes
    chunk_size, keys = max(_CHUNK_VALUES // X[0].size, 1), None
    for start in range(0, len(X), chunk_size):
        chunk = X[start : start + chunk_size]
        chunk = chunk if X.ndim > 2 and X.dtype == np.uint8 else _to_float32(chunk)
        octets = np.ascontiguousarray(chunk).reshape(len(chunk), -1).view(np.uint8)
        words = np.pad(octets, ((0, 0), (0, -octets.shape[1] % 8))).view("<u8")
        keys = _make_keys(words.shape[1]) if keys is None else keys
        hashes[start : start + chunk_size] = _mix_bits(words) @ keys
    return hashes


def hash_values(values: pd.Series) -> Hashes:
    """Return a 64-bit hash of each string, and 0 for a missing value."""
    codes, distinct = pd.factorize(values)
    hashes = pd.util.hash_array(np.asarray(distinct, object), categorize=False)
    return np.asarray(np.append(hashes, np.uint64(0))[codes])


def hash_distinctive_rows(X: Any) -> Hashes | None:
    """Return `hash_rows(X)`, or None if equal rows are not copies of one sample.

    That is a table of a few discrete columns, in which independent samples often coincide: its
    rows still repeat five times on average once each column is shuffled.
    """
    hashes, max_distinct = hash_rows(X), max(len(X) / 5, 8)
    if X.ndim > 2 or _count_distinct(hashes) > max_distinct:
        return hashes
    rng = np.random.default_rng(0)
    shuffled = rng.permuted(X, axis=0) if isinstance(X, np.ndarray) else X.apply(rng.permutation)
    return hashes if _count_distinct(hash_rows(shuffled)) > max_distinct else None


def find_groups(X: Any, group_values: Iterable[Any] = ()) -> Indices | None:
    """Return a group id per row, or None if all rows are independent.

    Args:
        X: An array or a typed DataFrame. Identical rows share a group.
        group_values: Vectors of shape (n_samples,). Rows with an equal value share a group.
    """
    # In most tables the first columns already distinguish all rows.
    is_distinct = False
    if X.ndim == 2 and X.shape[1] > _N_PROBE_COLUMNS:
        first_columns = (X if isinstance(X, np.ndarray) else X.iloc)[:, :_N_PROBE_COLUMNS]
        is_distinct = _count_distinct(hash_rows(first_columns)) == len(X)
    hashes = None if is_distinct else hash_distinctive_rows(X)
    return merge_groups([*group_values] if hashes is None else [*group_values, hashes])


def merge_groups(vectors: Iterable[Any]) -> Indices | None:
    """Return the ids of the smallest groups that keep equal values of each vector together."""
    groups = None
    for values in map(np.asarray, vectors):
        if values.dtype.kind in "iu":
            if _count_distinct(values) == len(values):
                continue
            codes = np.unique(values, return_inverse=True)[1]
        else:
            codes = pd.factorize(values)[0]
            # A missing value matches no other.
            codes[codes < 0] = codes.max() + 1 + np.arange(np.sum(codes < 0))
        if codes.max() + 1 == (count := len(codes)):
            continue
        if groups is not None:
            graph = coo_array((np.ones(count, bool), (groups, count + codes)), (2 * count,) * 2)
            components = connected_components(graph, directed=False)[1]
            codes = np.unique(components[groups], return_inverse=True)[1]
        groups = codes
    return groups


def _count_distinct(values: Array) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(values))))


def _to_float32(values: Array) -> Array:
    """Round to the precision that models see, with one bit pattern for zero and one for NaN."""
    with np.errstate(over="ignore"):
        rounded: Array = values.astype("<f4") + np.float32(0)
    rounded[np.isnan(rounded)] = np.nan
    return rounded


def _make_keys(count: int) -> Hashes:
    return np.frombuffer(hashlib.shake_128(b"qloom").digest(8 * count), np.uint64) | np.uint64(1)


def _mix_bits(words: Array) -> Hashes:
    """Spread high bits downward, so that differences in them cannot cancel in a weighted sum."""
    mixed = words * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(32)
    return mixed
