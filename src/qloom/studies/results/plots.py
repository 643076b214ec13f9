"""Plot elements that several studies share. matplotlib is imported only when a plot is drawn."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.axis import Axis
lazy from matplotlib.figure import Figure

from qloom._utils.typing import Array
from qloom.metrics import Estimate
lazy from qloom.report import figures

# A type alias is evaluated lazily, whereas a field annotated with `Figure` would import matplotlib.
type DrawFunction = Callable[[Figure], None]


class Plot(NamedTuple):
    """A figure to draw. `name` is the stem of its file, and `size` is in inches."""

    name: str
    caption: str
    size: tuple[float, float]
    draw: DrawFunction


def get_color(index: int) -> str:
    return figures.get_class_color(index)


def format_percent_axis(axis: Axis) -> None:
    figures.format_percent_axis(axis)


def to_error_bars(estimates: Iterable[Estimate | None]) -> tuple[Array, Array]:
    """Return the means and the error bar lengths in the form that `errorbar` takes."""
    means, *bounds = np.transpose([estimate for estimate in estimates if estimate])
    return means, np.abs(bounds - means)


def label_rows(axes: Axes, names: Sequence[str]) -> None:
    """Make the y axis categorical, with the first name at the top."""
    axes.set_yticks(range(len(names)), [figures.truncate_label(name, 60) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
