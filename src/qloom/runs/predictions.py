"""Predictions as a table, and tables as CSV that is safe to open in a spreadsheet."""

import re

lazy import pandas as pd

from qloom._utils.typing import Array
from qloom.data import Samples

# A spreadsheet runs such text as a formula. A bare sign or a signed number is harmless.
_FORMULA = re.compile(r"(?![+-][\d.]*\Z)\s*[=+\-@]|[\t\r]")


def build_prediction_table(classes: Array, samples: Samples, probabilities: Array) -> pd.DataFrame:
    """Return the predictions and probabilities, then the columns that identify each sample."""
    table = pd.DataFrame(probabilities, columns=[f"p_{label}" for label in classes])
    table.insert(0, "prediction", classes[probabilities.argmax(axis=1)])
    columns = [("file", samples.files), ("row", samples.row_numbers)]
    if samples.identifiers is not None:
        columns += [(str(name), column.to_numpy()) for name, column in samples.identifiers.items()]
    for name, values in columns:
        if values is not None:
            while name in table:
                name = f"source_{name}"
            table[name] = values
    return table


def to_csv(table: pd.DataFrame, *, escape_formulas: bool = True) -> bytes:
    """Encode `table` as UTF-8 CSV.

    Args:
        table: Any table. Its index is not written.
        escape_formulas: Put an apostrophe before text that a spreadsheet would run as a formula.

    Returns:
        The CSV file, with a header row.
    """
    table = table.copy(deep=False)
    if escape_formulas:
        for name, column in table.select_dtypes(exclude="number").items():
            table[name] = column.map(_escape_formula, na_action="ignore")
        table = table.rename(columns=_escape_formula)
    # pandas' own `float_format` takes four times as long.
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind == "f":
            table.isetitem(index, table.iloc[:, index].map("%.9g".__mod__, na_action="ignore"))
    text: str = table.to_csv(index=False, lineterminator="\n")
    return text.encode(errors="surrogateescape")


def _escape_formula(value: object) -> str:
    return f"'{value}" if _FORMULA.match(str(value)) else str(value)
