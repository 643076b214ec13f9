"""Comparison of a model with its controls, on the same samples and seeds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from qloom import runs
from qloom.errors import InputError, InvalidParameterError
from qloom.metrics.confidence import Estimate, compute_paired_difference, widen_for_folds
from qloom.models import Classifier, QuantumKernelClassifier
from qloom.studies.catalog import CONTROLS
from qloom.studies.controls.ablations import ABLATIONS
from qloom.studies.controls.conclusion import build_conclusions
from qloom.studies.controls.selection import Controls, select_controls
from qloom.studies.execution.runner import Runner
from qloom.studies.execution.trial_result import Status
from qloom.studies.execution.trials import EstimatorSpec
from qloom.studies.protocol import Data, Protocol, resolve_dataset
from qloom.studies.results import formatting, plots
from qloom.studies.results.result import StudyResult
from qloom.studies.results.rows import Condition, Row
from qloom.studies.study import run_study


def compare(
    data: Data,
    model: str | Classifier | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    seed: int = 0,
    folds: int | None = None,
    groups: Any = None,
    per_class: int | None = None,
    controls: Controls | None = None,
    runner: Runner | None = None,
    **options: Any,
) -> StudyResult:
    """Train a model and its controls on the same splits, and state what the circuit added.

    Args:
        data: A name or a path, a `Dataset` from `qloom.data.load`, or a pair (X, y).
        model: A model's name, or an unfitted classifier. Defaults to "ring-tree", or to a
            `CircuitClassifier` if `options` has a `circuit`.
        seeds: The number of seeds, counting from `seed`, or a list of seeds. Defaults to 5, or to
            1 with `folds`.
        seed: Also seeds the train/test split, which all seeds share.
        folds: Cross-validate with this many folds for each seed, as `cross_validate` does.
        groups: A column name for a file, or the group of each sample of X, shape (n_samples,).
        per_class: Train on this many samples of each class, drawn separately for each seed.
        controls: Names in `CONTROLS` and unfitted scikit-learn classifiers, or a dict from a
            display name to each classifier. Defaults to all of `CONTROLS` that apply to the model.
        runner: Where to run the trials and store the results.
        options: The classifier's options, such as `n_qubits`.

    Returns:
        A row for the model, followed by a row for each control.

    Example:
        >>> result = compare("iris", n_qubits=4, encoder="none", seeds=2, controls=["linear"])
        >>> [row["name"] for row in result.rows]
        ['ring-tree', 'linear head']
    """
    if not isinstance(model, str | Classifier | None):
        raise InvalidParameterError("model", "a name or a qloom classifier", model)
    dataset = resolve_dataset(data, groups, seed)
    classifier = runs.build_classifier(dataset.arguments, model, **options)
    name = getattr(classifier, "architecture", runs.get_model_name(classifier))
    seeds = (1 if folds else 5) if seeds is None else seeds
    protocol = Protocol.build(dataset, seeds, seed, folds, per_class)
    conditions = [
        Condition(name, protocol.build_trials(EstimatorSpec(classifier)), {"control": "model"})
    ]
    for control, spec in select_controls(classifier, controls).items():
        label = CONTROLS[control].name if control in CONTROLS else control
        conditions.append(Condition(label, protocol.build_trials(spec), {"control": control}))
    return run_study(conditions, protocol.datasets, partial(_summarize, protocol.notes), runner)


def _summarize(protocol_notes: list[str], rows: list[Row]) -> StudyResult:
    model, classifier = rows[0], rows[0].trials[0].spec.model
    if not model.scores and model.reason:
        raise InputError("The model failed for every seed. ", *model.reason.parts)
    notes = [
        formatting.describe_intervals(model),
        "The difference is the model's accuracy minus the control's, in percentage points, paired "
        "by trial and by test sample. Its 95% interval covers the variance of both.",
        *protocol_notes,
    ]
    if any(s.get("features_per_angle", 1) != 1 for s in model.get_values("hyperparameters")):
        notes.append(
            "With several features in each angle, the angles are a sparse linear layer of the "
            "features. That layer is classical, and its weights count as circuit parameters."
        )
    skipped = [row for row in rows if row.status is Status.SKIPPED]
    notes += [f"There is no {row.name}: {str(row.reason).rstrip('.')}." for row in skipped]
    notes += [f"No trial of {row.name} has run." for row in rows if row.status is Status.PENDING]
    controls = [
        replace(row, difference=_compute_difference(model, row))
        for row in rows[1:]
        if row not in skipped
    ]
    rows = [model, *controls]
    ablations = [row for row in controls if row.factors["control"] in ABLATIONS]
    conclusions = build_conclusions(
        {row.factors["control"]: row.difference for row in controls if row.difference},
        all(len(row.scores) > 1 for row in [model, *ablations]),
        isinstance(classifier, QuantumKernelClassifier),
    )
    accuracy, *others = formatting.build_metric_columns(rows).items()
    columns = dict([("Model", [row.name for row in rows]), accuracy])
    columns["Model minus control"] = [formatting.format_difference(row.difference) for row in rows]
    columns |= dict(others) | formatting.build_size_columns(rows)
    scored = [row for row in rows if row.accuracy]
    caption = (
        "Left: test accuracy, with a dot for each trial. Right: the model's accuracy minus each "
        "control's, which is right of zero where the model is better. Bars are 95% intervals."
    )
    plot = plots.Plot("controls", caption, (7.2, 1 + 0.3 * len(scored)), partial(_draw, scored))
    return StudyResult(
        f"{model.name} and its controls on {model.dataset.name}",
        [row.to_dict() for row in rows],
        [formatting.Table.from_columns("Test accuracy and size", columns)],
        [plot] if len(scored) > 1 else [],
        conclusions,
        notes,
        {"verdict": conclusions[0]},
        detail_tables=formatting.build_class_tables(model),
    )


def _compute_difference(model: Row, control: Row) -> Estimate | None:
    """Pair the two rows' trials, for each seed that both completed."""
    by_seed, splits = defaultdict(list), {trial.seed: trial.split for trial in model.trials}
    for model_trial, control_trial in zip(model.trials, control.trials, strict=True):
        if model_trial in model.scores and control_trial in control.scores:
            difference = (
                model.scores[model_trial].correct_mask - control.scores[control_trial].correct_mask
            )
            by_seed[model_trial.seed].append(difference)
    dataset, n_folds = model.dataset, model.trials[0].split.folds
    if not (complete := {s: parts for s, parts in by_seed.items() if len(parts) == (n_folds or 1)}):
        return None
    differences = np.array([np.concatenate(parts) for parts in complete.values()])
    if not n_folds:
        return compute_paired_difference(differences, dataset.test.groups)
    for row, seed in zip(differences, complete, strict=True):
        # From the order of the folds to the order of the data set, which all seeds share.
        row[np.argsort(splits[seed].assign_folds(dataset), kind="stable")] = row.copy()
    fold_means = [float(part.mean()) for parts in complete.values() for part in parts]
    pooled = compute_paired_difference(differences, dataset.train.groups)
    return widen_for_folds(pooled, fold_means, n_folds, minimum=-1.0)


def _draw(rows: list[Row], figure: Figure) -> None:
    left, right = figure.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.06})
    for index, row in enumerate(rows):
        color = plots.get_color(0 if row.factors["control"] == "model" else 7)
        values = row.get_values("accuracy")
        left.plot(values, [index + 0.25] * len(values), ".", color=color, ms=3, alpha=0.6)
        mean, errors = plots.to_error_bars([row.accuracy])
        left.errorbar(mean, [index], xerr=errors, fmt="o", color=color, ms=4)
        if row.difference:
            mean, errors = plots.to_error_bars([row.difference])
            color = plots.get_color(1)
            right.errorbar(100 * mean, [index], xerr=100 * errors, fmt="o", color=color, ms=4)
    right.axvline(0, color=plots.get_color(7), lw=0.8)
    for axes, label in ((left, "test accuracy"), (right, "model minus control (points)")):
        plots.label_rows(axes, [row.name for row in rows])
        axes.set_xlabel(label)
    plots.format_percent_axis(left.xaxis)
