"""The real matrix of a block, and run time estimates in units of one vector multiply-add."""

from qloom.engine.planning.blocks import Block, CayleyGate

# The wire that selects the real or the imaginary part of a complex amplitude.
IMAGINARY = -1
# The size of the largest real matrix that stays in vector registers.
MAX_SMALL_MATRIX_SIZE = 8

INSTRUCTION_COST = 60
# Matrices that depend only on weights are built once for about this many tiles.
TILES_PER_CALL = 16
# The cost of loading and storing one amplitude.
_MEMORY_COST = 3.5
# The cost per amplitude of a rotation sequence, whose three backward passes are fused.
_ROTATION_COST = 3


def get_wires(block: Block) -> tuple[int, ...]:
    return block.qubits + (() if block.real else (IMAGINARY,)) + block.controls


def get_matrix_size(block: Block) -> int:
    """Return the row count of the real matrix that multiplies each group of amplitudes."""
    return 1 << ((0 if block.monomial else len(block.qubits)) + (not block.real))


def count_matrix_entries(block: Block) -> int:
    """Count the real entries. A monomial block has one matrix for each basis state."""
    return get_matrix_size(block) ** 2 << (len(block.qubits) if block.monomial else 0)


def estimate_build_cost(block: Block) -> int:
    """Estimate the cost per tile of building the block's matrix and its gradient."""
    if block.only_permutes:
        return 0
    if block.rotation_axes:
        return INSTRUCTION_COST * len(block.parts) // 2
    cost = 0 if isinstance(block.gate, CayleyGate) else 2 * INSTRUCTION_COST * len(block.factors)
    n_entries = count_matrix_entries(block)
    cost += sum(estimate_apply_cost(part, n_entries) for part in block.inner_parts)
    return (3 if block.trainable else 1) * (cost if block.per_sample else cost // TILES_PER_CALL)


def estimate_apply_cost(block: Block, n_amplitudes: int) -> int:
    """Estimate the cost of one pass of `block` over a state of `n_amplitudes` real values."""
    if block.only_permutes:
        return 0
    n_active = n_amplitudes >> len(block.controls)
    unit_cost = _ROTATION_COST if block.rotation_axes else max(get_matrix_size(block), _MEMORY_COST)
    return INSTRUCTION_COST + int(n_active * unit_cost)
