"""The evaluation protocol that `compare` and `cross_validate` share: data, seeds and folds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from qloom import data as datasets
from qloom._utils import constraints
from qloom._utils.messages import format_list
from qloom.data import Dataset, Samples, Source
from qloom.errors import InputError, InvalidParameterError, ParameterRef
from qloom.models.preprocessing.states import is_complex_table, split_complex
from qloom.studies.execution.splits import Split, compute_data_checksum
from qloom.studies.execution.trials import MAX_TRIALS, EstimatorSpec, Trial, resolve_seeds

type Data = Source | Dataset | tuple[Any, Any]


@dataclass(frozen=True)
class Protocol:
    """The splits on which every model of a study is trained and tested.

    Attributes:
        dataset: With folds, its training set holds all the samples that are cross-validated.
        splits: Each seed with its split, or with each of its folds.
        notes: Sentences that describe the protocol.
    """

    dataset: Dataset
    splits: list[tuple[int, Split]]
    notes: list[str]

    @classmethod
    def build(
        cls,
        dataset: Dataset,
        seeds: int | Iterable[int],
        seed: int,
        folds: int | None,
        per_class: int | None,
    ) -> Self:
        """Raise InputError at once if any split is impossible."""
        seeds = resolve_seeds(seeds, seed)
        (constraints.integer_range(1) | constraints.NONE).check("per_class", per_class)
        if folds is None:
            split = Split(compute_data_checksum(dataset), per_class=per_class)
            split.apply(dataset)
            return cls(dataset, [(s, replace(split, draw=per_class and s)) for s in seeds], [])

        constraints.integer_range(2, max(MAX_TRIALS // len(seeds), 2)).check("folds", folds)
        notes = []
        if dataset.has_predefined_test_set or dataset.arguments.get("per_class"):
            notes.append("The folds divide the training set. The separate test set is not used.")
        else:
            dataset = replace(dataset, train=Samples.concatenate(dataset.train, dataset.test))
        if (groups := dataset.train.groups) is not None:
            notes.append(
                f"The {len(groups):,} samples form {len(np.unique(groups)):,} groups, counting "
                "identical samples as one group. No group is divided between folds."
            )
        split = Split(compute_data_checksum(dataset), per_class=per_class, folds=int(folds))
        for s in seeds:
            _check_folds(replace(split, draw=s), dataset)
        splits = [(s, replace(split, draw=s, fold=fold)) for s in seeds for fold in range(folds)]
        return cls(dataset, splits, notes)

    @property
    def datasets(self) -> dict[str, Dataset]:
        return {self.splits[0][1].data: self.dataset}

    def build_trials(self, spec: EstimatorSpec) -> list[Trial]:
        return [Trial(spec, split, seed) for seed, split in self.splits]


def resolve_dataset(data: Data, groups: Any, seed: int) -> Dataset:
    """Load `data`. `groups` is a column name for a file, or one value for each sample of X."""
    if isinstance(data, tuple):
        if len(data) != 2:
            raise InputError(f"A tuple of data must be (X, y); got {len(data)} items.")
        X, y = data
        if not is_complex_table(X):
            return datasets.from_arrays(X, y, groups=groups, seed=seed)
        real = datasets.from_arrays(split_complex(X), y, groups=groups, seed=seed)
        train, test = (replace(s, X=s.X.view(np.complex128)) for s in (real.train, real.test))
        return replace(real, train=train, test=test)
    if isinstance(data, Dataset):
        if groups is not None:
            raise InputError(
                "A Dataset is already split. Pass ", ParameterRef("groups"), " to qloom.data.load."
            )
        return data
    if not isinstance(groups, str | None):
        raise InvalidParameterError("groups", "a column name if the data is a path", groups)
    return datasets.load(data, seed=seed, groups=groups)


def _check_folds(split: Split, dataset: Dataset) -> None:
    assert split.folds
    classes, labels = np.unique(dataset.y_train, return_inverse=True)
    groups = dataset.train.groups
    count, unit = (len(labels), "samples") if groups is None else (len(set(groups)), "groups")
    if count < split.folds:
        raise InputError(
            ParameterRef("folds", split.folds),
            f" needs at least that many {unit}, and the data has {count:,}. Use fewer folds.",
        )
    counts = np.zeros((split.folds, len(classes)), np.intp)
    np.add.at(counts, (split.assign_folds(dataset), labels), 1)
    n_train = (counts.sum(axis=0) - counts).min(axis=0)
    if not n_train.all():
        raise InputError(
            f"Class {format_list(classes[n_train == 0].tolist())} has too few {unit} to occur in "
            "two folds, so one fold would be tested by a model that never saw it. Add data, or "
            "omit the class with ",
            ParameterRef("labels"),
            ".",
        )
    if split.per_class and n_train.min() < split.per_class:
        raise InputError(
            f"Class {str(classes[n_train.argmin()])!r} has {n_train.min():,} training samples in "
            "one fold, fewer than ",
            ParameterRef("per_class", split.per_class),
            ".",
        )
