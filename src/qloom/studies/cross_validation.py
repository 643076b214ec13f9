"""Stratified, grouped k-fold cross-validation of one model."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from qloom import runs
from qloom.models import Classifier
from qloom.studies.controls.selection import wrap_estimator
from qloom.studies.execution.runner import Runner
from qloom.studies.execution.trials import EstimatorSpec
from qloom.studies.protocol import Data, Protocol, resolve_dataset
from qloom.studies.results import formatting, plots
from qloom.studies.results.result import StudyResult
from qloom.studies.results.rows import Condition, Row
from qloom.studies.study import run_study

_FOLD_KEYS = ("accuracy", "macro_f1", "roc_auc", "precision", "recall", "n_train", "n_test")


def cross_validate(
    data: Data,
    model: Any = None,
    *,
    folds: int = 5,
    groups: Any = None,
    seeds: int | Iterable[int] = 1,
    seed: int = 0,
    per_class: int | None = None,
    runner: Runner | None = None,
    **options: Any,
) -> StudyResult:
    """Estimate a model's accuracy by stratified k-fold cross-validation.

    Identical samples, and the samples of one group, are always in the same fold. If the data has
    a separate test set, the folds divide only its training set.

    Args:
        data: A name or a path, a `Dataset` from `qloom.data.load`, or a pair (X, y).
        model: A model's name, or an unfitted qloom or scikit-learn classifier. Defaults to
            "ring-tree", or to a `CircuitClassifier` if `options` has a `circuit`.
        folds: The number of folds.
        groups: A column name for a file, or the group of each sample of X, shape (n_samples,).
        seeds: The number of repetitions, counting from `seed`, or a list of seeds. Each has its
            own folds.
        seed: The first seed.
        per_class: Train on this many samples of each class from the other folds.
        runner: Where to run the trials and store the results.
        options: The classifier's options, such as `n_qubits`.

    Returns:
        One row. `summary` repeats its entries, and has each fold's metrics under "folds".

    Example:
        >>> result = cross_validate("iris", n_qubits=4, encoder="none", epochs=5, folds=3)
        >>> len(result.summary["folds"]), result.summary["n_test"]
        (3, 150)
    """
    dataset = resolve_dataset(data, groups, seed)
    if isinstance(model, str | Classifier | None):
        name = runs.get_model_name(model, options.get("circuit"))
        spec = EstimatorSpec(runs.build_classifier(dataset.arguments, model, **options))
    else:
        name, spec = type(model).__name__, wrap_estimator(model, "model")
        spec.model.estimator.set_params(**options)
    protocol = Protocol.build(dataset, seeds, seed, folds or 0, per_class)
    condition = Condition(name, protocol.build_trials(spec), {"control": "model"})
    return run_study([condition], protocol.datasets, partial(_summarize, protocol), runner)


def _summarize(protocol: Protocol, rows: list[Row]) -> StudyResult:
    [row] = rows
    folds = [
        {"seed": trial.seed, "fold": trial.split.fold} | {k: getattr(scores, k) for k in _FOLD_KEYS}
        for trial, scores in row.scores.items()
    ]
    cells = [
        [str(fold["seed"]), str(fold["fold"]), f"{fold['n_train']:,}", f"{fold['n_test']:,}"]
        + [formatting.format_percent(fold[key]) for key in ("accuracy", "macro_f1")]
        + [formatting.format_auc(fold["roc_auc"])]
        for fold in folds
    ]
    header = ["Seed", "Fold", "Training samples", "Test samples", "Accuracy", "Macro F1", "ROC AUC"]
    columns = {"Model": [row.name]} | formatting.build_metric_columns(rows)
    tables = [
        formatting.Table.from_columns(
            "Mean over the folds", columns | formatting.build_size_columns(rows)
        ),
        formatting.Table("Each fold", header, cells, 2),
    ]
    title = f"{row.trials[0].split.folds}-fold cross-validation of {row.name} on {row.dataset.name}"
    notes, conclusions, figures = [formatting.describe_intervals(row), *protocol.notes], [], []
    if row.accuracy:
        labels = protocol.dataset.y_train
        majority = np.unique(labels, return_counts=True)[1].max() / len(labels)
        conclusions.append(
            "The accuracy is {:.1%} (95% interval: {:.1%} to {:.1%}). ".format(*row.accuracy)
            + f"Always predicting the most frequent class scores {majority:.1%}."
        )
    if len(folds) > 1:
        caption = (
            "The accuracy of each fold. The line is their mean, and the band its 95% interval."
        )
        figures.append(plots.Plot("folds", caption, (6.0, 2.8), partial(_draw, row)))
    entry = row.to_dict()
    seconds = round(sum(result.seconds or 0 for result in row.results.values()), 3)
    return StudyResult(
        title,
        [entry],
        tables,
        figures,
        conclusions,
        notes,
        entry | {"seconds": seconds, "folds": folds},
        detail_tables=formatting.build_class_tables(row),
    )


def _draw(row: Row, figure: Figure) -> None:
    assert row.accuracy
    axes, color = figure.add_subplot(), plots.get_color(0)
    mean, low, high = row.accuracy
    axes.axhspan(low, high, color=color, alpha=0.12, lw=0)
    axes.axhline(mean, color=color, lw=1)
    x, y = (
        [trial.split.fold or 0 for trial in row.scores],
        row.get_values("accuracy"),
    )
    axes.plot(x, y, "o", color=color, ms=4)
    axes.set(xlabel="fold", ylabel="test accuracy")
    axes.locator_params(axis="x", integer=True)
    axes.margins(y=0.2)
    plots.format_percent_axis(axes.yaxis)
