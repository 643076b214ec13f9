"""Directories of IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from qloom._utils.typing import Array
from qloom.data import limits
from qloom.data.readers.arrays import make_samples
from qloom.data.samples import Splits
from qloom.errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"(?!\.)(.*[-_])?(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?")


def find_files(directory: Path) -> dict[tuple[str, str], Path]:
    """Return the directory's IDX files, keyed as ("train" or "test", "images" or "labels")."""
    matches = [m for path in sorted(directory.glob("*ubyte*")) if (m := _NAME.fullmatch(path.name))]
    if len(prefixes := {match[1] for match in matches}) > 1:
        raise InputError(
            f"{directory} holds {len(prefixes)} IDX data sets. Give each a directory of its own."
        )
    return {("train" if m[2] == "train" else "test", m[3]): directory / m[0] for m in matches}


def read_directory(directory: Path) -> Splits:
    """Return the samples of the IDX files in `directory`, which may have none."""
    files, splits = find_files(directory), {}
    for split in ("train", "test"):
        if images := files.get((split, "images")):
            labels = read_array(files[split, "labels"]) if (split, "labels") in files else None
            splits[split] = make_samples(read_array(images), labels, images)
        elif (split, "labels") in files:
            raise InputError(f"{directory} has {files[split, 'labels'].name}, and not its images.")
    return splits


def read_array(path: Path) -> Array:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            zeros, code, ndim = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _TYPES or not ndim:
                raise InputError(f"{path} does not start as an IDX file does.")
            shape, dtype = struct.unpack(f">{ndim}I", file.read(4 * ndim)), _TYPES[code]
            limits.check_array(shape, np.dtype(dtype).itemsize, path)
            size = math.prod(shape) * np.dtype(dtype).itemsize
            # Asking for one byte more reaches the end, where gzip verifies its checksum.
            content = file.read(size + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"{path} is corrupt ({error}). Replace or delete it.") from error
    if len(content) != size:
        raise InputError(f"{path} is corrupt: its size does not fit its header's shape {shape}.")
    return np.frombuffer(content, dtype).reshape(shape).astype(np.dtype(dtype).newbyteorder("="))
