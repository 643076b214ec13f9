"""A table before its columns are typed, and the header row of a file."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qloom._utils.messages import format_list
from qloom._utils.typing import Array, Indices
from qloom.data import limits
from qloom.data.normalization import match_spellings, normalize_text
from qloom.data.tables.values import is_number
from qloom.errors import InputError, ParameterRef, QloomWarning

log = logging.getLogger(__name__)

# The number of leading rows that are searched for the header.
HEAD_ROWS = 100
INDEX_NAME = "Unnamed: 0"
_DASHES = pa.array(["-" * count for count in range(1, 40)])


@dataclass(frozen=True)
class RawTable:
    """Arrow columns by name: numbers, timestamps or trimmed text, with null for an empty cell.

    Attributes:
        row_numbers: Each row's number as a spreadsheet shows it, or its index in a DataFrame.
        categorical: The columns that the source declares to be categories.
    """

    source: object
    columns: dict[str, pa.Array]
    row_numbers: Indices
    categorical: Collection[str] = ()
    has_header: bool = True
    separator: str | None = None
    encoding: str | None = None

    def describe_cell(self, name: str, index: int) -> str:
        value = str(self.columns[name][int(index)].as_py())[:80]
        return f"{self.source}, row {self.row_numbers[index]}: column {name!r} has {value!r}"

    def find_column(self, name: str) -> str:
        (match,) = match_spellings([name], self.columns)
        if match not in self.columns:
            raise InputError(
                f"{self.source} has no column {name!r}; it has {format_list(self.columns)}."
            )
        return match

    def filter_rows(self, mask: Array) -> RawTable:
        if mask.all():
            return self
        selection = pa.array(mask)
        columns = {name: column.filter(selection) for name, column in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers[mask])


def find_header(
    source: object, head: Sequence[Sequence[str]], header_row: int | None, expected: Collection[str]
) -> int:
    """Return the 1-based row of column names among the first rows of a file, or 0 for none.

    That is the row with most of the `expected` names, or else the first that spans the table:
    titles and notes above a table are narrower than it.
    """
    filled = [{i for i, cell in enumerate(row) if cell.strip()} for row in head]
    if not any(filled):
        raise InputError(f"{source} is empty.")
    if header_row is not None:
        if header_row and not any(filled[header_row - 1 : header_row]):
            raise InputError(ParameterRef("header_row", header_row), f" is empty in {source}.")
        return header_row
    if number := find_names(head, expected):
        return number
    nonempty = [columns for columns in filled if columns]
    body = nonempty[len(nonempty) // 2 :]
    counts = Counter(column for columns in body for column in columns)
    used = sorted(column for column, count in counts.items() if 2 * count >= len(body))
    # pandas and R leave their row index without a name, and any one name may be blank.
    min_count = len(used) - (len(used) > 2) - (len(used) > 5)
    spans = (i for i, row in enumerate(filled) if row and len(row.intersection(used)) >= min_count)
    index = next(spans, 0)
    rows_below = [row for row in head[index + 1 :] if any(row) and row != head[index]]
    recurring = _find_recurring_fraction(head[index], rows_below)
    has_numbers = _has_data_numbers(head[index], rows_below)
    if recurring == 1 and not has_numbers and not any(filled[:index]):
        log.info("%s has no column names: each word of its first row recurs below.", source)
        return 0
    if has_numbers or recurring >= 0.5:
        raise InputError(
            f"{source}, row {index + 1}: expected column names, and found "
            f"{format_list(head[index], 5)}. Set ",
            ParameterRef("header_row", 0),
            " if the table has no names, or set it to the number of the row that has them.",
        )
    if any(filled[:index]):
        text = f"Row {index + 1} of {source} has the column names; "
        log.info("%s", QloomWarning(text, ParameterRef("header_row"), " selects another."))
    return index + 1


def find_names(head: Iterable[Sequence[str]], expected: Collection[str]) -> int:
    """Return the 1-based number of the first row with most of the `expected` names, or 0."""
    names = {name.casefold() for name in expected}
    for number, row in enumerate(head if names else (), 1):
        if 2 * len(names & {normalize_text(cell).casefold() for cell in row}) > len(names):
            return number
    return 0


def _has_data_numbers(row: Sequence[str], rows_below: Sequence[Sequence[str]]) -> bool:
    """Return whether `row` has numbers in most of the columns in which the next row does."""
    numbers = [cell.strip() for cell in row if is_number(cell)]
    # Columns are often numbered 0, 1, 2, ..., or named for evenly spaced years or wavelengths.
    if len(numbers) > 1 and all(number.isdecimal() for number in numbers):
        steps = {int(b) - int(a) for a, b in pairwise(numbers)}
        if numbers == ["0", "1"] or (len(numbers) > 2 and len(steps) == 1 and min(steps) > 0):
            return False
    return 2 * len(numbers) > sum(map(is_number, rows_below[0] if rows_below else row)) > 0


def _find_recurring_fraction(row: Sequence[str], rows_below: Sequence[Sequence[str]]) -> float:
    """Return the fraction of the cells of `row` that are words which recur in their column."""
    columns = zip(row, *(other for other in rows_below if len(other) == len(row)), strict=True)
    is_word = (bool(cell) and cell in rest and not is_number(cell) for cell, *rest in columns)
    return sum(is_word) / max(len(row), 1)


def assemble_table(
    source: object,
    header: Sequence[str] | None,
    columns: Iterable[Any],
    row_numbers: Indices,
    **dialect: Any,
) -> RawTable:
    """Name the columns of a file. Drop empty rows, repeated headers and nameless empty columns."""
    limits.ROWS.check(len(row_numbers), source)
    names, arrays = [], []
    for index, column in enumerate(columns):
        name = normalize_text(header[index]) if header and index < len(header) else ""
        if name or convert_to_arrow(column).null_count < len(column):
            names.append(name or f"column {index + 1}")
            arrays.append(column)
    if header and names[:1] == ["column 1"] and not header[0].strip():
        # pandas names a nameless first column so, and a model may meet both spellings.
        repeat_count = sum(name.startswith(INDEX_NAME) for name in names)
        names[0] = f"{INDEX_NAME}.{repeat_count}" if repeat_count else INDEX_NAME
    table = make_table(source, names, arrays, row_numbers)
    table = replace(table, has_header=header is not None, **dialect)
    is_data = np.zeros(len(row_numbers), bool)
    for column in table.columns.values():
        if column.type == pa.string() and len(names) > 1:
            # A row of dashes is a horizontal rule, or a row of units without any.
            column = pc.if_else(pc.is_in(column, _DASHES), None, column)
        if (is_data := is_data | np.asarray(column.is_valid())).all():
            break
    first_names = set(map(normalize_text, (header or [])[:9]))
    named = {name: column for name, column in table.columns.items() if name in first_names}
    if named and all(column.type == pa.string() for column in named.values()):
        is_header = reduce(pc.and_, (pc.equal(column, name) for name, column in named.items()))
        is_data &= ~np.asarray(is_header.fill_null(False))
    if not is_data.any():
        raise InputError(f"{source} has no rows of data.")
    if len(skipped := row_numbers[~is_data & (row_numbers < row_numbers[is_data][-1])]):
        log.warning(
            "Skipped empty rows and repeated headers in %s: %s.", source, format_list(skipped, 5)
        )
    return table.filter_rows(is_data)


def make_table(
    source: object, names: Sequence[str], columns: Sequence[Any], row_numbers: Indices
) -> RawTable:
    """Return a table of Arrow arrays, pandas Series or lists, which must have distinct names."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{source} has more than one column named {format_list(repeated)}. Rename them."
        )
    categorical = [
        name
        for name, column in zip(names, columns, strict=True)
        if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype)
        or isinstance(getattr(column, "type", None), pa.DictionaryType)
    ]
    arrays = dict(zip(names, map(convert_to_arrow, columns), strict=True))
    return RawTable(source, arrays, row_numbers, categorical)


