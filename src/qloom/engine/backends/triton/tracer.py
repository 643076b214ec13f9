"""An `Emitter` that executes the forward instructions on references, which yields a graph."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qloom.circuits import Function, Input
from qloom.circuits.expressions import iter_variables
from qloom.engine.backends.triton.graph import ONE, ZERO, Graph, Reads, References, Stage
from qloom.engine.codegen.emitter import (
    Buffer,
    Emitter,
    GradientMode,
    Instruction,
    Section,
    View,
    to_view,
)
from qloom.engine.codegen.opcodes import Opcode, WriteMode

# Beyond this the graph is slow to build, and the products are large enough for PyTorch's kernels.
MAX_TERMS = 1 << 23


class GraphTooLargeError(Exception):
    """The graph exceeds `MAX_TERMS`."""


class Tracer(Emitter):
    """Each instruction does what the CPU kernel of its name does, with one lane.

    A value that is not a sum of products, a sine or a cosine enters the graph as a port.

    Attributes:
        ports: The graph's inputs, shared (index 0) and per sample (index 1), in order of creation.
        port_sources: The angle function of each external port, or None for the amplitudes.
    """

    def __init__(self) -> None:
        super().__init__(lanes=1, gradient_mode=GradientMode.NONE)
        self.graph = Graph()
        self.ports: tuple[list[References], ...] = ([], [])
        self.port_sources: tuple[list[Function | None], ...] = ([], [])
        self._memory: dict[Buffer, References] = {}
        self._tables: list[References] = []

    def get_references(self, target: Buffer | View) -> References:
        """Return a writable view of the references from `target` to the end of its buffer."""
        buffer, offset = to_view(target)
        if buffer not in self._memory:
            self._memory[buffer] = np.full(buffer.size, ZERO)
        return self._memory[buffer][offset:]

    def add_ports(self, count: int, per_sample: bool) -> References:
        kind = (Stage.ROWS, Reads.ROWS) if per_sample else (Stage.SHARED, Reads.WEIGHTS)
        self.ports[per_sample].append(self.graph.add_inputs(count, *kind))
        return self.ports[per_sample][-1]

    def add_table(self, offsets: ArrayLike) -> int:
        self._tables.append(np.ravel(offsets))
        return len(self._tables) - 1

    def add_constant(self, scalars: ArrayLike) -> View:
        return self._wrap(self.graph.add_constants(scalars))

    def get_external_angle(self, angle: Function) -> View | None:
        if angle.name in ("add", "multiply"):
            return None
        per_sample = Input in map(type, iter_variables(angle))
        self.port_sources[per_sample].append(angle)
        return self._wrap(self.add_ports(1, per_sample))

    def get_external_amplitudes(self, count: int) -> View:
        self.port_sources[True].append(None)
        return self._wrap(self.add_ports(count, per_sample=True))

    def append(self, section: Section, instruction: Instruction) -> None:
        line: Any = [o if isinstance(o, int) else self.get_references(o) for o in instruction]
        match line:
            case Opcode.FILL_ZERO, out, count:
                out[:count] = ZERO
            case Opcode.BROADCAST | Opcode.EXTRACT_LANE, out, source, count:
                out[:count] = source[:count]
            case Opcode.LOAD_CHUNK, out, state, table, _, _:
                out[:] = state[self._tables[table]]
            case Opcode.NEGATE, state, table, _:
                state[self._tables[table]] ^= 1
            case Opcode.TRANSPOSE_MATRIX, out, source, size:
                out[:] = source[: size * size].reshape(size, size).T.ravel()
            case Opcode.MULTIPLY_ADD, out, a, b, c:
                out[0] = self._dot(np.array([a[0], c[0]]), np.array([b[0], ONE]))
            case Opcode.BUILD_ROTATION, out, angle, terms, count, _:
                trig = self.graph.add_cos_sin(int(self._dot(angle[:1], terms[-1:])))
                out[:] = self._dot(terms[:-1].reshape(3, count).T, np.array([ONE, *trig]))
            case Opcode.APPLY_SMALL, state, matrices, table, size, _, count:
                self._apply(state, matrices[: count * size * size].reshape(-1, size, size), table)
            case Opcode.APPLY_LARGE, state, columns, table, size, _, _:
                self._apply(state, columns.reshape(1, size, size).mT, table)
            case Opcode.MEASURE, out, state, table, _, n_outcomes:
                amplitudes = state[self._tables[table].reshape(-1, n_outcomes).T]
                out[:] = self._dot(amplitudes, amplitudes)
            case Opcode.CONTRACT, out, a, b, table, n_batches, m, n, k, mode:
                lengths = np.cumsum([3 * n_batches, m, m, n, n, k])
                self._contract(out, a, b, np.split(self._tables[table], lengths), mode)
            case _:
                raise NotImplementedError(line[0])

    def _wrap(self, references: References) -> View:
        buffer = Buffer(len(references), per_sample=False)
        self._memory[buffer] = references
        return View(buffer)

    def _apply(self, state: References, matrices: References, table: int) -> None:
        offsets = self._tables[table].reshape(len(matrices), -1, matrices.shape[1])
        state[offsets] = self._dot(matrices[:, None], state[offsets][:, :, None])

    def _contract(self, out: Any, a: Any, b: Any, tables: list[Any], mode: WriteMode) -> None:
        batches, a_rows, out_rows, b_columns, out_columns, a_inner, b_inner = tables
        out_starts, a_starts, b_starts = batches.reshape(-1, 3).T[..., None, None]
        left = a[a_starts + a_rows[:, None] + a_inner] ^ (mode is WriteMode.SUBTRACT)
        sums = self._dot(left[:, :, None], b[b_starts + b_columns[:, None] + b_inner][:, None])
        offsets = out_starts + out_rows[:, None] + out_columns
        if mode is not WriteMode.ASSIGN:
            sums = self.graph.dot(np.stack([out[offsets], sums], axis=-1), ONE)
        out[offsets] = sums

    def _dot(self, left: References, right: References) -> References:
        if self.graph.n_terms + np.broadcast(left, right).size > MAX_TERMS:
            raise GraphTooLargeError
        return self.graph.dot(left, right)
