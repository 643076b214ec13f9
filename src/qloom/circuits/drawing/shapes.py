"""The drawing primitives that the layout emits. Units are pixels, and y points down."""

from collections.abc import Sequence
from typing import NamedTuple

TEXT_COLOR, MUTED_COLOR, WHITE = "#1d2330", "#667085", "#ffffff"

type Point = tuple[float, float]


class Box(NamedTuple):
    """A rounded rectangle centered on (x, y). `title` is its tooltip."""

    x: float
    y: float
    width: float
    height: float
    fill: str
    stroke: str
    radius: float = 5
    title: str = ""


class Lines(NamedTuple):
    """Polylines with round caps, so that one of length zero is a dot."""

    polylines: Sequence[Sequence[Point]]
    color: str = TEXT_COLOR
    width: float = 1.3


class Text(NamedTuple):
    """One line of text whose baseline passes through (x, y). `anchor` is SVG's text-anchor."""

    x: float
    y: float
    text: str
    size: float
    color: str = TEXT_COLOR
    anchor: str = "middle"
    is_bold: bool = False
    is_vertical: bool = False


type Shape = Box | Lines | Text


class Panel(NamedTuple):
    """Shapes in painting order. `caption` is empty if the panel shows the whole circuit."""

    width: float
    height: float
    shapes: list[Shape]
    caption: str = ""
