"""Later tables in another unit or scale are converted or refused."""

import numpy as np
import pandas as pd
import pytest

from qloom import InputError, data

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "ratio": RNG.uniform(0.9, 1.3, 100).round(3),
        "height": RNG.normal(170, 10, 100).round(1),
        "score": RNG.uniform(0, 100, 100).round(2),
        "fill": [f"{value}%" for value in RNG.integers(5, 95, 100)],
        "city": RNG.choice(["Bern", "Chur"], 100),
        "label": RNG.integers(2, size=100),
    }
)
SHIFTS = {
    "height in mm": ("height", TABLE.height * 10),
    "height in m": ("height", TABLE.height / 100),
    "score as a fraction": ("score", TABLE.score / 100),
    "percent sign dropped": ("fill", TABLE.fill.str.rstrip("%")),
    "empty numbers": ("score", np.nan),
    "empty categories": ("city", np.nan),
    "unseen categories": ("city", TABLE.city.str[0]),
}


@pytest.fixture
def schema(save_file):
    return data.load(save_file(TABLE, "training.csv")).schema


@pytest.mark.parametrize(("name", "values"), SHIFTS.values(), ids=SHIFTS)
def test_read_refuses_shifted_column(save_file, schema, name, values):
    path = save_file(TABLE.assign(**{name: values}))
    with pytest.raises(InputError, match=f"column '{name}'.*allow_shift=True"):
        data.read(path, schema)
    assert len(data.read(path, schema, allow_shift=True)) == 100


def test_load_refuses_shifted_test_file(save_file):
    with pytest.raises(InputError, match="column 'height'"):
        data.load(save_file(TABLE[:80]), test=save_file(TABLE[80:].assign(height=1.7), "test.csv"))


@pytest.mark.parametrize("row_count", [1, 3, 100])
def test_read_accepts_outlier_row(save_file, schema, row_count):
    later = TABLE[:row_count].copy()
    later.loc[0, ["height", "score", "city"]] = 1e6, np.nan, "Zug"
    assert data.read(save_file(later), schema).X.height[0] == 1e6


@pytest.mark.parametrize("row_count", [1, 100])
def test_read_resolves_decimal_mark_by_training_range(save_file, schema, row_count):
    later = TABLE[1 : 1 + row_count]
    later = later[later.ratio >= 1] if row_count > 1 else later.assign(ratio=1.105)
    path = save_file(
        later.assign(ratio=[f"{value:.3f}".replace(".", ",") for value in later.ratio])
    )
    assert data.read(path, schema).X.ratio.tolist() == later.ratio.tolist()


def test_read_refuses_other_unit(save_file):
    schema = data.load(save_file(TABLE.assign(height=TABLE.height.astype(str) + " cm"))).schema
    assert data.read(save_file(TABLE[:1].assign(height="180cm")), schema).X.height[0] == 180
    with pytest.raises(InputError, match="'height' has '70 in'"):
        data.read(save_file(TABLE[:1].assign(height="70 in")), schema)
