"""Noise channels: their positions among a circuit's factors, and their tensors."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Floats
from qloom.circuits import Circuit, Noise, Operation, prune_light_cone
from qloom.engine.planning.blocks import Block, Channel, lower_operation
from qloom.engine.planning.gate_counts import count_cx, count_loading_cx

# Entry (ket, bra) of a density matrix has index ket + 2 * bra.
_DIAGONAL = [0, 3]
_TRACE = np.eye(2).ravel()
# One tensor for a channel on more qubits would have 4,096 entries or more.
_MAX_DENSE_QUBITS = 2


@dataclass(frozen=True, eq=False)
class Relaxation(Channel):
    """Thermal relaxation of one qubit toward |0>.

    Attributes:
        decays: The factors by which the population of |1> and the coherences shrink.
    """

    decays: tuple[float, float] = (1.0, 1.0)


class _OpenChannel(NamedTuple):
    """A channel that still accumulates the errors of the one-qubit gates after it."""

    joint_fidelity: float
    qubit_fidelities: dict[int, float]


class ChannelSite(NamedTuple):
    """One tensor of a channel's matrix product operator.

    From the last axis up, its indices are each qubit's input ket and bra and output ket and bra,
    then a bond to the previous site and one to the next. A measured output has one index, and the
    outer bonds of the first and last sites have none.
    """

    qubits: tuple[int, ...]
    tensor: Floats


def lower_with_noise(circuit: Circuit, noise: Noise) -> list[Block]:
    """Return the factors of the operations in the light cone, with the channels between them."""
    return [
        block
        for item in insert_channels(circuit, noise)
        for block in ([item] if isinstance(item, Channel) else lower_operation(item))
    ]


def insert_channels(circuit: Circuit, noise: Noise) -> list[Operation | Channel]:
    """Return the operations in the light cone and their noise channels, in time order.

    One-qubit depolarizing noise commutes with one-qubit gates, so it is merged into the qubit's
    previous depolarizing channel, and the gates can still be fused.
    """
    sequence: list[Operation | Relaxation | _OpenChannel] = []
    latest: dict[int, _OpenChannel] = {}

    def depolarize(qubits: Sequence[int], fidelity: float) -> None:
        if len(qubits) > 1 or qubits[0] not in latest:
            channel = _OpenChannel(fidelity if len(qubits) > 1 else 1.0, dict.fromkeys(qubits, 1.0))
            sequence.append(channel)
            latest.update(dict.fromkeys(qubits, channel))
        if len(qubits) == 1:
            latest[qubits[0]].qubit_fidelities[qubits[0]] *= fidelity

    def get_fidelity(n_qubits: int, n_cx: float) -> float:
        return 1 - noise.one_qubit if n_qubits == 1 else math.pow(1 - noise.two_qubit, n_cx)

    if n_loaded := circuit.n_amplitude_qubits:
        depolarize(range(n_loaded), get_fidelity(n_loaded, count_loading_cx(n_loaded)))
    gate_errors = {(error.gate, error.qubits): error for error in noise.gate_errors}
    operations = prune_light_cone(circuit.operations, circuit.measure)
    for operation, n_cx in zip(operations, count_cx(operations), strict=True):
        sequence.append(operation)
        qubits = operation.all_qubits
        error = gate_errors.get((operation.gate, qubits))
        depolarize(qubits, 1 - error.depolarizing if error else get_fidelity(len(qubits), n_cx))
        for qubit, decays in zip(qubits, error.compute_decays() if error else (), strict=False):
            sequence.append(Relaxation((qubit,), qubit_fidelities=(1.0,), decays=decays))
            del latest[qubit]
    return [*_finalize_channels(sequence, set(circuit.measure))][::-1]


def _finalize_channels(
    sequence: list[Operation | Relaxation | _OpenChannel], live: set[int]
) -> Iterator[Operation | Channel]:
    """Yield the items in reverse order, each channel restricted to the qubits used after it."""
    for item in reversed(sequence):
        if isinstance(item, _OpenChannel):
            live_fidelities = {
                qubit: f for qubit, f in item.qubit_fidelities.items() if qubit in live
            }
            if item.joint_fidelity == 1:
                yield from (
                    Channel.from_fidelities({q: f}, 1) for q, f in live_fidelities.items() if f < 1
                )
            elif live_fidelities:
                yield Channel.from_fidelities(live_fidelities, item.joint_fidelity)
        elif isinstance(item, Operation) or item.qubits[0] in live:
            live.update(item.all_qubits)
            yield item


def build_channel_sites(channel: Channel, measured: Container[int]) -> list[ChannelSite]:
    """Return the channel as a chain of tensors, whose bond selects no joint error or an error.

    `measured` holds the qubits that are measured directly after the channel.
    """
    if isinstance(channel, Relaxation):
        population, coherence = channel.decays
        matrix = np.diag([1, coherence, coherence, population])
        matrix[0, 3] = 1 - population
        is_measured = channel.qubits[0] in measured
        return [ChannelSite(channel.qubits, matrix[_DIAGONAL] if is_measured else matrix)]
    fidelities = dict(zip(channel.qubits, channel.qubit_fidelities, strict=True))

    def build_branches(qubits: Sequence[int]) -> Floats:
        intact = [_build_superoperator(fidelities[q], q in measured) for q in reversed(qubits)]
        mixed = [_build_superoperator(0.0, q in measured) for q in reversed(qubits)]
        return np.stack([reduce(np.multiply.outer, parts).ravel() for parts in (intact, mixed)])

    probabilities = np.array([channel.joint_fidelity, 1 - channel.joint_fidelity])
    if len(fidelities) <= _MAX_DENSE_QUBITS:
        return [ChannelSite(channel.qubits, probabilities @ build_branches(channel.qubits))]
    first, *middle, last = channel.qubits
    return [
        ChannelSite((first,), probabilities[:, None] * build_branches([first])),
        *(ChannelSite((q,), np.eye(2)[..., None] * build_branches([q])) for q in middle),
        ChannelSite((last,), build_branches([last])),
    ]


def _build_superoperator(fidelity: float, measured: bool) -> Floats:
    """Return the (output, input) matrix of a one-qubit depolarizing channel."""
    matrix = fidelity * np.eye(4) + (1 - fidelity) * np.outer(_TRACE, _TRACE) / 2
    return matrix[_DIAGONAL] if measured else matrix
