"""The content of a text file, decompressed and decoded."""

import bz2
import gzip
import io
import logging
import lzma
import re
import zlib
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from qloom.data import limits
from qloom.data.options import ReadOptions
from qloom.data.schema import TableSchema
from qloom.errors import InputError, ParameterRef, QloomWarning

log = logging.getLogger(__name__)

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_MAX_SAMPLE_LINES = 2_000
# The prior of Windows-1252, which Excel writes in western Europe and the Americas. Windows-1254
# shares it, since the two differ in little more than the letters of Icelandic and Turkish.
_PRIORS = {"Windows-1252": 2.5, "Windows-1254": 2.5}
# Two readings, one of them with a prior, are ambiguous above this ratio of their scores.
_AMBIGUOUS_RATIO = 0.7
_FORMAT_1_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251")


def read_text(path: Path, options: ReadOptions, schema: TableSchema) -> tuple[bytes, str | None]:
    """Return the content of a file as UTF-8, and its code page, which is None for Unicode."""
    try:
        with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
            buffer = io.BytesIO()
            while buffer.write(file.read(2**22)):
                limits.UNPACKED_BYTES.check(buffer.tell(), path)
        encoding = options.encoding or _detect_encoding(path, buffer, options, schema)
        text = buffer.getvalue().decode(encoding)
    except (UnicodeDecodeError, LookupError) as error:
        problem = f"{path} is not readable as text ({error}). Save it as UTF-8, or set "
        raise InputError(problem, ParameterRef("encoding"), ".") from error
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path} is corrupt or cannot be read ({error}).") from error
    del buffer
    return text.removeprefix("\ufeff").encode(), None if "utf" in encoding.lower() else encoding


def _detect_encoding(
    path: Path, buffer: io.BytesIO, options: ReadOptions, schema: TableSchema
) -> str:
    """Return the best of chardet's candidates, given what the training `schema` holds."""
    buffer.seek(0)
    lines = islice((line for line in buffer if not line.isascii()), _MAX_SAMPLE_LINES)
    cells = dict.fromkeys(re.split(rb'[,;"\t\r\n]', b"".join(lines)))
    # Digits and repeated cells outweigh a table's few accented words. UTF-16 cannot be split.
    head, words = buffer.getvalue()[:4096], (cell + b"\n" for cell in cells if not cell.isascii())
    sample = head if b"\0" in head else b"".join(words)
    results = chardet.detect_all(
        sample,
        ignore_threshold=True,
        prefer_superset=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        include_encodings=_FORMAT_1_ENCODINGS if options.format_version == 1 else None,
        # The model of Thai scores highest on symbols such as "°" and "µ".
        exclude_encodings=("cp874", "tis-620"),
    )
    if "utf" in (encoding := results[0]["encoding"] or "utf-8").lower():
        return encoding
    if schema.encoding:
        return schema.encoding
    training_texts = {
        text for name, column in schema.columns.items() for text in (name, *column.categories)
    }
    scores = {str(r["encoding"]): r["confidence"] for r in results}
    scores = {name: score * _PRIORS.get(name, 1) for name, score in scores.items()}
    readings = {name: sample.decode(name, "replace").split("\n") for name in scores}
    matches = {
        name: len(training_texts.intersection(filter(None, readings[name]))) for name in scores
    }
    encoding, *others = sorted(scores, key=lambda name: (-matches[name], -scores[name]))
    for other in () if matches[encoding] else others:
        is_close = scores[other] > _AMBIGUOUS_RATIO * scores[encoding]
        pairs = [p for p in zip(readings[encoding], readings[other], strict=False) if p[0] != p[1]]
        if is_close and pairs and _PRIORS.keys() & {encoding, other}:
            raise InputError(
                f"{path} has text that may be {pairs[0][0][:60]!r} or {pairs[0][1][:60]!r}. Set ",
                *(ParameterRef("encoding", encoding), " or ", ParameterRef("encoding", other)),
                ", or save it as UTF-8.",
            )
    text = f"Decoded {path} as {encoding}, which gives {readings[encoding][0][:60]!r}; "
    log.warning("%s", QloomWarning(text, ParameterRef("encoding"), " selects another."))
    return encoding
