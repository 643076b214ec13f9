"""Converts a Qiskit circuit to a qloom circuit."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

from qiskit import QiskitError, QuantumCircuit, transpile
from qiskit.circuit import (
    AnnotatedOperation,
    BoxOp,
    ControlFlowOp,
    ControlledGate,
    ForLoopOp,
    IfElseOp,
    Measure,
    Parameter,
    ParameterExpression,
    Reset,
    Store,
)
from qiskit.circuit.library import PauliEvolutionGate, UnitaryGate, get_standard_gate_name_mapping
from qiskit.quantum_info import SparsePauliOp

from qloom.circuits import GATES, Circuit, Function, Input, Operation, Weight
from qloom.circuits.circuit import MAX_OPERATIONS
from qloom.circuits.dense_gates import MAX_DENSE_QUBITS
from qloom.circuits.expressions import ANGLE_FUNCTIONS, Angle
from qloom.errors import InputError, ParameterRef
from qloom.hardware.conversion.deferred_measurement import Branch, DeferredCircuit

_STANDARD = {name: gate.base_class for name, gate in get_standard_gate_name_mapping().items()}
_RENAMED = {"u1": "p", "u2": "u", "u3": "u"}
_NO_EFFECT = ("barrier", "delay", "global_phase")
_SYMPY_FUNCTIONS = {spec.sympy_name: name for name, spec in ANGLE_FUNCTIONS.items()}


def from_qiskit(
    circuit: QuantumCircuit,
    inputs: Iterable[Parameter] = (),
    weights: Iterable[Parameter] | None = None,
    measure: Iterable[int] | None = None,
) -> Circuit:
    """Convert a Qiskit circuit, composite gates and parameter expressions included.

    Mid-circuit measurements, resets and `if_else` are converted by deferred measurement, which
    can add ancilla qubits after the circuit's own. The global phase is dropped.

    Args:
        circuit: The Qiskit circuit. If it is transpiled, its logical qubits are measured.
        inputs: The parameters that the columns of X set, in order.
        weights: The trainable parameters, in order. Defaults to all others, in Qiskit's order.
        measure: Bit i of an outcome is qubit `measure[i]`. Defaults to the circuit's measurements
            that no condition reads, in the order of their classical bits, or else to every qubit.

    Returns:
        A circuit with the same outcome probabilities.

    Raises:
        InputError: For an instruction that cannot be converted exactly, such as an opaque gate
            or a `while_loop`. The message names it.

    Example:
        >>> from qiskit.circuit.library import efficient_su2, zz_feature_map
        >>> features, ansatz = zz_feature_map(4), efficient_su2(4)
        >>> from_qiskit(features.compose(ansatz), features.parameters, measure=[0, 1])
        Circuit(n_qubits=4, measure=(0, 1), n_inputs=4, n_weights=32)
    """
    if not isinstance(circuit, QuantumCircuit):
        raise InputError(f"from_qiskit takes a QuantumCircuit; got {type(circuit).__name__}.")
    inputs = list(inputs)
    if weights is None:
        names = {getattr(parameter, "name", None) for parameter in inputs}
        weights = [parameter for parameter in circuit.parameters if parameter.name not in names]
    weights = list(weights)
    importer = _QiskitImporter(_map_parameters(circuit, inputs, weights), circuit.num_qubits)
    importer.read_circuit(circuit, range(circuit.num_qubits), range(circuit.num_clbits), [{}])
    output = importer.output
    wires = output.get_output_wires() if measure is None else []
    wires = wires or [output.qubit_wires[qubit] for qubit in _resolve_measure(circuit, measure)]
    return Circuit(
        output.n_wires, output.operations, wires, n_inputs=len(inputs), n_weights=len(weights)
    )


def _resolve_measure(circuit: QuantumCircuit, measure: Iterable[int] | None) -> Sequence[int]:
    all_qubits = range(circuit.num_qubits)
    layout = list(circuit.layout.final_index_layout() if circuit.layout else all_qubits)
    if measure is None:
        return layout
    qubits = Circuit(circuit.num_qubits, [], measure).measure
    if any(qubit < len(layout) and layout[qubit] != qubit for qubit in qubits):
        raise InputError(
            ParameterRef("measure"),
            f" is ambiguous, because the circuit's layout puts its logical qubits on {layout}. "
            "Omit it and add measurements to the circuit, or import it before transpiling.",
        )
    return qubits


def _map_parameters(
    circuit: QuantumCircuit, inputs: list[Parameter], weights: list[Parameter]
) -> dict[str, Angle]:
    variables: dict[str, Angle] = {}
    for kind, parameters in ((Input, inputs), (Weight, weights)):
        for index, parameter in enumerate(parameters):
            if not isinstance(parameter, Parameter):
                raise InputError(f"inputs and weights hold Qiskit Parameters; got {parameter!r}.")
            if parameter.name in variables:
                raise InputError(f"Parameter {parameter.name} is listed twice.")
            variables[parameter.name] = kind(index)
    if missing := [p.name for p in circuit.parameters if p.name not in variables]:
        raise InputError(f"These parameters are neither inputs nor weights: {', '.join(missing)}.")
    return variables


class _QiskitImporter:
    def __init__(self, variables: dict[str, Angle], n_qubits: int) -> None:
        self.output = DeferredCircuit(n_qubits)
        self._variables = variables
        self._n_unrolled = 0

    def read_circuit(
        self,
        circuit: QuantumCircuit,
        qubits: Sequence[int],
        clbits: Sequence[int],
        branches: list[Branch],
    ) -> None:
        """Append `circuit` on `qubits` and `clbits`, conditioned on being in one of `branches`."""
        qubit_indices = dict(zip(circuit.qubits, qubits, strict=True))
        bit_indices = dict(zip(circuit.clbits, clbits, strict=True))
        for instruction in circuit.data:
            gate = instruction.operation
            targets = [qubit_indices[qubit] for qubit in instruction.qubits]
            bits = [bit_indices[bit] for bit in instruction.clbits]
            if isinstance(gate, Store) or (isinstance(gate, Measure | Reset) and branches != [{}]):
                raise InputError(
                    f"Cannot import {gate.name!r}: only unconditional measurements and resets "
                    "can change classical bits or discard a state."
                )
            if instruction.is_directive() or any(_is_standard(gate, n) for n in _NO_EFFECT):
                continue
            if isinstance(gate, Measure):
                self.output.measure(targets[0], bits[0])
            elif isinstance(gate, Reset):
                self.output.reset(targets[0])
            elif isinstance(gate, IfElseOp):
                # The copy of a measured qubit must not depend on the condition.
                self.output.release_qubits(targets)
                splits = self.output.split_branches(branches, gate.condition, bit_indices)
                for body, body_branches in zip(gate.blocks, splits, strict=False):
                    self.read_circuit(body, targets, bits, body_branches)
            elif isinstance(gate, ForLoopOp):
                for body in self._unroll_loop(gate):
                    self.read_circuit(body, targets, bits, branches)
            elif operation := self._convert_gate(gate, targets):
                self.output.append(operation, branches)
            else:
                self.read_circuit(_get_definition(gate), targets, bits, branches)

    def _unroll_loop(self, loop: ForLoopOp) -> Iterator[QuantumCircuit]:
        indices, parameter, body = loop.params
        self._n_unrolled += len(indices) * max(len(body), 1)
        if self._n_unrolled > MAX_OPERATIONS:
            raise InputError(f"Cannot import a 'for_loop' of over {MAX_OPERATIONS:,} gates in all.")
        is_used = isinstance(parameter, Parameter) and parameter in body.parameters
        return (body.assign_parameters({parameter: i}) if is_used else body for i in indices)

    def _convert_gate(self, gate: Any, qubits: list[int]) -> Operation | None:
        """Return the gate as one operation, or None if the gate table does not have it."""
        if isinstance(gate, UnitaryGate):
            return Operation("matrix", qubits, matrix=gate.to_matrix())
        params, controls = getattr(gate, "params", ()), {}
        if isinstance(gate, ControlledGate) and not (
            gate.name in GATES and _is_standard(gate, gate.name)
        ):
            count = gate.num_ctrl_qubits
            controls = {"controls": qubits[:count], "control_state": gate.ctrl_state}
            gate, qubits = gate.base_gate, qubits[count:]
        name = _RENAMED.get(gate.name, gate.name)
        if name not in GATES or not _is_standard(gate, gate.name):
            return None
        angles = [math.pi / 2] * (gate.name == "u2") + [
            self._convert_angle(param) for param in params
        ]
        if (len(qubits), len(angles)) != (GATES[name].n_qubits, GATES[name].n_params):
            return None
        return Operation(name, qubits, angles, **controls)

    def _convert_angle(self, value: Any) -> Angle:
        if isinstance(value, Parameter):
            return self._variables[value.name]
        if isinstance(value, ParameterExpression) and value.parameters:
            return self._convert_sympy(value.sympify())
        return float(value)

    def _convert_sympy(self, node: Any) -> Angle:
        if node.is_Symbol:
            return self._variables[node.name]
        if node.is_number and node.is_real:
            return float(node)
        kind = type(node).__name__
        if kind == "conjugate":
            return self._convert_sympy(node.args[0])
        if (name := _SYMPY_FUNCTIONS.get(kind)) is None:
            raise InputError(f"Cannot import the angle {node}: {kind} is not supported.")
        arguments = tuple(map(self._convert_sympy, node.args))
        if len(arguments) == 1:
            return Function(name, arguments)
        return reduce(lambda left, right: Function(name, (left, right)), arguments)


def _is_standard(gate: Any, name: str) -> bool:
    """Return True for Qiskit's instruction `name`, and False for a custom gate of that name."""
    return name in _STANDARD and getattr(gate, "base_class", None) is _STANDARD[name]


