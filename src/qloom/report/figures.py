"""Plots and images, encoded for embedding in a page."""

import base64
import colorsys
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from qloom.report.context import Section

TEXT_COLOR, MUTED, ACCENT, CONTRAST = "#1d2330", "#667085", "#4353c9", "#e07b28"
_CLASS_COLORS = (
    *(ACCENT, CONTRAST, "#1f9e89", "#d1495b", "#8d5fd3"),
    *("#8c6d46", "#e377c2", "#6b7a8f", "#a3a51f", "#22b2d6"),
)
# In inches. The margins of a panel are left, bottom, right and top.
_PAGE_WIDTH, _MARGINS = 10, (0.7, 0.48, 0.2, 0.3)
_STYLE = {
    # The browser sets the text, so it has every script; a "$" in a label is not mathematics.
    "svg.fonttype": "none",
    "text.parse_math": False,
    # TrueType, since many publishers reject Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.hashsalt": "qloom",
    "font.size": 9,
    "text.color": TEXT_COLOR,
    "axes.edgecolor": "#c5cad6",
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": "#eceef3",
    "legend.frameon": False,
}


@contextmanager
def _apply_style() -> Iterator[None]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure in the report's style. Draw it inside the block."""
    with _apply_style():
        yield Figure((width, height), layout="constrained")


@contextmanager
def create_panels(
    n_panels: int, height: float, n_columns: int | None = None
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a figure of the page's width, and its axes in rows of `height` inches.

    The margins are fixed, because a layout engine draws every figure twice.
    """
    n_columns = n_columns or n_panels
    n_rows = math.ceil(n_panels / n_columns)
    cell_width = _PAGE_WIDTH / n_columns
    left, bottom, right, top = _MARGINS
    with _apply_style():
        figure = Figure((_PAGE_WIDTH, n_rows * height))
        for index in range(n_panels):
            row, column = divmod(index, n_columns)
            x, y = column * cell_width + left, (n_rows - 1 - row) * height + bottom
            box = x, y, cell_width - left - right, height - bottom - top
            figure.add_axes(tuple(np.divide(box, np.tile(figure.get_size_inches(), 2))))
        yield figure, figure.axes


def format_percent_axis(axis: Axis) -> None:
    """Label `axis` in percent, with no tick outside [0%, 100%]."""
    low, high = axis.get_view_interval()
    middle, half_span = (low + high) / 2, max((high - low) / 2, 0.01)
    low, high = max(middle - half_span, -0.01), min(middle + half_span, 1 + 0.04 * half_span)
    ticks = MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high)
    axis.set_ticks([tick for tick in ticks if max(low, 0) <= round(tick, 9) <= min(high, 1)])
    axis.set_view_interval(low, high, ignore=True)
    axis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%")


def build_plot_section(title: str, caption: str, figure: Figure) -> Section:
    """Return the section that shows `figure`."""
    return Section(title, caption, to_svg(figure), partial(render_figure, figure))


def render_figure(figure: Figure, format: str) -> bytes:
    """Return `figure` as a standalone "pdf" or "svg" file, without a timestamp."""
    metadata = {"CreationDate" if format == "pdf" else "Date": None}
    with _apply_style():
        figure.savefig(file := io.BytesIO(), format=format, dpi=300, metadata=metadata)
    return file.getvalue()


def to_svg(figure: Figure) -> Markup:
    """Return `figure` as an inline SVG element."""
    text = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with _apply_style():
        figure.savefig(text, format="svg", dpi=110, metadata=metadata)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def to_png_url(pixels: NDArray[Any], max_side: int = 128) -> str:
    """Return a data URL for an image with values from 0 to 1, no larger than `max_side`."""
    levels = np.rint(255 * np.clip(np.nan_to_num(pixels), 0, 1)).astype(np.uint8)
    image = Image.fromarray(levels[..., 0] if levels.shape[2:] == (1,) else levels)
    image.thumbnail((max_side, max_side))
    image.save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def get_class_color(index: int) -> str:
    if index < len(_CLASS_COLORS):
        return _CLASS_COLORS[index]
    # Steps of the golden ratio keep neighboring classes far apart in hue.
    return to_hex(colorsys.hls_to_rgb(index * 0.618034 % 1, 0.38 + index % 3 * 0.1, 0.6))


def truncate_label(label: object, max_length: int = 18) -> str:
    text = str(label)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
