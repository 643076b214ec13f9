"""A `RawTable` from each kind of table file, and from a DataFrame."""

import io
import json
import logging
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import arff
lazy import pyarrow.dataset as pa_dataset
lazy import pyarrow.parquet as pq
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from qloom._utils.messages import format_list
from qloom.data import limits
from qloom.data.normalization import match_spellings, split_words
from qloom.data.options import ReadOptions
from qloom.data.schema import TableSchema
from qloom.data.tables.delimited import read_delimited
from qloom.data.tables.raw import (
    HEAD_ROWS,
    RawTable,
    assemble_table,
    find_header,
    find_names,
    format_cell,
    make_table,
)
from qloom.data.tables.text import DECOMPRESSORS, read_text
from qloom.errors import InputError, ParameterRef, QloomWarning

log = logging.getLogger(__name__)

# A formula cell without a value. One whose value is an empty string has t="str".
_UNCOMPUTED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def is_table_file(path: Path) -> bool:
    return _get_suffix(path) in _READERS


def read_file(path: Path, options: ReadOptions, schema: TableSchema) -> RawTable:
    """Return the table in a file or a Parquet directory. `schema` helps to find its header."""
    if path.is_file():
        limits.UNPACKED_BYTES.check(path.stat().st_size, path)
        if not path.stat().st_size:
            raise InputError(f"{path} is empty.")
    try:
        read = _read_parquet if path.is_dir() else _READERS[_get_suffix(path)]
        return read(path, options, schema)
    except pa.ArrowException as error:
        raise InputError(f"{path} is corrupt or is not a table: {error}") from error


def wrap_frame(frame: Any, expected: Collection[str] | None = None) -> RawTable:
    """Return a pandas, Polars or Arrow table as a `RawTable` of all or the `expected` columns."""
    if isinstance(frame, pd.DataFrame):
        columns = [(str(name), column) for name, column in frame.items()]
    else:
        frame = pa.table(frame)
        columns = list(zip(frame.column_names, frame.columns, strict=True))
    if not (len(frame) and columns):
        raise InputError(f"X needs at least one row and column; got shape {frame.shape}.")
    limits.check_array(frame.shape, 8, "X")
    if expected:
        matches = match_spellings((name for name, _ in columns), expected)
        # With a column missing, all stay, so that the error can list them.
        if set(expected) <= set(matches):
            columns = [c for c, match in zip(columns, matches, strict=True) if match in expected]
    names, arrays = zip(*columns, strict=True)
    return make_table("X", names, arrays, np.arange(len(frame)))


def _get_suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


def _read_parquet(path: Path, options: ReadOptions, schema: TableSchema) -> RawTable:
    # Importing pyarrow.dataset takes longer than reading most files.
    dataset = pa_dataset.dataset(path, partitioning="hive") if path.is_dir() else None
    files = {Path(file): pq.read_metadata(file) for file in (dataset.files if dataset else [path])}
    words = {word for file in files for word in split_words(str(file.relative_to(path)))}
    if {"train", "test"} <= words or len({frozenset(m.schema.names) for m in files.values()}) > 1:
        raise InputError(
            f"{path} holds different tables. Name one file, and any other in ",
            ParameterRef("test"),
            ".",
        )
    groups = [m.row_group(index) for m in files.values() for index in range(m.num_row_groups)]
    width = max(metadata.num_columns for metadata in files.values())
    limits.check_array((sum(group.num_rows for group in groups), width), 8, path)
    limits.UNPACKED_BYTES.check(sum(group.total_byte_size for group in groups), path)
    table = dataset.to_table() if dataset else pq.ParquetFile(path, memory_map=True).read()
    # pandas stores a nameless row index as a column.
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    return assemble_table(path, names, table.select(names).columns, np.arange(len(table)) + 1)


def _read_json(path: Path, options: ReadOptions, schema: TableSchema) -> RawTable:
    """Read JSON Lines, or one JSON array of objects."""
    content = read_text(path, options, schema)[0]
    is_array = content.lstrip().startswith(b"[")
    lines = enumerate([content] if is_array else content.split(b"\n"), 1)
    records: dict[int, Any] = {}
    for number, line in lines:
        try:
            if line.strip():
                records |= (
                    dict(enumerate(json.loads(line), 1)) if is_array else {number: json.loads(line)}
                )
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, row {number}: invalid JSON ({error}).") from error
    if not all(isinstance(record, dict) for record in records.values()):
        raise InputError(f"{path} must hold one JSON object for each row.")
    names = list({name: None for record in records.values() for name in record})
    limits.check_array((len(records), len(names)), 8, path)
    columns = ([record.get(name) for record in records.values()] for name in names)
    return assemble_table(path, names, columns, np.array(list(records), np.intp))


