"""A code page is decoded to the text that was saved, or refused."""

import pandas as pd
import pytest

from qloom import InputError, data

WORDS = {
    "cp1252": [
        *("crème", "mère élevé", "à_risque café", "Größe München", "año Málaga", "São_Paulo não"),
        *("città caffè", "Tromsø Malmö", "20°C", "µg/l", "5€ m²"),
    ],
    "cp1250": ["żółty", "Łódź mężczyzna", "červená žlutá"],
    "cp1251": ["Москва кошка"],
    "cp1253": ["Αθήνα κόκκινο"],
    "cp1254": ["k\u0131rm\u0131z\u0131 yeşil"],
    "cp932": ["東京 りんご"],
    "gbk": ["北京 苹果 红色"],
    "utf-16-le": ["crème"],
}


def make_csv(words):
    rows = (f"{n}.5,{word},{'ab'[n % 2]}\r\n" for n, word in enumerate([*words, "other"] * 10))
    return "size,word,kind\r\n" + "".join(rows)


@pytest.mark.parametrize(
    ("encoding", "words"), [(name, text.split()) for name in WORDS for text in WORDS[name]]
)
def test_load_detects_encoding(save_file, encoding, words):
    dataset = data.load(save_file(make_csv(words).encode(encoding)))
    assert set(dataset.X_train.word) == {*words, "other"}


def test_load_refuses_ambiguous_encoding(save_file):
    path = save_file(make_csv(["Plzeň"]).encode("cp1250"))
    with pytest.raises(InputError, match=r"'Plzeò' or 'Plzeň'.*encoding='Windows-1250'"):
        data.load(path)
    assert "Plzeň" in set(data.load(path, encoding="Windows-1250").X_train.word)


@pytest.mark.parametrize(("training", "later"), [("utf-8", "cp1250"), ("cp1250", "utf-8")])
def test_read_decodes_training_category(save_file, training, later):
    schema = data.load(save_file(make_csv(["Gdańsk", "żółty", "Łódź"]).encode(training))).schema
    assert data.read(save_file("size,word\n1,Gdańsk\n".encode(later)), schema).X.word[0] == "Gdańsk"


def test_read_decodes_label_with_stored_encoding(save_file):
    table = pd.DataFrame({"size": range(20), "kind": ["Gdańsk", "żółty"] * 10})
    schema = data.load(
        save_file(table.to_csv(index=False).encode("cp852")), encoding="cp852"
    ).schema
    schema = data.schema_from_dict(data.schema_to_dict(schema))
    later = save_file("size,kind\n1,Gdańsk\n".encode("cp852"))
    assert data.read(later, schema, classes=["Gdańsk", "żółty"]).y.tolist() == ["Gdańsk"]


def test_load_decodes_format_1_as_then(save_file):
    path = save_file(make_csv(["żółty"]).encode("cp1250"))
    assert "¿ó³ty" in set(data.load(path, format_version=1).X_train.word)
