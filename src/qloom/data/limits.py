"""The largest input that qloom reads. Readers check headers first, and so fail early."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from qloom.errors import InputError


@dataclass(frozen=True)
class Limit:
    """The largest count of `unit` that qloom accepts."""

    unit: str
    maximum: int

    def check(self, count: int, source: object) -> None:
        if count > self.maximum:
            raise InputError(
                f"{source} has {count:,} {self.unit}; qloom's limit is {self.maximum:,}. "
                "Use a subset of the data."
            )


ROWS = Limit("rows", 10_000_000)
COLUMNS = Limit("columns", 20_000)
PIXELS = Limit("pixels in one image", 170_000_000)
CLASSES = Limit("classes", 1_024)
UNPACKED_BYTES = Limit("bytes when unpacked", 8 * 2**30)


def check_array(shape: Sequence[int], itemsize: int, source: object) -> None:
    """Raise `InputError` if an array of this shape would exceed a limit."""
    ROWS.check(math.prod(shape[:1]), source)
    (COLUMNS if len(shape) == 2 else PIXELS).check(math.prod(shape[1:3]), source)
    UNPACKED_BYTES.check(math.prod(shape) * itemsize, source)
