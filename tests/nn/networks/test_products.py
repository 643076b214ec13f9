import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import correlate

from qloom.nn.networks.products import convolve

SIZES = st.integers(1, 7)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.tuples(*[SIZES] * 4), st.sampled_from([1, 3, 5]), st.integers(1, 35), st.integers(1, 3))
def test_convolve_matches_scipy(shape, size, n_outputs, stride):
    rng = np.random.default_rng(0)
    images, kernel = rng.normal(size=shape), rng.normal(size=(size, size, shape[-1], n_outputs))
    padded = np.pad(images, [(0, 0), *[(size // 2, size // 2)] * 2, (0, 0)])
    maps = [correlate(padded, kernel[None, ..., index], "valid") for index in range(n_outputs)]
    expected = np.concatenate(maps, axis=-1)[:, ::stride, ::stride]
    np.testing.assert_allclose(convolve(images, kernel, stride), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "stride"),
    [((3, 3, 1, 4), 1), ((3, 2, 2, 4), 1), ((3, 3, 2, 0), 1), ((3, 3, 2, 4), -1)],
)
def test_convolve_rejects_mismatched_kernel(shape, stride):
    with pytest.raises(ValueError, match="does not apply to images"):
        convolve(np.ones((1, 5, 5, 2)), np.ones(shape), stride)
