"""The conditions of an experiment, and the rows that aggregate their trials."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from qloom.data import Dataset
from qloom.errors import QloomError
from qloom.metrics.confidence import Estimate, aggregate_folds, aggregate_seeds
from qloom.studies.execution.trial_result import Status, TrialResult, TrialScores
from qloom.studies.execution.trials import Trial

_SIZE_KEYS = ("n_qubits", "circuit_parameters", "classical_parameters", "n_train", "n_test")
_METRIC_KEYS = ("accuracy", "validation_accuracy", "noisy_accuracy", "macro_f1", "roc_auc")
_RECORD_KEYS = (*_METRIC_KEYS, *_SIZE_KEYS, "seconds", "error")


@dataclass(frozen=True, eq=False)
class Condition:
    """One configuration in a study, with a trial for each seed, or for each fold of each seed.

    Attributes:
        factors: The values that distinguish the condition. They are copied to its row and records.
    """

    name: str
    trials: Sequence[Trial]
    factors: Mapping[str, Any] = field(default_factory=dict)

    @property
    def recipe(self) -> str | None:
        return getattr(self.trials[0].spec.model, "recipe", None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Row(Condition):
    """A condition with the results of its trials.

    Attributes:
        dataset: The data that the trials split.
        results: By trial, for those that have run.
        difference: In a comparison, the model's accuracy minus this control's.
    """

    dataset: Dataset
    results: Mapping[Trial, TrialResult]
    difference: Estimate | None = None

    @cached_property
    def scores(self) -> dict[Trial, TrialScores]:
        """The scores of the completed trials."""
        return {trial: result.scores for trial, result in self.results.items() if result.scores}

    @property
    def status(self) -> Status:
        if self.scores:
            return Status.COMPLETED if len(self.scores) == len(self.trials) else Status.PARTIAL
        return next((result.status for result in self.results.values()), Status.PENDING)

    @property
    def reason(self) -> QloomError | None:
        """Why the first trial without scores failed or was skipped."""
        return next((result.reason for result in self.results.values() if result.reason), None)

    @cached_property
    def accuracy(self) -> Estimate | None:
        return self._aggregate("accuracy", "n_test")

    @cached_property
    def validation_accuracy(self) -> Estimate | None:
        return self._aggregate("validation_accuracy", "n_validation")

    @cached_property
    def noisy_accuracy(self) -> Estimate | None:
        return self._aggregate("noisy_accuracy", "n_test")

    def get_values(self, key: str) -> list[Any]:
        """Return a field of `TrialScores` for each completed trial that has it."""
        return [v for scores in self.scores.values() if (v := getattr(scores, key)) is not None]

    def get_mean(self, key: str) -> float | None:
        return fmean(values) if (values := self.get_values(key)) else None

    def get_size(self, key: str) -> int | None:
        """Return the rounded mean of a count in `TrialScores`."""
        return None if (mean := self.get_mean(key)) is None else round(mean)

    def get_class_means(self, key: str) -> dict[str, float | None]:
        """Return each label's mean "precision" or "recall", over the trials that define it."""
        values: dict[str, list[float]] = defaultdict(list)
        for by_label in self.get_values(key):
            for label, value in by_label.items():
                values[label] += [] if value is None else [value]
        return {label: fmean(defined) if defined else None for label, defined in values.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return the row's entry in `StudyResult.rows`."""
        row: dict[str, Any] = {"name": self.name, "recipe": self.recipe}
        row |= {"status": self.status.value} | expand_estimate(
            self.accuracy, "accuracy", "interval"
        )
        seeds = {trial.seed for trial in self.trials}
        unfinished = {trial.seed for trial in self.trials if trial not in self.scores}
        row |= {"seeds": len(seeds - unfinished), "seeds_wanted": len(seeds), **self.factors}
        if self.scores:
            row["accuracies"] = self.get_values("accuracy")
            row |= {key: self.get_mean(key) for key in ("macro_f1", "roc_auc")}
            row |= {key: self.get_class_means(key) for key in ("precision", "recall")}
            row |= {key: self.get_size(key) for key in _SIZE_KEYS}
            if self.trials[0].split.folds:
                # Cross-validation tests every sample once.
                row["n_test"] = len(self.dataset.train)
        if self.noisy_accuracy:
            row |= expand_estimate(self.noisy_accuracy, "noisy_accuracy", "noisy_interval")
        if self.difference:
            row |= expand_estimate(self.difference, "difference", "difference_interval")
        return row

    def to_records(self) -> list[dict[str, Any]]:
        """Return a flat record of each trial that completed or failed."""
        return [
            {"name": self.name, "recipe": self.recipe, **self.factors, "seed": trial.seed}
            | ({"fold": trial.split.fold} if trial.split.folds else {})
            | {key: record[key] for key in _RECORD_KEYS if key in record}
            | {"data_checksum": trial.split.data, "key": trial.key}
            | {f"{library}_version": version for library, version in result.versions.items()}
            for trial, result in self.results.items()
            if result.status is not Status.SKIPPED and (record := result.to_dict())
        ]

    def _aggregate(self, accuracy_key: str, size_key: str) -> Estimate | None:
        if not (values := self.get_values(accuracy_key)):
            return None
        size = fmean(self.get_values(f"effective_{size_key}") or self.get_values(size_key))
        if n_folds := self.trials[0].split.folds:
            return aggregate_folds(values, size * min(len(values), n_folds), n_folds)
        return aggregate_seeds(values, size)


def expand_estimate(estimate: Estimate | None, mean_key: str, interval_key: str) -> dict[str, Any]:
    """Return an estimate as two JSON entries."""
    return {mean_key: estimate and estimate.mean, interval_key: estimate and list(estimate[1:])}
