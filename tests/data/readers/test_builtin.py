"""Named data sets, and their download from a server on loopback."""

import gzip
import hashlib
import os
import struct
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from qloom import InputError, QloomError, data
from qloom.data.readers import builtin

IMAGES = np.arange(6 * 3 * 2, dtype=np.uint8).reshape(6, 3, 2)
LABELS = np.array([0, 1, 2, 0, 1, 2], np.uint8)


def encode_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx(directory):
    directory.mkdir(parents=True)
    for (part, kind), name in builtin.FILES.items():
        array = IMAGES if kind == "images" else LABELS
        (directory / name).write_bytes(
            gzip.compress(encode_idx(array[: 6 if part == "train" else 3]))
        )
    return directory


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Publishes "mnist" on three mirrors: one without it, one that corrupts it, one that works."""
    good, bad = write_idx(tmp_path / "site/good"), write_idx(tmp_path / "site/bad")
    for path in bad.iterdir():
        path.write_bytes(path.read_bytes()[:-1])

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            self.server.requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=good.parent)) as http:
        http.requests, http.good = [], good
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        mirrors = [f"http://127.0.0.1:{http.server_port}/{m}/" for m in ("absent", "bad", "good")]
        sums = [hashlib.md5((good / f).read_bytes()).hexdigest() for f in builtin.FILES.values()]
        monkeypatch.setattr(builtin, "DOWNLOADS", {"mnist": builtin.Download(mirrors, sums)})
        monkeypatch.setenv("QLOOM_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield http
        http.shutdown()


def test_download_uses_first_verified_mirror_once(server):
    dataset = data.load("mnist")
    np.testing.assert_array_equal(dataset.X_train, IMAGES)
    assert dataset.y_test.tolist() == [0, 1, 2]
    assert {path.split("/")[1] for path in server.requests} == {"absent", "bad", "good"}
    server.requests.clear()
    data.load("mnist")
    assert not server.requests


def test_download_failure_keeps_nothing(server, tmp_path):
    (server.good / "train-images-idx3-ubyte.gz").write_bytes(b"something else")
    with pytest.raises(QloomError, match=r"(?s)Put it in .*cache.mnist.*404.*MD5"):
        data.load("mnist")
    assert not list((tmp_path / "cache/mnist").iterdir())


def test_download_skips_present_files(server, tmp_path):
    directory = write_idx(tmp_path / "cache/mnist")
    (directory / "train-images-idx3-ubyte.gz").unlink()
    (directory / "train-images.idx3-ubyte").write_bytes(encode_idx(IMAGES + 1))
    np.testing.assert_array_equal(data.load("mnist").X_train, IMAGES + 1)
    assert not server.requests


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(encode_idx(IMAGES))[:-9], "corrupt"),
        (gzip.compress(encode_idx(IMAGES)[:-1]), "corrupt"),
        (b"<html>Not found</html>", "corrupt"),
        (gzip.compress(b"not an IDX file"), "does not start as an IDX"),
        (gzip.compress(encode_idx(IMAGES[:5])), "5 samples, and labels of shape"),
        (gzip.compress(struct.pack(">HBB3I", 0, 8, 3, 10**6, 999, 999)), "bytes when unpacked"),
    ],
    ids=["cut archive", "cut content", "web page", "other format", "too few", "too large"],
)
def test_idx_refuses_corrupt_file(tmp_path, content, message):
    directory = write_idx(tmp_path / "mine")
    (directory / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(InputError, match=message):
        data.load(directory)


def test_load_embedded_data_sets():
    digits, iris = data.load("digits"), data.load("iris")
    assert (digits.X_train.shape, digits.X_test.shape) == ((1438, 8, 8), (359, 8, 8))
    assert iris.train.is_table
    assert np.unique(iris.y_test, return_counts=True)[1].tolist() == [10, 10, 10]


def test_load_unknown_name_lists_valid_names():
    with pytest.raises(InputError, match="digits, iris, mnist, fashion-mnist, kmnist"):
        data.load("minst")


@pytest.mark.skipif(
    len(list(Path(os.environ.get("QLOOM_DATA", "-"), "mnist").glob("*ubyte*"))) < 4,
    reason="QLOOM_DATA has no MNIST",
)
def test_load_mnist_subset():
    mnist = data.load("mnist", classes=4, per_class=300)
    assert mnist.X_train.shape == (1200, 28, 28)
    assert np.bincount(mnist.y_test).tolist() == [980, 1135, 1032, 1010]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize(("directory_mode", "file_mode"), [(0o755, 0o644), (0o700, 0o600)])
def test_download_is_as_readable_as_its_directory(server, tmp_path, directory_mode, file_mode):
    (directory := tmp_path / "cache/mnist").mkdir(parents=True)
    directory.chmod(directory_mode)
    data.load("mnist")
    assert {path.stat().st_mode & 0o777 for path in directory.iterdir()} == {file_mode}


def test_downloads_have_two_hosts():
    for download in builtin.DOWNLOADS.values():
        assert len({mirror.split("/")[2] for mirror in download.mirrors}) > 1
