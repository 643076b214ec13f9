"""Resolution of user options into arguments for `data.load` and for a classifier.

The command line and sweep files share it, so an option means the same in both.
"""

import inspect
import os
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

lazy from sklearn.base import clone

from qloom import data, models
from qloom.circuits import Circuit
from qloom.errors import InputError, InvalidParameterError, ParameterRef
lazy from qloom import hardware


def split_options(
    source: data.Source, options: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `options` into those of `data.load` and those of `build_classifier`.

    Args:
        source: The data that will be loaded.
        options: Values by parameter name. A value of None is omitted.

    Returns:
        The load options and the model options.
    """
    load_names = {*inspect.signature(data.load).parameters}
    load_names |= {field.name for field in fields(data.ReadOptions)}
    model_options = {name: value for name, value in options.items() if value is not None}
    if not data.is_image_directory(source):
        # Image arrays are loaded at full size, and the model resizes them.
        load_names.remove("image_size")
    elif options.get("pretrained") or options.get("encoder") == "pretrained":
        model_options.setdefault("image_size", data.PRETRAINED_IMAGE_SIZE)
    load_options = {name: model_options.pop(name) for name in load_names & model_options.keys()}
    return load_options, model_options


def load_dataset(source: data.Source, **options: Any) -> tuple[data.Dataset, dict[str, Any]]:
    """Load `source` with the load options among `options`, and also return the model options."""
    load_options, model_options = split_options(source, options)
    dataset = data.load(source, **load_options)
    if "image_size" in model_options and dataset.train.X.ndim < 3:
        raise InputError(ParameterRef("image_size"), f" is for images, and {source} is a table.")
    return dataset, model_options


def build_classifier(
    load_options: Mapping[str, Any], model: str | models.Classifier | None = None, **options: Any
) -> models.Classifier:
    """Return an unfitted classifier for data that is loaded with `load_options`.

    Args:
        load_options: From `split_options`, or `Dataset.arguments`.
        model: A key of `qloom.models.MODELS`, or a classifier to clone. None selects the
            ring-tree model, or a `CircuitClassifier` if `options` has a `circuit`.
        options: Parameters of the estimator. `augment` may be a mapping of `Augmentation` fields.
            `circuit` may be a path, with `inputs` as for `read_circuit`.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(options.get("augment"), Mapping):
        options["augment"] = _build_augmentation(options["augment"])
    if model == "ring-tree" and "circuit" in options:
        raise InputError(
            ParameterRef("circuit"), " replaces ", ParameterRef("model", model), ". Omit one."
        )
    if isinstance(options.get("circuit"), str | os.PathLike):
        options["circuit"] = read_circuit(options["circuit"], options.pop("inputs", "x"))
    elif "inputs" in options:
        raise InputError(
            ParameterRef("inputs"), " requires a file as ", ParameterRef("circuit"), "."
        )

    if isinstance(model, models.Classifier):
        classifier: models.Classifier = clone(model).set_params(**options)
    else:
        classifier = models.make_classifier(
            get_model_name(model, options.get("circuit")), **options
        )
    # Otherwise the encoder would downscale images that were loaded at a requested size.
    parameters = classifier.get_params()
    if (size := load_options.get("image_size")) and "image_size" in parameters:
        classifier.set_params(image_size=options.get("image_size", size))
    classifier.check_options()
    return classifier


def assign_shots(classifier: models.Classifier, shots: int | None) -> int | None:
    """Set `shots` on the classifier if it can train with them, and return those for testing.

    A classifier that trains with shots is tested with them only if it also has `noise`.
    """
    is_for_training = classifier.can_train_with_shots
    classifier.set_params(shots=shots if is_for_training else None).check_options()
    return None if is_for_training and getattr(classifier, "noise", None) is None else shots


def get_model_name(model: str | models.Classifier | None, circuit: object = None) -> str:
    """Return the name of the model that `build_classifier` builds from these arguments."""
    if model is None:
        return "ring-tree" if circuit is None else "circuit"
    return model.kind if isinstance(model, models.Classifier) else model


def read_circuit(path: str | os.PathLike[str], inputs: str = "x") -> Circuit:
    """Read a circuit to train from an OpenQASM or QPY file.

    Args:
        path: The file.
        inputs: The name prefix of the parameters that take a sample. The rest are weights.
    """
    circuit = hardware.load_circuit(path, inputs)
    if not circuit.n_inputs:
        raise InputError(
            f"{path} has no parameter whose name starts with {inputs!r}, so it takes no data. Set ",
            ParameterRef("inputs"),
            " to the prefix of its input parameters.",
        )
    return circuit


def _build_augmentation(values: Mapping[str, Any]) -> models.Augmentation:
    defaults = asdict(models.Augmentation())
    for name, value in values.items():
        if name not in defaults or isinstance(value, bool) != isinstance(defaults[name], bool):
            forms = (key if isinstance(v, bool) else f"{key}={v:g}" for key, v in defaults.items())
            raise InvalidParameterError("augment", f"on, off, or any of {','.join(forms)}", name)
    return models.Augmentation(**values)
