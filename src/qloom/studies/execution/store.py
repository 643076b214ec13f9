"""Trial results on disk.

Each invocation of a study appends JSON lines to its own file in `trials/`, so a killed process can
truncate only its last line.
"""

import json
import os
import secrets
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from qloom._utils.format_version import check_format_version
from qloom.errors import InputError
from qloom.models import EncoderState, read_archive, write_archive
from qloom.studies.execution.trial_result import Status, TrialResult
from qloom.studies.execution.trials import Trial

FORMAT_VERSION = 1
_SYNC_INTERVAL_SECONDS = 1.0


class Store:
    """The trial results in `directory`. If it is None, they are kept only in memory.

    Attributes:
        results: Every result of each trial key, the oldest first.
    """

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self.results: defaultdict[str, list[TrialResult]] = defaultdict(list)
        self._file: BinaryIO | None = None
        self._next_sync_time = 0.0
        for path in sorted(directory.glob("trials/*.jsonl")) if directory else ():
            self._read_log(path)

    def close(self) -> None:
        if self._file:
            os.fsync(self._file.fileno())
            self._file.close()

    def find_reusable(self, trial: Trial) -> TrialResult | None:
        """Return a result that the current code computed without failing, if there is one."""
        for result in self.results.get(trial.key, ()):
            if result.status is not Status.FAILED and trial.spec.is_current(result):
                return result
        return None

    def find_any(self, trial: Trial) -> TrialResult | None:
        """Return a reusable result, or else the latest one, even if it is stale or failed."""
        results = self.results.get(trial.key) or [
            result
            for result in self.results.get(trial.unversioned_key, ())
            if result.code_checksum is None
        ]
        return self.find_reusable(trial) or (results[-1] if results else None)

    def add_result(self, trial: Trial, result: TrialResult) -> None:
        self.results[trial.key].append(result)
        if self.directory is None:
            return
        if self._file is None:
            name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}.jsonl"
            (self.directory / "trials").mkdir(parents=True, exist_ok=True)
            self._file = (self.directory / "trials" / name).open("xb")
        header = {"format": FORMAT_VERSION, "key": trial.key, "settings": trial.settings}
        self._file.write(json.dumps(header | result.to_dict()).encode() + b"\n")
        self._file.flush()
        # A flush survives a kill. A power failure may lose the trials since the last fsync.
        if time.monotonic() >= self._next_sync_time:
            os.fsync(self._file.fileno())
            self._next_sync_time = time.monotonic() + _SYNC_INTERVAL_SECONDS

    def read_encoder(self, key: str) -> EncoderState | None:
        """Return None if the encoder is missing or corrupt, so that it is trained again."""
        if self.directory is not None:
            with suppress(InputError):
                return read_archive(self.directory / "encoders" / f"{key}.safetensors", "encoder")
        return None

    def add_encoder(self, key: str, state: EncoderState) -> None:
        if self.directory is not None:
            write_archive(self.directory / "encoders" / f"{key}.safetensors", "encoder", state)

    def _read_log(self, path: Path) -> None:
        for line in path.read_bytes().splitlines():
            # A truncated line is ignored, so its trial runs again.
            with suppress(json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
                record = json.loads(line)
                check_format_version(path, record["format"], FORMAT_VERSION)
                result = TrialResult.from_dict(record)
                self.results[record["key"]].append(result)
