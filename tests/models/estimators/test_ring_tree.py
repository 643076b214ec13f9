import tracemalloc

import numpy as np
import pytest
import torch
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.metrics import recall_score

from qloom import InputError, TensorNetworkClassifier
from qloom.circuits import ring_tree
from qloom.models import Augmentation

IGNORE_UNDERFITTING = pytest.mark.filterwarnings("ignore::qloom.errors.QloomWarning")


def test_predict_returns_most_probable_class(iris_model, iris):
    X, y = iris
    outcomes = iris_model.outcome_probabilities(X)
    classes = outcomes[:, :3] + np.outer(outcomes[:, 3], [1, 0, 0])
    assert iris_model.circuit_ == ring_tree(8, 3)
    assert iris_model.n_circuit_parameters_ == 60
    np.testing.assert_array_equal(iris_model.predict(X), classes.argmax(axis=1))
    np.testing.assert_array_equal(iris_model.predict_proba(X).argmax(axis=1), classes.argmax(1))
    assert iris_model.score(X, y) > 0.94


def test_fit_learns_and_reconstructs_images(image_model, images):
    X, y = images
    assert image_model.score(X, y) > 0.95
    reconstructed = image_model.reconstruct(X)
    assert np.square(reconstructed - X / 255).mean() < np.square(X / 255 - X.mean(0) / 255).mean()


def test_encode_accepts_common_pixel_dtypes(image_model, images):
    X = images[0][:10]
    for converted in X / 255, X.astype(float), X.astype(np.uint16) * 257, X[..., None], X.tolist():
        np.testing.assert_allclose(image_model.encode(converted), image_model.encode(X), atol=1e-4)


@IGNORE_UNDERFITTING
@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (70, 45, 3), (9, 9, 5)])
def test_fit_accepts_any_image_shape(shape):
    X = np.random.default_rng(0).random((6, *shape))
    model = TensorNetworkClassifier(2, epochs=1).fit(X, [0, 1] * 3)
    assert model.reconstruct(X).shape == X.shape


def test_paper_recipe_follows_published_steps(iris):
    X, y = iris
    model = TensorNetworkClassifier(3, recipe="paper", epochs=60, random_state=0).fit(X, y)
    stages = [record["stage"] for record in model.history_]
    assert stages == ["autoencoder"] * 100 + ["circuit"] * 60
    assert [step.weight.shape for step in model.steps_[1:3]] == [(4, 256), (256, 3)]
    angles = model.encode(X)
    assert (angles.min(), angles.max()) == pytest.approx((0, np.pi))
    # All components share one range, so they do not all span it.
    assert np.ptp(angles, axis=0).min() < 0.9 * np.pi
    assert model.history_[-1]["loss"] < model.history_[100]["loss"]


def test_pca_encoder_matches_scikit_learn(images):
    X, y = images
    model = TensorNetworkClassifier(3, encoder="pca", recipe="paper", epochs=22).fit(X, y)
    expected = PCA(3, svd_solver="full").fit_transform(X.reshape(len(X), -1) / 255)
    expected = np.pi * (expected - expected.min()) / np.ptp(expected)
    np.testing.assert_allclose(model.encode(X), expected, atol=1e-5)


