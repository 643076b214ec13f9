"""Models by name or from a file. Importing this module loads no numerical library."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from qloom.errors import InputError, InvalidParameterError, ParameterRef
lazy from qloom.circuits import Circuit
lazy from qloom.models import estimators
lazy from qloom.models.base_classifier import Classifier
lazy from qloom.models.io.model_file import read_model

MODEL_FILE = "model.safetensors"
ARCHITECTURES = ("cong", "ttn", "mera")
# Each factory returns the model with its default options.
MODELS: dict[str, Callable[[], Classifier]] = {
    "ring-tree": lambda: estimators.TensorNetworkClassifier(),
    "reuploading": lambda: estimators.ReuploadingClassifier(),
    "qcnn": lambda: estimators.ConvolutionalClassifier(),
    "pixel-tree": lambda: estimators.PixelTreeClassifier(),
    **{name: partial(lambda a: estimators.BaselineClassifier(a), name) for name in ARCHITECTURES},
    "kernel": lambda: estimators.QuantumKernelClassifier(),
}


def make_classifier(
    model: str = "ring-tree", *, circuit: Circuit | None = None, **options: Any
) -> Classifier:
    """Create an unfitted classifier.

    Args:
        model: A name in `MODELS`, or "circuit".
        circuit: A `Circuit` to train instead of the default model. For "kernel", the feature map.
        **options: Constructor arguments. An option that is None keeps its default.

    Returns:
        The classifier, with its options validated.

    Raises:
        InputError: If an option is invalid, or does not apply to the model.
    """
    classifier: Classifier
    if circuit is not None and model in ("ring-tree", "circuit"):
        model, classifier = "circuit", estimators.CircuitClassifier(circuit)
    elif model in MODELS:
        classifier = MODELS[model]()
        if circuit is not None:
            options["feature_map" if model == "kernel" else "circuit"] = circuit
    elif model == "circuit":
        raise InputError(ParameterRef("model", model), " requires ", ParameterRef("circuit"), ".")
    else:
        raise InvalidParameterError("model", f"one of {', '.join(MODELS)}", model)
    valid_names = classifier.get_params(deep=False)
    options = {name: value for name, value in options.items() if value is not None}
    if unknown := [ParameterRef(name) for name in options if name not in valid_names]:
        valid = [ParameterRef(name) for name in valid_names]
        raise InputError(unknown, f" does not apply to the {model} model, which takes ", valid, ".")
    classifier.set_params(**options).check_options()
    return classifier


def load(path: str | os.PathLike[str], *, device: str = "cpu") -> Any:
    """Load a fitted estimator. Loading never runs stored code.

    Args:
        path: A model file, or a run directory.
        device: The device that the estimator predicts on.

    Returns:
        An instance of the class that was saved.
    """
    import_module("qloom.models.estimators")
    model = read_model(Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path))
    model.device = device
    return model


def load_classifier(path: str | os.PathLike[str], *, device: str = "cpu") -> Classifier:
    """Call `load`, and raise InputError unless the estimator is a classifier."""
    if not isinstance(model := load(path, device=device), Classifier):
        raise InputError(f"{path} contains a {type(model).__name__}, which is not a classifier.")
    return model
