"""ROC curves and the reliability diagram."""

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import auc, roc_curve

from qloom._utils.typing import Array
from qloom.metrics import ClassificationMetrics
from qloom.metrics.confidence import compute_wilson_interval
from qloom.report.context import Section, Subject
from qloom.report.figures import (
    ACCENT,
    MUTED,
    build_plot_section,
    create_panels,
    format_percent_axis,
    get_class_color,
    truncate_label,
)

_MAX_CURVES = 10
_N_BINS = 10
_ZOOM_AUC = 0.98


def plot_roc_and_reliability(subject: Subject) -> Section | None:
    scores = subject.scores
    if scores.probabilities is None or scores.roc_auc is None:
        return None
    with create_panels(2, 4) as (figure, (roc_axes, reliability_axes)):
        is_complete = _plot_roc_curves(roc_axes, scores, scores.probabilities)
        bins = compute_reliability(
            scores.probabilities.max(axis=1), scores.true == scores.predicted
        )
        confidence, accuracy, weight = bins
        sizes = weight * scores.n_test
        low, high = np.transpose(list(map(compute_wilson_interval, accuracy, sizes, strict=True)))
        reliability_axes.vlines(confidence, low, high, color=ACCENT, lw=1, alpha=0.35)
        reliability_axes.scatter(confidence, accuracy, 10 + 250 * weight, ACCENT, clip_on=False)
        reliability_axes.set(title="Reliability", xlabel="predicted probability", ylabel="accuracy")
        reliability_axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
        for axes in (roc_axes, reliability_axes):
            axes.plot([0, 1], [0, 1], color=MUTED, lw=0.8, ls="--")
            format_percent_axis(axes.xaxis)
            format_percent_axis(axes.yaxis)
        shown = "" if is_complete else f", for the {_MAX_CURVES} classes with the lowest AUC"
        caption = (
            f"Left: one class against the rest{shown}. Right: test samples binned by the predicted "
            "class's probability, with 95% intervals. A calibrated model lies on the "
            f"diagonal. Expected calibration error: {weight @ abs(accuracy - confidence):.1%}."
        )
        return build_plot_section("ROC and reliability", caption, figure)


def compute_reliability(confidence: Array, is_correct: Array) -> tuple[Array, Array, Array]:
    """Return the mean confidence, accuracy and fraction of samples of each nonempty bin."""
    bins = np.minimum((confidence * _N_BINS).astype(int), _N_BINS - 1)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    means = (np.bincount(bins, values) / counts for values in (confidence, is_correct))
    return next(means), next(means), counts / len(bins)


def _plot_roc_curves(axes: Axes, scores: ClassificationMetrics, probabilities: Array) -> bool:
    """Plot the one-vs-rest curves with the lowest AUC. Return whether that is all of them."""
    curves = {
        index: roc_curve(scores.true == index, probabilities[:, index])[:2]
        for index in np.unique(scores.true)
    }
    areas = {index: auc(*curve) for index, curve in curves.items()}
    indices = sorted(sorted(areas, key=areas.__getitem__)[:_MAX_CURVES])
    lines = [axes.plot(*curves[i], color=get_class_color(i), lw=1.3)[0] for i in indices]
    # Passed explicitly, since a legend otherwise omits a label that starts with an underscore.
    names = [f"{truncate_label(scores.labels[i])} (AUC {areas[i]:.3f})" for i in indices]
    axes.legend(lines, names, loc="lower right", fontsize=8, labelspacing=0.3)
    # Nearly perfect curves differ only in the corner.
    is_zoomed = min(areas.values()) > _ZOOM_AUC
    span = 0.2 if is_zoomed else 1
    axes.set(xlim=(-0.01 * span, span), ylim=(1 - span, 1 + 0.01 * span))
    axes.set_title("ROC, top left corner" if is_zoomed else "ROC")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    return len(indices) == len(curves)
