"""Delimited text: CleverCSV finds the delimiter, and Arrow parses."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy import clevercsv

from qloom._utils.typing import Indices
from qloom.data import limits
from qloom.data.options import ReadOptions
from qloom.data.schema import TableSchema
from qloom.data.tables.raw import HEAD_ROWS, RawTable, assemble_table, find_header
from qloom.data.tables.text import read_text
from qloom.errors import InputError

_BLOCK_BYTES = 2**20
_SNIFF_CHARACTERS = 4_000


def read_delimited(path: Path, options: ReadOptions, schema: TableSchema) -> RawTable:
    (content, encoding), expected = read_text(path, options, schema), schema.features
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))
    head_count = (options.header_row or 0) + HEAD_ROWS
    separator = _find_separator(path, _read_lines(content, head_count), expected)
    if separator == " ":
        # Of the comments above a table, only the last one before a number may name the columns.
        content = re.sub(rb'(?m)^#( .*)?\r?\n(?=\s*[#"A-Za-z])', b"\n", content)
    if separator == " " or _has_tab_runs(content, separator):
        content = _rewrite_lines(
            content, _split_whitespace if separator == " " else _split_tab_runs
        )
    elif f'{separator} "'.encode() in content[:_BLOCK_BYTES]:
        # Arrow takes a quote as a quote only directly after the delimiter.
        pattern = re.compile(rf'("[^"]*")|(?<=[{separator}]) +(?=")'.encode())
        content = _rewrite_lines(content, lambda line: pattern.sub(rb"\1", line))
    delimiter = "\t" if separator == " " else separator
    reader = csv.reader(_open_text(content), delimiter=delimiter)
    records = [(row, reader.line_num) for row in islice(reader, head_count)]
    head = [row for row, _ in records]
    header_row = find_header(path, head, options.header_row, expected)
    header, skipped_lines = records[header_row - 1] if header_row else (None, 0)
    body = [row for row in head[header_row:] if any(map(str.strip, row))]
    if not body:
        raise InputError(f"{path} has no rows of data.")
    width = Counter(map(len, body)).most_common(1)[0][0]
    limits.COLUMNS.check(width, path)
    if header and (any(header[width:]) or any(any(row[len(header) : width]) for row in body)):
        # R's write.table omits the name of its column of row names.
        is_r_table = len(header) + 1 == width and len({row[0] for row in body}) == len(body)
        if not is_r_table or (separator == "," and not content.startswith(b'"')):
            _check_quotes(path, content, delimiter)
            raise InputError(
                f"{path}, row {header_row}: there are {len(header)} column names, and the rows "
                f"below have {width} cells. Name every column, and quote values with {separator!r}."
            )
        header = ["", *header]
    if header:
        # numpy.savetxt writes its header as a comment.
        header[0] = header[0].removeprefix("# ")
    chunks, row_numbers = _parse_rows(path, content, delimiter, skipped_lines, width)
    del content, reader
    columns = map(_concatenate_chunks, chunks)
    return assemble_table(
        path, header, columns, row_numbers, separator=separator, encoding=encoding
    )


def _open_text(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _read_lines(content: bytes, count: int) -> list[str]:
    return [line.rstrip("\r\n") for line in islice(_open_text(content), count) if line.strip()]


def _find_separator(path: Path, lines: list[str], expected: Collection[str]) -> str:
    """Return the delimiter, which is a space for any run of spaces and tabs."""
    # The last lines are below any title, and the detector's time grows with their length.
    count = max(_SNIFF_CHARACTERS // max(map(len, lines[-9:]), default=1), 3)
    sample = "\n".join(line.strip(" ") for line in lines[-count:]).replace("\0", "")
    sample = re.sub(r'( ) +|([^\s,;|"]{40})[^\s,;|"]+', r"\1\2", sample)
    candidates = [character for character in "\t;|," if character in sample]
    # In a .csv or .tsv file, or in one of a single column, spaces are usually part of the text.
    is_named = not {".csv", ".tsv"}.isdisjoint(map(str.lower, path.suffixes))
    if " " in sample and len(expected) != 1 and not (is_named and candidates):
        candidates.append(" ")
        # No cell holds two numbers, so any tabs are only part of the spacing.
        if len(re.findall(r"(?m)^-?\d+\.\d+ +-?\d", sample)) > sample.count("\n") / 2:
            return " "
    dialect = clevercsv.Detector().detect(sample, candidates) if len(candidates) > 1 else None
    return str((dialect and dialect.delimiter) or next(iter(candidates), ","))


def _has_tab_runs(content: bytes, separator: str) -> bool:
    """Return whether runs of tabs align the columns, rather than enclose empty cells."""
    if separator != "\t" or b"\t\t" not in content:
        return False
    lines = [line.encode() for line in _read_lines(content, 100 * HEAD_ROWS)]
    plain, merged = (
        {line.count(b"\t") for line in rows} for rows in (lines, map(_split_tab_runs, lines))
    )
    return len(merged) == 1 < len(plain)


def _split_tab_runs(line: bytes) -> bytes:
    return re.sub(rb"\t+", b"\t", line.strip())


def _split_whitespace(line: bytes) -> bytes:
    line = line.removeprefix(b"# ")
    return b"\t".join(re.findall(rb'(?:"[^"]*")+|\S+', line) if b'"' in line else line.split())


def _rewrite_lines(content: bytes, rewrite: Callable[[bytes], bytes]) -> bytes:
    buffer = io.BytesIO()
    buffer.writelines(rewrite(line.rstrip("\r\n").encode()) + b"\n" for line in _open_text(content))
    return buffer.getvalue()


def _parse_rows(
    path: Path, content: bytes, delimiter: str, skipped_lines: int, width: int
) -> tuple[list[list[pa.Array]], Indices]:
    """Return the chunks of each column below the first `skipped_lines`, and the row numbers."""
    if len(content) > width * limits.ROWS.maximum:
        limits.ROWS.check(content.count(b"\n") - skipped_lines, path)
    ragged_rows = []

    def handle_ragged_row(row: pa.csv.InvalidRow) -> str:
        ragged_rows.append(row)
        return "error" if row.text.replace(delimiter, "").strip() else "skip"

    names = list(map(str, range(width)))
    chunks: list[list[pa.Array]] = [[] for _ in names]
    has_quotes, is_large = b'"' in content, len(content) > _BLOCK_BYTES
    try:
        for batch in pa.csv.open_csv(
            pa.py_buffer(content),
            # Rows have numbers only on one thread.
            pa.csv.ReadOptions(
                column_names=names,
                skip_rows=skipped_lines,
                use_threads=False,
                # The parser holds about 12 times this much memory.
                block_size=min(max(len(content) // 32, _BLOCK_BYTES), 4 * _BLOCK_BYTES),
            ),
            pa.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=handle_ragged_row,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ):
            for column, text in zip(chunks, batch.columns, strict=True):
                column.append(_compact_text(text) if is_large else text)
    except pa.ArrowInvalid as error:
        _check_quotes(path, content, delimiter)
        if not ragged_rows:
            raise
        row = ragged_rows[-1]
        raise InputError(
            f"{path}, row {row.number}: expected {width} cells and found {row.actual_columns}, in "
            f"{row.text[:60]!r}. Fix or remove the row, and quote values with {delimiter!r}."
        ) from error
    numbers = np.arange(sum(map(len, chunks[0])) + len(ragged_rows)) + skipped_lines + 1
    texts = (
        c.cast(pa.string())
        for column in chunks
        if has_quotes
        for c in column
        if c.type != pa.int16()
    )
    if any(pc.match_substring(text, "\n").true_count for text in texts):
        _check_quotes(path, content, delimiter)
    return chunks, numbers[~np.isin(numbers, [row.number for row in ragged_rows])]


def _compact_text(text: pa.Array) -> pa.Array:
    """Return short cells in a type that casts back to `text`, whose offsets take 4 bytes each."""
    with suppress(pa.ArrowInvalid):
        text.slice(0, 16).cast(pa.int16())
        if (integers := text.cast(pa.int16())).cast(pa.string()).equals(text):
            return integers
    with suppress(pa.ArrowInvalid):
        if text.nbytes < 8 * len(text):
            return text.dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string()))
    return text


def _concatenate_chunks(chunks: list[pa.Array]) -> pa.Array:
    """Return one array, and free the chunks, so that the table is never in memory twice."""
    is_integer = all(chunk.type == pa.int16() for chunk in chunks)
    column = pa.concat_arrays(chunks if is_integer else [c.cast(pa.string()) for c in chunks])
    chunks.clear()
    if len(column) > 1_000:
        pa.default_memory_pool().release_unused()
    return column


def _check_quotes(path: Path, content: bytes, delimiter: str) -> None:
    """Raise InputError for an unmatched quote, which would merge several rows into one cell."""
    reader = csv.reader(_open_text(content), delimiter=delimiter, strict=True)
    start = 1
    with suppress(csv.Error):
        for row in reader:
            # Two stray quotes in one column enclose exactly the delimiters of whole rows.
            enclosed = (reader.line_num - start) * (len(row) - 1)
            if enclosed > 1 and any(cell.count(delimiter) == enclosed for cell in row):
                break
            start = reader.line_num + 1
        else:
            return
    raise InputError(
        f"{path}, row {start}: a quote is opened and never closed in its cell. Remove it, or "
        "double it inside a quoted cell."
    )
