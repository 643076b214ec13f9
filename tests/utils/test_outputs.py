"""The ownership rule: only unchanged outputs of qloom are replaced, and never partly."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from qloom import InputError
from qloom._utils.outputs import MANIFEST_NAME, OutputDirectory, OutputFile, compute_file_checksum


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_write_replaces_an_unchanged_output_after_the_directory_moves(tmp_path):
    OutputDirectory(tmp_path / "a").write({"plots/x": b"1"})
    OutputDirectory((tmp_path / "a").rename(tmp_path / "b")).write({"plots/x": b"2"})
    assert (tmp_path / "b/plots/x").read_bytes() == b"2"
    assert {path.name for path in (tmp_path / "b").iterdir()} == {MANIFEST_NAME, "plots"}


@pytest.mark.parametrize(
    ("name", "message"),
    [("edited", "has changed"), ("foreign", "no record"), ("input", "is an input")],
)
def test_write_refuses_a_conflict_and_changes_nothing(tmp_path, name, message):
    OutputDirectory(tmp_path).write({"first": b"1", "edited": b"1", "input": b"1"})
    (tmp_path / "edited").write_bytes(b"2")
    (tmp_path / "foreign").write_bytes(b"1")
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=message):
        OutputDirectory(tmp_path, [tmp_path / "input", "iris", None]).write(
            {"first": b"3", name: b"3"}
        )
    assert read_files(tmp_path) == before


def test_write_keeps_every_old_file_when_the_disk_fills(tmp_path, monkeypatch):
    OutputDirectory(tmp_path).write({"a": b"1", "b": b"1"})
    before = read_files(tmp_path)

    def fail_on_large_file(descriptor):
        if os.fstat(descriptor).st_size > 1000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail_on_large_file)
    with pytest.raises(OSError, match="No space") as raised:
        OutputDirectory(tmp_path).write({"a": b"2", "b": bytes(2000)})
    assert raised.value.filename == str(tmp_path / "b")
    assert read_files(tmp_path) == before


def test_write_deletes_only_unchanged_obsolete_files_inside_the_directory(tmp_path):
    directory = OutputDirectory(tmp_path / "out")
    directory.write({"old": b"1", "edited": b"1"})
    (directory.path / "edited").write_bytes(b"2")
    (tmp_path / "outside").write_bytes(b"1")
    manifest = json.loads((directory.path / MANIFEST_NAME).read_text())
    manifest["study"]["../outside"] = [compute_file_checksum(tmp_path / "outside")]
    (directory.path / MANIFEST_NAME).write_text(json.dumps(manifest))
    directory.write({"new": b"1"}, obsolete=manifest["study"])
    assert set(read_files(directory.path)) == {MANIFEST_NAME, "edited", "new"}
    assert (tmp_path / "outside").exists()


def test_lock_excludes_a_second_job_until_released(tmp_path):
    with OutputDirectory(tmp_path).lock():
        with pytest.raises(InputError, match="Another qloom job"), OutputDirectory(tmp_path).lock():
            pass
        OutputDirectory(tmp_path).write({"a": b"1"})
    with OutputDirectory(tmp_path).lock():
        pass
    assert set(read_files(tmp_path)) == {MANIFEST_NAME, "a"}


def test_concurrent_writes_are_all_recorded(tmp_path):
    names = [f"{index}.csv" for index in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: OutputFile(tmp_path / name, "study").write(b"1"), names))
    assert sorted(OutputDirectory(tmp_path).list_written()) == names


def test_output_file_accepts_an_empty_file_and_writes_through_a_link(tmp_path):
    (tmp_path / "target").touch()
    (tmp_path / "link").symlink_to(tmp_path / "target")
    OutputFile(tmp_path / "link", "export").write(b"1")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_bytes() == b"1"


def test_write_replaces_only_an_output_of_the_same_kind(tmp_path):
    run = OutputDirectory(tmp_path, kind="run")
    run.write({"report.html": b"1"})
    OutputFile(tmp_path / "p.csv", "prediction").write(b"1")
    with pytest.raises(InputError, match="as study output"):
        OutputDirectory(tmp_path, kind="study").write({"report.html": b"2"})
    run.write({"report.html": b"3"})
    assert (tmp_path / "report.html").read_bytes() == b"3"
