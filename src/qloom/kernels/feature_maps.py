"""The feature maps of the kernel models in Bowles, Ahmed and Schuld (arXiv:2403.07059)."""

import math
from itertools import combinations

import numpy as np

from qloom._utils.constraints import integer_range, real_range
from qloom.circuits import Circuit, Input, Operation


def iqp(n_features: int, repeats: int = 1) -> Circuit:
    """Build the IQP feature map (Havlicek et al., arXiv:1804.11326), with a qubit per feature.

    Args:
        n_features: The number of inputs.
        repeats: The number of layers: H and RZ(x_i) on each qubit, then RZZ(x_i x_j) on each pair.

    Returns:
        A circuit with `n_features` inputs and no weights.
    """
    _check_sizes(n_features, repeats)
    qubits = range(n_features)
    layer = [Operation("h", i) for i in qubits] + [Operation("rz", i, Input(i)) for i in qubits]
    layer += [Operation("rzz", (i, j), Input(i) * Input(j)) for i, j in combinations(qubits, 2)]
    return Circuit(n_features, layer * repeats)


def separable(n_features: int, repeats: int = 1) -> Circuit:
    """Build a feature map without entanglement, with a qubit per feature.

    Args:
        n_features: The number of inputs.
        repeats: The number of layers: RX(pi/4) and RY(x_i) on each qubit.

    Returns:
        A circuit with `n_features` inputs and no weights.
    """
    _check_sizes(n_features, repeats)
    layer = [Operation("rx", i, math.pi / 4) for i in range(n_features)]
    layer += [Operation("ry", i, Input(i)) for i in range(n_features)]
    return Circuit(n_features, layer * repeats)


def hamiltonian(
    n_features: int, repeats: int = 1, *, time: float = 1 / 3, seed: int = 0
) -> Circuit:
    """Build the Heisenberg feature map (Huang et al., arXiv:2011.01938) on n_features + 1 qubits.

    A random product state evolves under a chain whose coupling i is x_i (XX + YY + ZZ) / 2.

    Args:
        n_features: The number of inputs.
        repeats: The number of Trotter steps.
        time: The evolution time divided by `n_features`.
        seed: Seeds the product state.

    Returns:
        A circuit with `n_features` inputs and no weights.
    """
    _check_sizes(n_features, repeats)
    real_range(0).check("time", time)
    angles = np.random.default_rng(seed).uniform(0, 2 * math.pi, (n_features + 1, 3)).tolist()
    initial = [Operation("u", i, (theta, phi, lam)) for i, (lam, theta, phi) in enumerate(angles)]
    step = [
        Operation(gate, (i, i + 1), Input(i) * (time * n_features / repeats))
        for i in range(n_features)
        for gate in ("rxx", "ryy", "rzz")
    ]
    return Circuit(n_features + 1, initial + step * repeats)


def _check_sizes(n_features: int, repeats: int) -> None:
    integer_range(1).check("n_features", n_features)
    integer_range(1).check("repeats", repeats)