def convert_to_arrow(column: Any) -> pa.Array:
    """Return any column as integers, floats, timestamps or trimmed text. Nested types remain."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except pa.ArrowException, OverflowError, TypeError:
            if getattr(column, "dtype", np.dtype(object)).kind == "c":
                raise InputError(f"Complex data not supported: split {column.name!r}.") from None
            column = pa.array([format_cell(value) for value in column], pa.string())
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    dtype, types = column.type, pa.types
    if types.is_dictionary(dtype):
        return convert_to_arrow(convert_to_arrow(column.dictionary).take(column.indices))
    if types.is_integer(dtype) or types.is_timestamp(dtype) or types.is_nested(dtype):
        return column
    if types.is_decimal(dtype):
        # The direct cast is not correctly rounded.
        return column.cast(pa.string()).cast(pa.float64())
    if types.is_floating(dtype):
        column = column if dtype == pa.float32() else column.cast(pa.float64())
        is_nan = pc.is_nan(column)
        return pc.if_else(is_nan, None, column) if is_nan.true_count else column
    if types.is_duration(dtype):
        return pa.array(column.to_pandas().dt.total_seconds())
    if isinstance(dtype, pa.BaseExtensionType) or "binary" in str(dtype):
        return pa.array(map(format_cell, column.to_pandas().tolist()), pa.string())
    text = column.cast(pa.string())
    # As signed bytes, all whitespace is at most 32. Most columns have none, and need no copy.
    if np.frombuffer(text.buffers()[2] or b"", np.int8).min(initial=127) <= 32:
        text = pc.utf8_trim_whitespace(text)
    is_blank = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(is_blank, None, text) if is_blank.true_count else text


def format_cell(value: object) -> str | None:
    """Return the text of a cell in a column of mixed types, or None if it is missing."""
    if isinstance(value, float) and not math.isnan(value):
        # A fourth decimal keeps the number 1.234 from being read as 1234.
        text = str(value).removesuffix(".0")
        return text + "0" * (text[-4:-3] == "." and text[-3:].isdigit())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if type(value) not in (str, date) and pd.isna(value) is True else str(value)
