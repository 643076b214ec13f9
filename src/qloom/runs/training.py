"""Training a run: fit, evaluate, and write the directory."""

import json
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qloom import circuits, data
from qloom._utils.checksum import compute_checksum
from qloom.errors import QloomError
from qloom.models import Classifier, EpochRecord, QuantumClassifier
from qloom.runs.directory import RunDirectory
from qloom.runs.evaluation import Evaluation, check_labels
from qloom.runs.measurement import Measurement
from qloom.runs.options import assign_shots, build_classifier, get_model_name
from qloom.runs.reporting import FIGURE_FORMAT, render_report, strip_directory
from qloom.runs.run import Run
from qloom.runs.sources import make_paths_relative
from qloom.version import __version__

log = logging.getLogger(__name__)


def train(
    dataset: data.Dataset,
    out: str | os.PathLike[str] | None = None,
    *,
    model: str | Classifier | None = None,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    figures: str | None = None,
    callback: Callable[[EpochRecord], Any] | None = None,
    **options: Any,
) -> Run:
    """Fit a classifier on the training set, evaluate it on the test set, and write its directory.

    Args:
        dataset: From `qloom.data.load`.
        out: The run directory. Defaults to a new one under `runs/`.
        model: A key of `qloom.models.MODELS`, or an unfitted classifier, which is cloned.
            Defaults to "ring-tree", or to a `CircuitClassifier` if `options` has a `circuit`.
        seed: The random seed of the model, unless `model` has its own `random_state`.
        resume: Continue an interrupted run that has the same data and settings. If it has
            finished, return it; if it never started, start it.
        overwrite: Replace the run in `out`, once the new one is complete.
        figures: Also write each figure of the report as a "pdf" or "svg" file.
        callback: Receives each epoch's record, as in `fit`.
        options: Parameters of the estimator; see `build_classifier`. The test set is evaluated
            under `noise` too. `shots` applies to that evaluation, and to training if its
            gradient or optimizer takes shots.

    Returns:
        The finished run.
    """
    start_time = time.perf_counter()
    FIGURE_FORMAT.check("figures", figures)
    classifier, measurement = _build_model(dataset, model, seed, options)
    check_labels(dataset.y_test, dataset.y_train)
    settings = _build_settings(dataset, model, seed, options, classifier)
    directory = _select_directory(out, Path(dataset.name).stem, settings, resume)

    with directory.lock():
        is_pending = _prepare_directory(directory, settings, resume, overwrite)
        if is_pending:
            log.info("Training on %s samples, into %s.", f"{len(dataset.train):,}", directory.path)
            _fit_model(classifier, dataset, directory, callback)
            evaluation = Evaluation.compute(
                classifier, dataset.test, measurement, directory.jobs, dataset.n_overlap
            )
            metrics = evaluation.summarize(time.perf_counter() - start_time)
            _write_results(
                directory, dataset, evaluation, metrics | {"settings": settings}, figures
            )
    run = Run(directory.path)
    if figures and not is_pending:
        run.write_report(figures=figures)
    return run


def _prepare_directory(
    directory: RunDirectory, settings: dict[str, Any], resume: bool, overwrite: bool
) -> bool:
    """Start or resume the run. Return False if the run to resume has already finished."""
    is_resumed = resume and directory.read_settings() is not None
    if is_resumed:
        directory.check_same_settings(settings)
        if directory.is_finished:
            log.info("%s has already finished.", directory.path)
            return False
    directory.check_replaceable()
    if not is_resumed:
        if not overwrite:
            directory.check_unused()
        directory.start(settings)
    return True


def _write_results(
    directory: RunDirectory,
    dataset: data.Dataset,
    evaluation: Evaluation,
    metrics: dict[str, Any],
    figures: str | None,
) -> None:
    model, curve = evaluation.model, evaluation.measure_shot_curve()
    metrics = metrics | {
        "shots_needed": None if curve is None else curve.min_shots,
        "accuracy_by_shots": [] if curve is None else list(curve.accuracies.items()),
        **({"shots_spent": model.shots_spent_} if model.shots_spent_ else {}),
        "n_train": len(dataset.train),
        "qloom_version": __version__,
        "data": {
            "arguments": make_paths_relative(dataset.arguments, directory.path),
            "schema": data.schema_to_dict(dataset.schema),
        },
    }
    page, figure_files = render_report(evaluation, curve, metrics, figures)
    directory.finish(model, dataset.train.compute_fingerprints(), metrics, page)
    if figure_files:
        directory.write_report(None, figure_files)


def _build_model(
    dataset: data.Dataset, model: str | Classifier | None, seed: int, options: dict[str, Any]
) -> tuple[Classifier, Measurement]:
    """Return the unfitted classifier, and the measurement to evaluate it under."""
    classifier = build_classifier(dataset.arguments, model, **options | {"shots": None})
    if classifier.random_state is None:
        classifier.set_params(random_state=seed)
    # `data.load` has already checked the test set against the training distribution.
    classifier.set_params(allow_shift=True).check_options()
    noise = classifier.noise if isinstance(classifier, QuantumClassifier) else None
    if (shots := options.get("shots")) is not None:
        shots = assign_shots(classifier, shots)
    return classifier, Measurement(shots=shots, noise=noise, seed=seed)


def _build_settings(
    dataset: data.Dataset,
    model: str | Classifier | None,
    seed: int,
    options: dict[str, Any],
    classifier: Classifier,
) -> dict[str, Any]:
    """Return what determines the fitted model, as it reads back from JSON."""
    parameters = classifier.get_params(deep=False)
    # Resolved values, so that a circuit is recorded by its contents and not by its file's name.
    resolved = parameters | {"circuit": parameters.get("circuit", parameters.get("feature_map"))}
    values = parameters if isinstance(model, Classifier) else options
    settings = {"model": get_model_name(model, options.get("circuit")), "seed": seed}
    for name, value in values.items():
        if (value := resolved.get(name) or value) is not None and name != "allow_shift":
            settings[name] = strip_directory(value)
    settings["training_set"] = dataset.train.compute_checksum()
    settings["test_set"] = dataset.test.compute_checksum()
    return dict(json.loads(json.dumps(settings, default=_encode_setting)))


def _encode_setting(value: object) -> str:
    if isinstance(value, circuits.Circuit):
        return compute_checksum([json.dumps(circuits.to_dict(value), sort_keys=True)])
    return str(value)


def _select_directory(
    out: str | os.PathLike[str] | None, name: str, settings: dict[str, Any], resume: bool
) -> RunDirectory:
    if out is not None:
        return RunDirectory(Path(out).expanduser())
    resumable = RunDirectory.find_resumable(name, settings) if resume else None
    return resumable or RunDirectory.create(name)


def _fit_model(
    classifier: Classifier,
    dataset: data.Dataset,
    directory: RunDirectory,
    callback: Callable[[EpochRecord], Any] | None,
) -> None:
    try:
        classifier.fit(
            dataset.X_train,
            dataset.y_train,
            groups=dataset.train.groups,
            callback=callback,
            checkpoint=directory.checkpoint,
            resume=directory.checkpoint.exists(),
        )
    except QloomError, ValueError, OSError, MemoryError:
        directory.remove_incomplete_run()
        raise
