"""The key of the kernel cache, and the instruction set against the kernels."""

import ast
import errno
import importlib.util
from pathlib import Path

import numba

from qloom.circuits.expressions import ANGLE_FUNCTIONS
from qloom.engine.backends.cpu import jit, tile_loop
from qloom.engine.codegen.opcodes import FunctionCode


def find_imported_files(path, files):
    """Add `path` to `files`, and recursively each qloom module that it imports from."""
    files.add(path)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("qloom"):
            package = importlib.import_module(node.module)
            for alias in node.names:
                imported = getattr(package, alias.name)
                module = imported if isinstance(imported, type(package)) else package
                if Path(module.__file__) not in files:
                    find_imported_files(Path(module.__file__), files)
    return files


def test_cache_key_covers_every_kernel_source():
    sources = find_imported_files(Path(tile_loop.__file__), set())
    assert {"simd.py", "small_gates.py", "opcodes.py"} <= {path.name for path in sources}
    assert sources <= set(jit.list_kernel_sources(tile_loop.write_task))


def test_cache_entry_changes_with_callee_source(tmp_path):
    (tmp_path / "caller.py").write_text("def get_value():\n    return get_constant()\n")
    for value in (1, 2):
        namespace = {"__name__": "builtins"}
        (tmp_path / "callee.py").write_text(f"def get_constant():\n    return {value}\n")
        for path in sorted(tmp_path.glob("*.py")):
            exec(compile(path.read_text(), path, "exec"), namespace)
        namespace["get_constant"] = numba.njit(namespace["get_constant"])
        assert jit.compile_cached(namespace["get_value"], numba.int64())() == value


def test_compile_cached_survives_full_disk(tmp_path, monkeypatch):
    def fail_to_save(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", fail_to_save)
    path = tmp_path / "doubling.py"
    path.write_text(f"def double(x):\n    return 2 * x\n# {path}\n")
    exec(compile(path.read_text(), path, "exec"), namespace := {"__name__": "builtins"})
    assert jit.compile_cached(namespace["double"], numba.int64(numba.int64))(4) == 8


def test_function_codes_cover_angle_functions():
    assert {"add", "multiply", *FunctionCode.__members__} == set(ANGLE_FUNCTIONS)
