"""Runs a Pauli basis plan: splits the samples among threads, and sums their gradients."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from qloom._utils.resources import get_memory_limit
from qloom._utils.typing import Array, Floats
from qloom.engine.backends.base import Cost
from qloom.engine.backends.cpu.jit import compile_cached
from qloom.engine.backends.cpu.simd import VECTOR_BYTES, allocate_aligned
from qloom.engine.backends.pauli import kernels
from qloom.engine.backends.pauli.encoding import Encoding
from qloom.engine.backends.pauli.planner import PauliPlan
from qloom.engine.backends.pauli.transfer_matrices import (
    add_controls,
    backpropagate_dense_gate,
    build_transfer_matrix,
)
from qloom.engine.loss import Loss, slice_objective
from qloom.engine.planning.planner import check_memory

# Bounds on one kernel call, in forward multiply-adds. The upper one keeps Ctrl-C responsive.
_MIN_CHUNK_COST, _MAX_CHUNK_COST = 4_000_000, 500_000_000
_MAX_CHUNK_VALUES = 1 << 20
# Workspaces up to this size are reused, because faulting in new pages is slow.
_MAX_IDLE_BYTES = 1 << 26
_compiled: dict[tuple[Any, ...], Callable[..., float]] = {}


class PauliBackend:
    """Simulates a noisy circuit's density matrix on the CPU. See `Backend`."""

    method = "pauli"

    def __init__(self, plan: PauliPlan, dtype: np.dtype[Any]) -> None:
        self._circuit, self._dtype = plan.circuit, dtype
        self._lanes = lanes = VECTOR_BYTES // dtype.itemsize
        # The tables grow with the state, so a lower bound is checked before building them.
        n_vectors = 2 * 4 ** len(plan.qubits) + 4 * plan.n_loading_values
        check_memory(plan.circuit, VECTOR_BYTES * n_vectors, get_memory_limit())
        self._encoding = Encoding(plan, dtype, lanes)
        tables, n_features = self._encoding.tables, self._encoding.features.n_features
        window_size, n_chains = tables.window_size * lanes, len(tables.chains) - 1
        self._shapes = [
            (2, tables.state_size),
            # The padding avoids 4K aliasing between the buffers.
            (3, window_size + 6 * lanes),
            (len(tables.factors), kernels.FACTOR_SIZE * lanes),
            *[(n_chains, kernels.MAP_SIZE * lanes)] * 2,
            (self._encoding.n_checkpoints * tables.n_blocks, window_size),
        ]
        n_values = n_features + plan.circuit.n_outcomes + plan.n_loading_values
        n_bytes = (sum(a * b for a, b in self._shapes) + 4 * lanes * n_values) * dtype.itemsize
        check_memory(plan.circuit, n_bytes, get_memory_limit())
        self._idle_workspaces: list[kernels.Workspace] = []
        self._max_threads = get_memory_limit() // n_bytes
        self._multiply_adds = max(plan.multiply_adds, 1)
        self._max_chunk = min(_MAX_CHUNK_COST // self._multiply_adds, _MAX_CHUNK_VALUES // n_values)
        self.cost = Cost(2 * plan.multiply_adds, plan.gradient_flops, n_bytes)

    def compute_outputs(self, inputs: Array, weights: Floats, threads: int) -> Array:
        outcomes = np.empty((len(inputs), self._circuit.n_outcomes), self._dtype)
        parameters = self._compute_parameters(weights)

        def run_chunk(rows: slice) -> None:
            batch, _ = self._run(inputs[rows], weights, *parameters, None)
            outcomes[rows] = _from_tiles(batch.outcomes, len(outcomes[rows])).T

        self._map_chunks(run_chunk, len(inputs), threads)
        return outcomes

    def compute_gradients(
        self,
        inputs: Array,
        weights: Floats,
        objective: Loss | Array,
        input_grad: bool,
        threads: int,
    ) -> tuple[float, Floats, Array | None]:
        encoding, parameters = self._encoding, self._compute_parameters(weights)
        d_inputs = np.zeros(inputs.shape, self._dtype) if input_grad else None

        def run_chunk(rows: slice) -> tuple[float, Floats, Floats]:
            samples = inputs[rows]
            batch, loss = self._run(samples, weights, *parameters, slice_objective(objective, rows))
            # Bin 0 collects the terms that have no weight.
            d_terms = batch.coefficient_grads * encoding.term_constants
            d_weights = np.bincount(encoding.term_weights + 1, d_terms, len(weights) + 1)[1:] * 1.0
            d_features = _from_tiles(batch.feature_grads, len(samples))
            d_samples = None if d_inputs is None else d_inputs[rows]
            with np.errstate(all="ignore"):
                encoding.features.backpropagate(samples, weights, d_features, d_samples, d_weights)
            return loss, d_weights, batch.value_grads

        total, d_weights, d_values = 0.0, np.zeros(len(weights)), np.zeros(len(encoding.values))
        for loss, weight_grads, value_grads in self._map_chunks(run_chunk, len(inputs), threads):
            total += loss
            d_weights += weight_grads
            d_values += value_grads
        for operation, entries in encoding.dense_gates:
            grad = d_values[entries].reshape(4**operation.n_qubits, -1)
            d_weights += backpropagate_dense_gate(operation, weights, grad)
        return total, d_weights, d_inputs

    def _compute_parameters(self, weights: Floats) -> tuple[Array, Array]:
        """Return the coefficient of each term, and the entries of the sparse matrices."""
        encoding, values = self._encoding, self._encoding.values.copy()
        for operation, entries in encoding.dense_gates:
            unitary = add_controls(operation.to_matrix(weights=weights), operation)
            values[entries] = build_transfer_matrix(unitary).ravel()
        coefficients = encoding.term_constants * np.append(weights, 1)[encoding.term_weights]
        return coefficients.astype(self._dtype), values

    def _map_chunks[T](self, run: Callable[[slice], T], n_samples: int, threads: int) -> list[T]:
        n_useful = max(n_samples * self._multiply_adds // _MIN_CHUNK_COST, 1)
        threads = min(threads, self._max_threads, n_useful)
        size = max(min(-(-n_samples // threads), self._max_chunk), 1)
        size += -size % self._lanes
        chunks = [slice(start, start + size) for start in range(0, n_samples, size)]
        if threads == 1:
            return [*map(run, chunks)]
        with ThreadPoolExecutor(threads, "qloom") as pool:
            return [*pool.map(run, chunks)]

    def _run(
        self,
        inputs: Array,
        weights: Floats,
        coefficients: Array,
        values: Array,
        objective: Loss | Array | None,
    ) -> tuple[kernels.Batch, float]:
        n_samples, n_outcomes = len(inputs), self._circuit.n_outcomes
        n_padded, feature_map = n_samples + -n_samples % self._lanes, self._encoding.features
        # The lanes past the last sample repeat it, and have a cotangent of zero.
        features = np.empty((feature_map.n_features, n_padded), self._dtype)
        with np.errstate(all="ignore"):
            feature_map.compute(inputs, weights, features[:, :n_samples])
        features[:, n_samples:] = features[:, n_samples - 1, None]
        cotangent = np.zeros((n_outcomes, n_padded), self._dtype)
        if isinstance(objective, np.ndarray):
            cotangent[:, :n_samples] = objective.T
        features, cotangent = self._to_tiles(features), self._to_tiles(cotangent)
        n_backward = 0 if objective is None else len(features)
        batch = kernels.Batch(
            features,
            np.zeros_like(features[:n_backward]),
            np.empty_like(cotangent),
            cotangent[:n_backward],
            coefficients,
            np.zeros(len(coefficients)),
            values,
            np.zeros(len(values)),
            _to_task(objective) if isinstance(objective, Loss) else kernels.LossTask(),
            _allocate_scratch(n_outcomes),
        )
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            arrays = (allocate_aligned(a * b, self._dtype).reshape(a, b) for a, b in self._shapes)
            workspace = kernels.Workspace(*arrays)
        loss = _call(kernels.run_tiles, self._dtype, self._encoding.tables, batch, workspace)
        if self.cost.bytes <= _MAX_IDLE_BYTES:
            self._idle_workspaces.append(workspace)
        return batch, loss

    def _to_tiles(self, array: Array) -> Array:
        return array.reshape(len(array), -1, self._lanes).transpose(1, 0, 2).copy()


def compute_loss_and_cotangent(outcomes: Array, loss: Loss) -> tuple[float, Floats]:
    """Return the loss of `outcomes` (n_samples, n_outcomes), and its gradient in them."""
    columns = np.array(outcomes.T, np.float64, order="C")
    grads, scratch = np.zeros_like(columns), _allocate_scratch(len(columns))
    total = _call(kernels.compute_loss, columns.dtype, columns, grads, _to_task(loss), 0, scratch)
    return total, grads.T


def _to_task(loss: Loss) -> kernels.LossTask:
    arrays = (loss.labels, loss.sample_weights, loss.classes)
    labels, weights, classes = (array.ctypes.data if array.size else 0 for array in arrays)
    scalars = (loss.n_classes, loss.beta, loss.scale)
    return kernels.LossTask(len(loss.labels), labels, weights, classes, *scalars)


def _call(function: Callable[..., float], dtype: np.dtype[Any], *arguments: Any) -> float:
    """Call a kernel, compiling it for these argument types on its first use with `dtype`."""
    if (function, dtype) not in _compiled:
        signature = numba.float64(*map(numba.typeof, arguments))
        _compiled[function, dtype] = compile_cached(function, signature)
    return _compiled[function, dtype](*arguments)


def _allocate_scratch(n_outcomes: int) -> Floats:
    return np.empty(2 * n_outcomes + 32)


def _from_tiles(tiles: Array, n_samples: int) -> Array:
    """Return tiles as an array of shape (n_values, n_samples)."""
    return tiles.transpose(1, 0, 2).reshape(tiles.shape[1], -1)[:, :n_samples]
