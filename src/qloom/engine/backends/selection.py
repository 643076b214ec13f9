"""Selects the backend for a circuit, and caches it."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from qloom.circuits import Circuit, Noise
from qloom.engine.backends.base import Backend
from qloom.engine.backends.cpu.backend import CpuBackend
from qloom.engine.backends.noisy_selection import needs_noisy_backend, select_noisy_backend
from qloom.engine.planning.planner import build_plan
from qloom.engine.planning.spec import SimulationSpec
from qloom.errors import InputError, TooCostlyError
lazy from qloom.engine.backends.torch.backend import TorchBackend

_get_plan = lru_cache(maxsize=16)(build_plan)


@lru_cache(maxsize=16)
def select_backend(
    spec: SimulationSpec, method: str, dtype: str, device: str, noise: Noise | None
) -> Backend:
    """Return a backend for `method`. "auto" is the cheapest method that fits in memory."""
    is_standard, noise = spec == SimulationSpec(spec.circuit), noise or Noise()
    if is_standard and needs_noisy_backend(spec.circuit, method, noise):
        return select_noisy_backend(spec.circuit, method, dtype, device, noise, _select_for_circuit)
    plan = _get_plan(spec, method, noise)
    try:
        if device == "cpu":
            return CpuBackend(plan, np.dtype(dtype))
        return TorchBackend(plan, dtype, device)
    except TooCostlyError:
        if method == "auto":
            fallback = "contraction" if plan.method == "statevector" else "statevector"
            # If the fallback fails too, the first error is the more informative.
            with suppress(InputError, TooCostlyError):
                return select_backend(spec, fallback, dtype, device, noise)
        raise


def _select_for_circuit(circuit: Circuit, *options: Any) -> Backend:
    return select_backend(SimulationSpec(circuit), *options)
