"""DataFrames: names, categories, missing values and identifiers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qloom
from qloom import InputError, TensorNetworkClassifier, data
from qloom.data.tables import read_table
from qloom.models.preprocessing.dataframe import DataFrameInput, NumberColumn, fit_input


def encode_features(reader, X):
    return reader(reader.check(X, "The model"))


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "customer_id": rng.permutation(200) * 37,
            "name": [f"person {number}" for number in range(200)],
            "size": np.where(rng.random(200) < 0.1, np.nan, rng.normal(size=200)),
            "color": rng.choice(["red", "green", None], 200),
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(999, size=200), "D"),
            "notes": None,
        }
    )
    return frame.assign(kind=np.where((frame.color == "red") | (frame["size"] > 1), "yes", "no"))


@pytest.fixture(scope="module")
def model(frame):
    model = TensorNetworkClassifier(4, epochs=8, random_state=0)
    return model.fit(frame.drop(columns="kind")[:150], frame.kind[:150])


def test_fit_ignores_identifiers_and_empty_columns(model, frame):
    assert model.ignored_columns_ == ["customer_id", "name", "notes"]
    assert model.score(frame[150:], frame.kind[150:]) > 0.9


def test_predict_matches_columns_by_name(model, frame, tmp_path):
    model.save(tmp_path / "model")
    loaded, expected = qloom.load(tmp_path / "model"), model.predict_proba(frame)
    assert list(loaded.schema_.columns) == list(frame)[:-1]
    for form in frame.iloc[:, ::-1], frame[["joined", "color", "size"]], frame.values[:, :-1]:
        np.testing.assert_array_equal(loaded.predict_proba(form), expected)


def test_predict_is_independent_of_other_rows(model, frame):
    alone = [model.predict_proba(pd.DataFrame([row]))[0] for row in frame[:20].to_dict("records")]
    np.testing.assert_allclose(alone, model.predict_proba(frame[:20]), atol=1e-9)


def test_predict_names_invalid_column(model, frame):
    with pytest.raises(InputError, match="no column 'size'"):
        model.predict(frame.drop(columns="size"))
    with pytest.raises(InputError, match="'size' has 'large'"):
        model.predict(frame.assign(size="large"))
    with pytest.raises(InputError, match="more than one column named 'size'"):
        model.predict(frame.rename(columns={"name": "size"}))


def test_encode_imputes_missing_and_zeroes_unseen():
    reader, *_ = fit_input(pd.DataFrame({"x": [1, 2, 9, None], "c": ["a", "b", "a", None]}))
    later = pd.DataFrame({"x": [None, 100, 200], "c": [" b", "unseen", None]})
    assert encode_features(reader, later).tolist() == [
        [2, 1, 0, 0, 1],
        [100, 0, 0, 0, 0],
        [200, 0, 1, 0, 0],
    ]


def test_encode_matches_other_spellings():
    reader, *_ = fit_input(pd.DataFrame({"x": ["1", "?", "3"], "c": ["Yes", "No", "None"]}))
    later = pd.DataFrame({"C": ["YES", None], "X": [5, "n/a"]})
    assert encode_features(reader, later).tolist() == [[5, 0, 0, 0, 1], [2, 1, 0, 1, 0]]


def test_encode_gives_booleans_one_feature():
    reader, *_ = fit_input(pd.DataFrame({"member": [True, False]}))
    for values in [True, False], ["TRUE", "false"], [1, 0]:
        assert encode_features(reader, pd.DataFrame({"member": values})).tolist() == [[1], [0]]


@pytest.mark.parametrize(("fill", "expected"), [(19_000.0, 19_724), (1.7e9, 19_724 * 86_400)])
def test_format_1_reader_converts_dates_to_its_unit(fill, expected):
    reader = DataFrameInput(["day"], [NumberColumn("day", fill, False)], [])
    assert (
        encode_features(reader, pd.DataFrame({"day": pd.to_datetime(["2024-01-02"])})).item()
        == expected
    )


def test_fit_input_groups_by_repeated_identifier_and_identical_rows():
    X = pd.DataFrame({"patient_id": np.arange(40) // 2, "x": np.arange(40.0) % 39})
    reader, _, groups = fit_input(X)
    assert reader.used == ["x"]
    assert sorted(np.bincount(groups)) == [2] * 18 + [4]
    assert groups[0] == groups[38]


def test_fit_input_keeps_decisions_of_load(tmp_path):
    table = pd.DataFrame({"shop_id": np.arange(60) % 20, "zone": np.arange(60) % 3})
    table.assign(label=np.arange(60) % 7).to_csv(path := tmp_path / "table.csv", index=False)
    reader, *_ = fit_input(data.load(path, keep=["shop_id"], categorical=["zone"]).X_train)
    assert (reader.used, reader.output_shape) == (["shop_id", "zone"], (4,))
    assert reader.get_schema().target == "label"


FILE_WRITERS = {
    "plain.csv": lambda table, path: table.to_csv(path, index=False),
    "index.csv.gz": lambda table, path: table.to_csv(path),
    "german.csv": lambda table, path: table.to_csv(
        path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y", encoding="utf-16"
    ),
    "tabs.tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "book.xlsx": lambda table, path: table.to_excel(path, index=False),
    "table.parquet": lambda table, path: table.to_parquet(path),
    "lines.jsonl": lambda table, path: table.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
}
ROWS = st.tuples(
    st.none() | st.integers(-(10**6), 10**6).map(lambda value: value / 16),
    st.integers(-999, 999),
    st.sampled_from([None, "red", "dark, blue", 'o"range', "écru"]),
    st.booleans(),
    st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2050").date()).map(pd.Timestamp),
)


@settings(derandomize=True, deadline=None, max_examples=5, database=None)
@given(st.lists(ROWS, min_size=1, max_size=24))
def test_fit_gives_same_features_for_files_and_frames(tmp_path_factory, rows):
    polars = pytest.importorskip("polars")
    first = (0.5, 1, "red", True, pd.Timestamp("2024-01-31"))
    X = pd.DataFrame([first, first, *rows], columns=["size", "count", "color", "member", "joined"])
    reader, checked, _ = fit_input(X)
    expected = reader(checked)
    forms = [pa.table(X), polars.from_pandas(X), X.astype(object), X.convert_dtypes()]
    for name, write in FILE_WRITERS.items():
        write(X.assign(label="x"), path := tmp_path_factory.getbasetemp() / name)
        forms.append(read_table(path, data.ReadOptions(), None, labeled=True).X)
        np.testing.assert_array_equal(
            encode_features(reader, data.read(path, reader.get_schema(), allow_shift=True).X),
            expected,
        )
    for form in forms:
        other, checked, _ = fit_input(form)
        np.testing.assert_array_equal(other(checked), expected)
        np.testing.assert_array_equal(encode_features(other, pa.table(X.iloc[:, ::-1])), expected)
