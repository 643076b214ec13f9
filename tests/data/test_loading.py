"""Selection of classes and rows, and test sets that share nothing with training."""

import json

import numpy as np
import pandas as pd
import pytest

from qloom import InputError, data
from qloom.data import limits


@pytest.fixture
def numbered_path(tmp_path):
    """Sixty rows that hold their own number, in the classes 1, 2 and 10."""
    rows = (f"{row},{(10, 2, 1)[row % 3]}" for row in range(60))
    (path := tmp_path / "rows.csv").write_text("\n".join(["size,label", *rows]))
    return path


def test_load_split_depends_on_seed_only(numbered_path):
    first, repeated, other = (
        data.load(numbered_path, seed=seed).test.compute_checksum() for seed in (1, 1, 2)
    )
    assert first == repeated != other


def test_load_selects_classes_and_labels(numbered_path):
    assert set(data.load(numbered_path, classes=2).y_test) == {1, 2}
    assert set(data.load(numbered_path, labels=["10", "1"]).y_train) == {1, 10}


def test_load_per_class_takes_first_or_drawn_rows(numbered_path):
    full, first = data.load(numbered_path), data.load(numbered_path, per_class=4)
    expected = full.X_train.groupby(full.y_train).head(4)
    assert first.X_train["size"].tolist() == expected["size"].tolist()
    a, b, c = (data.load(numbered_path, per_class=4, draw=draw) for draw in (0, 0, 1))
    assert a.train.compute_checksum() == b.train.compute_checksum() != c.train.compute_checksum()
    assert np.unique(c.y_train, return_counts=True)[1].tolist() == [4, 4, 4]
    assert set(c.X_train["size"]) <= set(full.X_train["size"])
    assert c.test.compute_checksum() == full.test.compute_checksum()


def test_load_matches_test_file_by_name(numbered_path, tmp_path):
    (test := tmp_path / "test.csv").write_text("label,size\n2.0,100\n10,101\n")
    dataset = data.load(numbered_path, test=test)
    assert len(dataset.train) == 60
    assert (dataset.X_test["size"].tolist(), dataset.y_test.tolist()) == ([100, 101], [2, 10])
    with pytest.raises(InputError, match="test is the training data"):
        data.load(numbered_path, test=numbered_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 4}, r"in \[2, 3\]"),
        ({"classes": 2, "labels": [1, 2]}, "not both"),
        ({"labels": [1, 3]}, "no label '3'; it has '1', '2', '10'"),
        ({"labels": [1]}, "only the class '1'"),
        ({"per_class": 17}, "has 16 training rows"),
        ({"per_class": 0}, ">= 1"),
        ({"target": "size"}, "not classes.*target"),
        ({"target": "lable"}, "no column 'lable'; it has 'size', 'label'"),
        ({"image_size": 8}, "directory of images"),
    ],
)
def test_load_refusal_names_cause(numbered_path, options, message):
    with pytest.raises(InputError, match=message):
        data.load(numbered_path, **options)


def test_load_refuses_too_many_classes(numbered_path, monkeypatch):
    monkeypatch.setattr(limits, "CLASSES", limits.Limit("classes", 2))
    with pytest.raises(InputError, match="3 classes"):
        data.load(numbered_path)


def make_noise(n_units, repeats=1, jitter=0.0, seed=0):
    """Return `repeats` rows for each unit, whose features are noise and whose label is random."""
    rng = np.random.default_rng(seed)
    X = np.repeat(rng.normal(size=(n_units, 6)), repeats, axis=0)
    table = pd.DataFrame(X + jitter * rng.normal(size=X.shape), columns=list("abcdef"))
    return table.assign(label=np.repeat(rng.integers(2, size=n_units), repeats))


def score_nearest_neighbor(dataset):
    """Return the accuracy of a model that memorizes, and so exploits any leak."""
    train, test = dataset.X_train.to_numpy(float), dataset.X_test.to_numpy(float)
    nearest = np.square(test[:, None] - train).sum(axis=2).argmin(axis=1)
    return np.mean(dataset.y_train[nearest] == dataset.y_test)


