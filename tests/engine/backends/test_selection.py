"""The selection of a backend."""

import pytest

import qloom
from qloom.circuits import ring_tree
from qloom.engine.backends.cpu import backend
from qloom.engine.backends.selection import select_backend


def test_selection_falls_back_when_cheaper_method_exceeds_memory(monkeypatch):
    circuit = ring_tree(14, 3)
    assert qloom.compile(circuit).method == "contraction"
    n_bytes = qloom.compile(circuit, method="statevector").cost.bytes
    select_backend.cache_clear()
    monkeypatch.setattr(backend, "get_memory_limit", lambda: n_bytes)
    assert qloom.compile(circuit).method == "statevector"
    monkeypatch.setattr(backend, "get_memory_limit", lambda: 1000)
    with pytest.raises(qloom.TooCostlyError):
        qloom.compile(circuit, "float64")
    select_backend.cache_clear()
