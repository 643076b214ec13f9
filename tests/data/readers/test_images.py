"""Directories of images."""

import os
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from qloom import InputError, data
from qloom.data import limits
from qloom.data.readers.images import read_training_images
from qloom.data.schema import ArraySchema

# Dark at the top left and brighter to the right and below, so that any rotation or flip shows.
RAMP = np.add.outer(np.arange(12) * 4, np.arange(16) * 12).astype(np.uint8)
GRAY = ArraySchema(RAMP.shape, "uint8", 0, 255)


def save_file(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def decode_for_training(*paths):
    return read_training_images(data.Samples(np.array(paths)), data.ReadOptions())[0].X


def write_classes(directory, classes=("cat", "dog"), count=5, offset=0):
    for index, label in enumerate(classes):
        for number in range(count):
            save_file(
                Image.fromarray(RAMP + offset + index * count + number),
                directory / label / f"{number}.png",
            )
    return directory


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[(mode, "png") for mode in ("L", "LA", "P", "RGB", "RGBA")],
        *[("RGB", suffix) for suffix in ("JPG", "bmp", "webp", "tiff", "ppm")],
        ("CMYK", "jpeg"),
        ("P", "gif"),
    ],
)
def test_read_gives_same_image_for_each_mode_and_format(tmp_path, mode, suffix):
    large = Image.fromarray(RAMP).resize((160, 120), Image.Resampling.NEAREST).convert(mode)
    (image,) = data.read(save_file(large, tmp_path / f"a.{suffix}"), GRAY).X
    np.testing.assert_allclose(image, RAMP, atol=5)


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_read_scales_16_bit_images(tmp_path, suffix):
    deep = RAMP.astype(np.uint16) * 257 + 1
    path = save_file(Image.fromarray(deep), tmp_path / f"deep.{suffix}")
    np.testing.assert_array_equal(data.read(path, GRAY).X[0], RAMP)
    both = decode_for_training(path, save_file(Image.fromarray(RAMP), tmp_path / "b.png"))
    np.testing.assert_array_equal(both, np.stack([deep, deep - 1]), strict=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_read_applies_exif_rotation(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    stored = Image.fromarray(np.rot90(RAMP))
    path = save_file(stored, tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    np.testing.assert_allclose(decode_for_training(path)[0], RAMP, atol=5)


def test_read_composites_on_white_in_training_range(tmp_path):
    path = save_file(Image.new("RGBA", (4, 4), (0, 0, 0, 0)), tmp_path / "a.png")
    assert (data.read(path, ArraySchema((2, 2), "float64", 0, 16)).X == 16).all()


def test_load_skips_stray_files(tmp_path, caplog):
    write_classes(tmp_path, ("007", "cat"))
    save_file(Image.new("RGB", (300, 100), "red"), tmp_path / "cat/more/red.jpg")
    save_file(Image.fromarray(RAMP), tmp_path / "preview.png")
    write_classes(tmp_path, [".ipynb_checkpoints", "__MACOSX"])
    for stray in ("cat/._0.png", "cat/Thumbs.db", "cat/notes.txt"):
        (tmp_path / stray).write_text("not an image")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    dataset = data.load(tmp_path)
    assert dataset.X_train.shape[1:] == (12, 16, 3)
    assert sorted([*dataset.y_train, *dataset.y_test]) == ["007"] * 5 + ["cat"] * 6
    assert "'cat/notes.txt', 'preview.png'." in caplog.text


def test_load_limits_image_size(tmp_path):
    for gray, name in enumerate(["a/1", "a/2", "b/1", "b/2"]):
        save_file(Image.new("RGB", (400, 200), (gray,) * 3), tmp_path / f"{name}.png")
    assert data.load(tmp_path).X_train.shape == (2, 32, 64)
    assert data.load(tmp_path, image_size=100).X_test.shape == (2, 50, 100)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "test"),
        ("train", "eval"),
        ("Training", "unseen"),
        ("training_set", "TestSet"),
        ("seg_train/seg_train", "seg_test/seg_test"),
    ],
)
def test_load_uses_split_directories(tmp_path, train, test):
    write_classes(tmp_path / train, ("2", "10"))
    write_classes(tmp_path / test, ("2", "10"), count=2, offset=10)
    dataset = data.load(tmp_path)
    assert (len(dataset.train), dataset.y_test.tolist()) == (10, [10, 10, 2, 2])


