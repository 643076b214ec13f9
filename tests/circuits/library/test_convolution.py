"""The convolution paper's two theorems, against its index formulas and PyTorch's convolutions."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import cayley
from torch.nn.functional import conv1d, conv2d, pad

import qloom
from qloom.circuits import Convolution, ConvolutionStack, PatchEncoding

quick = settings(max_examples=20, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32)


def simulate_stack(n_qubits, layers, seed):
    """Return a random signal, each layer's matrix, and the final probabilities."""
    rng = np.random.default_rng(seed)
    stack = ConvolutionStack(PatchEncoding(1, 2**n_qubits, kernel_size=(1, 2)), layers)
    signal, weights = rng.normal(size=2**n_qubits), rng.normal(size=(len(layers), 2**12))
    weights = weights[:, : layers[0].n_weights]
    matrices = [cayley("orthogonal", len(layers[0].qubits), row).real for row in weights]
    actual = qloom.compile(stack.circuit(), "float64").probabilities([signal], weights.ravel())
    return signal / np.linalg.norm(signal), matrices, actual[0]


def convolve(signal, kernels, **options):
    return conv1d(torch.tensor(signal)[None], torch.tensor(kernels)[:, None], **options).numpy()


@quick
@given(st.integers(1, 4), st.integers(0, 3), st.integers(0, 2), seeds)
def test_convolution_equals_dilated_conv1d(n, below, above, seed):
    m, size, dilation = below + n + above, 2**n, 2**below
    signal, (kernels,), actual = simulate_stack(m, [Convolution(range(below, below + n))], seed)
    features = actual.reshape(-1, size, dilation).transpose(1, 0, 2).reshape(size, -1)

    # Equation 4, whose indices count from 1.
    j, tap = np.arange(1, 2 ** (m - n) + 1), np.arange(1, size + 1)[:, None]
    s = (size - 1) * dilation * ((j - 1) // dilation) + j + (tap - 1) * dilation
    np.testing.assert_allclose(features, (kernels @ signal[s - 1]) ** 2, atol=1e-12)

    for phase in range(dilation):
        expected = convolve(signal[phase:], kernels, dilation=dilation, stride=size * dilation)
        np.testing.assert_allclose(features[:, phase::dilation], expected**2, atol=1e-12)


@quick
@given(st.integers(1, 3), st.integers(1, 3), st.integers(0, 2), seeds)
def test_stack_equals_successive_conv1d(n, k, above, seed):
    layers = [Convolution(range(n * layer, n * (layer + 1))) for layer in range(k)]
    signal, matrices, actual = simulate_stack(n * k + above, layers, seed)
    for kernels in matrices:
        features = convolve(signal, kernels, stride=2**n)
        signal = features[0]

    # Equation 6.
    c, j = np.arange(1, 2**n + 1)[:, None], np.arange(1, 2**above + 1)
    index = 2 ** (n * k) * (j - 1) + 2 ** (n * (k - 1)) * (c - 1)
    np.testing.assert_allclose(actual[index], features**2, atol=1e-12)


@quick
@given(st.integers(4, 30), st.integers(4, 30), st.integers(1, 3), st.integers(2, 4), seeds)
def test_first_layer_equals_conv2d_at_any_size(height, width, n_channels, side, seed):
    rng, encoding = np.random.default_rng(seed), PatchEncoding(height, width, n_channels, side)
    stack = ConvolutionStack(encoding, [Convolution(encoding.groups[0])])
    image, weights = rng.normal(size=(height, width, n_channels)), rng.normal(size=stack.n_weights)
    (maps,), ((kernels,),) = stack.feature_maps(image, weights), stack.kernels(weights)

    row_padding, col_padding = side * maps.shape[1] - height, side * maps.shape[2] - width
    margins = (
        col_padding // 2,
        col_padding - col_padding // 2,
        row_padding // 2,
        row_padding - row_padding // 2,
    )
    padded = pad(torch.tensor(image / np.linalg.norm(image)).permute(2, 0, 1), margins)
    taps = 2 ** (side - 1).bit_length()
    filters = kernels.reshape(len(kernels), -1, taps, taps)[:, :n_channels, :side, :side]
    expected = conv2d(padded, torch.tensor(filters), stride=side).numpy()
    np.testing.assert_allclose(maps, expected, atol=1e-12)
    actual = qloom.compile(stack.circuit(encoding.groups[0]), "float64")
    energies = (expected**2).sum(axis=(1, 2))
    np.testing.assert_allclose(
        actual.probabilities([image.ravel()], weights)[0], energies, 0, 1e-12
    )


@quick
@given(st.sampled_from([2, 4]), st.booleans(), seeds)
def test_second_layer_equals_depthwise_conv2d(side, shared, seed):
    rng, encoding = np.random.default_rng(seed), PatchEncoding(32, 32, kernel_size=side)
    first, second, *_ = encoding.groups
    layers = [Convolution(first), Convolution(second, channel_qubits=first, shared=shared)]
    stack, size = ConvolutionStack(encoding, layers), side * side
    image, weights = rng.normal(size=(32, 32)), rng.normal(size=stack.n_weights)
    before, after = stack.feature_maps(image, weights)
    kernels = np.broadcast_to(stack.kernels(weights)[1], (size, size, size))
    filters = torch.tensor(kernels.reshape(-1, 1, side, side))
    expected = conv2d(torch.tensor(before), filters, stride=side, groups=size).numpy()
    # PyTorch orders the new channels first, and the state the old ones.
    expected = expected.reshape(size, size, -1).swapaxes(0, 1)
    np.testing.assert_allclose(after.reshape(expected.shape), expected, atol=1e-12)
