"""`compile`, and the `Program` it returns."""

import math
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from qloom._utils.resources import get_thread_count
from qloom._utils.typing import Array
from qloom.circuits import Circuit
from qloom.circuits.noise import Noise
from qloom.engine import validation
from qloom.engine.backends.base import Cost
from qloom.engine.devices import check_device
from qloom.engine.evaluators import BackendOptions, CircuitEvaluator, ExpectationEvaluator
from qloom.engine.observables import Observable, parse_observables
from qloom.errors import InputError, InvalidParameterError

# The lists of Pauli strings whose compiled measurements a program keeps.
_MAX_CACHED_EXPECTATIONS = 256


def compile(
    circuit: Circuit,
    dtype: DTypeLike = "float32",
    device: str = "cpu",
    *,
    method: str = "auto",
    threads: int | None = None,
    noise: Noise | None = None,
) -> Program:
    """Plan the simulation of `circuit`. Plans are cached, so compiling it again is cheap.

    Args:
        circuit: The circuit to simulate.
        dtype: "float32" or "float64".
        device: "cpu", "cuda" or "cuda:N".
        method: "statevector", "contraction", "pauli" (exact, for gate noise), "trajectories" (an
            estimate, for gate noise), or "auto" for the cheapest that fits in memory.
        threads: The maximum number of CPU threads. Defaults to OMP_NUM_THREADS, or else all cores.
        noise: Gate and readout errors. They are simulated exactly, except by "trajectories".

    Returns:
        The program.

    Raises:
        TooCostlyError: If the circuit fits in memory by no method.

    Example:
        >>> from qloom.circuits import ring_tree
        >>> program = compile(ring_tree(n_qubits=8, n_classes=4))
        >>> program.probabilities(np.zeros((5, 8)), np.ones(60)).shape
        (5, 4)
    """
    validation.check_circuit_and_noise(circuit, noise)
    name = getattr(dtype, "__name__", str(dtype))
    if name not in ("float32", "float64"):
        raise InvalidParameterError("dtype", "'float32' or 'float64'", dtype)
    return Program(circuit, name, device, method, threads, noise)


