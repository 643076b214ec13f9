"""The convolution paper: its two tables and two plots, and its claim on the order of learning."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from qloom._utils.typing import Array
from qloom.models import make_classifier
from qloom.studies.execution.splits import Split
from qloom.studies.execution.trial_result import TrialScores
from qloom.studies.execution.trials import EstimatorSpec, Trial
from qloom.studies.papers import tables
from qloom.studies.papers.learning_order import LearningOrder, get_recalls
from qloom.studies.results.formatting import Table, format_accuracy, format_size
from qloom.studies.results.plots import Plot, get_color
from qloom.studies.results.result import StudyResult
from qloom.studies.results.rows import Condition, Row

# The paper does not give the size of its training set.
IMAGES_PER_CLASS = 1000
# By classes, channels and readout. The paper gives no channels for 9 classes; its best were 8.
PUBLISHED = {
    (2, 1, "summed"): 96,
    (2, 4, "summed"): 92,
    (2, 8, "summed"): 86,
    (4, 1, "summed"): 65,
    (4, 4, "summed"): 73,
    (4, 8, "summed"): 76,
    (4, 1, "separate"): 85,
    (8, 1, "summed"): 53,
    (8, 4, "summed"): 55,
    (8, 8, "summed"): 58,
    (9, 8, "summed"): 55,
}
# Table 2 quotes one range for Hur, Kim and Park's models, of 12 to 51 weights, on two classes.
_CONG_CELLS = [(2, "ttn"), (2, "so4"), (2, "su4"), (4, "su4"), (8, "su4"), (9, "su4")]
_CONG_REFERENCE = tables.build_reference(96, "{} +/- 4")
# The classes and channels of the paper's confusion matrix.
_CONFUSION_CELL = (8, 4)
_N_PERMUTATIONS = 8
_LEARNED_RECALL = 0.5


def build_conditions(checksum: str, seeds: Sequence[int]) -> list[Condition]:
    def build_trials(model: str, classes: int, **options: Any) -> list[Trial]:
        spec = EstimatorSpec(make_classifier(model, **options))
        split = Split(checksum, classes, IMAGES_PER_CLASS)
        return [Trial(spec, split, seed, is_detailed="channels" in options) for seed in seeds]

    conditions = []
    for (classes, channels, readout), percent in PUBLISHED.items():
        name = f"{classes} classes, {_format_channels(channels)}"
        name += ", read separately" if readout == "separate" else ""
        factors = {"model": "qcnn", "classes": classes, "channels": channels, "readout": readout}
        factors |= tables.build_reference(percent)
        paper = build_trials("qcnn", classes, recipe="paper", channels=channels, readout=readout)
        best = build_trials("qcnn", classes, recipe="best")
        conditions += [Condition(name, trials, factors) for trials in (paper, best)]
    for classes, block in _CONG_CELLS:
        factors = {"model": "cong", "classes": classes, "block": block}
        factors |= _CONG_REFERENCE if classes == 2 else {}
        name = f"{classes} classes, cong with {block} blocks"
        for recipe in tables.RECIPES:
            trials = build_trials("cong", classes, block=block, recipe=recipe)
            conditions.append(Condition(name, trials, factors))

    classes, channels = _CONFUSION_CELL
    # The claim is about a single training run, so these trials do not select among several.
    spec = EstimatorSpec(make_classifier("qcnn", recipe="paper", channels=channels, starts=1))
    for number in range(1, _N_PERMUTATIONS + 1):
        trials = []
        for seed in seeds:
            relabel = tuple(np.random.default_rng([seed, number]).permutation(classes).tolist())
            split = Split(checksum, classes, IMAGES_PER_CLASS, relabel=relabel)
            trials.append(Trial(spec, split, seed, is_detailed=True))
        name = f"{classes} classes, {_format_channels(channels)}, one start, permutation {number}"
        factors = {"model": "qcnn", "classes": classes, "channels": channels, "permutation": number}
        conditions.append(Condition(name, trials, factors))
    return conditions


def summarize(rows: list[Row]) -> StudyResult:
    def get_paper_scores(classes: int, channels: int) -> list[TrialScores]:
        cell = f"{classes} classes, {_format_channels(channels)}", "paper"
        return [s for row in rows if (row.name, row.recipe) == cell for s in row.scores.values()]

    columns = {"classes": "Classes", "channels": "Channels", "readout": "Readout"}
    qcnn_rows = [row for row in rows if "readout" in row.factors]
    accuracy_table = tables.build_table("The convolutional circuit", qcnn_rows, columns)
    all_tables, figures, extra = [accuracy_table, _build_size_table(rows)], [], {}
    conclusions = tables.compare_with_published(rows)
    curves = {_format_channels(channels): get_paper_scores(4, channels) for channels in (1, 4, 8)}
    if any(curves.values()):
        caption = "Classes learned, of four, by the paper's recipe (its Figure 4): the seeds' mean."
        figures.append(Plot("learned", caption, (5.0, 3.0), partial(_draw_learned, curves)))
    if scores := get_paper_scores(*_CONFUSION_CELL):
        counts = np.array([trial_scores.confusion for trial_scores in scores]).sum(axis=0)
        caption = "Eight classes and four channels (its Figure 5): percent of each true class."
        figures.append(Plot("confusion", caption, (4.6, 4.0), partial(_draw_confusion, counts)))
    if (
        len(permuted := {t: s for row in rows for t, s in row.scores.items() if t.split.relabel})
        > 1
    ):
        recalls = np.array([get_recalls(scores).mean(axis=0) for scores in permuted.values()])
        order = LearningOrder(recalls, np.array([trial.split.relabel for trial in permuted]))
        all_tables.append(order.build_table())
        figures.append(order.build_plot())
        conclusions.append(order.build_conclusion())
        extra["learning_order"] = order.to_dict()
    notes = [
        *tables.build_notes(rows),
        f"Each cell trains on the first {IMAGES_PER_CLASS:,} images of each digit, a number that "
        "the paper does not give, and is scored on every test image of those digits.",
        "Our paper recipe trains from several random initializations and keeps the best on a "
        "validation set. The runs with permuted labels have one initialization each.",
        "Our best recipe keeps all 16 channels and is far larger, so it is one model for each "
        "number of classes. The second table gives its size.",
        f"A class counts as learned while its recall is above {_LEARNED_RECALL:.0%} on the "
        "validation set, a tenth of the training images.",
    ]
    title, entries = "The convolution paper, reproduced", [row.to_dict() for row in rows]
    return StudyResult(title, entries, all_tables, figures, conclusions, notes, extra)


def _format_channels(count: int) -> str:
    return f"{count} channel{'s' if count > 1 else ''}"


def _build_size_table(rows: list[Row]) -> Table:
    """Follow the paper's Table 2, which uses the best channel count for each task."""
    lines = []
    for row in sorted(rows, key=lambda row: row.factors["classes"]):
        factors = row.factors
        channels = 1 if factors["classes"] == 2 else 8
        model = f"{factors['model']}, {row.recipe} recipe"
        if factors["model"] == "cong":
            model += f", {factors['block']} blocks"
        elif (factors["channels"], factors.get("readout")) != (channels, "summed"):
            continue
        elif row.recipe == "paper":
            model += f", {_format_channels(channels)}"
        sizes = [format_size(row, key) for key in ("circuit_parameters", "classical_parameters")]
        published = factors.get("published", "") if row.recipe == "paper" else ""
        lines.append([str(factors["classes"]), model, *sizes, published, format_accuracy(row)])
    header = ["Classes", "Model", "Circuit parameters", "Classical parameters", "Published", "Ours"]
    return Table("Accuracy and size beside the Cong-style baseline", header, lines, 2)


