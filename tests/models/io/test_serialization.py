import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from qloom import Noise, circuits
from qloom.models.io.serialization import Serializable, pack, unpack
from qloom.models.preprocessing.transforms import Affine, Pad

ARRAYS = arrays(st.sampled_from(["f4", "f8", "i8", "?"]), array_shapes(min_side=0, max_side=3))
LEAVES = st.one_of(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    ARRAYS.map(np.transpose),
    st.builds(Affine, ARRAYS, ARRAYS),
    st.builds(Pad, st.integers(1, 99)),
    st.builds(Noise, st.floats(0, 0.1), st.floats(0, 0.1), st.floats(0, 0.1)),
    st.builds(circuits.ring_tree, st.integers(2, 5), st.just(2)),
)
KEYS = st.text("abc_ ", min_size=1, max_size=3)
TREES = st.recursive(
    LEAVES, lambda tree: st.lists(tree) | st.dictionaries(KEYS, tree), max_leaves=8
)


def assert_same_tree(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, Serializable):
        assert_same_tree(vars(actual), vars(expected))
    elif isinstance(expected, dict):
        assert_same_tree(list(actual), list(expected))
        assert_same_tree(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same_tree(*pair)
    else:
        assert actual == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(TREES)
def test_unpack_inverts_pack_through_json(tree):
    stored_arrays = {}
    document = json.dumps(pack(tree, stored_arrays))
    assert all(array.flags.c_contiguous for array in stored_arrays.values())
    assert_same_tree(unpack(json.loads(document), stored_arrays), tree)
