"""Atomic file writes."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Write `data` to `path`, creating its parent directory if necessary.

    Even after a kill or a power failure, `path` holds either the old or the new contents in full.
    """
    write_together({Path(path): data})


def write_together(files: Mapping[Path, bytes]) -> None:
    """Write each file atomically, in order, replacing none until all the contents are on disk."""
    # Siblings, since a rename is atomic only within one file system.
    staged = {path: path.with_name(f".{secrets.token_hex(8)}.partial") for path in files}
    try:
        for path, temporary in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("xb") as file:
                file.write(files[path])
                file.flush()
                os.fsync(file.fileno())
        for path, temporary in staged.items():
            temporary.replace(path)
    except OSError as error:
        # A failed write names no file, and a failed open names the temporary one.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        for temporary in filter(os.path.exists, staged.values()):
            temporary.unlink()
