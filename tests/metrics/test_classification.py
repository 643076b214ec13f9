import numpy as np
import pytest
from sklearn import metrics

from qloom.metrics import ClassificationMetrics


@pytest.mark.parametrize("n_classes", [2, 3])
def test_metrics_equal_scikit_learn(n_classes):
    rng, classes = np.random.default_rng(0), np.array(list("abc"[:n_classes]))
    probabilities = rng.dirichlet(np.arange(1, n_classes + 1), 200)
    y = np.array([rng.choice(classes, p=row) for row in probabilities])
    predicted = classes[probabilities.argmax(axis=1)]
    actual = ClassificationMetrics.from_predictions(y, predicted, classes, probabilities)
    scores = probabilities[:, 1] if n_classes == 2 else probabilities
    assert actual.accuracy == metrics.accuracy_score(y, predicted)
    assert actual.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(y, predicted))
    assert actual.macro_f1 == pytest.approx(metrics.f1_score(y, predicted, average="macro"))
    assert actual.roc_auc == pytest.approx(metrics.roc_auc_score(y, scores, multi_class="ovr"))
    assert actual.precision["b"] == np.mean(y[predicted == "b"] == "b")
    assert actual.recall["b"] == np.mean(predicted[y == "b"] == "b")
    np.testing.assert_array_equal(actual.confusion, metrics.confusion_matrix(y, predicted))


def test_metrics_count_unknown_label_as_error():
    classes = np.array([1, 2])
    actual = ClassificationMetrics.from_predictions(
        np.array(["1", "x"]), np.array([1, 2]), classes, np.eye(2)
    )
    assert (actual.labels, actual.accuracy, actual.roc_auc) == ([1, 2, "x"], 0.5, 0.75)
    assert actual.precision == {"1": 1.0, "2": 0.0, "x": None}
    assert actual.recall == {"1": 1.0, "2": None, "x": 0.0}


def test_metrics_ignore_class_absent_from_test_set():
    y = np.array([0, 0])
    actual = ClassificationMetrics.from_predictions(y, y, np.arange(3), np.eye(3)[y])
    assert (actual.macro_f1, actual.balanced_accuracy, actual.roc_auc) == (1.0, 1.0, None)


def test_interval_counts_correlated_group_once():
    y, predicted = np.zeros(40, int), np.arange(40) % 4 // 3
    independent = ClassificationMetrics.from_predictions(y, predicted, np.arange(2))
    grouped = ClassificationMetrics.from_predictions(
        y.repeat(5), predicted.repeat(5), np.arange(2), groups=np.arange(40).repeat(5)
    )
    assert grouped.interval == pytest.approx(independent.interval)
