"""Accuracy of the models without an encoder on the full data sets. `make accuracy` runs these."""

import os
from pathlib import Path

import numpy as np
import pytest

import qloom
from qloom.models import make_classifier

pytestmark = pytest.mark.accuracy


@pytest.mark.parametrize(
    ("model", "name", "min_accuracy", "max_shot_loss"),
    [
        ("qcnn", "mnist", 0.972, 0.005),
        ("qcnn", "fashion-mnist", 0.872, 0.01),
        ("pixel-tree", "mnist", 0.975, 0.01),
        ("pixel-tree", "fashion-mnist", 0.865, 0.01),
    ],
)
def test_model_reaches_accuracy_floor(model, name, min_accuracy, max_shot_loss):
    if not Path(os.environ.get("QLOOM_DATA", ""), name).is_dir():
        pytest.skip(f"QLOOM_DATA has no {name}")
    dataset = qloom.data.load(name)
    fitted = make_classifier(model, random_state=0).fit(dataset.train.X, dataset.train.y)
    outcomes = fitted.outcome_probabilities(dataset.test.X)
    measured = qloom.engine.sample(outcomes, 4096, np.random.default_rng(0))
    exact, sampled = (
        np.mean(
            fitted.classes_[fitted.class_probabilities(frequencies).argmax(axis=1)]
            == dataset.test.y
        )
        for frequencies in (outcomes, measured)
    )
    print(f"{model} on {name}: {exact:.2%}, and {sampled:.2%} at 4,096 shots")
    assert fitted.n_classical_parameters_ == 0
    assert exact >= min_accuracy
    assert sampled >= exact - max_shot_loss
