"""Estimates by sampling: from a finite number of shots, or of noise trajectories."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from qloom._utils.constraints import instance_of, integer_range
from qloom._utils.resources import get_thread_count
from qloom._utils.typing import Floats
from qloom.circuits import Circuit, Noise
from qloom.engine import validation
from qloom.engine.backends import trajectories
from qloom.engine.backends.base import Backend
from qloom.engine.backends.selection import select_backend
from qloom.engine.parameter_shift import backpropagate_angle, build_shifted_circuit
from qloom.engine.planning.spec import SimulationSpec
from qloom.engine.program import Program, check_finite
from qloom.errors import InputError

MAX_SHOTS = 10**12
# SPSA perturbs each value by at most this much, and the weight vector by a norm of at most 1.
_MAX_PERTURBATION = 0.1


def sample(probabilities: ArrayLike, shots: int, rng: np.random.Generator) -> Floats:
    """Sample outcome frequencies.

    Args:
        probabilities: Shape (..., n_outcomes).
        shots: The number of draws from each distribution.
        rng: The source of randomness.

    Returns:
        The fraction of the shots that gave each outcome, in the same shape.
    """
    check_shots(shots)
    # Rounding can make a probability slightly negative, or their sum slightly more than 1.
    clipped = np.maximum(probabilities, 0, dtype=np.float64)
    return np.asarray(rng.multinomial(shots, clipped / clipped.sum(-1, keepdims=True)) / shots)


def sample_trajectories(
    circuit: Circuit,
    X: ArrayLike,
    w: ArrayLike,
    noise: Noise,
    *,
    n_trajectories: int = trajectories.DEFAULT_TRAJECTORIES,
    seed: int = 0,
    threads: int | None = None,
) -> trajectories.TrajectoryEstimate:
    """Estimate noisy outcome probabilities from sampled Pauli errors, on the CPU.

    Relaxation is simulated as the depolarizing noise of the same fidelity.

    Args:
        circuit: A circuit that can be simulated without noise.
        X: Shape (n_samples, n_inputs).
        w: Shape (n_weights,).
        noise: Gate and readout errors.
        n_trajectories: The number of trajectories with errors, for each sample.
        seed: Selects the trajectories.
        threads: The maximum number of threads.

    Returns:
        `probabilities` and their `standard_errors`, each of shape (n_samples, n_outcomes).
    """
    instance_of("a qloom.Noise", Noise).check("noise", noise)
    integer_range(2).check("n_trajectories", n_trajectories)
    integer_range(0).check("seed", seed)
    limit = float(np.finfo(np.float32).max)
    inputs = validation.check_array(X, "X", (None, circuit.n_inputs), limit)
    weights = validation.check_array(w, "w", (circuit.n_weights,), limit).astype(float)

    def select_noiseless(extended: Circuit, dtype: str, readout: Noise) -> Backend:
        return select_backend(SimulationSpec(extended), "auto", dtype, "cpu", readout)

    options = (select_noiseless, n_trajectories, seed)
    backend = trajectories.TrajectoryBackend(circuit, noise, "float64", *options)
    estimate = backend.estimate(inputs, weights, get_thread_count(threads))
    check_finite(0.0, estimate.probabilities)
    return estimate


class ShotProgram:
    """A program that returns only what a device can measure, and counts the shots.

    `X` has shape (n_samples, n_inputs), and `w` has shape (n_weights,).

    Args:
        program: The compiled circuit.
        shots: The shots of each circuit execution, or None for exact probabilities.

    Attributes:
        spent: The shots used so far.

    Example:
        >>> import qloom
        >>> device = ShotProgram(qloom.compile(qloom.circuits.ring_tree(8, 4)), shots=100)
        >>> X, w, rng = np.zeros((5, 8)), np.ones(60), np.random.default_rng(0)
        >>> _, dw = device.parameter_shift(X, w, np.eye(5, 4), rng)
        >>> device.spent  # 5 samples, 2 executions for each of the 54 weights in the light cone
        54000
    """

    def __init__(self, program: Program, shots: int | None) -> None:
        if shots is not None:
            check_shots(shots)
        self.program, self.shots, self.spent = program, shots, 0

    def sample_frequencies(self, X: ArrayLike, w: ArrayLike, rng: np.random.Generator) -> Floats:
        """Execute the circuit once for each sample.

        Args:
            X: Inputs of shape (n_samples, circuit.n_inputs).
            w: Weights of shape (circuit.n_weights,).
            rng: The generator that samples the shots.

        Returns:
            Outcome frequencies of shape (n_samples, n_outcomes).
        """
        return self._measure(self.program.probabilities(X, w), rng)

    def parameter_shift(
        self,
        X: ArrayLike,
        w: ArrayLike,
        cotangent: ArrayLike,
        rng: np.random.Generator,
        *,
        input_grad: bool = False,
    ) -> tuple[Floats | None, Floats]:
        """Estimate `Program.vjp` without bias, from two or more executions for each gate angle.

        Args:
            X: Inputs of shape (n_samples, circuit.n_inputs).
            w: Weights of shape (circuit.n_weights,).
            cotangent: Shape (n_samples, n_outcomes).
            rng: The generator that samples the shots.
            input_grad: Whether to estimate the gradient in `X`.

        Returns:
            The gradient in `X` or None, and the gradient in `w`.
        """
        circuit, rules = build_shifted_circuit(self.program.circuit, input_grad)
        program = self.program.with_circuit(circuit)
        inputs, weights = self._check_arguments(X, w)
        shape = (len(inputs), circuit.n_outcomes)
        cotangent = validation.check_array(cotangent, "cotangent", shape, 1e300)
        d_inputs, d_weights = np.zeros_like(inputs) if input_grad else None, np.zeros_like(weights)
        shifted = np.append(weights, np.zeros(len(rules)))
        for index, (angle, shifts, coefficients) in enumerate(rules, start=len(weights)):
            d_angle = np.zeros(len(inputs))
            for shifted[index], coefficient in zip(shifts, coefficients, strict=True):
                outcomes = self._measure(program.probabilities(inputs, shifted), rng)
                d_angle += coefficient * np.vecdot(outcomes, cotangent)
            shifted[index] = 0
            with np.errstate(all="ignore"):
                backpropagate_angle(angle, d_angle, inputs, weights, d_inputs, d_weights)
        check_finite(0.0, d_weights, *([] if d_inputs is None else [d_inputs]))
        return d_inputs, d_weights

    def spsa(
        self,
        X: ArrayLike,
        w: ArrayLike,
        compute_cotangent: Callable[[Floats], Floats],
        rng: np.random.Generator,
        *,
        input_grad: bool = False,
    ) -> tuple[Floats | None, Floats]:
        """Estimate the gradient of a loss from two executions, by SPSA (Spall, 1992).

        All values are perturbed at once in a random direction and in its opposite. The bias is of
        second order in the perturbation.

        Args:
            X: Inputs of shape (n_samples, circuit.n_inputs).
            w: Weights of shape (circuit.n_weights,).
            compute_cotangent: Returns the gradient of the loss in the outcome frequencies, given
                the mean frequencies of the two executions.
            rng: The generator that samples the direction and the shots.
            input_grad: Whether to estimate the gradient in `X`.

        Returns:
            The gradient in `X` or None, and the gradient in `w`.
        """
        inputs, weights = self._check_arguments(X, w)
        if input_grad and inputs.dtype.kind == "c":
            raise InputError("SPSA cannot estimate the gradient in a complex X.")
        step = min(_MAX_PERTURBATION, max(len(weights), 1) ** -0.5)
        delta_w = rng.choice([-step, step], weights.shape)
        delta_x = rng.choice([-step, step], inputs.shape) if input_grad else np.zeros_like(inputs)
        plus = self.sample_frequencies(inputs + delta_x, weights + delta_w, rng)
        minus = self.sample_frequencies(inputs - delta_x, weights - delta_w, rng)
        differences = np.vecdot((plus - minus) / 2, compute_cotangent((plus + minus) / 2))
        return differences[:, None] / delta_x if input_grad else None, differences.sum() / delta_w

    def _check_arguments(self, X: ArrayLike, w: ArrayLike) -> tuple[Floats, Floats]:
        inputs, weights = self.program.check_arguments(X, w)
        return np.ascontiguousarray(inputs, np.result_type(inputs, np.float64)), weights

    def _measure(self, probabilities: Floats, rng: np.random.Generator) -> Floats:
        if self.shots is None:
            return probabilities.astype(np.float64)
        self.spent += len(probabilities) * int(self.shots)
        return sample(probabilities, self.shots, rng)


def check_shots(shots: object) -> None:
    """Raise InvalidParameterError unless `shots` is an integer in [1, MAX_SHOTS]."""
    integer_range(1, MAX_SHOTS).check("shots", shots)
