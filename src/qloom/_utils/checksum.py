"""The checksum of data. Runs, checkpoints and studies store it, so its value never changes."""

import hashlib
from collections.abc import Iterable

import numpy as np

from qloom._utils.typing import Array


def compute_checksum(parts: Iterable[str | bytes | Array]) -> str:
    """Return the hexadecimal SHA-256 of the concatenated `parts`.

    A string is hashed as UTF-8, a numeric array as its bytes in C order, and an array of strings
    or objects as its values joined by NUL characters. Shapes and dtypes are not hashed.
    """
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "OU":
            part = "\0".join(map(str, part.tolist()))
        if isinstance(part, str):
            part = part.encode(errors="surrogatepass")
        digest.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return digest.hexdigest()
