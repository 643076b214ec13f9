"""The fidelity kernel, as matrix products of state vectors."""

import numpy as np
from numpy.typing import ArrayLike

from qloom._utils.resources import get_memory_limit
from qloom._utils.typing import Array, Floats
from qloom.circuits import Circuit
from qloom.errors import TooCostlyError
from qloom.kernels.validation import compile_feature_map

# The complex amplitudes kept for one block of columns (512 MiB), and for one tile of rows.
_BLOCK_AMPLITUDES = 1 << 25
_TILE_AMPLITUDES = 1 << 22
_MAX_BLOCK_COLUMNS = 1 << 14
_MAX_TILE_ROWS = 256


def compute_gram_matrix(
    feature_map: Circuit,
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    shots: int | None = None,
    seed: int | np.random.Generator | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> Floats:
    """Compute the fidelity |<state(x)|state(y)>|^2 of each pair of samples.

    Each sample is simulated once if the states of Y fit in one block of 512 MiB. Otherwise X is
    simulated once per block, so working memory stays bounded.

    Args:
        feature_map: The circuit that prepares a sample's state. Its measurements are ignored.
        X: Circuit inputs, (n_samples, feature_map.n_inputs). They are not scaled.
        Y: Further inputs, (n_other_samples, feature_map.n_inputs). None uses X.
        weights: The values of the feature map's weights, if it has any.
        shots: Estimate each entry from this many shots of the compute-uncompute circuit.
        seed: Seeds the shots.
        device: The device that simulates the states, as for `qloom.compile`.
        threads: The maximum number of CPU threads of the simulation.

    Returns:
        An array of shape (len(X), len(Y)). Without Y, it is symmetric with a unit diagonal.

    Raises:
        TooCostlyError: If the result or one state does not fit in memory.

    Example:
        >>> from qloom.kernels import iqp
        >>> compute_gram_matrix(iqp(1), [[0.0], [np.pi / 2]]).round(6).tolist()
        [[1.0, 0.5], [0.5, 1.0]]
    """
    program, weights = compile_feature_map(
        feature_map, weights, shots, device=device, threads=threads
    )
    is_symmetric = Y is None
    rows, weights = program.check_arguments(X, weights)
    columns = rows if Y is None else program.check_arguments(Y, weights)[0]
    if (n_bytes := 8 * len(rows) * len(columns)) > get_memory_limit():
        raise TooCostlyError(
            f"A Gram matrix of {len(rows):,} x {len(columns):,} samples needs "
            f"{n_bytes / 2**30:,.1f} GiB, and {get_memory_limit() / 2**30:,.1f} GiB is available. "
            "Use fewer samples."
        )
    # Raises TooCostlyError for too many qubits, before a block is allocated.
    dimension = program.compute_statevectors(rows[:0], weights).shape[1]
    block_size = min(max(_BLOCK_AMPLITUDES // dimension, 1), _MAX_BLOCK_COLUMNS)
    tile_size = min(max(_TILE_AMPLITUDES // dimension, 1), _MAX_TILE_ROWS)
    gram, rng = np.empty((len(rows), len(columns))), np.random.default_rng(seed)
    buffer = np.empty((min(block_size, len(columns)), dimension), np.complex128)

    for block in _split_range(0, len(columns), block_size):
        bras = buffer[: block.stop - block.start]
        for tile in _split_range(0, len(bras), tile_size):
            kets = program.compute_statevectors(columns[block][tile], weights)
            np.conjugate(kets, out=bras[tile])
            if is_symmetric:
                # The block's lower triangle needs only the states that are already simulated.
                gram[block, block][tile, : tile.stop] = _compute_fidelities(
                    kets @ bras[: tile.stop].T
                )
        for tile in _split_range(block.stop if is_symmetric else 0, len(rows), tile_size):
            gram[tile, block] = _compute_fidelities(
                program.compute_statevectors(rows[tile], weights) @ bras.T
            )

    for tile in _split_range(0, len(rows), _MAX_TILE_ROWS):
        entries = gram[tile, : tile.stop] if is_symmetric else gram[tile]
        if is_symmetric:
            entries[:, tile] = np.tril(entries[:, tile], -1)
        if shots:
            entries[:] = rng.binomial(shots, entries) / shots
        if is_symmetric:
            entries[:, tile] += entries[:, tile].T + np.eye(len(entries))
            gram[: tile.start, tile] = entries[:, : tile.start].T
    return gram


def _split_range(start: int, stop: int, size: int) -> list[slice]:
    return [slice(index, min(index + size, stop)) for index in range(start, stop, size)]


def _compute_fidelities(overlaps: Array) -> Array:
    """Return the squared magnitudes, which rounding must not lift above 1."""
    return np.asarray(np.minimum(overlaps.real**2 + overlaps.imag**2, 1.0))
