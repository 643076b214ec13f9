"""Layout and cost on simulated IBM devices."""

import math
from itertools import pairwise

import numpy as np
import pytest
import rustworkx
from fake_model import FakeModel

from qloom import Circuit, Input, Operation
from qloom.circuits import pixel_tree, qcnn
from qloom.hardware import device_cost, find_device, transpile_for
from qloom.hardware.execution.transpile import estimate_success, iter_errors


def build_line_circuit(order, n_layers):
    gates = []
    for _ in range(n_layers):
        for pair in pairwise(order):
            gates += [Operation("cz", pair), *(Operation("ry", q, Input(q)) for q in pair)]
    return Circuit(max(order) + 1, [Operation("h", q) for q in order] + gates, measure=order)


@pytest.mark.parametrize("backend", ["fake_fez", "fake_sherbrooke"])
@pytest.mark.parametrize("order", [[4, 0, 3, 6, 1], range(40)])
def test_line_circuit_keeps_its_gate_count(backend, order):
    transpiled = transpile_for(build_line_circuit(order, 3), [], backend)
    assert transpiled.num_nonlocal_gates() == 3 * (len(order) - 1)


def test_chain_layout_has_least_error_of_all_paths():
    backend = find_device("fake_fez").backend
    transpiled, target = (
        transpile_for(build_line_circuit(range(3), 20), [], backend),
        backend.target,
    )
    steps = [*iter_errors(transpiled, target)]
    layout = transpiled.layout.initial_index_layout(filter_ancillas=True)

    def compute_success(path):
        mapping = dict(zip(layout, path, strict=True))
        errors = (target[name][tuple(map(mapping.get, qubits))].error for name, qubits, _ in steps)
        return math.prod(1 - error for error in errors)

    paths = rustworkx.all_pairs_all_simple_paths(backend.coupling_map.graph, 3, 3)
    best = max(
        compute_success(p) for ends in paths.values() for each in ends.values() for p in each
    )
    assert compute_success(layout) == pytest.approx(best, rel=0.005)


def test_routing_avoids_dead_couplers():
    model, backend = FakeModel(pixel_tree(8, 8, 2, bond=1)), find_device("fake_fez").backend
    transpiled = transpile_for(model.circuit_, model.weights_, backend)
    assert max(error for _, _, error in iter_errors(transpiled, backend.target)) < 0.5


def test_success_probability_uses_process_infidelity():
    backend = find_device("fake_manila").backend
    transpiled = transpile_for(build_line_circuit(range(2), 5), [], backend)
    factors = {"cx": 5 / 4, "measure": 1}
    expected = np.prod(
        [
            1 - factors.get(name, 3 / 2) * backend.target[name][qubits].error
            for name, qubits, _ in iter_errors(transpiled, backend.target)
        ]
    )
    assert estimate_success(transpiled, backend) == pytest.approx(expected)


def test_device_cost_parts_add_up():
    model = FakeModel(qcnn(4, 4, 3, kernel_size=2))
    free, routed = (device_cost(model.circuit_, model.weights_, b) for b in (None, "fake_lagos"))
    assert (free["qubits"], free["loading"]["two_qubit_gates"]) == (4, 11)
    assert routed["two_qubit_gates"] > free["two_qubit_gates"]
    assert routed["seconds_per_shot"] > 250e-6
    assert 0 < routed["error_free_share"] < 0.9
    for cost in (free, routed):
        for key in ("two_qubit_gates", "depth"):
            assert 0 < cost["loading"][key] == cost[key] - cost["model"][key] < cost[key]
