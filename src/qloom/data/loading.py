"""From a name or a path to samples: a data set to train on, or later data for a trained model."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from qloom._utils.typing import Array
from qloom.data.labels import (
    check_classes,
    decode_labels,
    flatten_labels,
    select_labels,
    take_per_class,
)
from qloom.data.options import ReadOptions
from qloom.data.readers import arrays, builtin, images
from qloom.data.readers.dispatch import Source, read_splits, resolve_source
from qloom.data.samples import Dataset, Samples, drop_overlap, is_dataframe
from qloom.data.schema import ArraySchema, Schema, TableSchema
from qloom.data.splitting import split_train_test
from qloom.errors import InputError, MessagePart, ParameterRef
lazy from qloom.data import tables

log = logging.getLogger(__name__)


def load(
    source: Source,
    *,
    test: Source | None = None,
    classes: int | None = None,
    labels: Sequence[object] | None = None,
    per_class: int | None = None,
    seed: int = 0,
    draw: int | None = None,
    **read_options: Any,
) -> Dataset:
    """Read a training set, and a test set that shares no row and no group with it.

    Args:
        source: One of `NAMES`, or the path of a table, an .npz, or a directory of images or IDX
            files.
        test: The test set. Defaults to the source's own, or else to a fifth of each class.
        classes: The number of labels to keep, the first in sorted order.
        labels: The labels to keep.
        per_class: The number of training rows to keep of each class, by default the first.
        seed: The seed of the split, if one is made.
        draw: The seed with which to draw the `per_class` rows. The test set stays the same.
        **read_options: The fields of `ReadOptions`, such as `target`.

    Returns:
        The two sets and their schema.

    Example:
        >>> load("iris", labels=["setosa", "virginica"], per_class=10).X_train.shape
        (20, 4)
    """
    options, location = ReadOptions(**read_options), resolve_source(source)
    is_format_1 = options.format_version == 1
    if test is not None and resolve_source(test) == location:
        raise InputError(ParameterRef("test"), " is the training data. Omit it to hold out rows.")
    splits = read_splits(source, options, None, labeled=True)
    if "train" not in splits:
        raise InputError(f"{source} has a test set and no training set.")
    train, test_set = _decode_labels(splits.pop("train"), source), splits.get("test")
    selected = select_labels(_get_labels(train), classes, labels).tolist()
    all_classes, train = np.unique(_get_labels(train)).tolist(), keep_classes(train, selected)
    _check_classes(train, source)
    if options.image_shape:
        train = arrays.reshape_to_images(train, options.image_shape, source)

    schema: Schema | None = None
    has_predefined_test_set = test is not None or test_set is not None
    if not has_predefined_test_set:
        if train.files is not None and not is_format_1:
            # Identical images can be kept together only once they are decoded.
            train, schema = images.read_training_images(train, options)
        train, test_set = _split_samples(train, seed, source, is_grouped=not is_format_1)
    candidates = train
    if per_class is not None:
        train = train.take(take_per_class(_get_labels(train), per_class, draw))
    if train.files is not None and schema is None:
        train, schema = images.read_training_images(train, options)
        candidates = train
    schema = schema or _fit_schema(candidates)

    overlap_count = 0
    if test is not None:
        test_set = _read_test_split(test, options, schema, labeled=True)
    assert test_set is not None
    if has_predefined_test_set:
        test_set = _decode_labels(test_set, f"The test set of {test or source}", all_classes)
        test_set = keep_classes(test_set, selected) if classes or labels else test_set
        if not len(test_set):
            raise InputError(f"{test or source} has no test rows of the selected classes.")
    if has_predefined_test_set or (is_format_1 and test_set.files is not None):
        test_set = _convert_to_schema(test_set, schema, test or source, options)
    # A published test set stays whole, so that results compare with published ones.
    if has_predefined_test_set and not is_format_1 and (test or location not in builtin.DOWNLOADS):
        test_set, overlap_count = drop_overlap(test_set, candidates.compute_fingerprints())

    arguments = asdict(options) | {
        "source": location,
        "test": None if test is None else resolve_source(test),
        "classes": classes,
        "labels": None if labels is None else selected,
        "per_class": per_class,
        "seed": seed,
        "draw": draw,
    }
    name = Path(location).name
    return Dataset(name, train, test_set, schema, arguments, has_predefined_test_set, overlap_count)


def from_arrays(X: Any, y: Any, groups: Any = None, seed: int = 0, **read_options: Any) -> Dataset:
    """Split samples that are in memory, as `load` splits those of a file.

    Args:
        X: An array of rows or images, or a pandas, Polars or Arrow table.
        y: The labels, shape (n_samples,), or one-hot rows.
        groups: A value per row. Rows with equal values stay on one side of every split.
        seed: The seed of the split.
        **read_options: For a table, `categorical`, `ignore`, `keep` and `decimal`.

    Returns:
        A data set without `arguments`.
    """
    X = X if is_dataframe(X) else np.asarray(X)
    y = flatten_labels(np.asarray(y), len(X), "X")
    if is_dataframe(X):
        samples = tables.read_frame(X, ReadOptions(**read_options), y)
    else:
        samples = arrays.make_samples(X, y, "X")
    if groups is not None:
        if np.shape(groups) != (len(X),):
            raise InputError(f"groups must have shape ({len(X)},); got {np.shape(groups)}.")
        identifiers = pd.DataFrame({"groups": np.asarray(groups)}).astype("str")
        samples = replace(samples, identifiers=identifiers, group_columns=("groups",))
    _check_classes(samples, "y")
    train, test = _split_samples(samples, seed, "X", is_grouped=True)
    return Dataset("data", train, test, _fit_schema(train), {})


def load_test_set(arguments: dict[str, Any], schema: Schema) -> Samples:
    """Read the test set of a stored run again, from its `Dataset.arguments` and its schema."""
    if "format_version" not in arguments:
        arguments = arguments | {"format_version": 1, "allow_shift": True}
        if isinstance(schema, TableSchema) and arguments["source"] not in builtin.NAMES:
            arguments["categorical"] = [*arguments["categorical"], *schema.list_columns("category")]
            arguments["keep"] = list(schema.columns)
    return load(**arguments).test


def read(
    source: Source, like: Schema, *, classes: Sequence[object] | None = None, **read_options: Any
) -> Samples:
    """Read later data, converted to the schema of a training set.

    Args:
        source: A name or a path. Of a source that is split, the test set is read.
        like: The training set's `Dataset.schema`, or a model's `schema_`.
        classes: The training set's classes, to read labels. Without them the data needs none.
        **read_options: The fields of `ReadOptions`.

    Returns:
        The samples, in the order of the source.
    """
    options = ReadOptions(**read_options)
    samples = _read_test_split(source, options, like, labeled=classes is not None)
    samples = (
        replace(samples, y=None) if classes is None else _decode_labels(samples, source, classes)
    )
    return _convert_to_schema(samples, like, source, options)


def keep_classes(samples: Samples, classes: Sequence[Any]) -> Samples:
    """Return the samples whose label is one of `classes`."""
    y = _get_labels(samples)
    # An unseen label can make a test set's labels strings where the classes are integers.
    selected = np.array(classes, str) if y.dtype.kind == "U" else np.array(classes)
    return samples.take(np.flatnonzero(np.isin(y, selected)))


def _split_samples(
    samples: Samples, seed: int, source: object, is_grouped: bool
) -> tuple[Samples, Samples]:
    train, test = split_train_test(
        _get_labels(samples), seed, samples.groups if is_grouped else None
    )
    if not len(test):
        names = list(samples.group_columns)
        advice: list[MessagePart] = [", or set ", ParameterRef("keep", names)] if names else []
        raise InputError(
            f"{source} leaves no rows to test on: a class needs two ",
            f"values of {names[0]!r}" if names else "distinct rows",
            ". Add rows, or set ",
            ParameterRef("test"),
            *advice,
            ".",
        )
    return samples.take(train), samples.take(test)


def _fit_schema(train: Samples) -> Schema:
    if train.is_table:
        return tables.fit_statistics(train)
    return replace(arrays.fit_schema(train.X), table=train.schema)


def _read_test_split(
    source: Source, options: ReadOptions, schema: Schema | None, labeled: bool
) -> Samples:
    splits = read_splits(source, options, schema, labeled)
    if len(splits) > 1:
        log.info("Using the test set of %s.", source)
    return splits["test" if "test" in splits else "train"]


def _get_labels(samples: Samples) -> Array:
    assert samples.y is not None
    return samples.y


def _decode_labels(
    samples: Samples, source: object, classes: Sequence[object] | None = None
) -> Samples:
    if samples.y is None:
        raise InputError(
            f"{source} has no labels. Images need a subdirectory for each class, an .npz an array "
            "y, and IDX images their label file."
        )
    if classes is None and samples.y.dtype.kind == "f":
        check_classes(samples.y, f"y in {source}", "To use them as classes, save them as strings.")
    return replace(samples, y=decode_labels(samples.y, classes))


def _check_classes(samples: Samples, source: Source) -> None:
    advice: list[MessagePart] = []
    if (schema := samples.schema) and schema.target:
        source = f"Column {schema.target!r} of {source}"
        if not schema.verbatim_labels:
            categorical = ParameterRef("categorical", [schema.target])
            advice = [
                "Select the labels with ",
                ParameterRef("target"),
                ", or set ",
                categorical,
                ".",
            ]
    check_classes(_get_labels(samples), str(source), *advice)


def _convert_to_schema(
    samples: Samples, schema: Schema, source: Source, options: ReadOptions
) -> Samples:
    """Convert `samples` to `schema`, and check them against the training distribution."""
    if samples.files is not None:
        if not isinstance(schema, ArraySchema):
            raise InputError(f"{source} holds images, and the model takes a table.")
        return replace(samples, X=images.read_images(samples.X, schema))
    if isinstance(schema, ArraySchema):
        return replace(
            samples, X=arrays.convert_to_schema(samples.X, schema, source, options.allow_shift)
        )
    if not samples.is_table:
        samples = replace(
            samples, X=arrays.convert_to_frame(samples.X, list(schema.features), source)
        )
    if not options.allow_shift:
        tables.check_distribution(tables.encode_frame(samples.X, schema), schema, source)
    return samples
