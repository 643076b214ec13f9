import numpy as np
import pytest
import reference

from qloom import Circuit, Input, Operation, TooCostlyError, Weight
from qloom.circuits import prune_light_cone, remove_entanglers, repeat_ansatz, ring_tree


def test_prune_light_cone_preserves_measured_distribution():
    circuit, rng = ring_tree(4).replace(measure=[0]), np.random.default_rng(0)
    pruned = circuit.replace(operations=prune_light_cone(circuit.operations, circuit.measure))
    X, w = rng.random((2, 4)), rng.normal(size=circuit.n_weights)
    assert len(pruned.operations) < len(circuit.operations)
    expected = reference.probabilities(circuit, X, w)
    np.testing.assert_allclose(reference.probabilities(pruned, X, w), expected, atol=1e-12)


def test_repeat_ansatz_keeps_feature_map_and_adds_weights():
    feature_map = Operation("ry", 0, Input(0))
    layers = [Operation("rx", 0, Weight(i) * Input(0)) for i in range(3)]
    repeated = repeat_ansatz(Circuit(1, [feature_map, layers[0]]), 3)
    assert repeated == Circuit(1, [feature_map, *layers])
    with pytest.raises(TooCostlyError, match="100,000 gates"):
        repeat_ansatz(repeated, 10**6)


def test_remove_entanglers_keeps_every_qubit_trainable():
    gates = [Operation("cx", (0, 1)), Operation("rzz", (0, 1), Weight(0))]
    expected = [Operation("ry", qubit, Weight(0)) for qubit in (0, 1)]
    assert remove_entanglers(Circuit(2, gates)) == Circuit(2, expected)
