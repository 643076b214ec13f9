"""Test images: their reconstructions, and the misclassified ones."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from qloom._utils.typing import Array, Floats, Indices
from qloom.report.context import Section, Subject, render_template
from qloom.report.figures import create_figure, render_figure, to_png_url, truncate_label

_IMAGES_PER_ROW = 12


@dataclass(frozen=True)
class _Card:
    """One test sample: images with values in [0, 1], shown one above another."""

    images: list[Array]
    source: str
    label: object
    predicted: object = None


def render_reconstructions(subject: Subject) -> Section | None:
    if not _has_images(subject):
        return None
    indices = _select_across_classes(subject.scores.true, _IMAGES_PER_ROW)
    reconstructions = subject.model.reconstruct(subject.test.X[indices])
    if reconstructions is None:
        return None
    pairs = zip(_normalize_images(subject, indices), reconstructions, strict=True)
    cards = [_build_card(subject, i, [*pair]) for i, pair in zip(indices, pairs, strict=True)]
    caption = "Test images, each above its reconstruction from the latent vector."
    return _build_gallery("Reconstructions", caption, cards)


def render_misclassified(subject: Subject) -> Section | None:
    scores = subject.scores
    errors = np.flatnonzero(scores.true != scores.predicted)
    if not _has_images(subject) or not len(errors):
        return None
    indices = errors[_select_across_classes(scores.true[errors], 2 * _IMAGES_PER_ROW)]
    cards = [
        _build_card(subject, index, [image], scores.labels[scores.predicted[index]])
        for index, image in zip(indices, _normalize_images(subject, indices), strict=True)
    ]
    caption = f"{len(indices)} of {len(errors):,}, labeled as true class → predicted class."
    return _build_gallery("Misclassified samples", caption, cards)


def _has_images(subject: Subject) -> bool:
    return bool(subject.test.X.ndim > 2)


def _select_across_classes(classes: Indices, count: int) -> Indices:
    """Select the first sample of each class, then the second, and so on; sorted by class."""
    order = np.argsort(classes, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return order[np.sort(np.argsort(rank, kind="stable")[:count])]


def _normalize_images(subject: Subject, indices: Indices) -> Floats:
    """Return test images with their joint range scaled to [0, 1]."""
    images = np.asarray(subject.test.X[indices], np.float64)
    low = min(images.min(), 0)
    return np.asarray((images - low) / (images.max() - low or 1))


def _build_card(
    subject: Subject, index: int, images: list[Array], predicted: object = None
) -> _Card:
    files, scores = subject.test.files, subject.scores
    source = f"test sample {index + 1}" if files is None else files[index]
    # An array may have any number of channels; beyond RGB, their mean is shown.
    images = [x.mean(axis=2) if x.ndim == 3 and x.shape[2] != 3 else x for x in images]
    return _Card(images, source, scores.labels[scores.true[index]], predicted)


def _build_gallery(title: str, caption: str, cards: list[_Card]) -> Section:
    body = render_template("gallery.html", cards=cards, to_png_url=to_png_url)
    return Section(title, caption, body, partial(_render_mosaic, cards))


def _render_mosaic(cards: list[_Card], format: str) -> bytes:
    n_rows, n_columns = math.ceil(len(cards) / _IMAGES_PER_ROW), min(len(cards), _IMAGES_PER_ROW)
    with create_figure(0.85 * n_columns, n_rows * (0.8 * len(cards[0].images) + 0.3)) as figure:
        for position, card in enumerate(cards, 1):
            axes = figure.add_subplot(n_rows, n_columns, position)
            axes.imshow(np.vstack(card.images), "gray", vmin=0, vmax=1, interpolation="none")
            names = [truncate_label(x, 8) for x in (card.label, card.predicted) if x is not None]
            axes.set_title(" → ".join(names), size=7, loc="center")
            axes.set_axis_off()
        return render_figure(figure, format)
