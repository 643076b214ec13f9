"""The PyTorch backend: runs a plan on a device in chunks, with NumPy arrays in and out."""

from collections.abc import Hashable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from qloom._utils.resources import get_memory_limit
from qloom._utils.typing import Array, Floats
from qloom.engine.backends.base import Cost
from qloom.engine.backends.torch import cuda_graphs
from qloom.engine.backends.torch.loss import compute_cross_entropy
from qloom.engine.backends.torch.simulation import Simulation
from qloom.engine.devices import TORCH_CPU, TRITON_CPU
from qloom.engine.loss import Loss
from qloom.engine.planning.planner import Plan, check_memory
lazy from qloom.engine.backends.triton.simulation import try_fusing

_MAX_CHUNK_BYTES = 2 << 30
# A CUDA graph retains its memory, and gains little when the kernels run long.
_MAX_CAPTURED_BYTES = 1 << 29


class TorchBackend:
    """A `Backend` that uses the Triton kernels if it can, and otherwise PyTorch operations."""

    def __init__(self, plan: Plan, dtype: str, device: str) -> None:
        self._n_outputs, self._numpy_dtype = plan.spec.n_outputs, np.dtype(dtype)
        on_gpu = device not in (TORCH_CPU, TRITON_CPU)
        self._options = options = getattr(torch, dtype), torch.device(device if on_gpu else "cpu")
        # PyTorch installs Triton only on Linux.
        fused = try_fusing(plan, *options) if device != TORCH_CPU and find_spec("triton") else None
        self.simulation = fused or Simulation(plan, *options)
        self._graphs = cuda_graphs.CudaGraphCache(*options) if fused and on_gpu else None
        n_bytes = self.simulation.scalars_per_sample * self._numpy_dtype.itemsize
        limit = torch.cuda.mem_get_info(options[1])[1] if on_gpu else get_memory_limit()
        check_memory(plan.spec.circuit, n_bytes, limit)
        self.method, self.cost = plan.method, Cost(*plan.flops, n_bytes)
        self._chunk_size = max(min(_MAX_CHUNK_BYTES, limit // 8) // n_bytes, 1)

    def compute_outputs(self, X: Array, w: Floats, threads: int) -> Array:
        outputs = np.empty((len(X), self._n_outputs), self._numpy_dtype)
        for rows in self._iter_chunks(len(X)):
            (outputs[rows],) = self._call(None, lambda *xw: [self.simulation(*xw)], X[rows], w)
        return outputs

    @torch.inference_mode(False)
    def compute_gradients(
        self, X: Array, w: Floats, objective: Loss | Array, input_grad: bool, threads: int
    ) -> tuple[float, Floats, Array | None]:
        input_grads = np.empty(X.shape, self._numpy_dtype) if input_grad else None
        total_loss, weight_grad = 0.0, np.zeros(len(w))
        for rows in self._iter_chunks(len(X)):
            if isinstance(objective, Loss):
                labels, weights = objective.labels[rows], objective.sample_weights[rows]
                weights = objective.scale * (weights if len(weights) else np.ones(len(labels)))
                classes, targets = objective.classes, [labels, weights, np.array([objective.beta])]
            else:
                classes, targets = None, [objective[rows]]
            key = (input_grad, None if classes is None else classes.tobytes())
            step = partial(self._run_step, classes, input_grad)
            loss, *grads = self._call(key, step, X[rows], w, *targets)
            total_loss, weight_grad = total_loss + loss.item(), weight_grad + grads[0]
            if input_grads is not None:
                input_grads[rows] = grads[1]
        return total_loss, weight_grad, input_grads

    @torch.enable_grad()
    @torch.autograd.set_multithreading_enabled(False)
    def _run_step(self, classes: Array | None, input_grad: bool, *args: Tensor) -> list[Tensor]:
        x, w = args[0].detach().requires_grad_(input_grad), args[1].detach().requires_grad_()
        outputs, leaves = self.simulation(x, w), (w, x)[: 1 + input_grad]
        if classes is None:
            loss, cotangent = w.new_zeros(()), args[2]
        else:
            constants = self.simulation.constants
            loss, cotangent = compute_cross_entropy(outputs.detach(), classes, constants, *args[2:])
        if not outputs.requires_grad:
            return [loss, *map(torch.zeros_like, leaves)]
        return [loss, *torch.autograd.grad(outputs, leaves, cotangent, materialize_grads=True)]

    def _call(self, key: Hashable, step: cuda_graphs.Step, *arrays: Array) -> cuda_graphs.Arrays:
        if self._graphs and len(arrays[0]) * self.cost.bytes <= _MAX_CAPTURED_BYTES:
            return self._graphs.call(key, step, arrays)
        return cuda_graphs.call_eagerly(step, arrays, *self._options)

    def _iter_chunks(self, n_samples: int) -> Iterator[slice]:
        return (slice(i, i + self._chunk_size) for i in range(0, n_samples, self._chunk_size))
