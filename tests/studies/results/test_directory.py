"""A study replaces only its own unchanged files, and never another study's default output."""

import json
import os

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from qloom import InputError, data
from qloom.models import make_classifier
from qloom.studies import Runner, compare, cross_validate
from qloom.studies.execution.splits import Split
from qloom.studies.execution.trials import EstimatorSpec, Trial


def run_study(source, out, controls=(), **runner_options):
    options = {"n_qubits": 4, "encoder": "none", "epochs": 1, "seeds": 1}
    return compare(source, controls=controls, runner=Runner(out, **runner_options), **options)


def test_study_refuses_to_replace_its_input(iris, tmp_path):
    (tmp_path / "trials").mkdir()
    iris.X_train.assign(label=iris.y_train).to_csv(path := tmp_path / "results.csv", index=False)
    original = path.read_bytes()
    with pytest.raises(InputError, match=r"results\.csv.* is an input"):
        run_study(path, tmp_path)
    assert path.read_bytes() == original
    assert sorted(entry.name for entry in tmp_path.rglob("*")) == ["results.csv", "trials"]


@pytest.mark.parametrize("is_own_output", [False, True])
def test_study_refuses_to_replace_foreign_or_edited_file(iris, tmp_path, is_own_output):
    if is_own_output:
        run_study(iris, tmp_path)
    (tmp_path / "table.tex").write_text("edited")
    with pytest.raises(InputError, match=r"table\.tex"):
        run_study(iris, tmp_path)
    assert (tmp_path / "table.tex").read_text() == "edited"


def test_study_deletes_plot_of_replaced_study(iris, tmp_path):
    cross_validate(iris, GaussianNB(), runner=Runner(tmp_path))
    assert [path.name for path in tmp_path.glob("plots/*")] == ["folds.pdf"]
    run_study(iris, tmp_path)
    assert not list(tmp_path.glob("plots/*"))


def test_running_study_locks_its_directory(iris, tmp_path):
    out, names = tmp_path / "study", []

    def start_second_study(n_done, n_total):
        if n_done:
            with pytest.raises(InputError, match="Another qloom job"):
                run_study(iris, out)
            names.append(run_study(iris, out, is_default_out=True).output_directory.name)
            names.append(run_study(iris, out, stored_only=True).output_directory.name)

    run_study(iris, out, progress=start_second_study)
    assert names == ["study-2", "study"]


def test_other_settings_get_separate_default_directory(iris, tmp_path):
    first, extended, other, repeated = (
        run_study(iris, tmp_path / "study", controls, is_default_out=True)
        for controls in ([], ["untrained"], ["separable"], ["untrained"])
    )
    names = [result.output_directory.name for result in (first, extended, other, repeated)]
    assert names == ["study", "study", "study-2", "study"]
    assert other.records[0] == first.records[0]


@pytest.mark.parametrize("is_edited", [False, True])
def test_study_replaces_only_unedited_outputs_without_manifest(iris, tmp_path, is_edited):
    (tmp_path / "trials").mkdir()
    summary = json.dumps({"format": 1, "title": "Sweep", "rows": []}, indent=2)
    (tmp_path / "results.json").write_text(summary + "\n")
    (path := tmp_path / "results.csv").write_text("name,recipe,seed,python_version\nx,best,0,3\n")
    if is_edited:
        os.utime(path, (0, path.stat().st_mtime + 600))
        with pytest.raises(InputError, match=r"results\.csv"):
            run_study(iris, tmp_path)
    else:
        assert run_study(iris, tmp_path).records[0]["key"] in path.read_text()


def test_stored_only_finds_trials_of_format_1_split_and_defaults(tmp_path):
    X = np.random.default_rng(0).random((30, 2)).repeat(3, axis=0)
    np.savez(path := tmp_path / "repeated.npz", X=X, y=np.arange(30).repeat(3) % 2)
    split = Split(data.load(path, format_version=1).compute_checksum())
    assert split.data != data.load(path).compute_checksum()
    # In format 1, n_qubits=8 was the default, so keys omit it.
    key = Trial(EstimatorSpec(make_classifier(encoder="none")), split, 0).key
    sizes = {"n_qubits": 8, "circuit_parameters": 60, "n_train": 72, "n_test": 8}
    record = {"format": 1, "key": key, "accuracy": 1.0, "hits": "/w==", **sizes}
    (tmp_path / "trials").mkdir()
    (tmp_path / "trials/old.jsonl").write_text(json.dumps(record) + "\n")
    runner = Runner(tmp_path, stored_only=True)
    result = compare(path, n_qubits=8, encoder="none", seeds=1, controls=[], runner=runner)
    assert result.rows[0]["accuracy"] == 1
    assert "other code or pretrained weights: 1." in result.notes[-1]
