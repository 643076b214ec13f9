"""The controls that apply to a model."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, count
from typing import Any

from sklearn.base import clone

from qloom.errors import InputError, InvalidParameterError, ParameterRef
from qloom.models import Classifier, QuantumKernelClassifier, TensorNetworkClassifier
from qloom.studies.catalog import CONTROLS
from qloom.studies.controls.ablations import list_ablations
from qloom.studies.controls.baselines import BASELINES, ClassicalBaseline, SklearnClassifier
from qloom.studies.execution.trials import EstimatorSpec

type Controls = Sequence[Any] | Mapping[str, Any]


def select_controls(model: Classifier, controls: Controls | None) -> dict[str, EstimatorSpec]:
    """Return the built-in controls among `controls` in their usual order, then the user's own."""
    built_in = _build_default_controls(model)
    if controls is None:
        return built_in
    if isinstance(controls, Mapping):
        named = list(controls.items())
    else:
        controls = [controls] if isinstance(controls, str) else controls
        named = [(type(control).__name__, control) for control in controls]
    names = [control for _, control in named if isinstance(control, str)]
    if unknown := [name for name in names if name not in built_in]:
        valid = ", ".join(built_in)
        message = f": this model has no control {unknown[0]!r}; choose from {valid}."
        raise InputError(ParameterRef("controls"), message)
    specs = {name: spec for name, spec in built_in.items() if name in names}
    for label, control in named:
        if not isinstance(control, str):
            candidates = chain([label], (f"{label} {number}" for number in count(2)))
            name = next(name for name in candidates if name not in (*specs, *CONTROLS, "model"))
            specs[name] = wrap_estimator(control, "controls")
    return specs


def wrap_estimator(estimator: Any, parameter: str) -> EstimatorSpec:
    """Return the spec of a qloom or scikit-learn classifier that was passed as `parameter`."""
    if isinstance(estimator, type) or not all(
        hasattr(estimator, method) for method in ("fit", "predict", "get_params")
    ):
        raise InvalidParameterError(parameter, "a name or a scikit-learn classifier", estimator)
    if isinstance(estimator, Classifier):
        return EstimatorSpec(clone(estimator))
    return EstimatorSpec(SklearnClassifier(clone(estimator)), requires_real_input=True)


def _build_default_controls(model: Classifier) -> dict[str, EstimatorSpec]:
    specs = {name: EstimatorSpec(model, name) for name in list_ablations(model)}
    options = model.get_params(deep=False)
    if is_kernel := isinstance(model, QuantumKernelClassifier):
        specs["separable"] = EstimatorSpec(clone(model).set_params(entangle=False))
    encoder, is_ring_tree = options.get("encoder"), isinstance(model, TensorNetworkClassifier)
    if encoder in ("triplet", "pretrained") or (encoder == "auto" and is_ring_tree):
        # The options of the replaced encoder return to their defaults.
        defaults = {"pretrained": None, "augment": True}
        changes = {name: defaults[name] for name in defaults.keys() & options}
        specs["pca"] = EstimatorSpec(clone(model).set_params(encoder="pca", **changes))
    build_baseline = partial(EstimatorSpec, is_seeded=False, requires_real_input=True)
    for name in BASELINES:
        specs[name] = build_baseline(ClassicalBaseline(name, model.class_weight))
    if not is_kernel:
        kernel = QuantumKernelClassifier(class_weight=model.class_weight)
        specs["kernel"] = build_baseline(kernel, is_optional=True)
    return specs
