"""The plan of a noisy circuit: its stages, their cost, and their order."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from qloom.circuits import Circuit, Noise, Operation
from qloom.engine.backends.pauli.lowering import Stage, lower_to_stages
from qloom.engine.planning.blocks import Channel
from qloom.engine.planning.noise_channels import insert_channels

# A window of this many qubits is 256 vectors, so the state and its adjoint fit in the L1 cache.
WINDOW_QUBITS = 4


class PauliPlan:
    """A noisy circuit as stages on its active qubits, with their cost.

    Attributes:
        is_supported: Whether every gate fits in a window. If not, the plan cannot be used.
    """

    def __init__(self, circuit: Circuit, noise: Noise) -> None:
        self.circuit, self.noise = circuit, noise
        self._items = insert_channels(circuit, noise)
        self.qubits = sorted({*circuit.measure, *(q for i in self._items for q in i.all_qubits)})
        self.loading_noise = None
        if circuit.amplitudes and self._items and isinstance(first := self._items[0], Channel):
            # This channel can be of any width, so it is applied to the initial state.
            self.loading_noise, pairs = (
                first,
                zip(first.qubits, first.qubit_fidelities, strict=True),
            )
            self._items[:1] = [Channel.from_fidelities({qubit: f}, 1) for qubit, f in pairs]
        self.is_supported = all(len(item.all_qubits) <= WINDOW_QUBITS for item in self._items)

    @cached_property
    def stages(self) -> list[Stage]:
        return lower_to_stages(self._items, self.circuit.measure)

    @property
    def n_loading_values(self) -> int:
        """The size of one sample's temporary arrays in the expansion of the initial state."""
        n_loaded = self.circuit.n_amplitude_qubits
        return 1 << n_loaded + sum(qubit < n_loaded for qubit in self.qubits)

    @property
    def gradient_flops(self) -> int:
        """The backward pass inverts, transposes and correlates each step of the forward pass."""
        return 8 * self.multiply_adds

    @cached_property
    def multiply_adds(self) -> int:
        """The arithmetic of the forward pass."""
        per_component = 0.0
        for stage in self.stages:
            size = 4 ** len(stage.qubits)
            per_component += 3 * len(stage.chains)
            if isinstance(stage.gate, Operation):
                per_component += size
            elif stage.gate is not None:
                per_component += np.count_nonzero(stage.gate) / size
        loading = self.n_loading_values**2 >> self.circuit.n_amplitude_qubits
        return int(per_component * 4 ** len(self.qubits) + loading)


def schedule_windows(stages: list[Stage], width: int) -> Iterator[tuple[set[int], list[Stage]]]:
    """Reorder commuting stages into groups that act on at most `width` qubits."""
    remaining = deque(stages)
    while remaining:
        qubits: set[int] = set()
        blocked: set[int] = set()
        scheduled, deferred = [], []
        while remaining and not (qubits and qubits <= blocked):
            stage = remaining.popleft()
            if blocked.isdisjoint(stage.qubits) and len(qubits.union(stage.qubits)) <= width:
                qubits.update(stage.qubits)
                scheduled.append(stage)
            else:
                blocked.update(stage.qubits)
                deferred.append(stage)
        remaining.extendleft(reversed(deferred))
        yield qubits, scheduled
