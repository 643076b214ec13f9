import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from qloom import Circuit, Input, InputError, Operation, Weight
from qloom.models import CircuitClassifier
from qloom.studies import CONTROLS, compare, cross_validate

FAST_OPTIONS = {"n_qubits": 4, "encoder": "none", "epochs": 3}


@pytest.fixture(autouse=True)
def _shorten_head_training(monkeypatch):
    monkeypatch.setattr("qloom.models.training.classical_head._MIN_STEPS", 300)


def test_compare_runs_every_control(iris):
    result = compare(iris, n_qubits=4, epochs=2, augment=False, seeds=2, per_class=10)
    rows = {row["control"]: row for row in result.rows}
    assert list(rows) == ["model", *CONTROLS]
    assert {(row["status"], row["seeds"]) for row in result.rows} == {("completed", 2)}
    model, encoder_size = rows.pop("model"), rows["untrained"]["classical_parameters"]
    assert (model["circuit_parameters"], model["classical_parameters"]) == (28, encoder_size)
    assert rows["linear"]["classical_parameters"] == encoder_size + (4 + 1) * 3
    assert rows["matched"]["classical_parameters"] == encoder_size + (4 + 1) * 4 + (4 + 1) * 3
    assert [name for name in rows if rows[name]["circuit_parameters"]] == ["separable", "pca"]
    for row in rows.values():
        assert row["difference"] == pytest.approx(model["accuracy"] - row["accuracy"])
        assert 0 <= row["macro_f1"] <= 1
        assert list(row["precision"]) == list(row["recall"]) == sorted(set(iris.y_test))
    assert min(rows[name]["roc_auc"] for name in ("logistic", "svm", "boosting", "kernel")) > 0.9
    assert result.summary["verdict"] in str(result)


def test_compare_credits_circuit_that_alone_learns_parity():
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(400, 2))
    X, y = bits + rng.normal(0, 0.05, bits.shape), bits[:, 0] ^ bits[:, 1]
    rotations = [Operation("ry", q, Input(q)) for q in range(2)]
    parity = Circuit(2, [*rotations, Operation("cx", (0, 1)), Operation("ry", 1, Weight(0))], [1])
    model = CircuitClassifier(parity, scale=True, epochs=8, weights=[np.pi / 2])
    result = compare((X, y), model, seeds=5, controls=["linear", "matched", "separable"])
    assert result.rows[0]["accuracy"] == 1
    assert result.conclusions[0].startswith("The circuit added accuracy")
    assert "There is no matched network" in result.notes[-1]


@pytest.mark.parametrize("model", ["qcnn", "pixel-tree", "cong", "ttn"])
def test_compare_supports_architecture(model):
    digits = load_digits(n_class=2)
    data = digits.images[:60], digits.target[:60]
    result = compare(data, model, epochs=1, seeds=1, controls=["linear", "separable", "untrained"])
    assert not result.failures
    assert result.rows[1]["accuracy"] > 0.9
    assert 0 < result.rows[2]["circuit_parameters"] <= result.rows[0]["circuit_parameters"]


def test_compare_scores_scikit_learn_classifier_as_direct_fit(iris):
    controls = [KNeighborsClassifier(1), KNeighborsClassifier(60), "svm", LinearSVC()]
    rows = compare(iris, seeds=1, controls=controls, **FAST_OPTIONS).rows[2:]
    assert [row["name"] for row in rows] == [
        "KNeighborsClassifier",
        "KNeighborsClassifier 2",
        "LinearSVC",
    ]
    for row, model in zip(rows, [*controls[:2], controls[3]], strict=True):
        model.fit(iris.X_train, iris.y_train)
        assert row["accuracy"] == model.score(iris.X_test, iris.y_test)
        assert row["roc_auc"] > 0.9


def test_compare_names_better_scikit_learn_control(iris):
    controls = {"one neighbor": KNeighborsClassifier(1)}
    result = compare(iris, seeds=1, controls=controls, **FAST_OPTIONS | {"epochs": 1})
    assert ", and one neighbor " in result.conclusions[0]


