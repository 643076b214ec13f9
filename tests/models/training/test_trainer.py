"""The training loop: optimizers, early stopping, calibration and checkpoints."""

import itertools
import shutil

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from qloom import InputError, TensorNetworkClassifier
from qloom.models import TrainingConfig
from qloom.models.io.checkpoint import TrainingState
from qloom.models.training.batches import Batch
from qloom.models.training.calibration import fit_temperature
from qloom.models.training.objectives import Objective, ParameterGroup
from qloom.models.training.optimizers import OPTIMIZERS
from qloom.models.training.trainer import Trainer

SMALL_MODEL = TensorNetworkClassifier(3, encoder="pca", epochs=8, random_state=0)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_matches_pytorch(name):
    gradients = np.random.default_rng(0).normal(size=(20, 5))
    values, moments = np.ones(5), np.zeros((2, 5))
    tensor = torch.ones(5, dtype=torch.float64)
    reference = {
        "adam": torch.optim.Adam([tensor], 0.1),
        "nesterov": torch.optim.SGD([tensor], 0.1, momentum=0.9, nesterov=True),
    }[name]
    for step, gradient in enumerate(gradients, 1):
        OPTIMIZERS[name](values, gradient, moments, 0.1, step)
        tensor.grad = torch.tensor(gradient)
        reference.step()
    np.testing.assert_allclose(values, tensor.numpy(), atol=1e-12)


class DriftingObjective(Objective):
    """The threshold increases at every step, past its optimum of 0."""

    def __init__(self):
        self.threshold, self.batches = np.array([-0.3]), []
        self.parameters, self.statistics = {"threshold": ParameterGroup(self.threshold)}, {}

    def loss_and_grad(self, batch, rng):
        self.batches.append(batch.inputs[:, 0])
        return 0.0, [np.array([-1.0])]

    def compute_logits(self, inputs):
        return 20 * (inputs - self.threshold) * [0, 1]


SAMPLES = Batch(np.linspace(-1, 1, 200)[:, None], np.arange(200) // 100)


def test_early_stopping_restores_best_epoch():
    objective, trainer = DriftingObjective(), Trainer(TrainingState(0, 1))
    assert trainer.run_gradient_descent(
        "stage", objective, SAMPLES, TrainingConfig(50, 200, 0.1, patience=3), SAMPLES
    )
    assert len(trainer.state.history) == 6
    np.testing.assert_allclose(objective.threshold, 0, atol=1e-6)


def test_epoch_visits_each_sample_once_in_even_batches():
    objective = DriftingObjective()
    Trainer(TrainingState(0, 1)).run_gradient_descent(
        "stage", objective, SAMPLES, TrainingConfig(1, 99)
    )
    assert [len(batch) for batch in objective.batches] == [66, 67, 67]
    np.testing.assert_array_equal(np.sort(np.concatenate(objective.batches)), SAMPLES.inputs[:, 0])


@pytest.mark.parametrize(("epochs", "n_augmented"), [(1, 1), (2, 1), (10, 9), (11, 9)])
def test_final_epochs_have_no_augmentation(epochs, n_augmented):
    objective = DriftingObjective()
    config = TrainingConfig(epochs, 200, augment=lambda x, _: x + 5, unaugmented_fraction=0.1)
    Trainer(TrainingState(0, 1)).run_gradient_descent("stage", objective, SAMPLES, config)
    is_augmented = [batch.min() > 1 for batch in objective.batches]
    assert is_augmented == [epoch < n_augmented for epoch in range(epochs)]


def test_epoch_draws_configured_sample_count():
    objective, training = DriftingObjective(), TrainingConfig(1, 25, rows_per_epoch=500)
    Trainer(TrainingState(0, 1)).run_gradient_descent("stage", objective, SAMPLES, training)
    assert [len(batch) for batch in objective.batches] == [25] * 20


@pytest.mark.parametrize("beta", [1.0, None])
def test_fit_temperature_recovers_true_scale(beta):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5_000, 4))
    labels = rng.multinomial(1, softmax(3 * logits, axis=1)).argmax(axis=1)
    assert fit_temperature(logits, labels, beta).inverse_temperature == pytest.approx(3, rel=0.06)
    assert fit_temperature(logits[:20], logits[:20].argmax(axis=1), beta).inverse_temperature < 10


def test_checkpoint_of_any_epoch_resumes_to_same_weights(iris, tmp_path, monkeypatch):
    """A copy is what kill -9 leaves, since no clean-up has run."""
    monkeypatch.setattr("qloom.models.io.checkpoint._WRITE_INTERVAL_SECONDS", 0)
    numbers, live = itertools.count(), tmp_path / "live"

    def copy_checkpoint(_):
        shutil.copy(live, tmp_path / f"copy {next(numbers)}")

    unseeded = clone(SMALL_MODEL).set_params(random_state=None)
    uninterrupted = clone(unseeded).fit(*iris, checkpoint=live, callback=copy_checkpoint)
    assert {record["stage"] for record in uninterrupted.history_} == {"circuit", "refit"}
    for number in range(SMALL_MODEL.epochs):
        resumed = clone(unseeded).fit(*iris, checkpoint=tmp_path / f"copy {number}", resume=True)
        np.testing.assert_array_equal(resumed.weights_, uninterrupted.weights_)
        assert resumed.inverse_temperature_ == uninterrupted.inverse_temperature_


def test_resume_rejects_other_data_or_settings(iris, tmp_path):
    X, y = iris
    options = {"checkpoint": tmp_path / "checkpoint", "resume": True}
    clone(SMALL_MODEL).fit(X, y, **options)
    before = options["checkpoint"].read_bytes()
    perturbed = X.copy()
    perturbed[77, 2] += 1e-9
    for other in (perturbed, y), (X, y[::-1]), (X, y + 1):
        with pytest.raises(InputError, match="other data"):
            clone(SMALL_MODEL).fit(*other, **options)
    with pytest.raises(InputError, match="epochs=8, not 9"):
        clone(SMALL_MODEL).set_params(epochs=9).fit(X, y, **options)
    with pytest.raises(InputError, match="resume requires checkpoint"):
        clone(SMALL_MODEL).fit(X, y, resume=True)
    assert options["checkpoint"].read_bytes() == before


def test_failed_fit_leaves_model_unchanged(iris):
    def raise_error(_):
        raise RuntimeError

    X, y = iris
    unfitted, fitted = clone(SMALL_MODEL), clone(SMALL_MODEL).fit(X, y)
    before = fitted.predict_proba(X)
    for model in unfitted, fitted:
        with pytest.raises(RuntimeError):
            model.fit(X[:, :2], y % 2, callback=raise_error)
    np.testing.assert_array_equal(fitted.predict_proba(X), before)
    with pytest.raises(NotFittedError):
        unfitted.predict(X)
