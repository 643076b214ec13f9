"""Synthesis of a circuit and its weights into a parameterized Qiskit circuit of basis gates."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qloom._utils.typing import Array
from qloom.circuits import GATES, Circuit, Function, Input, Operation, prune_light_cone
from qloom.circuits.expressions import Angle, Expression, evaluate
from qloom.engine import validation
from qloom.errors import InputError, TooCostlyError
from qloom.hardware.synthesis import multiplexers
from qloom.hardware.synthesis.basis_gates import Instruction, build_circuit, decompose_gate
from qloom.hardware.synthesis.passes import reuse_wires

MAX_GATES = 1_000_000
# A multiplexer's cost grows with the states of its controls. Above this many unused states per
# used state, Qiskit's multi-controlled gates are cheaper.
_MAX_UNUSED_STATES = 32
_ROTATIONS = ("rx", "ry", "rz")
# Other functions of inputs are evaluated before binding, since OpenQASM parsers differ in the
# functions that they support.
_ARITHMETIC = {"add": operator.add, "multiply": operator.mul}


@dataclass(frozen=True, eq=False)
class SynthesizedCircuit:
    """Basis gates whose only free parameters depend on the inputs.

    Attributes:
        formulas: Each parameter's expression in the inputs, except for the amplitude loader's
            angles, whose names start with "a", or with "p" for phases.
    """

    source: Circuit
    instructions: Sequence[Instruction]
    n_qubits: int
    measure: Sequence[int]
    formulas: dict[str, Expression]

    @cached_property
    def circuit(self) -> QuantumCircuit:
        """The Qiskit circuit. It is shared between callers, so copy it before changing it."""
        return build_circuit(self.instructions, self.n_qubits, self.measure)

    def build_part(self, is_loading: bool) -> QuantumCircuit:
        """Build a circuit of only the data encoding gates, or of only the others."""
        selected = (step for step in self.instructions if step.is_loading == is_loading)
        return build_circuit(selected, self.n_qubits, self.measure)

    def compute_values(self, inputs: Array, circuit: QuantumCircuit) -> Array:
        """Return (n_samples, n_parameters) values for `circuit`: this one, transpiled or not.

        Parameters are matched by name, since transpiling may delete a parameter.
        """
        with np.errstate(all="ignore"):
            columns = {name: evaluate(f, inputs.real.T, ()) for name, f in self.formulas.items()}
        if self.source.amplitudes:
            amplitudes = np.pad(inputs, ((0, 0), (0, 1)))[:, self.source.amplitudes]
            if np.iscomplexobj(amplitudes):
                angles = multiplexers.compute_phase_angles(np.angle(amplitudes))
                columns |= zip(_list_loader_names(self.source, "p"), angles.T, strict=True)
                amplitudes = np.abs(amplitudes)
            angles = multiplexers.compute_loader_angles(amplitudes)
            columns |= zip(_list_loader_names(self.source), angles.T, strict=True)
        values = np.array([columns[parameter.name] for parameter in circuit.parameters], float)
        return _check_finite(values.reshape(-1, len(inputs)).T)

    def bind(self, row: Array) -> QuantumCircuit:
        return self.circuit.assign_parameters(self.compute_values(row[None], self.circuit)[0])


def synthesize(
    circuit: Circuit, weights: ArrayLike, reuse_qubits: bool = False, is_complex: bool = False
) -> SynthesizedCircuit:
    """Synthesize the gates in the measurement's light cone, exactly up to a global phase.

    With `is_complex`, the amplitude loader also sets phases.
    """
    array = validation.check_array(weights, "weights", (circuit.n_weights,), np.finfo(float).max)
    return _synthesize_cached(circuit, array.astype(float).tobytes(), reuse_qubits, is_complex)


@lru_cache(maxsize=2)
def _synthesize_cached(
    circuit: Circuit, weight_bytes: bytes, reuse_qubits: bool, is_complex: bool
) -> SynthesizedCircuit:
    runs = [list(run) for _, run in groupby(circuit.operations, _get_run_key)]
    _check_size(circuit, runs)
    synthesizer = _Synthesizer(circuit, np.frombuffer(weight_bytes))
    loader = multiplexers.synthesize_loader([*map(Parameter, _list_loader_names(circuit))])
    phase_names = _list_loader_names(circuit, "p") if is_complex else []
    phases = multiplexers.synthesize_phases([*map(Parameter, phase_names)])
    instructions = [step._replace(is_loading=True) for step in (*loader, *phases)]
    n_loading = _count_loading_runs(runs)
    for index, run in enumerate(runs):
        steps = synthesizer.synthesize_run(run)
        instructions += (s._replace(is_loading=True) for s in steps) if index < n_loading else steps
    instructions = prune_light_cone(instructions, circuit.measure, operator.attrgetter("qubits"))
    n_qubits, measure = circuit.n_qubits, list(circuit.measure)
    if reuse_qubits:
        instructions, n_qubits, measure = reuse_wires(instructions, measure)
    return SynthesizedCircuit(circuit, instructions, n_qubits, measure, synthesizer.formulas)


def _reads_input(operation: Operation) -> bool:
    return any(isinstance(variable, Input) for variable in operation.variables)


def _count_loading_runs(runs: Sequence[Sequence[Operation]]) -> int:
    """Return the length of the longest prefix that has no weight and ends with an input."""
    count = 0
    for length, run in enumerate(runs, 1):
        if not all(isinstance(variable, Input) for op in run for variable in op.variables):
            break
        count = length if _reads_input(run[0]) else count
    return count


def _get_run_key(operation: Operation) -> object:
    """Return a key that is equal for consecutive operations that can share a multiplexer."""
    return operation.controls if operation.controls and not _reads_input(operation) else object()


def _check_size(circuit: Circuit, runs: Sequence[Sequence[Operation]]) -> None:
    size = 2 * len(circuit.amplitudes)
    for run in runs:
        dense = [4 ** len(op.qubits) for op in run if op.gate not in GATES]
        n_states = len({op.control_state for op in run})
        size += len(run) + (sum(dense) << len(run[0].controls)) // n_states
    if size > MAX_GATES:
        raise TooCostlyError(
            f"This circuit needs about {size:,} basis gates, and the limit is "
            f"{MAX_GATES:,}. Use a smaller input, or dense gates with fewer qubits and controls."
        )


def _format_name(letter: str, index: int, count: int) -> str:
    """Return a zero-padded name, since Qiskit orders parameters by name."""
    return f"{letter}{index:0{len(str(count - 1))}}"


def _list_loader_names(circuit: Circuit, letter: str = "a") -> list[str]:
    count = len(circuit.amplitudes) - 1
    return [_format_name(letter, index, count) for index in range(count)]


def _check_finite(angles: Array) -> Array:
    if not np.isfinite(angles).all():
        raise InputError("An angle is undefined for these values, such as acos beyond [-1, 1].")
    return angles


def _get_folding_function(name: str) -> Callable[..., Angle]:
    def apply(*arguments: Angle) -> Angle:
        if any(isinstance(argument, Expression) for argument in arguments):
            return Function(name, arguments)
        return float(_check_finite(getattr(np, name)(*arguments)))

    return apply


class _Synthesizer:
    def __init__(self, circuit: Circuit, weights: Array) -> None:
        self._weights = weights
        self._inputs = [Input(index) for index in range(circuit.n_inputs)]
        self._parameters: dict[Expression, Parameter] = {}
        self._n_formulas = 0

    @property
    def formulas(self) -> dict[str, Expression]:
        return {parameter.name: formula for formula, parameter in self._parameters.items()}

    def synthesize_run(self, run: Sequence[Operation]) -> Iterator[Instruction]:
        """Synthesize one operation, or consecutive operations with the same controls."""
        by_state = defaultdict(list)
        for operation in run:
            by_state[operation.control_state].append(operation)
        branches, controls = list(by_state.values()), run[0].controls
        shapes = {tuple((op.gate, op.qubits) for op in branch) for branch in branches}
        n_unused = (1 << len(controls)) - len(branches)
        if len(shapes) > 1:
            for branch in branches:
                yield from self.synthesize_run(branch)
        elif not controls or _reads_input(run[0]) or n_unused > _MAX_UNUSED_STATES * len(branches):
            for operation in run:
                yield from self._synthesize_operation(operation)
        else:
            # Fixed gates need no controls if every state has them, or if their product is the
            # identity: states whose rotation angles are all zero are then unchanged.
            uncontrolled = not n_unused or _is_identity_product(
                [op for op in branches[0] if _is_fixed(op)]
            )
            for column in zip(*branches, strict=True):
                if uncontrolled and _is_fixed(column[0]):
                    yield from decompose_gate(column[0].gate, column[0].qubits, (), (), 0)
                elif len(column) == 1 and _is_fixed(column[0]):
                    yield from self._synthesize_operation(column[0])
                else:
                    yield from self._synthesize_column(column)

    def _synthesize_operation(self, op: Operation) -> Iterator[Instruction]:
        if op.gate not in GATES:
            return self._synthesize_column([op])
        angles = [self._convert_angle(self._fold_constants(param)) for param in op.params]
        steps = decompose_gate(op.gate, op.qubits, angles, op.controls, op.control_state)
        return (step._replace(is_loading=_reads_input(op)) for step in steps)

    def _synthesize_column(self, column: Sequence[Operation]) -> Iterator[Instruction]:
        """Synthesize the same gate on the same qubits, for several states of the controls."""
        gate, qubits, controls = column[0].gate, column[0].qubits, column[0].controls
        states, n_states = [op.control_state for op in column], 1 << len(controls)
        if gate in _ROTATIONS:
            angles = np.zeros(n_states)
            angles[states] = [self._fold_constants(op.params[0]) for op in column]
            return multiplexers.synthesize_rotations(gate, angles, qubits[0], controls)
        stack = np.tile(np.eye(1 << len(qubits), dtype=complex), (n_states, 1, 1))
        stack[states] = [op.to_matrix(weights=self._weights) for op in column]
        return multiplexers.synthesize_multiplexer(_check_finite(stack), qubits, controls)

    def _fold_constants(self, angle: Angle) -> Any:
        return evaluate(angle, self._inputs, self._weights, _get_folding_function)

    def _convert_angle(self, angle: Angle) -> Any:
        if not isinstance(angle, Expression):
            return angle
        if isinstance(angle, Function) and angle.name in _ARITHMETIC:
            return _ARITHMETIC[angle.name](*map(self._convert_angle, angle.arguments))
        if angle not in self._parameters:
            if isinstance(angle, Input):
                name = _format_name("x", angle.index, len(self._inputs))
            else:
                name, self._n_formulas = f"f{self._n_formulas:04}", self._n_formulas + 1
            self._parameters[angle] = Parameter(name)
        return self._parameters[angle]


def _is_fixed(operation: Operation) -> bool:
    return operation.gate in GATES and not operation.params


def _is_identity_product(operations: Sequence[Operation]) -> bool:
    """Return True if the fixed gates are all diagonal and their product is the identity."""
    diagonals: dict[tuple[int, ...], list[Array]] = defaultdict(list)
    for operation in operations:
        matrix = operation.to_matrix()
        if np.count_nonzero(matrix - np.diag(matrix.diagonal())):
            return False
        diagonals[operation.qubits].append(matrix.diagonal())
    return all(np.allclose(reduce(np.multiply, group), 1) for group in diagonals.values())
