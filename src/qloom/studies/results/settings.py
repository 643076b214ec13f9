"""The settings that a study used, collected from its trials for the page and the LaTeX tables."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qloom.models import Classifier
from qloom.studies.results.rows import Row

type Settings = dict[str, dict[str, str]]

_MAX_LISTED_VALUES = 12


def collect_settings(rows: list[Row]) -> Settings:
    """Return each setting's distinct values, by scope: the data, the splits, then each model.

    A later model of the first model's class lists only the settings in which it differs.
    """
    values: dict[str, dict[str, dict[Any, None]]] = defaultdict(lambda: defaultdict(dict))
    classes = {}
    for row in rows:
        spec = row.trials[0].spec
        # A sweep has too many rows to list, so those of one model and recipe share a scope.
        scope = ", ".join(
            filter(None, [spec.settings["model"], row.recipe and f"{row.recipe} recipe"])
        )
        scope = row.name if "control" in row.factors else scope
        classes[scope] = spec.settings["model"] if isinstance(spec.model, Classifier) else scope
        for section, key, value in _iterate_settings(row, scope):
            if value is not None and (text := _format_value(value)):
                values[section][key][text] = None
    settings = {
        scope: {key: _join_values(list(distinct)) for key, distinct in entries.items()}
        for scope, entries in values.items()
    }
    first, *others = [scope for scope in classes if scope in settings] or [""]
    for scope in others:
        entries = settings.pop(scope)
        if classes[scope] == classes[first]:
            entries = {k: v for k, v in entries.items() if settings[first].get(k) != v}
            entries = entries | {"other settings" if entries else "settings": f"as for {first}"}
        settings[scope] = entries
    return settings


def _iterate_settings(row: Row, scope: str) -> Iterator[tuple[str, str, Any]]:
    arguments = dict(row.dataset.arguments)
    # A shared page must not disclose the user's directories.
    paths = {key: Path(path).name for key in ("source", "test") if (path := arguments.get(key))}
    arguments |= {"source": row.dataset.name} | paths | {"format_version": None}
    split_seed = arguments.pop("seed", None)
    for key, value in arguments.items():
        yield "Data", key, None if value is False else value
    train = row.dataset.train
    yield "Data", "target", train.schema and train.schema.target
    yield "Splits", "grouped by", ", ".join(train.group_columns)
    if not row.dataset.has_predefined_test_set:
        yield "Splits", "split seed", split_seed
    for trial in row.trials:
        yield "Splits", "seeds", trial.seed
        for key in ("folds", "classes", "per_class", "validation"):
            yield "Splits", key, getattr(trial.split, key) or None
    for scores in row.scores.values():
        yield "Splits", "training samples", scores.n_train
        yield "Splits", "test samples", scores.n_test
        for key, value in (scores.hyperparameters or {}).items():
            yield scope, key, value
    # Results of release 0.1.0 have no hyperparameters, and failed trials have no scores.
    if not row.get_values("hyperparameters") and row.results:
        for key, value in row.trials[0].spec.settings["options"].items():
            yield scope, key, None if isinstance(value, dict) else value


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]" if value else ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _join_values(values: list[str]) -> str:
    if len(values) <= _MAX_LISTED_VALUES:
        return ", ".join(values)
    return f"{', '.join(values[:3])}, ..., {values[-1]} ({len(values):,} values)"
