"""Evaluating and predicting with a finished run."""

import csv
import io
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, recall_score, roc_auc_score

import qloom
from qloom import InputError, data, runs

ROWS = np.arange(90)
TABLE = pd.DataFrame(
    {
        "id": ROWS,
        "size": ROWS // 30 + np.random.default_rng(0).normal(0, 0.2, 90).round(6),
        "code": np.array(["007", "010"])[ROWS % 2],
        "label": np.array(["=a", "b", "c"])[ROWS // 30],
    }
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with chdir(directory := tmp_path_factory.mktemp("run")):
        TABLE.to_csv("table.csv", index=False)
        runs.train(data.load("table.csv", classes=2), "run", encoder="pca", epochs=20)
    return runs.Run(directory / "run")


def test_evaluate_repeats_the_score_from_another_directory(run):
    evaluated = run.evaluate()
    assert (evaluated["n_test"], evaluated["confusion"]) == (12, run.metrics["confusion"])
    test = run.load_test_set()
    assert evaluated["accuracy"] == qloom.load(run.directory.path).score(test.X, test.y)


def test_evaluate_rejects_a_changed_source_and_accepts_a_resaved_one(run):
    source = run.directory.path.with_name("table.csv")
    source.unlink()
    with pytest.raises(InputError, match="Cannot read the run's test set"):
        run.evaluate()
    TABLE.assign(size=TABLE["size"] + 1).to_csv(source, index=False)
    with pytest.raises(InputError, match="has changed"):
        run.evaluate()
    TABLE.to_csv(source, index=False, sep=";", decimal=",")
    assert run.evaluate()["accuracy"] == run.metrics["accuracy"]


def test_evaluate_excludes_training_samples(run, tmp_path):
    TABLE.iloc[::-1].to_parquet(path := tmp_path / "reversed.parquet")
    metrics = run.evaluate(path)
    assert (metrics["n_test"], metrics["n_overlap"]) == (12, 48)
    assert metrics["confusion"] == run.metrics["confusion"]


def test_evaluate_excludes_training_samples_of_a_format_1_run(tmp_path):
    iris = data.load("iris")
    iris.X_train.assign(species=iris.y_train).to_csv(path := tmp_path / "train.csv", index=False)
    with pytest.raises(InputError, match="train"):
        runs.Run(Path(__file__).parents[1] / "stored/format-1/run").evaluate(path)


def test_train_excludes_training_samples_from_a_given_test_set(tmp_path):
    TABLE[::2].to_csv(tmp_path / "train.csv", index=False)
    TABLE.to_csv(tmp_path / "all.csv", index=False)
    dataset = data.load(tmp_path / "train.csv", test=tmp_path / "all.csv")
    run = runs.train(dataset, tmp_path / "run", encoder="pca", epochs=1)
    for metrics in (run.metrics, run.evaluate()):
        assert (metrics["n_test"], metrics["n_overlap"]) == (45, 45)


def test_metrics_hold_no_absolute_path_and_no_category_value(run):
    text = run.directory.metrics.read_text()
    assert run.metrics["data"]["arguments"]["source"] == "../table.csv"
    assert str(run.directory.path.parent) not in text
    assert '"007"' not in text


def test_evaluate_finds_the_data_after_the_run_moves(run):
    moved = shutil.copytree(run.directory.path, run.directory.path.parent / "archive/2/run")
    assert runs.Run(moved).evaluate()["confusion"] == run.metrics["confusion"]


def test_metrics_match_scikit_learn(run):
    test = run.load_test_set()
    metrics = run.evaluate(how=runs.Measurement(shots=2))
    probabilities = run.model.predict_proba(test.X, shots=2, seed=0)
    predicted = run.model.classes_[probabilities.argmax(axis=1)]
    assert metrics["macro_f1"] == pytest.approx(f1_score(test.y, predicted, average="macro"))
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(test.y, probabilities[:, 1]))
    assert [*metrics["recall"].values()] == [*recall_score(test.y, predicted, average=None)]


def test_predict_identifies_each_row(run, tmp_path):
    lines = TABLE[:3].to_csv(index=False).splitlines()
    (path := tmp_path / "new.csv").write_text("\n".join([*lines[:2], ",,,", *lines[2:]]))
    table = run.predict(path).dropna(subset="id").query("id != ''")
    assert (table.row.tolist(), table.id.tolist()) == ([2, 4, 5], ["0", "1", "2"])


def test_train_clones_a_circuit_classifier(tmp_path):
    model = qloom.CircuitClassifier(qloom.circuits.ring_tree(4, 3), epochs=1)
    run = runs.train(data.load("iris"), tmp_path, model=model, seed=3)
    assert (run.model.circuit_, run.model.random_state) == (model.circuit, 3)
    assert model.random_state is None


def test_correct_readout_restores_the_noise_that_the_model_trained_with(tmp_path):
    iris, noise = data.load("iris"), "0,0,0.05"
    run = runs.train(iris, tmp_path, n_qubits=4, encoder="none", epochs=1, noise=noise)
    corrected = run.predict("iris", runs.Measurement(noise="0,0,0.2", correct_readout=True))
    expected = run.predict("iris", runs.Measurement(noise=noise))
    np.testing.assert_allclose(corrected.filter(like="p_"), expected.filter(like="p_"), atol=1e-6)


def test_evaluate_keeps_the_selected_classes(run, tmp_path):
    TABLE.to_parquet(path := tmp_path / "all.parquet")
    assert run.evaluate(path)["labels"] == ["=a", "b"]
    TABLE.assign(label="z", size=TABLE["size"] + 0.01).to_parquet(path)
    with pytest.raises(InputError, match="labels are 'z', and the model's are '=a', 'b'"):
        run.evaluate(path)


def test_predict_needs_neither_target_nor_identifier(run, tmp_path):
    new = TABLE[["code", "size"]].astype({"code": int})
    new.to_csv(path := tmp_path / "new.csv", index=False, sep=";", decimal=",")
    table = run.predict(path)
    assert list(table) == ["prediction", "p_=a", "p_b", "row"]
    assert table.prediction.tolist() == run.model.predict(TABLE).tolist()
    np.testing.assert_allclose(table.iloc[:, 1:3], run.model.predict_proba(TABLE))


def test_to_csv_escapes_formulas():
    texts = ["=1+1", "@SUM(A1)", "-x", " +x", "-1", "+", 'a,"b"', "é"]
    table = pd.DataFrame({"prediction": texts, "=p": 0.5, "file": texts})
    header, *rows = csv.reader(io.StringIO(runs.to_csv(table).decode()))
    expected = ["'" + text for text in texts[:4]] + texts[4:]
    assert header == ["prediction", "'=p", "file"]
    assert rows == [[text, "0.5", text] for text in expected]


def test_train_accepts_arrays_in_memory(tmp_path):
    iris = data.load("iris")
    dataset = data.from_arrays(iris.X_train.to_numpy(), iris.y_train)
    run = runs.train(dataset, tmp_path / "run", encoder="pca", epochs=1)
    np.savez(path := tmp_path / "test.npz", X=iris.X_test.to_numpy(), y=iris.y_test.astype(str))
    assert run.evaluate(path)["n_test"] > 25
    with pytest.raises(InputError, match="arrays in memory"):
        run.evaluate()
