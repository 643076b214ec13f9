"""The commands in the tutorial and the README run in order, with a short training schedule."""

import re
import shlex
from functools import partial
from pathlib import Path

import pytest
from sklearn.datasets import load_iris

from qloom import runs

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FAST_OPTIONS = {
    "train": "--epochs 1",
    "cross-validate": "--epochs 1 --folds 2 --jobs 1",
    "compare": "--epochs 1 --seeds 1 --controls logistic --jobs 1",
    "trainability": "--samples 4",
}
# The bundled digits stand for the data sets that need a download.
SUBSTITUTES = {"mnist": "digits", "fashion-mnist": "digits"}


def run_page(page, run_command, namespace=None):
    """Run the page's qloom commands, and its Python blocks if there is a `namespace`."""
    command_count = 0
    for language, text in BLOCK.findall((ROOT / page).read_text("utf-8")):
        if language == "python" and namespace is not None:
            exec(compile(text, page, "exec"), namespace)
        for line in re.findall(r"^qloom (.*)", text, re.MULTILINE):
            arguments = [SUBSTITUTES.get(word, word) for word in shlex.split(line, comments=True)]
            result = run_command(*arguments, *FAST_OPTIONS.get(arguments[0], "").split())
            assert result.status == 0, f"qloom {line}\n{result.err}"
            command_count += 1
    assert command_count


@pytest.fixture(autouse=True)
def _require_ibm_extra():
    pytest.importorskip("qiskit_ibm_runtime")


def test_tutorial_runs_in_order(run_command, monkeypatch):
    monkeypatch.setattr(runs, "train", partial(runs.train, epochs=1))
    run_page("docs/tutorial.md", run_command, {})


def test_readme_commands_run_in_order(run_command):
    iris = load_iris(as_frame=True)
    iris.data.assign(species=iris.target_names[iris.target]).to_csv("flowers.csv", index=False)
    iris.data.to_csv("new-flowers.csv", index=False)
    run_page("README.md", run_command)