def test_load_scores_chance_on_duplicated_rows(save_file):
    path = save_file(make_noise(300, repeats=3))
    assert score_nearest_neighbor(data.load(path, format_version=1)) > 0.95
    dataset = data.load(path)
    assert score_nearest_neighbor(dataset) < 0.7
    assert len(dataset.test) == pytest.approx(180, abs=3)
    assert np.bincount(dataset.train.groups).tolist() == [3] * (len(dataset.train) // 3)


@pytest.mark.parametrize(
    ("name", "pattern", "options"),
    [
        ("patient_id", "P{:03}", {}),
        ("patient_id", "{}", {}),
        ("patient_id", "{}", {"ignore": ["patient_id"]}),
        ("Subject", "{}", {}),
        ("tag", "MX-{:04}", {}),
        ("herd", "{}", {"groups": "herd"}),
    ],
)
def test_load_scores_chance_on_grouped_rows(save_file, name, pattern, options):
    table = make_noise(300, repeats=4, jitter=0.01)
    table.insert(0, name, [pattern.format(row // 4) for row in range(len(table))])
    dataset = data.load(save_file(table), **options)
    assert list(dataset.X_train) == list("abcdef")
    assert set(dataset.train.identifiers[name]).isdisjoint(dataset.test.identifiers[name])
    assert score_nearest_neighbor(dataset) < 0.7


def test_load_splits_coinciding_rows_of_few_categories(save_file):
    colors = ["red", "green", "blue"] * 30
    dataset = data.load(save_file(pd.DataFrame({"color": colors, "label": [c[0] for c in colors]})))
    assert (len(dataset.test), dataset.train.groups) == (18, None)


def test_load_drops_test_rows_that_training_has(save_file):
    table = make_noise(60)
    path = save_file(table[:40])
    dataset = data.load(path, test=save_file(table[30:].iloc[:, ::-1], "test.csv"))
    assert (dataset.n_overlap, dataset.test.row_numbers.tolist()) == (10, list(range(12, 32)))
    with pytest.raises(InputError, match="Every test row is also a training row"):
        data.load(path, test=save_file(table[:20], "test.csv"))


def test_load_drops_test_rows_of_training_groups(save_file):
    table = make_noise(30, repeats=2, jitter=1).assign(patient_id=np.arange(60) // 2)
    dataset = data.load(save_file(table[:41]), test=save_file(table[41:], "test.csv"))
    assert (dataset.n_overlap, len(dataset.test)) == (1, 18)


def test_drop_overlap_leaves_test_rows_of_training_file(save_file):
    dataset = data.load(path := save_file(make_noise(50).assign(color=["red", "blue"] * 25)))
    samples = data.read(path, dataset.schema, classes=[0, 1])
    unseen, count = data.drop_overlap(samples, dataset.train.compute_fingerprints())
    assert (count, unseen.compute_checksum()) == (40, dataset.test.compute_checksum())


def test_load_test_set_repeats_format_1_split(save_file):
    table = make_noise(20, repeats=3).round(3).assign(id=range(60))
    table = table.assign(label=table.label.map({0: "Cat", 1: "cat"}))
    arguments = {"source": str(save_file(table)), "categorical": [], "seed": 3}
    test = data.load_test_set(arguments, data.TableSchema({}))
    _, expected = data.split_train_test(table.label.to_numpy(str), 3)
    assert test.X.id.tolist() == expected.tolist()
    assert set(test.y) == {"Cat", "cat"}


def test_load_test_set_repeats_current_split(save_file):
    dataset = data.load(save_file(make_noise(20, repeats=3)), seed=3)
    arguments = json.loads(json.dumps(dataset.arguments))
    test = data.load_test_set(arguments, dataset.schema)
    assert test.compute_checksum() == dataset.test.compute_checksum()


def test_schema_to_dict_holds_no_sample_values(save_file):
    dataset = data.load(save_file(make_noise(30).assign(city=["Bern", "Chur"] * 15)))
    stored = json.dumps(data.schema_to_dict(dataset.schema))
    assert dataset.schema.columns["city"].categories == ["Bern", "Chur"]
    assert "Bern" not in stored
    assert "bounds" not in stored


@pytest.mark.parametrize("as_array", [False, True])
def test_from_arrays_keeps_groups_on_one_side(as_array):
    table = make_noise(30, repeats=4, jitter=0.01)
    X = table.drop(columns="label")
    dataset = data.from_arrays(X.to_numpy() if as_array else X, table.label, np.arange(120) // 4)
    full = dataset.train.concatenate(dataset.test)
    assert np.bincount(full.groups).tolist() == [4] * 30
    assert set(full.groups[: len(dataset.train)]).isdisjoint(full.groups[len(dataset.train) :])
