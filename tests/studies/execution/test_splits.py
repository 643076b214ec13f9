import numpy as np

from qloom import data
from qloom.studies.execution.splits import Split


def list_rows(samples):
    return sorted(map(tuple, samples.X.to_numpy().tolist()))


def test_split_draws_validation_set_from_per_class_samples(iris):
    drawn = Split("", per_class=10, draw=1).apply(iris).train
    train, validation, test = Split("", per_class=10, draw=1, validation=0.2).apply(iris)
    assert (len(train), len(validation)) == (24, 6)
    assert sorted(list_rows(train) + list_rows(validation)) == list_rows(drawn)
    assert list_rows(drawn) != list_rows(Split("", per_class=10, draw=2).apply(iris).train)
    assert test is iris.test


def test_split_keeps_identical_samples_out_of_validation_set():
    rng = np.random.default_rng(0)
    dataset = data.from_arrays(rng.random((50, 2)).repeat(3, axis=0), np.arange(50).repeat(3) % 2)
    parts = Split("", draw=0, validation=0.25).apply(dataset)
    distinct = [set(part.X[:, 0]) for part in parts]
    assert all(distinct)
    assert sum(map(len, distinct)) == 50


def test_split_relabels_training_and_test_samples_alike(iris):
    train, _, test = Split("", classes=2, relabel=(1, 0)).apply(iris)
    for samples in (train, test):
        is_setosa = samples.X["petal length (cm)"] < 2.5
        assert samples.y.tolist() == is_setosa.astype(int).tolist()
