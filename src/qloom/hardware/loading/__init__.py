"""Approximate amplitude loading within a budget of two-qubit gates."""
