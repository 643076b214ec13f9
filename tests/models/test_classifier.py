"""Training control and prediction options, which every variational classifier shares."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.base import clone

import qloom
from qloom import Circuit, CircuitClassifier, InputError, Operation, TensorNetworkClassifier
from qloom.circuits import Input, Weight
from qloom.errors import QloomWarning
from qloom.models import Design, OutcomeMap, QuantumClassifier, TrainingConfig, make_classifier
from qloom.models.preprocessing.transforms import Rescale
from qloom.models.training.trainer import Trainer

SMALL_MODEL = TensorNetworkClassifier(4, encoder="none", epochs=8, random_state=0)
ENCODER_MODEL = TensorNetworkClassifier(4, augment=False, epochs=5, random_state=0)


def configure(model, **options):
    return clone(model).set_params(**options)


@pytest.fixture(scope="module")
def small_model(iris):
    return clone(SMALL_MODEL).fit(*iris)


@pytest.fixture
def stages(monkeypatch):
    """The (samples, config, validation set) of each gradient descent stage."""
    calls, run_gradient_descent = [], Trainer.run_gradient_descent

    def record_call(self, stage, objective, samples, config, validation_set=None, **options):
        calls.append((samples, config, validation_set))
        return run_gradient_descent(
            self, stage, objective, samples, config, validation_set, **options
        )

    monkeypatch.setattr(Trainer, "run_gradient_descent", record_call)
    return calls


@pytest.mark.parametrize("name", ["ring-tree", "qcnn", "pixel-tree", "cong"])
@pytest.mark.filterwarnings("ignore::qloom.errors.QloomWarning")
def test_learning_rate_and_batch_size_reach_trainer(name, images, stages):
    model = make_classifier(name, epochs=1, learning_rate=0.003, batch_size=17).fit(*images)
    assert (stages[0][1].learning_rate, stages[0][1].batch_size) == (0.003, 17)
    assert {"learning_rate": 0.003, "batch_size": 17}.items() <= model.get_settings().items()


def test_get_settings_resolves_defaults_and_omits_unused_options(iris):
    settings = make_classifier("pixel-tree", epochs=2, random_state=0).fit(*iris).get_settings()
    assert {"n_qubits": 4, "batch_size": 32, "optimizer": "adam"}.items() <= settings.items()
    assert not {"image_size", "augment", "shots", "device"} & settings.keys()


@pytest.mark.parametrize("heavy_weight", [6, 6.5])
def test_sample_weight_decides_contradictory_labels(heavy_weight):
    X = np.random.default_rng(0).random((120, 1))
    y = np.r_[X[:60, 0] > 0.5, X[60:, 0] < 0.5]
    for heavy in slice(0, 60), slice(60, 120):
        weights = np.ones(120)
        weights[heavy] = heavy_weight
        model = configure(SMALL_MODEL, epochs=30).fit(X, y, sample_weight=weights)
        assert model.score(X[heavy], y[heavy]) > 0.8


def test_unit_and_zero_weights_equal_unweighted_subset(iris):
    X, y = iris
    weighted = clone(SMALL_MODEL).fit(X, y, sample_weight=y < 2)
    subset = clone(SMALL_MODEL).fit(X[:100], y[:100])
    np.testing.assert_array_equal(weighted.predict_proba(X[:100]), subset.predict_proba(X[:100]))


@pytest.mark.parametrize("weights", [-np.ones(150), np.zeros(150), np.ones(3), [np.nan] * 150])
def test_fit_rejects_invalid_sample_weight(weights, iris):
    with pytest.raises(InputError, match="sample_weight"):
        clone(SMALL_MODEL).fit(*iris, sample_weight=weights)


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_validation_set_shares_no_group_with_training_set(jitter, stages):
    rng, groups = np.random.default_rng(0), np.arange(240) % 60
    X = rng.random((60, 4))[groups] + rng.normal(0, jitter, (240, 4))
    clone(SMALL_MODEL).fit(X, groups % 2, groups=groups.astype(str) if jitter else None)
    training_set, _, validation_set = stages[0]
    distances = np.abs(training_set.inputs[:, None] - validation_set.inputs).max(axis=2)
    assert len(validation_set.labels) == 24
    assert distances.min() > 0.01


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("options", [{}, {"recipe": "paper", "epochs": 99}], ids=["adam", "cobyla"])
@pytest.mark.filterwarnings("ignore::qloom.errors.QloomWarning")
def test_callback_stops_training_and_keeps_model(raises, options, iris):
    def stop_after_two(record):
        if record["epoch"] == 2 and raises:
            raise StopIteration
        return record["epoch"] == 2

    model = configure(SMALL_MODEL, **options).fit(*iris, callback=stop_after_two)
    assert [record["epoch"] for record in model.history_] == [1, 2]
    assert model.predict(iris[0]).shape == (150,)


def test_stopped_fit_resumes_and_ignores_non_boolean_results(iris, small_model, tmp_path):
    options = {"checkpoint": tmp_path / "checkpoint", "resume": True}
    clone(SMALL_MODEL).fit(*iris, callback=lambda record: record["epoch"] == 3, **options)
    resumed = clone(SMALL_MODEL).fit(*iris, callback=len, **options)
    np.testing.assert_array_equal(resumed.weights_, small_model.weights_)


@pytest.mark.parametrize("model", [SMALL_MODEL, ENCODER_MODEL], ids=["fixed", "encoder"])
def test_warm_start_continues_loaded_model(model, iris, tmp_path):
    X, y = iris
    first = clone(model).fit(X[::2], y[::2])
    first.save(tmp_path / "model")

    def continue_training(**options):
        return qloom.load(tmp_path / "model").set_params(warm_start=True, **options).fit(X, y)

    idle, trained = continue_training(learning_rate=1e-9), continue_training(epochs=30)
    np.testing.assert_allclose(idle.weights_, first.weights_, atol=1e-6)
    np.testing.assert_array_equal(idle.steps_[0](X), first.steps_[0](X))
    assert trained.history_[: len(first.history_)] == first.history_
    assert trained.history_[-1]["loss"] < first.history_[-1]["loss"]
    assert "validation_loss" not in trained.history_[len(first.history_)]
    if first.encoder_arrays_:
        initial = first.encoder_arrays_["network"]
        np.testing.assert_allclose(idle.encoder_arrays_["network"], initial, atol=1e-6)
        assert not np.allclose(trained.encoder_arrays_["network"], initial)


def test_warm_start_without_encoder_state_trains_circuit_only(iris):
    model = configure(ENCODER_MODEL, warm_start=True).fit(*iris)
    encoded, weights, model.encoder_arrays_ = model.encode(iris[0]), model.weights_, None
    np.testing.assert_array_equal(model.fit(*iris).encode(iris[0]), encoded)
    assert not np.allclose(model.weights_, weights)


def test_warm_start_rejects_other_classes_features_or_circuit(iris):
    X, y = iris
    model = configure(SMALL_MODEL, warm_start=True).fit(X, y)
    with pytest.raises(InputError, match="requires the fitted classes"):
        model.fit(X, y + 1)
    with pytest.raises(InputError, match="3 features"):
        model.fit(X[:, :3], y)
    with pytest.raises(InputError, match="requires the fitted circuit"):
        model.set_params(n_qubits=5).fit(X, y)


def test_predict_with_shots_samples_outcomes(iris, small_model):
    X, noise = iris[0], qloom.Noise(readout=0.1)
    outcomes = small_model.outcome_probabilities(X, noise=noise)
    frequencies = qloom.engine.sample(outcomes, 16, np.random.default_rng(5))
    options = {"shots": 16, "noise": noise, "seed": 5}
    expected = small_model.class_probabilities(frequencies)
    np.testing.assert_array_equal(small_model.predict_proba(X, **options), expected)
    np.testing.assert_allclose(np.exp(small_model.predict_log_proba(X, **options)), expected)
    np.testing.assert_array_equal(small_model.predict(X, **options), expected.argmax(axis=1))
    assert (small_model.predict(X, shots=1) == small_model.predict(X, shots=1)).all()
    with pytest.raises(InputError, match="shots must be"):
        small_model.predict(X, shots=0)


def test_prediction_is_independent_of_chunks_and_threads(image_model, images, monkeypatch):
    expected = image_model.predict_proba(images[0])
    monkeypatch.setattr("qloom.models.preprocessing.transforms._MAX_CHUNK_SAMPLES", 7)
    monkeypatch.setattr(image_model, "threads", 2)
    np.testing.assert_allclose(image_model.predict_proba(images[0]), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("gate", "spread", "n_minority", "cause"),
    [
        ("rz", 1, 30, "does not depend on its inputs"),
        ("ry", 0, 30, "same for all samples"),
        ("ry", 0.1, 6, "class_weight='balanced'"),
    ],
)
def test_constant_prediction_warns_with_cause(gate, spread, n_minority, cause):
    circuit = Circuit(1, [Operation(gate, 0, Input(0)), Operation("ry", 0, Weight(0))])
    X, y = spread * np.random.default_rng(0).random((60, 1)), np.arange(60) < n_minority
    with pytest.warns(QloomWarning, match=cause):
        CircuitClassifier(circuit, epochs=20, random_state=0).fit(X, y)


def test_one_hot_targets_train_as_labels(iris, small_model):
    model = clone(SMALL_MODEL).fit(iris[0], np.eye(3)[iris[1]])
    np.testing.assert_array_equal(model.weights_, small_model.weights_)


def test_fit_is_unaffected_by_inference_mode(iris):
    with torch.inference_mode():
        model = clone(ENCODER_MODEL).fit(*iris)
    np.testing.assert_array_equal(model.weights_, clone(ENCODER_MODEL).fit(*iris).weights_)


def test_noisy_fraction_adds_final_stage_under_gate_noise(iris, stages):
    model = configure(SMALL_MODEL, noise=qloom.Noise(0.001, 0.01))
    model.fit_variant(*iris, lambda design: replace(design, noisy_fraction=0.2))
    assert [record["stage"] for record in model.history_[-3:]] == ["refit", "noise", "noise"]
    assert stages[-1][1].rows_per_epoch == pytest.approx(0.2 * 8 * 150 / 2, abs=1)


class RingClassifier(QuantumClassifier):
    def __init__(self, width=4, random_state=None):
        self.width, self.random_state = width, random_state

    def _design(self, training_data, trainer):
        circuit = qloom.circuits.ring_tree(self.width, training_data.n_classes)
        readout = OutcomeMap.modulo(circuit.n_outcomes, training_data.n_classes)
        weights = trainer.create_rng("weights").normal(0, 0.3, circuit.n_weights)
        steps = [Rescale.from_range(training_data.transform(), axis=0)]
        return Design(circuit, readout, weights, TrainingConfig(10, 16, 0.1), steps)


def test_subclass_without_kind_saves_and_loads(iris, tmp_path):
    model, path = RingClassifier(random_state=0).fit(*iris), tmp_path / "model"
    model.save(path)
    assert type(qloom.load(path)) is RingClassifier
    # Another process has not imported the class, and predicts from the file alone.
    script = f"import qloom; print(qloom.load({str(path)!r}).predict_proba([[5, 3, 4, 1]])[0, 1])"
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert float(output) == pytest.approx(model.predict_proba([[5, 3, 4, 1]])[0, 1])
