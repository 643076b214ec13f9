import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_moons
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from qloom.studies.controls.baselines import ClassicalBaseline, SklearnClassifier
from qloom.studies.execution.trials import EstimatorSpec


def test_svm_fits_nonlinear_boundary():
    X, y = make_moons(300, noise=0.05, random_state=0)
    logistic, svm = (
        np.mean(ClassicalBaseline(method).fit(X, y).predict(X) == y)
        for method in ("logistic", "svm")
    )
    assert 0.8 < logistic < 0.92
    assert svm == 1


def test_boosting_finds_threshold_among_noise_columns():
    X = np.random.default_rng(0).lognormal(sigma=3, size=(300, 10))
    y = (X[:, 0] > 1) & (X[:, 1] < 3)
    model = ClassicalBaseline("boosting").fit(X[:60], y[:60])
    assert np.mean(model.predict(X[60:]) == y[60:]) > 0.9
    assert model.n_classical_parameters_ >= 100


def test_tuning_keeps_groups_together():
    rng, groups = np.random.default_rng(0), np.arange(60).repeat(5)
    centers = rng.normal(size=(60, 2))
    y = (centers[:, 0] + rng.normal(0, 1, 60) > 0)[groups]
    X = centers[groups] + rng.normal(0, 0.001, (300, 2))
    # With leaking folds, the least regularized SVM wins by memorizing the groups.
    leaking = ClassicalBaseline("svm").fit(X, y).get_settings()
    grouped = ClassicalBaseline("svm").fit(X, y, groups).get_settings()
    assert grouped["C"] * grouped["gamma"] < leaking["C"] * leaking["gamma"]


@pytest.mark.parametrize("is_pipeline", [False, True])
def test_sklearn_classifier_takes_text_columns(is_pipeline):
    X = pd.DataFrame({"color": ["red", "blue"] * 10, "size": np.arange(20) % 3 / 2})
    estimator = RandomForestClassifier(5)
    if is_pipeline:
        estimator = make_pipeline(make_column_transformer((OneHotEncoder(), ["color"])), estimator)
    y = np.arange(20) % 2
    assert SklearnClassifier(estimator, 0).fit(X, y).predict(X).tolist() == y.tolist()


def test_baseline_keeps_format_1_settings():
    assert EstimatorSpec(ClassicalBaseline("svm")).settings == {
        "model": "qloom.studies.classical.RawBaseline",
        "options": {"method": "svm"},
        "change": None,
    }
