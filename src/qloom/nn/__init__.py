"""A circuit as a PyTorch layer, and the networks of the classical encoders."""

lazy from qloom.nn.quantum_layer import QuantumLayer

__all__ = ["QuantumLayer"]
