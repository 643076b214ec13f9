"""The contract of every estimator: scikit-learn's checks, seeds, files and resuming."""

import inspect
import pickle
import random

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import qloom
from qloom import (
    Circuit,
    CircuitClassifier,
    Input,
    Operation,
    TensorNetworkClassifier,
    TripletAutoencoder,
    Weight,
)
from qloom.errors import InvalidParameterError
from qloom.models import MODELS, Augmentation, make_classifier

# A few epochs on the random data of the checks may leave a constant prediction.
pytestmark = pytest.mark.filterwarnings("ignore::qloom.errors.QloomWarning")


def build_circuit(n_qubits):
    """RY encoding, and a dense gate on all qubits."""
    encoding = [Operation("ry", qubit, Input(qubit)) for qubit in range(n_qubits)]
    weights = map(Weight, range((1 << n_qubits) * ((1 << n_qubits) - 1) // 2))
    return Circuit(n_qubits, [*encoding, Operation("orthogonal", range(n_qubits), weights)])


# The checks vary the feature count, which PCA adapts to the circuit.
CIRCUIT_MODEL = CircuitClassifier(build_circuit(3), encoder="pca", epochs=6)
DEFAULTS = [*(make() for make in MODELS.values()), TripletAutoencoder()]
FAST_MODELS = {name: make_classifier(name, epochs=4) for name in MODELS if name != "kernel"} | {
    "kernel": make_classifier("kernel", n_qubits=3, C=10, bandwidth=0.5),
    "kernel, projected": make_classifier("kernel", kernel="projected", n_qubits=3, C=10),
    "circuit": CIRCUIT_MODEL,
    "ring-tree, paper": TensorNetworkClassifier(2, recipe="paper", encoder="pca", epochs=30),
    "ring-tree, pca": TensorNetworkClassifier(4, encoder="pca", epochs=6),
    "autoencoder": TripletAutoencoder(3, epochs=3, augment=Augmentation(mirror=True)),
    "autoencoder, paper": TripletAutoencoder(3, recipe="paper", epochs=3),
}
CHECKED_MODELS = [
    # "mera" differs from "ttn" only in its circuit.
    *(FAST_MODELS[name] for name in MODELS if name not in ("ring-tree", "mera")),
    # Distillation has a high fixed cost, so only the default estimator's checks include it.
    TensorNetworkClassifier(4, augment=False, epochs=6),
    CIRCUIT_MODEL,
    TripletAutoencoder(3, epochs=1),
]


@parametrize_with_checks(CHECKED_MODELS)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.accuracy
@parametrize_with_checks(DEFAULTS)
def test_default_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def compute_output(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.transform(X)


def get_global_random_state():
    return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()


@pytest.fixture(scope="module", params=["table", "images"])
def dataset(request, iris, images):
    X, y = iris if request.param == "table" else images
    return X[::2], np.array(["ant", "bee", "cat"])[y[::2]]


@pytest.fixture(scope="module", params=FAST_MODELS)
def fitted(request, dataset):
    return clone(FAST_MODELS[request.param]).set_params(random_state=3).fit(*dataset)


def test_fit_depends_on_seed_and_preserves_global_state(fitted, dataset):
    before = get_global_random_state(), torch.get_num_threads()
    other = clone(fitted).set_params(random_state=None).fit(*dataset)
    assert not np.array_equal(compute_output(other, dataset[0]), compute_output(fitted, dataset[0]))
    assert (get_global_random_state(), torch.get_num_threads()) == before


def test_pickle_and_model_file_preserve_estimator(fitted, dataset, tmp_path):
    fitted.save(tmp_path / "model")
    for copy in pickle.loads(pickle.dumps(fitted)), qloom.load(tmp_path / "model"):
        assert copy.get_params() == fitted.get_params()
        assert copy.history_ == fitted.history_
        np.testing.assert_array_equal(copy.classes_, fitted.classes_, strict=True)
        np.testing.assert_array_equal(
            compute_output(copy, dataset[0]), compute_output(fitted, dataset[0])
        )


def test_resumed_fit_equals_uninterrupted_fit(fitted, dataset, tmp_path):
    if not fitted.history_:
        pytest.skip("A kernel model has no epochs to interrupt")
    records = []

    def interrupt(record):
        records.append(record)
        if len(records) in (1, len(fitted.history_) - 1):
            raise KeyboardInterrupt

    options = {"callback": interrupt, "checkpoint": tmp_path / "checkpoint", "resume": True}
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            clone(fitted).fit(*dataset, **options)
    clone(fitted).fit(*dataset, **options).save(tmp_path / "resumed")
    fitted.save(tmp_path / "uninterrupted")
    assert records == fitted.history_
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()


def test_grid_search_fits_every_model_in_two_processes(iris):
    pipeline = make_pipeline(StandardScaler(), FAST_MODELS["ring-tree"])
    models = [make_classifier(name, random_state=0) for name in MODELS if name != "ring-tree"]
    # Without the triplet encoder, the workers do not import PyTorch.
    models.append(TensorNetworkClassifier(4, encoder="none", epochs=30, random_state=0))
    grid = {pipeline.steps[-1][0]: models}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(*iris)
    assert search.cv_results_["mean_test_score"].min() > 0.85


def test_autoencoder_works_in_pipeline(images):
    X, y = images
    encoder = TripletAutoencoder(2, epochs=25, random_state=0)
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(X[:90], y[:90])
    assert pipeline.score(X[90:], y[90:]) > 0.85
    np.testing.assert_allclose(
        encoder.inverse_transform(encoder.transform(X)), encoder.reconstruct(X)
    )


def test_docstring_lists_every_option_and_fitted_attribute(fitted):
    attributes = [name for name in vars(fitted) if name.endswith("_")]
    for name in [*inspect.signature(type(fitted)).parameters, *attributes]:
        assert fitted.__doc__.count(f"\n    {name}: ") == 1, name


@pytest.mark.parametrize(("name", "value"), [("threads", 0), ("gradient", "bfgs"), ("bond", 1.5)])
def test_make_classifier_rejects_own_and_inherited_options(name, value):
    with pytest.raises(InvalidParameterError) as error:
        make_classifier("pixel-tree", **{name: value})
    assert (error.value.parameter, error.value.actual) == (name, value)
