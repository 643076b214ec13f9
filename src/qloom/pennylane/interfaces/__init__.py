"""The boundary between the engine's NumPy arrays and the tensors of each autodiff framework."""

from qloom.pennylane.interfaces.dispatch import evaluate_plan, is_traced, to_numpy

__all__ = ["evaluate_plan", "is_traced", "to_numpy"]