def _draw_learned(curves: dict[str, list[TrialScores]], figure: Figure) -> None:
    axes = figure.add_subplot()
    for index, (name, scores) in enumerate(curves.items()):
        if scores:
            counts = (np.array([*map(get_recalls, scores)]) > _LEARNED_RECALL).sum(axis=2).mean(0)
            epochs, marker = range(1, len(counts) + 1), ("o-", "s--", "^:")[index]
            axes.plot(epochs, counts, marker, color=get_color(index), ms=4, label=name)
            axes.set_xticks(epochs)
    axes.set(xlabel="epoch", ylabel="classes learned", yticks=range(5), ylim=(-0.2, 4.2))
    axes.grid(axis="y")
    axes.legend()


def _draw_confusion(counts: Array, figure: Figure) -> None:
    axes, percents = figure.add_subplot(), 100 * counts / counts.sum(axis=1, keepdims=True)
    ticks = range(len(percents))
    axes.pcolormesh(ticks, ticks, percents, cmap="Blues", vmin=0, vmax=100)
    for (true, predicted), percent in np.ndenumerate(percents):
        text_color = "white" if percent > 55 else "black"
        axes.text(predicted, true, f"{percent:.0f}", ha="center", va="center", color=text_color)
    axes.set(xlabel="predicted", ylabel="true", xticks=ticks, yticks=ticks, aspect="equal")
    axes.invert_yaxis()
