"""Lays a circuit out gate by gate where that is readable, and as its connectivity where not."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Protocol

import numpy as np

from qloom.circuits.drawing.shapes import (
    MUTED_COLOR,
    TEXT_COLOR,
    WHITE,
    Box,
    Lines,
    Panel,
    Shape,
    Text,
)
from qloom.circuits.expressions import Input, Variable
from qloom.circuits.gates import GATES
from qloom.circuits.operation import Operation

_MAX_WIRES, _EXCERPT_WIRES, _MAX_COLUMNS, _MAX_LINKS = 20, 8, 160, 10_000
_COLUMN_WIDTH, _ROW_HEIGHT, _BOX_SIZE = 34, 40, 30
_WIRE_COLOR = "#b4bac8"
# The fill and stroke of a gate that reads the sample, one that is trained, and a fixed one.
_INPUT, _TRAINED, _FIXED = ("#fdebd9", "#e07b28"), ("#e4e7fb", "#4353c9"), (WHITE, MUTED_COLOR)


class Drawable(Protocol):
    """The attributes of `Circuit` that are drawn. `Circuit` imports this package to draw itself."""

    @property
    def n_qubits(self) -> int: ...
    @property
    def n_amplitude_qubits(self) -> int: ...
    @property
    def operations(self) -> Sequence[Operation]: ...
    @property
    def measure(self) -> Sequence[int]: ...


def build_panels(circuit: Drawable) -> list[Panel]:
    """Return the gate diagram, or for a large circuit its connectivity and its first gates."""
    rows = _assign_rows(circuit)
    n_wires = circuit.n_qubits if circuit.n_qubits <= _MAX_WIRES else _EXCERPT_WIRES
    wires = list(rows)[:n_wires]
    operations = [op for op in circuit.operations if all(rows[q] < n_wires for q in op.all_qubits)]
    columns = _assign_columns([rows[qubit] for qubit in op.all_qubits] for op in operations)
    n_columns = min(max(columns, default=0) + 1, _MAX_COLUMNS)
    n_loaded = min(circuit.n_amplitude_qubits, n_wires)
    left = 54 + (_COLUMN_WIDTH + 6 if n_loaded else 0)
    right = left + n_columns * _COLUMN_WIDTH + 4

    shapes: list[Shape] = [
        Lines([[(32, _get_y(row)), (right, _get_y(row))] for row in range(n_wires)], _WIRE_COLOR, 1)
    ]
    for row, qubit in enumerate(wires):
        size = 12 if qubit < 100 else 9
        shapes.append(Text(28, _get_y(row) + 4, f"q{qubit}", size, MUTED_COLOR, "end"))
    if n_loaded:
        shapes += _draw_box(54, range(n_loaded), _INPUT, "amplitudes", "")
    for column, operation in zip(columns, operations, strict=True):
        if column < n_columns:
            shapes += _draw_gate(left + column * _COLUMN_WIDTH, operation, rows)
    panel = Panel(right + 20, n_wires * _ROW_HEIGHT, shapes)
    if n_wires < circuit.n_qubits or max(columns, default=0) >= n_columns:
        caption = f"Gate by gate: the first gates that stay within the top {n_wires} wires."
        return [_build_connectivity_panel(circuit, rows), panel._replace(caption=caption)]
    for bit, qubit in enumerate(circuit.measure):
        shapes += _draw_meter(right, _get_y(qubit), bit)
    return [panel]


def _get_y(row: float) -> float:
    return (row + 0.5) * _ROW_HEIGHT


def _assign_rows(circuit: Drawable) -> dict[int, int]:
    """Map each qubit to a row. In a wide circuit, order of first interaction untangles trees."""
    order: list[int] = []
    if circuit.n_qubits > _MAX_WIRES:
        order += range(circuit.n_amplitude_qubits)
        order += (q for op in circuit.operations if op.n_qubits > 1 for q in sorted(op.all_qubits))
    qubits = dict.fromkeys([*order, *range(circuit.n_qubits)])
    return {qubit: row for row, qubit in enumerate(qubits)}


def _assign_columns(groups: Iterable[Sequence[int]]) -> list[int]:
    """Return the leftmost column for each group of rows, such that no two groups overlap."""
    next_columns: list[int] = []
    columns = []
    for rows in groups:
        top, end = min(rows), max(rows) + 1
        next_columns += [0] * (end - len(next_columns))
        columns.append(max(next_columns[top:end]))
        next_columns[top:end] = [columns[-1] + 1] * (end - top)
    return columns


def _draw_gate(x: float, operation: Operation, rows: dict[int, int]) -> Iterator[Shape]:
    name, targets = operation.gate, [rows[qubit] for qubit in operation.qubits]
    controls = {rows[q]: operation.control_state >> i & 1 for i, q in enumerate(operation.controls)}
    while name.startswith("c") and name[1:] in GATES:
        name, controls[targets.pop(0)] = name[1:], 1
    if len(span := sorted([*targets, *controls])) > 1:
        yield Lines([[(x, _get_y(span[0])), (x, _get_y(span[-1]))]])
    for row, bit in controls.items():
        yield Box(x, _get_y(row), 8, 8, TEXT_COLOR if bit else WHITE, TEXT_COLOR, radius=4)
    if name == "x" and controls:
        y = _get_y(targets[0])
        yield Box(x, y, 18, 18, WHITE, TEXT_COLOR, radius=9, title=name)
        yield Lines([[(x - 9, y), (x + 9, y)], [(x, y - 9), (x, y + 9)]])
        return
    kinds = set(map(type, operation.variables))
    colors = _INPUT if Input in kinds else _TRAINED if kinds else _FIXED
    for _, run in groupby(enumerate(sorted(targets)), lambda pair: pair[1] - pair[0]):
        yield from _draw_box(x, [row for _, row in run], colors, name, _format_params(operation))


def _draw_box(
    x: float, rows: Sequence[int], colors: tuple[str, str], name: str, note: str
) -> Iterator[Shape]:
    y, height = _get_y((rows[0] + rows[-1]) / 2), (len(rows) - 1) * _ROW_HEIGHT + _BOX_SIZE
    yield Box(x, y, _BOX_SIZE, height, *colors, title=f"{name} {note}".strip())
    is_vertical = len(rows) > 1 and len(name) > 3
    label = (name.upper() if len(name) < 5 else name)[: 11 if is_vertical else 4]
    size = 11 if is_vertical or len(name) < 4 else 8
    for text, offset, is_label in ((label, -1 if note else 4, True), (note, 10, False)):
        position = (x + offset, y) if is_vertical else (x, y + offset)
        if text:
            font_size = size if is_label else 8.5
            yield Text(*position, text, font_size, is_bold=is_label, is_vertical=is_vertical)


def _draw_meter(x: float, y: float, bit: int) -> Iterator[Shape]:
    yield Box(x, y, _BOX_SIZE, _BOX_SIZE, TEXT_COLOR, TEXT_COLOR, title=f"measured: bit {bit}")
    arc = [(x + 9 * math.cos(a), y + 6 - 9 * math.sin(a)) for a in np.linspace(0, math.pi, 13)]
    yield Lines([arc, [(x, y + 6), (x + 7, y - 8)]], WHITE)


def _format_params(operation: Operation) -> str:
    """Return a label of a few characters for the gate's angles."""
    match operation.params:
        case ():
            return ""
        case (float(angle),):
            return f"{angle:.2f}"
        case (Variable() as variable,):
            return str(variable)
        case (_,):
            variables = set(operation.variables)
            return f"f({variables.pop()})" if len(variables) == 1 else "f(…)"
    return f"({len(operation.params):,})"


