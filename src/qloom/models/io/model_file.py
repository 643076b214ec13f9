"""The translation between a fitted estimator and the content of its model file."""

import inspect
import os
from dataclasses import fields
from typing import Any, ClassVar, Protocol

import numpy as np

from qloom._utils.typing import Array
from qloom.errors import InputError
from qloom.models.io.archive import read_archive, wrap_corruption_errors, write_archive

RandomSource = np.random.RandomState | np.random.Generator

# The estimator class of each `kind`. `Estimator.__init_subclass__` adds to it.
KINDS: dict[str, Any] = {}
# These options do not define the model, so files omit them.
RUNTIME_OPTIONS = ("device", "threads", "allow_shift")
_INFERENCE_METHODS = (
    *("predict", "predict_proba", "predict_log_proba", "transform", "encode"),
    *("outcome_probabilities", "class_probabilities", "_compute_logits"),
)


class StoredEstimator(Protocol):
    """The members of `Estimator` that a model file needs."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    kind: ClassVar[str]
    classes_: Array

    def get_params(self, deep: bool = True) -> dict[str, Any]: ...


def write_model(path: str | os.PathLike[str], model: StoredEstimator) -> None:
    """Write the options and fitted attributes of an `Estimator`."""
    classes = model.classes_
    labels = list(classes.astype(str) if classes.dtype.kind in "SM" else classes)
    content = {
        "model": model.kind,
        "options": get_stored_options(model),
        "classes": {"dtype": classes.dtype.str, "labels": labels},
        "fitted": {key: getattr(model, name) for name, key in get_stored_keys(model).items()},
    }
    # A subclass that changes only training can be loaded where its code is not imported.
    subclass = type(model)
    base = next(cls for cls in subclass.__mro__ if cls.__module__.startswith("qloom."))
    if base is not subclass and all(
        getattr(subclass, name, None) is getattr(base, name, None) for name in _INFERENCE_METHODS
    ):
        content["base"] = vars(base)["kind"]
    write_archive(path, "model", content)


def read_model(path: str | os.PathLike[str]) -> Any:
    """Return the `Estimator` that `write_model` stored."""
    content = read_archive(path, "model")
    with wrap_corruption_errors(path, "model"):
        kind, options = content["model"], content["options"]
        if kind not in KINDS and "base" in content:
            kind = content["base"]
            valid_names = inspect.signature(KINDS[kind]).parameters
            options = {name: value for name, value in options.items() if name in valid_names}
        if kind not in KINDS:
            raise InputError(
                f"{path} contains the unknown model {kind!r}. Upgrade qloom, or import the module "
                "that defines its class."
            )
        if unknown := sorted(options.keys() - inspect.signature(KINDS[kind]).parameters.keys()):
            raise InputError(f"{path} sets the unknown option {unknown[0]!r}. Upgrade qloom.")
        model = KINDS[kind](**{name: _decode_option(value) for name, value in options.items()})
        # An attribute that is newer than the file is None.
        for name, key in get_stored_keys(model).items():
            setattr(model, name, content["fitted"].get(key))
        model.classes_ = np.array(content["classes"]["labels"], content["classes"]["dtype"])
    return model


def get_stored_options(model: StoredEstimator) -> dict[str, Any]:
    """Return the options that a file stores, as values that `pack` accepts."""
    options = model.get_params(deep=False)
    return {name: _encode_option(options[name]) for name in options if name not in RUNTIME_OPTIONS}


def get_stored_keys(model: StoredEstimator) -> dict[str, str]:
    """Map each fitted attribute to its key in the file."""
    fitted = [field for field in fields(model) if not field.init and field.name != "classes_"]
    return {field.name: field.metadata.get("key", field.name[:-1]) for field in fitted}


def _encode_option(value: Any) -> Any:
    if isinstance(value, RandomSource):
        return None
    if isinstance(value, dict):
        # JSON would convert keys, such as the labels in class_weight, to strings.
        return {"pairs": list(value.items())}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _decode_option(value: Any) -> Any:
    return dict(value["pairs"]) if isinstance(value, dict) else value
