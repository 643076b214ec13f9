"""Data sets known by name: those that ship with scikit-learn, and those that are downloaded."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

lazy import pooch
lazy from sklearn.datasets import load_digits, load_iris

from qloom.errors import QloomError
lazy from qloom.data.readers import idx
lazy from qloom.data.samples import Samples
lazy from qloom.data.schema import Column, TableSchema

log = logging.getLogger(__name__)

FILES = {
    ("train", "images"): "train-images-idx3-ubyte.gz",
    ("train", "labels"): "train-labels-idx1-ubyte.gz",
    ("test", "images"): "t10k-images-idx3-ubyte.gz",
    ("test", "labels"): "t10k-labels-idx1-ubyte.gz",
}


@dataclass(frozen=True)
class Download:
    """Where a data set is published, and the MD5 of each of `FILES` in turn."""

    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]


DOWNLOADS = {
    "mnist": Download(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Download(
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
    "kmnist": Download(
        (
            "https://codh.rois.ac.jp/kmnist/dataset/kmnist/",
            "https://huggingface.co/datasets/tanganke/kmnist/resolve/"
            "c069cb84fc8b936f73c01c933a54fc57345a9c87/raw/",
        ),
        (
            "bdb82020997e1d708af4cf47b453dcf7",
            "e144d726b3acfaa3e44228e80efcd344",
            "5c965bf0a639b31b8f53240b1b52f4d7",
            "7320c461ea6c1c855c0b718fb2a4b134",
        ),
    ),
}


def _load_digits() -> Samples:
    digits = load_digits()
    return Samples(digits.images, digits.target)


def _load_iris() -> Samples:
    iris = load_iris(as_frame=True)
    schema = TableSchema(dict.fromkeys(iris.feature_names, Column("number")), "species")
    return Samples(iris.data, iris.target_names[iris.target], schema=schema)


EMBEDDED = {"digits": _load_digits, "iris": _load_iris}
NAMES = (*EMBEDDED, *DOWNLOADS)


def get_data_directory() -> Path:
    """Return $QLOOM_DATA, or the user's cache directory."""
    return Path(os.environ.get("QLOOM_DATA") or pooch.os_cache("qloom")).expanduser()


def fetch_dataset(name: str) -> Path:
    """Return the directory of a data set's IDX files, after downloading the absent ones.

    Downloads are verified. Files that are already there, compressed or not, are not.
    """
    directory, download = get_data_directory() / name, DOWNLOADS[name]
    present = idx.find_files(directory)
    for (key, file), checksum in zip(FILES.items(), download.checksums, strict=True):
        if key not in present:
            _download_file(download.mirrors, directory / file, checksum)
    return directory


def _download_file(mirrors: tuple[str, ...], path: Path, checksum: str) -> None:
    pooch.get_logger().setLevel(logging.WARNING)
    failures = []
    for mirror in mirrors:
        log.info("Downloading %s%s", mirror, path.name)
        try:
            pooch.retrieve(mirror + path.name, f"md5:{checksum}", path.name, path.parent)
        except (OSError, ValueError) as error:
            failures.append(f"\n  {mirror}: {error}")
        else:
            # pooch downloads to a private temporary file. Whoever reads the directory may read it.
            path.chmod(0o600 | path.parent.stat().st_mode & 0o044)
            return
    raise QloomError(
        f"Could not download {path.name}. Put it in {path.parent}, or set QLOOM_DATA to a "
        f"directory that has {path.parent.name}/{path.name}.{''.join(failures)}"
    )
