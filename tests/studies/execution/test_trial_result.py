import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qloom.errors import InvalidParameterError, ParameterRef, QloomError
from qloom.studies.execution.trial_result import Status, TrialResult, TrialScores, pack_mask


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.booleans(), min_size=1, max_size=70))
def test_completed_result_round_trips(mask):
    scores = TrialScores(0.5, pack_mask(np.array(mask)), 4, 28, 10, len(mask))
    result = TrialResult(Status.COMPLETED, scores, seconds=1.0, versions={"qloom": "1"})
    assert TrialResult.from_dict(json.loads(json.dumps(result.to_dict()))) == result
    assert scores.correct_mask.tolist() == mask


@pytest.mark.parametrize(("status", "key"), [(Status.FAILED, "error"), (Status.SKIPPED, "skipped")])
def test_reason_round_trips_under_format_1_key(status, key):
    record = TrialResult(status, reason=QloomError("cause")).to_dict()
    restored = TrialResult.from_dict(record)
    assert (record[key], restored.status, str(restored.reason)) == ("cause", status, "cause")


def test_failed_result_keeps_parameter_ref_across_processes():
    result = TrialResult.from_exception(InvalidParameterError("n_qubits", "even", 3))
    assert ParameterRef("n_qubits") in pickle.loads(pickle.dumps(result)).reason.parts
