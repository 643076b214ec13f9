"""Where a run's data came from, stored without an absolute path."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qloom.data import NAMES

_PATH_KEYS = ("source", "test")


def make_paths_relative(arguments: Mapping[str, Any], run_path: Path) -> dict[str, Any]:
    """Return the arguments of `data.load`, with each path relative to the run directory."""
    stored: dict[str, Any] = {"source": None, **arguments}
    for key in _PATH_KEYS:
        if stored.get(key) and Path(stored[key]).is_absolute():
            relative = Path(os.path.relpath(stored[key], run_path.resolve())).as_posix()
            stored[key] = f"./{relative}" if relative in NAMES else relative
    return stored


def resolve_paths(stored: Mapping[str, Any], run_path: Path) -> dict[str, Any]:
    """Invert `make_paths_relative`. Data set names and absolute paths are unchanged."""
    return dict(stored) | {
        key: str(_locate_path(Path(stored[key]), run_path.resolve()))
        for key in _PATH_KEYS
        if isinstance(stored.get(key), str) and stored[key] not in NAMES
    }


def _locate_path(relative: Path, run_path: Path) -> Path:
    """Find the data, also if the run has moved. The caller verifies it by checksum."""
    expected = (run_path / relative).resolve()
    suffix = Path(*(part for part in relative.parts if part != ".."))
    ancestors = (*run_path.parents, Path.cwd(), *Path.cwd().parents)
    candidates = (expected, *(ancestor / suffix for ancestor in ancestors))
    return next(filter(os.path.exists, candidates), expected)
