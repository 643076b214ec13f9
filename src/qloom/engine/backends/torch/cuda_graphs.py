"""Calls a function of tensors with NumPy arrays, as one CUDA graph when its shapes repeat."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qloom._utils.typing import Array

type Arrays = Sequence[Array]
type Step = Callable[..., Sequence[Tensor]]

_MAX_GRAPHS = 8
# CUDA captures one graph at a time.
_CAPTURE_LOCK = Lock()


def call_eagerly(step: Step, arrays: Arrays, dtype: torch.dtype, device: torch.device) -> Arrays:
    tensors = [torch.tensor(np.ascontiguousarray(array), dtype=dtype) for array in arrays]
    return [result.numpy(force=True) for result in step(*(t.to(device) for t in tensors))]


class CudaGraphCache:
    """Launching a small kernel takes longer than running it, and a graph is one launch."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._options, self._lock = (dtype, device), Lock()
        self._seen: deque[Hashable] = deque(maxlen=_MAX_GRAPHS)
        self._graphs: dict[Hashable, _CapturedGraph] = {}

    def call(self, name: Hashable, step: Step, arrays: Arrays) -> Arrays:
        """Run `step`. Steps with one `name` must run the same operations for the same shapes."""
        key = (name, *(array.shape for array in arrays))
        with self._lock:
            if (graph := self._graphs.pop(key, None)) is None:
                if key not in self._seen:
                    self._seen.append(key)
                    return call_eagerly(step, arrays, *self._options)
                self._seen.remove(key)
                graph = _CapturedGraph(step, arrays, *self._options)
            self._graphs[key] = graph
            if len(self._graphs) > _MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            return graph(arrays)


class _CapturedGraph:
    """One copy to the device, the step, and one copy back."""

    def __init__(
        self, step: Step, arrays: Arrays, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._graph, self._device = torch.cuda.CUDAGraph(), device
        stream = torch.cuda.Stream(device)

        def allocate_pinned(templates: Arrays) -> tuple[Tensor, Arrays]:
            flat = torch.empty(sum(array.size for array in templates), dtype=dtype, pin_memory=True)
            return flat, _split(flat.numpy(), templates)

        def run() -> Sequence[Tensor]:
            return step(*_split(host_inputs.to(device, non_blocking=True), arrays))

        host_inputs, self._arguments = allocate_pinned(arrays)
        self._stage(arrays)
        # A warm-up run does what cannot be captured: libraries initialize for the thread and
        # the stream, and Triton compiles for the alignment of these views.
        with torch.cuda.stream(stream):
            host_outputs, self._results = allocate_pinned([r.numpy(force=True) for r in run()])
        with (
            _CAPTURE_LOCK,
            torch.cuda.device(device),
            torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"),
        ):
            host_outputs.copy_(torch.cat([result.ravel() for result in run()]), non_blocking=True)

    def __call__(self, arrays: Arrays) -> Arrays:
        self._stage(arrays)
        self._graph.replay()
        torch.cuda.current_stream(self._device).synchronize()
        return [result.copy() for result in self._results]

    def _stage(self, arrays: Arrays) -> None:
        for argument, array in zip(self._arguments, arrays, strict=True):
            argument[...] = array


def _split(flat: Any, templates: Arrays) -> list[Any]:
    ends = accumulate(array.size for array in templates)
    return [flat[i - a.size : i].reshape(a.shape) for a, i in zip(templates, ends, strict=True)]
