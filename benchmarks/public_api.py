"""Latency of each public call for each architecture, each file reader, each command."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image
from sklearn.datasets import load_digits, load_iris

import qloom
from benchmarks.timing import measure_median_seconds
from benchmarks.whole_job import time_command
from qloom.models import MODELS, QuantumClassifier

LARGE_SAMPLE_COUNT = 100_000


def time_once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_calls(directory):
    digits, file = load_digits(), directory / "model.safetensors"
    X, y = digits.images, digits.target
    large_batch = np.resize(X, (LARGE_SAMPLE_COUNT, 8, 8))
    print("\npublic_api: 8 x 8 digits; fit in seconds, 100,000 rows in seconds, the rest in ms")
    print(f"  {'':12}     fit   1 row  100,000    save    load  export")
    for name, make in MODELS.items():
        make().fit(X[:99], y[:99])
        model = make().set_params(random_state=0)
        row = [time_once(partial(model.fit, X, y))]
        model.predict(X[:1])
        row += [1e3 * measure_median_seconds(partial(model.predict, X[:1]), 0.2)]
        row += [
            time_once(partial(model.predict, large_batch)),
            1e3 * time_once(partial(model.save, file)),
        ]
        row += [1e3 * time_once(partial(qloom.load, file))]
        if isinstance(model, QuantumClassifier):
            model.to_qiskit(X[0], check=False)
            row += [1e3 * time_once(partial(model.to_qiskit, X[0]))]
        print(f"  {name:12}" + "".join(f"{value:8.2f}" for value in row), flush=True)


def time_readers(directory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(LARGE_SAMPLE_COUNT, 20)).round(4)).add_prefix("x")
    table = table.assign(
        site=rng.choice(list("abc"), LARGE_SAMPLE_COUNT),
        label=rng.choice(["y", "n"], LARGE_SAMPLE_COUNT),
    )
    table.to_csv(directory / "100,000 rows.csv", index=False)
    table.to_csv(directory / "100,000 rows, decimal commas.csv", index=False, sep=";", decimal=",")
    table.to_parquet(directory / "100,000 rows.parquet")
    table[:10_000].to_excel(directory / "10,000 rows.xlsx", index=False)
    images = rng.integers(256, size=(LARGE_SAMPLE_COUNT, 28, 28), dtype=np.uint8)
    np.savez(
        directory / "100,000 images.npz", x_train=images, y_train=np.arange(LARGE_SAMPLE_COUNT) % 2
    )
    for index in range(2_000):
        (class_directory := directory / "2,000 photographs" / "ab"[index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(images[index]).resize((320, 240)).convert("RGB").save(
            class_directory / f"{index}.jpg"
        )
    print("\npublic_api: seconds to read, with 22 columns a row")
    for path in sorted(directory.iterdir()):
        print(f"  {path.name:40}{time_once(partial(qloom.data.load, path)):8.2f}")


def time_commands(directory):
    run, rows = directory / "run", directory / "100 rows.npz"
    np.savez(rows, x_test=load_digits().images[:100].astype(np.uint8))
    print("\npublic_api: seconds for a whole command")
    for arguments in [
        ["--help"],
        ["train", "digits", "--out", run],
        ["evaluate", run],
        ["evaluate", run, "--shots", "1024"],
        ["predict", run, rows],
        ["inspect", run],
        ["export", run, "--format", "qasm3", "--out", directory / "circuit.qasm"],
        ["compare", "iris", "--seeds", "3", "--out", directory / "study"],
    ]:
        seconds, _ = time_command(sys.executable, "-m", "qloom", *arguments)
        print(f"  {' '.join(getattr(a, 'name', a) for a in arguments):52}{seconds:8.2f}")


def time_first_use(directory):
    code = "import qloom; qloom.TensorNetworkClassifier().fit([[0], [1]], [0, 1]).predict([[0]])"
    cold, warm = (
        time_command(sys.executable, "-c", code, NUMBA_CACHE_DIR=directory)[0] for _ in range(2)
    )
    print(f"\npublic_api: the first use compiles for {cold - warm:.1f} s")


def measure_memory(_):
    sizes = []
    for seed in range(30):
        qloom.TensorNetworkClassifier(epochs=3, random_state=seed).fit(*load_iris(return_X_y=True))
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    print(f"public_api: {sizes[2]:.0f} MB after 3 fits, and {sizes[-1]:.0f} MB after 30")


def main():
    for section in (time_calls, time_readers, time_commands, time_first_use, measure_memory):
        with tempfile.TemporaryDirectory() as directory:
            section(Path(directory))
