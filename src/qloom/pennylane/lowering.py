"""Lowers PennyLane operators to the gate table.

A template is decomposed once, with symbolic parameters, and the resulting `Fragment` is cached by
the template's structure. Only an operator whose decomposition depends on its parameters' values is
decomposed on every call.
"""

import math
import warnings
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops import Adjoint, Controlled, Evolution, Exp
from pennylane.wires import Wires
from scipy.linalg import polar

from qloom._utils.typing import Array
from qloom.circuits import Operation, Weight
from qloom.circuits.expressions import Angle, substitute_variables
from qloom.errors import InputError
from qloom.pennylane.interfaces import is_traced, to_numpy
from qloom.pennylane.symbolic import flatten_angles, make_symbolic_arrays

type Wire = Hashable
type Shape = tuple[int, ...]
# Each control wire with the value that it must have.
type Controls = tuple[tuple[Wire, bool], ...]

_GLOBAL_PHASE = "global_phase"
# Each of these is fixed or has one angle, and is inverted by negating it or by `_INVERSES`.
_NATIVE_GATES = {
    qml.X: "x",
    qml.Y: "y",
    qml.Z: "z",
    qml.Hadamard: "h",
    qml.S: "s",
    qml.T: "t",
    qml.SX: "sx",
    qml.RX: "rx",
    qml.RY: "ry",
    qml.RZ: "rz",
    qml.PhaseShift: "p",
    qml.CNOT: "cx",
    qml.CY: "cy",
    qml.CZ: "cz",
    qml.CH: "ch",
    qml.CRX: "crx",
    qml.CRY: "cry",
    qml.CRZ: "crz",
    qml.ControlledPhaseShift: "cp",
    qml.SWAP: "swap",
    qml.IsingXX: "rxx",
    qml.IsingYY: "ryy",
    qml.IsingZZ: "rzz",
    qml.Toffoli: "ccx",
    qml.CCZ: "ccz",
    qml.CSWAP: "cswap",
    qml.GlobalPhase: _GLOBAL_PHASE,
}
_INVERSES = {"s": "sdg", "sdg": "s", "t": "tdg", "tdg": "t", "sx": "sxdg", "sxdg": "sx"}
# PennyLane synthesizes these numerically, and the derivatives of that synthesis are unreliable.
MATRIX_GATES = (qml.QubitUnitary, qml.DiagonalQubitUnitary)
_CACHE_SIZE = 1 << 16


class Gate(NamedTuple):
    """An `Operation` on wire labels. It can also be a global phase, exp(-i * angle)."""

    name: str
    wires: tuple[Wire, ...]
    angles: tuple[Angle, ...] = ()
    controls: Controls = ()
    matrix: Array | None = None


@dataclass(frozen=True, eq=False)
class Fragment:
    """The gates of one operator. It is compared by identity, which makes a cheap cache key.

    Attributes:
        gates: `Weight(i)` in an angle is entry i of the flattened parameters.
        shapes: The shape of each parameter, without a batch axis.
    """

    gates: tuple[Gate, ...]
    shapes: tuple[Shape, ...] = ()

    def bind_angles(self, angles: Sequence[Angle]) -> Iterator[Gate]:
        """Yield the gates with `angles` as the flattened parameters."""
        if len(angles) != sum(map(math.prod, self.shapes)):
            raise InputError("A gate has a batch of parameters where one was expected.")
        for gate in self.gates:
            bound = [substitute_variables(angle, None, angles) for angle in gate.angles]
            yield gate._replace(angles=tuple(bound))


@dataclass(frozen=True)
class _Template:
    """All that determines a decomposition, apart from the values of the parameters."""

    kind: type[Operator]
    wires: tuple[Wire, ...]
    shapes: tuple[Shape, ...]
    frozen_hyperparameters: Hashable
    hyperparameters: dict[str, Any] = field(compare=False)


