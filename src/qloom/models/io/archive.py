"""The container of model files and checkpoints: safetensors, with one JSON document beside it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.numpy

from qloom._utils.checksum import compute_checksum
from qloom._utils.files import write_atomically
from qloom._utils.format_version import check_format_version
from qloom._utils.typing import Array
from qloom.errors import InputError
from qloom.models.io.serialization import pack, unpack

FORMAT_VERSION = 1
_METADATA_KEY = "qloom"


def write_archive(path: str | os.PathLike[str], content_type: str, content: dict[str, Any]) -> None:
    """Atomically store `content`, a tree that `pack` accepts, tagged with `content_type`."""
    arrays: dict[str, Array] = {}
    document = {"holds": content_type, "version": FORMAT_VERSION, "content": pack(content, arrays)}
    document["sha256"] = _compute_digest(document, arrays)
    # One key of sorted JSON keeps the bytes the same from save to save.
    metadata = {_METADATA_KEY: json.dumps(document, sort_keys=True, separators=(",", ":"))}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_archive(path: str | os.PathLike[str], content_type: str) -> dict[str, Any]:
    """Return the content of an archive, after checking its type, version and checksum."""
    if not Path(path).is_file():
        raise InputError(f"There is no {content_type} file at {path}.")
    with wrap_corruption_errors(path, content_type):
        with safetensors.safe_open(path, framework="numpy") as file:
            document = json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}"))
            if document.get("holds") != content_type:
                raise InputError(f"{path} is a safetensors file, but not a qloom {content_type}.")
            check_format_version(path, document["version"], FORMAT_VERSION)
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        if document.pop("sha256") != _compute_digest(document, arrays):
            raise ValueError("its checksum does not match its contents")
        content: dict[str, Any] = unpack(document["content"], arrays)
    return content


@contextmanager
def wrap_corruption_errors(path: str | os.PathLike[str], content_type: str) -> Iterator[None]:
    """Convert the exceptions that a malformed file causes to InputError."""
    try:
        yield
    except InputError:
        raise
    except (
        safetensors.SafetensorError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{path} is corrupt, or is not a qloom {content_type}: {error}."
        ) from error


def _compute_digest(document: dict[str, Any], arrays: dict[str, Array]) -> str:
    parts: list[str | Array] = [json.dumps(document, sort_keys=True)]
    for name, array in sorted(arrays.items()):
        parts += [f"{name} {array.dtype.name} {list(array.shape)}", array]
    return compute_checksum(parts)
