import numpy as np
import pytest

from qloom import Circuit, InputError, Operation, Weight
from qloom.studies import TRAINABILITY_CIRCUITS, estimate_gradient_variance, trainability


def build_rotations(n_qubits):
    return Circuit(n_qubits, [Operation("ry", qubit, Weight(qubit)) for qubit in range(n_qubits)])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        # Z is cos(w0), and the other two weights have no gradient.
        ({"cost": "local"}, 1 / 2 / 3),
        ({"spread": 0.3}, (1 - np.exp(-2 * 0.3**2)) / 2 / 3),
        # The product of cos(w / 2)**2, which is Cerezo and others' example of a plateau.
        ({"cost": "global"}, 1 / 8 * (3 / 8) ** 2),
    ],
)
def test_estimate_gradient_variance_equals_analytic_value(options, expected):
    mean, low, high = estimate_gradient_variance(build_rotations(3), samples=1000, **options)
    assert abs(mean - expected) < high - low < expected / 3


def test_trainability_reports_barren_plateau():
    result = trainability(build_rotations, qubits=[1, 3], depths=[1], cost="global", samples=2000)
    factor = float(result.conclusions[0].split(" by ")[1].split()[0])
    assert factor == pytest.approx(3 / 8, abs=0.03)


@pytest.mark.parametrize("name", TRAINABILITY_CIRCUITS)
def test_trainability_accepts_model_name(name):
    qubits = None if name in ("qcnn", "pixel-tree") else [4]
    [row] = trainability(name, qubits=qubits, depths=[1], samples=2).rows
    assert row["variance"] > 0


def test_trainability_reads_circuit_file(circuit_file):
    rows = trainability(circuit_file, depths=[1, 2], samples=2).rows
    assert [row["weights"] for row in rows] == [2, 4]


def test_trainability_separates_default_outputs_by_settings(tmp_path):
    options = {"qubits": [2], "depths": [1], "out": tmp_path / "a", "is_default_out": True}
    results = [trainability(build_rotations, samples=count, **options) for count in (2, 3, 2)]
    assert [result.output_directory.name for result in results] == ["a", "a-2", "a"]


def test_trainability_skips_costly_point():
    result = trainability("ring-tree", qubits=[40], depths=[1, 6], samples=2)
    assert [row["variance"] is None for row in result.rows] == [False, True]
    assert "too costly" in str(result)


@pytest.mark.parametrize(
    ("circuit", "options", "message"),
    [
        ("qcnn", {"qubits": [4]}, "fixed width"),
        ("kernel", {}, "no weights"),
        ("ringtree", {}, "one of ring-tree"),
        ("ring-tree", {"depths": [0]}, "depths must be"),
        ("ring-tree", {"samples": 1}, "samples must be"),
        (Circuit(1, [Operation("h", 0)]), {}, "no weights"),
    ],
)
def test_trainability_rejects_invalid_argument(circuit, options, message):
    with pytest.raises(InputError, match=message):
        trainability(circuit, **options)
