"""The schema of the training data, to which later data is converted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from qloom._utils.typing import Array

type ColumnKind = Literal["number", "category", "date", "identifier", "group", "unused"]

# The `unit` of times such as 12:30:15, which are read as seconds.
DURATION = "h:mm:ss"
# The `unit` of a column in which a model of format 1 may have seen timestamps.
EPOCH_SECONDS = "seconds since 1970"


@dataclass(frozen=True)
class Column:
    """The type of a table column, and the statistics of its training values.

    Attributes:
        kind: Numbers, categories and dates are features. A group is a repeated identifier.
        categories: The categories that get a feature. "" is a missing value.
        date_format: The format of dates, if they were text.
        unit: The suffix of numbers, such as "kg", or `DURATION`.
        bounds: The plausible values; see `shift.fit_bounds`.
        coverage: The fraction of rows with a number, or with one of `categories`.
    """

    kind: ColumnKind
    categories: Sequence[str] = ()
    date_format: str | None = None
    unit: str | None = None
    bounds: Sequence[float] | None = None
    coverage: float | None = None

    @property
    def is_feature(self) -> bool:
        return self.kind in ("number", "category", "date")


@dataclass(frozen=True)
class TableSchema:
    """The columns of a training table, and the dialect of its file.

    Attributes:
        columns: Every column except the labels, in order.
        target: The column of labels.
        verbatim_labels: Whether "NA" is a class rather than a missing label.
        encoding: The code page of the file, which later files have too unless they are Unicode.
    """

    columns: dict[str, Column]
    target: str | None = None
    has_header: bool = True
    separator: str | None = None
    decimal: str | None = None
    verbatim_labels: bool = True
    encoding: str | None = None

    @property
    def features(self) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if column.is_feature}

    def list_columns(self, *kinds: ColumnKind) -> list[str]:
        """Return the names of the columns of these kinds."""
        return [name for name, column in self.columns.items() if column.kind in kinds]


@dataclass(frozen=True)
class ArraySchema:
    """The shape and dtype of one training sample.

    Attributes:
        low: The value of black in an image.
        high: The value of white in an image.
        background: The gray level, in [0, 255], behind transparent pixels of image files.
        table: The columns, if the samples were read from a table.
        bounds: The plausible values of a 2-D array, shape (n_features, 3).
    """

    shape: Sequence[int]
    dtype: str
    low: float
    high: float
    background: int = 255
    table: TableSchema | None = None
    bounds: Array | None = field(default=None, compare=False)


type Schema = TableSchema | ArraySchema


def schema_to_dict(schema: Schema, *, statistics: bool = False) -> dict[str, Any]:
    """Return `schema` as JSON values. Without `statistics`, they hold no value of any sample."""
    omitted = () if statistics else ("categories", "bounds", "coverage")

    def convert(value: Any) -> Any:
        if isinstance(value, Column | TableSchema | ArraySchema):
            return {
                f.name: convert(item)
                for f in fields(value)
                if f.name not in omitted and (item := getattr(value, f.name)) is not f.default
            }
        # Pairs keep their order in a file that sorts its keys.
        return [[k, convert(v)] for k, v in value.items()] if isinstance(value, dict) else value

    return dict(convert(schema))


def schema_from_dict(values: dict[str, Any]) -> Schema:
    """Return the schema that `schema_to_dict` converted."""
    if "columns" in values:
        return table_schema_from_dict(values)
    table = values.get("table")
    return replace(ArraySchema(**values), table=table_schema_from_dict(table) if table else None)


def table_schema_from_dict(values: dict[str, Any]) -> TableSchema:
    columns = {name: Column(**column) for name, column in dict(values["columns"]).items()}
    return replace(TableSchema(**values), columns=columns)