def _get_definition(gate: Any) -> QuantumCircuit:
    """Return a circuit that equals `gate` exactly, up to a global phase."""
    unsupported = InputError(
        f"Cannot import the instruction {gate.name!r}: it has no definition in unitary gates, "
        "measurements, resets, 'if_else' and 'for_loop'."
    )
    wrapper = QuantumCircuit(gate.num_qubits, gate.num_clbits)
    if isinstance(gate, BoxOp):
        return gate.body
    if isinstance(gate, ControlFlowOp):
        raise unsupported
    try:
        if isinstance(gate, PauliEvolutionGate):
            gate = _make_evolution_exact(gate)
        elif isinstance(getattr(gate, "base_op", None), PauliEvolutionGate):
            gate = AnnotatedOperation(_make_evolution_exact(gate.base_op), gate.modifiers)
        if isinstance(gate, UnitaryGate):
            wrapper.append(gate, wrapper.qubits)
            return wrapper
        if getattr(gate, "definition", None) is not None:
            return gate.definition
        # Permutations, Cliffords and annotated operations have none until they are synthesized.
        wrapper.append(gate, wrapper.qubits, wrapper.clbits)
        wrapper = transpile(
            wrapper, basis_gates=["u", "cx"], optimization_level=0, qubits_initially_zero=False
        )
    except (QiskitError, TypeError) as error:
        raise unsupported from error
    if gate.name in wrapper.count_ops():
        raise unsupported
    return wrapper


def _make_evolution_exact(gate: PauliEvolutionGate) -> Any:
    """Return an equal gate whose definition has no Trotter error."""
    operators = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    hamiltonian = SparsePauliOp.sum(
        [
            op if isinstance(op, SparsePauliOp) else SparsePauliOp.from_sparse_observable(op)
            for op in operators
        ]
    )
    paulis = hamiltonian.paulis
    if len(paulis.commutes_with_all(paulis)) == len(paulis):
        return PauliEvolutionGate(hamiltonian, gate.time)
    if gate.is_parameterized() or gate.num_qubits > MAX_DENSE_QUBITS:
        raise InputError(
            "Cannot import a 'PauliEvolution' with non-commuting terms exactly, unless its time is "
            f"a number and it has at most {MAX_DENSE_QUBITS} qubits. To accept its Trotter "
            "approximation, import circuit.decompose('PauliEvolution')."
        )
    return UnitaryGate(gate.to_matrix())
