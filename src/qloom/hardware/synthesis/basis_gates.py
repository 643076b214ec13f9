"""The basis gates of exports, and the decomposition of the other named gates into them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import get_standard_gate_name_mapping

type Qubits = tuple[int, ...]

# Every OpenQASM 3 parser has these. None is a controlled rotation, whose angle Aer's sampler
# silently fails to bind.
BASIS_GATES = (
    *("x", "y", "z", "h", "s", "sdg", "t", "tdg", "sx"),
    *("rx", "ry", "rz", "p", "u", "cx", "cz"),
)
REGISTER = "out"

_get_gates = cache(get_standard_gate_name_mapping)


class Instruction(NamedTuple):
    """A basis gate or a reset. `is_loading` is True if it is part of the data encoding."""

    name: str
    qubits: Qubits
    params: tuple[Any, ...] = ()
    is_loading: bool = False


def decompose_gate(
    name: str, qubits: Sequence[int], params: Sequence[Any], controls: Sequence[int], state: int
) -> Iterable[Instruction]:
    """Decompose a named gate, whose angles may be Qiskit parameter expressions."""
    if name in BASIS_GATES and not controls:
        return [Instruction(name, tuple(qubits), tuple(params))]
    values = dict(zip(_get_gates()[name].params, params, strict=True))
    bound = _get_definition(name, len(controls), state).assign_parameters(values, strict=False)
    return read_instructions(bound, [*controls, *qubits])


@lru_cache(maxsize=256)
def _get_definition(name: str, n_controls: int, state: int) -> QuantumCircuit:
    gate = _get_gates()[name]
    if n_controls:
        gate = gate.control(n_controls, ctrl_state=state, annotated=False)
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate, circuit.qubits)
    basis = list(BASIS_GATES)
    return transpile(circuit, basis_gates=basis, optimization_level=0, qubits_initially_zero=False)


def read_instructions(circuit: QuantumCircuit, qubits: Sequence[int]) -> Iterator[Instruction]:
    """Yield the circuit's gates, with its qubit i mapped to `qubits[i]`."""
    indices = dict(zip(circuit.qubits, qubits, strict=True))
    for step in circuit.data:
        yield Instruction(step.name, tuple(indices[q] for q in step.qubits), tuple(step.params))


def build_circuit(
    instructions: Iterable[Instruction], n_qubits: int, measure: Sequence[int]
) -> QuantumCircuit:
    """Build a circuit of the instructions that measures qubit `measure[i]` into bit i."""
    wires, bits = QuantumRegister(n_qubits, "q"), ClassicalRegister(len(measure), REGISTER)
    circuit = QuantumCircuit(wires, bits, name="qloom")
    for name, qubits, params, _ in instructions:
        gate = _get_gates()[name].base_class(*params)
        # Qiskit's documented fast path, which skips validation.
        circuit._append(CircuitInstruction(gate, [wires[q] for q in qubits]))
    circuit.measure(list(measure), bits)
    return circuit
