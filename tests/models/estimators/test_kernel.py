import os
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_classification
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

import qloom
from qloom import InputError, kernels
from qloom.errors import TooCostlyError
from qloom.models import QuantumKernelClassifier, make_classifier
from qloom.models.training.svm import SupportVectorMachine


@pytest.mark.parametrize("n_classes", [2, 4])
def test_support_vector_machine_reproduces_svc_margins(n_classes):
    X, y = make_classification(90, 6, n_informative=4, n_classes=n_classes, random_state=0)
    gram, weights = X @ X.T, np.linspace(0.5, 2, 90)
    machine = SupportVectorMachine.fit(gram, y, 0.5, weights)
    svc = SVC(C=0.5, kernel="precomputed", decision_function_shape="ovo").fit(gram, y, weights)
    margins = np.full((90, n_classes, n_classes), np.inf)
    first, second = np.triu_indices(n_classes, 1)
    pairwise = svc.decision_function(gram).reshape(90, -1) * (-1 if n_classes == 2 else 1)
    margins[:, first, second], margins[:, second, first] = pairwise, -pairwise
    logits = machine.compute_logits(gram[:, machine.support])
    np.testing.assert_allclose(logits, margins.min(axis=2), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "C", "expected"),
    [("linearly_separable_10d", 10, 49 / 60), ("hidden_manifold-6manifold-10d", 1, 51 / 60)],
)
def test_iqp_kernel_reproduces_published_accuracy(name, C, expected):
    directory = Path(os.environ.get("QLOOM_DATA", ""), "qml-benchmarks")
    if not directory.is_dir():
        pytest.skip("QLOOM_DATA has no qml-benchmarks")
    train, test = (
        np.loadtxt(directory / f"{name}_{split}.csv", delimiter=",") for split in ("train", "test")
    )
    model = QuantumKernelClassifier("iqp", C=C, bandwidth=1).fit(train[:, :-1], train[:, -1])
    assert model.score(test[:, :-1], test[:, -1]) == pytest.approx(expected)


@pytest.mark.parametrize("kernel", ["fidelity", "projected"])
def test_kernel_classifier_equals_svc_on_scaled_features(kernel):
    X, y = make_classification(120, 4, random_state=1, flip_y=0.2)
    # The test samples exceed the training range, so that clipping would show.
    X[80:] *= 1.5
    scaled = MinMaxScaler((-np.pi / 2, np.pi / 2)).fit(X[:80]).transform(X)
    feature_map = kernels.iqp(4, 2)
    if kernel == "fidelity":
        features = kernels.compute_gram_matrix(feature_map, scaled, scaled[:80])
        svc = SVC(C=3, kernel="precomputed")
    else:
        features = kernels.compute_pauli_features(feature_map, scaled)
        svc = SVC(C=3, gamma=1 / (4 * features[:80].var()))
    expected = svc.fit(features[:80], y[:80]).predict(features[80:])
    named = QuantumKernelClassifier(None, kernel, 3, bandwidth=1, repeats=2).fit(X[:80], y[:80])
    np.testing.assert_array_equal(named.predict(X[80:]), expected)
    custom = make_classifier("kernel", circuit=feature_map, kernel=kernel, C=3)
    np.testing.assert_array_equal(custom.fit(scaled[:80], y[:80]).predict(scaled[80:]), expected)


def test_bandwidth_search_beats_full_range_on_linear_task():
    X = np.random.default_rng(0).uniform(-1, 1, (300, 8))
    y = X.sum(axis=1) > 0
    tuned, fixed = (
        QuantumKernelClassifier(bandwidth=bandwidth, random_state=0).fit(X[:150], y[:150])
        for bandwidth in (None, 1)
    )
    assert tuned.get_settings()["bandwidth"] == tuned.bandwidth_ < 1
    assert tuned.score(X[150:], y[150:]) > max(fixed.score(X[150:], y[150:]) + 0.05, 0.9)


def test_default_kernel_reduces_images_and_is_calibrated():
    digits = load_digits(n_class=5)
    X, y = digits.images[::2], digits.target[::2]
    model = QuantumKernelClassifier(random_state=0).fit(X[::2], y[::2])
    assert model.circuit_.n_qubits == 10
    accuracy = model.score(X[1::2], y[1::2])
    assert accuracy > 0.93
    assert model.predict_proba(X[1::2]).max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize("kernel", ["fidelity", "projected"])
def test_shots_converge_to_exact_kernel(kernel, iris):
    options = {"kernel": kernel, "C": 1, "bandwidth": 1, "random_state": 0}
    model = QuantumKernelClassifier(**options).fit(*iris)
    exact = model.predict_proba(iris[0])
    few, many = (np.abs(model.predict_proba(iris[0], shots=n) - exact).max() for n in (10, 10**8))
    assert many < 0.01 < few
    sampled = QuantumKernelClassifier(shots=1000, **options).fit(*iris)
    assert sampled.shots_spent_ == 1000 * (150 * 149 // 2 if kernel == "fidelity" else 3 * 150)
    assert sampled.score(*iris) > 0.93


def test_noise_applies_to_projected_kernel_only(iris):
    X, y = iris
    noise, model = qloom.Noise(0.02, 0.1, 0.1), QuantumKernelClassifier(C=1, bandwidth=1)
    with pytest.raises(InputError, match="kernel='projected'"):
        model.fit(X, y).predict(X, noise=noise)
    model.set_params(kernel="projected").fit(X, y)
    confidence = [model.predict_proba(X, noise=n).max(axis=1).mean() for n in (noise, None)]
    assert confidence[0] < confidence[1]


def test_class_with_one_sample_or_one_group_is_fitted(iris):
    X, y = iris[0][:101], iris[1][:101]
    groups = np.where(y == 0, 0, np.arange(101))
    model = QuantumKernelClassifier(random_state=0).fit(X, y, groups=groups)
    assert model.predict_proba(X).shape == (101, 3)
    assert model.score(X[:100], y[:100]) == 1


@pytest.mark.parametrize(
    ("shape", "n_classes", "options", "message"),
    [
        ((20_001, 2), 2, {}, "20,001 samples"),
        ((600, 2), 300, {}, "256 classes"),
        ((2_000, 30), 2, {"n_qubits": 30}, "on 30 qubits"),
    ],
)
def test_kernel_classifier_rejects_oversized_problem(shape, n_classes, options, message):
    X, y = np.random.default_rng(0).random(shape), np.arange(shape[0]) % n_classes
    with pytest.raises(TooCostlyError, match=message):
        QuantumKernelClassifier(**options).fit(X, y)
