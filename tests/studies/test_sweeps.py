import re
from dataclasses import replace

import numpy as np
import pytest

from qloom import InputError, data
from qloom.errors import ParameterRef
from qloom.models import Augmentation
from qloom.studies import Runner, sweep
from qloom.studies.sweep_config import SweepConfig

FAST_STUDY = {"data": "iris", "encoder": "none", "qubits": 4, "seeds": 2}


def test_sweep_selection_ignores_test_set(iris, monkeypatch):
    study = FAST_STUDY | {"grid": {"epochs": [1, 15]}}
    original = sweep(study)
    # Now the better model is wrong on more of the test rows.
    mislabeled = replace(iris, test=replace(iris.test, y=np.roll(iris.y_test, 10)))
    monkeypatch.setattr(data, "load", lambda *arguments, **keywords: mislabeled)
    corrupted = sweep(study)
    assert original.summary["selected"] == corrupted.summary["selected"] == ["epochs=15"]
    assert corrupted.rows[1]["accuracy"] < corrupted.rows[0]["accuracy"]


def test_sweep_selects_within_each_task():
    result = sweep(FAST_STUDY | {"grid": {"classes": [2, 3], "epochs": [1, 2]}})
    assert [row["options"]["classes"] for row in result.rows if row["selected"]] == [2, 3]
    assert [row["n_test"] for row in result.rows] == [20, 20, 30, 30]


def test_sweep_varies_learning_rate_and_batch_size():
    grid = {"learning-rate": [1e-6, 0.05], "batch_size": [8]}
    result = sweep(FAST_STUDY | {"epochs": 10, "grid": grid})
    assert result.summary["selected"] == ["learning_rate=0.05, batch_size=8"]
    settings = result.settings["ring-tree, best recipe"]
    assert (settings["learning_rate"], settings["batch_size"]) == ("1e-06, 0.05", "8")


def test_sweep_reads_circuit_beside_its_file(tmp_path, circuit_file):
    study = tmp_path / "study.toml"
    study.write_text(f'data = "iris"\ncircuit = "{circuit_file.name}"\nseeds = 1\nepochs = 2')
    [row] = sweep(study).rows
    assert (row["name"], row["n_qubits"], row["circuit_parameters"]) == ("circuit", 2, 2)


def test_sweep_continues_after_failure():
    result = sweep({"data": "iris", "encoder": "none", "epochs": 1, "grid": {"qubits": [2, 4]}})
    assert [(row["status"], row["seeds"]) for row in result.rows] == [
        ("failed", 0),
        ("completed", 3),
    ]
    assert list(result.failures.values()) == [3]
    assert result.summary["selected"] == ["qubits=4"]


def test_config_accepts_flag_names_several_grids_and_relative_paths(tmp_path):
    (path := tmp_path / "study.toml").write_text(
        """data = "rows.csv"
        per-class = 5
        seeds = [3, 9]
        [[grid]]
        n_qubits = [4, 6]
        augment = ["off", {rotation = 30}]
        [[grid]]
        model = ["ttn", "ttn"]
        """,
        encoding="utf-8-sig",
    )
    config = SweepConfig.read(path)
    assert (config.seeds, [point.model for point in config.points]) == (
        [3, 9],
        [*["ring-tree"] * 4, "ttn"],
    )
    assert config.points[0].load_options == {"data": tmp_path / "rows.csv", "per_class": 5}
    last = config.points[3].classifier
    assert (last.n_qubits, last.augment) == (6, Augmentation(rotation=30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epocs = 3", "unknown key 'epocs'. Did you mean 'epochs'?"),
        ("[grid]\nqbits = [4]", "The grid has an unknown key 'qbits'. Did you mean 'qubits'?"),
        ("[gird]\nqubits = [4]", "Did you mean 'grid'?"),
        ("[grid]\nseeds = [1, 2]", "belongs at the top of the file"),
        ("augment = {rotaton = 3}", "augment must be"),
        ("qubits = [4, 8]", "belongs under [grid]"),
        ("grid.qubits = 4", "list of one or more values"),
        ("grid.qubits = []", "list of one or more values"),
        ("grid = 4", "grid must be a table"),
        ("grid.qubits = [4, 1]", "With qubits=1: n_qubits must be an integer"),
        ("qubits = 4\ngrid.qubits = [6]", "both under [grid] and above it"),
        ("qubits = 4\nn_qubits = 6", "twice"),
        ('qubits = 4\ngrid.model = ["ring-tree", "qcnn"]', "does not apply to the qcnn model"),
        ('classes = "3"', "classes must be an integer"),
        ("grid.per_class = [5, 500]", "per_class=500"),
        ("per_class = 1", "gives an empty validation set"),
        ("validation = 1.5", "between 0 and 1"),
        ("seeds = 60000\ngrid.epochs = [1, 2]", "120,000 trials"),
        ("qubits = ", "not a TOML file"),
    ],
)
def test_sweep_rejects_invalid_file_before_running(tmp_path, text, message):
    (path := tmp_path / "study.toml").write_text(f'data = "iris"\n{text}\n')
    with pytest.raises(InputError, match=re.escape(message)):
        sweep(path, runner=Runner(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_config_error_keeps_parameter_ref():
    with pytest.raises(InputError) as raised:
        SweepConfig.read({"data": "iris", "grid": {"qubits": [1]}})
    assert ParameterRef("n_qubits") in raised.value.parts
