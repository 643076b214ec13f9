import numpy as np
import pytest
import torch

from qloom.models.preprocessing.layers import ConvolutionLayer


@pytest.mark.parametrize(
    ("shape", "size", "stride"), [((70, 13, 9, 16), 3, 1), ((3, 7, 1, 1), 5, 2)]
)
def test_convolution_matches_pytorch(shape, size, stride):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(s, "f") for s in (shape, (size, size, shape[-1], 4), 4)]
    X, weight, bias = map(torch.tensor, arrays)
    expected = torch.conv2d(
        X.permute(0, 3, 1, 2), weight.permute(3, 2, 0, 1), bias, stride, size // 2
    )
    actual = ConvolutionLayer(*arrays[1:], "relu", stride)(arrays[0])
    np.testing.assert_allclose(actual, expected.relu().permute(0, 2, 3, 1), atol=1e-4)
