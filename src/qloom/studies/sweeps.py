"""Grid search over training options, with selection on a validation set."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from qloom import data
from qloom.data import Dataset
from qloom.studies.execution.runner import Runner
from qloom.studies.execution.splits import Split, compute_data_checksum
from qloom.studies.execution.trial_result import Status
from qloom.studies.execution.trials import EstimatorSpec, Trial
from qloom.studies.results import formatting, plots
from qloom.studies.results.result import StudyResult
from qloom.studies.results.rows import Condition, Row, expand_estimate
from qloom.studies.study import run_study
from qloom.studies.sweep_config import TASK_CONSTRAINTS, SweepConfig, format_options, format_value

_MAX_PLOTTED_ROWS = 20


def sweep(
    study: str | os.PathLike[str] | Mapping[str, Any],
    *,
    runner: Runner | None = None,
    **options: Any,
) -> StudyResult:
    """Train each combination of options for each seed, and select by validation accuracy.

    Args:
        study: A TOML file, or a dict of the same form. docs/studies.md lists the keys.
        runner: Where to run the trials and store the results.
        options: Further top-level keys, such as `circuit`. Their paths are relative to the working
            directory.

    Returns:
        A row for each combination. `summary["selected"]` names the selected ones.

    Example:
        >>> study = {"data": "iris", "encoder": "none", "seeds": 2, "grid": {"qubits": [4, 6]}}
        >>> [row["name"] for row in sweep(study).rows]
        ['qubits=4', 'qubits=6']
    """
    config = SweepConfig.read(study, options)
    path = None if isinstance(study, Mapping) else study
    summarize = partial(_summarize, config)
    return run_study(*_build_conditions(config), summarize, runner, study_file=path)


def _build_conditions(config: SweepConfig) -> tuple[list[Condition], dict[str, Dataset]]:
    conditions, datasets = [], {}
    checksums: dict[str, str] = {}
    checked_splits = set()
    for point in config.points:
        options = dict(point.load_options)
        per_class = options.pop("per_class", None)
        if (source := repr(options)) not in checksums:
            dataset = data.load(options.pop("data"), seed=config.split_seed, **options)
            checksums[source] = compute_data_checksum(dataset)
            datasets[checksums[source]] = dataset
        split = Split(checksums[source], per_class=per_class, validation=config.validation)
        if split not in checked_splits:
            split.apply(datasets[split.data])
            checked_splits.add(split)
        spec = EstimatorSpec(point.classifier)
        trials = [Trial(spec, replace(split, draw=seed), seed) for seed in config.seeds]
        # The prefix avoids a clash with the records' own columns, such as "recipe".
        factors = {f"option_{key}": format_value(value) for key, value in point.varied.items()}
        conditions.append(Condition(format_options(point.varied) or point.model, trials, factors))
    return conditions, datasets


def _summarize(config: SweepConfig, rows: list[Row]) -> StudyResult:
    varied = {row: point.varied for row, point in zip(rows, config.points, strict=True)}
    selected = _select_rows(varied)
    conclusions = [
        f"Selected {row.name}, with validation accuracy {row.validation_accuracy.mean:.1%}; "
        f"its test accuracy is {row.accuracy.mean:.1%}."
        for row in selected
        if row.accuracy and row.validation_accuracy
    ] or ["Nothing is selected: no combination finished for every seed."]
    entries = [
        replace(row, factors={"options": options, "selected": row in selected}).to_dict()
        | expand_estimate(row.validation_accuracy, "validation_accuracy", "validation_interval")
        for row, options in varied.items()
    ]
    keys = list(dict.fromkeys(key for options in varied.values() for key in options))
    columns = {
        key: [format_value(options.get(key, "")) for options in varied.values()] for key in keys
    } or {"Model": [row.name for row in rows]}
    columns["Validation"] = [formatting.format_accuracy(row, "validation_accuracy") for row in rows]
    columns |= formatting.build_metric_columns(rows, "Test")
    columns["Circuit parameters"] = [formatting.format_size(r, "circuit_parameters") for r in rows]
    columns["Selected"] = ["yes" if row in selected else "" for row in rows]
    table = formatting.Table.from_columns("Accuracy and size", columns, len(keys) or 1)
    notes = [
        formatting.describe_intervals(rows[0]),
        f"Each seed draws its own validation set: {config.validation:.0%} of the training samples, "
        "at most 5,000. The selection does not use the test set.",
    ]
    title = f"Sweep over {', '.join(keys) or 'seeds'}"
    extra = {"selected": [row.name for row in rows if row in selected]}
    return StudyResult(title, entries, [table], _build_plots(rows), conclusions, notes, extra)


def _select_rows(varied: Mapping[Row, Mapping[str, Any]]) -> list[Row]:
    """Return the best row of each task, since accuracies on different tasks are not comparable."""
    tasks = defaultdict(list)
    for row, options in varied.items():
        if row.status is Status.COMPLETED:
            tasks[repr([options.get(key) for key in TASK_CONSTRAINTS])].append(row)
    return [max(rows, key=_get_validation_score) for rows in tasks.values()]


def _get_validation_score(row: Row) -> float:
    # Rounding makes equal counts of correct samples tie, and the earlier row wins a tie.
    return round(row.validation_accuracy.mean, 12) if row.validation_accuracy else 0.0


def _build_plots(rows: list[Row]) -> list[plots.Plot]:
    scored = [row for row in rows if row.accuracy]
    ranked = sorted(scored, key=_get_validation_score, reverse=True)[:_MAX_PLOTTED_ROWS]
    caption = "Combinations by validation accuracy, with 95% intervals"
    caption += f": the best {len(ranked)} of {len(rows):,}." if len(ranked) < len(rows) else "."
    size = (7.2, 1.3 + 0.3 * len(ranked))
    plot = plots.Plot("ranking", caption, size, partial(_draw_ranking, ranked))
    return [plot] if len(ranked) > 1 else []


def _draw_ranking(rows: list[Row], figure: Figure) -> None:
    axes = figure.add_subplot()
    series = {
        "validation": [row.validation_accuracy for row in rows],
        "test": [row.accuracy for row in rows],
    }
    for index, (label, estimates) in enumerate(series.items()):
        means, errors = plots.to_error_bars(estimates)
        y, color = np.arange(len(rows)) + 0.3 * index - 0.15, plots.get_color(index)
        axes.errorbar(means, y, xerr=errors, fmt="os"[index], color=color, ms=4, label=label)
    plots.label_rows(axes, [row.name for row in rows])
    axes.set_xlabel("accuracy")
    plots.format_percent_axis(axes.xaxis)
    figure.legend(loc="outside upper right", ncols=2)
