"""Tests whether the order in which classes are learned depends on outcome index or on digit.

The convolution paper attributes it to the index, with the outer indices first. Permuting the labels
separates the two factors, since each digit then occurs at many indices.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats
lazy from matplotlib.figure import Figure

from qloom._utils.typing import Array, Indices
from qloom.metrics.confidence import compute_t_interval
from qloom.studies.execution.trial_result import TrialScores
from qloom.studies.results.formatting import Table, format_difference
from qloom.studies.results.plots import Plot, format_percent_axis, get_color

_N_RESAMPLES = 9_999
_SIGNIFICANCE_LEVEL = 0.05


class Effect(NamedTuple):
    """The fraction of the variance that a factor explains, and a permutation test's p-value."""

    explained: float
    p: float


def get_recalls(scores: TrialScores) -> Array:
    """Return a detailed trial's validation recalls, shape (n_epochs, n_classes)."""
    return np.array([record["validation_recall"] for record in scores.history or ()], float)


class LearningOrder:
    """The effects of outcome index and of digit on a class's recall, averaged over the epochs.

    That mean is high for a class learned early, and is also defined for one that is never learned.

    Args:
        recalls: The mean recall by outcome index, shape (n_runs, n_classes).
        permutations: The outcome index of each digit, shape (n_runs, n_classes).

    Attributes:
        outer_difference: The recall of the outer half of the indices minus that of the inner half.
    """

    def __init__(self, recalls: Array, permutations: Indices) -> None:
        by_digit = np.take_along_axis(recalls, permutations, axis=1)
        self.recalls = {"outcome index": recalls, "digit": by_digit}
        self.effects = {
            "index": _test_column_effect(recalls),
            "digit": _test_column_effect(by_digit),
        }
        self.n_runs, self.n_classes = recalls.shape
        quarter = self.n_classes // 4
        low, middle, high = np.split(recalls, [quarter, -quarter], axis=1)
        differences = np.hstack([low, high]).mean(axis=1) - middle.mean(axis=1)
        self.outer_difference = compute_t_interval(differences.tolist())

    def to_dict(self) -> dict[str, Any]:
        effects = {name: effect._asdict() for name, effect in self.effects.items()}
        return {"runs": self.n_runs, **effects, "ends_lead": self.outer_difference._asdict()}

    def build_conclusion(self) -> str:
        index, digit = self.effects.values()
        causes = [f"its {name}" for name, e in self.effects.items() if e.p < _SIGNIFICANCE_LEVEL]
        return (
            f"Over {self.n_runs} runs with permuted labels, how early a class is learned depends "
            f"significantly on {' and '.join(causes) or 'neither its index nor its digit'}: the "
            f"outcome index explains {index.explained:.0%} of the variance (p = {index.p:.2g}), "
            f"and the digit {digit.explained:.0%} (p = {digit.p:.2g}). In the paper the outer "
            "indices are learned first; their recall minus that of the inner ones, in points, is "
            f"{format_difference(self.outer_difference)}."
        )

    def build_table(self) -> Table:
        lines = [
            [name, *(f"{100 * mean:.0f}" for mean in values.mean(axis=0))]
            for name, values in self.recalls.items()
        ]
        header = ["By", *map(str, range(self.n_classes))]
        return Table("Mean recall over the epochs, with permuted labels", header, lines)

    def build_plot(self) -> Plot:
        caption = "Recall averaged over the epochs, with permuted labels. Dots are runs."
        return Plot("order", caption, (7.2, 3.0), self._draw)

    def _draw(self, figure: Figure) -> None:
        panels, x = figure.subplots(1, 2, sharey=True), range(self.n_classes)
        for index, (name, values) in enumerate(self.recalls.items()):
            axes, color = panels[index], get_color(index)
            axes.plot(x, values.T, ".", color=color, ms=3, alpha=0.4)
            axes.plot(x, values.mean(axis=0), "_", color=color, ms=16, mew=2)
            axes.set(xlabel=name, xticks=x, ylim=(0, 1.03))
            format_percent_axis(axes.yaxis)
            axes.grid(axis="y")
        panels[0].set_ylabel("mean recall")


def _test_column_effect(values: Array) -> Effect:
    """Under the null hypothesis, the values in each row are exchangeable."""
    centered = values - values.mean(axis=1, keepdims=True)
    total = (centered**2).mean() or 1.0

    def compute_explained(*columns: Array, axis: int) -> Array:
        return np.asarray((np.mean(columns, axis=axis) ** 2).mean(axis=0) / total)

    result = stats.permutation_test(
        centered.T,
        compute_explained,
        permutation_type="samples",
        n_resamples=_N_RESAMPLES,
        alternative="greater",
        rng=0,
    )
    return Effect(float(result.statistic), float(result.pvalue))
