"""Each ablation changes what its name says, and nothing else."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris, make_moons
from sklearn.linear_model import LogisticRegression

from qloom.models import QuantumClassifier, make_classifier
from qloom.studies.controls.ablations import NoMatchError, fit_ablation, get_circuit_size

IRIS = load_iris(return_X_y=True)
DIGITS = load_digits(n_class=2)


@pytest.fixture(autouse=True)
def _shorten_head_training(monkeypatch):
    monkeypatch.setattr("qloom.models.training.classical_head._MIN_STEPS", 300)


def test_matched_head_is_nonlinear_and_linear_head_is_not():
    X, y = make_moons(300, noise=0.05, random_state=0)
    model = make_classifier(n_qubits=8, encoder="none", epochs=1, random_state=0)
    linear, matched = (fit_ablation(model, name, X, y) for name in ("linear", "matched"))
    logistic_accuracy = LogisticRegression().fit(X, y).score(X, y)
    assert linear.score(X, y) == pytest.approx(logistic_accuracy, abs=0.03)
    assert matched.score(X, y) > logistic_accuracy + 0.05
    assert (matched.predict_proba(X).argmax(axis=1) == matched.predict(X)).all()
    assert get_circuit_size(matched, "matched") == (0, 0)
    head_size = matched.n_classical_parameters_ - linear.n_classical_parameters_ + (8 + 1) * 2
    assert 0 <= head_size - matched.circuit_.n_weights < 8 + 1 + 2


def test_matched_head_is_rejected_for_circuit_with_few_weights():
    with pytest.raises(NoMatchError, match="256 inputs"):
        fit_ablation(make_classifier("cong"), "matched", DIGITS.images, DIGITS.target)


@pytest.mark.parametrize("encoder", ["none", "triplet"])
def test_untrained_circuit_keeps_initial_weights(encoder):
    def fit(epochs):
        model = make_classifier(encoder=encoder, augment=False, epochs=epochs, random_state=0)
        return fit_ablation(model, "untrained", *IRIS)

    short, long = fit(1), fit(3)
    assert np.array_equal(short.weights_, long.weights_)
    assert np.array_equal(short.encode(IRIS[0]), long.encode(IRIS[0])) == (encoder == "none")


def test_separable_circuit_has_independent_outcome_bits():
    model = make_classifier("mera", epochs=1, random_state=0)
    entangled, separable = (
        abs(np.linalg.det(fitted.outcome_probabilities(IRIS[0][:1]).reshape(2, 2)))
        for fitted in (fit_ablation(model, name, *IRIS) for name in (None, "separable"))
    )
    assert separable < 1e-12 < 1e-4 < entangled


@pytest.mark.parametrize(("name", "n_objectives"), [("separable", 2), ("untrained", 0)])
def test_multi_start_uses_ablated_circuit(monkeypatch, name, n_objectives):
    circuits, build_objective = [], QuantumClassifier._build_objective

    def record_circuit(self, design, *arguments):
        circuits.append(design.simulation_circuit or design.circuit)
        return build_objective(self, design, *arguments)

    monkeypatch.setattr(QuantumClassifier, "_build_objective", record_circuit)
    model = make_classifier("qcnn", recipe="paper", starts=3, epochs=1, random_state=0)
    fitted = fit_ablation(model, name, DIGITS.images[:40], DIGITS.target[:40])
    assert circuits == [fitted.circuit_] * n_objectives


def test_encoder_state_skips_encoder_training_and_changes_no_weight():
    model = make_classifier("ttn", encoder="triplet", epochs=2, random_state=0)
    shared = fit_ablation(model, None, *IRIS, encoder_state=model.fit_encoder(*IRIS))
    assert {record["stage"] for record in shared.history_} == {"circuit"}
    np.testing.assert_array_equal(shared.weights_, model.fit(*IRIS).weights_)


def test_separable_kernel_has_no_entangling_gates():
    fitted = fit_ablation(make_classifier("kernel", C=1, bandwidth=1), "separable", *IRIS)
    assert {operation.n_qubits for operation in fitted.circuit_.operations} == {1}
    assert get_circuit_size(fitted, "separable") == (4, 0)


def test_reuploading_controls_keep_features_and_parameter_count():
    X, y = DIGITS.images[:120], DIGITS.target[:120]
    model = make_classifier("reuploading", epochs=3, random_state=0)
    full, separable, matched = (
        fit_ablation(model, name, X, y) for name in (None, "separable", "matched")
    )
    rotations = [operation for operation in full.circuit_.operations if operation.params]
    assert list(separable.circuit_.operations) == rotations != list(full.circuit_.operations)
    np.testing.assert_array_equal(matched.encode(X), full.encode(X))
    excess = matched.n_classical_parameters_ - full.n_circuit_parameters_
    assert 0 <= excess <= full.circuit_.n_inputs + 2
