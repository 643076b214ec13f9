"""The re-uploading circuit builder."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qloom import Input, InputError, Weight
from qloom.circuits import reuploading


def list_columns(operation):
    return [variable.index for variable in operation.variables if isinstance(variable, Input)]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    n_features=st.integers(1, 200),
    n_classes=st.integers(2, 40),
    extra_qubits=st.integers(0, 3),
    budget=st.integers(0, 40),
    n_terms=st.integers(1, 6),
)
def test_reuploading_meets_its_budget_on_a_line_and_uses_every_feature(
    n_features, n_classes, extra_qubits, budget, n_terms
):
    n_qubits, n_terms = n_classes.bit_length() + extra_qubits, min(n_terms, n_features)
    circuit = reuploading(
        n_features,
        n_classes,
        n_qubits=n_qubits,
        max_two_qubit_gates=budget,
        features_per_angle=n_terms,
    )
    pairs = [op.qubits for op in circuit.operations if op.n_qubits == 2]
    rotations = [op for op in circuit.operations if op.n_qubits == 1]
    assert budget - n_qubits // 2 < len(pairs) <= budget
    assert all(second == first + 1 for first, second in pairs)
    assert {len(set(list_columns(op))) for op in rotations} == {n_terms}
    assert {column for op in rotations for column in list_columns(op)} == set(range(n_features))
    weights = [v.index for op in rotations for v in op.variables if isinstance(v, Weight)]
    assert weights == list(range(circuit.n_weights))
    assert n_classes <= circuit.n_outcomes < 2 * n_classes


def test_reuploading_uploads_features_at_their_rates():
    circuit = reuploading(3, 2, features_per_angle=1, feature_rates=[1, 2, 5])
    counts = Counter(column for op in circuit.operations for column in list_columns(op))
    fractions = np.array([counts[column] for column in range(3)]) / counts.total()
    np.testing.assert_allclose(fractions, np.array([1, 2, 5]) / 8, atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features_per_angle": 9}, "features_per_angle"),
        ({"max_two_qubit_gates": -1}, "max_two_qubit_gates"),
        ({"n_qubits": 3}, "10 classes need at least 4 qubits"),
    ],
)
def test_reuploading_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        reuploading(8, 10, **options)
