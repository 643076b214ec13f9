"""Finite-shot gradient estimates, compared with exact gradients."""

import numpy as np
import pytest
import reference

import qloom
from qloom.circuits import GATES, Circuit, Function, Input, Operation, Weight, ring_tree
from qloom.circuits.expressions import ANGLE_FUNCTIONS
from qloom.circuits.library.pixel_tree import pixel_tree
from qloom.circuits.noise import Noise
from qloom.engine import ShotProgram, sample


def make_problem(circuit, n_rows=2, noise=None):
    rng = np.random.default_rng(0)
    X, w = (
        rng.uniform(0.1, 0.9, (n_rows, circuit.n_inputs)),
        rng.uniform(0.1, 0.9, circuit.n_weights),
    )
    cotangent = rng.normal(size=(n_rows, circuit.n_outcomes))
    return qloom.compile(circuit, "float64", noise=noise), X, w, cotangent, rng


def assert_shifts_are_exact(circuit, noise=None):
    program, X, w, cotangent, rng = make_problem(circuit, noise=noise)
    actual = ShotProgram(program, None).parameter_shift(X, w, cotangent, rng, input_grad=True)
    for estimate, exact in zip(actual, program.vjp(X, w, cotangent), strict=True):
        np.testing.assert_allclose(estimate, exact, atol=1e-10)


def add_random_unitaries(operation):
    rng = np.random.default_rng(1)
    before, after = ([Operation("u", q, rng.normal(size=3)) for q in range(3)] for _ in range(2))
    return Circuit(3, [*before, operation, *after])


@pytest.mark.parametrize("controls", [(), (1,)])
@pytest.mark.parametrize("name", [name for name, gate in GATES.items() if gate.n_params])
def test_parameter_shift_is_exact_for_each_gate(name, controls):
    gate = GATES[name]
    params = [Weight(i) + Input(i) for i in range(gate.n_params)]
    assert_shifts_are_exact(
        add_random_unitaries(Operation(name, (2, 0)[: gate.n_qubits], params, controls=controls))
    )


@pytest.mark.parametrize("name", ANGLE_FUNCTIONS)
def test_parameter_shift_is_exact_for_each_angle_function(name):
    angle = Function(
        name, (Weight(0) * Input(0), Weight(1) - 1)[: len(ANGLE_FUNCTIONS[name].derivatives)]
    )
    assert_shifts_are_exact(add_random_unitaries(Operation("ry", 0, angle)))


@pytest.mark.parametrize("seed", range(4))
def test_parameter_shift_handles_shared_weights_under_noise(seed):
    circuit = reference.random_circuit(np.random.default_rng(seed), 3, 20, extras=False)
    assert_shifts_are_exact(circuit, Noise(0.01, 0.03, (0.02, 0.1)))


def test_shot_program_counts_shots_in_light_cone_only():
    operations = [
        Operation("ry", 0, Input(0)),
        Operation("ry", 0, Weight(0)),
        Operation("cry", (0, 1), Weight(0)),
        Operation("ry", 2, Weight(1)),
    ]
    program, X, w, cotangent, rng = make_problem(Circuit(3, operations, 1), n_rows=3)
    device = ShotProgram(program, 10)
    device.parameter_shift(X, w, cotangent, rng)
    assert device.spent == 3 * (2 + 4) * 10
    device.spsa(X, w, lambda _: cotangent, rng)
    assert device.spent == 3 * (2 + 4 + 2) * 10


@pytest.mark.parametrize("method", ["parameter_shift", "spsa"])
def test_gradient_estimates_are_unbiased(method):
    program, X, w, cotangent, rng = make_problem(ring_tree(2, 4))
    argument, repeats = {"spsa": (lambda _: cotangent, 3000), "parameter_shift": (cotangent, 100)}[
        method
    ]
    estimate = getattr(ShotProgram(program, 2000), method)
    draws = [np.append(*estimate(X, w, argument, rng, input_grad=True)) for _ in range(repeats)]
    exact, error = np.append(*program.vjp(X, w, cotangent)), np.std(draws, axis=0) / repeats**0.5
    assert 0 < error.min() <= error.max() < np.abs(exact).max() / 10
    assert (np.abs(np.mean(draws, axis=0) - exact) < 4.5 * error).all()


def test_sample_is_binomial():
    draws = sample(np.tile([0.2, -1e-9, 0.8 + 1e-7], (4000, 1)), 50, np.random.default_rng(0))
    std = (0.2 * 0.8 / 50) ** 0.5
    assert draws[:, 0].mean() == pytest.approx(0.2, abs=4 * std / 4000**0.5)
    assert draws[:, 0].std() == pytest.approx(std, abs=4 * std / 8000**0.5)
    assert not draws[:, 1].any()


@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (pixel_tree(2, 2, 2), "dense orthogonal gate.*spsa"),
        (Circuit(1, [], amplitudes=(0, 1)), "amplitude-encoded.*spsa"),
        (Circuit(1, [Operation("ry", 0, (Input(0) * 0) ** 0.5 + 1)]), "undefined"),
    ],
)
def test_parameter_shift_rejects_unsupported_circuit(circuit, message):
    program, X, w, cotangent, rng = make_problem(circuit)
    with pytest.raises(qloom.InputError, match=message):
        ShotProgram(program, 10).parameter_shift(X, w, cotangent, rng, input_grad=True)


@pytest.mark.parametrize("shots", [0, 1.5, True, 10**13])
def test_shot_program_rejects_invalid_shots(shots):
    with pytest.raises(qloom.InputError, match="shots must be an integer"):
        ShotProgram(qloom.compile(ring_tree()), shots)
