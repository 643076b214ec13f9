"""Each estimator's export reproduces its outcomes, and the metadata reproduces its labels."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from qiskit import qpy
from qiskit.quantum_info import Statevector
from sklearn.datasets import load_digits

from qloom import data, engine, hardware
from qloom.models import make_classifier

MODELS = [
    ("ring-tree", {"encoder": "pca", "n_qubits": 5}),
    ("qcnn", {"kernel_size": 2, "image_size": 4}),
    ("qcnn", {"recipe": "paper", "kernel_size": 2, "channels": 2}),
    ("qcnn", {"recipe": "paper", "kernel_size": 2, "channels": 1, "readout": "separate"}),
    ("pixel-tree", {"image_size": 3}),
    ("cong", {"recipe": "paper", "block": "ttn"}),
    ("ttn", {"decoding": "qubit"}),
    ("mera", {}),
]


def decode_label(metadata, outcomes):
    """Return the label, using only the export's metadata."""
    if "outcome_labels" in metadata:
        outcome_labels = np.array(metadata["outcome_labels"], object)
        scores = [outcomes[outcome_labels == label].sum() for label in metadata["classes"]]
    elif "label_bits" in metadata:
        bits = np.arange(len(outcomes))[:, None] >> np.arange(len(metadata["label_bits"][0])) & 1
        scores = -np.linalg.norm(metadata["label_bits"] - outcomes @ bits, axis=1)
    else:
        masses = [[outcomes[s].sum() for s in sets] for sets in metadata["label_outcomes"]]
        scores = np.prod(np.array(masses) + metadata["floor"], axis=1)
    return metadata["classes"][np.argmax(scores)]


@pytest.mark.parametrize(("name", "options"), MODELS)
def test_to_qiskit_reproduces_outcomes_and_labels(name, options):
    digits = load_digits(n_class=3)
    X, y = digits.images[:60], np.array(["zero", "one", "two"])[digits.target[:60]]
    model = make_classifier(name, epochs=1, random_state=0, **options).fit(X, y)
    (circuit,) = qpy.load(io.BytesIO(hardware.dumps(model.to_qiskit(X[1]), "qpy")))
    state = Statevector(circuit.remove_final_measurements(inplace=False))
    outcomes = model.outcome_probabilities(X)
    np.testing.assert_allclose(state.probabilities(model.circuit_.measure), outcomes[1], atol=1e-9)
    assert [decode_label(circuit.metadata, row) for row in outcomes] == model.predict(X).tolist()
    # A barely trained model exercises only part of its readout.
    others = np.random.default_rng(0).dirichlet(np.full(outcomes.shape[1], 0.5), 50)
    expected = model.classes_[model.class_probabilities(others).argmax(axis=1)]
    assert [decode_label(circuit.metadata, row) for row in others] == expected.tolist()


@pytest.mark.accuracy
@pytest.mark.skipif(
    not Path(os.environ.get("QLOOM_DATA", "-"), "mnist").is_dir(), reason="QLOOM_DATA has no MNIST"
)
@pytest.mark.parametrize("name", ["ring-tree", "reuploading"])
def test_engine_noise_tracks_aer_on_fake_fez(name):
    mnist = data.load("mnist", per_class=300)
    model = make_classifier(name, random_state=0).fit(mnist.X_train, mnist.y_train)
    X, y = mnist.X_test[:500], mnist.y_test[:500]
    in_aer = hardware.outcome_frequencies(model, X, "fake_fez", 1024)
    ideal, noisy = (model.outcome_probabilities(X, noise=noise) for noise in (None, "fake_fez"))
    sampled = engine.sample(noisy, 1024, np.random.default_rng(0))
    exact, in_engine, measured = (
        np.mean(model.classes_[model.class_probabilities(outcomes).argmax(axis=1)] == y)
        for outcomes in (ideal, sampled, in_aer)
    )
    # The last is the distance that shot noise alone causes.
    pairs = [(ideal, in_aer), (noisy, in_aer), (noisy, sampled)]
    distances = [round(float(np.abs(a - b).sum(axis=1).mean()) / 2, 4) for a, b in pairs]
    print(f"{name}: {exact=:.1%} {in_engine=:.1%} {measured=:.1%} {distances=}")
    assert abs(in_engine - measured) <= 0.01
    assert distances[1] < 1.5 * distances[2]
