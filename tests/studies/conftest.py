import json
from pathlib import Path

import pytest

from qloom import data


@pytest.fixture(scope="session")
def iris():
    return data.load("iris")


@pytest.fixture
def circuit_file(tmp_path):
    """An OpenQASM circuit with four inputs and two weights, on two qubits."""
    inputs = "".join(f"input float {name};\n" for name in ("x0", "x1", "x2", "x3", "w0", "w1"))
    gates = "ry(x0) q[0]; ry(x1) q[1]; rz(x2) q[0]; rz(x3) q[1]; cx q[0], q[1];"
    path = tmp_path / "circuit.qasm"
    path.write_text(
        f'OPENQASM 3.0;\ninclude "stdgates.inc";\n{inputs}qubit[2] q;\n{gates}\n'
        "ry(w0) q[0]; ry(w1) q[1];\n"
    )
    return path


@pytest.fixture
def read_records():
    """Return a function that parses every complete line of a study's trial logs."""

    def read(directory):
        texts = (path.read_text() for path in sorted(Path(directory).glob("trials/*.jsonl")))
        return [json.loads(line) for text in texts for line in text.split("\n")[:-1]]

    return read
