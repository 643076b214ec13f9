"""Renders panels as SVG directly, and as PDF or PNG through Matplotlib."""

import io
from html import escape

lazy from matplotlib import style
lazy from matplotlib.figure import Figure
lazy from matplotlib.patches import Circle, FancyBboxPatch, PathPatch
lazy from matplotlib.path import Path

from qloom._utils.constraints import one_of
from qloom.circuits.drawing.layout import Drawable, build_panels
from qloom.circuits.drawing.shapes import MUTED_COLOR, WHITE, Box, Lines, Panel, Shape, Text

IMAGE_FORMATS = ("svg", "pdf", "png")
_TITLE = "qloom circuit diagram"
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}
_CAPTION_HEIGHT, _CAPTION_CHARACTER_WIDTH = 28, 7


def render_circuit(circuit: Drawable, format: str = "svg") -> bytes:
    """Draw a circuit, and return the contents of the image file.

    A circuit of more than 20 qubits or 160 columns is drawn as its connectivity, followed by its
    first gates.

    Args:
        circuit: A `Circuit`.
        format: "svg", "pdf" or "png".
    """
    one_of(*IMAGE_FORMATS).check("format", format)
    panel = _stack_panels(build_panels(circuit))
    return render_svg(panel).encode() if format == "svg" else _render_figure(panel, format)


def render_svg(panel: Panel) -> str:
    """Return the panel as an SVG element, which is also a valid SVG file."""
    width, height = f"{panel.width:.0f}", f"{panel.height:.0f}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{_TITLE}" '
        f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="sans-serif" text-anchor="middle" stroke-linecap="round">\n'
        + "\n".join(map(_format_shape, panel.shapes))
        + "\n</svg>"
    )


def _stack_panels(panels: list[Panel]) -> Panel:
    """Stack the panels vertically on a white background, each below its caption."""
    width = max(max(p.width, len(p.caption) * _CAPTION_CHARACTER_WIDTH) for p in panels)
    shapes: list[Shape] = []
    top = 0.0
    for panel in panels:
        if panel.caption:
            top += _CAPTION_HEIGHT
            shapes.append(Text(8, top - 8, panel.caption, 12, MUTED_COLOR, "start"))
        for shape in panel.shapes:
            if isinstance(shape, Lines):
                polylines = [[(x, y + top) for x, y in line] for line in shape.polylines]
                shapes.append(shape._replace(polylines=polylines))
            else:
                shapes.append(shape._replace(y=shape.y + top))
        top += panel.height
    return Panel(width, top, [Box(width / 2, top / 2, width, top, WHITE, WHITE, 0), *shapes])


def _format_shape(shape: Shape) -> str:
    match shape:
        case Box(x, y, width, height, fill, stroke, radius, title):
            return (
                f'<rect x="{x - width / 2:g}" y="{y - height / 2:g}" width="{width:g}" '
                f'height="{height:g}" rx="{radius:g}" fill="{fill}" stroke="{stroke}">'
                + (f"<title>{escape(title)}</title></rect>" if title else "</rect>")
            )
        case Lines(polylines, color, width):
            path = "".join("M" + " ".join(f"{x:.5g} {y:.5g}" for x, y in p) for p in polylines)
            return f'<path d="{path}" fill="none" stroke="{color}" stroke-width="{width:.2g}"/>'
        case Text(x, y, text, size, color, anchor, is_bold, is_vertical):
            options = f' text-anchor="{anchor}"' * (anchor != "middle")
            options += ' font-weight="600"' * is_bold
            options += f' transform="rotate(-90 {x:g} {y:g})"' * is_vertical
            attributes = f'x="{x:g}" y="{y:g}" font-size="{size:g}" fill="{color}"{options}'
            return f"<text {attributes}>{escape(text)}</text>"


def _render_figure(panel: Panel, format: str) -> bytes:
    with style.context(["default", {"path.simplify": False, "path.snap": False}]):
        # One pixel of the layout is one point, the unit of Matplotlib's font sizes and widths.
        figure = Figure((panel.width / 72, panel.height / 72))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, panel.width), ylim=(panel.height, 0))
        axes.set_axis_off()
        for shape in panel.shapes:
            match shape:
                case Box(x, y, width, _, fill, stroke, radius) if width == 2 * radius:
                    axes.add_artist(Circle((x, y), radius, facecolor=fill, edgecolor=stroke))
                case Box(x, y, width, height, fill, stroke, radius):
                    corner, rounding = (x - width / 2, y - height / 2), f"rounding_size={radius}"
                    box = FancyBboxPatch(corner, width, height, f"round,pad=0,{rounding}")
                    axes.add_artist(box).set(facecolor=fill, edgecolor=stroke)
                case Lines(polylines, color, width) if polylines:
                    # Agg omits a segment of length zero, so each point is offset slightly.
                    vertices = [(x + i / 100, y) for p in polylines for i, (x, y) in enumerate(p)]
                    codes = [
                        Path.LINETO if i else Path.MOVETO for p in polylines for i in range(len(p))
                    ]
                    patch = PathPatch(Path(vertices, codes), fill=False, capstyle="round")
                    axes.add_artist(patch).set(edgecolor=color, linewidth=width)
                case Text(x, y, text, size, color, anchor, is_bold, is_vertical):
                    label = axes.text(x, y, text, size=size, color=color, ha=_ALIGNMENTS[anchor])
                    label.set(rotation=90 * is_vertical, rotation_mode="anchor")
                    label.set_fontweight("bold" if is_bold else "normal")
        metadata = {"Title": _TITLE} | ({"CreationDate": None} if format == "pdf" else {})
        figure.savefig(file := io.BytesIO(), format=format, dpi=144, metadata=metadata)
    return file.getvalue()