def test_load_tests_on_validation_split_if_test_split_is_unlabeled(tmp_path):
    write_classes(tmp_path / "train")
    write_classes(tmp_path / "valid", count=2, offset=10)
    write_classes(tmp_path, ["test"], count=3, offset=20)
    dataset = data.load(tmp_path)
    assert dataset.y_test.tolist() == ["cat", "cat", "dog", "dog"]
    assert len(data.read(tmp_path, dataset.schema)) == 3


@pytest.mark.parametrize(
    ("names", "message"),
    [(["train", "test"], "no labels"), (["fold1/a", "fold1/b", "fold2/a"], "none is for training")],
)
def test_load_never_takes_splits_for_classes(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        data.load(write_classes(tmp_path, names))


def test_load_drops_test_images_that_training_has(tmp_path):
    write_classes(tmp_path / "train")
    write_classes(tmp_path / "test", count=2, offset=8)
    dataset = data.load(tmp_path)
    assert (dataset.n_overlap, dataset.X_test[:, 0, 0].tolist()) == (2, [10, 11])


def test_load_keeps_copies_of_an_image_on_one_side(tmp_path):
    for path in list(write_classes(tmp_path).glob("*/*.png")):
        save_file(Image.open(path), path.with_suffix(".bmp"))
    dataset = data.load(tmp_path)
    assert len(dataset.test) == 4
    assert set(dataset.X_test[:, 0, 0]).isdisjoint(dataset.X_train[:, 0, 0])


@pytest.mark.parametrize(("grays", "background"), [((255, 255), 0), ((0, 0), 255), ((0, 255), 128)])
def test_load_keeps_shapes_on_transparency_visible(tmp_path, grays, background):
    for label, gray in enumerate(grays):
        for width in range(2, 7):
            image = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
            image.paste((gray, gray, gray, 255), (0, 0, width, 2 + label))
            path = save_file(image, tmp_path / f"{label}/{width}.png")
    dataset = data.load(tmp_path)
    assert dataset.X_train[:, 0, 0].tolist() == [grays[label] for label in dataset.y_train]
    assert {*dataset.X_train[:, -1, -1], data.read(path, dataset.schema).X[0, -1, -1]} == {
        background
    }


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_load_decodes_non_utf8_directory_name(tmp_path):
    write_classes(tmp_path, ("tea", os.fsdecode(b"caf\xe9")))
    assert set(data.load(tmp_path).y_train) == {"tea", r"caf\xe9"}


def test_load_accepts_class_named_train(tmp_path):
    assert set(data.load(write_classes(tmp_path, ("bus", "train"))).y_train) == {"bus", "train"}


def test_flat_directory_predicts_but_does_not_train(tmp_path):
    directory = write_classes(tmp_path, count=3) / "cat"
    samples = data.read(directory, GRAY)
    assert samples.files.tolist() == ["0.png", "1.png", "2.png"]
    assert samples.X[:, 0, 0].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="subdirectory for each class"):
        data.load(directory)


def test_load_names_corrupt_image(tmp_path):
    path = write_classes(tmp_path) / "dog/3.png"
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match=r"3\.png is not a readable image"):
        data.load(tmp_path)


def test_load_refuses_oversized_image(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PIXELS", limits.Limit("pixels", 100))
    with pytest.raises(InputError, match="192 pixels"):
        data.load(write_classes(tmp_path))


def test_load_refuses_splits_of_unknown_names(tmp_path):
    for index, name in enumerate(["lernen/cat", "lernen/dog", "pruefen/cat", "pruefen/dog"]):
        (tmp_path / name).mkdir(parents=True)
        Image.new("L", (4, 4), 60 * index).save(tmp_path / name / "0.png")
    with pytest.raises(InputError, match="'lernen', 'pruefen', each with 'cat', 'dog'"):
        data.load(tmp_path)
    assert data.load(tmp_path / "lernen", test=tmp_path / "pruefen").y_test.tolist() == [
        "cat",
        "dog",
    ]