def test_compare_with_folds_pairs_the_folds_of_cross_validate(iris):
    model, control = compare(iris, folds=3, seeds=2, controls=["logistic"], **FAST_OPTIONS).rows
    assert (
        model["accuracies"]
        == cross_validate(iris, folds=3, seeds=2, **FAST_OPTIONS).summary["accuracies"]
    )
    assert (control["seeds"], control["n_test"], len(control["accuracies"])) == (2, 150, 6)
    assert control["difference"] == pytest.approx(model["accuracy"] - control["accuracy"])
    low, high = control["difference_interval"]
    assert low < control["difference"] < high


def test_compare_gives_deterministic_control_a_nonzero_interval(iris):
    row = compare(iris, seeds=3, controls=["logistic"], **FAST_OPTIONS).rows[1]
    assert len(set(row["accuracies"])) == 1
    assert row["interval"][1] - row["interval"][0] > 0.1


def test_compare_judges_kernel_model_against_rbf_svm(iris):
    result = compare(iris, "kernel", seeds=1, per_class=10)
    controls = [row["control"] for row in result.rows]
    assert controls == ["model", "separable", "logistic", "svm", "boosting"]
    assert "an RBF SVM on the raw input (95% interval" in result.conclusions[0]


def test_compare_omits_kernel_control_that_is_too_large(iris, monkeypatch):
    monkeypatch.setattr("qloom.models.estimators.kernel.MAX_SAMPLES", 100)
    result = compare(iris, seeds=1, controls=["kernel"], **FAST_OPTIONS)
    assert (len(result.rows), result.failures) == (1, {})
    assert result.notes[-1].startswith("There is no quantum kernel SVM: The kernel matrix of 120")


def test_compare_passes_class_weight_to_every_baseline(iris):
    class_weight = {"setosa": 1, "versicolor": 1e-9, "virginica": 1}
    controls = ["logistic", "svm", "boosting"]
    rows = compare(iris, seeds=1, controls=controls, class_weight=class_weight, **FAST_OPTIONS).rows
    assert [row["recall"]["versicolor"] for row in rows[1:]] == [0, 0, 0]


def test_compare_accepts_complex_states():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    X = np.column_stack([np.ones(60), 1j * (1 - 2 * y)]) + rng.normal(0, 0.05, (60, 2))
    circuit = Circuit(1, [Operation("rx", 0, Weight(0))], amplitudes=[0, 1])
    result = compare((X, y), CircuitClassifier(circuit, epochs=2), seeds=1)
    assert not result.failures
    assert [row["accuracy"] for row in result.rows if row["control"] == "svm"] == [1]


def test_compare_states_that_reuploading_angles_are_a_linear_layer(iris):
    options = {"max_two_qubit_gates": 6, "epochs": 3, "controls": ["matched", "separable"]}
    result = compare(iris, "reuploading", seeds=1, **options)
    model, matched, separable = result.rows
    assert separable["circuit_parameters"] == model["circuit_parameters"]
    assert 1 <= matched["classical_parameters"] / model["circuit_parameters"] < 1.5
    assert result.conclusions[1].startswith("Removing the entangling gates")
    assert any("sparse linear layer" in note for note in result.notes)


def test_compare_labels_ideal_and_noisy_accuracy(iris):
    result = compare(iris, seeds=1, controls=["svm"], noise="0.4,0.9,0.45", **FAST_OPTIONS)
    assert {"Accuracy, ideal", "Accuracy, with noise"} < set(result.tables[0].header)
    assert ["noisy_accuracy" in row for row in result.rows] == [True, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"controls": ["svn"]}, "no control 'svn'"),
        ({"per_class": 41}, "per_class=41"),
        ({"controls": [LinearSVC]}, "controls must be a name or a scikit-learn classifier"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1, 1]}, "seeds must be distinct"),
        ({"n_qubits": 2, "encoder": "none", "controls": ["logistic"]}, "model failed for every"),
    ],
)
def test_compare_rejects_invalid_argument(iris, arguments, message):
    with pytest.raises(InputError, match=message):
        compare(iris, **arguments)
