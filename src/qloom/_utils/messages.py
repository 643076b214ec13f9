"""Formatting of values in messages."""

from collections.abc import Collection
from itertools import islice


def format_list(values: Collection[object], max_count: int = 12) -> str:
    """Return the first `max_count` values, quoted, and the count of the remaining ones."""
    text = ", ".join(repr(str(value)) for value in islice(values, max_count))
    return text if len(values) <= max_count else f"{text} and {len(values) - max_count:,} more"
