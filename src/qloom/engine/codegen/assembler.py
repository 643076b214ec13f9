"""Collects instructions into an executable, and allocates its workspace."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qloom._utils.typing import Array
from qloom.engine.codegen.emitter import (
    Buffer,
    Emitter,
    GradientMode,
    Instruction,
    Operand,
    Section,
    View,
    to_view,
)
from qloom.engine.codegen.opcodes import INSTRUCTION_WIDTH, Header, Opcode


class Executable(NamedTuple):
    """The input of the CPU interpreter. A workspace starts with `constants`."""

    instructions: Array
    tables: Array
    header: Array
    constants: Array
    workspace_size: int
    parameters: slice
    parameter_grads: slice


class Assembler(Emitter):
    """Builds one `Executable`."""

    def __init__(self, dtype: np.dtype[Any], lanes: int, gradient_mode: GradientMode) -> None:
        super().__init__(lanes, gradient_mode)
        self.vector_bytes = lanes * dtype.itemsize
        self.sections: list[list[Instruction]] = [[] for _ in Section]
        self._redirects: dict[Section, Section] = {}
        self._tables, self._constants = _ArrayPool(np.dtype(np.uint32)), _ArrayPool(dtype)
        self._constant_buffer = Buffer(0, per_sample=False)

    def append(self, section: Section, instruction: Instruction) -> None:
        self.sections[self._redirects.get(section, section)].append(instruction)

    def add_table(self, offsets: ArrayLike) -> int:
        return self._tables.add(offsets)

    def add_constant(self, scalars: ArrayLike) -> View:
        return View(self._constant_buffer, self._constants.add(scalars))

    def rematerialize(self, emit: Callable[[], list[Buffer]]) -> list[Buffer]:
        """Call `emit`, and recompute its intermediates in the backward pass instead of saving them.

        `emit` returns its results, which are all shared or all per sample. Shared steps may read
        only the parameters and constants.
        """
        n_earlier_steps = len(self.backward_steps)
        results = emit()
        del self.backward_steps[n_earlier_steps:]

        def emit_backward() -> None:
            earlier_steps, self.backward_steps = self.backward_steps, []
            section = Section.BACKWARD if results[0].per_sample else Section.EPILOGUE
            self._redirects = {Section.FORWARD: section}
            if section is Section.EPILOGUE:
                self._redirects[Section.PROLOGUE] = section
            code: list[Any] = self.sections[section]
            start, copies = len(code), emit()
            # No gradient needs the results themselves.
            code[start:] = [line for line in code[start:] if to_view(line[1]).buffer not in copies]
            for copy, result in zip(copies, results, strict=True):
                copy.grad = self.get_grad(result).buffer
            for step in reversed(self.backward_steps):
                step()
            self.backward_steps, self._redirects = earlier_steps, {}

        if any(result.requires_grad for result in results):
            self.on_backward(emit_backward)
        return results

    def link(self, parameters: Buffer, inputs: Buffer, outputs: Buffer, tile: int) -> Executable:
        """Emit the backward pass and assign every address. A tile holds `tile` samples."""
        io_buffers = [parameters, inputs, outputs]
        if self.gradient_mode is not GradientMode.NONE:
            io_buffers.append(self.get_grad(outputs, zeroed=False).buffer)
            io_buffers += [self.get_grad(b).buffer for b in (parameters, inputs) if b.requires_grad]
            for step in reversed(self.backward_steps):
                step()
        code = [instruction for section in self.sections for instruction in section]
        ends = np.cumsum([len(section) for section in self.sections]).tolist()
        lifetimes = find_lifetimes(code, range(ends[0], ends[2]), io_buffers)
        lifetimes.pop(self._constant_buffer, None)
        constants = self._constants.to_array()
        size = assign_addresses(lifetimes, len(constants), self.lanes)

        padding = (0,) * INSTRUCTION_WIDTH
        rows = [(*map(_resolve, line), *padding)[:INSTRUCTION_WIDTH] for line in code]
        addresses = [b.address for io in (inputs, outputs) for b in (io, io.grad or io)]
        header = Header._make([*ends, *addresses, inputs.size // tile, outputs.size // tile, tile])
        arrays = (np.array(rows, np.int64), self._tables.to_array(), np.array(header), constants)
        buffers = (parameters, parameters.grad or parameters)
        return Executable(*arrays, size, *(slice(b.address, b.address + b.size) for b in buffers))


def find_lifetimes(
    code: list[Instruction], tile_loop: range, io_buffers: list[Buffer]
) -> dict[Buffer, tuple[int, int]]:
    """Return the first and last instruction at which each buffer is live, by first instruction."""
    first_use, last_use = dict.fromkeys(io_buffers, 0), {}
    inner_loops: dict[int, range] = {}
    for index, instruction in enumerate(code):
        if instruction[0] is Opcode.REPEAT:
            body = range(index - _resolve(instruction[2]), index)
            inner_loops.update(dict.fromkeys(body, body))
        for operand in instruction:
            if not isinstance(operand, int):
                buffer = operand.buffer if isinstance(operand, View) else operand
                first_use.setdefault(buffer, index)
                last_use[buffer] = index
    last_use.update(dict.fromkeys(io_buffers, len(code)))
    lifetimes = {}
    for buffer, start in first_use.items():
        end = last_use[buffer]
        # A buffer from before a loop must survive every iteration.
        for loop in (inner_loops.get(end, range(0)), tile_loop):
            if end in loop and start not in loop:
                end = loop.stop - 1
        lifetimes[buffer] = start, end
    return lifetimes


def assign_addresses(lifetimes: dict[Buffer, tuple[int, int]], top: int, alignment: int) -> int:
    """Assign addresses from `top` up, and return the workspace size.

    The most recently freed block of the same size is reused first, as it is likely in the cache.
    """
    free: defaultdict[int, list[int]] = defaultdict(list)
    expiring: defaultdict[int, list[Buffer]] = defaultdict(list)
    previous_start, top = 0, top + -top % alignment
    for buffer, (start, end) in lifetimes.items():
        for index in range(previous_start, start):
            for dead in expiring.pop(index, ()):
                free[dead.size].append(dead.address)
        previous_start = start
        if free[buffer.size]:
            buffer.address = free[buffer.size].pop()
        else:
            buffer.address, top = top, top + buffer.size + -buffer.size % alignment
        expiring[end].append(buffer)
    return top


def _resolve(operand: Operand) -> int:
    if isinstance(operand, int):
        return operand
    return operand.buffer.address + operand.offset if isinstance(operand, View) else operand.address


class _ArrayPool:
    """A concatenation of arrays that stores each distinct array once."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype, self._size = dtype, 0
        self._starts: dict[bytes, int] = {}

    def add(self, values: ArrayLike) -> int:
        array = np.asarray(values).astype(self._dtype)
        start = self._starts.setdefault(array.tobytes(), self._size)
        if start == self._size:
            self._size += array.size
        return start

    def to_array(self) -> Array:
        return np.frombuffer(b"".join(self._starts), self._dtype)
