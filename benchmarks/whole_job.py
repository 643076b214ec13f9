"""The first paper's 4-class experiment, from the start of the process to its test accuracy."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median_low

EVALUATIONS, QISKIT_EVALUATIONS, ROUNDS = 1000, 5, 5
JAX_FORMS = ("tensorcircuit", "tensorcircuit-pmap")


def time_command(*command, **environment):
    start = time.perf_counter()
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
    return time.perf_counter() - start, process.stdout


SCRIPT = """
import qloom
mnist = qloom.data.load("mnist", classes=4, per_class=300)
model = qloom.TensorNetworkClassifier(recipe="paper", random_state=0)
print(model.fit(mnist.X_train, mnist.y_train).score(mnist.X_test, mnist.y_test))
"""


def time_script(**environment):
    seconds, stdout = time_command(sys.executable, "-c", SCRIPT, **environment)
    return seconds, float(stdout)


def time_cli():
    options = ["--classes", "4", "--per-class", "300", "--recipe", "paper", "--json"]
    with tempfile.TemporaryDirectory() as directory:
        arguments = ["-m", "qloom", "train", "mnist", *options, "--out", directory]
        seconds, stdout = time_command(sys.executable, *arguments)
    return seconds, json.loads(stdout)["accuracy"]


def time_peer(library, evaluations):
    directory = Path(os.environ["QLOOM_DATA"], "mnist")
    arguments = ["-m", "benchmarks.peers.whole_job", library, directory, str(evaluations)]
    seconds, stdout = time_command(sys.executable, *arguments)
    accuracy, training = map(float, stdout.split()[-2:])
    return seconds + training * (EVALUATIONS / evaluations - 1), accuracy


def main():
    if "QLOOM_DATA" not in os.environ:
        print(
            "\nwhole_job: skipped. Set QLOOM_DATA to a directory that has mnist/, or is to get it."
        )
        return
    # JAX, too, is timed with its compilation cached.
    peers = {name: partial(time_peer, name, EVALUATIONS) for name in JAX_FORMS}
    for name in peers:
        time_peer(name, 1)
    competitors = {"qloom": time_script, "qloom train, with its report": time_cli} | peers
    # Interleaved, so that a change in machine load affects every measurement equally.
    rounds = [{name: run() for name, run in competitors.items()} for _ in range(ROUNDS)]
    rows = {name: median_low(each[name] for each in rounds) for name in competitors}
    with tempfile.TemporaryDirectory() as empty:
        rows["qloom, compiling its kernels"] = time_script(NUMBA_CACHE_DIR=empty)
    print("\nwhole_job: seconds, and test accuracy")
    for name, (seconds, accuracy) in rows.items():
        print(f"  {name:34}{seconds:10.1f}{accuracy:8.1%}")
    seconds, _ = time_peer("qiskit", QISKIT_EVALUATIONS)
    print(f"  {'qiskit-machine-learning':34}{seconds:10.0f}  from {QISKIT_EVALUATIONS} evaluations")
    fastest = min(rows[name][0] for name in peers)
    print(f"  {fastest / rows['qloom'][0]:.1f} times as fast (goal 4)")
