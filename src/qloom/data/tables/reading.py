"""From a table file or a DataFrame to typed features, labels and identifiers."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qloom._utils.messages import format_list
from qloom._utils.typing import Array
from qloom.data.labels import merge_spellings
from qloom.data.normalization import match_spellings, normalize_text
from qloom.data.options import ReadOptions
from qloom.data.samples import Samples
from qloom.data.schema import (
    ArraySchema,
    Column,
    Schema,
    TableSchema,
    schema_to_dict,
    table_schema_from_dict,
)
from qloom.data.tables import identifiers, values
from qloom.data.tables.columns import ColumnReader
from qloom.data.tables.formats import read_file, wrap_frame
from qloom.data.tables.raw import INDEX_NAME, RawTable
from qloom.errors import InputError, ParameterRef, QloomWarning

log = logging.getLogger(__name__)

# In order of preference. "y" is often a coordinate, so it is not one of them.
_TARGET_NAMES = ("label", "labels", "target", "class")
# Unlike "None" or "-", these are not class names.
_MISSING_LABELS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "?", "#N/A", "<NA>")
_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
# The key in `DataFrame.attrs` that passes the schema of a file on to `fit`.
_SCHEMA_KEY = "qloom_schema"
_MIN_ROWS_TO_RELEASE = 100_000


def read_table(path: Path, options: ReadOptions, schema: Schema | None, labeled: bool) -> Samples:
    """Return the samples of a file, typed by their content or as in the training `schema`."""
    table_schema = schema.table if isinstance(schema, ArraySchema) else schema
    if table_schema and not table_schema.has_header and options.header_row is None:
        options = replace(options, header_row=0)
    table = read_file(path, options, table_schema or TableSchema({}))
    _check_no_totals(table)
    if schema is None:
        return _read_training_table(table, options)
    if table_schema is None:
        assert isinstance(schema, ArraySchema)
        table_schema = _make_positional_schema(table, options, math.prod(schema.shape))
    table, labels = _rename_columns(table, table_schema), None
    if labeled:
        if not (target := options.target or table_schema.target):
            raise InputError(f"{path} has no column of labels.")
        table, labels = _take_labels(table, table.find_column(target), table_schema.verbatim_labels)
    return replace(_convert_table(table, table_schema, options.decimal), y=labels)


def read_frame(frame: Any, options: ReadOptions, labels: Array | None = None) -> Samples:
    """Return the samples of a pandas, Polars or Arrow table, typed as those of a file are."""
    table, base = wrap_frame(frame), TableSchema({})
    if stored := getattr(frame, "attrs", {}).get(_SCHEMA_KEY):
        base = table_schema_from_dict(json.loads(stored))
    # A column that was changed since `load` is typed again.
    types = {
        name: column
        for name, column in base.features.items()
        if name in table.columns
        and (column.kind == "category") == (table.columns[name].type == pa.string())
    }
    unused = {n: Column("unused") if c.is_feature else c for n, c in base.columns.items()}
    return _infer_samples(table, options, replace(base, columns=unused), labels, types)


def convert_frame(frame: Any, schema: TableSchema) -> pd.DataFrame:
    """Return the feature columns of a later DataFrame, typed as in the training `schema`."""
    table = wrap_frame(frame, schema.features)
    return _convert_table(_rename_columns(table, schema), schema, None).X


def _read_training_table(table: RawTable, options: ReadOptions) -> Samples:
    excluded = set(map(table.find_column, [*options.ignore, *filter(None, [options.groups])]))
    names = [n for n, c in table.columns.items() if n not in excluded and c.null_count < len(c)]
    if len(names) < 2:
        raise InputError(
            f"{table.source} needs a column of labels and at least one other; found only "
            f"{format_list(names)}. Separate columns with commas, semicolons or tabs."
        )
    target = table.find_column(options.target) if options.target else _guess_target(names)
    categorical = [table.find_column(name) for name in options.categorical]
    is_verbatim = target in categorical or options.format_version == 1
    table, labels = _take_labels(table, target, is_verbatim)
    if not is_verbatim:
        counts = Counter(labels.value_counts().to_dict())
        advice = ParameterRef("categorical", [target]), "."
        spellings = merge_spellings(counts, f"Column {target!r} of {table.source}", *advice)
        labels = pd.Categorical(labels.categories.map(spellings))[labels.codes]
    base = TableSchema(
        {}, target, table.has_header, table.separator, None, is_verbatim, table.encoding
    )
    samples = _infer_samples(table, options, base, labels, {})
    assert samples.schema
    for description, names in {
        "Read as categories": samples.schema.list_columns("category"),
        "Identifiers, which are not features": samples.schema.list_columns("identifier", "group"),
        "Rows stay on one side of each split if they agree in": list(samples.group_columns),
    }.items():
        if names:
            log.info("%s: %s.", description, format_list(names))
    return samples


def _infer_samples(
    table: RawTable,
    options: ReadOptions,
    base: TableSchema,
    labels: Array | None,
    types: dict[str, Column],
) -> Samples:
    """Type the columns that `types` and `options` leave open, and set the identifiers aside."""
    ignored, forced_features, categorical = (
        {table.find_column(name) for name in names}
        for names in (options.ignore, options.keep, options.categorical)
    )
    group = options.groups and table.find_column(options.groups)
    codes = None if labels is None else pd.factorize(labels)[0]
    names = [name for name in table.columns if name != base.target]
    forced_features |= categorical | types.keys()
    if options.format_version == 1:
        ignored |= {name for name in names[:1] if name.startswith(INDEX_NAME)} - forced_features
        forced_features = set(names) - ignored
    columns = types | dict.fromkeys(categorical | set(table.categorical), Column("category"))
    for name in names:
        raw = table.columns[name]
        if name == group:
            columns[name] = Column("group")
        elif name not in forced_features and (
            kind := identifiers.find_named_kind(name, raw, codes)
        ):
            columns[name] = Column(kind)
        elif name in ignored or raw.null_count == len(raw):
            columns[name] = Column("unused")

    numeric = [name for name in names if name not in columns]
    reader, features = ColumnReader(table, numeric, options.decimal), {}
    for name in names:
        column = columns.get(name) or reader.infer_type(name)
        if column.unit and options.format_version == 1:
            column = Column("category")
        if column.kind == "category" and name not in forced_features:
            column = Column(identifiers.find_text_kind(table.columns[name]) or "category")
        if column.is_feature:
            features[name], column = reader.convert_column(name, column)
            # The text of a large table takes more memory than its values.
            del table.columns[name]
            if len(table.row_numbers) > _MIN_ROWS_TO_RELEASE and table.separator:
                pa.default_memory_pool().release_unused()
        columns[name] = column
    pa.default_memory_pool().release_unused()
    if not features:
        raise InputError(
            f"{table.source} has nothing to learn from: each column ({format_list(names)}) is "
            "empty or an identifier. ",
            *(["Pass X.to_numpy()"] if labels is None else ["Set ", ParameterRef("keep")]),
            " to use one as a feature.",
        )
    schema = replace(
        base,
        columns=base.columns | {n: columns[n] for n in names},
        decimal=base.decimal or reader.decimal,
    )
    if len(group_names := [n for n in names if columns[n].kind == "group"]) > 1:
        frame = _make_samples(table, features, schema).identifiers
        selected = [group] if group else identifiers.select_group_columns(frame, group_names)
        others = dict.fromkeys(set(group_names) - set(selected), Column("identifier"))
        schema = replace(schema, columns=schema.columns | others)
    samples = _make_samples(table, features, schema)
    if codes is not None:
        unconfirmed = {name: columns[name] for name in features if name not in forced_features}
        identifiers.check_leaks(samples, unconfirmed, codes, table.source)
    return replace(samples, y=labels)


def _convert_table(table: RawTable, schema: TableSchema, decimal: str | None) -> Samples:
    if missing := [name for name in schema.features if name not in table.columns]:
        raise InputError(
            f"{table.source} has no column {format_list(missing)}, which the model needs; it has "
            f"{format_list(table.columns)}."
        )
    reader = ColumnReader(table, schema.list_columns("number", "date"), decimal, schema)
    features = {
        name: reader.convert_column(name, column)[0] for name, column in schema.features.items()
    }
    return _make_samples(table, features, schema)


def _make_samples(table: RawTable, features: dict[str, Any], schema: TableSchema) -> Samples:
    # A later table may have an identifier of its own.
    texts = {
        name: raw.cast(pa.string()).to_pandas()
        for name, raw in table.columns.items()
        if (
            schema.columns[name].kind in ("identifier", "group")
            if name in schema.columns and schema.columns[name].kind != "unused"
            else name != schema.target and identifiers.find_named_kind(name, raw, None)
        )
        and not pa.types.is_nested(raw.type)
    }
    X = pd.DataFrame(features, copy=False)
    X.attrs[_SCHEMA_KEY] = json.dumps(schema_to_dict(schema))
    return Samples(
        X,
        schema=schema,
        row_numbers=table.row_numbers,
        identifiers=pd.DataFrame(texts) if texts else None,
        group_columns=tuple(name for name in schema.list_columns("group") if name in texts),
    )


def _guess_target(names: Collection[str]) -> str:
    by_key = {name.casefold(): name for name in names}
    target = next((by_key[name] for name in _TARGET_NAMES if name in by_key), list(names)[-1])
    text = f"Column {target!r} holds the labels; "
    log.info("%s", QloomWarning(text, ParameterRef("target"), " selects another."))
    return target


def _take_labels(
    table: RawTable, target: str, is_verbatim: bool
) -> tuple[RawTable, pd.Categorical]:
    """Return the rows that have a label, and their labels as text."""
    if pa.types.is_nested(table.columns[target].type):
        raise InputError(f"{table.describe_cell(target, 0)}, which is not one label.")
    encoded = table.columns[target].dictionary_encode()
    text = encoded.dictionary.cast(pa.string())
    if all(map(values.is_number, values.nullify_missing(text).drop_null().to_pylist())):
        text = values.nullify_missing(text)
    elif not is_verbatim:
        text = pc.if_else(pc.is_in(text, pa.array(_MISSING_LABELS)), None, text)
    classes = pd.Categorical([*(t and normalize_text(t) for t in text.to_pylist()), None])
    labels = classes[np.asarray(encoded.indices.fill_null(-1))]
    if not (has_label := labels.notna()).any():
        raise InputError(f"{table.source}: column {target!r} has no labels.")
    if len(skipped := table.row_numbers[~has_label]):
        log.warning("Skipped rows without a label: %s.", format_list(skipped, 5))
    return table.filter_rows(has_label), labels[has_label]


def _check_no_totals(table: RawTable) -> None:
    name, column = next((n, c) for n, c in table.columns.items() if c[-1].is_valid)
    last = str(column[-1].as_py())
    if _TOTAL.fullmatch(last) and column.to_pylist().count(last) == 1 and len(column) > 1:
        raise InputError(f"{table.describe_cell(name, -1)}. Remove the row of totals.")


def _make_positional_schema(table: RawTable, options: ReadOptions, size: int) -> TableSchema:
    """Return the schema of a table that has a column for each value of an array sample."""
    names, target = list(table.columns), None
    if len(names) > size:
        names = [n for n in names if not identifiers.find_named_kind(n, table.columns[n], None)]
    if len(names) == size + 1:
        target = table.find_column(options.target) if options.target else _guess_target(names)
        names.remove(target)
    if len(names) != size:
        raise InputError(f"{table.source} has {len(names)} columns, and the model takes {size}.")
    return TableSchema(dict.fromkeys(names, Column("number")), target)


def _rename_columns(table: RawTable, schema: TableSchema) -> RawTable:
    """Give the columns their training names, by spelling or, without a header, by position."""
    names = list(table.columns)
    if table.has_header:
        expected = [*schema.columns, *filter(None, [schema.target])]
        names = match_spellings(names, [name for name in expected if name not in table.columns])
    elif len(names) in (len(schema.columns), len(schema.features)):
        names = list(schema.columns if len(names) == len(schema.columns) else schema.features)
    if len(set(names)) < len(names):
        raise InputError(
            f"{table.source} has more than one column named {Counter(names).most_common()[0][0]!r}."
        )
    return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
