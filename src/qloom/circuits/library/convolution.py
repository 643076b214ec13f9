"""Convolution layers: a gate on an amplitude-encoded image, with one kernel for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from qloom._utils.typing import Array
from qloom.circuits.circuit import Circuit
from qloom.circuits.dense_gates import DENSE_GATES, MAX_DENSE_QUBITS, count_weights
from qloom.circuits.expressions import Weight, substitute_variables
from qloom.circuits.library.patch_encoding import PatchEncoding
from qloom.circuits.operation import Operation
from qloom.errors import InputError, InvalidParameterError


@dataclass(frozen=True)
class Convolution:
    """One convolution layer.

    Args:
        qubits: The kernel's qubits. Their number sets its size, and their position its dilation.
        kernel: "orthogonal" or "unitary" for a dense matrix, or a `Circuit` of gates and weights
            on as many qubits.
        channel_qubits: The qubits that index the input channels: those of an earlier layer.
        channels: The input channels to transform. None means all; the others pass unchanged.
        shared: One kernel for every channel, or else one for each.
    """

    qubits: Sequence[int]
    kernel: str | Circuit = "orthogonal"
    channel_qubits: Sequence[int] = ()
    channels: Sequence[int] | None = None
    shared: bool = True

    def __post_init__(self) -> None:
        for name in ("qubits", "channel_qubits", "channels"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(value))
        kernel, width = self.kernel, len(self.qubits)
        if isinstance(kernel, Circuit):
            if kernel.n_qubits != width or kernel.n_inputs:
                raise InputError(f"The kernel needs {width} qubits and no inputs; got {kernel}.")
        elif kernel not in DENSE_GATES or width > MAX_DENSE_QUBITS:
            expected = f"a Circuit, or one of {DENSE_GATES} on at most {MAX_DENSE_QUBITS} qubits"
            raise InvalidParameterError("kernel", f"{expected} (the layer has {width})", kernel)
        valid = range(1 << len(self.channel_qubits))
        if not self._channels or len(set(self._channels).intersection(valid)) < len(self._channels):
            raise InvalidParameterError("channels", f"distinct, in [0, {valid[-1]}]", self.channels)

    @property
    def n_weights(self) -> int:
        return self._ansatz.n_weights * (1 if self.shared else len(self._channels))

    def build_operations(self, first_weight: int = 0) -> Iterator[Operation]:
        """Yield the layer's gates, with weight indices that start at `first_weight`."""
        is_uniform = self.shared and self.channels is None
        controls, size = () if is_uniform else tuple(self.channel_qubits), self._ansatz.n_weights
        for copy, channel in enumerate((0,) if is_uniform else self._channels):
            start = first_weight + (0 if self.shared else copy * size)
            weights = [Weight(index) for index in range(start, start + size)]
            for op in self._ansatz.operations:
                yield op.replace(
                    qubits=[self.qubits[qubit] for qubit in op.qubits],
                    params=[substitute_variables(param, None, weights) for param in op.params],
                    controls=[*(self.qubits[qubit] for qubit in op.controls), *controls],
                    control_state=op.control_state | channel << len(op.controls),
                )

    def compute_kernels(self, weights: ArrayLike) -> Array:
        """Return (kernel set, output channel, tap) for this layer's `weights`, real if possible."""
        sets = np.reshape(weights, (1 if self.shared else len(self._channels), -1))
        basis = np.eye(1 << len(self.qubits))
        return np.real_if_close([_evolve_states(basis, self._ansatz.operations, w).T for w in sets])

    @property
    def _channels(self) -> Sequence[int]:
        return range(1 << len(self.channel_qubits)) if self.channels is None else self.channels

    @cached_property
    def _ansatz(self) -> Circuit:
        if isinstance(self.kernel, Circuit):
            return self.kernel
        width = len(self.qubits)
        weights = map(Weight, range(count_weights(self.kernel, width)))
        return Circuit(width, [Operation(self.kernel, range(width), weights)])


