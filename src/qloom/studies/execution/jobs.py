"""What a worker does: fit and score one trial, or train an encoder that several trials share."""

import sys
import time
import warnings
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from qloom._utils.typing import Array
from qloom.data import Dataset, Samples
from qloom.errors import QloomError, QloomWarning, TooCostlyError
from qloom.metrics import ClassificationMetrics
from qloom.models import Classifier, EncoderState, QuantumClassifier
from qloom.models.preprocessing.states import is_complex_table, split_complex
from qloom.runs.options import assign_shots
from qloom.studies.controls import ablations
from qloom.studies.execution.code_checksum import compute_source_checksum
from qloom.studies.execution.splits import Partition
from qloom.studies.execution.trial_result import Status, TrialResult, TrialScores, pack_mask
from qloom.studies.execution.trials import Model, Trial, get_versions

type JobOutput = TrialResult | EncoderState


@lru_cache(maxsize=1)
def _get_thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding the libraries takes as long as a small trial, so repeat it only after an import."""
    return ThreadpoolController()


class Job(NamedTuple):
    """A trial to run, on a worker whose qloom must have the checksum `source_checksum`."""

    trial: Trial
    source_checksum: str
    encoder_state: EncoderState | None = None
    is_encoder_only: bool = False


def run_job(job: Job, dataset: Dataset) -> JobOutput:
    """Run a job in this process. An exception becomes its result, and does not end the study."""
    start_time, spec = time.perf_counter(), job.trial.spec
    options = spec.model.get_params(deep=False)
    threads = options.get("threads") or 1
    # Loading has checked the test set. A held-out group may differ from all the others.
    overrides = {"random_state": job.trial.random_state, "threads": threads, "allow_shift": True}
    options |= {name: value for name, value in overrides.items() if name in options}
    with warnings.catch_warnings(record=True, action="always", category=QloomWarning) as caught:
        try:
            if compute_source_checksum() != job.source_checksum:
                version = get_versions()["qloom"]
                raise QloomError(f"A worker has another qloom ({version}). Install the same there.")
            model, partition = type(spec.model)(**options), job.trial.split.apply(dataset)
            with _get_thread_pools(len(sys.modules)).limit(limits=threads):
                if job.is_encoder_only and isinstance(model, QuantumClassifier):
                    train = partition.train
                    return model.fit_encoder(train.X, train.y, groups=train.groups)
                result = TrialResult(Status.COMPLETED, _fit_and_score(model, job, partition))
        except Exception as error:
            result = TrialResult.from_exception(error)
            is_too_large = spec.is_optional and isinstance(error, TooCostlyError)
            if is_too_large or isinstance(error, ablations.NoMatchError):
                result = replace(result, status=Status.SKIPPED)
    return replace(
        result,
        seconds=round(time.perf_counter() - start_time, 6),
        versions=get_versions(),
        warnings=list(dict.fromkeys(str(warning.message) for warning in caught)),
    )


def _fit_and_score(model: Model, job: Job, partition: Partition) -> TrialScores:
    (train, validation, test), ablation = partition, job.trial.spec.ablation
    if job.trial.spec.requires_real_input and is_complex_table(train.X):
        train, test = (replace(part, X=split_complex(part.X)) for part in (train, test))
    n_qubits, n_weights, optional = 0, 0, dict[str, Any]()
    if isinstance(model, Classifier):
        shots = getattr(model, "shots", None)
        shots = None if shots is None else assign_shots(model, shots)
        model = ablations.fit_ablation(
            model, ablation, train.X, train.y, groups=train.groups, encoder_state=job.encoder_state
        )
        n_qubits, n_weights = ablations.get_circuit_size(model, ablation)
        if n_qubits and (shots or getattr(model, "noise", None)):
            predicted = model.predict(test.X, shots=shots, noise=model.noise_)
            optional["noisy_accuracy"] = _evaluate(model, test, predicted).accuracy
    else:
        model.fit(train.X, train.y, train.groups)
    probabilities = model.predict_proba(test.X)
    # A qloom model predicts its most probable class, so a second simulation is not needed.
    if isinstance(model, Classifier) and probabilities is not None:
        predicted = model.classes_[probabilities.argmax(axis=1)]
    else:
        predicted = model.predict(test.X)
    metrics = _evaluate(model, test, predicted, probabilities)
    if validation:
        validation_metrics = _evaluate(model, validation, model.predict(validation.X))
        optional["validation_accuracy"] = validation_metrics.accuracy
        optional["n_validation"] = len(validation)
        optional["effective_n_validation"] = validation_metrics.effective_size
    if job.trial.is_detailed:
        optional |= {"confusion": metrics.confusion.tolist(), "history": model.history_}
    return TrialScores(
        accuracy=metrics.accuracy,
        hits=pack_mask(metrics.true == metrics.predicted),
        n_qubits=n_qubits,
        circuit_parameters=int(n_weights),
        n_train=len(train),
        n_test=len(test),
        classical_parameters=model.n_classical_parameters_,
        effective_n_test=metrics.effective_size,
        macro_f1=metrics.macro_f1,
        roc_auc=metrics.roc_auc,
        precision=metrics.precision,
        recall=metrics.recall,
        hyperparameters={
            name: value if isinstance(value, str | int | float | None) else str(value)
            for name, value in model.get_settings().items()
        },
        **optional,
    )


def _evaluate(
    model: Model, samples: Samples, predicted: Array, probabilities: Array | None = None
) -> ClassificationMetrics:
    assert samples.y is not None
    return ClassificationMetrics.from_predictions(
        samples.y, predicted, model.classes_, probabilities, samples.groups
    )
