"""The compiled network against PyTorch's autograd."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import zscore

from qloom.nn.networks.activations import ACTIVATIONS
from qloom.nn.networks.cpu import CpuNetwork
from qloom.nn.networks.layers import LayerSpec, initialize_layers
from qloom.nn.networks.torch import TorchNetwork

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
# Below, at and above the width of one line and of two.
WIDTHS = st.sampled_from([1, 3, 16, 21, 32, 40])
OPTIONS = (WIDTHS, st.sampled_from(sorted(ACTIVATIONS)), st.booleans())
CONVOLUTIONS = st.builds(LayerSpec, *OPTIONS, st.sampled_from([1, 3, 5]), st.integers(1, 3))
DENSE_LAYERS = st.builds(LayerSpec, *OPTIONS, st.just(0), st.just(1))


def run_steps(create_network, shape, specs, batch_sizes):
    """Return the outputs, all gradients and the running statistics after each batch."""
    rng, results = np.random.default_rng(0), []
    stack = initialize_layers(shape, specs, rng)
    network = create_network(stack.layers)
    for n_samples in batch_sizes:
        stack.parameters[:] += rng.normal(0, 0.02, len(stack.parameters))
        outputs = network.forward(rng.standard_normal((n_samples, *shape), np.float32))
        input_grad = network.backward(rng.standard_normal(outputs.shape, np.float32))
        results += [each.copy() for each in (outputs, input_grad, stack.gradient, stack.statistics)]
    return results


def check_against_pytorch(*arguments, device="cpu", tolerance=1e-3):
    actual = run_steps(partial(CpuNetwork, threads=2, input_grad=True), *arguments)
    # In PyTorch 2.16, oneDNN's weight gradient is wrong for some 1 x 1 kernels of stride 2.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None):
        create_reference = partial(TorchNetwork, device=device, input_grad=True)
        expected = run_steps(create_reference, *arguments)
    for array, reference in zip(actual, expected, strict=True):
        assert np.linalg.norm(array - reference) <= tolerance * np.linalg.norm(reference) + 1e-4


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3)),
    st.lists(CONVOLUTIONS, max_size=2),
    st.lists(DENSE_LAYERS, min_size=1, max_size=2),
    st.lists(st.sampled_from([1, 5, 6, 8, 13, 19]), min_size=1, max_size=3),
)
def test_cpu_network_matches_pytorch(shape, convolutions, dense_layers, batch_sizes):
    check_against_pytorch(shape, convolutions + dense_layers, batch_sizes)


@pytest.mark.parametrize("device", DEVICES)
def test_products_deeper_than_one_block_match_pytorch(device):
    # cuDNN multiplies with 10 bits of mantissa by default.
    tolerance = 1e-4 if device == "cpu" else 1e-2
    specs = [LayerSpec(96, "silu", True, 3), LayerSpec(8, kernel_size=3), LayerSpec(300)]
    check_against_pytorch((4, 9, 2), specs, [300, 299], device=device, tolerance=tolerance)


def test_batch_norm_withstands_large_mean():
    rng = np.random.default_rng(0)
    stack = initialize_layers((1,), [LayerSpec(1, "none", True)], rng)
    stack.layers[0].weight[:] = 1
    inputs = 3_000 + rng.standard_normal((200, 1), np.float32)
    outputs = CpuNetwork(stack.layers, 1, input_grad=False).forward(inputs)
    np.testing.assert_allclose(outputs, zscore(inputs.astype(float)), atol=1e-3)


def test_result_is_independent_of_thread_count():
    specs = [LayerSpec(32, "relu", True, 3), LayerSpec(48, "relu", True, 3, 2), LayerSpec(40)]
    networks = (partial(CpuNetwork, threads=n, input_grad=True) for n in (1, 3))
    serial, parallel = (run_steps(network, (9, 9, 3), specs, [40]) for network in networks)
    np.testing.assert_equal(serial, parallel)


def test_relu_propagates_nan():
    stack = initialize_layers((2,), [LayerSpec(3, "relu", True)], np.random.default_rng(0))
    network = CpuNetwork(stack.layers, 1, input_grad=False)
    assert np.isnan(network.forward(np.float32([[1, 2], [np.nan, 0]]))).all()
