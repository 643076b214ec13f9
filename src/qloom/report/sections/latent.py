"""The circuit's inputs for the test set, projected to two dimensions."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from qloom.report.context import Section, Subject
from qloom.report.figures import (
    TEXT_COLOR,
    build_plot_section,
    create_panels,
    get_class_color,
    truncate_label,
)

_MAX_POINTS = 3_000
_MAX_ANNOTATIONS = 30


def plot_latent_space(subject: Subject) -> Section | None:
    scores = subject.scores
    if scores.n_test < 3:
        return None
    indices = np.sort(np.random.default_rng(0).permutation(scores.n_test)[:_MAX_POINTS])
    inputs = subject.model.encode(subject.test.take(indices).X)
    points, variance_ratios = _project_pca(inputs)
    x, y = points.T
    true, is_error = scores.true[indices], (scores.true != scores.predicted)[indices]
    colors = np.array([get_class_color(index) for index in range(len(scores.labels))])[true]
    size = float(np.clip(12_000 / len(indices), 7, 36))
    with create_panels(1, 5.2) as (figure, (axes,)):
        plot_points = partial(axes.scatter, s=size, rasterized=True)
        plot_points(x[~is_error], y[~is_error], c=colors[~is_error], alpha=0.6, lw=0)
        plot_points(x[is_error], y[is_error], c=colors[is_error], marker="x", lw=1)
        for index in np.unique(true) if len(scores.labels) <= _MAX_ANNOTATIONS else ():
            box = {"boxstyle": "round", "fc": "white", "ec": get_class_color(index), "alpha": 0.85}
            median = tuple(np.median(points[true == index], axis=0))
            axes.annotate(
                truncate_label(scores.labels[index]), median, c=TEXT_COLOR, ha="center", bbox=box
            )
        axes.set_xlabel(f"principal component 1 ({variance_ratios[0]:.0%} of variance)")
        axes.set_ylabel(f"principal component 2 ({variance_ratios[1]:.0%} of variance)")
        caption = (
            f"The circuit's {inputs.shape[1]:,} inputs for {len(indices):,} test samples, "
            "colored by true class. Crosses are misclassified. Classes that lie apart here were "
            "separated before the circuit."
        )
        return build_plot_section("Latent space", caption, figure)


def _project_pca(inputs: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the first two principal components and their explained variance ratios."""
    if np.iscomplexobj(inputs):
        inputs = np.hstack([inputs.real, inputs.imag])
    # A zero column gives a circuit of one input a second component.
    centered = np.pad(inputs - inputs.mean(axis=0), ((0, 0), (0, 1)))
    left, singular, _ = randomized_svd(centered, 2, random_state=0)
    return left * singular, singular**2 / (np.sum(centered**2) or 1)