def split_operators(operators: Iterable[Operator]) -> list[tuple[Fragment, Sequence[Any]]]:
    """Return the operators as fragments in time order, each with its parameter tensors."""
    pieces: list[tuple[Fragment, Sequence[Any]]] = []
    for op in operators:
        if name := _NATIVE_GATES.get(type(op)):
            data = op.data
            pieces.append((_get_native_fragment(name, op.wires.labels, len(data)), data))
        elif isinstance(op, Adjoint):
            pieces += [(_invert(f), data) for f, data in reversed(split_operators([op.base]))]
        elif isinstance(op, Controlled):
            controls = tuple(zip(op.control_wires, map(bool, op.control_values), strict=True))
            pieces += [(_add_controls(f, controls), data) for f, data in split_operators([op.base])]
        elif fragment := _find_template_fragment(op):
            pieces.append((fragment, op.data))
        elif isinstance(op, Exp) and (rotations := _decompose_exponential(op)):
            pieces += split_operators(rotations)
        elif op.has_decomposition and not isinstance(op, MATRIX_GATES):
            with qml.QueuingManager.stop_recording():
                pieces += split_operators(op.decomposition())
        else:
            pieces.append((_get_matrix_fragment(op.wires.labels, _get_unitary(op).tobytes()), ()))
    return pieces


def lower_operators(operators: Iterable[Operator]) -> Iterator[Gate]:
    """Yield the gates of operators whose parameters are numbers or symbolic arrays."""
    for fragment, data in split_operators(operators):
        yield from fragment.bind_angles([a for p in data for a in flatten_angles(to_numpy(p))])


def build_operations(
    gates: Iterable[Gate], qubits: dict[Wire, int], *, keep_global_phase: bool = False
) -> Iterator[Operation]:
    """Yield the gates as operations, with `qubits` giving each wire's qubit."""
    for gate in gates:
        for part in _lower_phase(gate, qubits, keep_global_phase):
            yield Operation(
                part.name,
                [qubits[wire] for wire in part.wires],
                part.angles,
                controls=[qubits[wire] for wire, _ in part.controls],
                control_state=sum(value << i for i, (_, value) in enumerate(part.controls)),
                matrix=part.matrix,
            )


def get_wires(gates: Iterable[Gate]) -> list[Wire]:
    """Return the wires that `gates` use, in order of first use."""
    return list({wire: None for gate in gates for wire in (*dict(gate.controls), *gate.wires)})


def get_default_wire_order(tape: Any) -> list[Wire]:
    """Return the order of the wires in `default.qubit`'s state, for a device without wires."""
    active = Wires.all_wires([op.wires for op in tape.operations])
    wires = list(active + tape.wires)
    is_standard = all(set(group) == set(range(len(group))) for group in (active, wires))
    return sorted(wires) if is_standard else wires


def _lower_phase(gate: Gate, qubits: dict[Wire, int], keep_global_phase: bool) -> list[Gate]:
    if gate.name != _GLOBAL_PHASE:
        return [gate]
    (angle,) = gate.angles
    if gate.controls:
        wire, value = gate.controls[0]
        flips = [] if value else [Gate("x", (wire,))]
        return [*flips, Gate("p", (wire,), (-angle,), gate.controls[1:]), *flips]
    wires = (next(iter(qubits)),)
    return [Gate("rz", wires, (2 * angle,)), Gate("p", wires, (-2 * angle,))] * keep_global_phase


@lru_cache(_CACHE_SIZE)
def _get_native_fragment(name: str, wires: tuple[Wire, ...], n_params: int) -> Fragment:
    return Fragment((Gate(name, wires, (Weight(0),) * n_params),), ((),) * n_params)


@lru_cache(256)
def _get_matrix_fragment(wires: tuple[Wire, ...], entries: bytes) -> Fragment:
    matrix = np.frombuffer(entries, complex).reshape(1 << len(wires), -1)
    # PennyLane's first wire is the most significant bit.
    return Fragment((Gate("matrix", wires[::-1], matrix=matrix),))


@lru_cache(_CACHE_SIZE)
def _invert(fragment: Fragment) -> Fragment:
    gates = [
        gate._replace(
            name=_INVERSES.get(gate.name, gate.name),
            angles=tuple(-angle for angle in gate.angles),
            matrix=None if gate.matrix is None else gate.matrix.conj().T,
        )
        for gate in reversed(fragment.gates)
    ]
    return Fragment(tuple(gates), fragment.shapes)


