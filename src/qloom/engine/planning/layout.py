"""The memory layout of a state vector."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

type Addresses = NDArray[np.int64]


class Layout:
    """A map from basis states of some wires to addresses.

    A gate that only permutes basis states edits this map, and so costs nothing at run time.
    """

    def __init__(self, wires: Sequence[int] = ()) -> None:
        """Start with `wires[i]` as bit i of the address."""
        self.wires = list(wires)
        self.addresses: Addresses = np.arange(1 << len(wires))

    def add_wires(self, wires: Sequence[int]) -> None:
        """Append each new wire as the most significant address bit."""
        for wire in wires:
            if wire not in self.wires:
                self.wires.append(wire)
                self.addresses = np.append(self.addresses, self.addresses + len(self.addresses))

    def group_addresses(self, wires: Sequence[int]) -> Addresses:
        """Return the addresses as a table with a column for each basis state of `wires`."""
        return self.addresses[self._group_basis_states(wires)]

    def permute(self, wires: Sequence[int], permutation: Addresses) -> None:
        """Move basis state j of `wires` to `permutation[j]`."""
        states = self._group_basis_states(wires)
        self.addresses[states[:, permutation]] = self.addresses[states]

    def _group_basis_states(self, wires: Sequence[int]) -> Addresses:
        column_bits = [1 << self.wires.index(wire) for wire in wires]
        row_bits = [1 << bit for bit in range(len(self.wires)) if 1 << bit not in column_bits]
        return compute_offsets(row_bits)[:, None] + compute_offsets(column_bits)


def compute_offsets(strides: Sequence[int]) -> Addresses:
    """Return an array whose entry j is the sum of the strides selected by the bits of j."""
    offsets = np.zeros(1 << len(strides), np.int64)
    for bit, stride in enumerate(strides):
        offsets[1 << bit : 2 << bit] = offsets[: 1 << bit] + stride
    return offsets
