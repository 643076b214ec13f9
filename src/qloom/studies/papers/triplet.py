"""The triplet-autoencoder paper: the ring-tree circuit with an autoencoder and with PCA."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

lazy from matplotlib.figure import Figure

from qloom.models import make_classifier
from qloom.studies.execution.splits import Split
from qloom.studies.execution.trials import EstimatorSpec, Trial
from qloom.studies.papers import tables
from qloom.studies.papers.tables import RECIPES, build_reference
from qloom.studies.results import plots
from qloom.studies.results.result import StudyResult
from qloom.studies.results.rows import Condition, Row

CLASS_COUNTS = (4, 6, 8, 10)
IMAGE_COUNTS = (50, 100, 150, 200, 250, 300)
ENCODERS = {"autoencoder": "auto", "PCA": "pca"}
_ABOVE_86 = build_reference(86, "above {}", "paper_above")
# Every accuracy in the paper's text, by classes, images per class and encoder.
PUBLISHED = {
    (4, 100, "PCA"): build_reference(86.05),
    (4, 150, "PCA"): build_reference(69.64),
    (4, 200, "autoencoder"): build_reference(97.19),
    (4, 300, "autoencoder"): build_reference(98.0, "{:.2f}"),
    (6, 50, "autoencoder"): build_reference(77.62),
    (6, 50, "PCA"): build_reference(56.66),
    (6, 200, "autoencoder"): build_reference(93.22),
    (6, 200, "PCA"): build_reference(65.5, "about {}"),
} | {(6, per_class, "autoencoder"): _ABOVE_86 for per_class in (150, 250, 300)}


def build_conditions(checksum: str, seeds: Sequence[int]) -> list[Condition]:
    conditions = []
    for classes, count, encoder, recipe in product(CLASS_COUNTS, IMAGE_COUNTS, ENCODERS, RECIPES):
        spec = EstimatorSpec(make_classifier("ring-tree", recipe=recipe, encoder=ENCODERS[encoder]))
        trials = [Trial(spec, Split(checksum, classes, count), seed) for seed in seeds]
        factors = {"classes": classes, "per_class": count, "encoder": encoder}
        factors |= PUBLISHED.get((classes, count, encoder), {})
        conditions.append(Condition(f"{classes} classes x {count}, {encoder}", trials, factors))
    return conditions


def summarize(rows: list[Row]) -> StudyResult:
    columns = {"classes": "Classes", "per_class": "Images per class", "encoder": "Encoder"}
    caption = "Test accuracy against the size of the training set, with 95% intervals."
    height = 0.8 + 2.4 * math.ceil(len({row.factors["classes"] for row in rows}) / 2)
    notes = [
        *tables.build_notes(rows),
        "As in the paper, each cell trains on the first images of each digit and is scored on "
        "every test image of those digits. The seed varies the training, and not the images.",
        "The published accuracies are those in the paper's text.",
    ]
    return StudyResult(
        "The triplet-autoencoder paper, reproduced",
        [row.to_dict() for row in rows],
        [tables.build_table("The ring-tree circuit", rows, columns)],
        [plots.Plot("accuracy", caption, (7.2, height), partial(_draw, rows))],
        tables.compare_with_published(rows),
        notes,
    )


def _draw(rows: list[Row], figure: Figure) -> None:
    class_counts = sorted({row.factors["classes"] for row in rows})
    handles: dict[str, Any] = {}
    for position, classes in enumerate(class_counts, 1):
        axes = figure.add_subplot(math.ceil(len(class_counts) / 2), 2, position)
        for index, encoder in enumerate(ENCODERS):
            factors = {"classes": classes, "encoder": encoder}.items()
            matching = [(r.factors["per_class"], r) for r in rows if factors <= r.factors.items()]
            style: dict[str, Any] = {"color": plots.get_color(index), "ms": 4}
            for recipe, marker in zip(RECIPES, ("o--", "s-"), strict=True):
                if curve := {n: r.accuracy for n, r in matching if r.recipe == recipe and r.scores}:
                    bars = plots.to_error_bars(curve.values())
                    handle = axes.errorbar(list(curve), *bars, fmt=marker, lw=1, **style)
                    handles[f"{encoder}, our {recipe} recipe"] = handle
            if points := {n: r.factors["paper"] for n, r in matching if "paper" in r.factors}:
                style |= {"ms": 11, "markerfacecolor": "none"}
                handle = axes.errorbar(list(points), list(points.values()), fmt="*", **style)
                handles[f"{encoder}, published"] = handle
        axes.set(title=f"{classes} classes", xlabel="images per class", ylabel="test accuracy")
        axes.set(xticks=IMAGE_COUNTS, xlim=(35, 315))
        axes.grid(axis="y")
        plots.format_percent_axis(axes.yaxis)
    names = sorted(handles)
    figure.legend([handles[name] for name in names], names, loc="outside lower center", ncols=2)
