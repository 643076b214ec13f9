"""python -m benchmarks.studies [speed-up] [overhead]: what the runner gains, and what it costs."""

import sys
import tempfile
import time
from statistics import median

from qloom.studies import Runner, sweep

SMALL = {"data": "digits", "encoder": "pca", "seeds": 100, "grid": {"epochs": [45, 50, 55, 60]}}
TINY = {
    "data": "iris",
    "encoder": "none",
    "qubits": 4,
    "seeds": 250,
    "grid": {"epochs": [1, 2, 3, 4]},
}


def time_sweep(study, jobs):
    """A whole sweep into a new directory: its seconds, those up to each result, and its trials."""
    timestamps = []
    with tempfile.TemporaryDirectory() as out:
        runner = Runner(out, jobs, progress=lambda *_: timestamps.append(time.perf_counter()))
        start = time.perf_counter()
        result = sweep(study, runner=runner)
        return (
            time.perf_counter() - start,
            [stamp - start for stamp in timestamps[1:]],
            result.records,
        )


def measure_speedup():
    (one, _, serial), (two, arrivals, parallel) = time_sweep(SMALL, 1), time_sweep(SMALL, 2)
    assert [trial["accuracy"] for trial in serial] == [trial["accuracy"] for trial in parallel]
    print(f"{len(serial)} small trials: {one:.1f} s with one job, {two:.1f} s with two")
    print(f"  {one / two:.2f} times as fast, starting the workers included (goal 1.7)")
    print(f"  the workers' first result came after {arrivals[0]:.1f} s")
    apart, together = (median(trial["seconds"] for trial in run) for run in (serial, parallel))
    print(f"  a trial takes {1e3 * apart:.0f} ms alone, and {1e3 * together:.0f} ms beside another")


def measure_overhead():
    total, arrivals, trials = time_sweep(TINY, 1)
    trial_seconds = sum(trial["seconds"] for trial in trials)
    print(
        f"{len(trials):,} tiny trials of {1e3 * trial_seconds / len(trials):.1f} ms: {total:.1f} s"
    )
    print(f"  {1 - trial_seconds / arrivals[-1]:.1%} in the runner (goal 10%)")
    print(f"  {1 - trial_seconds / total:.1%} with the table, the plot and the page")


SECTIONS = {"speed-up": measure_speedup, "overhead": measure_overhead}


def main(names=SECTIONS):
    # Loads the kernels and matplotlib, which a process does only once.
    time_sweep(TINY | {"seeds": 1}, 1)
    for name in names:
        SECTIONS[name]()


if __name__ == "__main__":
    main(sys.argv[1:] or SECTIONS)
