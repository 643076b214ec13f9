"""The instruction set of the vector machine.

An instruction is an opcode and up to `INSTRUCTION_WIDTH - 1` operands: workspace addresses,
offset tables and integers. They are the parameters of the CPU kernel that has the opcode's name.
"""

from enum import IntEnum, auto
from typing import NamedTuple

INSTRUCTION_WIDTH = 10


class Opcode(IntEnum):
    REPEAT = auto()
    FILL_ZERO = auto()
    BROADCAST = auto()
    BROADCAST_GRAD = auto()
    EXTRACT_LANE = auto()
    EXTRACT_LANE_GRAD = auto()
    LOAD_CHUNK = auto()
    STORE_CHUNK = auto()
    PERMUTE = auto()
    NEGATE = auto()
    TRANSPOSE_MATRIX = auto()
    SWAP_LANE_WIRES = auto()
    MULTIPLY_ADD = auto()
    EVALUATE_FUNCTION = auto()
    MULTIPLY_SPARSE = auto()
    EVALUATE_AFFINE = auto()
    AFFINE_COEFFICIENT_GRAD = auto()
    AFFINE_INPUT_GRAD = auto()
    EVALUATE_COS_SIN = auto()
    BUILD_ROTATION = auto()
    BUILD_ROTATION_GRAD = auto()
    APPLY_ROTATIONS = auto()
    APPLY_ROTATIONS_ADJOINT = auto()
    APPLY_SMALL = auto()
    APPLY_SMALL_ADJOINT = auto()
    APPLY_LARGE = auto()
    ACCUMULATE_OUTER_PRODUCT = auto()
    CONTRACT = auto()
    NORMALIZE = auto()
    NORMALIZE_GRAD = auto()
    MEASURE = auto()
    MEASURE_GRAD = auto()
    MEASURE_BLOCKED = auto()
    MEASURE_BLOCKED_GRAD = auto()


class FunctionCode(IntEnum):
    """The `ANGLE_FUNCTIONS` that `Opcode.EVALUATE_FUNCTION` evaluates, by name."""

    pow, sin, cos, tan, asin, acos, atan, exp, log, abs, sign = range(11)


class WriteMode(IntEnum):
    """How `Opcode.CONTRACT` combines its product with the output."""

    ASSIGN, ADD, SUBTRACT = 0, 1, -1


class Needs(IntEnum):
    """Bit flags: what `Opcode.APPLY_SMALL_ADJOINT` computes besides the ket."""

    BRA, MATRIX_GRAD = 1, 2


class Header(NamedTuple):
    """The section boundaries of an executable, and the addresses and sizes of its I/O buffers."""

    forward_start: int
    backward_start: int
    epilogue_start: int
    end: int
    inputs: int
    input_grads: int
    outputs: int
    output_grads: int
    n_inputs: int
    n_outputs: int
    tile_size: int
