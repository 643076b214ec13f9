"""The image encoder's forward and backward pass, beside PyTorch."""

import numpy as np

from benchmarks.competitor import run_in_fresh_process
from benchmarks.timing import measure_median_seconds
from qloom._utils.resources import count_cpus
from qloom.models.encoders.hyperparameters import select_for_images
from qloom.nn.networks.cpu import CpuNetwork
from qloom.nn.networks.layers import initialize_layers
lazy from qloom.nn.networks.torch import TorchNetwork

BATCH = 64
SHAPES = [(8, 8, 1), (28, 28, 1), (32, 32, 3), (75, 50, 3)]


def time_step(shape, use_pytorch):
    rng, specs = np.random.default_rng(0), select_for_images(shape[0], 2_000, is_legacy=False)[0]
    layers = initialize_layers(shape, specs, rng).layers
    if use_pytorch:
        network = TorchNetwork(layers, "cpu", input_grad=False)
    else:
        network = CpuNetwork(layers, count_cpus(), input_grad=False)
    images = rng.standard_normal((BATCH, *shape), np.float32)

    def run_step():
        network.backward(network.forward(images))

    run_step()
    return measure_median_seconds(run_step)


def main():
    print(f"\nencoder_step: milliseconds for {BATCH} images, in qloom and in PyTorch")
    for shape in SHAPES:
        ours, peer = (run_in_fresh_process(time_step, shape, flag) for flag in (False, True))
        print(f"  {shape!s:16}{1e3 * ours:8.1f}{1e3 * peer:8.1f}")
