"""Lets PennyLane 0.45 run with the JAX releases that exist for Python 3.15."""

import sys
from importlib import import_module
from typing import Any


def restore_jax_names() -> None:
    """Add to `jax.core` the two functions that PennyLane calls and JAX has removed from it.

    Without them, a QNode on any device fails under `jax.jit` and with the parameter-shift rule.
    PennyLane imports JAX if it is installed, so this does nothing if JAX is not imported.
    """
    if (core := sys.modules.get("jax.core")) is None:
        return

    def is_concrete(value: Any) -> bool:
        return not isinstance(value, core.Tracer) or value.to_concrete_value() is not None

    if not hasattr(core, "is_concrete"):
        vars(core)["is_concrete"] = is_concrete
    if not hasattr(core, "concrete_or_error"):
        vars(core)["concrete_or_error"] = import_module("jax.extend.core").concrete_or_error
