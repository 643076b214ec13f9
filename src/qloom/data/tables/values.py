"""Numbers and dates as people write them: decimal commas, thousands, currency, units."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from qloom._utils.typing import Floats
from qloom.data.normalization import MISSING_MARKERS

_MISSING = pa.array(sorted(MISSING_MARKERS))
_GROUPING = {".": ", '\N{RIGHT SINGLE QUOTATION MARK}", ",": ". '\N{RIGHT SINGLE QUOTATION MARK}"}
_NUMBER = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][+-]?\d+)?$"
    for mark, grouping in _GROUPING.items()
}
_REWRITES = {
    "\N{MINUS SIGN}": "-",
    r" ?[$€£¥₹] ?| ?%$": "",
    r"^\((.+)\)$": r"-\1",
    r"^(.+)-$": r"-\1",
}
_DATE = (
    r"^([A-Z][a-z]{2,8}, )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}年\d\d?月\d\d?日"
    r"|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|[0-3]\d-[0-3]\d-\d\d|\d\d?-[A-Za-z]{3}-\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T]\d.*)?$"
)
_DURATION = r"^(\d+ days? )?\d+:\d\d(:\d\d(\.\d+)?)?$"
_SAMPLE_ROWS = 2_000


def is_number(text: str) -> bool:
    return any(re.match(pattern, text.strip()) for pattern in _NUMBER.values())


def count_matches(text: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(text, pattern).true_count)


def has_dates(sample: pa.Array) -> bool:
    return 2 * count_matches(sample, _DATE) > len(sample)


def has_durations(sample: pa.Array) -> bool:
    return not pc.match_substring_regex(sample, _DURATION).false_count


def has_booleans(sample: pa.Array) -> bool:
    return not pc.match_substring_regex(sample, "(?i)^(true|false)$").false_count


def rewrite_durations(text: pa.Array) -> pa.Array:
    """Return times such as 12:30 or 12:30:15 as their number of seconds, and others as null."""
    times = pc.replace_substring_regex(text, r"^(\d+:\d\d)$", r"\1:00").to_pandas()
    durations = pd.to_timedelta(times.where(times.str.match(_DURATION)), errors="coerce")
    return pa.array(durations.dt.total_seconds()).cast(pa.string())


def rewrite_booleans(text: pa.Array) -> pa.Array:
    return pc.replace_substring(
        pc.replace_substring(pc.ascii_lower(text), "true", "1"), "false", "0"
    )


def nullify_missing(text: pa.Array) -> pa.Array:
    """Return `text` with null in place of markers such as "NA" and "#DIV/0!"."""
    is_missing = pc.is_in(pc.ascii_lower(text), _MISSING)
    return pc.if_else(is_missing, None, text) if is_missing.true_count else text


def sample_values(column: pa.Array) -> pa.Array:
    """Return a seeded sample of the values of a column, without the missing ones."""
    if len(column := column.drop_null()) > _SAMPLE_ROWS:
        column = column.take(np.random.default_rng(0).integers(len(column), size=_SAMPLE_ROWS))
    return nullify_missing(column).drop_null() if column.type == pa.string() else column


def find_decimal_mark(sample: pa.Array) -> str | None:
    """Return the decimal mark that the values prove: 12,5 proves a comma; 1,234 proves nothing."""
    if parse_plain_numbers(sample) is not None:
        fractions = sample.filter(pc.match_substring(sample, "."))
        return "." if any(not re.match(_NUMBER[","], v.as_py()) for v in fractions) else None
    if not count_matches(sample, "[.,]"):
        return None
    sample = _rewrite_numbers(sample)
    point, comma = (count_matches(sample, _NUMBER[mark]) for mark in ".,")
    if point == comma or 2 * max(point, comma) < len(sample):
        return None
    return "." if point > comma else ","


def parse_plain_numbers(text: pa.Array) -> Floats | None:
    """Return the values if all are written as a program writes them, which is the fast path."""
    # Arrow is slow to fail on a whole column of words, so a few values go first.
    with suppress(pa.ArrowInvalid):
        if len(text) > _SAMPLE_ROWS:
            text.slice(0, 64).cast(pa.float64())
        return np.asarray(text.cast(pa.float64()))
    return None


def parse_numbers(text: pa.Array, mark: str) -> Floats:
    """Return each value as a number, or NaN where it is not one."""
    if mark == "." or not pc.match_substring(text, ".").true_count:
        plain = text if mark == "." else pc.replace_substring(text, ",", ".")
        if (numbers := parse_plain_numbers(plain)) is not None:
            return numbers
    encoded = text.dictionary_encode()
    values = _rewrite_numbers(encoded.dictionary)
    values = pc.if_else(pc.match_substring_regex(values, _NUMBER[mark]), values, None)
    values = pc.replace_substring_regex(values, f"[{_GROUPING[mark]}]", "")
    numbers = np.asarray(pc.replace_substring(values, mark, ".").cast(pa.float64()))
    # A spreadsheet holds 12% as 0.12, and writes either.
    is_percent = pc.ends_with(pc.utf8_normalize(encoded.dictionary, "NFKC"), "%")
    return _decode_dictionary(numbers / np.where(np.asarray(is_percent), 100, 1), encoded)


def parse_dates(text: pa.Array) -> dict[str, Floats]:
    """Return the days since 1970 under each format that fits best, with NaN for other values.

    There are several formats if no value tells the day from the month.
    """
    encoded = text.dictionary_encode()
    dates = encoded.dictionary.filter(pc.match_substring_regex(encoded.dictionary, _DATE))
    distinct = encoded.dictionary.to_pandas()
    candidates = {
        form: convert_to_days(pd.to_datetime(distinct, format=form, errors="coerce", utc=True))
        for form in (dates and _guess_formats(dates[0].as_py())) or ["ISO8601"]
    }
    min_unparsed_count = min(np.isnan(days).sum() for days in candidates.values())
    return {
        f: _decode_dictionary(d, encoded)
        for f, d in candidates.items()
        if np.isnan(d).sum() == min_unparsed_count
    }


def convert_to_days(times: pd.Series) -> Floats:
    elapsed = pd.to_datetime(times, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
    return np.asarray(elapsed / pd.Timedelta(days=1), np.float64)


def _guess_formats(example: str) -> list[str]:
    if re.match(r"\d{4}", example):
        return ["%Y年%m月%d日" if "年" in example else "ISO8601"]
    # pandas guesses only formats with a four-digit year and a 24-hour clock.
    example, is_short = re.subn(r"^(\d+([/.]\d+[/.]|-[A-Za-z]+-))(\d\d)\b", r"\g<1>20\3", example)
    example, is_12_hour = re.subn(r" [AP]M$", "", example)
    if re.match(r"\d\d-\d\d-\d\d\b", example):
        return ["%d-%m-%y", "%m-%d-%y", "%y-%m-%d"]
    # Where dates are written with points, the day comes first.
    orders = [True] if re.match(r"\d+\.", example) else [True, False]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = {guess_datetime_format(example, dayfirst=order) for order in orders} - {None}
    guesses = {guess.replace("%Y", "%y") if is_short else guess for guess in guesses}
    return sorted(guess.replace("%H", "%I") + " %p" if is_12_hour else guess for guess in guesses)


def _rewrite_numbers(text: pa.Array) -> pa.Array:
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in _REWRITES.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _decode_dictionary(distinct: Floats, encoded: pa.DictionaryArray) -> Floats:
    return np.append(distinct, np.nan)[np.asarray(encoded.indices.fill_null(-1))]