@dataclass(frozen=True)
class ConvolutionStack:
    """An encoded image and its convolution layers, whose weights are indexed consecutively.

    Attributes:
        encoding: The amplitude encoding of the image.
        layers: The layers, in time order.

    Example:
        >>> encoding = PatchEncoding(28, 28)
        >>> first, second, _ = encoding.groups
        >>> layers = [Convolution(first), Convolution(second, channel_qubits=first, shared=False)]
        >>> ConvolutionStack(encoding, layers).circuit(measure=second).n_weights
        2040
    """

    encoding: PatchEncoding
    layers: Sequence[Convolution]

    def circuit(self, measure: Sequence[int] | None = None) -> Circuit:
        """Build the circuit. `measure` defaults to every qubit."""
        return Circuit(
            self.encoding.n_qubits,
            [op for layer, offset in self._iter_layers() for op in layer.build_operations(offset)],
            measure,
            amplitudes=self.encoding.amplitudes,
            n_inputs=self.encoding.n_inputs,
            n_weights=self.n_weights,
        )

    @property
    def n_weights(self) -> int:
        return sum(layer.n_weights for layer in self.layers)

    def kernels(self, weights: ArrayLike) -> list[Array]:
        """Return each layer's kernels as (kernel set, output channel, tap), given all `weights`."""
        values = _flatten_values(weights, self.n_weights, "weights")
        return [
            layer.compute_kernels(values[offset : offset + layer.n_weights])
            for layer, offset in self._iter_layers()
        ]

    def feature_maps(self, image: ArrayLike, weights: ArrayLike) -> list[Array]:
        """Return the amplitudes after each layer, as (channel, row, column).

        The channel index consists of the color and every qubit that a kernel has acted on so far,
        lowest qubit first. The other qubits give the position.

        Args:
            image: One image, with `encoding.n_inputs` values.
            weights: Shape (n_weights,).
        """
        pixels = _flatten_values(image, self.encoding.n_inputs, "image")
        values = _flatten_values(weights, self.n_weights, "weights")
        state = np.append(pixels, 0)[list(self.encoding.amplitudes)]
        state[0] += not state.any()
        state /= np.linalg.norm(state)
        axes = [role.axis for role in self.encoding.roles]
        maps = []
        for layer, offset in self._iter_layers():
            state = _evolve_states(state[None], list(layer.build_operations(offset)), values)[0]
            for qubit in layer.qubits:
                axes[qubit] = "color"
            groups = [[q for q, a in enumerate(axes) if a == name] for name in _MAP_AXES]
            order = [len(axes) - 1 - qubit for group in groups for qubit in reversed(group)]
            arranged = state.reshape([2] * len(axes)).transpose(order)
            maps.append(np.real_if_close(arranged.reshape([1 << len(group) for group in groups])))
        return maps

    def _iter_layers(self) -> Iterator[tuple[Convolution, int]]:
        offsets = accumulate((layer.n_weights for layer in self.layers), initial=0)
        return zip(self.layers, offsets, strict=False)


_MAP_AXES = ("color", "row", "column")


def _flatten_values(values: ArrayLike, size: int, parameter: str) -> Array:
    flat = np.ravel(values).astype(np.float64)
    if len(flat) != size:
        raise InputError(f"{parameter} must have {size} values; got {len(flat)}.")
    return flat


def _evolve_states(states: Array, operations: Sequence[Operation], weights: Array) -> Array:
    """Apply `operations` to (n_states, 2**n_qubits) state vectors, without compiling a program."""
    tensor = states.astype(complex).reshape(len(states), *[2] * (states.shape[1].bit_length() - 1))
    for op in operations:
        view = np.moveaxis(tensor, [-1 - q for q in op.all_qubits[::-1]], range(op.n_qubits))
        selected = view[np.unravel_index(op.control_state, [2] * len(op.controls))]
        matrix = op.to_matrix(weights=weights)
        selected[...] = (matrix @ selected.reshape(len(matrix), -1)).reshape(selected.shape)
    return tensor.reshape(states.shape)