@pytest.mark.parametrize("encoder", ["triplet", "pca", "none"])
def test_predict_clips_out_of_range_input(encoder):
    X = np.linspace(0, 1, 90)[:, None]
    model = TensorNetworkClassifier(4, encoder=encoder, epochs=20, allow_shift=True, random_state=0)
    model.fit(X, np.arange(90) // 30)
    distant = np.geomspace(1, 1e17, 400)[:, None]
    assert set(model.predict(distant)) == {2}
    assert set(model.predict(1 - distant)) == {0}


def test_fit_learns_twenty_classes():
    X, y = make_blobs(300, 6, centers=20, cluster_std=0.5, random_state=0)
    model = TensorNetworkClassifier(epochs=8, random_state=0).fit(X[:200], y[:200])
    assert model.outcome_probabilities(X[:1]).shape == (1, 256)
    assert model.score(X[200:], y[200:]) > 0.9


@IGNORE_UNDERFITTING
@pytest.mark.parametrize("augment", [True, False])
def test_class_weight_raises_minority_recall(augment):
    X, y = make_blobs([3_000, 160], centers=[[0, 0], [1.5, 0]], random_state=0)
    recalls = []
    for class_weight in None, "balanced":
        model = TensorNetworkClassifier(4, epochs=6, class_weight=class_weight, augment=augment)
        model.set_params(random_state=0).fit(X[:600], y[:600])
        recalls.append(recall_score(y[600:], model.predict(X[600:])))
    assert recalls[0] < 0.4 < 0.55 < recalls[1]


@pytest.mark.parametrize("options", [{"epochs": 10}, {"encoder": "none", "epochs": 20}])
def test_predict_proba_is_calibrated(options):
    X, y = make_blobs(6_000, centers=[[0, 0], [2, 0], [1, 2]], random_state=0)
    model = TensorNetworkClassifier(4, random_state=0, **options).fit(X[:900], y[:900])
    confidence = model.predict_proba(X[900:]).max(axis=1)
    correct = model.predict(X[900:]) == y[900:]
    for third in np.array_split(np.argsort(confidence), 3):
        assert confidence[third].mean() == pytest.approx(correct[third].mean(), abs=0.07)


def test_predict_memory_is_bounded(image_model, images):
    def measure_peak(copies):
        X = np.tile(images[0], (copies, 1, 1))
        tracemalloc.start()
        labels = image_model.predict(X)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        np.testing.assert_array_equal(labels, np.tile(labels[:120], copies))
        return peak - 2 * labels.nbytes

    assert measure_peak(110) < 1.1 * measure_peak(40)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_qubits": 1}, "n_qubits must be an integer in"),
        ({"epochs": 2.5}, "epochs must be"),
        ({"encoder": "magic"}, "encoder must be one of"),
        ({"recipe": "paper", "patience": 3}, "patience does not apply"),
        ({"recipe": "paper", "encoder": "pca", "epochs": 5}, "at least 62"),
        ({"encoder": "pca", "augment": Augmentation()}, "augment does not apply"),
        ({"encoder": "pca", "pretrained": "name"}, "does not apply"),
        ({"encoder": "pretrained"}, "grayscale or RGB images"),
        ({"encoder": "none", "n_qubits": 3}, "each of the 4 features"),
        ({"class_weight": {0: 0}}, "above 0"),
    ],
)
def test_fit_rejects_invalid_options(options, message, iris):
    with pytest.raises(InputError, match=message):
        TensorNetworkClassifier(**options).fit(*iris)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0], [np.nan]], [0, 1], "NaN"),
        ([[0], [np.inf]], [0, 1], "infinity"),
        ([[0], [1]], ["a", "a"], "1 class"),
        ([[0], [1]], ["a", None], "no label"),
        ([[0], [1]], [0, 1, 0], "2 rows, but y has 3"),
        (np.zeros((2, 20_001)), [0, 1], "limit is 20,000"),
        (np.zeros((1_025, 1)), range(1_025), "limit is 1,024"),
    ],
)
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_fit_rejects_invalid_data(X, y, message):
    with pytest.raises(InputError, match=message):
        TensorNetworkClassifier().fit(X, y)


def test_predict_rejects_other_image_size(image_model):
    with pytest.raises(InputError, match=r"shape \(n_samples, 8, 8\); got \(2, 9, 8\)"):
        image_model.predict(np.zeros((2, 9, 8)))


def test_width_follows_class_count():
    X, y = make_blobs(1_040, 10, centers=260, cluster_std=0.3, random_state=0)
    model = TensorNetworkClassifier(epochs=1, random_state=0).fit(X, y)
    assert model.circuit_.n_qubits == 9
    assert model.score(X, y) > 0.5
    with pytest.raises(InputError, match="at least 9 qubits"):
        TensorNetworkClassifier(8).fit(X, y)


@pytest.mark.parametrize(
    "context", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
@IGNORE_UNDERFITTING
def test_fit_ignores_callers_torch_mode(context, images):
    model = TensorNetworkClassifier(epochs=2, random_state=0)
    expected = model.fit(*images).weights_
    with context():
        np.testing.assert_array_equal(model.fit(*images).weights_, expected)


def test_fit_accepts_batches_of_one(images):
    X, y = images[0][:30], images[1][:30]
    model = TensorNetworkClassifier(batch_size=1, learning_rate=0.01, epochs=10, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.6
