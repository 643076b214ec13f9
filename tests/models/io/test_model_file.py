import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from sklearn.exceptions import NotFittedError

import qloom
from qloom import InputError, TensorNetworkClassifier
from qloom.models import Augmentation
from qloom.models.io.archive import FORMAT_VERSION, read_archive, write_archive


@pytest.fixture
def path(iris_model, tmp_path):
    iris_model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def edit_document(path, modify):
    with safetensors.safe_open(path, "numpy") as file:
        document = json.loads(file.metadata()["qloom"])
    modify(document)
    safetensors.numpy.save_file(
        safetensors.numpy.load_file(path), path, {"qloom": json.dumps(document)}
    )


def test_load_accepts_directory(path, iris_model):
    np.testing.assert_array_equal(qloom.load(path.parent).weights_, iris_model.weights_)


def test_save_after_load_is_byte_identical(path):
    qloom.load(path).save(path.with_name("copy"))
    assert path.with_name("copy").read_bytes() == path.read_bytes()


def test_load_rejects_truncated_or_corrupt_file(path):
    content = path.read_bytes()
    header = 8 + int.from_bytes(content[:8], "little")
    rng = np.random.default_rng(0)
    for offset in [0, *rng.integers(header - 8, size=60), *rng.integers(header, len(content), 20)]:
        flipped = bytearray(content)
        flipped[offset] ^= 1 << int(rng.integers(7))
        for corrupt in content[:offset], flipped:
            path.write_bytes(corrupt)
            with pytest.raises(InputError, match=r"corrupt|not a qloom model|format version"):
                qloom.load(path)


def test_load_rejects_newer_format(path):
    edit_document(path, lambda document: document.update(version=FORMAT_VERSION + 1))
    with pytest.raises(InputError, match=rf"version {FORMAT_VERSION + 1}.*Upgrade qloom"):
        qloom.load(path)


@pytest.mark.parametrize(
    "modify",
    [
        lambda content: content.update(model="future"),
        lambda content: content["options"].update(future=1),
        lambda content: content["fitted"]["steps"].append({"$kind": "future"}),
    ],
    ids=["model", "option", "step"],
)
def test_load_names_unknown_component(path, modify):
    content = read_archive(path, "model")
    modify(content)
    write_archive(path, "model", content)
    with pytest.raises(InputError, match=r"'future'.*Upgrade qloom"):
        qloom.load(path)


def test_load_rejects_other_files(path):
    with pytest.raises(InputError, match="not a qloom checkpoint"):
        read_archive(path, "checkpoint")
    safetensors.numpy.save_file({"weight": np.zeros(3)}, path)
    with pytest.raises(InputError, match="not a qloom model"):
        qloom.load(path)
    with pytest.raises(InputError, match="no model file"):
        qloom.load(path.with_name("absent"))


def test_failed_save_preserves_existing_file(path, image_model, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        image_model.save(path)
    with pytest.raises(NotFittedError):
        TensorNetworkClassifier().save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-5, 2**40]),
        np.array([1.0, 2.0]),
        np.array(["=1+1", "größe 猫"]),
        np.array(["$array", "$kind"], object),
        np.array(["2020-01-01", "2021-06-30"], "datetime64[D]"),
    ],
    ids=lambda labels: labels.dtype.name,
)
def test_labels_preserve_dtype(labels, iris, tmp_path):
    model = TensorNetworkClassifier(2, encoder="pca", epochs=1, random_state=0)
    model.fit(iris[0], labels[iris[1] % 2]).save(tmp_path / "model")
    np.testing.assert_array_equal(qloom.load(tmp_path / "model").classes_, labels, strict=True)


def test_non_json_options_round_trip(iris, tmp_path):
    options = {"class_weight": {0: 2.0, 1: 1, 2: 1}, "augment": Augmentation(noise=0.3)}
    TensorNetworkClassifier(epochs=np.int64(3), **options).fit(*iris).save(tmp_path / "model")
    assert options.items() <= qloom.load(tmp_path / "model").get_params().items()


def test_load_and_predict_do_not_import_torch_or_pandas(image_model, tmp_path):
    image_model.save(tmp_path / "model")
    script = (
        "import sys, numpy, qloom; qloom.load(sys.argv[1]).predict(numpy.zeros((1, 8, 8))); "
        "assert not {'torch', 'pandas'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)
