"""Real worker processes, on this machine and behind a Dask scheduler on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from qloom import InputError, TensorNetworkClassifier
from qloom.models import make_classifier
from qloom.studies import Runner, sweep
from qloom.studies.execution import dask_cluster
from qloom.studies.execution.local import WORKER_DIED
from qloom.studies.execution.splits import Split
from qloom.studies.execution.trial_result import Status
from qloom.studies.execution.trials import EstimatorSpec, Trial


def get_scores(results):
    """Return every loss exactly, and which samples were classified correctly."""
    return {key: (result.scores.history, result.scores.hits) for key, result in results.items()}


@pytest.fixture(scope="module")
def datasets(iris):
    return {iris.compute_checksum(): iris}


@pytest.fixture(scope="module")
def reference(datasets):
    """Trials that use PyTorch, BLAS and the engine, with their scores from this process."""
    models = [
        make_classifier(n_qubits=4, epochs=2),
        make_classifier(n_qubits=4, recipe="paper", epochs=30),
        make_classifier(n_qubits=4, recipe="paper", epochs=32),
    ]
    split = Split(*datasets, per_class=10, draw=1)
    trials = [Trial(EstimatorSpec(model), split, 0, is_detailed=True) for model in models]
    return trials, get_scores(Runner().run(trials, datasets))


def build_crashing_trial(datasets, directory, n_crashes):
    """Return a trial that kills its process once for each file in `directory`, and deletes it."""

    class CrashingClassifier(TensorNetworkClassifier):
        def _design(self, training_data, trainer):
            for path in Path(directory).iterdir():
                path.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            return super()._design(training_data, trainer)

    directory.mkdir()
    for index in range(n_crashes):
        (directory / str(index)).touch()
    model = CrashingClassifier(4, encoder="none", epochs=2)
    return Trial(EstimatorSpec(model), Split(*datasets), 0)


def test_processes_match_reference_despite_crashes(datasets, reference, tmp_path):
    trials, expected = reference
    crashing = build_crashing_trial(datasets, tmp_path / "crashes", 3)
    results = Runner(tmp_path, jobs=2).run([crashing, *trials], datasets)
    assert results.pop(crashing.key).reason.parts == WORKER_DIED.parts
    assert len(list((tmp_path / "crashes").iterdir())) == 1
    assert get_scores(results) == expected


def test_cluster_matches_reference_despite_crash(datasets, reference, tmp_path):
    distributed = pytest.importorskip("distributed")
    trials, expected = reference
    crashing = build_crashing_trial(datasets, tmp_path / "crashes", 1)
    with distributed.LocalCluster(
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        dashboard_address=None,
        scheduler_kwargs={"allowed_failures": 0},
    ) as cluster:
        runner = Runner(tmp_path, scheduler=cluster.scheduler_address)
        results = runner.run([crashing, *trials], datasets)
    assert not list((tmp_path / "crashes").iterdir())
    assert results.pop(crashing.key).status is Status.COMPLETED
    assert get_scores(results) == expected


def test_cluster_reports_missing_scheduler(datasets, reference, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(dask_cluster, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        runner = Runner(scheduler=f"tcp://127.0.0.1:{bound.getsockname()[1]}")
        with pytest.raises(InputError, match="Found no Dask scheduler"):
            runner.run(reference[0], datasets)


def test_killed_study_keeps_finished_trials(tmp_path, read_records):
    study, out = tmp_path / "study.toml", tmp_path / "out"
    study.write_text(
        'data = "iris"\nencoder = "none"\nepochs = 4\nseeds = 30\ngrid.qubits = [4, 5]'
    )
    command = [sys.executable, "-m", "qloom", "sweep", study, "--jobs", "2", "--out", out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as parent:
        while len(read_records(out)) < 3:
            assert parent.poll() is None
            time.sleep(0.01)
        children = psutil.Process(parent.pid).children()
        parent.kill()
    finished = read_records(out)
    assert len(finished) < 60

    resumed = sweep(study, runner=Runner(out))
    assert len(read_records(out)) == 60
    assert all(record in read_records(out) for record in finished)
    assert resumed.rows == sweep(study).rows
    _, alive = psutil.wait_procs(children, timeout=3)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
