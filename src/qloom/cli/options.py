"""Arguments and single options that several commands take, and parsers for option values."""

import csv
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from qloom.data import NAMES

_FILES = "a table, an .npz file, or a directory of images or IDX files"
Data = Annotated[str, Argument(metavar="DATA", help=f"{', '.join(NAMES)}; or {_FILES}.")]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A directory written by qloom train.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Figures = Annotated[
    Literal["pdf", "svg"] | None,
    Option(metavar="pdf|svg", help="Also write each figure of the report to RUN/figures."),
]
Seed = Annotated[int, Option(metavar="S", min=0, help="Random seed of the split and the model.")]


def declare_option(
    panel: str, metavar: str, description: str, *flags: str, default: Any = None, **settings: Any
) -> Any:
    """Return the Typer declaration of an option that is listed under `panel` in the help."""
    return Option(
        default, *flags, metavar=metavar, help=description, rich_help_panel=panel, **settings
    )


def declare_flag(panel: str, flag: str, description: str) -> Any:
    """Return the declaration of a switch. Its value is None unless it is given."""
    return Option(None, flag, help=description, rich_help_panel=panel)


def parse_list(text: str) -> list[str]:
    """Parse a comma-separated list. An item that contains a comma goes in double quotes."""
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True)) if item]


def parse_integers(text: str) -> list[int]:
    try:
        return [int(item) for item in text.split(",")]
    except ValueError as error:
        raise BadParameter(f"expected integers, such as 2,4,8; got {text!r}.") from error


def parse_shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(item) for item in text.lower().split("x"))
    except ValueError as error:
        raise BadParameter(f"expected a shape, such as 28x28 or 32x32x3; got {text!r}.") from error


def parse_augment(text: str) -> bool | dict[str, object]:
    """Parse on, off, or fields of `Augmentation`, such as rotation=30,mirror."""
    if text in ("on", "off"):
        return text == "on"
    fields = (item.partition("=") for item in parse_list(text))
    try:
        return {name: float(value) if separator else True for name, separator, value in fields}
    except ValueError as error:
        raise BadParameter(f"expected on, off or NAME=NUMBER,...; got {text!r}.") from error
