"""Estimates noisy outcome probabilities by Monte Carlo sampling of Pauli errors.

Each channel becomes an X and a Z rotation by 0 or pi on each of its qubits, driven by extra input
columns. A trajectory is then one more sample for a noiseless backend.
"""

import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Array, Floats
from qloom.circuits import Circuit, Input, Noise, Operation
from qloom.circuits.noise import GateError
from qloom.engine.backends.base import Backend, Cost
from qloom.engine.loss import Loss, slice_objective
from qloom.engine.planning.noise_channels import insert_channels
from qloom.errors import QloomWarning
lazy from qloom.engine.backends.pauli.backend import compute_loss_and_cotangent

log = logging.getLogger(__name__)

# Returns a backend for a circuit, a dtype and noise.
type BackendSelector = Callable[[Circuit, str, Noise], Backend]

# With the error-free trajectory, these fill whole SIMD tiles.
DEFAULT_TRAJECTORIES = 255
_PROGRESS_SECONDS = 5
_MAX_CHUNK_VALUES, _MAX_CHUNK_FLOPS = 1 << 22, 10**10


class TrajectoryEstimate(NamedTuple):
    """Outcome probabilities and their standard errors, each of shape (n_samples, n_outcomes)."""

    probabilities: Array
    standard_errors: Array


