"""Encodes a plan as tables for the kernels.

A Clifford gate with depolarizing noise is a permutation times a diagonal. The permutation changes
only the addresses in later tables, and the diagonal's most common value is deferred to the readout,
so a noisy CZ costs 3 multiplications per 16 components.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from qloom._utils.typing import Array, Floats, Indices
from qloom.circuits import Operation
from qloom.engine.backends.pauli.features import FeatureMap, expand_terms, list_offsets
from qloom.engine.backends.pauli.lowering import Factor, Stage
from qloom.engine.backends.pauli.planner import WINDOW_QUBITS, PauliPlan, schedule_windows
from qloom.engine.backends.pauli.transfer_matrices import TOLERANCE

# The backward pass inverts each step, which amplifies rounding errors. It reads a checkpoint
# instead wherever the accumulated amplification would exceed this.
_MAX_AMPLIFICATION = 16
# The deferred factor is applied before it gets smaller than this, so that nothing overflows.
_MIN_DEFERRED_FACTOR = 1e-6
NONE = -1


class StepKind(IntEnum):
    """What a step applies. `offsets` indexes its table in `Tables.offsets`."""

    # The affine map of `chain`, at each four offsets.
    CHAIN = 0
    # One factor at each of `count` offsets. `forward` and `inverse` index the values.
    SCALE = 1
    # A matrix at each of `count` offsets. `forward`, `transpose`, `inverse` and `stop` delimit the
    # entries of the matrix, its transpose and its inverse.
    SPARSE = 2
    # The same for a trainable matrix, whose gradient is accumulated.
    DENSE = 3


def _define_record(fields: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int32) for name in fields.split()])


# Steps `start` to `stop` act on a few qubits. `blocks` indexes an offset in the state for each
# value of the other qubits, and `before` and `after` index the offset of each window vector.
WINDOW = _define_record("start stop blocks before after")
STEP = _define_record("kind offsets count chain unital forward transpose inverse stop checkpoint")
# `is_first` marks the first entry of a row, which assigns where the others accumulate.
ENTRY = _define_record("row column value is_first")


class Tables(NamedTuple):
    """The arrays that drive the kernels. Offsets count scalars.

    Attributes:
        chains: The index of each chain's first factor, then the number of factors.
        factors: The constant affine map of each factor, of shape (n_factors, 12).
        terms: The index of the first term of each factor's angle, then the number of terms.
        term_features: The feature of each term.
        initial: The state offset and the feature of each nonzero initial component.
        measured: The offsets of the strings of I and Z on the measured qubits.
        readout: For each bit, the 2 x 2 matrix from <I> and <Z> to measured probabilities.
    """

    windows: Array
    steps: Array
    entries: Array
    offsets: Array
    chains: Array
    factors: Array
    terms: Array
    term_features: Array
    initial: Array
    measured: Array
    readout: Array
    n_blocks: int
    window_size: int
    state_size: int


class Encoding:
    """The tables of a plan, for vectors of `lanes` values of `dtype`.

    Attributes:
        values: The entries of the matrices.
        dense_gates: Each trainable dense gate, and the slice of `values` for its transfer matrix.
        term_constants, term_weights: The constant and the weight index of each term.
    """

    def __init__(self, plan: PauliPlan, dtype: np.dtype[Any], lanes: int) -> None:
        self.dense_gates: list[tuple[Operation, slice]] = []
        self.n_checkpoints, self._amplification, self._deferred_factor = 0, 1.0, 1.0
        self._windows: list[tuple[int, ...]] = []
        self._steps: list[dict[str, int]] = []
        self._entries: list[tuple[int, ...]] = []
        self._offsets: list[int] = []
        self._table_indices: dict[bytes, int] = {}
        self._values: list[float] = [0.0]
        self._factors: list[Factor] = []
        self._chains = [0]
        self._lanes, width = lanes, min(len(plan.qubits), WINDOW_QUBITS)
        # The vector of the window that holds each component.
        self._slots = np.arange(4**width)

        # Padding keeps the components of a window from mapping to the same cache set.
        sizes = [lanes]
        for position in range(len(plan.qubits)):
            sizes.append(4 * sizes[-1] + 2 * lanes * (position > 0))
        self._strides = strides = dict(zip(plan.qubits, sizes, strict=False))
        for used, stages in schedule_windows(plan.stages, width):
            window = sorted(sorted(plan.qubits, key=lambda qubit: qubit not in used)[:width])
            for stage in stages:
                self._add_stage(stage, window)
            self._close_window(window)

        sums = [expand_terms(factor.angle) for factor in self._factors]
        terms = [term for terms in sums for term in terms]
        scales = np.repeat([factor.scale for factor in self._factors], [*map(len, sums)] or 0)
        self.term_constants = scales * [term.constant for term in terms]
        self.term_weights = np.array([term.weight for term in terms], np.intp)
        self.features = FeatureMap(plan.circuit, terms, plan.qubits, plan.loading_noise)
        self.values = np.array(self._values, dtype)
        addresses, measure = list_offsets([*strides.values()]), plan.circuit.measure
        initial = [addresses[self.features.components], self.features.component_features]
        readout = plan.noise.get_confusion_matrices(len(measure)) @ [[0.5, 0.5], [0.5, -0.5]]
        readout[0] *= self._deferred_factor
        steps = [tuple(step.get(name, NONE) for name in STEP.names or ()) for step in self._steps]
        self.tables = Tables(
            np.array(self._windows, WINDOW),
            np.array(steps, STEP),
            np.array(self._entries, ENTRY),
            np.array(self._offsets, np.uint32),
            np.array(self._chains),
            np.array([factor.matrix[1:] for factor in self._factors], dtype).reshape(-1, 12),
            np.cumsum([0, *map(len, sums)]),
            np.array([self.features.indices[term.feature] for term in terms], np.uint32),
            np.column_stack(initial),
            list_offsets([3 * strides[qubit] for qubit in measure], 2).astype(np.uint32),
            readout.reshape(-1, 4).astype(dtype, order="C"),
            4 ** (len(plan.qubits) - width),
            4**width,
            sizes[-1],
        )

    def _close_window(self, window: list[int]) -> None:
        """End the current window. Writing it back to the state undoes its permutation."""
        blocks = list_offsets([step for q, step in self._strides.items() if q not in window])
        before = list_offsets([self._strides[qubit] for qubit in window])
        tables = map(self._add_table, (blocks, before, before[np.argsort(self._slots)]))
        start = self._windows[-1][1] if self._windows else 0
        self._windows.append((start, len(self._steps), *tables))
        self._slots = np.sort(self._slots)

    def _add_stage(self, stage: Stage, window: list[int]) -> None:
        def list_components(qubits: tuple[int, ...]) -> Indices:
            """Return the window's components, in rows that differ only on `qubits`."""
            order = [*qubits, *(qubit for qubit in window if qubit not in qubits)]
            return list_offsets([4 ** window.index(q) for q in order]).reshape(-1, 4 ** len(qubits))

        for qubit, factors in stage.chains.items():
            matrices = np.array([factor.matrix[1:] for factor in factors])
            self._add_step(
                np.linalg.svdvals(matrices[..., 1:])[:, -1].prod(),
                kind=StepKind.CHAIN,
                offsets=self._add_table(self._lanes * self._slots[list_components((qubit,))]),
                chain=len(self._chains) - 1,
                unital=not matrices[..., 0].any(),
            )
            self._factors += factors
            self._chains.append(len(self._factors))
        if (gate := stage.gate) is None:
            return
        if isinstance(gate, np.ndarray) and ((np.abs(gate) > TOLERANCE).sum(axis=1) == 1).all():
            self._add_monomial(gate, list_components(stage.qubits))
            return
        if (np.diff(self._slots) < 0).any():
            self._close_window(window)
        self._add_matrix(gate, self._lanes * list_components(stage.qubits))

    def _add_monomial(self, matrix: Floats, components: Indices) -> None:
        sources = np.abs(matrix).argmax(axis=1)
        factors = matrix[np.arange(len(matrix)), sources]
        self._slots[components] = self._slots[components[:, sources]]
        common = float(np.median(np.abs(factors)))
        if common * self._deferred_factor < _MIN_DEFERRED_FACTOR:
            common = 1 / self._deferred_factor
        self._deferred_factor *= common
        is_scaled = np.abs(factors / common - 1) > TOLERANCE
        offsets = self._lanes * self._slots[components[:, is_scaled]]
        scales = np.tile(factors[is_scaled] / common, len(components))
        starts = {"forward": len(self._values), "inverse": len(self._values) + len(scales)}
        self._values += [*scales, *1 / scales]
        fields = {"offsets": self._add_table(offsets), "count": len(scales), **starts}
        self._add_step(np.abs(factors).min(), kind=StepKind.SCALE, **fields)

    def _add_matrix(self, gate: Floats | Operation, offsets: Indices) -> None:
        fields = {"offsets": self._add_table(offsets[:, 0]), "count": len(offsets)}
        if isinstance(gate, Operation):
            start, gain, kind = len(self._values), 1.0, StepKind.DENSE
            indices = self._add_values(np.ones((offsets.shape[1],) * 2))
            self.dense_gates.append((gate, slice(start, len(self._values))))
            inverse = indices.T
        else:
            gain, kind, indices = (
                np.linalg.svdvals(gate)[-1],
                StepKind.SPARSE,
                self._add_values(gate),
            )
            is_invertible = gain * _MAX_AMPLIFICATION >= 1
            inverse = self._add_values(np.linalg.inv(gate)) if is_invertible else indices
        local = offsets[0].tolist()
        for name, matrix in [("forward", indices), ("transpose", indices.T), ("inverse", inverse)]:
            fields[name] = len(self._entries)
            for row, values in zip(local, matrix, strict=True):
                # An empty row still needs an entry, which assigns it `values[0]`, zero.
                columns = np.flatnonzero(values).tolist() or [0]
                self._entries += [(row, local[c], values[c], c == columns[0]) for c in columns]
        self._add_step(gain, kind=kind, stop=len(self._entries), **fields)

    def _add_table(self, offsets: Indices) -> int:
        """Store the offsets unless an equal table exists, and return their index."""
        index = self._table_indices.setdefault(offsets.tobytes(), len(self._offsets))
        if index == len(self._offsets):
            self._offsets += offsets.ravel().tolist()
        return index

    def _add_values(self, matrix: Floats) -> Array:
        """Store the nonzero entries, and return each entry's index in `values`."""
        is_nonzero, indices = np.abs(matrix) > TOLERANCE, np.zeros(matrix.shape, np.intp)
        indices[is_nonzero] = len(self._values) + np.arange(is_nonzero.sum())
        self._values += matrix[is_nonzero].tolist()
        return indices

    def _add_step(self, gain: float, **fields: int) -> None:
        """`gain` is the smallest singular value of the step."""
        if self._amplification > gain * _MAX_AMPLIFICATION:
            fields["checkpoint"] = self.n_checkpoints
            self.n_checkpoints, self._amplification = self.n_checkpoints + 1, 1.0
        else:
            self._amplification /= gain
        self._steps.append(fields)
