"""Stratified and grouped sampling, and the detection of groups."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qloom import InputError, data
from qloom.data.grouping import find_groups, hash_rows

PROPERTY = settings(derandomize=True, deadline=None, database=None, max_examples=60)
SEEDS = st.integers(0, 2**32 - 1)


@PROPERTY
@given(st.lists(st.integers(0, 4), min_size=1, max_size=80), SEEDS)
def test_split_train_test_is_stratified_partition(labels, seed):
    y = np.array(labels)
    train, test = data.split_train_test(y, seed)
    assert sorted([*train, *test]) == list(range(len(y)))
    assert set(y[train]) == set(labels)
    for label in set(labels):
        assert abs(np.sum(y[test] == label) - labels.count(label) / 5) < 1
    np.testing.assert_array_equal(data.split_train_test(y, seed, -np.arange(len(y)))[1], test)


@PROPERTY
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 20)), min_size=1, max_size=80), SEEDS)
def test_samplers_keep_groups_on_one_side(rows, seed):
    y, groups = np.array(rows).T
    labels, rng = np.unique(y, return_inverse=True)[1], np.random.default_rng(seed)
    is_test = np.isin(np.arange(len(y)), data.split_train_test(y, seed, groups)[1])
    is_validation = data.sample_validation_mask(labels, 0.3, rng, groups)
    for sides in is_test, is_validation, data.assign_folds(labels, 3, rng, groups):
        assert len(set(zip(groups, sides, strict=True))) == len(set(groups))
    assert set(y[~is_test]) == set(y[~is_validation]) == set(y)


@pytest.mark.parametrize("labels", [np.arange(400) // 200, np.arange(400) % 2])
def test_samplers_balance_groups(labels):
    groups, rng = np.arange(400) // 4, np.random.default_rng(0)
    assert np.bincount(labels[data.split_train_test(labels, 0, groups)[1]]).tolist() == [40, 40]
    assert np.bincount(2 * data.assign_folds(labels, 5, rng, groups) + labels).tolist() == [40] * 10


def test_find_groups_merges_identical_rows_and_group_values():
    X = np.random.default_rng(0).random((12, 3))
    assert find_groups(X) is None
    X[2] = X[1]
    groups = find_groups(X, [["a", "a", "b", "b", None, None, *"cdefgh"]])
    assert len(set(groups[:4])) == 1
    assert len(set(groups)) == 9


def test_hash_rows_tells_sign_flips_apart_and_ignores_dtype():
    signs = 1 - 2 * (np.arange(1024)[:, None] >> np.arange(10) & 1)
    assert len(set(hash_rows(signs))) == len(set(hash_rows(pd.DataFrame(signs)))) == 1024
    np.testing.assert_array_equal(hash_rows(signs * 1.0), hash_rows(signs))


def test_hash_rows_tells_complex_conjugates_apart():
    assert len(set(hash_rows(np.array([[1, 1j], [1, -1j], [1, 1j]])))) == 2


def test_hash_rows_matches_stored_values():
    assert hash_rows(np.array([[1.5, -2.0, 0.0]])).tolist() == [1613401940250906122]
    assert hash_rows(pd.DataFrame({"x": [1.5], "c": ["red"]})).tolist() == [15646342339549310155]


def test_encode_labels_decodes_one_hot_and_refuses_continuous():
    classes, labels = data.encode_labels(np.eye(3)[[2, 0, 1, 2]], 4)
    assert (classes.tolist(), labels.tolist()) == ([0, 1, 2], [2, 0, 1, 2])
    with pytest.raises(InputError, match="argmax"):
        data.encode_labels(np.full((4, 2), 0.5), 4)
    with pytest.raises(InputError, match="continuous"):
        data.encode_labels([0.1, 0.2, 0.3], 3)
