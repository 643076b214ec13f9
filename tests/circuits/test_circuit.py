import numpy as np
import pytest

from qloom import Circuit, Input, InputError, Operation, Weight
from qloom.circuits import Function
from qloom.circuits.expressions import ANGLE_FUNCTIONS


def test_substitute_replaces_nested_variables_and_keeps_controls():
    operation = Operation("ry", 0, Input(0) * Weight(1), controls=[2, 1], control_state=1)
    expected = Operation("ry", 0, Input(0) * 0.5, controls=[2, 1], control_state=1)
    assert operation.substitute(weights=[0.0, 0.5]) == expected


def test_replace_keeps_declared_counts_and_validates():
    circuit = Circuit(2, [Operation("ry", 1, Weight(2))], n_inputs=4)
    assert circuit.replace(operations=[]) == Circuit(2, [], n_inputs=4, n_weights=3)
    assert circuit.replace(operations=[], n_weights=None).n_weights == 0
    with pytest.raises(InputError, match="Qubit 1 is outside"):
        circuit.replace(n_qubits=1)


@pytest.mark.parametrize("name", ANGLE_FUNCTIONS)
def test_angle_function_derivatives_match_finite_differences(name):
    derivatives, function = ANGLE_FUNCTIONS[name].derivatives, getattr(np, name)
    point = np.array([0.4, 0.7])[: len(derivatives)]
    for derivative, step in zip(derivatives, 1e-6 * np.eye(len(point)), strict=True):
        expected = (function(*(point + step)) - function(*(point - step))) / 2e-6
        assert derivative(*point) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Operation("rq", 0), "gate must be one of"),
        (lambda: Operation("cx", (1, 1)), "distinct qubits"),
        (lambda: Operation("x", -1), "qubits must be integers >= 0; got -1"),
        (lambda: Operation("x", 0, controls=(1, 2), control_state=7), r"\[0, 3\] for 2 controls"),
        (lambda: Operation("ry", 0), r"takes 1 parameter\(s\); got 0"),
        (lambda: Operation("ry", 0, np.nan), "finite number"),
        (lambda: Operation("matrix", 0, matrix=np.ones((2, 2))), "not unitary"),
        (lambda: Function("sin", (1.0, 2.0)), "sin takes 1"),
        (lambda: Circuit(0, []), "n_qubits must be"),
        (lambda: Circuit(2, [], amplitudes=range(3)), "power of two"),
        (lambda: Circuit(1, [Operation("ry", 0, Input(3))], n_inputs=2), "n_inputs must be >= 4"),
    ],
)
def test_constructors_reject_invalid_arguments(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


def test_power_accepts_constant_base():
    matrix = Operation("ry", 0, 2 ** Input(0)).to_matrix(inputs=[0.5])
    np.testing.assert_allclose(matrix, Operation("ry", 0, np.sqrt(2)).to_matrix())


def test_compose_maps_qubits_and_appends_weights():
    first = Circuit(3, [Operation("ry", 0, Weight(0))], measure=[1])
    second = Circuit(2, [Operation("rx", 0, Weight(0) * Input(1), controls=1, control_state=0)])
    for share_weights, index in [(False, 1), (True, 0)]:
        gate = Operation("rx", 2, Weight(index) * Input(1), controls=0, control_state=0)
        expected = Circuit(3, [*first.operations, gate], measure=[1])
        assert first.compose(second, [2, 0], share_weights=share_weights) == expected
    assert first.compose(Circuit(3, [], measure=[0]), [2, 1, 0]).measure == (2,)


def test_repeat_equals_successive_composition():
    layer = Circuit(2, [Operation("ry", 0, Input(0)), Operation("crx", (0, 1), Weight(0))])
    assert layer.repeat(3) == layer.compose(layer).compose(layer)
    assert layer.repeat(2, share_weights=True) == Circuit(2, layer.operations * 2)


@pytest.mark.parametrize(
    ("other", "qubits", "cause"),
    [
        (Circuit(2, [], amplitudes=range(4)), None, "without amplitude encoding"),
        (Circuit(3, []), None, "3 distinct qubits below 2"),
        (Circuit(2, []), [1, 1], "2 distinct qubits"),
    ],
)
def test_compose_rejects_incompatible_circuit(other, qubits, cause):
    with pytest.raises(InputError, match=cause):
        Circuit(2, []).compose(other, qubits)
