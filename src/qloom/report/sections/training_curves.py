"""Loss and accuracy by epoch."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from qloom.report.context import Section, Subject
from qloom.report.figures import (
    ACCENT,
    CONTRAST,
    build_plot_section,
    create_panels,
    format_percent_axis,
)

_CURVES = {"training": ("", ACCENT), "validation": ("validation_", CONTRAST)}


def plot_training_curves(subject: Subject) -> Section | None:
    stages = defaultdict(list)
    for record in subject.model.history_:
        stages[record["stage"]].append(record)
    panels = [
        (stage, metric, records)
        for stage, records in stages.items()
        for metric in ("loss", "accuracy")
        if len(records) > 1 and any(key.endswith(metric) for record in records for key in record)
    ]
    if not panels:
        return None
    uses_cobyla = subject.model.get_settings().get("optimizer") == "cobyla"
    n_columns = 2 if len(panels) == 4 else min(len(panels), 3)
    with create_panels(len(panels), 2.7, n_columns) as (figure, all_axes):
        for axes, (stage, metric, records) in zip(all_axes, panels, strict=True):
            axes.set_title(f"{stage.capitalize()}: {metric}")
            axes.set_xlabel("loss evaluation" if uses_cobyla and stage == "circuit" else "epoch")
            _plot_metric(axes, metric, records)
        caption = (
            "Validation samples are held out of the training set; the test set is not used. "
            "The training loss includes any data augmentation."
        )
        if len(stages["refit"]) > 1:
            caption += " The refit stage continues on all training samples."
        return build_plot_section("Training", caption, figure)


def _plot_metric(axes: Axes, metric: str, records: Sequence[dict[str, Any]]) -> None:
    for name, (prefix, color) in _CURVES.items():
        if points := [record for record in records if record.get(prefix + metric) is not None]:
            epochs, values = [r["epoch"] for r in points], [r[prefix + metric] for r in points]
            marker = "o" if len(points) < 12 else ""
            axes.plot(epochs, values, color=color, label=name, lw=1.4, marker=marker, ms=3)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if metric == "accuracy":
        format_percent_axis(axes.yaxis)
    axes.grid(axis="y")
    axes.legend()
