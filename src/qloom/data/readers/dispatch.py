"""Selection of the reader for a name or a path."""

import logging
import os
from pathlib import Path

from qloom.data.options import ReadOptions
from qloom.data.readers import arrays, builtin, idx, image_directory, images
from qloom.data.samples import Splits
from qloom.data.schema import Schema
from qloom.errors import InputError, ParameterRef
lazy from qloom.data import tables

log = logging.getLogger(__name__)

type Source = str | os.PathLike[str]


def resolve_source(source: Source) -> str:
    """Return a data set's name, or the absolute path: the same from any working directory."""
    if isinstance(source, str) and source in builtin.NAMES:
        return source
    return str(Path(source).expanduser().resolve())


def is_image_directory(source: Source) -> bool:
    """Return whether `source` is a directory, and holds neither IDX nor Parquet files."""
    path = Path(resolve_source(source))
    return path.is_absolute() and path.is_dir() and not (idx.find_files(path) or _is_parquet(path))


def read_splits(
    source: Source, options: ReadOptions, schema: Schema | None, labeled: bool
) -> Splits:
    """Return the samples of `source`. Image files are listed, and not yet decoded."""
    splits = _read_source(source, options, schema, labeled)
    if schema is not None or "train" not in splits:
        return splits
    if options.image_size and splits["train"].files is None:
        raise InputError(
            ParameterRef("image_size"), f" is for a directory of images; got {source}."
        )
    if splits["train"].row_numbers is None:
        for name in ("target", "ignore", "keep", "categorical", "groups"):
            if getattr(options, name):
                raise InputError(ParameterRef(name), f" is for a table file; got {source}.")
    return splits | {"train": arrays.allow_missing_values(splits["train"])}


def _read_source(
    source: Source, options: ReadOptions, schema: Schema | None, labeled: bool
) -> Splits:
    if isinstance(source, str) and source in builtin.NAMES:
        if Path(source).exists():
            log.warning("Using the data set named %s. For the path, write ./%s.", source, source)
        if source in builtin.EMBEDDED:
            return {"train": builtin.EMBEDDED[source]()}
        return idx.read_directory(builtin.fetch_dataset(source))
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(
            f"There is no file or directory {str(source)!r}, and it is not one of the named data "
            f"sets: {', '.join(builtin.NAMES)}."
        )
    if path.is_dir() and not _is_parquet(path):
        return idx.read_directory(path) or image_directory.list_images(
            path, labeled, options.format_version
        )
    if path.suffix.lower() in arrays.SUFFIXES:
        return arrays.read_numpy(path, labeled)
    if path.suffix.lower() in images.SUFFIXES:
        return {"train": image_directory.list_one_image(path)}
    if not (path.is_dir() or tables.is_table_file(path)):
        raise InputError(
            f"{path} is not a kind of file that qloom reads. Use a table (.csv, .tsv, .txt, .xlsx, "
            ".parquet, .jsonl, .arff), an .npz, or a directory of images or IDX files. Unpack an "
            "archive first."
        )
    return {"train": tables.read_table(path, options, schema, labeled)}


def _is_parquet(directory: Path) -> bool:
    """Return whether every file under `directory` is Parquet, hidden files and markers aside."""
    names = (name for *_, names in os.walk(directory) for name in names if name[0] not in "._")
    suffixes = (Path(name).suffix.lower() in (".parquet", ".pq") for name in names)
    return next(suffixes, False) and all(suffixes)
