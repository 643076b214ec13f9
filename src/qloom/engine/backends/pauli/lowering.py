"""Lowers gates and channels to one-qubit affine maps and multi-qubit transfer matrices."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Array, Floats
from qloom.circuits import GATES, Operation
from qloom.circuits.dense_gates import DENSE_GATES
from qloom.circuits.expressions import Angle
from qloom.circuits.gates import Rotation
from qloom.engine.backends.pauli.transfer_matrices import (
    add_controls,
    build_transfer_matrix,
    expand_in_paulis,
    get_paulis,
)
from qloom.engine.planning.blocks import Channel
from qloom.engine.planning.noise_channels import Relaxation

# For each letter, the cyclic permutation of the Bloch axes that takes that axis to Z.
_TO_Z_AXIS = {1: np.eye(4)[[0, 2, 3, 1]], 2: np.eye(4)[[0, 3, 1, 2]], 3: np.eye(4)}


class Factor(NamedTuple):
    """RZ(scale * angle), then a constant one-qubit transfer matrix."""

    matrix: Floats
    angle: Angle = 0.0
    scale: float = 0.0


@dataclass
class Stage:
    """A sequence of factors on each qubit in `chains`, then a gate on `qubits`.

    Attributes:
        gate: A constant transfer matrix, a trainable dense gate, or None.
    """

    qubits: tuple[int, ...]
    chains: dict[int, list[Factor]]
    gate: Floats | Operation | None


def lower_to_stages(items: Iterable[Operation | Channel], measure: Sequence[int]) -> list[Stage]:
    """Return the stages of a noisy circuit, in time order."""
    builder = _StageBuilder()
    for item in items:
        if isinstance(item, Channel):
            builder.add_channel(item)
        else:
            builder.add_operation(item)
    for qubit in measure:
        if qubit in builder.chains:
            builder.add_stage((qubit,), None)
    return builder.stages


class _StageBuilder:
    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.chains: dict[int, list[Factor]] = defaultdict(lambda: [Factor(np.eye(4))])
        self._latest: dict[int, Stage] = {}

    def add_stage(self, qubits: tuple[int, ...], gate: Floats | Operation | None) -> None:
        chains = {qubit: self.chains.pop(qubit) for qubit in qubits if qubit in self.chains}
        self.stages.append(Stage(qubits, chains, gate))
        self._latest.update(dict.fromkeys(qubits, self.stages[-1]))

    def add_channel(self, channel: Channel) -> None:
        if isinstance(channel, Relaxation):
            population, coherence = channel.decays
            matrix = np.diag([1, coherence, coherence, population])
            matrix[3, 0] = 1 - population
            self._add_matrix(channel.qubits, matrix)
            return
        if channel.joint_fidelity < 1:
            self._depolarize(channel.qubits, channel.joint_fidelity)
        for qubit, fidelity in zip(channel.qubits, channel.qubit_fidelities, strict=True):
            if fidelity < 1:
                self._depolarize((qubit,), fidelity)

    def add_operation(self, op: Operation) -> None:
        qubits = op.all_qubits
        if op.gate in DENSE_GATES:
            self.add_stage(qubits, op)
        elif not op.variables:
            self._add_matrix(qubits, build_transfer_matrix(add_controls(op.to_matrix(), op)))
        else:
            for part in GATES[op.gate].factors:
                if not isinstance(part, Rotation):
                    self._add_matrix(qubits, build_transfer_matrix(add_controls(part, op)))
                    continue
                # Each generator of the gate table is a sum of commuting Pauli strings.
                coefficients = expand_in_paulis(add_controls(part.generator, op, 0.0))
                for string in np.flatnonzero(coefficients[1:]) + 1:
                    scale = -2 * part.scale * coefficients[string]
                    self._add_rotation(qubits, int(string), op.params[part.parameter], scale)

    def _add_rotation(
        self, qubits: tuple[int, ...], string: int, angle: Angle, scale: float
    ) -> None:
        """Add exp(-i scale angle P / 2), as a one-qubit rotation between Clifford gates."""
        position, letter, clifford = _reduce_string(len(qubits), string)
        if clifford is not None:
            self._add_matrix(qubits, clifford)
        self._add_matrix((qubits[position],), _TO_Z_AXIS[letter])
        self.chains[qubits[position]].append(Factor(_TO_Z_AXIS[letter].T, angle, scale))
        if clifford is not None:
            self._add_matrix(qubits, clifford)

    def _depolarize(self, qubits: tuple[int, ...], fidelity: float) -> None:
        self._add_matrix(qubits, np.diag([1.0] + [fidelity] * (4 ** len(qubits) - 1)))

    def _add_matrix(self, qubits: tuple[int, ...], matrix: Floats) -> None:
        if len(qubits) == 1:
            chain = self.chains[qubits[0]]
            chain[-1] = chain[-1]._replace(matrix=matrix @ chain[-1].matrix)
            return
        stage = self._latest.get(qubits[0])
        is_adjacent = all(self._latest.get(q) is stage and q not in self.chains for q in qubits)
        if stage and is_adjacent and stage.qubits == qubits and isinstance(stage.gate, np.ndarray):
            stage.gate = matrix @ stage.gate
        else:
            self.add_stage(qubits, matrix)


@cache
def _reduce_string(n_qubits: int, string: int) -> tuple[int, int, Array | None]:
    """Return a one-qubit Pauli's position and letter, and a Clifford that maps it to `string`."""
    position = (string.bit_length() - 1) // 2
    letter = string >> 2 * position
    if string == letter << 2 * position:
        return position, letter, None
    # If P and Q anticommute, conjugation by (P + Q) / sqrt(2) exchanges them.
    letter, paulis = letter % 3 + 1, get_paulis(n_qubits)
    reflection = (paulis[string] + paulis[letter << 2 * position]) / np.sqrt(2)
    return position, letter, build_transfer_matrix(reflection)
