"""Trains layers on the CPU, on the engine's threads. The result is the same on any number."""

import math
from collections.abc import Sequence

import numpy as np

from qloom._utils.typing import Array
from qloom.engine.backends.cpu.simd import allocate_aligned
from qloom.engine.backends.cpu.thread_pool import BoundTask
from qloom.nn.networks import products
from qloom.nn.networks.activations import ACTIVATIONS
from qloom.nn.networks.kernels import Normalization, backpropagate_normalization, normalize
from qloom.nn.networks.layers import NORM_EPSILON, Layer
from qloom.nn.networks.lines import LINE_SIZE


class CpuNetwork:
    """A `Network`. Its buffers fit the largest batch so far, and each batch size has a plan."""

    def __init__(self, layers: Sequence[Layer], threads: int, *, input_grad: bool) -> None:
        self._layers, self._threads, self._input_grad = layers, threads, input_grad
        # The network's inputs, then each layer's values before and after its activation.
        self._values: list[Array] = []
        # The gradients at the network's inputs, and at each layer's outputs.
        self._grads: list[Array] = []
        self._plans: dict[int, list[_LayerPlan]] = {}
        self._n_samples = 0

    def forward(self, inputs: Array) -> Array:
        self._n_samples = n_samples = len(inputs)
        if n_samples not in self._plans:
            self._plan_batch(n_samples)
        self._values[0][:n_samples] = inputs.reshape(n_samples, -1)
        for plan in self._plans[n_samples]:
            plan.run_forward(self._threads)
        return self._values[-1][:n_samples]

    def backward(self, output_grad: Array) -> Array:
        self._grads[-1][: self._n_samples] = output_grad
        for plan in reversed(self._plans[self._n_samples]):
            plan.run_backward(self._threads)
        return self._grads[0][: self._n_samples if self._input_grad else 0]

    def _plan_batch(self, n_samples: int) -> None:
        layers = self._layers
        if n_samples > max(self._plans, default=0):
            shapes = [*(layer.input_shape for layer in layers), (layers[-1].spec.width,)]
            self._grads = [_allocate_matrix(n_samples, math.prod(shape)) for shape in shapes]
            self._values = [_allocate_matrix(*g.shape) for g in self._grads for _ in range(2)][1:]
            self._plans.clear()
        values = [array[:n_samples] for array in self._values]
        grads = [array[:n_samples] for array in self._grads]
        input_grads = [grads[0] if self._input_grad else None, *grads[1:-1]]
        arrays = (values[:-1:2], values[1::2], values[2::2], input_grads, grads[1:])
        self._plans[n_samples] = [*map(_LayerPlan, layers, *arrays, strict=True)]


def _allocate_matrix(n_rows: int, n_columns: int) -> Array:
    return allocate_aligned(n_rows * n_columns, np.float32).reshape(n_rows, n_columns)


class _LayerPlan:
    """One layer's tasks, bound to matrices that have a row for each sample."""

    def __init__(
        self,
        layer: Layer,
        inputs: Array,
        sums: Array,
        outputs: Array,
        input_grad: Array | None,
        grad: Array,
    ) -> None:
        spec, weight = layer.spec, layer.weight
        segments = products.list_segments(layer.input_shape, spec)
        # Each pixel reads a convolution's weight again, which repays a contiguous transpose.
        self._transposed = weight.T.copy() if spec.kernel_size else weight.T
        plans = [
            products.plan_forward(segments, inputs, self._transposed, sums),
            products.plan_weight_grad(segments, grad, inputs, layer.weight_grad),
        ]
        if input_grad is not None:
            plans.append(products.plan_input_grad(segments, grad, weight, input_grad))
        tasks = [*map(products.bind_product, plans)]
        self._forward, self._backward = tasks[:1], tasks[1:]

        sums, outputs, grad = (array.reshape(-1, spec.width) for array in (sums, outputs, grad))
        self._layer, self._outputs, self._grad = layer, outputs, grad
        is_fused = spec.activation in ("none", "relu")
        self._activation = None if is_fused else ACTIVATIONS[spec.activation]
        self._preactivations = outputs if is_fused else np.empty_like(sums)
        record = Normalization(
            *(len(sums), spec.width, sums, self._preactivations, grad),
            *_get_normalization_state(layer),
            moments=np.empty((2, spec.width), np.float32),
            # A single sample has no batch statistics, so it uses the running ones.
            is_batch=int(spec.batch_norm and len(inputs) > 1),
            threshold=0.0 if spec.activation == "relu" else math.nan,
        )
        n_shards = math.ceil(spec.width / LINE_SIZE)
        self._forward.append(BoundTask(normalize, record, n_shards))
        self._backward.insert(0, BoundTask(backpropagate_normalization, record, n_shards))

    def run_forward(self, threads: int) -> None:
        if self._layer.spec.kernel_size:
            self._transposed[:] = self._layer.weight.T
        for task in self._forward:
            task.run(threads)
        if self._activation:
            self._outputs[:] = self._activation.apply(self._preactivations)

    def run_backward(self, threads: int) -> None:
        if self._activation:
            self._grad *= self._activation.differentiate(self._preactivations)
        for task in self._backward:
            task.run(threads)


def _get_normalization_state(layer: Layer) -> tuple[Array, Array, Array, Array, Array]:
    """Return the gain, the bias, their gradients and the running statistics."""
    bias, bias_grad = layer.affine[-1], layer.affine_grad[-1]
    if layer.spec.batch_norm:
        return layer.affine[0], bias, layer.affine_grad[0], bias_grad, layer.statistics
    # With these constants, normalization only adds the bias.
    statistics = np.full((2, len(bias)), [[0], [1 - NORM_EPSILON]], np.float32)
    return np.ones_like(bias), bias, np.empty_like(bias), bias_grad, statistics
