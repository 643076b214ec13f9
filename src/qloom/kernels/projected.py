"""The features of the projected kernel (Huang et al., arXiv:2011.01938)."""

from itertools import batched

import numpy as np
from numpy.typing import ArrayLike

from qloom._utils.typing import Floats
from qloom.circuits import Circuit, Noise
from qloom.kernels.validation import FEATURE_MAP, compile_feature_map

# A wider circuit is measured one qubit at a time, so that a contraction can simulate it.
_MAX_JOINT_QUBITS = 20
_CHUNK_OUTCOMES = 1 << 22


def compute_pauli_features(
    feature_map: Circuit,
    X: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    shots: int | None = None,
    seed: int | np.random.Generator | None = None,
    noise: Noise | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> Floats:
    """Compute <X>, <Y> and <Z> of each qubit. An RBF kernel on them is the projected kernel.

    Args:
        feature_map: The circuit that prepares a sample's state. Its measurements are ignored.
        X: Circuit inputs, (n_samples, feature_map.n_inputs). They are not scaled.
        weights: The values of the feature map's weights, if it has any.
        shots: Estimate each expectation value from this many shots.
        seed: Seeds the shots.
        noise: The gate and readout errors to simulate.
        device: The device that simulates the circuit, as for `qloom.compile`.
        threads: The maximum number of CPU threads.

    Returns:
        An array of shape (n_samples, 3 * n_qubits). Column 3 * q + k is Pauli "XYZ"[k] on qubit q.
    """
    FEATURE_MAP.check("feature_map", feature_map)
    width = feature_map.n_qubits if feature_map.n_qubits <= _MAX_JOINT_QUBITS else 1
    paulis = ["I" * (width - 1 - bit) + p + "I" * bit for bit in range(width) for p in "XYZ"]
    columns = []
    for qubits in batched(range(feature_map.n_qubits), width, strict=True):
        circuit = feature_map.replace(measure=qubits)
        program, values = compile_feature_map(
            circuit, weights, shots, device=device, threads=threads, noise=noise
        )
        inputs, values = program.check_arguments(X, values)
        chunks = np.array_split(inputs, (len(inputs) << width) // _CHUNK_OUTCOMES + 1)
        columns.append(np.vstack([program.expectations(c, values, paulis) for c in chunks]))
    features = np.hstack(columns)
    if not shots:
        return features
    counts = np.random.default_rng(seed).binomial(shots, ((1 + features) / 2).clip(0, 1))
    return np.asarray(2 * counts / shots - 1)
