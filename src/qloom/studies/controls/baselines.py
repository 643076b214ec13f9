"""Classical classifiers on the raw input: the built-in baselines, and a user's own estimators."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_sample_weight
lazy from sklearn.ensemble import HistGradientBoostingClassifier
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.model_selection import GridSearchCV, PredefinedSplit
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.svm import SVC

from qloom._utils.typing import Array
from qloom.data import assign_folds, sample_stratified
from qloom.models import TrainingData
from qloom.models.preprocessing.transforms import Transform, apply_transforms, flatten_samples

BASELINES = ("logistic", "svm", "boosting")
_N_FOLDS = 3
_MAX_TUNING_SAMPLES = 2_000


class SklearnClassifier(BaseEstimator):  # type: ignore[misc]
    """Runs a scikit-learn classifier on any data that qloom reads.

    The estimator gets flattened pixels in [0, 1], or a table's columns as unscaled numbers, with
    categories one-hot encoded and missing values imputed. A `Pipeline` gets a table unchanged.

    Args:
        estimator: An unfitted classifier.
        random_state: Replaces each `random_state` of the estimator that is None.
    """

    n_classical_parameters_: int | None = None
    _transforms: list[Transform]

    def __init__(self, estimator: Any, random_state: int | None = None) -> None:
        self.estimator = estimator
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Array | None = None) -> Self:
        data, model = TrainingData.read(X, y), clone(self.estimator)
        parameters = model.get_params()
        has_pipeline = any(isinstance(part, Pipeline) for part in [model, *parameters.values()])
        self._reader = data.reader
        self._transforms = [data.reader] if data.is_images or not has_pipeline else []
        unseeded = [k for k, v in parameters.items() if k.endswith("random_state") and v is None]
        model.set_params(**dict.fromkeys(unseeded, self.random_state))
        self._model = model.fit(self._transform(X), y)
        self.classes_ = np.asarray(model.classes_)
        return self

    def predict(self, X: Any) -> Array:
        return np.asarray(self._model.predict(self._transform(X)))

    def predict_proba(self, X: Any) -> Array | None:
        """Return probabilities, or else decision values, of shape (n_samples, n_classes)."""
        if hasattr(self._model, "predict_proba"):
            return np.asarray(self._model.predict_proba(self._transform(X)))
        if not hasattr(self._model, "decision_function"):
            return None
        scores = np.asarray(self._model.decision_function(self._transform(X)))
        return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores

    def get_settings(self) -> dict[str, Any]:
        return {"estimator": " ".join(repr(self.estimator).split())}

    def _transform(self, X: Any) -> Any:
        if not self._transforms:
            return X
        checked = self._reader.check(X, "The baseline")
        return flatten_samples(apply_transforms(self._transforms, checked))


class ClassicalBaseline(SklearnClassifier):
    """A deterministic classifier on pixels in [0, 1], or on standardized columns.

    Args:
        method: "logistic" for logistic regression, "svm" for an RBF support vector machine, or
            "boosting" for gradient-boosted trees. The first two are tuned by cross-validation.
    """

    # Stored trial keys contain this string.
    kind = "qloom.studies.classical.RawBaseline"

    def __init__(self, method: str, class_weight: Any = None) -> None:
        self.method = method
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, groups: Array | None = None) -> Self:
        data = TrainingData.read(X, y)
        self.classes_, self._reader, self._transforms = data.classes, data.reader, [data.reader]
        # Trees are invariant to scale, and the standardizer's clipping would only lose information.
        if not data.is_images and self.method != "boosting":
            self._transforms.append(data.fit_standardizer())
        features, y = self._transform(X), data.classes[data.labels]
        model, grid = self._build_model(features)
        # The weakest penalties do not converge on linearly separable classes.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if len(next(iter(grid.values()))) > 1 and (cv := _split_for_tuning(data, groups)):
                search = GridSearchCV(model, grid, cv=cv, refit=False, error_score="raise")
                model.set_params(**search.fit(features, y).best_params_)
            # The trees' own class_weight is keyed by class index, not by label.
            is_weighted = self.method == "boosting" and self.class_weight
            sample_weight = compute_sample_weight(self.class_weight, y) if is_weighted else None
            self._model = model.fit(features, y, sample_weight=sample_weight)
        self._settings = {name: model.get_params()[name] for name in grid}
        self.n_classical_parameters_ = self._count_parameters()
        return self

    def get_settings(self) -> dict[str, Any]:
        return self._settings | {"class_weight": self.class_weight}

    def _build_model(self, features: Array) -> tuple[Any, dict[str, list[Any]]]:
        """Return the estimator, and the candidate values of its hyperparameters."""
        if self.method == "logistic":
            model = LogisticRegression(class_weight=self.class_weight, max_iter=1000)
            return model, {"alpha": [1, 10, 0.1, 100, 0.01]}
        if self.method == "svm":
            gamma = float(1 / (features.shape[1] * features.var() or 1))
            grid = {"C": [10.0, 1.0, 100.0], "gamma": [gamma, gamma / 4, gamma * 2]}
            return SVC(class_weight=self.class_weight, gamma=gamma), grid
        # The default of 20 samples in a leaf would leave a small training set unsplit.
        leaf_size = int(np.clip(len(features) // 30, 1, 20))
        settings = {"max_iter": 100, "learning_rate": 0.1, "min_samples_leaf": leaf_size}
        model = HistGradientBoostingClassifier(**settings, early_stopping=False, random_state=0)
        return model, {name: [value] for name, value in settings.items()}

    def _count_parameters(self) -> int:
        if self.method == "boosting":
            # Each node has one threshold or one leaf value. scikit-learn has no public count.
            count = sum(len(tree.nodes) for trees in self._model._predictors for tree in trees)
        else:
            names = ["coef_"] if self.method == "logistic" else ["support_vectors_", "dual_coef_"]
            count = sum(getattr(self._model, name).size for name in [*names, "intercept_"])
        return int(count + sum(transform.n_parameters for transform in self._transforms))


def _split_for_tuning(data: TrainingData, groups: Array | None) -> list[tuple[Array, Array]]:
    """Return stratified, grouped folds of a subsample. Empty if some fold would lack a class."""
    rng, counts = np.random.default_rng(0), np.bincount(data.labels)
    quotas = np.round(counts * min(_MAX_TUNING_SAMPLES / counts.sum(), 1)).clip(_N_FOLDS)
    subset = sample_stratified(data.labels, quotas, rng.permutation(len(data.labels)))
    labels = data.labels[subset]
    folds = assign_folds(labels, _N_FOLDS, rng, None if groups is None else groups[subset])
    splits = [(subset[train], subset[test]) for train, test in PredefinedSplit(folds).split()]
    has_all_classes = all(len(set(data.labels[train])) == len(counts) for train, _ in splits)
    return splits if has_all_classes else []