class TrajectoryBackend:
    """Averages the exact outcome probabilities of sampled trajectories. See `Backend`.

    The error-free trajectory is simulated once and weighted by its probability, and the others are
    conditioned on at least one error. They depend only on `seed`, the sample and the weights.
    """

    method = "trajectories"

    def __init__(
        self,
        circuit: Circuit,
        noise: Noise,
        dtype: str,
        select_backend: BackendSelector,
        n_trajectories: int = DEFAULT_TRAJECTORIES,
        seed: int = 0,
    ) -> None:
        self._circuit, self._n_trajectories, self._seed = circuit, n_trajectories, seed
        self._dtype, operations = dtype, []
        fidelities: list[float] = []
        # For each qubit of each channel, the index of its joint error and of its own error.
        events: list[tuple[int, int]] = []
        twirled = replace(noise, gate_errors=tuple(map(_twirl_relaxation, noise.gate_errors)))
        for item in insert_channels(circuit, twirled):
            if isinstance(item, Operation):
                operations.append(item)
                continue
            for position, qubit in enumerate(item.qubits, 1):
                column = circuit.n_inputs + 2 * len(events)
                operations.append(Operation("rx", qubit, Input(column)))
                operations.append(Operation("rz", qubit, Input(column + 1)))
                events.append((len(fidelities), len(fidelities) + position))
            fidelities += [item.joint_fidelity, *item.qubit_fidelities]
        self._events = np.array(events, np.intp).reshape(-1, 2).repeat(2, axis=0)
        self._fidelities = np.array([*fidelities, 1.0])
        self._first_error_cdf = 1 - self._fidelities.cumprod()
        self._error_probability = float(self._first_error_cdf[-1])
        self._row_weights = np.full(n_trajectories + 1, self._error_probability / n_trajectories)
        self._row_weights[0] = 1 - self._error_probability

        n_inputs = circuit.n_inputs + len(self._events)
        extended = circuit.replace(operations=operations, n_inputs=n_inputs)
        # The sampling error is far above single-precision rounding.
        self._backend = select_backend(extended, "float32", Noise(readout=noise.readout))
        flops, gradient_flops, n_bytes = self._backend.cost
        n_rows = n_trajectories + 1
        self.cost = Cost(n_rows * flops, n_rows * (flops + gradient_flops), n_bytes)
        n_values = n_rows * (n_inputs + circuit.n_outcomes)
        n_samples = min(_MAX_CHUNK_VALUES // n_values, _MAX_CHUNK_FLOPS // (n_rows * flops + 1))
        self._chunk_size = max(n_samples, 1)

    def estimate(self, inputs: Array, weights: Floats, threads: int) -> TrajectoryEstimate:
        """Return the mean over the trajectories, and its standard error."""
        means, errors = np.empty((2, len(inputs), self._circuit.n_outcomes))
        for rows, extended in self._iter_chunks(inputs, weights):
            outcomes = self._simulate(extended, weights, threads)
            means[rows], errors[rows] = self._row_weights @ outcomes, outcomes[:, 1:].std(1, ddof=1)
        errors *= self._error_probability / math.sqrt(self._n_trajectories)
        return TrajectoryEstimate(means, errors)

    def compute_outputs(self, inputs: Array, weights: Floats, threads: int) -> Array:
        probabilities, errors = self.estimate(inputs, weights, threads)
        log.info(f"The largest standard error of a probability is {errors.max(initial=0):.2g}.")
        return probabilities.astype(self._dtype)

    def compute_gradients(
        self,
        inputs: Array,
        weights: Floats,
        objective: Loss | Array,
        input_grad: bool,
        threads: int,
    ) -> tuple[float, Floats, Array | None]:
        total, d_weights = 0.0, np.zeros(len(weights))
        d_inputs = np.zeros(inputs.shape, self._dtype) if input_grad else None
        for rows, extended in self._iter_chunks(inputs, weights):
            cotangent = slice_objective(objective, rows)
            if isinstance(cotangent, Loss):
                means = self._row_weights @ self._simulate(extended, weights, threads)
                loss, cotangent = compute_loss_and_cotangent(means, cotangent)
                total += loss
            repeated = np.concatenate(cotangent[:, None] * self._row_weights[:, None])
            _, grad, d_rows = self._backend.compute_gradients(
                extended, weights, repeated, input_grad, threads
            )
            d_weights += grad
            if d_inputs is not None and d_rows is not None:
                d_rows = d_rows.reshape(len(cotangent), len(self._row_weights), -1)
                d_inputs[rows] = d_rows[..., : inputs.shape[1]].sum(axis=1)
        return total, d_weights, d_inputs

    def warn(self) -> None:
        """Warn that the results are estimates, with a bound on their standard error."""
        bound = self._error_probability / (2 * math.sqrt(self._n_trajectories))
        message = (
            f"This noisy circuit of {self._circuit.n_qubits} qubits is too large for an exact "
            f"density matrix, so each sample is estimated from {self._n_trajectories} "
            f"trajectories. The standard error of each probability is at most {bound:.2g}."
        )
        warnings.warn(QloomWarning(message), skip_file_prefixes=(str(Path(__file__).parents[2]),))

    def _simulate(self, extended: Array, weights: Floats, threads: int) -> Array:
        outcomes = self._backend.compute_outputs(extended, weights, threads)
        return outcomes.reshape(-1, len(self._row_weights), outcomes.shape[1])

    def _iter_chunks(self, inputs: Array, weights: Floats) -> Iterator[tuple[slice, Array]]:
        """Yield slices of the samples and the rows of their trajectories, and log progress."""
        last_report = time.monotonic()
        for start in range(0, len(inputs), self._chunk_size):
            if time.monotonic() - last_report > _PROGRESS_SECONDS:
                log.info(f"Sampled the trajectories of {start:,} of {len(inputs):,} samples.")
                last_report = time.monotonic()
            rows = slice(start, start + self._chunk_size)
            yield rows, np.vstack([self._sample_errors(x, weights) for x in inputs[rows]])

    def _sample_errors(self, sample: Array, weights: Floats) -> Array:
        digest = sha256(sample.astype(float).tobytes() + weights.tobytes()).digest()
        rng, count = np.random.default_rng([self._seed, *digest[:16]]), self._n_trajectories
        # The position of the first error is stratified, and the later errors are independent.
        quantiles = (np.arange(count) + rng.random(count)) / count * self._error_probability
        first = np.searchsorted(self._first_error_cdf[:-1], quantiles, "right")[:, None]
        positions = np.arange(len(self._fidelities))
        has_error = rng.random((count, len(positions))) >= self._fidelities
        has_error = has_error & (positions > first) | (positions == first)
        # A depolarizing error is a uniformly random Pauli string, which may be the identity.
        is_flipped = has_error[:, self._events].any(axis=2)
        is_flipped &= rng.integers(2, size=is_flipped.shape, dtype=bool)
        rows = np.zeros((count + 1, len(sample) + len(self._events)))
        rows[:, : len(sample)], rows[1:, len(sample) :] = sample, np.pi * is_flipped
        return rows


def _twirl_relaxation(error: GateError) -> GateError:
    """Return the depolarizing error of the same process fidelity. Relaxation is not unitary."""
    n_strings, fidelity = 4 ** len(error.qubits), error.compute_relaxation_fidelity()
    survival = (1 - error.depolarizing) * (n_strings * fidelity - 1) / (n_strings - 1)
    return GateError(error.gate, error.qubits, min(max(1 - survival, 0), 1))
