"""Time and peak memory of `qloom.data.load` on large tables, each in a fresh process."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from qloom import data


def make_tables(scale: float) -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(0)
    count = int(200_000 * scale)
    floats = pd.DataFrame(rng.normal(size=(count, 30)).round(5)).add_prefix("x")
    pixels = rng.integers(256, size=(count // 8, 784)) * (rng.random((count // 8, 784)) < 0.2)
    words = rng.choice(["north", "south", "east", "west"], (count, 10))
    mixed = floats.iloc[:, :15].join(pd.DataFrame(words).add_prefix("site"))
    mixed["day"] = np.datetime64("2020-01-01") + rng.integers(999, size=count)
    tables = {
        "floats.csv": floats,
        "pixels.csv": pd.DataFrame(pixels).add_prefix("pixel"),
        "digits.csv": pd.DataFrame(rng.integers(6, size=(count // 2, 60))).add_prefix("answer"),
        "letters.csv": pd.DataFrame(rng.choice(list("ACGT"), (count // 2, 60))).add_prefix("base"),
        "mixed.csv": mixed,
        "floats.parquet": floats,
        "mixed.xlsx": mixed[: count // 40],
        "small.csv": mixed[:500],
    }
    return {name: t.assign(label=rng.integers(4, size=len(t))) for name, t in tables.items()}


def write_tables(directory: Path, scale: float) -> None:
    for name, table in make_tables(scale).items():
        if not (path := directory / name).exists():
            getattr(table, f"to_{path.suffix[1:].replace('xlsx', 'excel')}")(path, index=False)


def measure_load(path: Path) -> dict[str, float]:
    """Return the seconds and the added peak memory of one load, after a load that imports."""
    start = time.perf_counter()
    data.load(path.with_name("small.csv"))
    first_seconds = time.perf_counter() - start
    baseline = psutil.Process().memory_info().rss
    start = time.perf_counter()
    data.load(path)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 ** (sys.platform != "darwin")
    return {"first_seconds": first_seconds, "seconds": seconds, "bytes": peak - baseline}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, help="where to keep the generated files")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--write", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return print(json.dumps(measure_load(arguments.measure)))
    if arguments.write:
        return write_tables(arguments.directory, arguments.scale)
    with tempfile.TemporaryDirectory() as temporary:
        directory = arguments.directory or Path(temporary)
        directory.mkdir(exist_ok=True)
        # A child process inherits its parent's peak memory, so this process holds no table.
        script = [sys.executable, __file__]
        options = ["--write", "--directory", directory, "--scale", str(arguments.scale)]
        subprocess.run([*script, *options], check=True)
        print(f"{'file':16}{'MB':>7}{'seconds':>9}{'peak / size':>13}")
        for path in sorted(directory.iterdir()):
            result = json.loads(subprocess.check_output([*script, "--measure", path]))
            size = path.stat().st_size
            ratio = f"{result['bytes'] / size:.1f}" if size > 10**7 else "-"
            print(f"{path.name:16}{size / 1e6:7.1f}{result['seconds']:9.3f}{ratio:>13}")
        print(f"First load of small.csv, with imports: {result['first_seconds']:.2f} s")
    return None


if __name__ == "__main__":
    main()