@lru_cache(_CACHE_SIZE)
def _add_controls(fragment: Fragment, controls: Controls) -> Fragment:
    gates = [gate._replace(controls=gate.controls + controls) for gate in fragment.gates]
    return Fragment(tuple(gates), fragment.shapes)


def _find_template_fragment(op: Operator) -> Fragment | None:
    """Return the cached fragment of `op`, or None if its structure does not determine one."""
    kind, hyperparameters = type(op), op.hyperparameters
    # Other operators may decompose by state that is in neither their wires nor hyperparameters.
    is_pure = kind.decomposition is Operator.decomposition and kind.__module__[:10] == "pennylane."
    if not is_pure or kind in MATRIX_GATES or hyperparameters.get("seed", 0) is None:
        return None
    try:
        frozen = _freeze(hyperparameters)
    except TypeError:
        return None
    shapes = [tuple(getattr(param, "shape", ())) for param in op.data]
    unbatched = tuple(s[len(s) - n :] for s, n in zip(shapes, op.ndim_params, strict=False))
    return _trace_template(_Template(kind, op.wires.labels, unbatched, frozen, hyperparameters))


@lru_cache(_CACHE_SIZE)
def _trace_template(template: _Template) -> Fragment | None:
    params, wires = make_symbolic_arrays(Weight, template.shapes), Wires(template.wires)
    try:
        with qml.QueuingManager.stop_recording(), warnings.catch_warnings(action="ignore"):
            decompose = template.kind.compute_decomposition
            operators = decompose(*params, wires=wires, **template.hyperparameters)
            return Fragment(tuple(lower_operators(operators)), template.shapes)
    # A decomposition that needs the parameters' values can fail in any way. It is then run on them.
    except Exception:
        return None


def _decompose_exponential(op: Any) -> list[Operator]:
    """Return exp(i t H) as Pauli rotations, or an empty list unless H's Pauli terms commute.

    PennyLane's own decomposition covers one term only, and fails on PyTorch tensors.
    """
    terms = op.base.pauli_rep
    if (
        not terms
        or any(map(is_traced, op.base.data))
        or any(complex(c).imag for c in terms.values())
    ):
        return []
    if not all(a.commutes_with(b) for a, b in combinations(terms, 2)):
        return []
    if isinstance(op, Evolution):
        time = -op.param
    elif "complex" not in qml.math.get_dtype_name(op.coeff):
        return []
    elif qml.math.is_abstract(op.coeff):
        # The plan checks that this is real when the compiled function runs.
        time = -1j * op.coeff
    elif qml.math.allclose(qml.math.real(op.coeff), 0):
        time = qml.math.imag(op.coeff)
    else:
        return []
    with qml.QueuingManager.stop_recording():
        return [
            qml.PauliRot(angle, "".join(word.values()), list(word))
            if word
            else qml.GlobalPhase(angle / 2)
            for word, coefficient in terms.items()
            for angle in [-2 * complex(coefficient).real * time]
        ]


def _freeze(value: Any) -> Hashable:
    """Return plain data in a hashable form. Raise TypeError for anything else."""
    if value is None or isinstance(value, str | int | float | type | np.generic):
        return value
    if isinstance(value, dict):
        return tuple([(key, _freeze(item)) for key, item in value.items()])
    if isinstance(value, tuple | list | range | Wires):
        return tuple(map(_freeze, value))
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, value.dtype, value.tobytes()
    raise TypeError(type(value))


def _get_unitary(op: Operator) -> Array:
    unsupported = f"Operator {op.name} is not supported by qloom"
    if any(map(is_traced, op.data)):
        raise DeviceError(
            f"{unsupported} with trainable or traced parameters, because it has no decomposition "
            "into rotations. Pass NumPy constants, or write it with rotation gates."
        )
    if not (op.has_matrix or op.has_sparse_matrix) or op.batch_size is not None:
        raise DeviceError(f"{unsupported}: it has no decomposition, and no single unitary matrix.")
    matrix = to_numpy(op.matrix() if op.has_matrix else op.sparse_matrix().toarray())
    # A matrix in single precision is unitary only to about 1e-7.
    unitary: Array = polar(matrix.astype(complex))[0]
    if not np.allclose(unitary, matrix, rtol=0, atol=1e-5):
        raise DeviceError(f"{unsupported}: its matrix is not unitary.")
    return unitary
