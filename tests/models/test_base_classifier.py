import numpy as np
import pytest
from sklearn.metrics import accuracy_score

import qloom

RNG = np.random.default_rng(0)
LABELS = np.resize(["a", "b", "c"], 30)
X = RNG.normal(size=(30, 3)) + np.resize(np.eye(3), (30, 3))


@pytest.fixture(scope="module")
def model():
    return qloom.BaselineClassifier(epochs=20, random_state=0).fit(X, LABELS)


@pytest.mark.parametrize("sample_weight", [None, RNG.random(30)])
def test_score_matches_scikit_learn(model, sample_weight):
    expected = accuracy_score(LABELS, model.predict(X), sample_weight=sample_weight)
    assert model.score(X, LABELS[:, None], sample_weight) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(LABELS[:1], "inconsistent numbers"), (np.arange(30) % 3, "Mix of"), (X[:, 0], "Mix type")],
)
def test_score_rejects_mismatched_labels(model, labels, message):
    with pytest.raises(ValueError, match=message):
        model.score(X, labels)