def _build_connectivity_panel(circuit: Drawable, rows: dict[int, int]) -> Panel:
    """Show which qubits interact, and when. Successive gates on the same qubits are one link."""
    links: list[list[int]] = []
    last_links: dict[int, int] = {}
    for operation in circuit.operations:
        link = [rows[qubit] for qubit in operation.all_qubits]
        previous = {last_links.get(row) for row in link}
        if len(link) > 1 and (len(previous) > 1 or previous == {None}):
            last_links |= dict.fromkeys(link, len(links))
            links.append(link)
    caption = "Each blue link is a run of gates that joins its qubits. Black dots are measured."
    if len(links) > _MAX_LINKS:
        caption += f" These are the first {_MAX_LINKS:,} links of {len(links):,}."
        del links[_MAX_LINKS:]
    columns = _assign_columns(links)
    # Crowded columns get more width, or a long chain of links would compress all the others.
    edges = np.cumsum([*np.bincount(np.array(columns, int)) ** 0.75, 1])
    left, right, height = 50, 980, min(circuit.n_qubits * 16, 640)
    xs = (left + (right - left) * edges / edges[-1])[columns].tolist()
    row_height, column_width = height / circuit.n_qubits, (right - left) / len(edges)
    ys = [8 + (row + 0.5) * row_height for row in range(circuit.n_qubits)]
    # A wire ends at its last link, so that a tree is drawn as one.
    ends = {row: xs[index] for row, index in last_links.items() if index < len(links)}
    ends |= {rows[qubit]: right for qubit in circuit.measure}

    wires = [[(left, y), (ends.get(row, right), y)] for row, y in enumerate(ys)]
    points = [[(x, ys[row]) for row in sorted(link)] for x, link in zip(xs, links, strict=True)]
    dot_size = max(0.6 * min(row_height, column_width, 12), 1.6)
    shapes: list[Shape] = [
        Lines(wires, _WIRE_COLOR, min(0.3 * row_height, 1)),
        Lines(points, _TRAINED[1], min(max(0.3 * column_width, 0.5), 1.6)),
        Lines([[point, point] for link in points for point in link], _TRAINED[1], dot_size),
        Lines([[(right, ys[rows[qubit]])] * 2 for qubit in circuit.measure], width=8),
    ]
    if n_loaded := circuit.n_amplitude_qubits:
        shapes.append(Lines([[(left, ys[0]), (left, ys[n_loaded - 1])]], _INPUT[1], 6))
    for qubit in list(rows)[:: math.ceil(circuit.n_qubits / 16)]:
        shapes.append(Text(42, ys[rows[qubit]] + 4, f"q{qubit}", 11, MUTED_COLOR, "end"))
    return Panel(1000, height + 16, shapes, caption)
