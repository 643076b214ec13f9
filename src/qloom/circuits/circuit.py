"""The immutable circuit: one description for simulation, gradients, drawing and export."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from qloom._utils.constraints import integer_range
from qloom._utils.files import write_atomically
from qloom.circuits.expressions import Input, Weight
from qloom.circuits.operation import Operation, to_indices
from qloom.errors import InputError, InvalidParameterError, TooCostlyError
lazy from qloom.circuits.drawing import IMAGE_FORMATS, render_circuit

PADDING = -1
# The limit on the gates that repeating a circuit may produce.
MAX_OPERATIONS = 100_000


@dataclass(frozen=True, init=False)
class Circuit:
    """Operations in time order, and the qubits measured after them. Immutable and hashable.

    Args:
        n_qubits: The number of qubits.
        operations: The gates, in time order.
        measure: Bit i of an outcome is qubit `measure[i]`. Defaults to every qubit.
        amplitudes: Amplitude encoding. Basis state j of the lowest qubits starts with input
            column `amplitudes[j]`, or with zero for `PADDING`, and the state is then normalized.
            An all-zero sample loads basis state 0. All other qubits start in |0>.
        n_inputs: The number of input columns. Defaults to the highest index in use, plus one.
        n_weights: The number of weights, with the same default.

    Example:
        >>> gates = [Operation("ry", 0, Input(0)), Operation("cry", (0, 1), Weight(0))]
        >>> Circuit(2, gates, measure=[1]).n_outcomes
        2
    """

    n_qubits: int
    operations: tuple[Operation, ...] = field(repr=False)
    measure: tuple[int, ...]
    amplitudes: tuple[int, ...] = field(repr=False)
    n_inputs: int
    n_weights: int

    def __init__(
        self,
        n_qubits: int,
        operations: Iterable[Operation],
        measure: int | Iterable[int] | None = None,
        *,
        amplitudes: Iterable[int] = (),
        n_inputs: int | None = None,
        n_weights: int | None = None,
    ) -> None:
        integer_range(1).check("n_qubits", n_qubits)
        operations, amplitudes = tuple(operations), to_indices(amplitudes, "amplitudes", PADDING)
        variables = [variable for operation in operations for variable in operation.variables]
        columns = [*(v.index for v in variables if isinstance(v, Input)), *amplitudes]
        weights = [v.index for v in variables if isinstance(v, Weight)]
        self.__dict__.update(
            n_qubits=int(n_qubits),
            operations=operations,
            measure=to_indices(range(n_qubits) if measure is None else measure, "measure"),
            amplitudes=amplitudes,
            n_inputs=_resolve_count("n_inputs", n_inputs, columns),
            n_weights=_resolve_count("n_weights", n_weights, weights),
        )
        self._validate()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Circuit) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __getstate__(self) -> dict[str, Any]:
        # A cached value would make the pickle, and so joblib.hash, depend on the circuit's use.
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def _digest(self) -> bytes:
        # Plans are looked up by circuit on every call, and a large circuit is slow to compare.
        records = [{**vars(op), "params": [*map(str, op.params)]} for op in self.operations]
        return hashlib.sha256(repr((self, self.amplitudes, records)).encode()).digest()

    @property
    def n_outcomes(self) -> int:
        """The number of measurement outcomes, 2**len(measure)."""
        return 1 << len(self.measure)

    @property
    def n_amplitude_qubits(self) -> int:
        """The number of amplitude-encoded qubits."""
        return max(len(self.amplitudes).bit_length() - 1, 0)

    def replace(self, **changes: Any) -> Circuit:
        """Return a copy with the given constructor arguments changed.

        `n_inputs` and `n_weights` are kept unless given; pass None to count them again.
        """
        return replace(self, **changes)

    def compose(
        self, other: Circuit, qubits: Iterable[int] | None = None, *, share_weights: bool = False
    ) -> Circuit:
        """Return this circuit followed by `other`. Both read the same input columns.

        The result measures what `other` measures if `other` is as wide as this circuit, and
        otherwise what this circuit measures.

        Args:
            other: A circuit without amplitude encoding.
            qubits: The qubit of this circuit for each qubit of `other`. Defaults to the lowest.
            share_weights: Use the same weights in both. By default those of `other` come after
                this circuit's.

        Example:
            >>> feature_map = Circuit(2, [Operation("ry", q, Input(q)) for q in range(2)])
            >>> layer = Circuit(2, [Operation("cry", (0, 1), Weight(0))], measure=[1])
            >>> feature_map.compose(layer).repeat(3)
            Circuit(n_qubits=2, measure=(1,), n_inputs=2, n_weights=3)
        """
        if not isinstance(other, Circuit) or other.amplitudes:
            raise InvalidParameterError("other", "a Circuit without amplitude encoding", other)
        targets = to_indices(range(other.n_qubits) if qubits is None else qubits, "qubits")
        if not len(targets) == len({q for q in targets if q < self.n_qubits}) == other.n_qubits:
            expected = f"{other.n_qubits} distinct qubits below {self.n_qubits}"
            raise InvalidParameterError("qubits", expected, targets)
        offset = 0 if share_weights else self.n_weights
        appended = [op.map_qubits(targets) for op in other._shift_weights(offset)]
        is_as_wide = other.n_qubits == self.n_qubits
        return self.replace(
            operations=[*self.operations, *appended],
            measure=[targets[qubit] for qubit in other.measure] if is_as_wide else self.measure,
            n_inputs=max(self.n_inputs, other.n_inputs),
            n_weights=max(self.n_weights, offset + other.n_weights),
        )

    def repeat(self, count: int, *, start: int = 0, share_weights: bool = False) -> Circuit:
        """Return the circuit with its operations applied `count` times, on the same inputs.

        Args:
            count: The number of repetitions. Amplitude encoding happens only once.
            start: The operations before this index are applied only once.
            share_weights: Use the same weights each time. By default each repetition has its own.

        Raises:
            TooCostlyError: If the result would have more than 100,000 operations.
        """
        integer_range(1).check("count", count)
        if count * max(len(self.operations), 1) > MAX_OPERATIONS:
            raise TooCostlyError(f"{count} repetitions would have over {MAX_OPERATIONS:,} gates.")
        operations, stride = list(self.operations), 0 if share_weights else self.n_weights
        for index in range(1, count):
            operations += self._shift_weights(index * stride)[start:]
        return self.replace(operations=operations, n_weights=self.n_weights + (count - 1) * stride)

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Write the circuit's diagram to `path`, whose suffix is .svg, .pdf or .png."""
        if (format := Path(path).suffix.lower().removeprefix(".")) not in IMAGE_FORMATS:
            raise InvalidParameterError("path", "a .svg, .pdf or .png file", os.fspath(path))
        write_atomically(path, render_circuit(self, format))

    def _repr_svg_(self) -> str:
        return render_circuit(self).decode()

    def _shift_weights(self, offset: int) -> list[Operation]:
        weights = [Weight(offset + index) for index in range(self.n_weights)]
        return [operation.substitute(weights=weights) for operation in self.operations]

    def _validate(self) -> None:
        if not self.measure or len(set(self.measure)) < len(self.measure):
            raise InvalidParameterError("measure", "one or more distinct qubits", self.measure)
        max_qubit = max([*self.measure, *(q for op in self.operations for q in op.all_qubits)])
        if max_qubit >= self.n_qubits:
            raise InputError(f"Qubit {max_qubit} is outside a circuit of {self.n_qubits} qubits.")
        size = len(self.amplitudes)
        if size and not (size.bit_count() == 1 and 0 < self.n_amplitude_qubits <= self.n_qubits):
            expected = f"a power of two in [2, 2**{self.n_qubits}] (extend it with PADDING)"
            raise InvalidParameterError("len(amplitudes)", expected, size)


def _resolve_count(parameter: str, declared: int | None, indices: Sequence[int]) -> int:
    required = max(indices, default=-1) + 1
    if declared is not None and declared < required:
        raise InvalidParameterError(parameter, f">= {required}, the number in use", declared)
    return required if declared is None else int(declared)
