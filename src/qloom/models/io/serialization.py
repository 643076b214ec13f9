"""Serialization of a model's components to JSON and named arrays."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from qloom._utils.checksum import compute_checksum
from qloom._utils.typing import Array
from qloom.circuits import Circuit, Noise, from_dict, to_dict
from qloom.errors import InputError

_KINDS: dict[str, type[Serializable]] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Serializable:
    """A frozen dataclass that a model file can store: `class Clip(Transform, kind="clip")`.

    Its fields are JSON values, arrays, circuits and other instances. The kind and the field
    names are the file format, so they never change; a new field needs a default.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls.kind, _KINDS[kind] = kind, cls


def pack(value: Any, arrays: dict[str, Array], path: str = "") -> Any:
    """Convert `value` to JSON, and add each array to `arrays` under its path in the tree."""
    if isinstance(value, np.ndarray):
        # The safetensors writer scrambles arrays that are not in C order.
        arrays[path] = np.asarray(value, order="C")
        return {"$array": path}
    if isinstance(value, Circuit):
        return {"$circuit": to_dict(value)}
    if isinstance(value, Noise):
        return {"$noise": pack(vars(value), arrays, path)}
    if isinstance(value, Serializable):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"$kind": value.kind, **pack(fields, arrays, path)}
    prefix = f"{path}." if path else ""
    if isinstance(value, dict):
        return {key: pack(item, arrays, prefix + key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [pack(item, arrays, f"{prefix}{index}") for index, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def summarize_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Convert `settings` to JSON, with a checksum instead of each array."""
    arrays: dict[str, Array] = {}
    summary: dict[str, Any] = pack(settings, arrays)
    return summary | {name: compute_checksum([array]) for name, array in arrays.items()}


def unpack(value: Any, arrays: dict[str, Array]) -> Any:
    """Invert `pack`. Tuples are returned as lists."""
    if isinstance(value, list):
        return [unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        return arrays[value["$array"]]
    if "$circuit" in value:
        return from_dict(value["$circuit"])
    if "$noise" in value:
        return Noise(**value["$noise"])
    fields = {key: unpack(item, arrays) for key, item in value.items()}
    kind = fields.pop("$kind", None)
    if kind is None:
        return fields
    if kind not in _KINDS:
        raise InputError(f"The file contains the unknown component {kind!r}. Upgrade qloom.")
    return _KINDS[kind](**fields)
