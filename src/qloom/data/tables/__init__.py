"""One pipeline for table files and DataFrames.

`formats` gives a `RawTable`, `identifiers` finds the columns that are no features, `columns` types
the others, and `statistics` completes the schema from the training rows.
"""

from qloom.data.tables.formats import is_table_file
from qloom.data.tables.reading import convert_frame, read_frame, read_table
from qloom.data.tables.statistics import check_distribution, encode_frame, fit_statistics

__all__ = [
    "check_distribution",
    "convert_frame",
    "encode_frame",
    "fit_statistics",
    "is_table_file",
    "read_frame",
    "read_table",
]
