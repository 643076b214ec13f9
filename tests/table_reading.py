"""Reading a labeled table, for the tests of `qloom.data.tables`."""

from qloom.data import ReadOptions
from qloom.data.tables import read_table


def read_samples(path, **options):
    return read_table(path, ReadOptions(**options), None, labeled=True)
