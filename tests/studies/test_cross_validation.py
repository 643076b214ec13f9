from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.model_selection import PredefinedSplit
from sklearn.model_selection import cross_validate as sklearn_cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from qloom import InputError, data
from qloom.studies import Runner, cross_validate
from qloom.studies.protocol import Protocol


def make_grouped_noise(n_groups, group_size=6):
    """Return samples that identify their group, with one random label for each group."""
    rng, groups = np.random.default_rng(0), np.arange(n_groups).repeat(group_size)
    X = rng.normal(size=(n_groups, 4))[groups] + rng.normal(0, 0.01, (len(groups), 4))
    return X, rng.permutation(np.arange(n_groups) % 2)[groups], groups


def test_cross_validate_equals_scikit_learn_on_same_folds(iris):
    summary = cross_validate(iris, GaussianNB()).summary
    protocol = Protocol.build(iris, 1, 0, 5, None)
    samples, folds = protocol.dataset.train, protocol.splits[0][1].assign_folds(protocol.dataset)
    scoring = {"accuracy": "accuracy", "macro_f1": "f1_macro", "roc_auc": "roc_auc_ovr"}
    expected = sklearn_cross_validate(
        GaussianNB(), samples.X, samples.y, cv=PredefinedSplit(folds), scoring=scoring
    )
    for key in scoring:
        assert [fold[key] for fold in summary["folds"]] == pytest.approx(expected[f"test_{key}"])
        assert summary[key] == pytest.approx(expected[f"test_{key}"].mean())
    assert summary["n_test"] == sum(fold["n_test"] for fold in summary["folds"]) == 150


def test_cross_validate_scores_chance_if_only_groups_explain_labels(tmp_path):
    X, y, groups = make_grouped_noise(100)
    assert cross_validate((X, y), KNeighborsClassifier(1)).summary["accuracy"] > 0.99
    pd.DataFrame(X, columns=list("abcd")).assign(site=groups, label=y).to_csv(
        tmp_path / "rows.csv", index=False
    )
    for source, group_option in (((X, y), groups), (tmp_path / "rows.csv", "site")):
        summary = cross_validate(source, KNeighborsClassifier(1), groups=group_option).summary
        assert summary["interval"][0] < 0.5 < summary["interval"][1]
        assert summary["accuracy"] < 0.62


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(10, 30), st.integers(1, 4), st.integers(2, 5), st.integers(0, 99))
def test_folds_partition_samples_by_group(n_groups, group_size, n_folds, seed):
    X, y, groups = make_grouped_noise(n_groups, group_size)
    dataset = data.from_arrays(np.column_stack([groups, X]), y, groups=groups)
    protocol, tested = Protocol.build(dataset, 1, seed, n_folds, None), []
    for _, split in protocol.splits:
        train, _, test = split.apply(protocol.dataset)
        assert not set(train.X[:, 0]) & set(test.X[:, 0])
        assert set(test.y) == {0, 1}
        tested += test.X[:, 0].tolist()
    assert sorted(tested) == groups.tolist()


def test_cross_validate_leaves_separate_test_set_unused(tmp_path):
    X, y = load_iris(return_X_y=True)
    np.savez(tmp_path / "iris.npz", x_train=X[::2], y_train=y[::2], x_test=X[1::2], y_test=y[1::2])
    assert cross_validate(tmp_path / "iris.npz", GaussianNB()).summary["n_test"] == 75


def test_trial_key_depends_on_groups():
    X, y, groups = make_grouped_noise(20)
    dataset = data.from_arrays(X, y, groups=groups)
    ungrouped = replace(dataset, train=replace(dataset.train, identifiers=None, group_columns=()))
    checksums = [Protocol.build(d, 1, 0, 5, None).splits[0][1].data for d in (dataset, ungrouped)]
    assert checksums[0] != checksums[1]


def test_cross_validate_handles_class_absent_from_test_folds():
    X, y = load_iris(return_X_y=True)
    summary = cross_validate((X[:103], y[:103]), KNeighborsClassifier(1)).summary
    assert [fold["recall"]["2"] is None for fold in summary["folds"]].count(True) == 2
    assert None not in [summary["recall"]["2"], *(fold["roc_auc"] for fold in summary["folds"])]


def test_cross_validate_trains_circuit_file_and_resumes(iris, tmp_path, circuit_file, read_records):
    options = {"circuit": circuit_file, "epochs": 2, "folds": 2, "runner": Runner(tmp_path / "out")}
    first, second = (cross_validate(iris, **options) for _ in range(2))
    assert first.summary == second.summary
    assert (first.summary["circuit_parameters"], len(read_records(tmp_path / "out"))) == (2, 2)
    assert (tmp_path / "out/plots/folds.pdf").exists()


@pytest.mark.parametrize(
    ("n_samples", "options", "message"),
    [
        (150, {"groups": np.arange(150) % 4}, "folds=5 needs at least that many groups"),
        (101, {}, "Class '2' has too few samples"),
        (150, {"groups": np.arange(150).clip(max=100)}, "Class '2' has too few groups"),
        (150, {"per_class": 41}, "fewer than per_class=41"),
        (150, {"folds": 1}, "folds must be"),
    ],
)
def test_cross_validate_rejects_impossible_folds(tmp_path, n_samples, options, message):
    X, y = load_iris(return_X_y=True)
    X = X + np.random.default_rng(0).normal(0, 0.01, X.shape)
    with pytest.raises(InputError, match=message):
        cross_validate((X[:n_samples], y[:n_samples]), runner=Runner(tmp_path / "out"), **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("noise", [None, "0.001,0.01,0.01"])
def test_cross_validate_applies_shots_to_testing_of_exact_gradient_model(noise):
    options = {"n_qubits": 4, "encoder": "none", "epochs": 10, "folds": 3, "noise": noise}
    (exact,), (sampled,) = (cross_validate("iris", shots=n, **options).rows for n in (None, 1))
    assert sampled["accuracy"] == exact["accuracy"]
    assert sampled["noisy_accuracy"] < exact.get("noisy_accuracy", exact["accuracy"]) - 0.1
