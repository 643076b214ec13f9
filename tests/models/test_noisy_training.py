"""Prediction and training under noise, and training from shots."""

import noise_reference
import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import log_loss

import qloom
from qloom import Noise, TensorNetworkClassifier
from qloom.engine import finite_shots

X, y = load_iris(return_X_y=True)
# A 1 is mostly read as 0, which training can compensate for.
ASYMMETRIC = Noise(0.002, 0.02, (0.0, 0.6))


def make_model(**options):
    return TensorNetworkClassifier(4, **{"encoder": "none", "random_state": 0} | options)


@pytest.fixture(scope="module")
def ideal():
    return make_model(epochs=40).fit(X, y)


def test_predict_applies_noise(ideal):
    rows, noise = X[::50], Noise(0.01, 0.05, 0.1)
    expected = noise_reference.probabilities(
        ideal.circuit_, noise, ideal.encode(rows), ideal.weights_
    )
    np.testing.assert_allclose(ideal.outcome_probabilities(rows, noise=noise), expected, atol=1e-9)
    np.testing.assert_allclose(
        ideal.predict_proba(rows, noise="0.01,0.05,0.1"), ideal.class_probabilities(expected)
    )


def test_correct_readout_restores_ideal_outcomes(ideal):
    noise = Noise(readout=(0.0, 0.6))
    corrected = noise.correct_readout(ideal.outcome_probabilities(X, noise=noise))
    assert (ideal.predict(X, noise=noise) != ideal.predict(X)).mean() > 0.2
    np.testing.assert_allclose(corrected, ideal.outcome_probabilities(X), atol=1e-9)


def test_fit_with_noise_lowers_noisy_loss_and_saves_noise(ideal, tmp_path):
    make_model(epochs=40, noise=ASYMMETRIC).fit(X, y).save(tmp_path / "model")
    noise_aware = qloom.load(tmp_path / "model")
    assert noise_aware.noise == noise_aware.noise_ == ASYMMETRIC
    assert (ideal.noise_, noise_aware.shots_spent_) == (None, 0)
    losses = [
        log_loss(y, model.predict_proba(X, noise=ASYMMETRIC)) for model in (noise_aware, ideal)
    ]
    assert losses[0] < losses[1] / 2
    exact = qloom.compile(noise_aware.circuit_, "float64").probabilities(
        noise_aware.encode(X), noise_aware.weights_
    )
    np.testing.assert_array_equal(noise_aware.outcome_probabilities(X), exact)


def test_fit_accepts_backend_name():
    model = make_model(epochs=1, noise="fake_manila").fit(X, y)
    assert 0 < model.noise_.one_qubit < model.noise_.two_qubit < 0.1
    assert len(model.noise_.readout) == len(model.circuit_.measure)


@pytest.mark.parametrize(("gradient", "epochs"), [("parameter-shift", 40), ("spsa", None)])
def test_fit_learns_from_shots(gradient, epochs):
    model = make_model(gradient=gradient, shots=256, epochs=epochs).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.85


@pytest.mark.parametrize(
    "options",
    [
        {"gradient": "parameter-shift", "epochs": 4},
        {"gradient": "spsa", "epochs": 4, "encoder": "triplet", "noise": ASYMMETRIC},
        {"recipe": "paper", "epochs": 31},
    ],
)
def test_history_counts_every_shot(options, monkeypatch):
    draws, sample = {}, finite_shots.sample

    def record_sample(probabilities, shots, rng):
        # Gradient descent may replay a draw. Each of COBYLA's evaluations is a new execution.
        key = len(draws) if "recipe" in options else probabilities.tobytes()
        draws[str(rng.bit_generator.state), key] = len(probabilities) * shots
        return sample(probabilities, shots, rng)

    monkeypatch.setattr(finite_shots, "sample", record_sample)
    model = make_model(shots=50, **options).fit(X, y)
    assert model.shots_spent_ == sum(draws.values()) > 0


def test_resumed_fit_samples_same_shots(tmp_path):
    def interrupt(record):
        if record["stage"] == "refit":
            raise KeyboardInterrupt

    options = {"gradient": "spsa", "epochs": 8, "noise": ASYMMETRIC}
    with pytest.raises(KeyboardInterrupt):
        make_model(**options).fit(X, y, checkpoint=tmp_path / "progress", callback=interrupt)
    resumed = make_model(**options).fit(X, y, checkpoint=tmp_path / "progress", resume=True)
    uninterrupted = make_model(**options).fit(X, y)
    assert (resumed.history_, resumed.inverse_temperature_) == (
        uninterrupted.history_,
        uninterrupted.inverse_temperature_,
    )
    np.testing.assert_array_equal(resumed.weights_, uninterrupted.weights_)


def test_dense_gates_require_spsa():
    pixels, labels = load_digits(n_class=2, return_X_y=True)
    images = pixels.reshape(-1, 8, 8)[:, 2:6, 2:6]
    model = qloom.PixelTreeClassifier(gradient="parameter-shift", epochs=30, random_state=0)
    with pytest.raises(qloom.InputError, match="No shift rule"):
        model.fit(images, labels)
    model.set_params(gradient="spsa").fit(images[::2], labels[::2])
    assert model.score(images[1::2], labels[1::2]) > 0.85


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 100}, "shots does not apply to gradient='exact'"),
        ({"gradient": "adjoint"}, "gradient must be one of"),
        ({"gradient": "spsa", "recipe": "paper"}, "COBYLA"),
        ({"noise": 0.01}, "noise must be"),
        ({"noise": "0.01"}, "three error rates"),
        ({"noise": "nowhere"}, "no backend"),
    ],
)
def test_fit_rejects_invalid_options(options, message):
    with pytest.raises(qloom.InputError, match=message):
        make_model(**options).fit(X, y)
