"""Dates, numbers, units and labels, as people write them in a cell."""

import numpy as np
import pandas as pd
import pytest
from table_reading import read_samples

from qloom import InputError, data


def test_times_are_seconds(save_file):
    X = read_samples(save_file("start,kind\n00:01:30,x\n9:30,y\n1 days 00:00:00,x\n,y\n")).X
    np.testing.assert_array_equal(X.start, [90, 34_200, 86_400, np.nan])


def test_read_converts_spreadsheet_day_numbers(save_file):
    rows = "".join(f"2024-01-{day:02},{day % 2}\n" for day in range(1, 21))
    schema = data.load(save_file("day,kind\n" + rows)).schema
    assert data.read(save_file("day\n45293\n"), schema).X.day.tolist() == [19_724]


def read_later_value(save_file, training_values, value):
    training = pd.DataFrame({"a": training_values, "kind": np.arange(len(training_values)) % 2})
    schema = data.load(save_file(training)).schema
    return data.read(save_file(pd.DataFrame({"a": [value]})), schema).X.a[0]


@pytest.mark.parametrize(
    ("training_values", "value", "expected"),
    [
        (range(45_280, 45_320), "2024-01-02", 45_293),
        (range(19_700, 19_740), "2024-01-02", 19_724),
        (pd.date_range("1930", "2010", freq="2YS"), 29_221, 3_652),
        (range(20, 60), "45%", 45),
        ([f"{n}%" for n in range(20, 60)], "0.5%", 0.005),
    ],
)
def test_read_converts_to_training_convention(save_file, training_values, value, expected):
    assert read_later_value(save_file, training_values, value) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("training_values", "value"),
    [(range(40), "2024-01-02"), (pd.date_range("2024", periods=40), 20_240_102)],
)
def test_read_refuses_to_mix_dates_and_numbers(save_file, training_values, value):
    with pytest.raises(InputError, match=r"row 2: column 'a'.*a date"):
        read_later_value(save_file, training_values, value)


@pytest.mark.parametrize(
    "text",
    ["2024.01.02", "02-Jan-24", "2024年1月2日", "Tue, 02 Jan 2024", "1/2/2024 12:00 AM"],
)
def test_date_formats_give_days(save_file, text):
    rows = [text, "1/13/2024 1:00 PM"] if "AM" in text else [text, text]
    assert read_samples(save_file(pd.DataFrame({"a": rows, "kind": ["x", "y"]}))).X.a[0] == 19_724


@pytest.mark.parametrize("unit", ["‰", " years old", "円", " kg.", " mL/min/1.73m2", " 10^9/L"])
def test_number_with_any_constant_unit_is_number(save_file, unit):
    assert read_samples(save_file(f"a,kind\n1.5{unit},x\n20{unit},y\n")).X.a.tolist() == [1.5, 20]


@pytest.mark.parametrize("marker", ["unknown", "#NV", "\\N", "..", "Not recorded", "#SPILL!"])
def test_marker_among_integers_is_missing(save_file, marker):
    X = read_samples(save_file("age,kind\n" + f"30,x\n41,y\n{marker},x\n" * 9)).X
    np.testing.assert_array_equal(X.age, [30, 41, np.nan] * 9)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["cat", "NA", "dog", "?"], ["cat", "dog"]),
        (["cat", "Cat", "cat", "DOG"], ["cat", "cat", "cat", "DOG"]),
        (["1", "01", "1.0", "2"], ["1", "1", "1", "2"]),
        (["-1.000000000000000000e+00", "1.000000000000000000e+00"], ["-1", "1"]),
        (["007", "012"], ["007", "012"]),
    ],
)
def test_labels_have_one_spelling_per_class(save_file, labels, expected):
    path = save_file("a,kind\n" + "".join(f"1,{label}\n" for label in labels))
    assert read_samples(path).y.tolist() == expected
    assert read_samples(path, categorical=["kind"]).y.tolist() == labels


@pytest.mark.parametrize("decimals", [0, 1, 4])
def test_load_refuses_continuous_target(save_file, decimals):
    values = np.random.default_rng(0).normal(100, 30 if decimals == 0 else 3, (300, 2))
    with pytest.raises(InputError, match="measurements or identifiers"):
        data.load(save_file(pd.DataFrame(values.round(decimals), columns=["a", "price"])))
