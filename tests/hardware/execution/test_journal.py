"""Job records."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from qloom.hardware.execution.journal import JobRecord, Journal


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(1, 60), min_size=1), st.integers(1, 70), st.randoms())
def test_gaps_and_records_partition_samples(boundaries, max_size, random):
    journal, n_samples = Journal(None), max(boundaries)
    spans = list(pairwise([0, *sorted(boundaries)]))
    for span in random.sample(spans, random.randint(0, len(spans))):
        journal.write(JobRecord(*span))
    gaps = journal.find_gaps(n_samples, max_size)
    recorded = [range(record.start, record.stop) for record in journal]
    assert sorted(index for span in gaps + recorded for index in span) == list(range(n_samples))
    assert all(0 < len(gap) <= max_size for gap in gaps)
