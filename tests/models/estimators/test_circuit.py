"""`CircuitClassifier` on circuits from Qiskit."""

import numpy as np
import pytest
from qiskit.circuit.library import real_amplitudes, z_feature_map, zz_feature_map
from qiskit.quantum_info import Statevector
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score

import qloom
from qloom import (
    BaselineClassifier,
    Circuit,
    CircuitClassifier,
    Input,
    InputError,
    Operation,
    Weight,
)
from qloom.models import make_classifier
from qloom.studies.controls.ablations import fit_ablation

FEATURE_MAP = zz_feature_map(4, reps=1)
QISKIT_CIRCUIT = FEATURE_MAP.compose(real_amplitudes(4))
CIRCUIT = qloom.from_qiskit(QISKIT_CIRCUIT, FEATURE_MAP.parameters, measure=[0, 1])


@pytest.mark.parametrize("data", ["iris", "wine"])
def test_circuit_classifier_learns_raw_tables(data, iris):
    X, y = iris if data == "iris" else load_wine(return_X_y=True)
    assert cross_val_score(CircuitClassifier(CIRCUIT, random_state=0), X, y, cv=3).mean() > 0.85


def test_small_angles_are_unscaled_and_clipped(iris, tmp_path):
    X, y = iris[0] / 8, iris[1]
    model = CircuitClassifier(CIRCUIT, epochs=2, weights=np.ones(16), random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    model = qloom.load(tmp_path / "model")
    state = Statevector(QISKIT_CIRCUIT.assign_parameters([*X[0], *model.weights_]))
    np.testing.assert_allclose(model.outcome_probabilities(X[:1])[0], state.probabilities([0, 1]))
    np.testing.assert_array_equal(
        model.encode([[99, 99, -99, 99]]), [[*X.max(0)[:2], X[:, 2].min(), X[:, 3].max()]]
    )


def test_scaling_limits_each_angle_range_to_pi(iris):
    features = z_feature_map(4, reps=1)
    circuit = qloom.from_qiskit(features.compose(real_amplitudes(4)), features.parameters)
    encoded = CircuitClassifier(circuit, scale=True, epochs=5).fit(*iris).encode(iris[0])
    # This map rotates each qubit by twice its input.
    np.testing.assert_allclose(np.ptp(encoded, axis=0), np.pi / 2)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (CircuitClassifier(QISKIT_CIRCUIT), "from_qiskit"),
        (CircuitClassifier(qloom.circuits.ring_tree(5)), "5 inputs, and X has 4"),
        (
            CircuitClassifier(
                qloom.from_qiskit(QISKIT_CIRCUIT, FEATURE_MAP.parameters, measure=[0])
            ),
            "2 outc",
        ),
        (CircuitClassifier(qloom.from_qiskit(QISKIT_CIRCUIT)), "needs inputs"),
        (CircuitClassifier(CIRCUIT, weights=[0.0]), r"\(16,\)"),
    ],
)
def test_circuit_classifier_rejects_invalid_input(model, message, iris):
    with pytest.raises(InputError, match=message):
        model.fit(*iris)


def test_auto_scale_keeps_inputs_that_are_already_angles():
    circuit = Circuit(1, [Operation("ry", 0, Input(0)), Operation("ry", 0, Weight(0))])
    X = np.random.default_rng(0).uniform(0, 2 * np.pi, (400, 1))
    y = np.cos(X[:, 0]) > 0
    model = make_classifier(circuit=circuit, random_state=0).fit(X, y)
    assert model.get_settings()["scale"] is False
    assert model.score(X, y) >= 0.99
    unscaled = CircuitClassifier(circuit, scale=False, random_state=0).fit(X, y)
    np.testing.assert_array_equal(unscaled.encode([[-3.0], [9.0]]), [[-3], [9]])


@pytest.mark.parametrize(("phase", "seed"), [(0, 1), (0, 3), (1.57, 4), (4, 2), (5, 0)])
def test_default_fit_separates_shifted_cosine(phase, seed):
    circuit = Circuit(1, [Operation("ry", 0, Input(0)), Operation("ry", 0, Weight(0))])
    X = np.random.default_rng(seed).uniform(0, 2 * np.pi, (100, 1))
    y = np.cos(X[:, 0] + phase) > 0
    model = CircuitClassifier(circuit, random_state=seed).fit(X, y)
    assert model.score(X, y) == 1
    grid = np.linspace(0, 2 * np.pi, 1000)
    assert model.score(grid[:, None], np.cos(grid + phase) > 0) > 0.99


@pytest.fixture(scope="module")
def states():
    """Noisy copies of |+i> and |-i> on 4 qubits, which differ only in their imaginary parts."""
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    phases = 1j ** np.bitwise_count(np.arange(16))
    noise = rng.normal(0, 0.2, (80, 32)).view(complex)
    return np.where(y[:, None], phases, phases.conj()) + noise, y


@pytest.mark.parametrize(
    "model",
    [
        BaselineClassifier("mera", epochs=20),
        CircuitClassifier(qloom.circuits.cong(2, n_qubits=4), epochs=20),
    ],
    ids=["baseline", "circuit"],
)
def test_complex_states_are_classified_unchanged(model, states, tmp_path):
    X, y = states
    model.set_params(random_state=0).fit(X[:60], y[:60]).save(tmp_path / "model")
    loaded = qloom.load(tmp_path / "model")
    assert loaded.circuit_.n_qubits == 4
    np.testing.assert_array_equal(loaded.encode(X), X)
    assert loaded.score(X[60:], y[60:]) == 1


def test_linear_head_reads_imaginary_parts(states, monkeypatch):
    monkeypatch.setattr("qloom.models.training.classical_head._MIN_STEPS", 100)
    assert fit_ablation(BaselineClassifier(), "linear", *states).score(*states) == 1


def test_states_of_wrong_width_are_rejected(states):
    with pytest.raises(InputError, match=r"2\*\*5.*\(16,\)"):
        BaselineClassifier(n_qubits=5).fit(*states)
