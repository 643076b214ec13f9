"""Build the wheel, install it in a new environment, and run the main job away from the checkout."""

import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run_command(*command, directory, status=0):
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if process.returncode != status:
        sys.exit(f"{command} ended with {process.returncode}:\n{process.stdout}{process.stderr}")
    return process


def check_wheel(directory):
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, directory=directory)
    (wheel,) = directory.glob("*.whl")
    venv.create(directory / "environment", with_pip=True)
    pip, qloom = (directory / "environment/bin" / name for name in ("pip", "qloom"))
    run_command(
        pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", wheel, directory=directory
    )

    trained = run_command(qloom, "train", "iris", "--out", "run", "--json", directory=directory)
    accuracy = json.loads(trained.stdout)["accuracy"]
    if accuracy < 0.85 or not (directory / "run/report.html").exists():
        sys.exit(f"The installed wheel scored {accuracy} on iris, or wrote no report.")
    run_command(
        qloom, "export", "run", "--format", "qasm3", "--out", "circuit.qasm", directory=directory
    )
    refused = run_command(
        qloom, "evaluate", "run", "--backend", "aer", directory=directory, status=2
    )
    if "qloom[aer]" not in refused.stderr:
        sys.exit(f"A missing extra is not named: {refused.stderr}")
    print(f"{wheel.name} installs, and scores {accuracy:.1%} on iris.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check_wheel(Path(scratch))
