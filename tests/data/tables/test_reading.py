"""A table gives the same samples however it was saved, or a message that names the cause."""

import datetime as dt
import gzip
import logging
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from table_reading import read_samples

from qloom import InputError, data
from qloom.data import limits
from qloom.data.tables import fit_statistics

CLEAN = """weight,city,joined,kind
1.5,Zürich,2024-01-02,café
-2.25,São Paulo,2024-02-13,tea
,"Köln, Nord",2023-12-30,café
1234.5,,2024-03-04,tea
"""
GERMAN = """weight;city;joined;kind
1,5;Zürich;02.01.2024;café
-2,25;São Paulo;13.02.2024;tea
;Köln, Nord;30.12.2023;café
1.234,5;;04.03.2024;tea
"""
EXPECTED = pd.DataFrame(
    {
        "weight": [1.5, -2.25, np.nan, 1234.5],
        "city": pd.Series(["Zürich", "São Paulo", "Köln, Nord", np.nan], dtype=object),
        "joined": [19724.0, 19766.0, 19721.0, 19786.0],
    }
)
LABELS = ["café", "tea", "café", "tea"]


def assert_clean(samples):
    assert_frame_equal(samples.X, EXPECTED)
    assert samples.y.tolist() == LABELS


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "code page": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "decimal comma": GERMAN.encode("cp1252"),
    "tabs": GERMAN.replace(";", "\t"),
    "separator line": "sep=;\n" + GERMAN,
    "title": "Drinks, 2024\n\n" + CLEAN,
    "padded title": "Drinks;;;\nExported;today;;\n;;;\n" + GERMAN,
    "empty rows": CLEAN.replace("tea\n", "tea\n\n  \n,,,\n"),
    "spaces": CLEAN.replace(",", ", ").replace("\n", " \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("é\n", "é,\n").replace("a\n", "a,\n"),
    "row index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "error cell": CLEAN.replace('\n,"', '\n#DIV/0!,"'),
    "accounting": CLEAN.replace("-2.25", "($2.25)").replace("1234.5", '"$1,234.50"'),
    "typographic minus": CLEAN.replace("-2.25", "\u22122.25"),
    "fullwidth percent": CLEAN.replace("1.5,", "150\N{FULLWIDTH PERCENT SIGN},"),
    "row of dashes": CLEAN.replace("kind\n", "kind\n-,,---,\n"),
    "repeated header": CLEAN.replace("tea\n", "tea\nweight,city,joined,kind\n", 1),
    "unit": CLEAN.replace("5,", "5 kg,"),
    "two-digit year": GERMAN.replace(".20", "."),
    "tab runs": GERMAN.replace(";;", ";-;")
    .replace("\n;", "\nNA;")
    .replace(";", "\t")
    .replace("\t", "\t\t", 3)
    .replace("\t-\t", '\t""\t'),
    "percent": CLEAN.replace("1.5,", "150%,"),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_csv_variants_give_same_table(save_file, content):
    assert_clean(read_samples(save_file(content)))


def make_typed_table():
    days = [dt.datetime(1970, 1, 1) + dt.timedelta(days) for days in EXPECTED.joined]
    return EXPECTED.assign(joined=days, kind=LABELS)


def test_workbook_skips_notes_and_offset(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "table.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"Read me": ["Drinks"]}).to_excel(book, sheet_name="Notes", index=False)
        make_typed_table().to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=2)
    assert_clean(read_samples(path))
    assert_clean(read_samples(path, sheet="Data", header_row=4))
    with pytest.raises(InputError, match="no sheet 'Other'; it has 'Notes', 'Data'"):
        read_samples(path, sheet="Other")


def test_parquet_drops_index(tmp_path):
    table = make_typed_table().astype({"kind": "category"}).set_axis([9, 4, 7, 1])
    table.to_parquet(path := tmp_path / "table.parquet")
    assert_clean(read_samples(path))


REFUSED = {
    "word": (CLEAN.replace("-2.25", "light"), "row 3: column 'weight' has 'light'.*categorical"),
    "row numbers count skipped rows": ("Title\n\n" + CLEAN.replace("-2.25", "x"), "row 5"),
    "units": (CLEAN.replace("kind\n", "kind\nkg,-,-,x\n"), "row 2.*units"),
    "infinite": (CLEAN.replace("1.5", "inf"), "row 2.*infinite"),
    "short row": (CLEAN + "3,Bern\n", "row 6: expected 4 cells and found 2"),
    "unquoted comma": (CLEAN.replace('"', ""), "row 4: expected 4 cells and found 5"),
    "open quote": (CLEAN.replace(",tea", ',"tea', 1).replace('"Köln, Nord"', "K"), "never closed"),
    "two stray quotes": ('a,b,c\n1,"x,p\n2,y,q\n3,"z,p\n4,w,q\n', "row 2: a quote is opened"),
    "ditto marks": ('a,b,c\n1,x,p\n2,",q\n3,",p\n4,w,q\n', "row 3: a quote is opened"),
    "no header, most words recur": (
        "red,wood,x\ngray,wood,y\nblue,marsh,x\n",
        "row 1.*header_row=0",
    ),
    "two decimal marks": ('a,b,kind\n"1,5",1.234,x\n"2,5",2.345,y\n', "'b'.*1.234 or 1234"),
    "censored value": ("a,kind\n" + "".join(f"{n},x\n<5,y\n" for n in range(5, 20)), "'<5'"),
    "unknown currency": ("a,kind\n" + "".join(f"₩{n},x\n" for n in range(20)), "'₩0'"),
    "currency code": ("a,kind\n" + "".join(f"USD {n}.5,x\n" for n in range(20)), "'USD 0.5'"),
    "uncertainty": ("a,kind\n" + "".join(f"{n}.5 ± 2,x\n" for n in range(20)), "'0.5 ± 2'"),
    "several markers": ("a,kind\n" + "".join(f"{n},x\n" for n in [*range(20), *"vwxyz"]), "'v'"),
    "dates and day numbers": ("a,kind\n" + "45293,x\n45294,x\n2024-01-05,y\n" * 5, "'45293'"),
    "two-digit date parts": ("a,kind\n06-02-21,x\n07-02-21,y\n", "day or the month"),
    "two units": ("a,kind\n" + "".join(f"{n} kg,x\n{n} lb,y\n" for n in range(5, 20)), "'5 kg'"),
    "labels differ in case": ("a,kind\n1,A\n2,a\n", "letter case.*categorical"),
    "totals": (CLEAN + "Total,,,\n", "row 6.*totals"),
    "thousands or decimals": ("a;kind\n1.234;x\n5;y\n", "1.234 or 1234.*decimal"),
    "comma thousands or decimals": ('a,kind\n"1,234",x\n5,y\n', "1234 or 1.234.*decimal"),
    "day or month": ("a,kind\n01/02/2024,x\n03/04/2024,y\n", "day or the month"),
    "no header": ("5.1,3.5,x\n4.9,3.0,y\n", "row 1.*header_row=0"),
    "no header, mostly words": ("39,a,b,c,x\n50,a,b,c,y\n", "row 1.*header_row=0"),
    "same name twice": ("a,a,kind\n1,2,x\n", "more than one column named 'a'"),
    "one column": ("kind\nx\ny\n", "at least one other"),
    "header only": ("a,kind\n", "no rows"),
    "empty": ("", "is empty"),
    "blank": ("\n \n", "is empty"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_csv_refusal_names_cause(save_file, content, message):
    with pytest.raises(InputError, match=message):
        read_samples(save_file(content))


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet"])
def test_reader_refuses_corrupt_file(save_file, name):
    with pytest.raises(InputError, match="corrupt"):
        read_samples(save_file(CLEAN, name))


def test_options_resolve_ambiguous_file(save_file):
    path = save_file("a;kind\n1.234;x\n5;y\n")
    assert read_samples(path, decimal=",").X.a.tolist() == [1234, 5]
    assert read_samples(path, decimal=".").X.a.tolist() == [1.234, 5]
    assert read_samples(path, categorical=["A"]).X.a.tolist() == ["1.234", "5"]
    assert read_samples(save_file("5.1,3.5,x\n4.9,3.0,y\n"), header_row=0).X.shape == (2, 2)
    polish = save_file("a,kind\n1,żółty\n".encode("cp1250"))
    assert read_samples(polish, encoding="cp1250").y.tolist() == ["żółty"]
    assert list(read_samples(save_file(CLEAN), target="City", ignore=["joined"]).X) == [
        "weight",
        "kind",
    ]


def test_decimal_mark_comes_from_other_column(save_file):
    assert read_samples(save_file("a;b;kind\n1.234;0,5;x\n5;2;y\n")).X.a.tolist() == [1234, 5]


def test_header_may_be_numbered(save_file):
    samples = read_samples(save_file("label,0,1,2\n7,0,0,255\n3,9,0,0\n"))
    assert list(samples.X) == ["0", "1", "2"]
    assert samples.y.tolist() == ["7", "3"]


def test_labels_missing_skips_rows_with_warning(save_file, caplog):
    with caplog.at_level(logging.WARNING):
        samples = read_samples(save_file("a,kind\n1,0\n2,\n3,NA\n4,1\n"))
    assert samples.X.a.tolist() == [1, 4]
    assert "'3', '4'" in caplog.text


def test_none_is_class_and_na_is_category(save_file):
    samples = read_samples(save_file("region,kind\nNA,None\nEU,Mild\n"))
    assert (samples.X.region.tolist(), samples.y.tolist()) == (["NA", "EU"], ["None", "Mild"])


class TestLaterFiles:
    TRAINING = "code;grade;size;member;kind\n007;1;1,5;true;01\n012;A;2,5;false;02\n3;B;3;true;01\n"

    @pytest.fixture
    def schema(self, save_file):
        return fit_statistics(read_samples(save_file(self.TRAINING, "training.csv")))

    @pytest.mark.parametrize(
        "content",
        [
            "code;grade;size;member\n007;1;1,250;true\n",
            "Member,note,SIZE,grade,code,kind\nTRUE,x,1.25,1.0,7,\n",
            "New rows;today\nsize;code;member;grade\n1,25;007;true;1\n",
        ],
    )
    def test_read_types_one_row_as_in_training(self, save_file, schema, content):
        X = data.read(save_file(content), schema).X
        assert list(X) == ["code", "grade", "size", "member"]
        assert X.to_numpy().tolist() == [["007", "1", 1.25, "true"]]

    def test_read_respells_workbook_numbers_as_categories(self, tmp_path, schema):
        row = {"code": [7], "grade": [1], "size": [1.234], "member": [True], "kind": [2]}
        pd.DataFrame(row).to_excel(path := tmp_path / "new.xlsx", index=False)
        samples = data.read(path, schema, classes=["01", "02"])
        assert samples.X.to_numpy().tolist() == [["007", "1", 1.234, "true"]]
        assert samples.y.tolist() == ["02"]

    def test_read_keeps_dtype_of_empty_column(self, save_file, schema):
        X = data.read(save_file("code,grade,size,member\n,,,true\n"), schema).X
        assert X.dtypes.tolist() == [object, object, float, object]
        assert X.isna().sum().tolist() == [1, 1, 1, 0]

    def test_read_names_missing_column(self, save_file, schema):
        with pytest.raises(InputError, match="no column 'size'"):
            data.read(save_file("code,grade,member\n007,1,true\n"), schema)

    def test_read_uses_training_date_order(self, save_file):
        schema = read_samples(
            save_file("day,kind\n13/02/1970,x\n01/01/1970,y\n", "training.csv")
        ).schema
        assert data.read(save_file("day\n01/02/1970\n"), schema).X.day.tolist() == [31]

    def test_read_matches_headerless_columns_by_position(self, save_file):
        schema = read_samples(
            save_file("x,1,2\ny,3,4\n", "a.csv"), header_row=0, target="column 1"
        ).schema
        for content in ("5,6\n", "x,5,6\n"):
            assert data.read(save_file(content), schema).X.to_numpy().tolist() == [[5, 6]]


@pytest.mark.parametrize(
    ("limit", "unit"), [("ROWS", "rows"), ("COLUMNS", "columns"), ("UNPACKED_BYTES", "bytes")]
)
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_reader_enforces_limits(tmp_path, monkeypatch, limit, unit, suffix):
    path = tmp_path / f"table.{suffix}"
    getattr(make_typed_table(), "to_" + suffix.replace("xlsx", "excel"))(path, index=False)
    monkeypatch.setattr(limits, limit, limits.Limit(unit, 3))
    with pytest.raises(InputError, match=f"{unit}; qloom's limit is 3"):
        read_samples(path)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.text('ab é,;"\t|', max_size=6).map(lambda text: "w" + " ".join(text.split())),
        ),
        min_size=2,
        max_size=8,
    ),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", ".")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_csv_round_trips_pandas_output(tmp_path_factory, rows, style, encoding):
    table = pd.DataFrame([(0.5, "w"), *rows], columns=["value", "word"]).assign(kind="k")
    path = tmp_path_factory.getbasetemp() / "written.csv"
    table.to_csv(path, sep=style[0], decimal=style[1], encoding=encoding, index=False)
    X = read_samples(path).X
    assert X.value.tolist() == table.value.tolist()
    assert X.word.tolist() == table.word.tolist()


SMALL = {"size": [1.5, 20.0, 3.25], "color": ["dark red", "blue", "blue"]}
JSON_ROWS = [
    '{"size": 1.5, "color": "dark red", "kind": "x"}',
    '{"color": "blue", "size": 20, "kind": "y"}',
    '{"size": "3.25", "color": "blue", "kind": "x"}',
]
SMALL_CSV = "size,color,kind\n1.5,dark red,x\n20,blue,y\n3.25,blue,x\n"
FORMATS = {
    "spaces.data": 'size color kind\n  1.5  "dark red" x\n 20 \t blue    y\n 3.25 blue x\n',
    "notes.txt": '# From the lab\nsize color kind\n1.5 "dark red" x\n20 blue y\n3.25 blue x\n',
    "savetxt.dat": '# size color kind\n1.5e+00 "dark red" x\n2e+01 blue y\n3.25e+00 blue x\n',
    "r.txt": '"size" "color" "kind"\n"1" 1.5 "dark red" "x"\n'
    '"2" 20 "blue" "y"\n"3" 3.25 "blue" "x"',
    "table.csv.gz": gzip.compress(SMALL_CSV.encode()),
    "lines.jsonl": "\n".join(JSON_ROWS),
    "array.json": f"[{','.join(JSON_ROWS)}]",
    "weka.arff": "% note\n@RELATION r\n@attribute size integer\n"
    "@attribute color {'dark red',blue}\n"
    "@attribute kind {x,y}\n@data\n1.5,'dark red',x\n20,blue,y\n3.25,blue,x\n",
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats_give_same_table(save_file, name):
    samples = read_samples(save_file(FORMATS[name], name))
    assert (samples.X.to_dict("list"), samples.y.tolist()) == (SMALL, ["x", "y", "x"])


def test_header_is_absent_if_every_word_recurs(save_file):
    samples = read_samples(save_file("red,wood,x\ngray,wood,y\nred,marsh,x\n"))
    assert (list(samples.X), samples.y.tolist()) == (["column 1", "column 2"], ["x", "y", "x"])


def test_whitespace_may_mix_spaces_and_tabs(save_file):
    X = read_samples(save_file("1.5   8\tx\n2.5  -4\ty\n", "cars.data"), header_row=0).X
    assert X.to_numpy().tolist() == [[1.5, 8], [2.5, -4]]


def test_row_index_saved_twice_is_no_feature(save_file):
    assert list(read_samples(save_file(",Unnamed: 0,a,kind\n0,0,5,x\n1,1,7,y\n")).X) == ["a"]


def test_header_may_have_blank_name(save_file):
    assert list(read_samples(save_file("a,,c,kind\n1,2,3,x\n4,5,6,y\n")).X) == [
        "a",
        "column 2",
        "c",
    ]


def test_csv_reads_long_and_multiline_cells(save_file):
    content = f'a,note,kind\n1,{"w" * 200_000},x\n2,"two\nlines, here",y\n'
    assert read_samples(save_file(content)).X.note.tolist() == ["w" * 200_000, "two lines, here"]


def test_large_csv_gives_same_values_as_small(save_file, monkeypatch):
    rows = [f"{n % 7},{n % 5 - 2},{n % 3:02},{'ab'[n % 2]},{n % 2}" for n in range(200)]
    path = save_file("\n".join(["a,b,code,word,kind", *rows, "0.5,,01,a,0"]))
    expected = read_samples(path)
    monkeypatch.setattr("qloom.data.tables.delimited._BLOCK_BYTES", 256)
    monkeypatch.setattr("qloom.data.tables.columns._MAX_PLAIN_CELLS", 0)
    actual = read_samples(path)
    assert list(map(str, actual.X.dtypes)) == ["float64", "float32", "category", "category"]
    assert actual.compute_checksum() == expected.compute_checksum()
    assert fit_statistics(actual) == fit_statistics(expected)


def test_parquet_decimals_are_correctly_rounded(tmp_path):
    decimals = [Decimal(n) / 100 for n in range(1, 200)]
    pq.write_table(pa.table({"a": decimals, "kind": ["x"] * 199}), path := tmp_path / "a.parquet")
    assert read_samples(path).X.a.tolist() == list(map(float, decimals))


def test_parquet_directory_is_one_table(tmp_path):
    pd.DataFrame(SMALL).assign(kind=list("xyx")).to_parquet(tmp_path, partition_cols=["kind"])
    (tmp_path / "_SUCCESS").touch()
    assert not data.is_image_directory(tmp_path)
    samples = read_samples(tmp_path)
    assert (samples.X["size"].tolist(), samples.y.tolist()) == ([1.5, 3.25, 20], ["x", "x", "y"])


def test_parquet_ignores_list_and_uuid_columns(tmp_path):
    keys = pa.array([uuid.UUID(int=2**127 + n).bytes for n in range(3)], pa.uuid())
    table = pa.table({"ref": keys, "tags": [[1], [], [2]], **SMALL, "kind": list("xyx")})
    pq.write_table(table, path := tmp_path / "table.parquet")
    assert read_samples(path, ignore=["ref", "tags"]).X.to_dict("list") == SMALL
    with pytest.raises(InputError, match=r"'tags'.*ignore=\['tags'\]"):
        read_samples(path)


def test_workbook_refuses_formula_without_value(tmp_path):
    table = pd.DataFrame({"a": [1, 2], "b": ["=A2*2", "=A3*2"], "kind": ["x", "y"]})
    table.to_excel(path := tmp_path / "table.xlsx", index=False, engine="openpyxl")
    with pytest.raises(InputError, match=r"cell B2.*formula"):
        read_samples(path)


def test_workbook_refuses_to_guess_among_tables(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "table.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"field": ["weight"], "unit": ["kg"]}).to_excel(
            book, sheet_name="Key", index=False
        )
        make_typed_table().to_excel(book, sheet_name="Data", index=False)
    with pytest.raises(InputError, match=r"sheets 'Key', 'Data'. Select one with sheet"):
        read_samples(path)
    assert_frame_equal(data.read(path, read_samples(path, sheet="Data").schema).X, EXPECTED)


def test_read_reports_empty_rows_and_numbers_the_others(save_file, caplog):
    schema = read_samples(save_file(SMALL_CSV)).schema
    rows = [f"R{n},{n},blue" for n in range(10)]
    samples = data.read(save_file("\n".join(["id,size,color", rows[0], ",,", *rows[1:]])), schema)
    assert samples.row_numbers.tolist() == [2, *range(4, 13)]
    assert samples.identifiers.id.tolist() == [f"R{n}" for n in range(10)]
    assert "empty rows" in caplog.text
    assert "'3'" in caplog.text
