import json

from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group

from qloom.circuits import GATES, Circuit, Function, Input, Operation, Weight, from_dict, to_dict
from qloom.circuits.dense_gates import count_weights
from qloom.circuits.expressions import ANGLE_FUNCTIONS

N_QUBITS = 5
weights = st.builds(Weight, st.integers(0, 20))
leaves = st.floats(allow_nan=False, allow_infinity=False) | st.builds(Input, st.integers(0, 20))


@st.composite
def draw_function(draw, arguments):
    name = draw(st.sampled_from(list(ANGLE_FUNCTIONS)))
    return Function(name, tuple(draw(arguments) for _ in ANGLE_FUNCTIONS[name].derivatives))


angles = st.recursive(leaves | weights, draw_function, max_leaves=4)


@st.composite
def draw_operation(draw):
    gate = draw(st.sampled_from(list(GATES)) | st.sampled_from(["matrix", "unitary", "orthogonal"]))
    width, params, matrix = draw(st.integers(1, 2)), [], None
    if gate in GATES:
        width, params = GATES[gate].n_qubits, [draw(angles) for _ in range(GATES[gate].n_params)]
    elif gate == "matrix":
        matrix = unitary_group.rvs(2**width, random_state=draw(st.integers(0, 99)))
    else:
        params = [draw(weights) for _ in range(count_weights(gate, width))]
    qubits = draw(st.permutations(range(N_QUBITS)))
    controls = qubits[width : width + draw(st.integers(0, 2))]
    state = draw(st.integers(0, 2 ** len(controls) - 1))
    return Operation(
        gate, qubits[:width], params, controls=controls, control_state=state, matrix=matrix
    )


circuits = st.builds(
    Circuit,
    st.just(N_QUBITS),
    st.lists(draw_operation(), max_size=5),
    st.lists(st.integers(0, N_QUBITS - 1), min_size=1, unique=True),
    amplitudes=st.just(()) | st.lists(st.integers(-1, 20), min_size=4, max_size=4),
    n_inputs=st.sampled_from([None, 30]),
    n_weights=st.sampled_from([None, 40]),
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(circuits)
def test_from_dict_inverts_to_dict_through_json(circuit):
    restored = from_dict(json.loads(json.dumps(to_dict(circuit))))
    assert restored == circuit
    assert restored.operations == circuit.operations
