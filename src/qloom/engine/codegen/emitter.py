"""The interface that code generation writes to, and reverse-mode differentiation of its output.

The CPU's `Assembler` stores the instructions. The Triton backend's tracer executes them on symbols.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from numpy.typing import ArrayLike

from qloom.circuits import Function
from qloom.engine.codegen.opcodes import Opcode


class GradientMode(IntEnum):
    """The gradients to compute: none, those of the weights, or those of the inputs too."""

    NONE, WEIGHTS, ALL = range(3)


class Section(IntEnum):
    """The prologue and the epilogue run once per call, and the other two once per tile."""

    PROLOGUE, FORWARD, BACKWARD, EPILOGUE = range(4)


@dataclass(eq=False, slots=True)
class Buffer:
    """`size` scalars of the workspace.

    A buffer that is not `per_sample` is computed in the prologue. Its gradient accumulates over
    the batch, lane by lane, until the epilogue.
    """

    size: int
    per_sample: bool
    requires_grad: bool = False
    grad: Buffer | None = None
    address: int = 0


class View(NamedTuple):
    buffer: Buffer
    offset: int = 0


class Grad(NamedTuple):
    """An operand of `emit_backward`: the gradient of `target`, allocated on first use."""

    target: Buffer | View
    zeroed: bool = True


type Operand = int | Buffer | View
type Instruction = tuple[Operand, ...]


class Emitter(ABC):
    """Receives instructions. Code that emits a forward step also registers its backward step.

    Attributes:
        lanes: The number of scalars in a vector.
    """

    def __init__(self, lanes: int, gradient_mode: GradientMode) -> None:
        self.lanes, self.gradient_mode = lanes, gradient_mode
        self.backward_steps: list[Callable[[], None]] = []

    @abstractmethod
    def append(self, section: Section, instruction: Instruction) -> None:
        """Add `instruction` to the end of `section`."""

    @abstractmethod
    def add_table(self, offsets: ArrayLike) -> int:
        """Return the operand that refers to a table of offsets."""

    @abstractmethod
    def add_constant(self, scalars: ArrayLike) -> View:
        """Return a view of constant scalars."""

    def get_external_angle(self, angle: Function) -> View | None:
        """Return `angle` if the backend computes it itself, or None to emit instructions."""
        return None

    def get_external_amplitudes(self, count: int) -> View | None:
        """Return the normalized input amplitudes if the backend computes them itself."""
        return None

    def allocate(self, n_vectors: int, per_sample: bool, requires_grad: bool = False) -> Buffer:
        return Buffer(n_vectors * self.lanes, per_sample, requires_grad)

    def emit(self, per_sample: bool, *instruction: Operand) -> None:
        self.append(Section.FORWARD if per_sample else Section.PROLOGUE, instruction)

    def emit_backward(self, per_sample: bool, *instruction: Operand | Grad) -> None:
        """Append to the backward pass. Call this only from a step passed to `on_backward`."""
        operands = [self.get_grad(*o) if isinstance(o, Grad) else o for o in instruction]
        self.append(Section.BACKWARD if per_sample else Section.EPILOGUE, tuple(operands))

    def on_backward(self, step: Callable[[], None]) -> None:
        """Register `step` to emit its instructions after those of every later forward step."""
        self.backward_steps.append(step)

    def differentiate(self, result: Buffer, *instruction: Operand | Grad) -> None:
        """Register `instruction` as the backward step of `result`, if that requires a gradient."""
        if result.requires_grad:
            self.on_backward(lambda: self.emit_backward(result.per_sample, *instruction))

    def get_grad(self, target: Buffer | View, zeroed: bool = True) -> View:
        """Return the gradient of `target`. Clear `zeroed` if its first writer overwrites it all."""
        buffer, offset = to_view(target)
        if buffer.grad is None:
            buffer.grad = Buffer(buffer.size, buffer.per_sample)
            if zeroed:
                section = Section.BACKWARD if buffer.per_sample else Section.PROLOGUE
                self.append(section, (Opcode.FILL_ZERO, buffer.grad, buffer.size))
        return View(buffer.grad, offset)


def to_view(target: Buffer | View) -> View:
    return target if isinstance(target, View) else View(target)
