"""Properties of each planner pass, on circuits that Hypothesis generates and shrinks."""

from functools import reduce
from itertools import combinations

import numpy as np
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.quantum_info import Operator

from qloom.circuits import GATES, Circuit, Input, Operation, Weight
from qloom.circuits.expressions import evaluate
from qloom.engine.planning.blocks import drop_commuting_factors, lower_circuit
from qloom.engine.planning.contraction import plan_contraction
from qloom.engine.planning.fusion import FusionOptions, fuse_blocks
from qloom.engine.planning.layout import Layout
from qloom.engine.planning.optimal_path import Shape, find_optimal_path
from qloom.engine.planning.path_heuristics import find_merge_trees
from qloom.engine.planning.spec import SimulationSpec
from qloom.engine.planning.statevector import defer_new_qubits

N_QUBITS, X, W = 4, [0.7], [-1.3]
quick = settings(max_examples=40, deadline=None, derandomize=True)


@st.composite
def operations(draw):
    gate, qubits = GATES[draw(st.sampled_from([*GATES]))], draw(st.permutations(range(N_QUBITS)))
    angles = st.sampled_from([0.4, Input(0), Weight(0), Input(0) * Weight(0)])
    params = [draw(angles) for _ in range(gate.n_params)]
    controls = qubits[gate.n_qubits :][: draw(st.integers(0, 1))]
    state = draw(st.integers(0, len(controls)))
    return Operation(
        gate.name, qubits[: gate.n_qubits], params, controls=controls, control_state=state
    )


def circuits(measure=None):
    return st.lists(operations(), min_size=1, max_size=10).map(
        lambda gates: Circuit(N_QUBITS, gates, measure, n_inputs=1, n_weights=1)
    )


fusion_options = st.builds(FusionOptions, st.integers(1, 4), st.integers(1, 4), st.booleans())


def compute_unitary(blocks, qubits=range(N_QUBITS)):
    """Multiply out the factors of `blocks`, with `qubits[i]` as bit i."""
    unitary = Operator(np.eye(1 << len(qubits)))
    for factor in (factor for block in blocks for factor in block.factors):
        terms = factor.gate.terms
        angle = 0 if factor.angle is None else factor.gate.scale * evaluate(factor.angle, X, W)
        matrix = np.tensordot([1, np.cos(angle), np.sin(angle)][: len(terms)], terms, 1)
        active = np.diag(np.arange(1 << len(factor.controls)) == factor.control_state)
        matrix = np.kron(active, matrix) + np.kron(
            np.eye(len(active)) - active, np.eye(len(matrix))
        )
        unitary = unitary.compose(Operator(matrix), [qubits.index(q) for q in factor.all_qubits])
    return unitary.data


@quick
@given(circuits())
def test_lowering_preserves_unitary_and_global_phase(circuit):
    expected = Operator(reference.qiskit_circuit(circuit, X, W)).data
    np.testing.assert_allclose(compute_unitary(lower_circuit(circuit)), expected, atol=1e-12)


@quick
@given(circuits(), fusion_options)
def test_fusion_preserves_unitary_and_respects_width(circuit, options):
    factors = lower_circuit(circuit)
    blocks = fuse_blocks(factors, options)
    np.testing.assert_allclose(compute_unitary(blocks), compute_unitary(factors), atol=1e-12)
    for block in blocks:
        limit = options.max_monomial_width if block.monomial else options.max_width
        assert not block.parts or len(block.qubits) <= limit


@quick
@given(circuits(), fusion_options)
def test_fused_block_flags_describe_matrix(circuit, options):
    for block in fuse_blocks(lower_circuit(circuit), options):
        matrix = compute_unitary([block], block.all_qubits)
        assert not block.real or np.allclose(matrix.imag, 0)
        if block.monomial:
            entries = matrix[block.permutation, range(len(matrix))]
            np.testing.assert_allclose(entries if block.only_permutes else abs(entries), 1)


@quick
@given(circuits(measure=(2, 0)))
def test_drop_commuting_factors_preserves_measured_projectors(circuit):
    factors = lower_circuit(circuit)
    unitaries = map(compute_unitary, (factors, drop_commuting_factors(factors, circuit.measure)))
    observable = np.diag(np.arange(16) & 0b0101)
    expected, actual = (unitary.conj().T @ observable @ unitary for unitary in unitaries)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@quick
