"""NumPy files, and bringing arrays to the form of the training data."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from qloom import InputError, data
from qloom.data.schema import ArraySchema

X = np.random.default_rng(0).integers(256, size=(10, 6, 5, 3), dtype=np.uint8)
X_TEST, Y = 255 - X[:4], np.arange(10) % 2
GRAY = ArraySchema((6, 5), "uint8", 0, 255)


@pytest.fixture
def save_file(tmp_path):
    def write_arrays(**arrays):
        np.savez_compressed(tmp_path / "set.npz", **arrays)
        return tmp_path / "set.npz"

    return write_arrays


LAYOUTS = {
    "keras": {"x_train": X, "y_train": Y, "x_test": X_TEST, "y_test": Y[:4]},
    "validation set only": {"x_train": X, "y_train": Y, "x_val": X_TEST, "y_val": Y[:4]},
    "medmnist": {
        f"{split}_{kind}": array
        for split, images in [("train", X), ("val", X[:2] // 2), ("test", X_TEST)]
        for kind, array in [("images", images), ("labels", Y[: len(images), None])]
    },
    "channels first, one-hot": {
        "X_train": X.transpose(0, 3, 1, 2),
        "Y_train": np.eye(2)[Y],
        "X_test": X_TEST.transpose(0, 3, 1, 2),
        "Y_test": Y[:4].astype(float),
    },
}


@pytest.mark.parametrize("arrays", LAYOUTS.values(), ids=LAYOUTS)
def test_npz_layouts(save_file, arrays):
    dataset = data.load(save_file(**arrays))
    np.testing.assert_array_equal(dataset.X_train, X)
    np.testing.assert_array_equal(dataset.X_test, X_TEST)
    assert (dataset.y_train.tolist(), dataset.y_test.tolist()) == (Y.tolist(), Y[:4].tolist())


def test_npz_without_split_keeps_text_labels(save_file):
    dataset = data.load(save_file(X=X.reshape(10, -1), y=np.array([b"007", b"8"])[Y]))
    assert (dataset.X_train.shape, sorted(dataset.y_test)) == ((8, 90), ["007", "8"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": X, "y": Y.astype(object)}, "could run code"),
        ({"X": X, "y": np.ones((10, 14))}, "several labels"),
        ({"X": X, "y": Y[:9]}, "10 samples"),
        ({"X": X, "y": np.full(10, np.nan)}, "NaN"),
        ({"X": np.zeros((10, 8, 8, 8)), "y": Y}, "not volumes"),
        ({"arr_0": X, "arr_1": Y, "arr_2": X, "arr_3": Y}, "Name its arrays"),
        ({"X": np.zeros((40, 2)), "y": np.arange(40) // 2 / 3}, "measurements"),
        ({"X": X}, "no labels"),
        ({"a": X, "b": Y}, "holds 'a', 'b'"),
    ],
)
def test_npz_refusal_names_cause(save_file, arrays, message):
    with pytest.raises(InputError, match=message):
        data.load(save_file(**arrays))


def test_npz_refuses_corrupt_archive(save_file):
    path = save_file(X=X, y=Y)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="corrupt"):
        data.load(path)


def test_npz_refuses_oversized_array_from_header(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**4)}
    with zipfile.ZipFile(path := tmp_path / "set.npz", "w") as zip, zip.open("X.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="80,000,000,000 bytes"):
        data.load(path)


def test_read_converts_shape_and_scale(save_file, tmp_path):
    gray = X[..., 0]
    pd.DataFrame(gray.reshape(10, -1)).assign(label=Y).to_csv(tmp_path / "rows.csv", index=False)
    np.testing.assert_array_equal(data.read(tmp_path / "rows.csv", GRAY).X, gray, strict=True)
    for same in (gray.reshape(10, -1), gray.astype(float), gray.astype(np.uint16) * 257):
        np.testing.assert_array_equal(data.read(save_file(X=same), GRAY).X, gray, strict=True)
    np.testing.assert_array_equal(data.read(save_file(X=gray / 255), GRAY).X, gray, strict=True)
    with pytest.raises(InputError, match=r"from 0 to 255.*allow_shift"):
        data.read(save_file(X=(gray - 128.0) / 50), GRAY)
    with pytest.raises(InputError, match=r"shape \(5, 6\); the model takes \(6, 5\)"):
        data.read(save_file(X=gray.transpose(0, 2, 1)), GRAY)


def test_npz_reports_unused_arrays(save_file, caplog):
    data.load(save_file(**LAYOUTS["medmnist"]))
    assert "used 'train_images', 'train_labels', 'test_images', 'test_labels'." in caplog.text


def test_npz_nan_is_missing_value(save_file):
    rows = X.reshape(10, -1)[:, :3].astype(float)
    rows[::2, 1] = np.nan
    dataset = data.load(save_file(X=rows, y=Y))
    assert dataset.X_train.isna().sum().tolist() == [0, 4, 0]
    np.testing.assert_array_equal(data.read(save_file(X=rows), dataset.schema).X, rows)


def test_image_shape_reads_pixel_table_as_images(tmp_path):
    table = pd.DataFrame(X[..., 0].reshape(10, -1)).add_prefix("pixel").assign(label=Y)
    table.assign(id=range(10)).to_csv(path := tmp_path / "pixels.csv", index=False)
    dataset = data.load(path, image_shape=(6, 5))
    expected = X[dataset.train.row_numbers - 2, ..., 0]
    np.testing.assert_array_equal(dataset.X_train, expected, strict=True)
    table.iloc[:, ::-1].to_csv(later := tmp_path / "later.csv", index=False)
    schema = data.schema_from_dict(data.schema_to_dict(dataset.schema))
    np.testing.assert_array_equal(data.read(later, schema).X, X[..., 0], strict=True)
    with pytest.raises(InputError, match="needs 25 features"):
        data.load(path, image_shape=(5, 5))


def test_npz_reads_big_endian_arrays_and_row_of_labels(tmp_path):
    X, y = np.arange(160).reshape(10, 4, 4), np.arange(10) % 2
    np.savez(tmp_path / "native.npz", X=X.astype("u2"), y=y)
    np.savez(tmp_path / "other.npz", features=X.astype(">u2"), label=y.astype(">f8")[None])
    expected, actual = (data.load(tmp_path / f"{name}.npz") for name in ("native", "other"))
    assert (actual.compute_checksum(), actual.schema) == (
        expected.compute_checksum(),
        expected.schema,
    )
