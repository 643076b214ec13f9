"""Each kind of model, through the commands."""

from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import ParameterVector

import qloom


@pytest.fixture
def circuit_file():
    circuit = QuantumCircuit(4)
    inputs, weights = ParameterVector("data", 4), ParameterVector("w", 8)
    for qubit in range(4):
        circuit.ry(inputs[qubit], qubit)
        circuit.ry(weights[qubit], qubit)
    circuit.cx(range(1, 4), range(3))
    for qubit in range(4):
        circuit.ry(weights[4 + qubit], qubit)
    Path("ansatz.qasm").write_text(qasm3.dumps(circuit))
    return "ansatz.qasm"


def test_circuit_file_trains_and_serves_every_command(run_command, run_json, circuit_file):
    train = ("train", "iris", "--circuit", circuit_file, "--epochs", 3, "--out", "run")
    assert "Set --inputs" in run_command(*train).err
    metrics = run_json(*train, "--inputs", "data")
    assert (metrics["settings"]["model"], metrics["circuit_parameters"]) == ("circuit", 8)

    text = Path(circuit_file).read_text()
    Path(circuit_file).write_text(text.replace("cx", "cz"))
    assert "(circuit)" in run_command(*train, "--inputs", "data", "--resume").err
    Path(circuit_file).unlink()
    assert run_json("evaluate", "run")["confusion"] == metrics["confusion"]
    assert run_json("inspect", "run")["gates"] == {"ry": 12, "cx": 3}
    assert run_json("export", "run", "--out", "bound.qasm")["two_qubit_gates"] == 3
    assert len(run_command("predict", "run", "iris").out.splitlines()) == 151


def test_circuit_file_serves_the_studies(run_json, circuit_file):
    circuit = ("--circuit", circuit_file, "--inputs", "data")
    fast = ("--epochs", 1, "--jobs", 1, "--folds", 2)
    result = run_json("cross-validate", "iris", *circuit, *fast)
    assert (len(result["folds"]), result["n_test"], result["circuit_parameters"]) == (2, 150, 8)
    assert len(run_json("compare", "iris", *circuit, *fast, "--controls", "logistic")["rows"]) == 2
    Path("rates.toml").write_text('data="iris"\nepochs=1\nseeds=1\ngrid.learning_rate=[0.01, 0.1]')
    assert len(run_json("sweep", "rates.toml", *circuit, "--jobs", 1)["rows"]) == 2
    assert len(run_json("trainability", *circuit, "--depths", "1,2", "--samples", 4)["rows"]) == 2


def test_draw_writes_the_format_of_the_suffix(run_command, circuit_file):
    for name, signature in (("a.pdf", b"%PDF"), ("a.png", b"\x89PNG"), ("a.svg", b"<svg")):
        assert run_command("draw", circuit_file, "--inputs", "data", "--out", name).status == 0
        assert signature in Path(name).read_bytes()[:400]
    Path("mine.svg").write_text("<svg/>")
    assert run_command("draw", circuit_file, "--out", "mine.svg").status == 2
    assert Path("mine.svg").read_text() == "<svg/>"


def test_kernel_model_takes_shots_and_refuses_export(run_command, run_json):
    metrics = run_json("train", "iris", "--model", "kernel", "--penalty", 10, "--out", "run")
    assert metrics["accuracy"] > 0.85
    assert run_json("evaluate", "run", "--shots", 512)["ideal_accuracy"] == metrics["accuracy"]
    description = run_json("inspect", "run")
    assert (description["options"]["C"], description["method"]) == (10, "statevector")
    assert description["flops_per_sample"] > 0
    for command in ("export run --out a.qasm", "evaluate run --backend aer"):
        assert "does not apply to the kernel model" in run_command(*command.split()).err


def test_reuploading_model_meets_its_budget_and_exports_named_inputs(run_json):
    budget = ("--model", "reuploading", "--max-two-qubit-gates", 12, "--features-per-angle", 2)
    schedule = ("--epochs", 1, "--learning-rate", 0.02, "--batch-size", 16)
    run_json("train", "iris", *budget, *schedule, "--out", "run")
    model = qloom.load("run")
    assert (model.features_per_angle, model.learning_rate, model.batch_size) == (2, 0.02, 16)
    assert 0 < run_json("export", "run", "--out", "a.qasm")["two_qubit_gates"] <= 12
    assert qasm3.load("a.qasm").num_parameters


def test_max_loading_gates_reports_fidelity_and_shrinks_the_circuit(run_json):
    X = np.random.default_rng(0).random((40, 8, 8))
    np.savez("images.npz", X=X, y=np.arange(40) % 2)
    run_json("train", "images.npz", "--model", "qcnn", "--epochs", 1, "--out", "run")
    budget = ("--max-loading-gates", 10)
    metrics = run_json("evaluate", "run", *budget)
    assert 0.5 < metrics["min_loading_fidelity"] <= metrics["loading_fidelity"] < 1
    assert run_json("inspect", "run", *budget)["device"]["loading"]["two_qubit_gates"] <= 10
    export = ("export", "run", "--input", "images.npz", "--out", "a.qasm")
    assert run_json(*export, *budget)["two_qubit_gates"] < run_json(*export)["two_qubit_gates"]
