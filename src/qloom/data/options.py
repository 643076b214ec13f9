"""Options that resolve what a file leaves ambiguous."""

from collections.abc import Sequence
from dataclasses import dataclass

from qloom._utils.constraints import NONE, integer_range, one_of
from qloom.errors import InvalidParameterError

FORMAT_VERSION = 2


@dataclass(frozen=True)
class ReadOptions:
    """The keywords that `load` and `read` share. An ordinary file needs none.

    Attributes:
        target: The column of labels.
        categorical: Columns of categories, even if they look like numbers. Naming the column of
            labels takes each label verbatim.
        ignore: Columns that are not features.
        keep: Columns that are features, even if they look like identifiers or the row order.
        groups: The column whose rows with equal values stay on one side of every split.
        header_row: The 1-based row of column names, or 0 if there is none.
        decimal: The decimal mark, "." or ",".
        encoding: The text encoding, such as "cp1250".
        sheet: The name of the worksheet.
        image_size: The longer side, in pixels, to which image files are resized.
        image_shape: (height, width) or (height, width, channels), to read rows as images.
        allow_shift: Accept later data that is far outside the training data.
        format_version: 1 selects the rows and columns that runs and studies of format 1 used.
    """

    target: str | None = None
    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    groups: str | None = None
    header_row: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    image_size: int | None = None
    image_shape: Sequence[int] | None = None
    allow_shift: bool = False
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        (one_of(".", ",") | NONE).check("decimal", self.decimal)
        (integer_range(0) | NONE).check("header_row", self.header_row)
        (integer_range(1) | NONE).check("image_size", self.image_size)
        integer_range(1, FORMAT_VERSION).check("format_version", self.format_version)
        for name in ("categorical", "ignore", "keep"):
            if isinstance(names := getattr(self, name), str):
                object.__setattr__(self, name, [names])
        shape = self.image_shape
        if shape is not None and not (
            isinstance(shape, Sequence)
            and len(shape) in (2, 3)
            and all(map(integer_range(1).is_satisfied_by, shape))
        ):
            raise InvalidParameterError("image_shape", "2 or 3 integers >= 1", shape)
