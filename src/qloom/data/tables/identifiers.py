"""Columns that identify rows or groups of rows, which a model would memorize."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qloom._utils.typing import Array, Indices
from qloom.data.grouping import merge_groups
from qloom.data.normalization import split_words
from qloom.data.samples import Samples
from qloom.data.schema import Column, ColumnKind
from qloom.data.tables import values
from qloom.data.tables.raw import INDEX_NAME
from qloom.errors import InputError, ParameterRef

# Fewer rows, or fewer distinct values, do not show that a column is an identifier.
_MIN_COUNT = 10
_ENTITY = (
    "(patient|subject|subj|participant|person|user|customer|client|student|speaker|donor|"
    "individual|employee|sample|specimen|record|recording|session|case|household|"
    "proband|patiente?n|paciente|paziente|sujet|sujeto|teilnehmer|kunden?|cliente)"
)
_NUMBER = "(no|nr|num|number|nummer|numero|code|name|key|idx|index)"
# These match the words of a column's name, joined by spaces.
_ID_NAME = re.compile(
    rf"(.* )?(id|uid|uuid|guid)|id .*|({_ENTITY}|pa?t|usubj|sub|row|p|e)id|mrn( {_NUMBER})?|seqn"
)
_ENTITY_NAME = re.compile(rf"{_ENTITY}( ?{_NUMBER})?")
_INDEX_NAME = re.compile(r"(index|idx|row|key|serial)( (no|nr|num|number|index|idx))?")
_MEASUREMENT_NAME = re.compile(
    r"\b(age|year|dose|price|cost|size|count|length|width|height|weight|mass|depth|distance|"
    r"temperature|temp|pressure|speed|score|amount|income|salary|level|mg|kg|cm|mm|km|nm|ml|hz)\b"
)
_ORDER_NAME = re.compile(r"\b(t|time|timestamp|ts|date|datetime|elapsed|epoch|created)\b")


def find_named_kind(name: str, raw: pa.Array, labels: Indices | None) -> ColumnKind | None:
    """Return "identifier" or "group" if the name of a column and its values say so."""
    words = " ".join(split_words(name))
    is_index = name.startswith(INDEX_NAME)
    is_entity = bool(_ENTITY_NAME.fullmatch(words))
    is_id = is_entity or bool(_ID_NAME.fullmatch(words))
    if not (is_id or is_index or _INDEX_NAME.fullmatch(words)) or pa.types.is_nested(raw.type):
        return None
    sample = values.sample_values(raw).cast(pa.string())
    if values.count_matches(sample, r"^-|^\d*[.,]\d*[1-9]\d*$") > len(sample) / 4:
        return None
    codes = np.asarray(raw.drop_null().dictionary_encode().indices)
    distinct_count = codes.max(initial=-1) + 1
    if distinct_count == len(codes):
        # `sample` may also be a measurement, so `check_leaks` asks if it would reveal the labels.
        numbers = values.parse_numbers(raw.cast(pa.string()), ".")
        is_ordered = is_entity and _is_row_order(name, numbers, Column("number"))
        if is_ordered and labels is not None and _is_sorted(labels):
            return None
        return "identifier" if is_index or len(codes) >= _MIN_COUNT else None
    if is_index:
        # The index of concatenated frames restarts.
        return "identifier" if np.mean(np.diff(codes) == 1) > 0.8 else None
    determines_label = (
        labels is not None
        and len(raw) >= _MIN_COUNT
        and _is_pure(codes, labels[np.asarray(raw.is_valid())])
    )
    return "group" if is_id and (distinct_count >= _MIN_COUNT or determines_label) else None


def find_text_kind(raw: pa.Array) -> ColumnKind | None:
    """Return "identifier" for text that hardly repeats, and "group" for codes such as P007."""
    distinct, counts = raw.drop_null().value_counts().flatten()
    if len(distinct) < _MIN_COUNT or raw.type != pa.string():
        return None
    if np.sum(np.asarray(counts) == 1) > 0.9 * (len(raw) - raw.null_count):
        return "identifier"
    prefixes = (
        pc.extract_regex(distinct, r"^(?P<prefix>[^\d\s.,+-]+[-_ ]?)\d{3,}$").flatten()[0].unique()
    )
    is_code = len(prefixes) == 1 and not prefixes.null_count
    is_uuid = pc.match_substring_regex(distinct, r"(?i)^[\da-f-]{32,}$").false_count == 0
    return "group" if is_code or is_uuid else None


def select_group_columns(identifiers: pd.DataFrame, names: list[str]) -> list[str]:
    """Return the finest group column, and each other that leaves no group with most rows."""
    selected: list[str] = []
    for name in sorted(names, key=lambda name: -identifiers[name].nunique()):
        groups = merge_groups(identifiers[n] for n in [*selected, name]) if selected else None
        if groups is None or np.bincount(groups).max() <= len(groups) / 2:
            selected.append(name)
    return selected


def check_leaks(
    samples: Samples, columns: dict[str, Column], labels: Indices, source: object
) -> None:
    """Raise InputError if one of `columns` leaks the label through row order or identity."""
    is_sorted = _is_sorted(labels)
    for name, column in columns.items():
        if not samples.group_columns and _is_group_label(name, labels, samples):
            raise _make_leak_error(
                source,
                name,
                "has the values of an identifier, each of them with one label",
                ParameterRef("groups", name),
            )
        if (
            is_sorted
            and column.kind != "category"
            and _is_row_order(name, samples.X[name].to_numpy(), column)
        ):
            raise _make_leak_error(
                source,
                name,
                "follows the row order, and the rows are sorted by label",
                ParameterRef("ignore", [name]),
            )


def _make_leak_error(source: object, name: str, reason: str, remedy: ParameterRef) -> InputError:
    return InputError(
        f"{source}: column {name!r} {reason}, so it would reveal the labels. Set ",
        remedy,
        ", or if it is a real feature, ",
        ParameterRef("keep", [name]),
        ".",
    )


def _is_sorted(labels: Indices) -> bool:
    """Return whether the label changes between rows far less often than in shuffled rows."""
    expected_changes = len(labels) * (1 - np.sum((np.bincount(labels) / len(labels)) ** 2))
    return bool(np.count_nonzero(np.diff(labels)) <= expected_changes / 4)


def _is_row_order(name: str, numbers: Array, column: Column) -> bool:
    steps = np.diff(numbers[~np.isnan(numbers)])
    fewer, more = sorted([np.sum(steps > 0), np.sum(steps < 0)])
    if more < _MIN_COUNT or fewer > more / 20:
        return False
    words = " ".join(split_words(name))
    if column.kind == "date" or _ORDER_NAME.search(words):
        return True
    return bool(np.all(steps % 1 == 0)) and not (column.unit or _MEASUREMENT_NAME.search(words))


def _is_group_label(name: str, labels: Indices, samples: Samples) -> bool:
    """Return whether a column has the values of an identifier, each of them with one label."""
    series = samples.X[name]
    is_numeric = series.dtype.kind == "f"
    # The first rows rule out nearly every column, at little cost.
    head = np.asarray(series.array[:500])
    if (is_numeric and np.any(head % 1 > 0)) or not _is_pure(pd.factorize(head)[0], labels[:500]):
        return False
    codes, distinct = pd.factorize(series, sort=True)
    if len(distinct) < _MIN_COUNT or not _is_pure(codes, labels):
        return False
    row_count = len(codes) if samples.groups is None else samples.groups.max() + 1
    is_repeated = len(distinct) <= row_count / 1.5
    has_high_cardinality = len(distinct) >= max(30, len(codes) / 50)
    if not is_numeric:
        is_code = all(re.search(r"\d\d$|^\D+\d$", text) for text in distinct)
        return bool(is_repeated and (has_high_cardinality or is_code))
    is_code = distinct[0] >= 100 and not _MEASUREMENT_NAME.search(" ".join(split_words(name)))
    if np.count_nonzero(np.diff(labels[np.argsort(codes)])) > len(distinct) / 4:
        return bool(is_repeated and (has_high_cardinality or is_code))
    # The labels follow the order of the values, as with a threshold or with serial numbers.
    is_serial = np.all(np.diff(distinct) == 1) and not np.ptp(np.bincount(codes[codes >= 0]))
    return bool(is_code and is_serial and not _is_sorted(labels))


def _is_pure(codes: Any, labels: Indices) -> bool:
    """Return whether the rows of each code, -1 aside, have one label."""
    label_by_code = np.zeros(codes.max(initial=0) + 2, labels.dtype)
    label_by_code[codes] = labels
    return bool(np.all((label_by_code[codes] == labels) | (codes < 0)))
