"""The type of each feature column, and its conversion to that type."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qloom._utils.typing import Array, Floats
from qloom.data.normalization import match_spellings, normalize_text
from qloom.data.schema import DURATION, EPOCH_SECONDS, Column, TableSchema
from qloom.data.tables import values
from qloom.data.tables.raw import RawTable
from qloom.errors import InputError, MessagePart, ParameterRef

# A number and its unit, such as "kg", "°C", "mL/min/1.73m2" or "years old". Q1 is a quarter.
_UNIT = (
    r"^(?P<number>[^A-Za-z]*?\d(?:[eE][+-]?\d+)?) ?(?P<unit>(?:[^\d\s.,:%)'/Q-]|/\D|10\^).{0,23})$"
)
# A limit, a currency or an uncertainty.
_QUALIFIER = r"^([<>~≈≤≥]|\p{Sc}|[A-Z]{1,2}\$|USD|EUR|GBP|CHF|CAD|AUD|INR|CNY|JPY|Rs\.?)=? ?| ?±.*"
# Above this many cells, columns take the smaller dtypes that hold the same values.
_MAX_PLAIN_CELLS = 1_000_000
# 1970-01-01 as a spreadsheet counts days.
_SERIAL_EPOCH = 25_569


class ColumnReader:
    """Converts the columns of one table, by their content or as in the training `schema`."""

    def __init__(
        self,
        table: RawTable,
        names: Collection[str],
        decimal: str | None,
        schema: TableSchema | None = None,
    ) -> None:
        """`names` are the columns that may hold numbers, and so may show the decimal mark."""
        self.table, self._decimal, self._schema = table, decimal, schema
        self._is_large = len(table.row_numbers) * len(table.columns) > _MAX_PLAIN_CELLS
        texts = {n: c for n in names if (c := table.columns[n]).type == pa.string()}
        self._samples = {name: values.sample_values(text) for name, text in texts.items()}
        self._marks = {n: decimal or values.find_decimal_mark(s) for n, s in self._samples.items()}

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark on which the columns agree."""
        marks = set(self._marks.values()) - {None}
        return marks.pop() if len(marks) == 1 else None

    def infer_type(self, name: str) -> Column:
        """Return the type of most of a column. A few typos do not turn numbers into categories."""
        if name not in self._samples:
            return Column(
                "date" if pa.types.is_timestamp(self.table.columns[name].type) else "number"
            )
        sample, mark = self._samples[name], self._marks[name]
        # Codes such as 007, and words.
        if (
            len(sample)
            and not mark
            and (
                values.count_matches(sample, r"^0\d+$")
                or not values.count_matches(sample, r"\d|(?i)inf")
            )
        ):
            return Column("category")
        numbers = values.parse_numbers(sample, mark := mark or self.decimal or ".")
        if not (word_count := np.isnan(numbers).sum()):
            return Column("number")
        if values.has_dates(sample):
            return Column("date")
        if values.has_durations(sample):
            return Column("number", unit=DURATION)
        # Measurements may have a unit, an unknown currency symbol, or a limit, as in "<5".
        stripped = pc.replace_substring_regex(sample, _QUALIFIER, "")
        units = pc.extract_regex(stripped, _UNIT).flatten()[1].unique().to_pylist()
        stripped = pc.replace_substring_regex(stripped, _UNIT, r"\1")
        magnitudes = np.fmax(
            values.parse_numbers(stripped, "."), values.parse_numbers(stripped, ",")
        )
        words = sample.filter(np.isnan(magnitudes)).unique()
        if len(units) == 1 and units[0] and not len(words):
            return Column("number", unit=units[0])
        # Words with digits are more likely codes than markers of missing values.
        max_word_count = 3 if values.count_matches(words, r"\d") else 10
        if len(np.unique(magnitudes)) > 10 and len(words) <= max_word_count and len(units) <= 4:
            return Column("number")
        # Dates, of which a spreadsheet shows some as day numbers.
        if word_count > len(sample) / 10 and values.has_dates(sample.filter(np.isnan(numbers))):
            return Column("date")
        numbers = numbers[~np.isnan(numbers)]
        # Such as 2, 3, 4 and "5 or more".
        is_ordinal = word_count >= max(5, len(numbers) / 10) and np.all(numbers % 1 == 0)
        return Column("category" if is_ordinal or word_count > len(numbers) else "number")

    def convert_column(self, name: str, column: Column) -> tuple[Any, Column]:
        """Return the values of a column, and its type with the date format that they have."""
        raw = self.table.columns[name]
        if pa.types.is_nested(raw.type):
            advice = self._suggest_option("ignore", name, "drop the column")
            raise InputError(
                self.table.describe_cell(name, 0), ", not one value. Split it", *advice
            )
        if column.kind == "category":
            return self._convert_categories(raw, column), column
        is_later = self._schema is not None and raw.type == pa.string()
        if pa.types.is_timestamp(raw.type):
            days = values.convert_to_days(raw.to_pandas())
        elif raw.type != pa.string():
            dtype = np.float32 if self._is_large and raw.type.bit_width <= 16 else np.float64
            return self._conform_numbers(name, np.asarray(raw, dtype), column), column
        elif values.has_dates(self._samples[name]) if is_later else column.kind == "date":
            days, column = self._convert_dates(name, column)
        else:
            return self._conform_numbers(name, self._convert_numbers(name, column), column), column
        if column.kind == "number" and column.bounds:
            # Training had numbers: days since 1970, or a spreadsheet's day numbers.
            center = (column.bounds[0] + column.bounds[1]) / 2
            days = days + _SERIAL_EPOCH * (center - np.nanmean(days) > _SERIAL_EPOCH / 2)
            if not _count_plausible(days, column):
                self._check_cells(name, ~np.isnan(days), "a date; the training data had numbers.")
        return days * (86_400 if column.unit == EPOCH_SECONDS else 1), column

    def _conform_numbers(self, name: str, numbers: Array, column: Column) -> Array:
        """Raise InputError for infinity. In a date column, convert spreadsheet day numbers."""
        self._check_cells(name, np.isinf(numbers), "infinite. Correct or empty the cell.")
        if column.kind != "date":
            return numbers
        self._check_cells(name, np.abs(numbers) > 1e6, "not a date. Write it as 2024-01-31.")
        days = numbers - _SERIAL_EPOCH
        count, serial_count = (_count_plausible(v, column) for v in (numbers, days))
        # A DataFrame from `read` has days since 1970 already, and a file rarely does.
        is_serial = serial_count > count if self.table.source == "X" else serial_count >= count
        return days if is_serial else numbers

    def _convert_categories(self, raw: pa.Array, column: Column) -> pd.Series:
        encoded = raw.cast(pa.string()).dictionary_encode()
        texts = match_spellings(
            map(normalize_text, encoded.dictionary.to_pylist()), column.categories
        )
        categories = pd.Categorical(pd.Series([*texts, np.nan], dtype=object))
        series = pd.Series(categories[np.asarray(encoded.indices.fill_null(-1))])
        return series if self._is_large else series.astype(object)

    def _convert_dates(self, name: str, column: Column) -> tuple[Floats, Column]:
        candidates = values.parse_dates(self.table.columns[name])
        date_format = column.date_format if column.date_format in candidates else min(candidates)
        days = candidates[date_format]
        advice = [
            " Write its dates as 2024-01-31",
            *self._suggest_option("ignore", name, "drop it"),
        ]
        self._check_parsed(name, days, "a date like the others.", *advice)
        if date_format != column.date_format:
            is_ambiguous = np.ptp(list(candidates.values()), axis=0) > 0
            problem = "ambiguous: either the day or the month may come first."
            self._check_cells(name, is_ambiguous, problem, *advice)
        return days, replace(column, date_format=date_format)

    def _convert_numbers(self, name: str, column: Column) -> Floats:
        text, mark = self.table.columns[name], self._marks[name]
        first_values = self._samples[name][:9] if self._schema else None
        if column.unit == DURATION or (first_values and values.has_durations(first_values)):
            text, mark = values.rewrite_durations(text), "."
        elif first_values and values.has_booleans(first_values):
            text = values.rewrite_booleans(text)
        elif column.unit:
            text = pc.replace_substring_regex(text, rf" ?\Q{column.unit}\E$", "")
            mark = self._decimal or values.find_decimal_mark(values.sample_values(text))
        numbers = (
            values.parse_numbers(text, mark) if mark else self._resolve_mark(name, text, column)
        )
        advice = self._suggest_option("categorical", name, "convert it with astype('category')")
        self._check_parsed(name, numbers, "a number. Correct or empty the cell", *advice)
        is_above_one = column.bounds and column.bounds[2] >= 0.25
        if is_above_one and pc.ends_with(self._samples[name], "%").true_count:
            # Nearly all training values are at least 1, so 45 may have stood for 45%.
            return max(numbers, numbers * 100, key=lambda v: _count_plausible(v, column))
        return numbers

    def _resolve_mark(self, name: str, text: pa.Array, column: Column) -> Floats:
        """Parse a column whose sample does not prove its decimal mark, such as one of `1,234`."""
        point, separator = values.parse_numbers(text, "."), self.table.separator
        has_comma = pc.match_substring(text, ",").true_count > 0
        # Files with semicolons come from locales in which 1.234 may be 1234.
        if not (has_comma or separator == ";" or self.decimal == ","):
            return point
        comma = values.parse_numbers(text, ",")
        if np.isnan(comma).sum() != np.isnan(point).sum():
            return min(point, comma, key=lambda numbers: np.isnan(numbers).sum())
        if not len(differing := np.flatnonzero(np.abs(point - comma) > 0)):
            return point
        mark = self.decimal if has_comma or separator == ";" else None
        if column.bounds:
            fits = [_count_plausible(numbers, column) for numbers in (point, comma)]
            if fits[0] != fits[1]:
                return point if fits[0] > fits[1] else comma
        elif self._schema and self._schema.separator == separator:
            mark = mark or self._schema.decimal
        if mark:
            return point if mark == "." else comma
        index = differing[0]
        raise InputError(
            f"{self.table.describe_cell(name, index)}, which may mean {point[index]:g} or "
            f"{comma[index]:g}. Convert the column, or read it with ",
            ParameterRef("decimal", "."),
            " or ",
            ParameterRef("decimal", ","),
            ".",
        )

    def _suggest_option(self, parameter: str, name: str, for_frames: str) -> list[MessagePart]:
        """Return the end of an error message: the option that makes a training column readable."""
        if self._schema:
            return ["."]
        if self.table.source == "X":
            return [f", or {for_frames}."]
        return [", or set ", ParameterRef(parameter, [name]), "."]

    def _check_cells(self, name: str, is_invalid: Array, *problem: MessagePart) -> None:
        if is_invalid.any():
            cell = self.table.describe_cell(name, int(is_invalid.argmax()))
            raise InputError(f"{cell}, which is ", *problem)

    def _check_parsed(self, name: str, numbers: Floats, *expected: MessagePart) -> None:
        raw = self.table.columns[name]
        if np.isnan(numbers).sum() > raw.null_count:
            is_invalid = np.isnan(numbers) & np.asarray(values.nullify_missing(raw).is_valid())
            is_first = is_invalid[0] and len(numbers) > 1
            hint = " If the row holds units or names, remove it." if is_first else ""
            self._check_cells(name, is_invalid, "not ", *expected, hint)


def _count_plausible(numbers: Array, column: Column) -> int:
    """Return how many of `numbers` are within the training bounds, or 0 if there are none."""
    low, high, floor = column.bounds or [np.nan] * 3
    is_large = column.kind == "date" or np.abs(numbers) >= floor
    return int(np.sum((low <= numbers) & (numbers <= high) & is_large))