def _read_arff(path: Path, options: ReadOptions, schema: TableSchema) -> RawTable:
    content, encoding = read_text(path, options, schema)
    # The parser has no date type, so dates are typed as those of a CSV file are.
    text = re.sub(r"(?im)^(@attribute\s+(?:'[^']*'|\S+)\s+)date\b.*", r"\1string", content.decode())
    # It would truncate a fraction in an integer attribute.
    text = re.sub(r"(?im)^(@attribute\s+(?:'[^']*'|\S+)\s+)integer\b", r"\1real", text)
    try:
        relation = arff.load(io.StringIO(text, None))
    except (arff.ArffException, ValueError) as error:
        raise InputError(f"{path} is not valid ARFF: {error}") from error
    names, rows = [name for name, _ in relation["attributes"]], relation["data"]
    columns = (
        pd.Series(values, dtype="category") if isinstance(kind, list) else values
        for (_, kind), *values in zip(relation["attributes"], *rows, strict=True)
    )
    return assemble_table(path, names, columns, np.arange(len(rows)) + 1, encoding=encoding)


def _read_workbook(path: Path, options: ReadOptions, schema: TableSchema) -> RawTable:
    try:
        with zipfile.ZipFile(path) as archive:
            limits.UNPACKED_BYTES.check(sum(part.file_size for part in archive.infolist()), path)
            with CalamineWorkbook.from_path(path) as workbook:
                sheet = _select_sheet(path, workbook, options.sheet, schema.features)
                limits.COLUMNS.check(sheet.width, path)
                top = sheet.start[0] if sheet.start else 0
                grid = [[""] * sheet.width] * top + sheet.to_python()
            _check_formulas(path, archive, sheet.name)
    except (zipfile.BadZipFile, CalamineError, ElementTree.ParseError, KeyError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). It is corrupt, encrypted, too large, or not xlsx."
        ) from error
    head = _format_rows(grid[: top + (options.header_row or 0) + HEAD_ROWS])
    header_row = find_header(path, head, options.header_row, schema.features)
    columns = map(_convert_cells, zip(*grid[header_row:], strict=True))
    header = head[header_row - 1] if header_row else None
    return assemble_table(path, header, columns, np.arange(header_row, len(grid)) + 1)


def _convert_cells(cells: tuple[Any, ...]) -> pa.Array:
    """Return a worksheet's column as numbers if it has only those, and otherwise as text."""
    types = {type(cell) for cell in cells if cell != ""}
    if types <= {int, float}:
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array(cells if types == {str} else map(format_cell, cells), pa.string())


def _format_rows(rows: list[list[Any]]) -> list[list[str]]:
    return [[format_cell(cell) or "" for cell in row] for row in rows]


def _select_sheet(path: Path, workbook: Any, name: str | None, expected: Collection[str]) -> Any:
    """Return the sheet `name`, or else the first visible table with the `expected` columns."""
    if name is not None and name not in workbook.sheet_names:
        raise InputError(
            f"{path} has no sheet {name!r}; it has {format_list(workbook.sheet_names)}."
        )
    visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    names = [name] if name else visible or workbook.sheet_names
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    tables = (
        [s for s in sheets if find_names(_format_rows(s.to_python(nrows=HEAD_ROWS)), expected)]
        if expected
        else []
    )
    tables = tables or [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets
    # A larger table after the first one suggests that the first holds notes.
    sizes = [sheet.height * sheet.width for sheet in tables]
    if len(tables) > 1 and (expected or max(sizes) > sizes[0]):
        listed = format_list([sheet.name for sheet in tables])
        raise InputError(
            f"{path} has tables in the sheets {listed}. Select one with ",
            ParameterRef("sheet"),
            ".",
        )
    if len(names) > 1:
        text = f"Read sheet {tables[0].name!r} of {format_list(names)}; "
        log.warning("%s", QloomWarning(text, ParameterRef("sheet"), " selects another."))
    return tables[0]


def _check_formulas(path: Path, archive: zipfile.ZipFile, name: str) -> None:
    """Raise InputError for an uncomputed formula, which the parser reads as an empty cell."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == name)
    key = next(value for attribute, value in attributes.items() if attribute.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
    xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if b"<f" in xml and (match := _UNCOMPUTED_FORMULA.search(xml)):
        raise InputError(
            f"{path}: cell {match[1].decode()} of sheet {name!r} has a formula without a stored "
            "value. Open the file in a spreadsheet program and save it."
        )


_READERS = (
    dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".data", ".dat"), read_delimited)
    | dict.fromkeys((".xlsx", ".xlsm"), _read_workbook)
    | dict.fromkeys((".parquet", ".pq"), _read_parquet)
    | dict.fromkeys((".jsonl", ".ndjson", ".json"), _read_json)
    | {".arff": _read_arff}
)
