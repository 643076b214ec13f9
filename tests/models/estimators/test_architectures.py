"""The convolutional, pixel-tree and baseline classifiers."""

import numpy as np
import pytest
import reference
from sklearn.datasets import load_digits

import qloom
from qloom import BaselineClassifier, ConvolutionalClassifier, InputError, PixelTreeClassifier

DIGITS = load_digits(n_class=4)
IMAGES, LABELS = (DIGITS.images * 15).astype(np.uint8), DIGITS.target
LARGE = IMAGES.repeat(3, axis=1).repeat(3, axis=2)
TRAIN, TEST = slice(0, 400), slice(400, None)


@pytest.mark.parametrize(
    ("model", "X", "min_accuracy"),
    [
        (ConvolutionalClassifier(epochs=12), IMAGES, 0.9),
        (ConvolutionalClassifier(epochs=8), np.stack([IMAGES, 0 * IMAGES, ~IMAGES], -1), 0.8),
        (ConvolutionalClassifier(recipe="paper", starts=2, epochs=30), LARGE, 0.6),
        (ConvolutionalClassifier(recipe="paper", readout="separate", starts=2), LARGE, 0.5),
        (PixelTreeClassifier(epochs=12), IMAGES, 0.85),
        (BaselineClassifier("cong", epochs=12), IMAGES, 0.7),
        (BaselineClassifier("cong", recipe="paper"), IMAGES, 0.6),
    ],
    ids=lambda value: repr(value) if hasattr(value, "fit") else "",
)
def test_architecture_learns_without_classical_parameters(model, X, min_accuracy, tmp_path):
    model.set_params(random_state=0).fit(X[TRAIN], LABELS[TRAIN])
    assert model.n_classical_parameters_ == 0
    assert model.score(X[TEST], LABELS[TEST]) > min_accuracy
    assert np.isfinite(model.predict_proba(0 * X[:1])).all()
    model.save(tmp_path / "model")
    reloaded = qloom.load(tmp_path / "model")
    np.testing.assert_array_equal(reloaded.predict_proba(X[:9]), model.predict_proba(X[:9]))


@pytest.mark.parametrize("architecture", ["ttn", "mera"])
@pytest.mark.parametrize("decoding", ["amplitude", "qubit"])
def test_baseline_learns_with_each_decoding(architecture, decoding):
    model = BaselineClassifier(architecture, decoding=decoding, recipe="paper", random_state=0)
    assert model.fit(IMAGES[TRAIN], LABELS[TRAIN]).score(IMAGES[TEST], LABELS[TEST]) > 0.6


def test_paper_qcnn_matches_full_circuit_and_stores_layers(tmp_path):
    model = ConvolutionalClassifier(recipe="paper", channels=4, starts=1, epochs=1, random_state=0)
    model.fit(LARGE[:40], LABELS[:40]).save(tmp_path / "model")
    model = qloom.load(tmp_path / "model")
    assert (model.circuit_.n_qubits, len(model.weights_)) == (13, 40)
    expected = reference.probabilities(model.circuit_, model.encode(LARGE[:1]), model.weights_)
    np.testing.assert_allclose(model.outcome_probabilities(LARGE[:1]), expected, atol=1e-12)
    assert [kernels.shape for kernels in model.kernels()] == [(1, 16, 16)] * 2
    first, second = model.feature_maps(LARGE[:3])
    assert (first.shape, second.shape) == ((3, 16, 8, 8), (3, 256, 2, 2))
    selected = second[0].reshape(16, 16, 4)[:, :4]
    np.testing.assert_allclose((selected**2).sum(axis=(1, 2)), expected[0, :16], atol=1e-12)


def test_multi_start_keeps_best_validation_accuracy():
    def get_final_accuracy(starts):
        model = ConvolutionalClassifier(recipe="paper", starts=starts, epochs=2, random_state=1)
        return model.fit(LARGE, LABELS).history_[-1]["validation_accuracy"]

    scores = [get_final_accuracy(starts) for starts in (1, 3, 6)]
    assert scores == sorted(scores)
    assert scores[0] < scores[-1]


def test_qcnn_enlarges_image_for_many_classes():
    labels = np.arange(200) % 100
    model = ConvolutionalClassifier(epochs=1, random_state=0).fit(IMAGES[:200], labels)
    assert model.predict_proba(IMAGES[:2]).shape == (2, 100)


@pytest.mark.parametrize(
    ("model", "X", "n_classes", "message"),
    [
        (ConvolutionalClassifier(), IMAGES[:, :3], 2, "kernel_size must be"),
        (ConvolutionalClassifier(), [IMAGES[0], LARGE[0]] * 20, 2, "shape|size"),
        (ConvolutionalClassifier(recipe="paper"), LARGE, 17, "16.*17"),
        (ConvolutionalClassifier(recipe="paper", readout="separate"), LARGE, 5, "4.*5"),
        (ConvolutionalClassifier(recipe="paper"), DIGITS.data, 2, "takes images"),
        (ConvolutionalClassifier(channels=4), IMAGES, 2, "recipe='paper'"),
        (BaselineClassifier("ttn"), IMAGES, 17, "holds 16 classes"),
    ],
)
def test_architecture_rejects_invalid_input(model, X, n_classes, message):
    with pytest.raises(InputError, match=message):
        model.fit(X[:40], np.arange(40) % n_classes)


def test_approximate_loading_converges_to_exact_outcomes():
    model = BaselineClassifier("cong", n_qubits=4, epochs=4, random_state=0)
    exact = model.fit(IMAGES[:80], LABELS[:80]).outcome_probabilities(IMAGES[:3])
    coarse, fine = (
        np.abs(model.outcome_probabilities(IMAGES[:3], max_loading_gates=n) - exact).max()
        for n in (0, 40)
    )
    assert fine < 0.01 < coarse
    noisy = model.predict_proba(IMAGES[:3], max_loading_gates=6, noise=qloom.Noise(0, 0.5))
    assert noisy.max() < model.predict_proba(IMAGES[:3], max_loading_gates=6).max()
