"""Deferred measurement: mid-circuit measurements, resets and conditions as unitary gates."""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

from qiskit.circuit import Clbit
from qiskit.circuit.classical import expr

from qloom.circuits import Operation
from qloom.errors import InputError

# A condition is expanded over every value of its bits.
MAX_CONDITION_BITS = 10
_OPERATORS: dict[str, Callable[..., Any]] = {
    "LOGIC_NOT": operator.not_,
    "LOGIC_AND": operator.and_,
    "LOGIC_OR": operator.or_,
    "BIT_AND": operator.and_,
    "BIT_OR": operator.or_,
    "BIT_XOR": operator.xor,
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
}

# The value of each of some wires.
type Branch = dict[int, int]


class DeferredCircuit:
    """Collects operations, and tracks which wire holds each qubit and each classical bit.

    A measured qubit is copied to a new wire only if a later gate acts on it. A reset moves the
    qubit to a new wire, and its old state is traced out.

    Attributes:
        operations: The unitary operations on wires, in time order.
        qubit_wires: The current wire of each qubit.
        n_wires: The number of wires, ancillas included.
    """

    def __init__(self, n_qubits: int) -> None:
        self.operations: list[Operation] = []
        self.qubit_wires, self.n_wires = list(range(n_qubits)), n_qubits
        self._bit_wires: dict[int, int] = {}
        self._condition_bits: set[int] = set()
        self._measured_wires: set[int] = set()
        self._used_wires: set[int] = set()

    def append(self, operation: Operation, branches: Sequence[Branch]) -> None:
        """Apply `operation`, given on qubits, in each of the mutually exclusive `branches`."""
        self.release_qubits(operation.all_qubits)
        if self.n_wires > len(self.qubit_wires):
            operation = operation.map_qubits(self.qubit_wires)
        self._used_wires.update(operation.all_qubits)
        for branch in branches:
            state = sum(bit << i for i, bit in enumerate(branch.values(), len(operation.controls)))
            controls, state = [*operation.controls, *branch], operation.control_state | state
            self.operations.append(
                operation.replace(controls=controls, control_state=state) if branch else operation
            )

    def measure(self, qubit: int, bit: int) -> None:
        """Record the value of `qubit` in the classical `bit`."""
        self.release_qubits([qubit])
        self._bit_wires[bit] = self.qubit_wires[qubit]
        self._measured_wires.add(self.qubit_wires[qubit])
        self._condition_bits.discard(bit)

    def reset(self, qubit: int) -> None:
        """Return `qubit` to |0>."""
        if (wire := self.qubit_wires[qubit]) in self._used_wires or wire in self._measured_wires:
            self.qubit_wires[qubit] = self._add_wire()

    def release_qubits(self, qubits: Sequence[int]) -> None:
        """Move each measured one of `qubits` to a copy, so that gates leave its result intact."""
        for qubit in qubits:
            if (wire := self.qubit_wires[qubit]) in self._measured_wires:
                self.qubit_wires[qubit] = copy = self._add_wire()
                self.operations.append(Operation("cx", (wire, copy)))
                self._used_wires.add(copy)

    def get_output_wires(self) -> list[int]:
        """Return the wires of the measured bits that no condition reads, in the bits' order."""
        return [w for bit, w in sorted(self._bit_wires.items()) if bit not in self._condition_bits]

    def split_branches(
        self, branches: Sequence[Branch], condition: Any, bit_indices: dict[Clbit, int]
    ) -> tuple[list[Branch], list[Branch]]:
        """Split `branches` into those where a Qiskit `condition` is true, and the others."""
        node = expr.lift_legacy_condition(condition) if isinstance(condition, tuple) else condition
        bits = {bit: bit_indices[bit] for var in expr.iter_vars(node) for bit in _get_bits(var)}
        self._condition_bits.update(bits.values())
        # A bit that was never measured is 0.
        wires = {bit: self._bit_wires[i] for bit, i in bits.items() if i in self._bit_wires}
        true_branches: list[Branch] = []
        false_branches: list[Branch] = []
        for parent in branches:
            for branch in _extend_branch(parent, sorted(set(wires.values()) - parent.keys())):
                is_true = _evaluate_condition(node, {bit: branch[w] for bit, w in wires.items()})
                (true_branches if is_true else false_branches).append(branch)
        return true_branches, false_branches

    def _add_wire(self) -> int:
        self.n_wires += 1
        return self.n_wires - 1


def _extend_branch(branch: Branch, wires: list[int]) -> Iterator[Branch]:
    if len(branch) + len(wires) > MAX_CONDITION_BITS:
        raise InputError(
            f"Cannot import an 'if_else' that depends on {len(branch) + len(wires)} measured "
            f"bits; the limit is {MAX_CONDITION_BITS}."
        )
    for values in product((0, 1), repeat=len(wires)):
        yield branch | dict(zip(wires, values, strict=True))


def _get_bits(node: expr.Var) -> list[Clbit]:
    if node.standalone:
        raise InputError(f"Cannot import a condition on the classical variable {node.name!r}.")
    return [node.var] if isinstance(node.var, Clbit) else list(node.var)


def _evaluate_condition(node: Any, values: dict[Clbit, int]) -> int:
    match node:
        case expr.Var():
            return sum(values.get(bit, 0) << index for index, bit in enumerate(_get_bits(node)))
        case expr.Value():
            return int(node.value)
        case expr.Index():
            index = _evaluate_condition(node.index, values)
            return _evaluate_condition(node.target, values) >> index & 1
        case expr.Cast() | expr.Unary() if isinstance(node, expr.Cast) or node.op.name == "BIT_NOT":
            value, width = _evaluate_condition(node.operand, values), getattr(node.type, "width", 0)
            if isinstance(node, expr.Unary):
                return ~value % (1 << max(width, 1))
            return value % (1 << width) if width else bool(value)
        case expr.Unary() | expr.Binary() if node.op.name in _OPERATORS:
            operands = [node.operand] if isinstance(node, expr.Unary) else [node.left, node.right]
            return int(
                _OPERATORS[node.op.name](*(_evaluate_condition(n, values) for n in operands))
            )
    raise InputError(f"Cannot import the classical expression {node} in an 'if_else' condition.")
