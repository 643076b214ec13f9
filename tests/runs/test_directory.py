"""A run is never lost, and an interrupted one ends as an uninterrupted one does."""

import errno
import json
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from qloom import InputError, data, runs
from qloom._utils.outputs import MANIFEST_NAME

STORED_RUN = Path(__file__).parents[1] / "stored/format-1/run"
train = partial(runs.train, encoder="pca", epochs=4)


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def iris():
    return data.load("iris")


def interrupt_training(dataset, out=None, **options):
    def stop(record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(dataset, out, callback=stop, **options)


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_train_creates_a_new_directory_for_each_run(iris):
    assert [train(iris).directory.path for _ in range(2)] == [
        Path("runs/iris"),
        Path("runs/iris-2"),
    ]
    documented = {"model.safetensors", "metrics.json", "report.html", "training-hashes.npy"}
    assert set(read_files("runs/iris")) == {*documented, MANIFEST_NAME}


def test_train_replaces_a_run_only_with_overwrite(iris):
    train(iris, "run")
    before = read_files("run")
    with pytest.raises(InputError, match="overwrite=True"):
        train(iris, "run", seed=1)
    with pytest.raises(InputError, match=r"other settings or data \(seed\)"):
        train(iris, "run", seed=1, resume=True)
    assert train(iris, "run", resume=True).metrics["settings"]["seed"] == 0
    interrupt_training(iris, "run", seed=1, overwrite=True)
    assert before.items() <= read_files("run").items()
    assert train(iris, "run", seed=1, resume=True).metrics["settings"]["seed"] == 1


def test_train_keeps_a_model_saved_from_python(iris):
    Path("model.safetensors").write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        train(iris, ".", resume=True)
    assert Path("model.safetensors").read_text() == "mine"


def test_resume_matches_the_uninterrupted_model(iris):
    uninterrupted = train(iris)
    interrupt_training(iris)
    with pytest.raises(InputError, match="unfinished"):
        runs.Run("runs/iris-2")
    with pytest.raises(InputError, match="resume=True"):
        train(iris, "runs/iris-2")
    with pytest.raises(InputError, match="training_set"):
        train(data.load("iris", per_class=20), resume=True)
    records = []
    resumed = train(iris, resume=True, callback=records.append)
    assert resumed.directory.path == Path("runs/iris-2")
    assert records[0]["epoch"] > 1
    assert resumed.directory.model.read_bytes() == uninterrupted.directory.model.read_bytes()


def test_train_leaves_no_directory_after_invalid_options(iris):
    with pytest.raises(InputError, match="qubit"):
        train(iris, "run", encoder="none", n_qubits=2)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [(json.dumps({"format": 99}), "Upgrade"), ("{", "corrupt"), ('{"format": 1}', "corrupt")],
)
def test_run_rejects_unreadable_metrics(text, message):
    Path("metrics.json").write_text(text)
    with pytest.raises(InputError, match=message):
        runs.Run(".")


@pytest.fixture(scope="module")
def finished_run(iris, tmp_path_factory):
    return train(iris, tmp_path_factory.mktemp("finished"), figures="svg").directory.path


@pytest.fixture
def run(finished_run):
    return Path(shutil.copytree(finished_run, "run", ignore=shutil.ignore_patterns("figures")))


@pytest.mark.parametrize("key", ["settings", "data", "accuracy", "model_checksum", "interval"])
def test_run_rejects_metrics_without_a_required_key(run, key):
    metrics = json.loads((run / "metrics.json").read_text())
    del metrics[key]
    (run / "metrics.json").write_text(json.dumps(metrics))
    with pytest.raises(InputError, match=r"metrics\.json is corrupt"):
        runs.Run(run)


@pytest.mark.parametrize("name", ["report.html", "metrics.json", "checkpoint.safetensors"])
def test_overwrite_keeps_a_file_that_the_user_wrote_or_edited(iris, run, name):
    with (run / name).open("a") as file:
        file.write("\n")
    before = read_files(run)
    with pytest.raises(InputError, match=f"already holds {name}"):
        train(iris, run, overwrite=True)
    assert read_files(run) == before


def test_overwrite_keeps_the_old_run_if_the_test_labels_are_unknown(run):
    X = np.random.default_rng(0).random((40, 2))
    np.savez("a.npz", X=X[:20], y=np.arange(20) % 2)
    np.savez("b.npz", X=X[20:], y=np.arange(20) % 2 + 5)
    before = read_files(run)
    with pytest.raises(InputError, match="label"):
        train(data.load("a.npz", test="b.npz"), run, overwrite=True)
    assert read_files(run) == before


def test_overwrite_keeps_the_old_run_if_the_disk_fills_and_then_resumes(iris, run, monkeypatch):
    def fail_on_report(descriptor):
        if os.fstat(descriptor).st_size > len(before["report.html"]) // 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = read_files(run)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_on_report)
        with pytest.raises(OSError, match=r"No space.*report\.html"):
            train(iris, run, seed=1, overwrite=True)
    assert before.items() <= read_files(run).items()
    assert runs.Run(run).evaluate()["accuracy"] == runs.Run(run).metrics["accuracy"]
    assert train(iris, run, seed=1, resume=True).metrics["settings"]["seed"] == 1


def test_overwrite_deletes_the_old_figures_unless_edited(iris, finished_run):
    figures = shutil.copytree(finished_run, Path("run")) / "figures"
    (figures / "training.svg").write_text("edited")
    train(iris, "run", overwrite=True)
    assert read_files(figures) == {"training.svg": b"edited"}


def test_train_refuses_a_directory_that_another_run_is_using(iris):
    def start_second_run(record):
        for option in ("overwrite", "resume"):
            with pytest.raises(InputError, match="Another qloom job"):
                train(iris, "run", **{option: True})

    assert train(iris, "run", callback=start_second_run).model.history_


def test_overwrite_replaces_a_format_1_run_unless_its_report_was_edited(iris):
    run = shutil.copytree(STORED_RUN, Path("run"))
    report, metrics_time = run / "report.html", (run / "metrics.json").stat().st_mtime
    report.write_text('<p class="accuracy">86.67% <span>test accuracy</span></p>')
    os.utime(report, (metrics_time + 1, metrics_time + 1))
    with pytest.raises(InputError, match=r"already holds report\.html"):
        train(iris, run, overwrite=True)
    os.utime(report, (metrics_time - 1, metrics_time - 1))
    assert train(iris, run, overwrite=True).metrics["format"] == 2
