"""The confusion matrix, with each class's precision and recall."""

import math

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from qloom._utils.typing import Array
from qloom.report.context import Section, Subject, render_template
from qloom.report.figures import (
    ACCENT,
    TEXT_COLOR,
    create_figure,
    render_figure,
    to_svg,
    truncate_label,
)

_MAX_TABLE_CLASSES = 26
_MAX_TICKS = 50
_MAX_CONFUSIONS = 12


def render_confusion_matrix(subject: Subject) -> Section:
    scores = subject.scores
    labels, counts = scores.labels, scores.confusion
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    def plot_heat_map() -> Figure:
        with create_figure(7.4, 6.6) as figure:
            _draw_heat_map(figure, labels, counts, fractions)
            return figure

    if len(labels) <= _MAX_TABLE_CLASSES:
        values = {"counts": counts.tolist(), "fractions": fractions.tolist()}
        body = render_template("confusion.html", scores=scores, **values)
    else:
        errors = counts - np.diag(counts.diagonal())
        order = np.argsort(-errors, axis=None, kind="stable")[:_MAX_CONFUSIONS]
        pairs = zip(*np.unravel_index(order, errors.shape), strict=True)
        top_confusions = [(labels[i], labels[j], errors[i, j]) for i, j in pairs if errors[i, j]]
        heat_map = to_svg(plot_heat_map())
        body = render_template("confusions.html", heat_map=heat_map, top_confusions=top_confusions)
    caption = "Each row is a true class, and each column a predicted one."
    return Section(
        "Confusion matrix", caption, body, lambda format: render_figure(plot_heat_map(), format)
    )


def _draw_heat_map(figure: Figure, labels: list[object], counts: Array, fractions: Array) -> None:
    ticks = range(0, len(labels), math.ceil(len(labels) / _MAX_TICKS))
    names = [truncate_label(labels[tick]) for tick in ticks]
    colormap = LinearSegmentedColormap.from_list("fraction", ["white", ACCENT])
    font_size = 7 if len(labels) > 14 else 10
    axes = figure.add_subplot()
    image = axes.imshow(fractions, colormap, PowerNorm(0.5, 0, 1), interpolation="none")
    axes.set_xticks(ticks, names, rotation=90 * (max(map(len, names)) > 2), size=font_size)
    axes.set_yticks(ticks, names, size=font_size)
    axes.set(xlabel="predicted class", ylabel="true class")
    for i, j in np.argwhere(counts) if len(labels) <= _MAX_TABLE_CLASSES else ():
        color = "white" if fractions[i, j] > 0.4 else TEXT_COLOR
        axes.text(j, i, str(counts[i, j]), ha="center", va="center", color=color, size=font_size)
    figure.colorbar(image, shrink=0.5, format=PercentFormatter(1), label="of the true class")
