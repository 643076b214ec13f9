"""Parsing of a sweep file. Every key and value is validated here, before any trial runs."""

import math
import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from inspect import signature
from itertools import product
from pathlib import Path
from typing import Any, Self

from qloom import runs
from qloom._utils import constraints
from qloom.circuits import Circuit
from qloom.data import NAMES
from qloom.errors import InputError, InvalidParameterError
from qloom.models import MODELS, CircuitClassifier, Classifier
from qloom.studies.execution.trials import MAX_TRIALS, resolve_seeds

_STRING = constraints.instance_of("a string", str)
_PATH = constraints.instance_of("a name or a path, as a string", str, os.PathLike)
_LIST = constraints.Constraint(
    'a list, such as ["a", "b"]',
    lambda value: isinstance(value, list) and all(isinstance(v, str | int | float) for v in value),
)
# Options of `qloom.data.load` that change the task, so that accuracies are not comparable.
TASK_CONSTRAINTS = {
    "data": _PATH,
    "test": _PATH,
    "target": _STRING,
    "sheet": _STRING,
    "groups": _STRING,
    "classes": constraints.integer_range(2),
    "labels": _LIST,
    "per_class": constraints.integer_range(1),
    "header_row": constraints.integer_range(0),
}
_CONSTRAINTS = TASK_CONSTRAINTS | {
    "ignore": _LIST,
    "keep": _LIST,
    "categorical": _LIST,
    "image_shape": _LIST,
    "allow_shift": constraints.BOOLEAN,
    "image_size": constraints.integer_range(1),
    "decimal": _STRING,
    "encoding": _STRING,
    "model": _STRING,
    "circuit": _PATH | constraints.instance_of("", Circuit),
    "inputs": _STRING,
}
_STUDY_KEYS = ("seeds", "seed", "validation", "grid")


@dataclass(frozen=True)
class GridPoint:
    """One combination of options. `varied` holds those that came from the grid."""

    varied: dict[str, Any]
    load_options: dict[str, Any]
    model: str
    classifier: Classifier


@dataclass(frozen=True)
class SweepConfig:
    points: list[GridPoint]
    seeds: list[int]
    split_seed: int
    validation: float

    @classmethod
    def read(
        cls,
        study: str | os.PathLike[str] | Mapping[str, Any],
        overrides: Mapping[str, Any] | None = None,
    ) -> Self:
        overrides = {
            key: Path(value).expanduser().absolute() if _is_path(key, value) else value
            for key, value in (overrides or {}).items()
        }
        if isinstance(study, Mapping):
            return cls._parse({**study, **overrides}, Path())
        path = Path(study).expanduser()
        try:
            content = tomllib.loads(path.read_text("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from error
        return cls._parse(content | overrides, path.parent)

    @classmethod
    def _parse(cls, content: Mapping[str, Any], base_directory: Path) -> Self:
        parameters = {*signature(CircuitClassifier).parameters}
        for name in MODELS.keys() - {"circuit"}:
            parameters.update(MODELS[name]().get_params(deep=False))
        valid_keys = parameters - {"random_state", "n_qubits"} | {"qubits", *_CONSTRAINTS}
        fixed = _normalize_keys(content, {*valid_keys, *_STUDY_KEYS}, "The study")
        split_seed, validation = fixed.pop("seed", 0), fixed.pop("validation", 0.2)
        seeds = resolve_seeds(fixed.pop("seeds", 3), split_seed)
        if not (isinstance(validation, float) and 0 < validation < 1):
            raise InvalidParameterError("validation", "a fraction between 0 and 1", validation)
        tables = fixed.pop("grid", {})
        tables = tables if isinstance(tables, list) and tables else [tables]
        grids = [_parse_grid(table, valid_keys, fixed) for table in tables]
        for key, value in fixed.items():
            if isinstance(value, list) and _CONSTRAINTS.get(key) is not _LIST:
                raise InputError(f"{key} has a list of values, so it belongs under [grid].")
        n_trials = len(seeds) * sum(math.prod(map(len, grid.values())) for grid in grids)
        if n_trials > MAX_TRIALS:
            raise InputError(f"The study has {n_trials:,} trials; the limit is {MAX_TRIALS:,}.")
        combinations = (dict(zip(g, v, strict=True)) for g in grids for v in product(*g.values()))
        distinct = {repr(sorted(varied.items())): varied for varied in combinations}
        points = [_build_point(fixed, varied, base_directory) for varied in distinct.values()]
        return cls(points, seeds, split_seed, validation)


def format_options(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={format_value(value)}" for key, value in options.items())


def format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{format_options(value)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(format_value, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _normalize_keys(
    table: Mapping[str, Any], valid_keys: Collection[str], table_name: str
) -> dict[str, Any]:
    """Return the table with per_class for per-class, and qubits for n_qubits."""
    normalized: dict[str, Any] = {}
    for raw_key, value in table.items():
        key = "qubits" if raw_key == "n_qubits" else raw_key.replace("-", "_")
        if key not in valid_keys:
            hint = f"The valid keys are {', '.join(sorted(valid_keys))}."
            if key in _STUDY_KEYS:
                hint = "It belongs at the top of the file, before any [grid]."
            elif matches := get_close_matches(key.lower(), valid_keys, 1):
                hint = f"Did you mean {matches[0]!r}?"
            raise InputError(f"{table_name} has an unknown key {raw_key!r}. {hint}")
        if key in normalized:
            raise InputError(f"{table_name} sets {key} twice, once as {raw_key!r}.")
        normalized[key] = value
    return normalized


def _parse_grid(table: Any, valid_keys: set[str], fixed: Collection[str]) -> dict[str, list[Any]]:
    if not isinstance(table, Mapping):
        raise InputError("grid must be a table: write [grid], then lines like qubits = [4, 8].")
    grid = _normalize_keys(table, valid_keys, "The grid")
    for key, values in grid.items():
        if key in fixed:
            raise InputError(f"{key} is set both under [grid] and above it. Remove one.")
        if not isinstance(values, list) or not values:
            raise InputError(f"Under [grid], {key} must be a list of one or more values.")
    return grid


def _build_point(fixed: Mapping[str, Any], varied: dict[str, Any], base: Path) -> GridPoint:
    options = {**fixed, **varied}
    if "data" not in options:
        raise InputError('The study has no data key. Add a line such as data = "digits".')
    try:
        for key in options.keys() & _CONSTRAINTS:
            _CONSTRAINTS[key].check(key, options[key])
            if _is_path(key, options[key]):
                options[key] = base / Path(options[key]).expanduser()
        if options.get("augment") in ("on", "off"):
            options["augment"] = options["augment"] == "on"
        source, options["n_qubits"] = options.pop("data"), options.pop("qubits", None)
        load_options, model_options = runs.split_options(source, options)
        classifier = runs.build_classifier(load_options, **model_options)
    except InputError as error:
        context = f"With {format_options(varied)}: " if varied else ""
        raise InputError(context, *error.parts) from error
    name = runs.get_model_name(options.get("model"), options.get("circuit"))
    return GridPoint(varied, {"data": source} | load_options, name, classifier)


def _is_path(key: str, value: object) -> bool:
    return (
        key in ("data", "test", "circuit") and _PATH.is_satisfied_by(value) and value not in NAMES
    )
