"""The training step on a GPU, beside TensorCircuit-NG there. Needs JAX's CUDA build."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from benchmarks.competitor import prepare
from benchmarks.timing import check_agreement, measure_median_seconds
from benchmarks.workloads import WORKLOADS

QLOOM, STATE, CONTRACTION = "qloom cuda", "tensorcircuit state", "tensorcircuit contraction"
# The workload, its batches, and the peer's forms.
COMPARISONS = [
    ("ring-tree-8-batch-64", (64, 1200, 16384), (STATE, CONTRACTION)),
    ("ring-tree-16", (256,), (CONTRACTION,)),
    ("layered-10", (256, 4096), (STATE,)),
    ("layered-20", (8,), (STATE,)),
    ("zz-su2-4", (256,), (STATE,)),
    ("zz-su2-8", (256,), (STATE,)),
    ("zz-su2-12", (64,), (STATE,)),
    ("qcnn-13", (128,), (STATE,)),
]
# JAX keeps its default on a GPU, which multiplies matrices with 10 bits of mantissa.
_TOLERANCE = 3e-2


def time_competitor(name, batch, competitor, results, ready, lock):
    """Everyone compiles at once. Then each is timed alone, while the others wait."""
    try:
        workload = replace(WORKLOADS[name], batch=batch)
        step, data = prepare(workload, competitor), workload.make_data()
        results[name, batch, competitor] = [step(*data) for _ in range(3)][-1]
    finally:
        ready.wait()
    actual, expected = (results[name, batch, each] for each in (competitor, QLOOM))
    check_agreement(f"{competitor} on {name}", actual, expected, _TOLERANCE)
    with lock:
        return measure_median_seconds(lambda: step(*data))


def main():
    import torch

    if not torch.cuda.is_available():
        print("\ngpu: there is none")
        return
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    comparisons = {
        (name, batch): peers for name, batches, peers in COMPARISONS for batch in batches
    }
    entries = [
        (*comparison, each) for comparison, peers in comparisons.items() for each in (QLOOM, *peers)
    ]
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(entries), spawn) as processes:
        shared = (manager.dict(), manager.Barrier(len(entries)), manager.Lock())
        jobs = {entry: processes.submit(time_competitor, *entry, *shared) for entry in entries}
    print(f"\n{torch.cuda.get_device_name()}: microseconds a step")
    for (name, batch), peers in comparisons.items():
        times = {each: jobs[name, batch, each].result() for each in (QLOOM, *peers)}
        cells = "  ".join(f"{each} {seconds * 1e6:,.0f}" for each, seconds in times.items())
        ratio = min(times[peer] for peer in peers) / times[QLOOM]
        print(f"  {name.partition('-batch')[0]} at batch {batch}: {cells}  {ratio:.1f} times")
