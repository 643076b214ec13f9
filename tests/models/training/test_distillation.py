import numpy as np

from qloom import TensorNetworkClassifier
from qloom.models.training.batches import Batch
from qloom.models.training.distillation import Teacher


def test_fit_learns_threshold_rules_and_ignores_other_columns():
    X = np.random.default_rng(0).normal(size=(1_300, 12))
    y = ((X[:, 0] > 0) & (X[:, 1] < 0.5)) | (X[:, 2] > 1)
    model = TensorNetworkClassifier(epochs=20, random_state=0).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.96
    np.testing.assert_array_equal(model.encode(X * (np.arange(12) < 3)), model.encode(X))


def test_teacher_losses_hold_out_whole_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(180) % 60
    X = rng.standard_normal((60, 6), "f")[groups] + 0.01 * rng.standard_normal((180, 6), "f")
    labels = rng.integers(2, size=60)[groups]
    assert Teacher(Batch(X, labels), rng).losses.mean() < 0.1
    assert Teacher(Batch(X, labels, groups=groups), rng).losses.mean() > 0.55


def test_teacher_follows_sample_weights():
    rng = np.random.default_rng(0)
    X, is_flipped = rng.standard_normal((200, 2), "f"), np.arange(200) < 140
    labels, weights = (X[:, 0] > 0) ^ is_flipped, np.where(is_flipped, 0.001, 1)
    teacher = Teacher(Batch(X, labels.astype(int), weights), rng)
    assert np.mean(teacher.predict_proba(X).argmax(axis=1) == (X[:, 0] > 0)) > 0.85
