"""Selects the method for a circuit with gate noise."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from qloom.circuits import Circuit, Noise
from qloom.engine.backends.base import Backend
from qloom.engine.backends.trajectories import TrajectoryBackend
from qloom.engine.planning.blocks import Channel
from qloom.engine.planning.noise_channels import insert_channels
from qloom.errors import InputError, ParameterRef, TooCostlyError
lazy from qloom.engine.backends.pauli.backend import PauliBackend
lazy from qloom.engine.backends.pauli.planner import WINDOW_QUBITS, PauliPlan

# Up to this many active qubits, the result is exact whenever it fits in memory.
_MAX_EXACT_QUBITS = 10
# Above it, a contraction that needs more for one sample competes with trajectories on cost.
_MAX_EXACT_FLOPS = 10**10
# With more two-qubit gates per qubit, a contraction has no narrow cut and is not worth planning.
_MAX_SHALLOW_GATES = 8
# The Pauli backend's work in Python for each call, as flops per sample of a typical batch.
_PAULI_OVERHEAD_FLOPS = 100_000


def needs_noisy_backend(circuit: Circuit, method: str, noise: Noise) -> bool:
    """Return whether `select_noisy_backend` applies."""
    if method == "auto" and noise.has_gate_noise:
        return any(isinstance(item, Channel) for item in insert_channels(circuit, noise))
    return method in ("pauli", "trajectories")


def select_noisy_backend(
    circuit: Circuit,
    method: str,
    dtype: str,
    device: str,
    noise: Noise,
    select_backend: Callable[[Circuit, str, str, str, Noise], Backend],
) -> Backend:
    """Return the backend for `method`: "pauli", "trajectories", or "auto" under gate noise.

    `select_backend` is the caller, which handles the other methods and noiseless circuits.
    """

    def select_noiseless(extended: Circuit, precision: str, readout: Noise) -> Backend:
        return select_backend(extended, "auto", precision, device, readout)

    if method == "trajectories":
        return TrajectoryBackend(circuit, noise, dtype, select_noiseless)
    plan = PauliPlan(circuit, noise)
    is_supported = plan.is_supported and device == "cpu"
    if method == "pauli":
        if not is_supported:
            problem = f" runs on the CPU, with gates on at most {WINDOW_QUBITS} qubits."
            raise InputError(ParameterRef("method", method), problem)
        return PauliBackend(plan, np.dtype(dtype))

    is_narrow = len(plan.qubits) <= _MAX_EXACT_QUBITS
    is_candidate = is_supported and is_narrow
    best = None
    if not (is_candidate and _is_deep(plan)):
        with suppress(TooCostlyError):
            best = select_backend(circuit, "contraction", dtype, device, noise)
    flops = best.cost.gradient_flops - _PAULI_OVERHEAD_FLOPS if best else math.inf
    if is_candidate and plan.gradient_flops < flops:
        with suppress(TooCostlyError):
            return PauliBackend(plan, np.dtype(dtype))
    if best and (is_narrow or best.cost.flops <= _MAX_EXACT_FLOPS):
        return best
    try:
        sampled = TrajectoryBackend(circuit, noise, dtype, select_noiseless)
    except TooCostlyError:
        if best is None:
            raise
        return best
    if best and best.cost.flops <= sampled.cost.flops:
        return best
    sampled.warn()
    return sampled


def _is_deep(plan: PauliPlan) -> bool:
    """Return whether the plan has so many two-qubit gates that it is cheaper than a contraction."""
    widths = [len(stage.qubits) for stage in plan.stages]
    return len(widths) > _MAX_SHALLOW_GATES * len(plan.qubits) and max(widths) <= 2
