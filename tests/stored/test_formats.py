"""Files that earlier versions wrote still open, and give the same results.

Each `format-N` directory is written once, when that format is new, and is never written again.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import qloom
from qloom import runs, studies

HERE = Path(__file__).parent
MODELS = sorted(HERE.glob("format-*/models/*.safetensors"))


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(HERE / "format-1", tmp_path / "stored")


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parents[1].name}/{path.stem}")
def test_stored_model_predicts_the_same(path):
    model, expected = qloom.load(path), np.load(path.with_suffix(".npz"))
    X = expected["X"] if "X" in expected else pd.read_csv(path.with_suffix(".csv"))
    calls = [name for name in expected if name != "X"]
    assert calls
    for call in calls:
        if call == "predict":
            assert model.predict(X).tolist() == expected[call].tolist()
        else:
            np.testing.assert_allclose(getattr(model, call)(X), expected[call], atol=1e-4)


def test_stored_checkpoint_resumes(directory):
    model = qloom.TensorNetworkClassifier(4, encoder="none", epochs=8, random_state=0)
    X, y, trained = *load_iris(return_X_y=True), []
    checkpoint = directory / "checkpoint.safetensors"
    model.fit(X, y, callback=trained.append, checkpoint=checkpoint, resume=True)
    assert len(trained) == 5
    expected = np.load(directory / "unbroken.npy")
    np.testing.assert_allclose(model.outcome_probabilities(X[::15]), expected, atol=5e-3)


@pytest.mark.parametrize("path", sorted(HERE.glob("format-*/run")), ids=lambda p: p.parent.name)
def test_stored_run_repeats_its_score(path, tmp_path):
    run = runs.Run(shutil.copytree(path, tmp_path / "run"))
    assert run.evaluate()["confusion"] == run.metrics["confusion"]


def test_stored_study_keeps_its_trials(directory):
    study = {"data": "iris", "encoder": "none", "epochs": 5, "seeds": 2, "grid": {"qubits": [4, 5]}}
    result = studies.sweep(study, runner=studies.Runner(directory / "study", stored_only=True))
    assert [row["seeds"] for row in result.rows] == [2, 2]
