"""A tape's structure as compiled programs, and their outputs and gradients in NumPy."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from qloom import engine
from qloom._utils.typing import Array
from qloom.circuits import Circuit, Input, Weight
from qloom.circuits.expressions import Variable
from qloom.errors import InputError
from qloom.pennylane.lowering import Fragment, Shape, Wire, build_operations, get_wires
from qloom.pennylane.measurements import Expectation, Output, Probabilities, State
from qloom.pennylane.readouts import (
    MeasuredReadout,
    Readout,
    StateReadout,
    select_expectation_readout,
)


class _Job(NamedTuple):
    """A readout, and the indices of its outputs: one for each column, or one for all."""

    readout: Readout
    indices: list[int]


class Plan:
    """All that a tape's execution needs, apart from the values of its parameters.

    Args:
        fragments: The gates.
        prepared_wires: The wires of an initial state vector, which is then the first parameter.
        outputs: What to compute. A `State` must be the only output.
        dtype: The engine's precision.

    Attributes:
        wires: The simulated wires, from the most significant bit of the state to the least.
        shapes: The shape of each parameter, without batch axes.
        output_shapes: The shape of each output, without batch axes.
        is_state: Whether the output is the state vector.
    """

    def __init__(
        self,
        fragments: tuple[Fragment, ...],
        prepared_wires: tuple[Wire, ...],
        outputs: tuple[Output, ...],
        dtype: str,
    ) -> None:
        wires = get_wires(gate for fragment in fragments for gate in fragment.gates)
        wires += (wire for output in outputs for wire in output.wires)
        # The engine loads amplitudes on its lowest qubits.
        others = [wire for wire in dict.fromkeys(wires) if wire not in prepared_wires]
        self.wires = [*others, *prepared_wires] or [None]
        self.n_amplitudes = 1 << len(prepared_wires) if prepared_wires else 0
        self.shapes: list[Shape] = [(self.n_amplitudes,)] if prepared_wires else []
        self.shapes += (shape for fragment in fragments for shape in fragment.shapes)
        self.sizes = list(map(math.prod, self.shapes))
        self.is_state = isinstance(outputs[0], State)
        self.output_shapes = [self._get_output_shape(output) for output in outputs]
        self._fragments, self._outputs, self._dtype = fragments, outputs, dtype
        self._qubits = {wire: qubit for qubit, wire in enumerate(reversed(self.wires))}
        self._jobs: dict[tuple[bool, ...], list[_Job]] = {}

    def bind_params(self, params: Sequence[Array]) -> BoundPlan:
        """Attach values to the parameters. Their leading batch axes are broadcast together."""
        return BoundPlan(self, params)

    def get_jobs(self, is_input: tuple[bool, ...]) -> list[_Job]:
        """Return the programs in which the flagged parameters are inputs, and the rest weights."""
        if is_input not in self._jobs:
            self._jobs[is_input] = self._compile_jobs(self._build_circuit(is_input))
        return self._jobs[is_input]

    def _get_output_shape(self, output: Output) -> Shape:
        if isinstance(output, Expectation):
            return ()
        return (1 << len(self.wires if isinstance(output, State) else output.wires),)

    def _build_circuit(self, is_input: tuple[bool, ...]) -> Circuit:
        variables: dict[bool, Iterator[Variable]] = {
            True: map(Input, count()),
            False: map(Weight, count()),
        }
        flagged_sizes = list(zip(is_input, self.sizes, strict=True))
        angles = (list(islice(variables[flag], size)) for flag, size in flagged_sizes)
        if self.n_amplitudes:
            next(angles)
        gates = [
            gate
            for fragment in self._fragments
            for gate in fragment.bind_angles([a for _ in fragment.shapes for a in next(angles)])
        ]
        n_inputs = sum(size for flag, size in flagged_sizes if flag)
        return Circuit(
            len(self.wires),
            build_operations(gates, self._qubits, keep_global_phase=self.is_state),
            amplitudes=range(self.n_amplitudes),
            n_inputs=n_inputs,
            n_weights=sum(self.sizes) - n_inputs,
        )

    def _compile_jobs(self, circuit: Circuit) -> list[_Job]:
        def compile_program(wires: Sequence[Wire]) -> engine.Program:
            measure = [self._qubits[wire] for wire in reversed(wires)]
            return engine.compile(circuit.replace(measure=measure), self._dtype)

        if self.is_state:
            return [_Job(StateReadout(compile_program(self.wires)), [0])]
        outputs = dict(enumerate(self._outputs))
        jobs = [
            _Job(MeasuredReadout(compile_program(output.wires)), [index])
            for index, output in outputs.items()
            if isinstance(output, Probabilities)
        ]
        if sums := {i: output for i, output in outputs.items() if isinstance(output, Expectation)}:
            measured = {wire for output in sums.values() for wire in output.wires}
            program = compile_program([w for w in self.wires if w in measured] or self.wires[:1])
            readout = select_expectation_readout(program, list(sums.values()), self.wires)
            jobs.append(_Job(readout, list(sums)))
        return jobs


class BoundPlan:
    """A plan with a copy of its parameters' values.

    A parameter with one value for the whole batch is a weight of the engine, and the others are
    inputs. A complex gradient is dL/dRe + i dL/dIm, as in PyTorch.
    """

    def __init__(self, plan: Plan, params: Sequence[Array]) -> None:
        self._plan, self._shapes = plan, [param.shape for param in params]
        batch_shapes = {
            p.shape[: p.ndim - len(s)] for p, s in zip(params, plan.shapes, strict=True)
        }
        self._batch_shape = np.broadcast_shapes(*batch_shapes)
        n_rows = math.prod(self._batch_shape)
        is_input = [param.size != size for param, size in zip(params, plan.sizes, strict=True)]
        if plan.n_amplitudes:
            is_input[0] = True
        self._is_input = tuple(is_input)
        self._jobs = plan.get_jobs(self._is_input)

        columns, weights = [np.empty((n_rows, 0))], [np.empty(0)]
        for index, (param, shape) in enumerate(zip(params, plan.shapes, strict=True)):
            if param.dtype.kind == "c" and (index or not plan.n_amplitudes):
                if param.imag.any():
                    raise InputError("A rotation angle must be real; got a complex value.")
                param = param.real
            if not is_input[index]:
                weights.append(param.ravel())
                continue
            if param.shape != (full_shape := self._batch_shape + shape):
                param = np.broadcast_to(param, full_shape)
            columns.append(param.reshape(n_rows, plan.sizes[index]))
        self._X, self._w = np.concatenate(columns, axis=1), np.concatenate(weights)
        # The engine normalizes the initial state and PennyLane does not, so outputs are rescaled.
        self._degree = 1 if plan.is_state else 2
        self._norms: Any = None
        if plan.n_amplitudes:
            self._norms = np.linalg.norm(self._X[:, : plan.n_amplitudes], axis=1, keepdims=True)

    def compute_outputs(self) -> list[Array]:
        """Return each output, with the batch axes first."""
        outputs: list[Any] = [None] * len(self._plan.output_shapes)
        for readout, indices in self._jobs:
            values = readout.compute_values(self._X, self._w)
            if self._norms is not None:
                values = values * self._norms**self._degree
            parts = [values] if len(indices) == 1 else np.ascontiguousarray(values.T)
            for index, part in zip(indices, parts, strict=True):
                outputs[index] = part.reshape(self._batch_shape + self._plan.output_shapes[index])
        return outputs

    def compute_vjp(self, cotangents: Sequence[Array], requires_grad: Sequence[bool]) -> list[Any]:
        """Return each parameter's gradient by adjoint differentiation, or None if not required."""
        input_grad = any(a and b for a, b in zip(requires_grad, self._is_input, strict=True))
        X, w, plan = self._X, self._w, self._plan
        dX: Any = 0
        dw: Any = 0
        for readout, indices in self._jobs:
            shape = len(X), math.prod(plan.output_shapes[indices[0]])
            cotangent = np.concatenate([cotangents[i].reshape(shape) for i in indices], axis=1)
            if self._norms is not None:
                cotangent *= self._norms**self._degree
            input_grads, weight_grad = readout.compute_vjp(X, w, cotangent, input_grad)
            dX, dw = dX + (input_grads if input_grad else 0), dw + weight_grad
            if self._norms is not None and requires_grad[0]:
                # The derivative of the rescaling, which is along the initial state.
                overlaps = np.vecdot(cotangent, readout.compute_values(X, w)).real[:, None]
                scales = self._degree * overlaps / self._norms**2
                dX[:, : plan.n_amplitudes] += scales * X[:, : plan.n_amplitudes]
        return self._split_gradients(dX, dw, requires_grad)

    def _split_gradients(self, dX: Array, dw: Array, requires_grad: Sequence[bool]) -> list[Any]:
        grads: list[Any] = []
        offsets, plan = [0, 0], self._plan
        for index, (is_input, shape) in enumerate(zip(self._is_input, self._shapes, strict=True)):
            start = offsets[is_input]
            offsets[is_input] = stop = start + plan.sizes[index]
            if not requires_grad[index]:
                grads.append(None)
            elif is_input:
                grad = dX[:, start:stop].reshape(self._batch_shape + plan.shapes[index])
                grads.append(_sum_to_shape(grad, shape))
            else:
                grads.append(dw[start:stop].reshape(shape))
        return grads


def _sum_to_shape(array: Array, shape: Shape) -> Array:
    """Sum over the axes along which `shape` was broadcast to the array's."""
    padded = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != array.shape[axis])
    return np.reshape(array.sum(axes), shape) if axes else array.reshape(shape)
