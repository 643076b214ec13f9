"""Gate fusion: multiplies adjacent blocks, so that the state needs fewer passes."""

from collections.abc import Sequence
from dataclasses import dataclass

from qloom.engine.planning.blocks import Block, CayleyGate, Channel

# Per-sample matrices live in vector registers, which hold at most a complex two-qubit block.
_MAX_PER_SAMPLE_WIDTH = 2


@dataclass(frozen=True)
class FusionOptions:
    """Limits on the blocks that fusion creates.

    Attributes:
        max_width: The maximum qubit count of a dense block.
        max_monomial_width: The maximum qubit count of a monomial block.
        mix_weights_and_inputs: Whether a trainable block may fuse with a per-sample block. The
            product is then built for each sample instead of once per call.
    """

    max_width: int
    max_monomial_width: int
    mix_weights_and_inputs: bool

    def can_fuse(self, first: Block, second: Block) -> bool:
        if (first.controls, first.control_state) != (second.controls, second.control_state):
            return False
        if any(isinstance(b, Channel) or isinstance(b.gate, CayleyGate) for b in (first, second)):
            return False
        width = len({*first.qubits, *second.qubits})
        monomial = first.monomial and second.monomial
        if first.per_sample != second.per_sample and not self.mix_weights_and_inputs:
            shared = second if first.per_sample else first
            if shared.trainable or not (monomial or width == 1):
                return False
        if monomial:
            return width <= self.max_monomial_width
        if first.per_sample or second.per_sample:
            return width <= min(self.max_width, _MAX_PER_SAMPLE_WIDTH)
        return width <= self.max_width


def fuse_blocks(blocks: Sequence[Block], options: FusionOptions) -> list[Block]:
    """Merge each block with its neighbors in time, within the limits of `options`."""
    fused: dict[int, Block] = {}
    last_slot: dict[int, int] = {}
    for slot, block in enumerate(blocks):
        predecessors = sorted(
            {last_slot[q] for q in block.all_qubits if q in last_slot}, reverse=True
        )
        unmerged = []
        for index in predecessors:
            neighbor = fused[index]
            can_defer = all(last_slot[qubit] == index for qubit in neighbor.all_qubits)
            if can_defer and options.can_fuse(neighbor, block):
                block = _multiply_blocks(fused.pop(index), block)
            else:
                unmerged.append(index)
        qubits = block.all_qubits
        # If no predecessor can be deferred to this block, move this block back to the last one.
        if unmerged and unmerged == predecessors and options.can_fuse(fused[unmerged[0]], block):
            slot, block = unmerged[0], _multiply_blocks(fused[unmerged[0]], block)
        fused[slot] = block
        last_slot.update(dict.fromkeys(qubits, slot))
    return list(fused.values())


def _multiply_blocks(first: Block, second: Block) -> Block:
    return Block(
        tuple(dict.fromkeys(first.qubits + second.qubits)),
        first.controls,
        first.control_state,
        real=first.real and second.real,
        per_sample=first.per_sample or second.per_sample,
        trainable=first.trainable or second.trainable,
        monomial=first.monomial and second.monomial,
        only_permutes=first.only_permutes and second.only_permutes,
        parts=first.factors + second.factors,
    )
