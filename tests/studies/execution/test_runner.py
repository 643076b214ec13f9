"""The runner in this process: which results it reuses, and which it recomputes."""

import json
from dataclasses import replace

import numpy as np
import pytest

from qloom import InputError
from qloom.models import TensorNetworkClassifier, make_classifier
from qloom.studies import Runner
from qloom.studies.execution.jobs import Job, run_job
from qloom.studies.execution.splits import Split
from qloom.studies.execution.trial_result import Status
from qloom.studies.execution.trials import EstimatorSpec, Trial

FAST_OPTIONS = {"n_qubits": 4, "encoder": "none", "epochs": 2}


def build_trial(dataset, seed=0, **options):
    spec = EstimatorSpec(make_classifier(**FAST_OPTIONS | options))
    return Trial(spec, Split(dataset.compute_checksum()), seed)


def run_trials(directory, dataset, trials, **options):
    results = Runner(directory, **options).run(trials, {dataset.compute_checksum(): dataset})
    return list(results.values())


def test_trial_equals_direct_fit(iris, tmp_path, read_records):
    [result] = run_trials(tmp_path, iris, [build_trial(iris, seed=3)])
    model = TensorNetworkClassifier(**FAST_OPTIONS, random_state=3, threads=1)
    model.fit(iris.X_train, iris.y_train)
    assert result.scores.accuracy == model.score(iris.X_test, iris.y_test)
    assert result.scores.classical_parameters == model.n_classical_parameters_
    [record] = read_records(tmp_path)
    assert (record["format"], record["settings"]["seed"]) == (1, 3)
    assert record["settings"]["data"] == iris.compute_checksum()
    assert record["versions"]["numpy"] == np.__version__


def test_runner_runs_only_missing_trials(iris, tmp_path, read_records):
    trials = [build_trial(iris, seed) for seed in range(5)]
    first = run_trials(tmp_path, iris, trials[:2])
    assert run_trials(tmp_path, iris, trials[:3])[:2] == first
    assert sorted(record["settings"]["seed"] for record in read_records(tmp_path)) == [0, 1, 2]
    assert len(run_trials(tmp_path, iris, trials, stored_only=True)) == 3


def test_trial_key_depends_on_data_and_settings(iris):
    perturbed = iris.X_train.copy()
    perturbed.iloc[7, 2] += 1e-9
    tables = [perturbed, iris.X_train.iloc[:, ::-1], iris.X_train.astype("float32")]
    datasets = [replace(iris, train=replace(iris.train, X=table)) for table in tables]
    datasets.append(replace(iris, test=replace(iris.test, y=iris.y_test[::-1])))
    base = build_trial(iris)
    splits = [{"per_class": 9}, {"per_class": 9, "draw": 0}, {"validation": 0.2}, {"classes": 2}]
    others = [
        *map(build_trial, datasets),
        *(replace(base, split=replace(base.split, **change)) for change in splits),
        replace(base, spec=EstimatorSpec(base.spec.model, "untrained")),
        build_trial(iris, seed=1),
        build_trial(iris, epochs=3),
        build_trial(iris, threads=2),
        build_trial(iris, class_weight={"setosa": 2}),
        build_trial(iris, class_weight={"setosa": 3}),
    ]
    assert len({trial.key for trial in [base, *others]}) == len(others) + 1
    assert build_trial(iris, recipe="best").key == base.key


def test_runner_recomputes_after_qloom_source_changes(iris, tmp_path, monkeypatch, read_records):
    [old] = run_trials(tmp_path, iris, [build_trial(iris)])
    monkeypatch.setattr("qloom.studies.execution.trials.compute_source_checksum", lambda: "edited")
    assert run_trials(tmp_path, iris, [build_trial(iris)], stored_only=True) == [old]
    for _ in range(2):
        [new] = run_trials(tmp_path, iris, [build_trial(iris)])
        assert new.code_checksum != old.code_checksum
        assert len(read_records(tmp_path)) == 2


def test_runner_recomputes_after_classifier_code_changes(iris, tmp_path, read_records):
    def run_with_source(scale):
        namespace = {"__name__": "notebook", "Base": TensorNetworkClassifier, "replace": replace}
        source = f"""
def shrink(design):
    return replace(design, weights={scale} * design.weights)
class Custom(Base):
    def _design(self, data, trainer):
        return shrink(super()._design(data, trainer))
"""
        exec(source, namespace)
        spec = EstimatorSpec(namespace["Custom"](**FAST_OPTIONS))
        [result] = run_trials(tmp_path, iris, [replace(build_trial(iris), spec=spec)])
        assert result.status is Status.COMPLETED
        return len(read_records(tmp_path))

    assert [run_with_source(scale) for scale in (0.5, 0.5, 0.25, 0.5)] == [1, 1, 2, 2]


def test_code_checksum_depends_on_pretrained_weights(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    checksums = []
    for weights in (b"old", b"old", b"new"):
        (tmp_path / "model.safetensors").write_bytes(weights)
        checksums.append(EstimatorSpec(make_classifier(pretrained=tmp_path)).code_checksum)
    assert checksums[0] == checksums[1] != checksums[2]


def test_worker_rejects_job_of_other_source(iris):
    assert "A worker has another qloom" in str(
        run_job(Job(build_trial(iris), "other"), iris).reason
    )


def test_runner_records_and_retries_failed_trial(iris, tmp_path, read_records):
    trials = [build_trial(iris, n_qubits=2), build_trial(iris)]
    failed, completed = run_trials(tmp_path, iris, trials)
    assert (failed.status, completed.status) == (Status.FAILED, Status.COMPLETED)
    assert "4 features" in str(failed.reason)
    run_trials(tmp_path, iris, trials)
    assert sorted("error" in record for record in read_records(tmp_path)) == [False, True, True]


def test_store_drops_only_truncated_line(iris, tmp_path):
    trials = [build_trial(iris, seed) for seed in range(3)]
    before = run_trials(tmp_path, iris, trials)
    [log] = tmp_path.glob("trials/*")
    log.write_bytes(log.read_bytes()[:-40])
    assert len(run_trials(tmp_path, iris, trials, stored_only=True)) == 2
    after = run_trials(tmp_path, iris, trials)
    assert [result.scores for result in after] == [result.scores for result in before]


def test_store_rejects_newer_format(iris, tmp_path):
    (tmp_path / "trials").mkdir()
    (tmp_path / "trials/a.jsonl").write_text(json.dumps({"format": 2, "key": "k"}) + "\n")
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        run_trials(tmp_path, iris, [build_trial(iris)])


def test_runner_trains_shared_encoder_once(iris, tmp_path):
    def build_paper_trial(epochs, seed=0):
        trial = build_trial(iris, seed, encoder="auto", recipe="paper", epochs=epochs)
        return replace(trial, split=replace(trial.split, per_class=10), is_detailed=True)

    def get_losses(result, stage):
        return [record["loss"] for record in result.scores.history if record["stage"] == stage]

    shared, _ = run_trials(tmp_path, iris, [build_paper_trial(30), build_paper_trial(31)])
    [later] = run_trials(tmp_path, iris, [build_paper_trial(32)])
    [alone] = run_trials(None, iris, [build_paper_trial(30)])
    assert [bool(get_losses(r, "autoencoder")) for r in (shared, later, alone)] == [0, 0, 1]
    assert get_losses(alone, "circuit") == get_losses(shared, "circuit")
    assert build_paper_trial(30, seed=1).encoder_key != build_paper_trial(30).encoder_key