class Program:
    """A compiled circuit that runs on batches. Thread-safe. Create one with `compile`.

    In every method `X` has shape (n_samples, circuit.n_inputs) and `w` has shape
    (circuit.n_weights,). Bit i of an outcome's index is qubit `circuit.measure[i]`. The columns of
    `X` in `circuit.amplitudes` may be complex. The gradient in `X` is then dL/dRe + i dL/dIm.

    Attributes:
        circuit: The circuit.
        dtype: The NumPy dtype of the arithmetic and of the results.
        device: The name of the device.
        threads: The maximum number of CPU threads.
        noise: The noise model, or None.
    """

    def __init__(
        self,
        circuit: Circuit,
        dtype: str,
        device: str,
        method: str,
        threads: int | None,
        noise: Noise | None = None,
    ) -> None:
        self.circuit, self.dtype, self.device = circuit, np.dtype(dtype), check_device(device)
        self.threads, self.noise = get_thread_count(threads), noise
        self._options = (dtype, device, method, threads)
        options = BackendOptions(method, dtype, self.device, noise)
        self._evaluator = CircuitEvaluator(circuit, options)
        self._expectations: dict[tuple[str, ...], ExpectationEvaluator] = {}
        self._max_value = float(np.finfo(self.dtype).max)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.circuit, *self._options, self.noise)

    def __repr__(self) -> str:
        return f"<Program: {self.circuit}, {self.method}, {self.dtype} on {self.device}>"

    @property
    def method(self) -> str:
        """The simulation method, such as "statevector" or "contraction"."""
        return self._evaluator.backend.method

    @property
    def cost(self) -> Cost:
        """The arithmetic for one sample, and the memory of one thread."""
        return self._evaluator.backend.cost

    def probabilities(self, X: ArrayLike, w: ArrayLike) -> Array:
        """Compute the outcome probabilities.

        Args:
            X: Inputs of shape (n_samples, circuit.n_inputs).
            w: Weights of shape (circuit.n_weights,).

        Returns:
            Shape (n_samples, circuit.n_outcomes). Bit i of a column index is qubit `measure[i]`.
        """
        return self._compute_outputs(self._evaluator, X, w)

    def loss_and_grad(
        self,
        X: ArrayLike,
        y: ArrayLike,
        w: ArrayLike,
        n_classes: int | None = None,
        *,
        input_grad: bool = False,
        beta: float = 1.0,
        outcome_classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> tuple[Any, ...]:
        """Compute the mean cross-entropy of softmax(beta * log class probability), with gradients.

        With the defaults this is the mean of -log P(outcome mod n_classes == y).

        Args:
            X: The inputs.
            y: The class index of each sample, of shape (n_samples,).
            w: The weights.
            n_classes: Defaults to one class for each outcome, or to those in `outcome_classes`.
            input_grad: Also return the gradient in X, from the same backward pass.
            beta: The inverse temperature. Above 1 it rewards the ranking more than the margin.
            outcome_classes: The class of each outcome, or -1 to discard the outcome.
            sample_weight: The weights of a weighted mean, of shape (n_samples,).

        Returns:
            (loss, dw), or (loss, dw, dX) with `input_grad`.
        """
        inputs, weights = self.check_arguments(X, w)
        readout = (n_classes, beta, outcome_classes, sample_weight)
        objective = validation.build_loss(y, len(inputs), self.circuit.n_outcomes, *readout)
        result = self._compute_gradients(self._evaluator, inputs, weights, objective, input_grad)
        return result if input_grad else result[:2]

    def vjp(
        self,
        X: ArrayLike,
        w: ArrayLike,
        cotangent: ArrayLike,
        paulis: Sequence[Observable] | None = None,
        *,
        input_grad: bool = True,
    ) -> tuple[Any, Array]:
        """Compute the vector-Jacobian product: the gradients of sum(cotangent * outputs).

        Args:
            X: The inputs.
            w: The weights.
            cotangent: The gradient of a loss in the outputs, in their shape.
            paulis: The outputs are `expectations(X, w, paulis)`, or the probabilities if None.
            input_grad: If False, dX is None, and the backward pass stops at the first weight.

        Returns:
            (dX, dw), in the shapes of X and w.
        """
        inputs, weights = self.check_arguments(X, w)
        evaluator: Any = self._evaluator
        n_outputs, coefficients = self.circuit.n_outcomes, None
        if paulis is not None:
            strings, coefficients = parse_observables(paulis)
            evaluator, n_outputs = self._get_expectation_evaluator(strings), len(paulis)
        shape = (len(inputs), n_outputs)
        seeds = validation.check_array(cotangent, "cotangent", shape, self._max_value)
        seeds = seeds if coefficients is None else seeds @ coefficients.T
        _, dw, dX = self._compute_gradients(evaluator, inputs, weights, seeds, input_grad)
        return dX, dw

    def expectations(self, X: ArrayLike, w: ArrayLike, paulis: Sequence[Observable]) -> Array:
        """Compute expectation values, with one simulation per qubit-wise commuting group.

        Args:
            X: The inputs.
            w: The weights.
            paulis: Observables on the measured qubits. Each is a Pauli string such as "ZI", a
                weighted sum such as {"ZI": 2.0, "XX": 0.5}, or a Qiskit `SparsePauliOp`. As in
                Qiskit, the last letter of a string acts on qubit `circuit.measure[0]`.

        Returns:
            Shape (n_samples, len(paulis)).
        """
        strings, coefficients = parse_observables(paulis)
        values = self._compute_outputs(self._get_expectation_evaluator(strings), X, w)
        return values if coefficients is None else (values @ coefficients).astype(self.dtype)

    def compute_statevectors(self, X: ArrayLike, w: ArrayLike) -> Array:
        """Compute the final state of all qubits, with its global phase. `measure` is ignored.

        Args:
            X: Inputs of shape (n_samples, circuit.n_inputs).
            w: Weights of shape (circuit.n_weights,).

        Returns:
            A complex array of shape (n_samples, 2**n_qubits). Bit i of a column index is qubit i.

        Raises:
            InputError: If the program has gate noise, whose result is a mixed state.
            TooCostlyError: If a state does not fit in memory.
        """
        return self._compute_outputs(self._state_evaluator, X, w)

    def compute_statevector_vjp(
        self, X: ArrayLike, w: ArrayLike, cotangent: ArrayLike, *, input_grad: bool = True
    ) -> tuple[Any, Array]:
        """Compute the gradients of Re sum(conj(cotangent) * compute_statevectors(X, w)).

        Args:
            X: The inputs.
            w: The weights.
            cotangent: dL/dRe + i dL/dIm for each amplitude, of shape (n_samples, 2**n_qubits).
            input_grad: If False, dX is None.

        Returns:
            (dX, dw), in the shapes of X and w.
        """
        (inputs, weights), evaluator = self.check_arguments(X, w), self._state_evaluator
        shape, limit = (len(inputs), evaluator.circuit.n_outcomes), self._max_value
        seeds = validation.check_array(cotangent, "cotangent", shape, limit, allow_complex=True)
        _, dw, dX = self._compute_gradients(evaluator, inputs, weights, seeds, input_grad)
        return dX, dw

    def check_arguments(self, X: ArrayLike, w: ArrayLike) -> tuple[Array, NDArray[np.float64]]:
        """Return `X` and `w` as arrays, or raise `InputError` if they do not match the circuit."""
        shape, limit = (None, self.circuit.n_inputs), self._max_value
        inputs = validation.check_array(X, "X", shape, limit, allow_complex=True)
        if inputs.dtype.kind == "c":
            self._evaluator.check_complex_inputs(inputs)
        weights = validation.check_array(w, "w", (self.circuit.n_weights,), limit)
        return inputs, weights.astype(np.float64, copy=False)

    def with_circuit(self, circuit: Circuit) -> Program:
        """Compile `circuit` with this program's options and noise."""
        return Program(circuit, *self._options, self.noise)

    @cached_property
    def _state_evaluator(self) -> CircuitEvaluator:
        if self.noise is not None and self.noise.has_gate_noise:
            raise InputError("A circuit with gate noise has no state vector; compile it without.")
        options = self._evaluator.options._replace(method="statevector", noise=None)
        circuit = self.circuit.replace(measure=range(self.circuit.n_qubits))
        return CircuitEvaluator(circuit, options, returns_state=True)

    def _get_expectation_evaluator(self, strings: tuple[str, ...]) -> ExpectationEvaluator:
        if (evaluator := self._expectations.get(strings)) is None:
            if len(self._expectations) >= _MAX_CACHED_EXPECTATIONS:
                self._expectations.clear()
            evaluator = self._expectations[strings] = ExpectationEvaluator(self._evaluator, strings)
        return evaluator

    def _compute_outputs(
        self, evaluator: CircuitEvaluator | ExpectationEvaluator, X: ArrayLike, w: ArrayLike
    ) -> Array:
        outputs = evaluator.compute_outputs(*self.check_arguments(X, w), self.threads)
        check_finite(0.0, outputs)
        return outputs

    def _compute_gradients(self, evaluator: Any, *arguments: Any) -> tuple[float, Array, Any]:
        loss, dw, dX = evaluator.compute_gradients(*arguments, self.threads)
        dw = dw.astype(self.dtype)
        check_finite(loss, dw, *([] if dX is None else [dX]))
        return loss, dw, dX


def check_finite(total: float, *arrays: Array) -> None:
    """Raise `InputError` unless `total` and every entry of `arrays` are finite."""
    is_finite = math.isfinite(total)
    for array in arrays:
        is_finite &= validation.is_bounded(array, sys.float_info.max)
    if not is_finite:
        raise InputError(
            "The result is NaN or infinite: an angle expression or its derivative is undefined "
            "for these values (such as acos outside [-1, 1], or log of 0)."
        )
