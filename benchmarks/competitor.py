"""Runs one simulator on one workload, in a process of its own so that no thread pools collide."""

import multiprocessing
import pickle
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.timing import check_and_measure
from benchmarks.workloads import WORKLOADS
from qloom.circuits import Weight
from qloom.circuits.expressions import evaluate

_MODULES = {"qloom": "qloom_engine", "tensorcircuit": "tensorcircuit_ng", "torch": "torch_reduced"}
_ENVIRONMENTS = {
    "lightning": ".venv-lightning",
    "mindquantum": ".venv-older",
    "pyvqnet": ".venv-older",
    "qulacs": ".venv-older",
}


def run_in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def prepare(workload, competitor):
    name, *form = competitor.split()
    return import_module(f"benchmarks.peers.{_MODULES.get(name, name)}").prepare(workload, *form)


def measure(workload_name, competitor, expected=None):
    """Seconds a step, and the step's answer. One that differs from `expected` is not timed."""
    workload = WORKLOADS[workload_name]
    environment = _ENVIRONMENTS.get(competitor.split()[0])
    if environment is None:
        return check_and_measure(
            competitor, prepare(workload, competitor), workload.make_data(), expected
        )
    python = Path(__file__).parents[1] / environment / "bin/python"
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "job")
        file.write_bytes(pickle.dumps((competitor, *_serialize_workload(workload), expected)))
        subprocess.run([python, "-m", "benchmarks.peers.older_python", file], check=True)
        return pickle.loads(file.read_bytes())


def _serialize_workload(workload):
    """The circuit and its data as plain values. A rotation has a `weight` or a `column` of X.

    The peer is handed those columns ready made, so it is not charged for the inputs' arithmetic.
    """
    circuit, (X, y, w) = workload.circuit, workload.make_data()
    columns, operations = {}, []
    for op in circuit.operations:
        names = ("gate", "qubits", "controls", "control_state")
        plain = SimpleNamespace(
            {name: getattr(op, name) for name in names}, weight=None, column=None
        )
        match op.params:
            case [Weight() as weight]:
                plain.weight = weight.index
            case [angle]:
                plain.column = columns.setdefault(angle, len(columns))
        operations.append(plain)
    if not circuit.amplitudes:
        X = np.column_stack([evaluate(angle, X.T, ()) for angle in columns])
    names = ("n_qubits", "n_amplitude_qubits", "amplitudes", "measure")
    plain = SimpleNamespace({name: getattr(circuit, name) for name in names}, operations=operations)
    return plain, (X, y, w)
