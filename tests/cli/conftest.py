import io
import json
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest

from qloom.cli import main


def run_main(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    text = out.buffer.getvalue().decode()
    return SimpleNamespace(status=stop.value.code, out=text, err=err.getvalue())


@pytest.fixture(scope="session")
def run_command():
    """Run a command in this process, and return its status, standard output and standard error."""
    return run_main


@pytest.fixture(scope="session")
def run_json():
    """Run a command that must succeed, and return its JSON object."""

    def run_with_json(*arguments):
        result = run_main(*arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run_with_json


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
