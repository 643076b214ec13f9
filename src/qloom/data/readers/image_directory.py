"""The images in a directory, and the class of each."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from qloom._utils.messages import format_list
from qloom.data import limits
from qloom.data.normalization import split_words
from qloom.data.readers.images import SUFFIXES
from qloom.data.samples import Samples, Splits
from qloom.errors import InputError, ParameterRef

log = logging.getLogger(__name__)

# The words in the name of a directory that holds a split. Test splits are in order of preference.
_TRAIN_NAME = re.compile(r"\btrain(ing)?(set|data)?\b")
_TEST_NAMES = [
    re.compile(rf"\b({words})(set|data)?\b")
    for words in ("test|testing|holdout|heldout", "val|valid|validation|eval|evaluation|dev")
]
_FOLD_NAME = re.compile(r"(?i)(fold|split)[-_ ]?\d+|test(ing)?|val(id(ation)?)?|eval")
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def list_images(directory: Path, labeled: bool, format_version: int) -> Splits:
    """Return the images of a directory, not yet decoded: each split's `X` holds their paths."""
    directory = _skip_archive_root(directory)
    children = _list_subdirectories(directory)
    trains, *tests = (
        [path for path in children if pattern.search(" ".join(split_words(path.name)))]
        for pattern in (_TRAIN_NAME, *_TEST_NAMES)
    )
    test_paths = [path for paths in tests for path in paths if path not in trains]
    others = [path for path in children if path not in trains + test_paths]
    classes = _list_class_names(trains[0]) if trains else set()
    # Whatever its name, a directory with the classes of the training split is a split.
    test_paths += [path for path in others if len(classes & _list_class_names(path)) > 1]
    # Beside "car" and "bus", a directory named "train" is a class.
    if not (trains and ((classes and test_paths) or not others)):
        if labeled and len(children) > 1 and all(_FOLD_NAME.fullmatch(p.name) for p in children):
            raise InputError(
                f"{directory} has splits, {format_list([p.name for p in children])}, and none is "
                "for training. Name the directory that has a subdirectory for each class."
            )
        if labeled and format_version > 1 and len(children) <= 3:
            _check_not_splits(directory, children)
        return {"train": _list_split(directory, labeled)}
    if len(trains) > 1:
        names = format_list([path.name for path in trains])
        raise InputError(f"{directory} has several training splits, {names}. Name one of them.")
    if labeled:
        test_paths = [
            path
            for path in test_paths
            if len(labels := _list_class_names(path)) > 1 or labels & classes
        ]
    paths = dict(zip(("train", "test"), trains + test_paths, strict=False))
    if unused := [path.name for path in children if path not in paths.values()]:
        log.info("Not used in %s: %s.", directory, format_list(unused))
    return {split: _list_split(_skip_archive_root(path), labeled) for split, path in paths.items()}


def _check_not_splits(directory: Path, children: list[Path]) -> None:
    """Raise InputError if `children` have the same subdirectories, as splits of any name do."""
    shared = set.intersection(*map(_list_class_names, children)) if len(children) > 1 else set()
    if len(shared) > 1 and not any(map(_TRAIN_NAME.search, shared)):
        raise InputError(
            f"{directory} has {format_list([path.name for path in children])}, each with "
            f"{format_list(sorted(shared), 5)}, so either level may be the classes. If the upper "
            "level is splits, name the training one and set ",
            ParameterRef("test"),
            ". Otherwise move the images up into it.",
        )


def _list_subdirectories(directory: Path) -> list[Path]:
    names = _filter_visible(entry.name for entry in os.scandir(directory) if entry.is_dir())
    return [directory / name for name in sorted(names)]


def _list_class_names(split: Path) -> set[str]:
    return {path.name.casefold() for path in _list_subdirectories(_skip_archive_root(split))}


def _skip_archive_root(directory: Path) -> Path:
    """Descend into a lone subdirectory of the same name, which unpacking an archive creates."""
    children = _list_subdirectories(directory)
    return children[0] if [path.name for path in children] == [directory.name] else directory


def list_one_image(path: Path) -> Samples:
    return Samples(np.array([path], object), files=np.array([_decode_name(path.name)]))


def _list_split(directory: Path, labeled: bool) -> Samples:
    files = _list_files(directory)
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not images:
        raise InputError(
            f"{directory} has no images ({', '.join(SUFFIXES)}) and no IDX files. For a table, "
            "name the file itself."
        )
    if class_images := labeled and [path for path in images if len(path.parts) > 1]:
        images = class_images
    if skipped := sorted(set(files) - set(images)):
        reason = "are not images in a class's subdirectory" if class_images else "are not images"
        log.warning("Skipped files in %s that %s: %s.", directory, reason, format_list(skipped, 5))
    return Samples(
        np.array([directory / path for path in images], object),
        np.array([_decode_name(path.parts[0]) for path in images]) if class_images else None,
        files=np.array([_decode_name(path.as_posix()) for path in images]),
    )


def _list_files(directory: Path) -> list[Path]:
    """Return every visible file under `directory`, relative to it, in order of name."""

    def raise_error(error: OSError) -> None:
        raise error

    files: list[Path] = []
    for parent, subdirectories, names in os.walk(directory, onerror=raise_error, followlinks=True):
        current = Path(parent)
        # A symbolic link to an ancestor would recurse forever.
        ancestors = {path.resolve() for path in (current, *current.parents)}
        subdirectories[:] = [
            n for n in _filter_visible(subdirectories) if (current / n).resolve() not in ancestors
        ]
        relative = current.relative_to(directory)
        files += [relative / name for name in _filter_visible(names)]
        limits.ROWS.check(len(files), directory)
    return sorted(files, key=lambda path: path.parts)


def _decode_name(name: str) -> str:
    """Return a file name, which may hold any bytes, as text that can be drawn and saved."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _filter_visible(names: Iterable[str]) -> list[str]:
    return [name for name in names if name[0] != "." and name.casefold() not in _SYSTEM_FILES]
