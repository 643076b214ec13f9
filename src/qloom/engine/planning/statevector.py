"""Plans a state vector simulation: the fused blocks, their order and their cost."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from qloom.engine.planning import cost_model
from qloom.engine.planning.blocks import Block
from qloom.engine.planning.fusion import FusionOptions, fuse_blocks
from qloom.engine.planning.spec import SimulationSpec


@dataclass(frozen=True)
class StatevectorPlan:
    """Blocks to apply in order to one state, whose `wires` are in order of first use."""

    blocks: tuple[Block, ...]
    wires: tuple[int, ...]
    multiply_adds: int
    gradient_multiply_adds: int
    estimated_cost: int
    n_scalars: int


def plan_statevector(spec: SimulationSpec, factors: Sequence[Block]) -> StatevectorPlan:
    """Return the cheapest plan among several fusion settings."""
    n_qubits = len({qubit for factor in factors for qubit in factor.all_qubits})
    # A wider diagonal would cost more to build than to apply.
    monomial_width = min(max(n_qubits - 4, 1), 6)
    plans, n_loaded = [], spec.circuit.n_amplitude_qubits
    for mix, widths in ((False, (1, 2, 3, 4)), (True, (1, 2))):
        one_qubit_runs = fuse_blocks(factors, FusionOptions(1, 1, mix))
        for width in widths:
            blocks = fuse_blocks(one_qubit_runs, FusionOptions(width, monomial_width, mix))
            plans.append(_make_plan(spec, defer_new_qubits(blocks, n_loaded)))
    return min(plans, key=lambda plan: plan.estimated_cost)


def _make_plan(spec: SimulationSpec, blocks: Sequence[Block]) -> StatevectorPlan:
    wires = dict.fromkeys(spec.initial_wires)
    forward = total = cost = 0
    requires_grad = False
    for block in blocks:
        wires.update(dict.fromkeys(cost_model.get_wires(block)))
        size = 1 << len(wires)
        # The forward pass, the adjoint on the ket, the outer product, and the adjoint on the bra.
        n_passes = 1 + (requires_grad or block.trainable) + block.trainable + requires_grad
        requires_grad |= block.trainable
        if not block.only_permutes:
            per_pass = (size >> len(block.controls)) * cost_model.get_matrix_size(block)
            forward, total = forward + per_pass, total + n_passes * per_pass
            cost += n_passes * cost_model.estimate_apply_cost(block, size)
            cost += cost_model.estimate_build_cost(block)
    wires.update(dict.fromkeys(spec.output_wires))
    size = 1 << len(wires)
    costs = (forward + size, total + 2 * size, cost + 6 * size)
    return StatevectorPlan(tuple(blocks), tuple(wires), *costs, n_scalars=2 * size)


def defer_new_qubits(blocks: Sequence[Block], n_loaded: int) -> list[Block]:
    """Sort topologically, so that a qubit enters the state only when no other block is ready.

    The first `n_loaded` qubits are in the state from the start.
    """
    last_use: dict[int, int] = {}
    successors: list[list[int]] = [[] for _ in blocks]
    in_degrees, adds_qubit = [], []
    for index, block in enumerate(blocks):
        predecessors = {last_use[qubit] for qubit in block.all_qubits if qubit in last_use}
        for predecessor in predecessors:
            successors[predecessor].append(index)
        in_degrees.append(len(predecessors))
        adds_qubit.append(any(q >= n_loaded and q not in last_use for q in block.all_qubits))
        last_use.update(dict.fromkeys(block.all_qubits, index))

    def get_priority(index: int) -> tuple[bool, int, int]:
        # The first gates of a qubit take the priority of the block that entangles it.
        consumer = index
        while adds_qubit[index] and len(blocks[consumer].all_qubits) == 1 and successors[consumer]:
            consumer = successors[consumer][0]
        return adds_qubit[index], consumer, index

    ready = sorted(get_priority(index) for index, degree in enumerate(in_degrees) if not degree)
    order = []
    while ready:
        index = heapq.heappop(ready)[-1]
        order.append(blocks[index])
        for successor in successors[index]:
            in_degrees[successor] -= 1
            if not in_degrees[successor]:
                heapq.heappush(ready, get_priority(successor))
    return order
