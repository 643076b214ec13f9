"""A gate applied to qubits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qloom._utils.constraints import one_of
from qloom._utils.typing import Array
from qloom.circuits import dense_gates, expressions
from qloom.circuits.dense_gates import DENSE_GATES, MAX_DENSE_QUBITS
from qloom.circuits.expressions import Angle, Variable, Weight
from qloom.circuits.gates import GATES
from qloom.errors import InputError, InvalidParameterError

_GATE_NAMES = one_of(*GATES, *DENSE_GATES, "matrix")


@dataclass(frozen=True, init=False)
class Operation:
    """A gate applied to qubits. Immutable and hashable.

    Args:
        gate: A name in `GATES`; "orthogonal" or "unitary", a trainable dense matrix whose
            parameters are all weights; or "matrix", the fixed unitary given as `matrix`.
        qubits: The target qubits. The first is bit 0 of the gate's matrix.
        params: The gate's angles: numbers, inputs, weights or expressions of them.
        controls: Control qubits, in addition to any that the gate's name implies.
        control_state: The gate is applied where bit i of this value equals `controls[i]`.
            Defaults to all ones.
        matrix: A unitary of shape (2**len(qubits), 2**len(qubits)), for the gate "matrix".

    Example:
        >>> from qloom import Input
        >>> Operation("ry", 0, 2 * Input(0) + Weight(0)).n_qubits
        1
    """

    gate: str
    qubits: tuple[int, ...]
    params: tuple[Angle, ...]
    controls: tuple[int, ...]
    control_state: int
    matrix: tuple[tuple[complex, ...], ...] | None = field(repr=False)

    def __init__(
        self,
        gate: str,
        qubits: int | Iterable[int],
        params: Angle | Iterable[Angle] = (),
        *,
        controls: int | Iterable[int] = (),
        control_state: int | None = None,
        matrix: ArrayLike | None = None,
    ) -> None:
        qubits, controls = to_indices(qubits, "qubits"), to_indices(controls, "controls")
        self.__dict__.update(
            gate=gate,
            qubits=qubits,
            params=tuple(map(expressions.to_angle, _to_tuple(params))),
            controls=controls,
            control_state=(1 << len(controls)) - 1 if control_state is None else int(control_state),
            matrix=None if matrix is None else _to_unitary_rows(matrix, len(qubits)),
        )
        self._validate()

    @property
    def all_qubits(self) -> tuple[int, ...]:
        """The target qubits, then the control qubits."""
        return self.qubits + self.controls

    @property
    def n_qubits(self) -> int:
        """The number of target and control qubits."""
        return len(self.all_qubits)

    @property
    def variables(self) -> list[Variable]:
        """Every input and weight in `params`, repeats included."""
        return [variable for param in self.params for variable in expressions.iter_variables(param)]

    def replace(self, **changes: Any) -> Operation:
        """Return a copy with the given constructor arguments changed."""
        return replace(self, **changes)

    def substitute(
        self, *, inputs: Sequence[Angle] | None = None, weights: Sequence[Angle] | None = None
    ) -> Operation:
        """Return a copy with `inputs[i]` for `Input(i)` and `weights[i]` for `Weight(i)`."""
        params = [expressions.substitute_variables(p, inputs, weights) for p in self.params]
        return self.replace(params=params)

    def map_qubits(self, qubits: Sequence[int]) -> Operation:
        """Return a copy that acts on `qubits[i]` wherever this acts on qubit i."""
        controls = [qubits[qubit] for qubit in self.controls]
        return self.replace(qubits=[qubits[qubit] for qubit in self.qubits], controls=controls)

    def to_matrix(self, inputs: ArrayLike = (), weights: ArrayLike = ()) -> Array:
        """Return the matrix on `qubits`, without `controls`.

        Args:
            inputs: One sample, of shape (n_inputs,).
            weights: Shape (n_weights,).

        Returns:
            Shape (2**len(qubits), 2**len(qubits)).
        """
        if self.matrix is not None:
            return np.array(self.matrix)
        inputs, weights = np.asarray(inputs, float), np.asarray(weights, float)
        angles = [expressions.evaluate(param, inputs, weights) for param in self.params]
        if self.gate in DENSE_GATES:
            return dense_gates.build_dense_matrices(self.gate, len(self.qubits), np.array(angles))
        return GATES[self.gate].matrix(*angles)

    def _validate(self) -> None:
        gate, width, n_params = self.gate, len(self.qubits), 0
        _GATE_NAMES.check("gate", gate)
        if not width or len(set(self.all_qubits)) < self.n_qubits:
            raise InputError(f"Gate {gate!r} needs distinct qubits; got {self.all_qubits}.")
        if not 0 <= self.control_state < (n_states := 1 << len(self.controls)):
            expected = f"in [0, {n_states - 1}] for {len(self.controls)} controls"
            raise InvalidParameterError("control_state", expected, self.control_state)
        if (gate == "matrix") != (self.matrix is not None):
            raise InputError("The gate named 'matrix', and no other, takes a matrix.")
        if gate in GATES:
            n_qubits, n_params = GATES[gate].n_qubits, GATES[gate].n_params
            if width != n_qubits:
                raise InputError(f"Gate {gate!r} acts on {n_qubits} qubit(s); got {self.qubits}.")
        elif gate in DENSE_GATES:
            if width > MAX_DENSE_QUBITS:
                raise InvalidParameterError("len(qubits)", f"at most {MAX_DENSE_QUBITS}", width)
            if not all(isinstance(param, Weight) for param in self.params):
                raise InputError(f"Each parameter of a dense {gate} gate must be a Weight.")
            n_params = dense_gates.count_weights(gate, width)
        if (actual := len(self.params)) != n_params:
            raise InputError(f"Gate {gate!r} takes {n_params} parameter(s); got {actual}.")


def _to_tuple[T](values: T | Iterable[T]) -> tuple[T, ...]:
    return tuple(values) if isinstance(values, Iterable) else (values,)


def to_indices(values: int | Iterable[int], parameter: str, minimum: int = 0) -> tuple[int, ...]:
    """Return `values` as a tuple of integers >= `minimum`, or raise an error for `parameter`."""
    for item in (items := _to_tuple(values)):
        if not isinstance(item, int | np.integer) or item < minimum:
            raise InvalidParameterError(parameter, f"integers >= {minimum}", item)
    return tuple(map(int, items))


def _to_unitary_rows(matrix: ArrayLike, n_qubits: int) -> tuple[tuple[complex, ...], ...]:
    array, size = np.asarray(matrix, dtype=np.complex128), 1 << n_qubits
    if array.shape != (size, size):
        raise InvalidParameterError("matrix.shape", f"{size, size}", array.shape)
    if not np.allclose(array @ array.conj().T, np.eye(size), rtol=0, atol=1e-8):
        raise InputError("The gate's matrix is not unitary to within 1e-8.")
    return tuple(map(tuple, array.tolist()))
