"""Identifiers are told from features, and a column that leaks the label is refused."""

import numpy as np
import pandas as pd
import pytest

from qloom import InputError, data

RNG = np.random.default_rng(0)
ROWS = np.arange(120)
NOISE = pd.DataFrame({"noise": RNG.random(120), "label": RNG.integers(2, size=120)})
SORTED = NOISE.assign(label=ROWS // 60)


def prepend_column(table, name, values):
    return pd.concat([pd.DataFrame({name: values}), table], axis=1)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("id", ROWS * 37, "identifier"),
        ("index", ROWS, "identifier"),
        ("patient_number", ROWS + 500, "identifier"),
        ("name", [f"person {chr(65 + row % 26)}{row}" for row in ROWS], "identifier"),
        ("", RNG.permutation(120), "identifier"),
        ("", ROWS % 60, "identifier"),
        ("PatientID", ROWS // 2, "group"),
        *((name, ROWS // 2, "group") for name in ("Subject", "MRN_no", "PTID", "Patientennummer")),
        ("код", [f"П{row // 2:03}" for row in ROWS], "group"),
        ("quarter", [f"{2000 + row % 15}Q{row % 4 + 1}" for row in ROWS], "category"),
        ("", RNG.random(120), "number"),
        ("dose_mg", ROWS + 10, "number"),
        ("year", ROWS + 1900, "number"),
        ("price_index", RNG.permutation(120), "number"),
        ("shop_id", ROWS % 5, "number"),
        ("humid", ROWS // 2, "number"),
        ("Id", RNG.random(120), "number"),
        ("week", [f"W{row % 40}" for row in ROWS], "category"),
        ("joined", pd.date_range("2024", periods=120).strftime("%m/%d/%y"), "date"),
    ],
)
def test_load_finds_column_kind(save_file, name, values, kind):
    dataset = data.load(save_file(prepend_column(NOISE, name, values)))
    column = next(iter(dataset.schema.columns.values()))
    assert (column.kind, dataset.X_train.shape[1]) == (kind, 1 + column.is_feature)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("timestamp", pd.date_range("2024", periods=120, freq="h")),
        ("timestamp", 1.7e9 + np.cumsum(RNG.random(120))),
        ("sample", ROWS),
        ("patient_number", 500 + 3 * ROWS),
        ("accession", 9000 - ROWS),
    ],
)
def test_load_refuses_row_order_of_sorted_labels(save_file, name, values):
    path = save_file(prepend_column(SORTED, name, values))
    with pytest.raises(InputError, match=rf"ignore=\['{name}'\].*keep=\['{name}'\]"):
        data.load(path)
    assert list(data.load(path, ignore=[name]).X_train) == ["noise"]
    assert list(data.load(path, keep=[name]).X_train) == [name, "noise"]


@pytest.mark.parametrize("name", ["dose_mg", "year"])
def test_load_keeps_sorted_measurement(save_file, name):
    assert name in data.load(save_file(prepend_column(SORTED, name, ROWS + 10))).X_train


@pytest.mark.parametrize("values", [ROWS // 3, [f"mouse {row // 3}" for row in ROWS]])
def test_load_refuses_unnamed_group_that_determines_label(save_file, values):
    path = save_file(
        prepend_column(NOISE.assign(label=NOISE.label[ROWS // 3].to_numpy()), "animal", values)
    )
    with pytest.raises(InputError, match=r"groups='animal'.*keep=\['animal'\]"):
        data.load(path)
    assert data.load(path, groups="animal").train.group_columns == ("animal",)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([f"S{row // 10:02}" for row in ROWS], ROWS // 10 % 2),
        (7_000 + 13 * (ROWS // 10), ROWS // 10 % 2),
        (1_001 + ROWS // 6, ROWS // 60),
        (1_001 + ROWS, ROWS // 60),
    ],
)
def test_load_refuses_identifier_values_under_any_name(save_file, values, labels):
    table = prepend_column(NOISE.assign(label=labels), "患者", values).sample(
        frac=1, random_state=0
    )
    with pytest.raises(InputError, match="groups='患者'"):
        data.load(save_file(table))


@pytest.mark.parametrize("values", [100 + RNG.integers(30, size=120), ROWS % 12])
def test_load_keeps_integer_feature_with_threshold(save_file, values):
    table = prepend_column(NOISE.assign(label=values > values.mean()), "Gewicht", values)
    assert "Gewicht" in data.load(save_file(table)).X_train


def test_load_groups_by_few_identifiers_that_determine_label(save_file):
    dataset = data.load(save_file(prepend_column(SORTED, "subject_id", ROWS // 15)))
    assert (len(dataset.test), list(dataset.X_train)) == (30, ["noise"])


def test_load_groups_by_finer_of_crossed_identifiers(save_file):
    table = prepend_column(prepend_column(NOISE, "patient_id", ROWS // 4), "doctor_id", ROWS % 11)
    assert data.load(save_file(table)).train.group_columns == ("patient_id",)