@given(circuits(), st.integers(0, N_QUBITS))
def test_defer_new_qubits_keeps_order_on_each_qubit(circuit, n_loaded):
    blocks = lower_circuit(circuit)
    reordered = defer_new_qubits(blocks, n_loaded)
    for qubit in range(N_QUBITS):
        before, after = (
            [b for b in order if qubit in b.all_qubits] for order in (blocks, reordered)
        )
        assert after == before


@quick
@given(st.permutations(range(4)), st.permutations(range(4)))
def test_layout_permutation_matches_moving_amplitudes(wires, permutation):
    layout = Layout([0, 1])
    layout.add_wires([2, 3])
    layout.permute(wires[:2], np.array(permutation))
    matrix = Operator(np.eye(16)).compose(Operator(np.eye(4)[:, permutation]), wires[:2]).data
    np.testing.assert_array_equal(layout.addresses, matrix.real @ np.arange(16))


@quick
@given(st.lists(st.integers(1, 63), min_size=2, max_size=5), st.integers(0, 63))
def test_optimal_path_matches_einsum_and_beats_sequential_order(masks, output_mask):
    def list_bits(mask):
        return [bit for bit in range(6) if mask >> bit & 1]

    # As in a circuit's network, an index is shared or else is an output.
    shared = reduce(int.__or__, (a & b for a, b in combinations(masks, 2)))
    output_mask = reduce(int.__or__, masks) & (output_mask | ~shared)
    path = find_optimal_path(tuple(Shape(mask, True, True) for mask in masks), output_mask)
    rng = np.random.default_rng(0)
    tensors = [(rng.normal(size=[2] * mask.bit_count()), list_bits(mask)) for mask in masks]
    expected = np.einsum(*(item for tensor in tensors for item in tensor), list_bits(output_mask))
    for step in path:
        indices = list_bits(step.result.indices)
        tensors.append((np.einsum(*tensors[step.left], *tensors[step.right], indices), indices))
    np.testing.assert_allclose(tensors[-1][0], expected, atol=1e-10)

    sequential_cost, merged = 0, masks[0]
    for position in range(1, len(masks)):
        needed = reduce(int.__or__, masks[position + 1 :], output_mask)
        pair = (Shape(merged, True, True), Shape(masks[position], True, True))
        (step,) = find_optimal_path(pair, needed)
        sequential_cost, merged = sequential_cost + step.estimated_cost, step.result.indices
    assert sum(step.estimated_cost for step in path) <= sequential_cost


@quick
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7))), st.sets(st.integers(0, 7)))
def test_merge_trees_merge_each_node_once(edges, tracing_nodes):
    graph = [{} for _ in range(8)]
    for a, b in edges:
        if a != b:
            graph[a][b] = graph[b][a] = graph[a].get(b, 0) + 1
    trees = find_merge_trees(graph, tracing_nodes, [range(8)], budget=4**100)
    assert trees
    for tree in trees:
        assert sorted(node for merge in tree.merges for node in merge) == [*range(14)]
        assert tree.degrees[-1] == 0


@quick
@given(circuits(measure=[2, 0]))
def test_contraction_plan_evaluates_to_probabilities(circuit):
    plan, tensors = (
        plan_contraction(SimulationSpec(circuit), lower_circuit(circuit), budget=10**9),
        [],
    )
    for block, connected_inputs, _ in plan.leaves:
        width = len(block.qubits)
        # Axis i becomes bit i of the output, and axis width + i bit i of the input.
        matrix = compute_unitary([block], block.qubits).T.reshape([2] * 2 * width).T
        inputs = [slice(None) if bit in connected_inputs else 0 for bit in range(width)]
        tensors.append(matrix[(..., *inputs)])
    for left, right, indices in plan.steps:
        names, arguments = [*dict.fromkeys(left.indices + right.indices)], []
        for operand in (left, right):
            tensor = tensors[operand.tensor]
            arguments += [tensor.conj() if operand.conjugate else tensor]
            arguments += [[*map(names.index, operand.indices)]]
        tensors.append(np.einsum(*arguments, [*map(names.index, indices)]))
    expected = reference.probabilities(circuit, [X], W)[0]
    np.testing.assert_allclose(tensors[-1].T.ravel(), expected, atol=1e-12)
