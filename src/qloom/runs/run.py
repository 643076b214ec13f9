"""A finished run: evaluation, prediction, export and inspection."""

import copy
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from qloom import data, models
from qloom._utils.outputs import compute_file_checksum
from qloom._utils.typing import Array
from qloom.data import Samples, Source
from qloom.errors import InputError, InvalidParameterError, ParameterRef, QloomWarning
from qloom.runs import inspection
from qloom.runs.directory import RunDirectory
from qloom.runs.evaluation import Evaluation
from qloom.runs.measurement import EXACT, Measurement, require_variational
from qloom.runs.predictions import build_prediction_table
from qloom.runs.reporting import FIGURE_FORMAT, render_report
from qloom.runs.sources import resolve_paths
lazy from qloom import hardware

log = logging.getLogger(__name__)
_SOURCE = ParameterRef("source")
_STORED_KEYS = ("accuracy", "interval", "n_train", "n_test")
_OPTIONAL_KEYS = ("macro_f1", "roc_auc", "ideal_accuracy", "noise", "shots")


class Run:
    """A directory that `train` wrote.

    Args:
        path: The run directory.

    Attributes:
        metrics: The contents of `metrics.json`.
        directory: The paths of the run's files.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.directory = RunDirectory(Path(path).expanduser())
        self.metrics = self.directory.read_metrics()
        self._arguments = resolve_paths(self.metrics["data"]["arguments"], self.directory.path)
        try:
            self._stored_schema = data.schema_from_dict(self.metrics["data"]["schema"])
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self.directory.metrics} is corrupt ({error!r}).") from error

    @property
    def summary(self) -> dict[str, Any]:
        """The metrics, without the record of how the data was read."""
        return {key: value for key, value in self.metrics.items() if key != "data"}

    @cached_property
    def model(self) -> models.Classifier:
        """The fitted classifier."""
        model = models.load_classifier(self.directory.model)
        if compute_file_checksum(self.directory.model) != self.metrics["model_checksum"]:
            raise InputError(
                f"{self.directory.model} is not the model that this run trained. Restore the "
                "original, or open this one in Python with qloom.load."
            )
        return model

    def load_test_set(self) -> Samples:
        """Read the run's test set again from its source. Raise InputError if it has changed."""
        if self._arguments["source"] is None:
            raise InputError("The run was trained on arrays in memory, which it does not store.")
        try:
            with _silence_reader_notes():
                test = data.load_test_set(self._arguments, self._schema)
        except InputError as error:
            raise InputError("Cannot read the run's test set. ", *error.parts) from error
        if test.compute_checksum() != self.metrics["settings"]["test_set"]:
            source = self._arguments.get("test") or self._arguments["source"]
            raise InputError(f"{source} has changed since the run was trained.")
        return test

    def evaluate(
        self, source: Source | None = None, how: Measurement = EXACT, **read_options: Any
    ) -> dict[str, Any]:
        """Compute the metrics on labeled data, excluding any sample that the run trained on.

        Args:
            source: A data set's name or a path. Defaults to the run's test set.
            how: The shots, noise or backend.
            read_options: Fields of `qloom.data.ReadOptions`.

        Returns:
            The JSON object of `qloom evaluate`.
        """
        start_time = time.perf_counter()
        _check_read_options(source, read_options)
        if source is None or self._is_run_dataset_name(source):
            try:
                test, n_overlap = self.load_test_set(), self.metrics.get("n_overlap", 0)
            except InputError as error:
                raise InputError(*error.parts, " Specify the data as ", _SOURCE, ".") from error
        else:
            test, n_overlap = self._read_unseen(source, read_options)
        evaluation = Evaluation.compute(self._predictor, test, how, self.directory.jobs, n_overlap)
        return evaluation.summarize(time.perf_counter() - start_time)

    def predict(
        self, source: Source, how: Measurement = EXACT, **read_options: Any
    ) -> pd.DataFrame:
        """Predict each sample of `source`. The arguments are those of `evaluate`.

        Returns:
            A row for each sample: `prediction`, then `p_LABEL` for each class, then a table's
            `row` number and identifier columns, or an image's `file`.
        """
        samples = data.read(source, self._schema, **read_options)
        probabilities = how.predict_proba(self._predictor, samples.X, self.directory.jobs)
        if (max_gates := how.max_loading_gates) is not None:
            fidelities = hardware.compute_loading_fidelities(self._predictor, samples.X, max_gates)
            log.info("Loading fidelity: mean %.3f, min %.3f.", fidelities.mean(), fidelities.min())
        return build_prediction_table(self.model.classes_, samples, probabilities)

    def to_qiskit(
        self,
        source: Source | None = None,
        row: int | None = None,
        *,
        reuse_qubits: bool = False,
        max_loading_gates: int | None = None,
        **read_options: Any,
    ) -> Any:
        """Return the model's Qiskit circuit; see `qloom.hardware.to_qiskit`.

        Args:
            source: The data to take a sample from. Without it, the circuit has named inputs.
            row: The index of the sample in the order of `predict`. Defaults to 0.
            reuse_qubits: Reset and reuse qubits, to fit a narrower backend.
            max_loading_gates: Load amplitudes approximately, within this many two-qubit gates.
            read_options: Fields of `qloom.data.ReadOptions`.
        """
        _check_read_options(source, read_options | ({} if row is None else {"row": row}))
        model, sample = require_variational(self._predictor, "Export"), None
        if source is not None:
            samples, row = data.read(source, self._schema, **read_options), row or 0
            if not 0 <= row < len(samples):
                raise InvalidParameterError("row", f"in [0, {len(samples) - 1}] for {source}", row)
            sample = samples.take(np.array([row])).X
        return model.to_qiskit(
            sample, reuse_qubits=reuse_qubits, max_loading_gates=max_loading_gates
        )

    def inspect(
        self,
        backend: str | None = None,
        *,
        reuse_qubits: bool = False,
        max_loading_gates: int | None = None,
        shots: int | None = None,
    ) -> dict[str, Any]:
        """Describe the model, its circuit, and the circuit's cost. No job is submitted.

        Args:
            backend: Transpile for this backend, and estimate the accuracy under its noise.
            reuse_qubits: Reset and reuse qubits, to fit a narrower backend.
            max_loading_gates: Load amplitudes approximately, within this many two-qubit gates.
            shots: The shots per sample of that estimate. Defaults to exact probabilities.

        Returns:
            The JSON object of `qloom inspect`.
        """
        model, metrics = self._predictor, self.metrics
        device = None if backend is None else hardware.find_device(backend)
        noise = None if backend == "aer" else backend
        how = Measurement(shots=shots, noise=noise, max_loading_gates=max_loading_gates)
        return {
            "model": metrics["settings"]["model"],
            "data": self._arguments["source"],
            **{key: metrics[key] for key in (*_STORED_KEYS, *_OPTIONAL_KEYS) if key in metrics},
            **inspection.describe_model(model),
            "device": inspection.compute_device_cost(
                model, device and device.backend, reuse_qubits, max_loading_gates
            ),
            "estimate": inspection.estimate_accuracy(model, self.load_test_set, how),
            **{key: metrics.get(key) for key in ("shots_needed", "accuracy_by_shots")},
        }

    def write_report(self, how: Measurement | None = None, figures: str | None = None) -> None:
        """Write `report.html` again from the run's model and test set.

        Args:
            how: Show the accuracy under this measurement, beside the ideal one. Defaults to the
                measurement of `metrics`.
            figures: Also write each figure as a "pdf" or "svg" file in `figures/`.
        """
        FIGURE_FORMAT.check("figures", figures)
        model, metrics = self._predictor, self.metrics
        if how is None:
            noise = model.noise if isinstance(model, models.QuantumClassifier) else None
            seed = metrics["settings"].get("seed", 0)
            how = Measurement(shots=metrics.get("shots"), noise=noise, seed=seed)
        with self.directory.lock():
            test, n_overlap = self.load_test_set(), metrics.get("n_overlap", 0)
            evaluation = Evaluation.compute(model, test, how, self.directory.jobs, n_overlap)
            curve = evaluation.measure_shot_curve()
            self.directory.write_report(*render_report(evaluation, curve, metrics, figures))

    @cached_property
    def _predictor(self) -> models.Classifier:
        """The model without its distribution check, which `data.read` has already applied."""
        predictor = copy.copy(self.model)
        predictor.allow_shift = True
        return predictor

    @property
    def _schema(self) -> data.Schema:
        return self.model.schema_ or self._stored_schema

    def _is_run_dataset_name(self, source: Source) -> bool:
        is_named = source in data.NAMES and source == self._arguments["source"]
        return is_named and self._arguments.get("test") is None

    def _read_unseen(self, source: Source, read_options: dict[str, Any]) -> tuple[Samples, int]:
        """Return the samples that the run did not train on, and the number that it did."""
        classes = self.model.classes_.tolist()
        samples = data.read(source, self._schema, classes=classes, **read_options)
        if self._arguments.get("classes") or self._arguments.get("labels"):
            selected = data.keep_classes(samples, classes)
            if 0 < len(selected) < len(samples):
                log.info("Kept the %s samples of the run's classes.", f"{len(selected):,}")
                samples = selected
        fingerprints = self._get_training_fingerprints()
        return (samples, 0) if fingerprints is None else data.drop_overlap(samples, fingerprints)

    def _get_training_fingerprints(self) -> Array | None:
        if (fingerprints := self.directory.read_fingerprints()) is not None:
            return fingerprints
        # A format 1 run stores none, so they come from its source.
        arguments: dict[str, Any] = {"format_version": 1} | self._arguments | {"allow_shift": True}
        try:
            with _silence_reader_notes():
                return data.load(**arguments).train.compute_fingerprints()
        except InputError as error:
            prefix = "Training samples cannot be excluded, as the training set is unreadable: "
            log.warning(QloomWarning(prefix, *error.parts))
            return None


@contextmanager
def _silence_reader_notes() -> Iterator[None]:
    """Hide the reader's notes on how to change its choices, which were final at training."""
    logger = logging.getLogger("qloom.data")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def _check_read_options(source: Source | None, options: dict[str, Any]) -> None:
    if source is None and options:
        raise InputError([*map(ParameterRef, options)], " requires ", _SOURCE, ".")
