"""python -m benchmarks [PREFIX ...]: the sections and workloads whose names start with a prefix."""

import argparse
from importlib import import_module

import qloom
from benchmarks.competitor import measure, run_in_fresh_process
from benchmarks.timing import measure_sgemm_flops
from benchmarks.workloads import WORKLOADS

# Each is a module with a `main`.
SECTIONS = (
    "width",
    "shapes",
    "noise",
    "noisy_step",
    "loading",
    "gpu",
    "encoder_step",
    "public_api",
    "whole_job",
    "studies",
    "thread_pool",
    "pennylane_device",
    "gram_matrix",
)


def benchmark_workload(workload, sgemm):
    qloom_seconds, result = run_in_fresh_process(measure, workload.name, "qloom")
    program = qloom.compile(workload.simulation_circuit)
    efficiency = program.cost.gradient_flops * workload.batch / qloom_seconds / sgemm
    print(f"\n{workload.name}: microseconds per sample at batch {workload.batch}")
    print(
        f"  {'qloom ' + program.method:34}{qloom_seconds / workload.batch * 1e6:12.3f}"
        f"  {efficiency:.0%} of sgemm"
    )
    time_peers(workload, workload.peers, workload.goal, qloom_seconds, result)
    if workload.handwritten_peers:
        time_peers(workload, workload.handwritten_peers, 1, qloom_seconds, result)


def time_peers(workload, peers, goal, qloom_seconds, result):
    times = {}
    for peer in peers:
        times[peer], _ = run_in_fresh_process(measure, workload.name, peer, result)
        print(f"  {peer:34}{times[peer] / workload.batch * 1e6:12.3f}", flush=True)
    fastest = min(times, key=times.get)
    print(f"  {times[fastest] / qloom_seconds:.1f} times as fast as {fastest} (goal {goal})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    prefixes = tuple(parser.parse_args().prefixes)
    selected = [name for name in WORKLOADS if name.startswith(prefixes)]
    if selected:
        sgemm = run_in_fresh_process(measure_sgemm_flops)
        print(f"sgemm: {sgemm / 1e9:.0f} GFLOP/s")
    for name in selected:
        benchmark_workload(WORKLOADS[name], sgemm)
    for name in SECTIONS:
        if name.startswith(prefixes):
            import_module(f"benchmarks.{name}").main()


if __name__ == "__main__":
    main()
