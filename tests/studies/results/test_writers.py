"""The study commands, and their output files."""

import csv
import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

from qloom.cli import main
from qloom.studies import Runner, sweep
from qloom.studies.results.formatting import Table

UNSAFE_TEXT = "=<script>alert(1)&$_%"
FAST_FLAGS = ("--encoder", "none", "--qubits", "4", "--epochs", "2")


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def result(iris, tmp_path_factory):
    """A sweep whose text comes from a column with special characters in its name."""
    directory = tmp_path_factory.mktemp("study")
    table = iris.X_train.assign(**{UNSAFE_TEXT: iris.y_train, "kind": iris.y_train})
    table.to_csv(directory / "rows.csv", index=False)
    study = {"data": directory / "rows.csv", "encoder": "pca", "seeds": 2, "ignore": ["kind"]}
    grid = {"target": [UNSAFE_TEXT], "epochs": [1, 2]}
    return sweep(study | {"grid": grid}, runner=Runner(directory / "out"))


def test_csv_has_line_for_each_trial(result):
    with (result.output_directory / "results.csv").open(newline="") as file:
        lines = list(csv.DictReader(file))
    assert [line["option_epochs"] + line["seed"] for line in lines] == ["10", "11", "20", "21"]
    assert [float(line["accuracy"]) for line in lines[:2]] == result.rows[0]["accuracies"]
    assert lines[0]["option_target"] == f"'{UNSAFE_TEXT}"
    assert all(line["data_checksum"] and line["qloom_version"] for line in lines)


def test_json_latex_and_pdf_match_result(result):
    assert json.loads((result.output_directory / "results.json").read_text())["rows"] == result.rows
    assert r"alert(1)\&\$\_\% & 1 " in (result.output_directory / "table.tex").read_text()
    pdf = (result.output_directory / "plots/ranking.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_page_and_latex_state_resolved_settings(result):
    settings = result.settings
    assert (settings["Data"]["source"], settings["Data"]["ignore"]) == ("rows.csv", "[kind]")
    assert (settings["Splits"]["seeds"], settings["Splits"]["validation"]) == ("0, 1", "0.2")
    model = settings["ring-tree, best recipe"]
    assert (model["epochs"], model["encoder"]) == ("1, 2", "pca")
    assert "image_size" not in model
    latex, page = ((result.output_directory / n).read_text() for n in ("table.tex", "report.html"))
    assert rf"learning\_rate = {float(model['learning_rate'])}" in latex
    assert f"<dt>batch_size</dt><dd>{int(model['batch_size'])}</dd>" in page
    assert str(result.output_directory.parent) not in latex + page


def test_page_has_no_accuracy_tick_above_100_percent(result):
    ticks = re.findall(r">([\d.]+)%</text>", (result.output_directory / "report.html").read_text())
    assert 0 < max(map(float, ticks)) <= 100


def test_latex_escapes_commands():
    latex = Table("50% #1", ["a", "b"], [["[x]", r"\input{y}^~|"]]).to_latex()
    assert r"\caption{50\% \#1}" in latex
    assert r"{[}x] & \textbackslash{}input\{y\}\^{}\textasciitilde{}\textbar{} \\" in latex


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH")
def test_page_renders_standalone_in_browser(result, tmp_path):
    shutil.copy(result.output_directory / "report.html", tmp_path)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    # The page allows no script, so a copy is measured from a frame around it.
    (frame := tmp_path / "frame.html").write_text(
        """<iframe src="report.html" width="1000" height="2000" onload="
        const page = this.contentDocument, all = (name) => [...page.querySelectorAll(name)];
        document.title = encodeURIComponent(JSON.stringify({
            cells: all('tbody tr').map((row) => [...row.cells].map((cell) => cell.innerText)),
            plots: all('.plot svg').map((plot) => plot.getBoundingClientRect().height),
            external: all('script, link, [src]').length,
            overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
        }))"></iframe>"""
    )
    flags += ["--allow-file-access-from-files", "--enable-logging=stderr", "--dump-dom"]
    process = subprocess.run(
        ["chromium", *flags, frame.as_uri()], capture_output=True, text=True, check=True
    )
    page = json.loads(unquote(re.search("<title>(.*)</title>", process.stdout)[1]))
    assert page["cells"] == result.tables[0].rows
    assert [height > 100 for height in page["plots"]] == [True]
    assert (page["external"], page["overflow"]) == (0, False)
    # A request that the page's policy blocked would be reported here.
    assert ":CONSOLE" not in process.stderr


def test_compare_prints_one_object_and_resumes(run_cli, tmp_path, read_records):
    command = (
        "compare",
        "iris",
        *FAST_FLAGS,
        "--per-class",
        5,
        "--controls",
        "untrained",
        "--jobs",
        1,
    )
    status, out, _ = run_cli(*command, "--seeds", 2, "--json")
    rows = json.loads(out)["rows"]
    assert status == 0
    assert all({"name", "recipe", "accuracy", "interval", "seeds"} <= row.keys() for row in rows)
    assert [(row["seeds"], row["n_train"]) for row in rows] == [(2, 15), (2, 15)]
    _, out, err = run_cli(*command, "--seeds", 3)
    assert "4 of 6 trials are already done" in err
    assert "untrained circuit" in out
    lines = read_records(tmp_path / "studies/compare-iris")
    assert sorted(line["settings"]["draw"] for line in lines) == [0, 0, 1, 1, 2, 2]


def test_sweep_reports_failed_trials(run_cli, tmp_path):
    text = 'data = "iris"\nencoder = "none"\nepochs = 1\ngrid.qubits = [2, 4]'
    (tmp_path / "widths.toml").write_text(text)
    status, out, err = run_cli("sweep", "widths.toml", "--jobs", 1)
    assert status == 1
    assert "Selected qubits=4" in out
    assert "3 trial(s) failed" in err
    assert "Failed trials" in (tmp_path / "studies/widths/report.html").read_text()


def test_trainability_writes_plot(run_cli, tmp_path):
    sizes = ("--qubits", "2,4", "--depths", "1,2", "--samples", 5)
    status, out, _ = run_cli("trainability", "ring-tree", *sizes, "--out", "check", "--json")
    assert (status, len(json.loads(out)["rows"])) == (0, 4)
    assert (tmp_path / "check/plots/trainability.pdf").exists()
