"""The re-uploading classifier. The tests of every registered model cover the rest."""

import numpy as np
import pytest
from qiskit import transpile
from qiskit.quantum_info import Statevector
from qiskit.transpiler import CouplingMap
from sklearn.datasets import load_digits, make_blobs

import qloom
from qloom import ReuploadingClassifier

IMAGES, LABELS = load_digits().images, load_digits().target


@pytest.fixture(scope="module")
def model():
    model = ReuploadingClassifier(max_two_qubit_gates=18, epochs=60, random_state=0)
    return model.fit(IMAGES[::2], LABELS[::2])


def test_reuploading_learns_images_with_no_classical_parameter(model):
    assert model.score(IMAGES[1::2], LABELS[1::2]) > 0.9
    assert model.n_classical_parameters_ == 0


def test_reuploading_export_matches_qiskit_and_needs_no_routing(model):
    circuit = model.to_qiskit(IMAGES[1]).remove_final_measurements(inplace=False)
    expected = Statevector(circuit).probabilities(model.circuit_.measure)
    np.testing.assert_allclose(model.outcome_probabilities(IMAGES[1:2])[0], expected, atol=1e-9)
    transpiled = transpile(
        model.to_qiskit(),
        basis_gates=["rz", "sx", "x", "cz"],
        coupling_map=CouplingMap.from_heavy_hex(3),
        seed_transpiler=0,
    )
    assert transpiled.count_ops()["cz"] == 18


def test_reuploading_keeps_its_accuracy_under_device_noise(model):
    predicted = model.predict(IMAGES[1::2], noise="fake_fez", shots=1024, seed=0)
    assert np.mean(predicted == LABELS[1::2]) > model.score(IMAGES[1::2], LABELS[1::2]) - 0.02


def test_reuploading_widens_for_many_classes():
    X, y = make_blobs(800, 6, centers=20, random_state=0)
    model = ReuploadingClassifier(epochs=40, augment=False, random_state=0).fit(X[::2], y[::2])
    assert model.circuit_.n_qubits == 5
    assert model.score(X[1::2], y[1::2]) > 0.85


def test_reuploading_takes_color_images_of_any_size():
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    X = rng.integers(160, size=(120, 45, 70, 3), dtype=np.uint8)
    X[np.arange(120), :, :, y] += 60
    model = ReuploadingClassifier(epochs=30, random_state=0).fit(X[:80], y[:80])
    assert model.score(X[80:], y[80:]) > 0.95


def test_reuploading_ends_training_under_gate_noise():
    model = ReuploadingClassifier(epochs=4, noise=qloom.Noise(0.001, 0.01, 0.02), random_state=0)
    stages = [record["stage"] for record in model.fit(IMAGES[:200], LABELS[:200]).history_]
    assert stages[-1] == "noise"
    assert stages.count("noise") == 1
