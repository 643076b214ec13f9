"""The ownership rule for every output: qloom replaces a file only if it wrote those bytes.

A hidden manifest in each output directory records the checksums of the files written there.
"""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

lazy import filelock

from qloom._utils.files import write_together
from qloom.errors import InputError, InvalidParameterError, ParameterRef

MANIFEST_NAME = ".qloom-outputs.json"
_WRITE_LOCK_SECONDS = 60
_OUT = ParameterRef("out")

type Inputs = Iterable[str | os.PathLike[str] | None]


class OutputDirectory:
    """A directory that may also hold the user's files. File names are relative POSIX paths.

    Args:
        path: The directory. It is created by `lock` and `write`.
        inputs: Paths that the job reads. They are never replaced, even if qloom wrote them.
        legacy_names: Files that the caller has verified as the unchanged output of a release
            that wrote no manifest. Ignored for any name that the manifest lists.
        kind: What is written. An output replaces only one of its own kind, so that predictions
            never replace a study's table, nor a study a run's report.
    """

    def __init__(
        self, path: Path, inputs: Inputs = (), legacy_names: Iterable[str] = (), kind: str = "study"
    ) -> None:
        if path.exists() and not path.is_dir():
            raise InvalidParameterError("out", "a directory, not a file", str(path))
        self.path, self._kind = path, kind
        self._inputs = [Path(item).expanduser() for item in inputs if item is not None]
        self._legacy = {name: [compute_file_checksum(path / name)] for name in legacy_names}

    def lock(self) -> AbstractContextManager[None]:
        """Reserve the directory for one job. Raise InputError if another job has reserved it."""
        return self._hold_lock(".qloom-job.lock", timeout=0)

    def list_written(self) -> list[str]:
        """Return the names of the files that qloom wrote here, whether or not they changed."""
        return list(self._read_checksums())

    def check(self, names: Iterable[str]) -> None:
        """Raise InputError unless each of `names` may be written. Call it before long work."""
        checksums = self._read_checksums()
        for name in names:
            if conflict := self._find_conflict(name, checksums):
                location = "The working directory" if self.path == Path() else self.path
                raise InputError(
                    f"{location} already holds {name}, which {conflict}. qloom replaces only its "
                    "own unchanged files: move this one, or choose another ",
                    _OUT,
                    ".",
                )

    def write(self, files: Mapping[str, bytes], obsolete: Iterable[str] = ()) -> None:
        """Write all of `files`, in order, or none of them.

        Args:
            files: Contents by name.
            obsolete: Earlier outputs to delete afterwards. One that the user changed is kept.
        """
        with self._hold_lock(".qloom-write.lock", _WRITE_LOCK_SECONDS):
            self.check(files)
            previous = self._read_checksums()
            checksums = {
                key: value for key, value in previous.items() if (self.path / key).exists()
            }
            for name, data in files.items():
                # The current checksum stays valid, in case the process dies between two renames.
                current = [compute_file_checksum(self.path / name)] if name in checksums else []
                checksums[name] = [*current, hashlib.sha256(data).hexdigest()]
            manifest = self._read_manifest() | {self._kind: checksums}
            contents = {MANIFEST_NAME: json.dumps(manifest, indent=1).encode(), **files}
            if self._is_manifest_foreign():
                del contents[MANIFEST_NAME]
            write_together({self.path / name: data for name, data in contents.items()})
            for name in previous.keys() & set(obsolete) - files.keys():
                if not self._find_conflict(name, previous):
                    (self.path / name).unlink(missing_ok=True)

    def _find_conflict(self, name: str, checksums: Mapping[str, list[str]]) -> str | None:
        path = self.path / name
        if not path.exists(follow_symlinks=False):
            return None
        if path.is_symlink() or not path.is_file():
            return "is not a regular file"
        if any(item.exists() and item.samefile(path) for item in self._inputs):
            return "is an input of this command"
        if not path.stat().st_size:
            return None
        if name not in checksums:
            return f"qloom has no record of writing as {self._kind} output"
        is_unchanged = compute_file_checksum(path) in checksums[name]
        return None if is_unchanged else "has changed since qloom wrote it"

    def _read_checksums(self) -> dict[str, list[str]]:
        """Return the valid checksums of each file of this kind."""
        # A manifest may be untrusted, so it cannot name files outside its directory.
        root = self.path.resolve()
        return self._legacy | {
            name: checksums
            for name, checksums in self._read_manifest().get(self._kind, {}).items()
            if (root / name).resolve().is_relative_to(root)
        }

    def _read_manifest(self) -> dict[str, dict[str, list[str]]]:
        try:
            manifest = json.loads((self.path / MANIFEST_NAME).read_bytes())
            return {
                kind: {name: list(checksums) for name, checksums in files.items()}
                for kind, files in manifest.items()
            }
        except OSError, ValueError, AttributeError, TypeError:
            return {}  # An unreadable manifest proves nothing.

    def _is_manifest_foreign(self) -> bool:
        """Return whether another user owns the manifest in a sticky directory, such as /tmp."""
        manifest = self.path / MANIFEST_NAME
        is_sticky = bool(self.path.stat().st_mode & stat.S_ISVTX)
        return is_sticky and manifest.exists() and manifest.stat().st_uid != os.geteuid()

    @contextmanager
    def _hold_lock(self, name: str, timeout: float) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / name, timeout=timeout)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise InputError(
                f"Another qloom job is writing to {self.path}. Wait, or choose another ", _OUT, "."
            ) from error
        try:
            yield
        finally:
            # Unlinked while still held: filelock retries when it has locked an unlinked file.
            with suppress(OSError):
                (self.path / name).unlink()
            lock.release()


class OutputFile:
    """One output file. The constructor raises InputError if `path` may not be replaced."""

    def __init__(self, path: str | os.PathLike[str], kind: str, inputs: Inputs = ()) -> None:
        path = Path(path).expanduser()
        self.path = path.resolve() if path.is_symlink() else path
        self._directory = OutputDirectory(self.path.parent, inputs, kind=kind)
        self._directory.check([self.path.name])

    def write(self, data: bytes) -> None:
        self._directory.write({self.path.name: data})


def compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
