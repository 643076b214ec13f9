"""The commands as a script sees them: exit status, standard output, standard error."""

import io
import json
import logging
import shutil
import signal
import subprocess
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from qiskit import qasm3, qpy
from qiskit.quantum_info import Statevector

from qloom import InputError, QloomWarning, load, studies
from qloom.cli import main
from qloom.cli.errors import print_messages
from qloom.cli.options import parse_augment, parse_list
from qloom.errors import ParameterRef
from qloom.models import MODELS
from qloom.runs import Run

FAST_OPTIONS = ("--encoder", "pca", "--epochs", "10")
DOCUMENTED_KEYS = {
    "accuracy",
    "n_test",
    "n_qubits",
    "circuit_parameters",
    "classical_parameters",
    "seconds",
    "macro_f1",
    "roc_auc",
}


@pytest.fixture(scope="module")
def trained(run_command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cli") / "run"
    return directory, run_command(
        "train", "iris", *FAST_OPTIONS, "--qubits", 4, "--out", directory, "--json"
    )


def test_train_prints_only_json_to_stdout(run_command, trained):
    directory, result = trained
    metrics = json.loads(result.out)
    assert (result.status, metrics["n_test"], metrics["n_qubits"]) == (0, 30, 4)
    assert "loss" in result.err
    for command in (["evaluate", directory], ["evaluate", directory, "iris"]):
        evaluated = json.loads(run_command(*command, "--json").out)
        assert evaluated.keys() & metrics.keys() >= DOCUMENTED_KEYS
        assert (evaluated["accuracy"], evaluated["n_test"]) == (metrics["accuracy"], 30)


def test_inspect_reports_gates_and_device_cost(run_command, trained):
    result = json.loads(run_command("inspect", trained[0], "--json").out)
    assert result["gates"] == {"ry": 32, "cx": 7, "h": 4}
    assert result["flops_per_sample"] > 0
    assert result["device"]["loading"]["two_qubit_gates"] == 0
    assert result["device"]["two_qubit_gates"] == result["device"]["model"]["two_qubit_gates"] == 7
    assert result["shots_needed"] in dict(result["accuracy_by_shots"])
    text = run_command("inspect", trained[0], "--backend", "fake_manila").out
    assert "'setosa', 'versicolor', 'virginica'" in text
    assert "two-qubit gates (fake_manila)" in text


def test_export_binds_a_sample_or_names_inputs(run_command, trained, tmp_path):
    model, X = load(trained[0]), Run(trained[0]).load_test_set().X
    X.to_csv("flowers.csv", index=False)
    sample = ("--input", "flowers.csv", "--row", 4)
    for _ in range(2):
        result = json.loads(
            run_command("export", trained[0], *sample, "--out", "a.qpy", "--json").out
        )
        assert run_command("export", trained[0], "--format", "qasm3", "--out", "named").status == 0
    assert result["outcome_labels"] == ["setosa", "versicolor", "virginica", "setosa"]
    with (tmp_path / "a.qpy").open("rb") as file:
        circuits = [*qpy.load(file), qasm3.load("named").assign_parameters(model.encode(X)[4])]
    for circuit in [*circuits, model.to_qiskit(X.iloc[4]), model.to_qiskit(X.to_numpy()[4])]:
        state = Statevector(circuit.remove_final_measurements(inplace=False))
        actual = state.probabilities(model.circuit_.measure)
        np.testing.assert_allclose(actual, model.outcome_probabilities(X)[4], atol=1e-9)
    assert (
        "would not open as a .csv" in run_command("export", trained[0], "--out", "flowers.csv").err
    )
    assert (
        "--row must be in [0, 29]"
        in run_command("export", trained[0], *sample[:3], 30, "--out", "b").err
    )
    with Path("named").open("a") as file:
        file.write("// edited\n")
    assert "has changed" in run_command("export", trained[0], "--out", "named").err
    assert (
        "--row requires --input" in run_command("export", trained[0], *sample[2:], "--out", "b").err
    )


def test_predict_applies_shots_noise_and_backend(run_command, trained, tmp_path):
    def predict_proba(*options):
        table = pd.read_csv(io.StringIO(run_command("predict", trained[0], "iris", *options).out))
        return table.filter(like="p_").to_numpy()

    exact, few = predict_proba(), predict_proba("--shots", 8)
    assert np.array_equal(few, predict_proba("--shots", 8))
    assert not np.array_equal(few, predict_proba("--shots", 8, "--seed", 1))
    assert abs(predict_proba("--shots", 10**10) - exact).max() < 0.01 < abs(few - exact).max()
    assert abs(predict_proba("--noise", "0,0,0.1") - exact).max() > 0.01
    assert abs(predict_proba("--noise", "0,0,0.1", "--correct-readout") - exact).max() < 1e-6
    command = ("evaluate", trained[0], "--backend", "aer", "--journal", "kept", "--json")
    sampled = json.loads(run_command(*command).out)
    assert (sampled["backend"], sampled["shots"], sampled["n_test"]) == ("aer", 4096, 30)
    assert abs(sampled["accuracy"] - json.loads(trained[1].out)["accuracy"]) < 0.07
    assert len(list(tmp_path.glob("kept/*/rows-0-30.json"))) == 1


def test_predict_replaces_only_earlier_predictions(run_command, trained, tmp_path):
    printed = run_command("predict", trained[0], "iris").out
    assert len(printed.splitlines()) == 151
    for _ in range(2):
        assert run_command("predict", trained[0], "iris", "--out", "out.csv").status == 0
    assert (tmp_path / "out.csv").read_text() == printed
    pd.read_csv("out.csv").assign(note="checked").to_csv("out.csv", index=False)
    assert "has changed" in run_command("predict", trained[0], "iris", "--out", "out.csv").err
    assert "note" in pd.read_csv("out.csv")
    (tmp_path / "mine.csv").write_text("a,b\n")
    assert run_command("predict", trained[0], "iris", "--out", "mine.csv").status == 2
    assert (tmp_path / "mine.csv").read_text() == "a,b\n"


def test_train_on_image_directory_predicts_one_image(run_command, tmp_path):
    noise = np.random.default_rng(0)
    for label, level in (("dark", 0), ("light", 200)):
        (tmp_path / "photos" / label).mkdir(parents=True)
        for number in range(10):
            pixels = level + noise.integers(50, size=(8 + number, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(tmp_path / "photos" / label / f"{number}.png")
    result = run_command("train", "photos", "--epochs", 30, "--augment", "mirror")
    assert "100.00% on 4 test samples" in result.out
    assert str(tmp_path.resolve() / "runs/photos/report.html") in result.out
    table = pd.read_csv(
        io.StringIO(run_command("predict", "runs/photos", "photos/light/3.png").out)
    )
    assert list(table) == ["prediction", "p_dark", "p_light", "file"]
    assert (table.prediction.tolist(), table.file.tolist()) == (["light"], ["3.png"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train [red]absent.csv", "'[red]absent.csv'"),
        ("train iris --classes 7", "--classes"),
        ("train iris --model nothing", "'nothing'"),
        ("train iris --channels 4", "channels does not apply"),
        ("train iris --qubits 1", "--qubits must be"),
        ("train iris --augment spin=3", "--augment must be on, off, or any of rotation="),
        ("train iris --augment mirror=0", "--augment must be"),
        ("train iris --augment rotation=x", "--augment"),
        ("train iris --encoder n_qubits", "got 'n_qubits'"),
        ("compare iris --class-weight even", "--class-weight must be"),
        ("compare iris --jobs 0", "--jobs must be"),
        ("sweep absent.toml", "absent.toml: No such file"),
        ("trainability ring-tree --depths 1,x", "--depths"),
        ("train iris --image-size 8", "--image-size is for images"),
        ("train iris --device abacus", "abacus"),
        ("train iris --epochs many", "--epochs"),
        ("train iris --model ring-tree --circuit a.qasm", "--circuit replaces --model ring-tree"),
        ("train iris --inputs x", "--inputs requires a file as --circuit"),
        ("train iris --image-shape 2,2", "such as 28x28"),
        ("export nowhere --out c.pdf", "use qloom draw"),
        ("export nowhere --out c.qasm --format qpy", "does not match"),
        ("draw nowhere --out c.qasm", "--out must be an .svg"),
        ("trainability --depths 1", "exactly one of"),
        ("evaluate nowhere --max-job-seconds 60", "--max-job-seconds requires --backend"),
        ("evaluate nowhere", "not a run"),
        ("evaluate nowhere --shots 0", "--shots"),
        ("evaluate nowhere --backend aer --noise 0,0,0", "only one of --backend, --noise"),
        ("evaluate nowhere --correct-readout", "--correct-readout requires --backend or --noise"),
        ("predict nowhere iris --reuse-qubits", "--reuse-qubits requires --backend"),
    ],
)
def test_main_exits_2_on_bad_input_and_writes_nothing(run_command, tmp_path, arguments, message):
    result = run_command(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert not list(tmp_path.glob("runs/*"))


def test_parse_list_keeps_quoted_commas():
    assert parse_list('a, b,"c, d"') == ["a", "b", "c, d"]


def test_parse_augment_reads_switches_and_fields():
    assert [parse_augment(text) for text in ("on", "off")] == [True, False]
    assert parse_augment("rotation=30, mirror") == {"rotation": 30, "mirror": True}


def test_print_messages_shows_parameters_as_flags(capsys):
    message = QloomWarning("Set ", ParameterRef("keep", ["a b", "c"]), " or ", ParameterRef("y"))
    with print_messages({"keep": "--keep"}):
        warnings.warn(message, stacklevel=1)
        logging.getLogger("qloom.data").info("100%% sure. %s", message)
    expected = "Set --keep 'a b,c' or y\n"
    assert capsys.readouterr().err == f"{expected}100% sure. {expected}"


@pytest.mark.parametrize(
    ("arguments", "expected", "unexpected"),
    [
        (["-m", "qloom", "train", "--help"], "typer", {"numpy", "pandas", "numba"}),
        (["-c", "from qloom import runs; runs.train, runs.Run"], "sklearn", {"pandas"}),
        (["-c", "from qloom import studies; studies.compare"], "sklearn", set()),
    ],
)
def test_imports_exclude_heavy_libraries(arguments, expected, unexpected):
    command = [sys.executable, "-X", "importtime", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert expected in imported
    assert not imported & {"torch", "matplotlib", "qiskit", *unexpected}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_train_prints_resume_hint_on_sigint():
    arguments = ["train", "iris", "--encoder", "pca", "--recipe", "paper", "--epochs", "99999"]
    with subprocess.Popen(
        [sys.executable, "-m", "qloom", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "Training on" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert "--resume" in rest
    assert "Traceback" not in rest


def test_help_is_conventional_and_lists_every_model(run_command):
    text = " ".join(run_command("train", "--help").out.split())
    assert text.startswith("Usage: qloom train DATA [OPTIONS]")
    assert "--resume Continue" in text
    assert "<bool>" not in text
    assert ", ".join(MODELS) in text


def test_train_with_noise_labels_the_noisy_and_the_ideal_accuracy(run_command, run_json):
    noise = ("--noise", "0,0.3,0.3", "--shots", 4)
    result = run_command("train", "iris", *FAST_OPTIONS, "--qubits", 4, *noise, "--out", "run")
    metrics = Run("run").metrics
    assert metrics["accuracy"] == run_json("evaluate", "run", *noise)["accuracy"]
    assert (
        metrics["accuracy"] < metrics["ideal_accuracy"] == run_json("evaluate", "run")["accuracy"]
    )
    for text in (result.out, Path("run/report.html").read_text()):
        assert "with noise 0,0.3,0.3, 4 shots" in text
        assert f"{metrics['ideal_accuracy']:.2%}" in text


def test_inspect_and_report_show_accuracy_under_a_backend(run_json, trained):
    run = shutil.copytree(trained[0], "run")
    expected = run_json("evaluate", run, "--noise", "fake_manila", "--shots", 2)
    estimate = run_json("inspect", run, "--backend", "fake_manila", "--shots", 2)["estimate"]
    assert estimate["accuracy"] == expected["accuracy"] < estimate["ideal_accuracy"]
    run_json("report", run, "--noise", "fake_manila", "--shots", 2, "--figures", "pdf")
    page = Path("run/report.html").read_text()
    assert f"{expected['accuracy']:.2%} <span>test accuracy with noise fake_manila" in page
    for name in ("training", "confusion-matrix", "roc-and-reliability", "latent-space", "circuit"):
        assert Path(f"run/figures/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_predict_escapes_labels_only_in_files(run_command, tmp_path):
    values = np.random.default_rng(0).normal(size=40).round(3)
    pd.DataFrame({"x": values, "label": np.where(values > 0, "+ve", "-ve")}).to_csv(
        "a.csv", index=False
    )
    run_command("train", "a.csv", *FAST_OPTIONS, "--out", "run")
    predict = ("predict", "run", "a.csv")
    piped = run_command(*predict).out
    assert set(pd.read_csv(io.StringIO(piped)).prediction) == {"+ve", "-ve"}
    run_command(*predict, "--out", "raw.csv", "--raw")
    assert Path("raw.csv").read_text() == piped
    run_command(*predict, "--out", "safe.csv")
    assert set(pd.read_csv("safe.csv").prediction) == {"'+ve", "'-ve"}
    with Path("redirected.csv").open("w") as file, redirect_stdout(file), pytest.raises(SystemExit):
        main(predict)
    assert Path("redirected.csv").read_text() == Path("safe.csv").read_text()


def test_studies_default_to_one_job_per_core(run_command, monkeypatch):
    monkeypatch.setattr(studies, "sweep", sweep := Mock(side_effect=InputError("stop")))
    run_command("sweep", "widths.toml")
    runner = sweep.call_args.kwargs["runner"]
    assert (runner.jobs, runner.is_default_out) == (None, True)
