"""The files of a run, and the rules that keep one run from destroying another.

`started.json` exists while a run is unfinished. The results are written together at the end, so
an earlier run in the same directory stays usable until then.
"""

import io
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

from qloom._utils.files import write_atomically
from qloom._utils.format_version import check_format_version
from qloom._utils.outputs import OutputDirectory, compute_file_checksum
from qloom._utils.typing import Array
from qloom.errors import InputError, ParameterRef
from qloom.models import Classifier

FORMAT_VERSION = 2
DEFAULT_PARENT = Path("runs")
_FIGURES = "figures/"
_RESUME, _OVERWRITE = ParameterRef("resume", True), ParameterRef("overwrite", True)
_FORMAT_1_KEYS = {
    *("format", "accuracy", "interval", "balanced_accuracy", "n_test", "n_train", "n_qubits"),
    *("circuit_parameters", "classical_parameters", "seconds", "labels", "confusion", "data"),
    *("shots_needed", "accuracy_by_shots", "shots_spent", "qloom_version", "model_checksum"),
    "settings",
}


@dataclass(frozen=True)
class RunDirectory:
    """The paths of a run's files, and the operations that write them."""

    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def fingerprints(self) -> Path:
        return self.path / "training-hashes.npy"

    @property
    def figures(self) -> Path:
        return self.path / _FIGURES

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def jobs(self) -> Path:
        return self.path / "jobs"

    @property
    def started(self) -> Path:
        return self.path / "started.json"

    @property
    def is_finished(self) -> bool:
        return self.metrics.exists() and not self.started.exists()

    @classmethod
    def create(cls, name: str) -> Self:
        """Create the first of runs/NAME, runs/NAME-2, ... that does not exist."""
        DEFAULT_PARENT.mkdir(exist_ok=True)
        for number in count(1):
            path = DEFAULT_PARENT / (name if number == 1 else f"{name}-{number}")
            with suppress(FileExistsError):
                path.mkdir()
                break
        return cls(path)

    @classmethod
    def find_resumable(cls, name: str, settings: dict[str, Any]) -> Self | None:
        """Return the latest directory from `create` that is unfinished and has these settings.

        The fallbacks are a finished one with these settings, then any unfinished one.
        """
        pattern = re.compile(re.escape(name) + r"(?:-(\d+))?")
        candidates = {}
        for directory in map(cls, DEFAULT_PARENT.glob("*")):
            if match := pattern.fullmatch(directory.path.name):
                rank = directory.read_settings() == settings, directory.started.exists()
                if any(rank):
                    candidates[*rank, int(match[1] or 1)] = directory
        return candidates[max(candidates)] if candidates else None

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Reserve the directory for one job. Remove it afterwards if it is new and empty."""
        is_removable = not self.path.exists() or self.path.parent == DEFAULT_PARENT
        try:
            with OutputDirectory(self.path).lock():
                yield
        finally:
            if is_removable:
                with suppress(OSError):
                    self.path.rmdir()

    def read_settings(self) -> dict[str, Any] | None:
        """Return the settings of the unfinished run, or else those of the finished one."""
        path = next(filter(Path.exists, (self.started, self.metrics)), None)
        return None if path is None else _read_record(path)["settings"]

    def read_metrics(self) -> dict[str, Any]:
        """Return the contents of `metrics.json`. Raise InputError if it lacks a required key."""
        if not self.metrics.is_file():
            if self.started.exists():
                raise InputError(
                    f"{self.path} is unfinished. Repeat its training with ", _RESUME, "."
                )
            raise InputError(
                f"{self.path} is not a run: expected a directory with "
                f"{self.model.name} and {self.metrics.name}."
            )
        match metrics := _read_record(self.metrics):
            case {
                "accuracy": float() | int(),
                "interval": [float() | int(), float() | int()],
                "n_train": int(),
                "n_test": int(),
                "model_checksum": str(),
                "settings": {"model": str(), "test_set": str()},
                "data": {"arguments": {"source": _}, "schema": dict()},
            }:
                return metrics
        raise InputError(
            f"{self.metrics} is corrupt: a required key is missing or has a wrong type."
        )

    def read_fingerprints(self) -> Array | None:
        """Return the hashes of the training samples, or None if the run has no such file."""
        if not self.fingerprints.exists():
            return None
        try:
            return np.asarray(np.load(self.fingerprints), np.uint64)
        except (ValueError, EOFError, TypeError) as error:
            raise InputError(f"{self.fingerprints} is corrupt ({error}).") from error

    def check_replaceable(self) -> None:
        """Raise InputError if finishing a run here would replace a file that is not qloom's."""
        paths = [self.metrics, self.model, self.report, self.fingerprints]
        # A checkpoint is the run's own only if the run's start record is beside it.
        if not (self.started.exists() and self.read_settings()):
            paths.append(self.checkpoint)
        self._get_outputs().check(path.name for path in paths)

    def check_unused(self) -> None:
        if self.started.exists():
            raise InputError(
                f"{self.path} holds an unfinished run. Set one of ", [_RESUME, _OVERWRITE], "."
            )
        if self.metrics.exists() or self.model.exists():
            raise InputError(
                f"{self.path} already holds a run. To replace it, set ", _OVERWRITE, "."
            )

    def check_same_settings(self, settings: dict[str, Any]) -> None:
        stored = self.read_settings() or {}
        if changed := [key for key in stored | settings if stored.get(key) != settings.get(key)]:
            record = _read_record(self.started if self.started.exists() else self.metrics)
            if record["format"] == 1 and set(changed) <= {"training_set", "test_set"}:
                raise InputError(
                    f"Cannot resume {self.path}: its data has changed, or was split by an earlier "
                    "release that did not keep groups together. To train it again, set ",
                    _OVERWRITE,
                    " in place of ",
                    _RESUME,
                    ".",
                )
            reason = f"it was started with other settings or data ({', '.join(changed)})"
            raise InputError(
                f"Cannot resume {self.path}: {reason}. Repeat its command, or omit ", _RESUME, "."
            )

    def start(self, settings: dict[str, Any]) -> None:
        self.checkpoint.unlink(missing_ok=True)
        write_atomically(self.started, _encode_record({"settings": settings}))

    def remove_incomplete_run(self) -> None:
        """Undo `start`, unless there is progress to resume from."""
        if not self.checkpoint.exists():
            self.started.unlink(missing_ok=True)

    def finish(
        self, model: Classifier, fingerprints: Array, metrics: dict[str, Any], page: str
    ) -> None:
        """Write the results together, in place of an earlier run's, and delete the checkpoint."""
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=self.path) as staging:
            model.save(staged_model := Path(staging, self.model.name))
            metrics = metrics | {"model_checksum": compute_file_checksum(staged_model)}
            files = {self.model.name: staged_model.read_bytes()}
        np.save(buffer := io.BytesIO(), fingerprints)
        files[self.fingerprints.name] = buffer.getvalue()
        files[self.report.name] = page.encode(errors="replace")
        files[self.metrics.name] = _encode_record(metrics)
        outputs = self._get_outputs()
        outputs.write(files, [name for name in outputs.list_written() if name.startswith(_FIGURES)])
        self.checkpoint.unlink(missing_ok=True)
        self.started.unlink()

    def write_report(self, page: str | None, figures: Mapping[str, bytes]) -> None:
        """Write `page`, unless it is None, and the figure files."""
        files = {_FIGURES + name: data for name, data in figures.items()}
        if page is not None:
            files[self.report.name] = page.encode(errors="replace")
        self._get_outputs().write(files)

    def _get_outputs(self) -> OutputDirectory:
        return OutputDirectory(self.path, legacy_names=self._find_format_1_files(), kind="run")

    def _find_format_1_files(self) -> list[str]:
        """Return the unchanged files of a format 1 run, which has no manifest of checksums."""
        try:
            metrics = self.read_metrics()
        except InputError:
            return []
        is_original = metrics["format"] == 1 and metrics.keys() <= _FORMAT_1_KEYS
        if not is_original or _encode_record(metrics) != self.metrics.read_bytes():
            return []
        names = [self.metrics.name]
        if self.model.is_file() and compute_file_checksum(self.model) == metrics["model_checksum"]:
            names.append(self.model.name)
        # That release wrote the report before the metrics, so a later time means an edit.
        if self.report.is_file() and self.report.stat().st_mtime <= self.metrics.stat().st_mtime:
            heading = f'<p class="accuracy">{metrics["accuracy"]:.2%}'
            names += [self.report.name] * (heading.encode() in self.report.read_bytes())
        return names


def _encode_record(record: dict[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT_VERSION} | record, indent=2, default=str).encode() + b"\n"


def _read_record(path: Path) -> dict[str, Any]:
    problem = f"{path} is corrupt, or was not written by qloom"
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = int(record["format"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{problem} ({error!r}).") from error
    check_format_version(path, version, FORMAT_VERSION)
    if not isinstance(record.get("settings"), dict):
        raise InputError(f"{problem}: it has no settings.")
    return record
