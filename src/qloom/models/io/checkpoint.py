"""The state that lets an interrupted fit resume exactly."""

import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from qloom._utils.typing import Array
from qloom.errors import InputError
from qloom.models.io.archive import read_archive, wrap_corruption_errors, write_archive
from qloom.models.io.serialization import summarize_settings

_WRITE_INTERVAL_SECONDS = 1.0
# The option whose default has changed since revision 1: its name, old value and new value.
_REVISION_1_DEFAULT = ("n_qubits", "8", "null")


@dataclass(frozen=True)
class TrainingState:
    """The state of a fit at the end of an epoch. The field names are keys of the checkpoint.

    All randomness derives from the seed, the stage and the epoch, so no generator is stored.
    """

    seed: int
    threads: int
    history: list[dict[str, Any]] = field(default_factory=list)
    stages: dict[str, dict[str, Array]] = field(default_factory=dict)
    # Counts changes to the default architectures and training, so that an older fit can resume.
    revision: int = 2


class Checkpoint:
    """A file with the latest `TrainingState`, written at most once a second and on exit."""

    def __init__(
        self, path: str | os.PathLike[str], data_checksum: str, settings: dict[str, Any]
    ) -> None:
        self._path, self._data_checksum = Path(path), data_checksum
        # Stored as text, or `read_archive` would convert some settings back to objects.
        self._settings = {
            name: json.dumps(value, sort_keys=True)
            for name, value in summarize_settings(settings).items()
        }
        self._pending: tuple[TrainingState, int] | None = None
        self._next_write_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._flush()

    def read(self) -> TrainingState | None:
        """Return the stored state, or None if the file does not exist."""
        if not self._path.exists():
            return None
        content = read_archive(self._path, "checkpoint")
        with wrap_corruption_errors(self._path, "checkpoint"):
            if content.pop("data") != self._data_checksum:
                raise self._make_mismatch_error("other data")
            is_revision_1 = content.setdefault("revision", 1) == 1
            # A setting that is newer than the file has no stored value to compare with.
            for name, stored in content.pop("settings").items():
                current = self._settings.get(name, "absent")
                is_old_default = (name, stored, current) == _REVISION_1_DEFAULT and is_revision_1
                if current != stored and not is_old_default:
                    raise self._make_mismatch_error(f"{name}={stored:.80}, not {current:.80}")
            return TrainingState(**content)

    def update(self, state: TrainingState) -> None:
        """Schedule `state` for writing. Its arrays must not change; its history may grow."""
        self._pending = state, len(state.history)
        if time.monotonic() >= self._next_write_time:
            self._flush()

    def _flush(self) -> None:
        if self._pending is None:
            return
        state, n_records = self._pending
        content = vars(state) | {"history": state.history[:n_records]}
        content |= {"data": self._data_checksum, "settings": self._settings}
        write_archive(self._path, "checkpoint", content)
        self._pending, self._next_write_time = None, time.monotonic() + _WRITE_INTERVAL_SECONDS

    def _make_mismatch_error(self, difference: str) -> InputError:
        return InputError(
            f"Cannot resume: {self._path} was created with {difference}. "
            "Use the original data and settings, or start again without resuming."
        )
