"""Patch-ordered amplitude encoding, under which a gate on the low qubits is a convolution."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Indices
from qloom.circuits.circuit import PADDING
from qloom.errors import InputError, InvalidParameterError

MAX_IMAGE_QUBITS = 22


class Role(NamedTuple):
    """A qubit holds bit `bit` of a pixel's "row", "column" or "color"."""

    axis: str
    bit: int


@dataclass(frozen=True)
class PatchEncoding:
    """The basis state of each value of a (height, width, colours) image.

    The lowest qubits index the pixel in its patch, and its color. Each further group indexes a
    cell in a patch of the cells below. The image is centered and padded with zeros to a power of
    two of patches a side, and a patch to a power of two of pixels.

    Args:
        height: The image's height in pixels.
        width: The image's width in pixels.
        colours: The number of color channels.
        kernel_size: The patch's side, or its (height, width).

    Example:
        >>> PatchEncoding(28, 28, kernel_size=4).groups
        ((0, 1, 2, 3), (4, 5, 6, 7), (8, 9))
    """

    height: int
    width: int
    colours: int = 1
    kernel_size: int | tuple[int, int] = 4

    def __post_init__(self) -> None:
        rows, columns = self.patch
        if min(self.height, self.width, self.colours, rows, columns) < 1 or rows * columns < 2:
            raise InputError(f"Sizes must be >= 1, and a kernel at least 2 pixels; got {self}.")
        if rows > self.height or columns > self.width:
            expected = f"no larger than the {self.height} x {self.width} image"
            raise InvalidParameterError("kernel_size", expected, self.kernel_size)
        if self.n_qubits > MAX_IMAGE_QUBITS:
            raise InputError(
                f"This image needs {self.n_qubits} qubits, and the limit is {MAX_IMAGE_QUBITS}. "
                "Resize it first."
            )

    @property
    def patch(self) -> tuple[int, int]:
        """The patch's (height, width)."""
        rows, columns = np.broadcast_to(self.kernel_size, 2).tolist()
        return rows, columns

    @property
    def n_inputs(self) -> int:
        return self.height * self.width * self.colours

    @property
    def n_qubits(self) -> int:
        return len(self.roles)

    @cached_property
    def roles(self) -> tuple[Role, ...]:
        """The coordinate bit that each qubit holds."""
        return tuple(role for level in self._levels for role in level)

    @cached_property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        """The qubits that each successive layer's kernel acts on."""
        return tuple(tuple(map(self.roles.index, level)) for level in self._levels)

    @cached_property
    def amplitudes(self) -> tuple[int, ...]:
        """Each basis state's column in the flattened image, as `Circuit` takes it."""
        shape = (self.height, self.width, self.colours)
        indices, is_pixel = [], np.ones(1 << self.n_qubits, bool)
        for axis, size, patch in zip(("row", "column"), shape, self.patch, strict=False):
            cell, offset = np.divmod(self._compute_coordinates(axis), 1 << _count_bits(patch))
            margin = ((patch << _count_bits(-(-size // patch))) - size) // 2
            indices.append(cell * patch + offset - margin)
            is_pixel &= (offset < patch) & (indices[-1] >= 0) & (indices[-1] < size)
        indices.append(self._compute_coordinates("color"))
        is_pixel &= indices[-1] < self.colours
        columns = np.ravel_multi_index(indices, shape, mode="clip")
        return tuple(np.where(is_pixel, columns, PADDING).tolist())

    def _compute_coordinates(self, axis: str) -> Indices:
        """Return each basis state's padded position along `axis`."""
        states = np.arange(1 << self.n_qubits)
        bits = ((states >> q & 1) << r.bit for q, r in enumerate(self.roles) if r.axis == axis)
        return sum(bits, np.zeros_like(states))

    @cached_property
    def _levels(self) -> list[list[Role]]:
        levels: dict[int, list[Role]] = {}
        sides = (("column", self.width, self.patch[1]), ("row", self.height, self.patch[0]))
        for axis, size, patch in sides:
            n_bits = _count_bits(patch)
            for bit in range(n_bits + _count_bits(-(-size // patch))):
                level = 0 if bit < n_bits else 1 + (bit - n_bits) // max(n_bits, 1)
                levels.setdefault(level, []).append(Role(axis, bit))
        levels[0] += [Role("color", bit) for bit in range(_count_bits(self.colours))]
        return [levels[level] for level in sorted(levels)]


def _count_bits(count: int) -> int:
    return int(count - 1).bit_length()
