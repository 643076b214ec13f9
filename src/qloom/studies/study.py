"""The steps that all studies share: run the trials, summarize them, and write the outputs."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from qloom import data
from qloom.data import Dataset
from qloom.errors import InputError
from qloom.studies.execution.runner import Runner
from qloom.studies.execution.store import Store
from qloom.studies.execution.trial_result import Status
from qloom.studies.execution.trials import Trial
from qloom.studies.results.directory import list_default_directories, open_directory
from qloom.studies.results.result import StudyResult
from qloom.studies.results.rows import Condition, Row
from qloom.studies.results.settings import collect_settings
lazy from qloom.studies.results.writers import write_outputs


def run_study(
    conditions: Sequence[Condition],
    datasets: Mapping[str, Dataset],
    summarize: Callable[[list[Row]], StudyResult],
    runner: Runner | None,
    priority: Callable[[Condition], int] = lambda condition: 0,
    study_file: str | os.PathLike[str] | None = None,
) -> StudyResult:
    """Run every trial, and return what `summarize` builds from the conditions' rows.

    Args:
        datasets: The data set of each `Split.data`.
        priority: Conditions with a lower value run first.
        study_file: An input besides the data, which no output may replace.
    """
    runner, directory, stores = runner or Runner(), None, {}
    if base := runner.output_directory:
        paths = list_default_directories(base) if runner.is_default_out else [base]
        stores = {path: Store(path) for path in paths}
    if runner.stored_only and not _has_results(conditions, stores):
        with suppress(InputError):
            if _has_results((old := _use_format_1_data(conditions, datasets))[0], stores):
                conditions, datasets = old
    trials = [trial for c in sorted(conditions, key=priority) for trial in c.trials]

    def is_other_study(path: Path) -> bool:
        """A study that includes every stored trial extends that study, and may replace it."""
        keys = {key for trial in trials for key in (trial.key, trial.unversioned_key)}
        return path in stores and not stores[path].results.keys() <= keys

    with ExitStack() as stack:
        if base:
            sources = [
                d.arguments.get(key) for d in datasets.values() for key in ("source", "test")
            ]
            selector = is_other_study if runner.is_default_out else None
            # A report of the stored results must be possible while the study is running.
            should_lock = not runner.stored_only
            opened = open_directory(base, [study_file, *sources], selector, should_lock)
            directory = stack.enter_context(opened)
        path = directory.path if directory else None
        store = stores.pop(path, None) if path else None
        store = stack.enter_context(closing(store or Store(path)))
        _copy_results(trials, list(stores.values()), store, runner.stored_only)
        results = runner.run(trials, datasets, store)
        rows = [
            Row(
                **vars(condition),
                dataset=datasets[condition.trials[0].split.data],
                results={t: results[t.key] for t in condition.trials if t.key in results},
            )
            for condition in conditions
        ]
        errors = [r.reason for r in results.values() if r.reason and r.status is Status.FAILED]
        if errors and not any(row.scores for row in rows):
            raise InputError("Every trial failed. The first error: ", *errors[0].parts)
        result = summarize(rows)
        result = replace(
            result,
            notes=[*result.notes, *_list_caveats(rows)],
            settings=collect_settings(rows),
            records=[record for row in rows for record in row.to_records()],
            trial_errors=errors,
            output_directory=path,
        )
        if directory:
            write_outputs(result, directory)
    return result


def _has_results(conditions: Sequence[Condition], stores: Mapping[Path, Store]) -> bool:
    return any(store.find_any(t) for store in stores.values() for c in conditions for t in c.trials)


def _use_format_1_data(
    conditions: Sequence[Condition], datasets: Mapping[str, Dataset]
) -> tuple[list[Condition], dict[str, Dataset]]:
    """Return the same study on the data as release 0.1.0 typed and split it."""
    old = dict(datasets)
    for checksum, dataset in datasets.items():
        arguments: dict[str, Any] = dataset.arguments | {"format_version": 1}
        if "source" in arguments:
            old[checksum] = data.load(**arguments)
    checksums = {checksum: dataset.compute_checksum() for checksum, dataset in old.items()}

    def convert(trial: Trial) -> Trial:
        return replace(trial, split=replace(trial.split, data=checksums[trial.split.data]))

    converted = [replace(c, trials=list(map(convert, c.trials))) for c in conditions]
    return converted, {checksums[checksum]: dataset for checksum, dataset in old.items()}


def _copy_results(trials: list[Trial], sources: list[Store], target: Store, any_age: bool) -> None:
    """Copy the results that other default directories hold, so that no trial runs twice."""
    find = Store.find_any if any_age else Store.find_reusable
    for source in sources:
        for trial in trials:
            if (result := find(source, trial)) and not find(target, trial):
                target.add_result(trial, result)


def _list_caveats(rows: list[Row]) -> list[str]:
    results = [(row, trial, result) for row in rows for trial, result in row.results.items()]
    notes = {f"{row.name}: {text}": None for row, _, result in results for text in result.warnings}
    for dataset in dict.fromkeys(row.dataset for row in rows if not row.trials[0].split.folds):
        if count := dataset.n_overlap:
            note = f"{count:,} test samples of {dataset.name} overlap the training set"
            notes[f"{note}, and are not scored."] = None
    if n_stale := len({t.key for _, t, r in results if r.scores and not t.spec.is_current(r)}):
        notes[f"Stale results, computed with other code or pretrained weights: {n_stale:,}."] = None
    return list(notes)
