"""The ring-tree's accuracy targets. `make accuracy` runs the long tests."""

import os
from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from qloom import TensorNetworkClassifier, data


def measure_accuracy(name, classes, per_class, n_seeds=3, **options):
    """Return the mean test accuracy in percent, exact and at 256 shots."""
    if not Path(os.environ.get("QLOOM_DATA", ""), name).is_dir():
        pytest.skip(f"QLOOM_DATA lacks {name}")
    images, scores = data.load(name, classes=classes, per_class=per_class), []
    for seed in range(n_seeds):
        model = TensorNetworkClassifier(random_state=seed, **options)
        outcomes = model.fit(images.X_train, images.y_train).outcome_probabilities(images.X_test)
        outcomes /= outcomes.sum(axis=1, keepdims=True)
        measured = np.random.default_rng(seed).multinomial(256, outcomes) / 256
        exact, sampled = map(model.class_probabilities, (outcomes, measured))
        correct = [model.classes_[p.argmax(axis=1)] == images.y_test for p in (exact, sampled)]
        scores.append(100 * np.mean([*correct, exact.max(axis=1)], axis=1))
    means = np.mean(scores, axis=0)
    print(f"\n{name} {classes} x {per_class} {options}: exact, 256 shots, confidence", end=" ")
    print(means.round(2), "exact by seed", np.round(scores, 2)[:, 0])
    return means[:2]


def test_best_recipe_learns_mnist_in_a_short_fit():
    exact, sampled = measure_accuracy("mnist", 10, 30, n_seeds=1, epochs=24)
    assert min(exact, sampled) >= 88.0


@pytest.mark.accuracy
@pytest.mark.parametrize(
    ("name", "classes", "per_class", "target"),
    [
        ("mnist", 10, 300, 99.0),
        ("mnist", 10, 200, 98.8),
        ("fashion-mnist", 10, 200, 86.76),
        ("mnist", 6, 200, 99.5),
        ("mnist", 10, 50, 97.5),
        ("mnist", 6, 50, 98.7),
        ("mnist", 4, 200, 99.6),
    ],
)
def test_best_recipe_reaches_image_accuracy(name, classes, per_class, target):
    exact, sampled = measure_accuracy(name, classes, per_class)
    assert exact >= target
    assert sampled >= exact - 0.3


@pytest.mark.accuracy
@pytest.mark.parametrize(("classes", "per_class", "target"), [(4, 300, 97.0), (6, 200, 91.0)])
def test_paper_recipe_reaches_accuracy_floor(classes, per_class, target):
    assert measure_accuracy("mnist", classes, per_class, n_seeds=5, recipe="paper")[0] >= target


@pytest.mark.accuracy
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_best_recipe_matches_classical_models_on_tables(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)

    def cross_validate(model, seed):
        folds = StratifiedKFold(5, shuffle=True, random_state=seed)
        return 100 * cross_val_score(model, X, y, cv=folds, error_score="raise").mean()

    peers = [
        np.mean([cross_validate(make_pipeline(StandardScaler(), peer), seed) for seed in range(3)])
        for peer in (LogisticRegression(max_iter=1000), SVC(C=10))
    ]
    accuracy = np.mean(
        [cross_validate(TensorNetworkClassifier(random_state=seed), seed) for seed in range(3)]
    )
    print(f"\n{name}: {accuracy:.2f}; logistic regression {peers[0]:.2f}, SVM {peers[1]:.2f}")
    assert accuracy >= max(peers) - 1


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.accuracy) for seed in range(1, 8))]
)
def test_best_recipe_learns_200_classes(seed):
    X, y = datasets.make_blobs(2_400, 10, centers=200, random_state=seed)
    X, X_test, y, y_test = train_test_split(X, y, test_size=800, stratify=y, random_state=0)
    assert TensorNetworkClassifier(random_state=seed).fit(X, y).score(X_test, y_test) > 0.99


@pytest.mark.accuracy
def test_best_recipe_converges_for_every_seed():
    X, y = datasets.load_iris(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
    models = [TensorNetworkClassifier(random_state=seed).fit(X, y) for seed in range(20)]
    worst = min(model.score(X_test, y_test) for model in models)
    print(f"\niris, the worst of 20 seeds: {100 * worst:.1f}")
    assert worst > 0.9
