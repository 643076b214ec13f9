"""A convolutional model's kernels and feature maps, and the order in which classes are learned."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from qloom.circuits import Convolution, PatchEncoding
from qloom.models import ConvolutionalClassifier
from qloom.report.context import Section, Subject
from qloom.report.figures import (
    ACCENT,
    MUTED,
    build_plot_section,
    create_figure,
    get_class_color,
    truncate_label,
)

LEARNED_RECALL = 0.5
_MAX_TILES = 16
_MAX_LEGEND_CLASSES = 10


def plot_learning_order(subject: Subject) -> Section | None:
    records = [record for record in subject.model.history_ if "validation_recall" in record]
    if len(records) < 2 or not isinstance(subject.model, ConvolutionalClassifier):
        return None
    epochs = [record["epoch"] for record in records]
    recalls = np.array([record["validation_recall"] for record in records], float)
    with create_figure(10, 2.7) as figure:
        count_axes, recall_axes = figure.subplots(1, 2)
        count_axes.step(epochs, (recalls > LEARNED_RECALL).sum(axis=1), where="mid", color=ACCENT)
        count_axes.set(title="Classes learned", ylim=(0, 1.05 * recalls.shape[1]))
        count_axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        for index, label in enumerate(subject.model.classes_[:_MAX_LEGEND_CLASSES]):
            recall_axes.plot(
                epochs,
                recalls[:, index],
                ".-",
                color=get_class_color(index),
                label=truncate_label(label),
            )
        recall_axes.axhline(LEARNED_RECALL, color=MUTED, lw=0.8, ls="--")
        recall_axes.set(title="Recall", ylim=(0, 1.02))
        recall_axes.yaxis.set_major_formatter(PercentFormatter(1))
        recall_axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7, labelspacing=0.2)
        for axes in (count_axes, recall_axes):
            axes.set_xlabel("epoch")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        caption = "A class counts as learned while its recall on validation samples is above 50%."
        return build_plot_section("Classes learned", caption, figure)


def plot_kernels(subject: Subject) -> Section | None:
    if not isinstance(subject.model, ConvolutionalClassifier) or subject.test.X.ndim < 3:
        return None
    stack = subject.model.stack_
    layers = [
        _reshape_to_patches(sets[0], layer, stack.encoding)
        for layer, sets in zip(stack.layers, subject.model.kernels(), strict=True)
    ]
    caption = (
        f"Up to {_MAX_TILES} rows of each layer's first matrix. Blue is positive and red "
        "negative. A kernel across several scales shows the fine taps within the coarse ones."
    )
    return _plot_layers("Kernels", caption, layers)


def plot_feature_maps(subject: Subject) -> Section | None:
    if not isinstance(subject.model, ConvolutionalClassifier) or subject.test.X.ndim < 3:
        return None
    sample = subject.test.X[:1]
    encoding = subject.model.stack_.encoding
    image = subject.model.encode(sample).reshape(encoding.height, encoding.width, -1)
    # Once a layer spans the image, its channels have no positions left to draw.
    maps = [layer[0] for layer in subject.model.feature_maps(sample) if layer[0, 0].size > 1]
    strongest = [layer[np.argsort(-(layer**2).sum(axis=(1, 2)), kind="stable")] for layer in maps]
    caption = (
        f"The first test image as it is loaded, then the amplitudes of the {_MAX_TILES} "
        "strongest channels after each layer that leaves more than one position."
    )
    return _plot_layers("Feature maps", caption, [image.transpose(2, 0, 1), *strongest], first=0)


def _reshape_to_patches(
    matrix: NDArray[Any], layer: Convolution, encoding: PatchEncoding
) -> NDArray[Any]:
    """Reshape each row of `matrix` to an image, with its channels side by side."""
    roles = [encoding.roles[qubit] for qubit in layer.qubits]
    rank = {"row": 0, "color": 1, "column": 2}
    order = sorted(range(len(roles)), key=lambda tap: (rank[roles[tap].axis], -roles[tap].bit))
    taps = matrix.reshape(-1, *[2] * len(roles)).transpose(0, *(len(roles) - tap for tap in order))
    return taps.reshape(len(matrix), 1 << sum(role.axis == "row" for role in roles), -1)


def _plot_layers(title: str, caption: str, layers: list[NDArray[Any]], first: int = 1) -> Section:
    with create_figure(10, 0.9 * len(layers)) as figure:
        for row, tiles in enumerate(layers):
            axes = figure.add_subplot(len(layers), 1, row + 1)
            axes.set_title(f"Layer {row + first}" if row + first else "Input")
            _draw_tiles(axes, tiles[:_MAX_TILES])
        return build_plot_section(title, caption, figure)


def _draw_tiles(axes: Axes, tiles: NDArray[Any]) -> None:
    for index, tile in enumerate(tiles):
        peak, gap = np.abs(tile).max() or 1, 0.08
        height = min(tile.shape[0] / tile.shape[1], 1) * (1 - gap)
        extent = (index, index + 1 - gap, 0, height)
        axes.imshow(tile, "RdBu", vmin=-peak, vmax=peak, extent=extent, interpolation="none")
    axes.set(xlim=(0, _MAX_TILES), ylim=(0, 1))
    axes.set_axis_off()
