"""A state preparation circuit for a line of qubits, and the fitting of its angles."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count
from typing import NamedTuple

import numba
import numpy as np

from qloom._utils.resources import get_thread_count
from qloom._utils.typing import Array, Floats
from qloom.circuits import Input, Operation
from qloom.engine.backends.cpu.jit import compile_cached
from qloom.engine.backends.cpu.simd import VECTOR_BYTES, allocate_aligned
from qloom.hardware.loading import kernels

log = logging.getLogger(__name__)

_LANES = VECTOR_BYTES // 4
# The over-relaxation factor of each sweep. Near 2, sweeps cross plateaus and shallow local optima;
# at 1, they converge. The schedule was chosen on MNIST training images.
_RELAXATIONS = np.r_[1, 1, 2 - 0.3 * np.linspace(0, 1, 200) ** 3, 1.3, 1, 1]
_INITIAL_STD = 0.3
_SAMPLES_PER_REPORT = 1024


class LoadingResult(NamedTuple):
    """The fitted loading circuits of a batch.

    Attributes:
        angles: The inputs of the loading circuit, of shape (n_samples, n_inputs).
        fidelities: |<target|state>|^2, of shape (n_samples,).
    """

    angles: Floats
    fidelities: Floats


class Staircase:
    """Descending staircases of SO(4) gates on neighboring qubits, each made of RY and two CZ.

    The layout is the same for every state, so a circuit is transpiled once for all samples.

    Attributes:
        operations: RY gates whose angles are `Input(0)` to `Input(n_angles - 1)`, and CZ gates.
    """

    def __init__(self, n_qubits: int, max_two_qubit_gates: int) -> None:
        self.n_qubits, n_pairs = n_qubits, n_qubits - 1
        # At four angles per gate, more gates would have twice the state's degrees of freedom.
        n_layers, n_extra = divmod(min(max_two_qubit_gates // 2, 2**n_pairs - 1), n_pairs or 1)
        staircase = list(reversed(range(n_pairs)))
        central = staircase[(n_pairs - n_extra) // 2 :][:n_extra]
        # Without one whole staircase, the remaining pairs get RY gates only.
        local = [] if n_layers else [qubit for qubit in staircase if qubit not in central]
        self._qubits = np.array(local + staircase * n_layers + central, np.int64)
        self._n_local = len(local)

        # `_slots[g, k]` is the input that takes Euler angle k of gate g. Adjacent RYs share one.
        self.operations: list[Operation] = []
        inputs, latest = count(), dict[int, int]()

        def add_rotation(qubit: int) -> int:
            if qubit not in latest:
                latest[qubit] = next(inputs)
                self.operations.append(Operation("ry", qubit, Input(latest[qubit])))
            return latest[qubit]

        self._slots = np.zeros((len(self._qubits), 3, 2), np.intp)
        for index, low in enumerate(self._qubits.tolist()):
            for layer in range(3):
                if layer and index >= self._n_local:
                    self.operations.append(Operation("cz", (low, low + 1)))
                    del latest[low], latest[low + 1]
                self._slots[index, layer] = add_rotation(low), add_rotation(low + 1)
        add_rotation(0)
        self.n_angles = next(inputs)

        quaternions = np.random.default_rng(0).normal(0, _INITIAL_STD, (len(self._qubits), 2, 4))
        quaternions[..., 0] += 1
        quaternions[: self._n_local, :, 2:] = 0
        quaternions /= np.linalg.norm(quaternions, axis=2, keepdims=True)
        self._initial = quaternions.reshape(-1, 8, 1).repeat(_LANES, axis=2).astype(np.float32)

    def fit(self, amplitudes: Floats) -> LoadingResult:
        """Fit each row of unnormalized `amplitudes`. A row of zeros stands for basis state 0."""
        norms = np.hypot.reduce(amplitudes, axis=1, keepdims=True)
        states = amplitudes / np.where(norms, norms, 1)
        states[:, :1] += norms == 0
        if self.n_qubits == 1:
            return LoadingResult(2 * np.arctan2(states[:, 1:], states[:, :1]), np.ones(len(states)))
        result = LoadingResult(np.zeros((len(states), self.n_angles)), np.zeros(len(states)))
        run_sweeps = _compile_sweeps()

        def fit_tile(start: int) -> None:
            rows, gates = slice(start, start + _LANES), self._initial.copy()
            tile, size = states[rows], states.shape[1]
            target = np.resize(tile, (_LANES, size)).T.astype(np.float32, order="C")
            # The padding avoids 4K aliasing between the bra and the ket.
            n_vectors = max(size, kernels.SCRATCH_SIZE) + 2
            work = allocate_aligned(3 * n_vectors * _LANES, np.float32).reshape(3, -1, _LANES)
            run_sweeps(target, self._qubits, self._n_local, gates, _RELAXATIONS, work)
            prepared = work[0, :size, : len(tile)].T.astype(float)
            result.fidelities[rows] = np.vecdot(prepared, tile) ** 2 / np.vecdot(prepared, prepared)
            euler_angles = _to_euler_angles(gates[..., : len(tile)].astype(float))
            np.add.at(result.angles[rows].T, self._slots, euler_angles)
            if start and not start % _SAMPLES_PER_REPORT:
                log.info(f"Fitted the loading circuits of {start:,} of {len(states):,} samples.")

        with ThreadPoolExecutor(get_thread_count(None), "qloom") as pool:
            list(pool.map(fit_tile, range(0, len(states), _LANES)))
        return result


@cache
def _compile_sweeps() -> Callable[..., None]:
    matrix, tensor = numba.float32[:, ::1], numba.float32[:, :, ::1]
    arguments = (matrix, numba.int64[::1], numba.int64, tensor, numba.float64[::1], tensor)
    return compile_cached(kernels.run_sweeps, numba.none(*arguments))


def _to_euler_angles(gates: Array) -> Floats:
    """Return the RY angles before, between and after the CZs, as (gate, layer, qubit, sample)."""
    w, x, y, z = gates.reshape(len(gates), 2, 4, -1).transpose(2, 0, 1, 3)
    half_sum, half_difference = np.arctan2(x, w), np.arctan2(z, y)
    # Between the CZs, each quaternion rotates the other qubit.
    middle = 2 * np.arctan2(np.hypot(y, z), np.hypot(w, x))[:, ::-1]
    return np.stack([half_sum - half_difference, middle, half_sum + half_difference], axis=1)
