"""The differentiable functions that a circuit defines. Their arguments are not validated.

An evaluator keeps its backends, so it plans each at most once. Its methods mirror `Backend`, with
complex arrays where the function has complex inputs or outputs. A complex gradient or cotangent
is dL/dRe + i dL/dIm, as in PyTorch.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
lazy import torch
lazy from torch import Tensor

from qloom._utils.typing import Array, Floats
from qloom.circuits import Circuit, Input, Noise
from qloom.engine.backends.base import Backend
from qloom.engine.backends.selection import select_backend
from qloom.engine.loss import Loss
from qloom.engine.observables import Basis, build_basis, group_strings
from qloom.engine.planning.planner import build_plan
from qloom.engine.planning.spec import SimulationSpec
from qloom.errors import InputError, TooCostlyError
lazy from qloom.engine.backends.torch.simulation import Simulation

type Gradients = tuple[float, Floats, Array | None]

# A contraction is cheap only while it measures few qubits.
_NARROW_GROUP_WIDTH = 8
# The outcome probabilities that an expectation holds at a time.
_MAX_CHUNK_VALUES = 1 << 22


class BackendOptions(NamedTuple):
    method: str
    dtype: str
    device: str
    noise: Noise | None


class CircuitEvaluator:
    """Maps inputs and weights to the outcome probabilities, or to the state vectors."""

    def __init__(self, circuit: Circuit, options: BackendOptions, returns_state: bool = False):
        self.circuit, self.options, self._returns_state = circuit, options, returns_state
        self._complex_dtype = np.result_type(options.dtype, np.complex64)
        self._backends: dict[bool, Backend] = {}
        self._simulations: dict[bool, Simulation] = {}
        self.backend = self._get_backend(complex_input=False)
        self.runs_on_tensors = hasattr(self.backend, "simulation")

    def compute_outputs(self, X: Array, w: Floats, threads: int) -> Array:
        inputs, backend = self._split_complex(X) if X.dtype.kind == "c" else (X, self.backend)
        outputs = backend.compute_outputs(inputs, w, threads)
        return outputs.view(self._complex_dtype) if self._returns_state else outputs

    def compute_gradients(
        self, X: Array, w: Floats, objective: Loss | Array, input_grad: bool, threads: int
    ) -> Gradients:
        is_complex = X.dtype.kind == "c"
        inputs, backend = self._split_complex(X) if is_complex else (X, self.backend)
        if self._returns_state:
            cotangent = np.ascontiguousarray(objective, self._complex_dtype)
            objective = cotangent.view(self.options.dtype)
        loss, dw, dX = backend.compute_gradients(inputs, w, objective, input_grad, threads)
        if dX is not None and is_complex:
            real, imaginary = np.hsplit(dX, 2) if self.circuit.amplitudes else (dX, 0)
            dX = real + 1j * imaginary
        return loss, dw, dX

    def compute_tensors(self, X: Tensor, w: Tensor, fused: bool) -> Tensor:
        """Return the real outputs as a node of PyTorch's autograd graph.

        `fused` uses the backend's own kernels, which have only first derivatives, and needs
        `runs_on_tensors`. Otherwise the computation uses plain PyTorch operations.
        """
        complex_input = X.is_complex() and bool(self.circuit.amplitudes)
        inputs = torch.hstack([X.real, X.imag]) if complex_input else X.real
        backend = self._get_backend(complex_input) if fused else None
        simulation: Simulation | None = getattr(backend, "simulation", None)
        if simulation is None and (simulation := self._simulations.get(complex_input)) is None:
            spec = SimulationSpec(self.circuit, complex_input, self._returns_state)
            plan = build_plan(spec, self.options.method, self.options.noise)
            simulation = self._simulations[complex_input] = Simulation(plan, w.dtype, w.device)
        return simulation(inputs, w)

    def check_complex_inputs(self, X: Any) -> None:
        """Raise `InputError` if `X`, an array or tensor, is not real outside of the amplitudes."""
        for column in compress(self._real_columns, X.imag[:, self._real_columns].any(0).tolist()):
            raise InputError(
                f"Column {column} of X must have an imaginary part of 0. A column may be complex "
                "only if it is in the circuit's amplitudes and no gate angle reads it."
            )

    @cached_property
    def _real_columns(self) -> list[int]:
        variables = (v for operation in self.circuit.operations for v in operation.variables)
        angle_columns = {variable.index for variable in variables if isinstance(variable, Input)}
        complex_columns = set(self.circuit.amplitudes) - angle_columns
        return [column for column in range(self.circuit.n_inputs) if column not in complex_columns]

    def _split_complex(self, X: Array) -> tuple[Array, Backend]:
        """Return complex inputs as real ones, and the backend that takes them."""
        if not self.circuit.amplitudes:
            return X.real, self.backend
        return np.hstack([X.real, X.imag]), self._get_backend(complex_input=True)

    def _get_backend(self, complex_input: bool) -> Backend:
        if complex_input not in self._backends:
            spec = SimulationSpec(self.circuit, complex_input, self._returns_state)
            try:
                self._backends[complex_input] = select_backend(spec, *self.options)
            except TooCostlyError as error:
                if self.options.noise is None or not self.options.noise.has_gate_noise:
                    raise
                raise TooCostlyError(
                    f"{error} Under gate noise each entangled qubit counts twice; "
                    "readout error alone adds no cost."
                ) from None
        return self._backends[complex_input]


class ExpectationEvaluator:
    """Maps inputs and weights to the expectation values of Pauli strings."""

    def __init__(self, parent: CircuitEvaluator, strings: Sequence[str]) -> None:
        circuit, options = parent.circuit, parent.options
        self._n_strings, self._dtype = len(strings), np.dtype(options.dtype)
        groupings = [group_strings(circuit, strings, _NARROW_GROUP_WIDTH)]
        if parent.backend.method == "statevector":
            # One wide simulation usually beats several, but their light cones may be smaller.
            wide = group_strings(circuit, strings, len(circuit.measure))
            groupings += [wide] * (wide != groupings[0])

        def compile_group(columns: list[int]) -> tuple[Basis, CircuitEvaluator]:
            basis = build_basis(circuit, options.noise, strings, columns)
            low, high = (signs.astype(self._dtype) for signs in basis[-2:])
            evaluator = CircuitEvaluator(basis.circuit, options._replace(noise=basis.noise))
            return basis._replace(low_signs=low, high_signs=high), evaluator

        self._groups = min(
            ([*map(compile_group, grouping)] for grouping in groupings),
            key=lambda groups: sum(group[1].backend.cost.gradient_flops for group in groups),
        )
        self.runs_on_tensors = all(evaluator.runs_on_tensors for _, evaluator in self._groups)

    def compute_outputs(self, X: Array, w: Floats, threads: int) -> Array:
        values = np.empty((len(X), self._n_strings), self._dtype)
        for basis, evaluator, rows in self._iter_chunks(len(X)):
            probabilities = evaluator.compute_outputs(X[rows], w, threads)
            values[rows, basis.columns] = _sum_signed(probabilities, *basis[-2:])
        return values

    def compute_gradients(
        self, X: Array, w: Floats, cotangent: Array, input_grad: bool, threads: int
    ) -> Gradients:
        dw, dtype = np.zeros(len(w)), np.result_type(self._dtype, 1j if X.dtype.kind == "c" else 1)
        dX = np.zeros(X.shape, dtype) if input_grad else None
        for basis, evaluator, rows in self._iter_chunks(len(X)):
            seeds = cotangent[rows, None, basis.columns].astype(self._dtype) * basis.high_signs
            seeds = seeds.reshape(-1, 1, len(basis.columns)) @ basis.low_signs.T
            seeds = seeds.reshape(-1, basis.circuit.n_outcomes)
            grads = evaluator.compute_gradients(X[rows], w, seeds, input_grad, threads)
            dw += grads[1]
            if dX is not None:
                dX[rows] += grads[2]
        return 0.0, dw, dX

    def compute_tensors(self, X: Tensor, w: Tensor, fused: bool) -> Tensor:
        """See `CircuitEvaluator.compute_tensors`."""
        parts = [w.new_zeros(len(X), 0)]
        for basis, evaluator in self._groups:
            signs = (torch.as_tensor(table, device=w.device) for table in basis[-2:])
            parts.append(_sum_signed(evaluator.compute_tensors(X, w, fused), *signs))
        order = np.argsort([column for basis, _ in self._groups for column in basis.columns])
        return torch.hstack(parts)[:, order.tolist()]

    def _iter_chunks(self, n_samples: int) -> Iterator[tuple[Basis, CircuitEvaluator, slice]]:
        for basis, evaluator in self._groups:
            size = max(_MAX_CHUNK_VALUES // basis.circuit.n_outcomes, 16)
            yield from ((basis, evaluator, slice(i, i + size)) for i in range(0, n_samples, size))


def _sum_signed(probabilities: Any, low_signs: Any, high_signs: Any) -> Any:
    """Return the expectation values of a `Basis`, from NumPy arrays or from tensors."""
    # One small product per row stays on one BLAS thread. BLAS threads spin after a large product,
    # which halves the speed of the next simulation.
    sums = (probabilities.reshape(-1, 1, len(low_signs)) @ low_signs)[:, 0]
    if len(high_signs) == 1:
        return sums
    return (sums.reshape(-1, *high_signs.shape) * high_signs).sum(1)
