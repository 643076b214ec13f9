"""Quantum kernels, for `QuantumKernelClassifier` or any scikit-learn kernel method."""

from qloom.kernels.feature_maps import hamiltonian, iqp, separable
from qloom.kernels.fidelity import compute_gram_matrix
from qloom.kernels.projected import compute_pauli_features

__all__ = ["compute_gram_matrix", "compute_pauli_features", "hamiltonian", "iqp", "separable"]
