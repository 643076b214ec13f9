"""The quantum convolutional networks: the paper's, and a deeper one that keeps every channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from qloom._utils.constraints import one_of
from qloom.circuits.circuit import Circuit
from qloom.circuits.dense_gates import MAX_DENSE_QUBITS
from qloom.circuits.expressions import Weight
from qloom.circuits.library.convolution import Convolution, ConvolutionStack
from qloom.circuits.library.patch_encoding import PatchEncoding
from qloom.circuits.library.ring_tree import count_readout_qubits
from qloom.circuits.operation import Operation
from qloom.errors import InputError, InvalidParameterError, ParameterRef

# These bound a layer's weights: 16 kernels of 64 x 64.
_MAX_KERNEL_QUBITS, _MAX_CHANNEL_QUBITS = 6, 4


def qcnn(
    height: int = 28,
    width: int = 28,
    n_classes: int = 10,
    *,
    colours: int = 1,
    kernel_size: int | tuple[int, int] = 4,
    recipe: str = "best",
    channels: int = 8,
) -> Circuit:
    """Build a convolutional circuit on a flattened (height, width, colours) image.

    Args:
        height: The image's height in pixels.
        width: The image's width in pixels.
        n_classes: The number of classes that the readout must distinguish.
        colours: The number of color channels.
        kernel_size: The first kernel's side, or its (height, width).
        recipe: "best" for `FullNetwork`, or "paper" for `PaperNetwork` with its registers.
        channels: The number of channels that the paper's circuit selects.

    Returns:
        A circuit with height * width * colours inputs, which it loads as amplitudes.

    Example:
        >>> qcnn().n_qubits, qcnn(recipe="paper", channels=4).n_qubits
        (10, 13)
    """
    encoding = PatchEncoding(height, width, colours, kernel_size)
    if recipe == "best":
        return FullNetwork(encoding, n_classes).circuit()
    one_of("best", "paper").check("recipe", recipe)
    network = PaperNetwork(encoding, channels)
    network.check_classes(n_classes)
    return network.build_full_circuit()


@dataclass(frozen=True)
class FullNetwork:
    """A network that keeps every channel, with a dense orthogonal kernel for each.

    The encoding's groups are convolved in order. Two wide layers follow: one mixes the early
    channels across the whole image, conditioned on the later ones, and the other does the reverse
    on the qubits that are then measured.

    Attributes:
        encoding: The amplitude encoding of the image.
        n_classes: The number of classes that the readout must distinguish.
    """

    encoding: PatchEncoding
    n_classes: int

    def __post_init__(self) -> None:
        count_readout_qubits(self.n_classes, min(self.encoding.n_qubits, MAX_DENSE_QUBITS))

    @property
    def measure(self) -> range:
        width = max(self._kernel_qubits, count_readout_qubits(self.n_classes))
        return range(self.encoding.n_qubits - width, self.encoding.n_qubits)

    @cached_property
    def stack(self) -> ConvolutionStack:
        first, *groups = self.encoding.groups
        layers = [Convolution(first)] + [_build_depthwise(group) for group in groups[:-1]]
        qubits = range(self.encoding.n_qubits)
        low = qubits[: -self._kernel_qubits][-_MAX_CHANNEL_QUBITS:]
        top = qubits[-self._kernel_qubits :]
        if low:
            crossing = [*low, *top[len(low) :]]
            layers.append(Convolution(crossing, channel_qubits=top[: len(low)], shared=False))
        return ConvolutionStack(self.encoding, [*layers, _build_depthwise(self.measure)])

    def circuit(self) -> Circuit:
        """Build the circuit."""
        return self.stack.circuit(self.measure)

    @property
    def _kernel_qubits(self) -> int:
        return min(self.encoding.n_qubits // 2 + 1, _MAX_KERNEL_QUBITS)


def _build_depthwise(qubits: Sequence[int]) -> Convolution:
    """Build a layer with a kernel for each state of the qubits below (fewer for wide kernels)."""
    n_below = _MAX_CHANNEL_QUBITS - 2 * max(len(qubits) - _MAX_KERNEL_QUBITS, 0)
    below = range(max(qubits[0] - n_below, 0), qubits[0])
    return Convolution(qubits, channel_qubits=below, shared=False)


def circuit_10(n_qubits: int = 4, layers: int = 4) -> Circuit:
    """Build circuit 10 of Sim, Johnson and Aspuru-Guzik: RY, then layers of a CZ ring and RY.

    Args:
        n_qubits: The number of qubits.
        layers: The number of CZ rings.

    Returns:
        A circuit with n_qubits * (layers + 1) weights and no inputs.
    """
    pairs = [(qubit, qubit - 1) for qubit in range(n_qubits - 1, 0, -1)]
    pairs += [(n_qubits - 1, 0)] if n_qubits > 2 else []
    weights, operations = map(Weight, count()), []
    for layer in range(layers + 1):
        operations += [Operation("cz", pair) for pair in pairs if layer]
        operations += [Operation("ry", qubit, next(weights)) for qubit in range(n_qubits)]
    return Circuit(n_qubits, operations)


@dataclass(frozen=True)
class PaperNetwork:
    """Two layers, U and B, with the first `channels` of U's outputs passed on to B.

    Both circuits measure B's qubits, then the `marker` qubits, which are zero in the selected
    channels, then the remaining data qubits if `positions` is set.

    Attributes:
        encoding: The amplitude encoding of the image.
        channels: The number of selected channels, a power of two.
        positions: Score a class by an output position instead of an output channel.
    """

    encoding: PatchEncoding
    channels: int = 1
    positions: bool = False

    def __post_init__(self) -> None:
        if len(self.encoding.groups) < 2:
            raise InputError(
                "The paper's network has two layers, so the image must be larger than one kernel; "
                f"got {self.encoding.height} x {self.encoding.width} pixels."
            )
        choices = [1 << bits for bits in range(len(self.encoding.groups[0]))]
        if self.channels not in choices:
            raise InvalidParameterError("channels", f"one of {choices}", self.channels)

    def check_classes(self, n_classes: int) -> None:
        """Raise InputError if `n_classes` exceeds the number of output channels or positions."""
        _, second, *rest = self.encoding.groups
        unit, qubits = ("position", sum(rest, ())) if self.positions else ("channel", second)
        if n_classes > (max_classes := 1 << len(qubits)):
            rule = f"The paper's readout scores a class by a second-layer {unit}"
            cause = f"{rule}, and this image gives {max_classes}; got {n_classes} classes."
            raise InputError(cause, " Use ", ParameterRef("recipe", "best"), ".")

    @property
    def marker(self) -> tuple[int, ...]:
        return self.encoding.groups[0][(self.channels - 1).bit_length() :]

    @property
    def measure(self) -> tuple[int, ...]:
        _, second, *rest = self.encoding.groups
        return second + self.marker + (sum(rest, ()) if self.positions else ())

    @cached_property
    def stack(self) -> ConvolutionStack:
        first, second, *_ = self.encoding.groups
        layers = [
            Convolution(first, circuit_10(len(first))),
            Convolution(second, circuit_10(len(second)), self.marker, channels=[0]),
        ]
        return ConvolutionStack(self.encoding, layers)

    def build_reduced_circuit(self) -> Circuit:
        """Build the data register alone, which has the full circuit's outcome probabilities."""
        return self.stack.circuit(self.measure)

    def build_full_circuit(self) -> Circuit:
        """Build the published circuit, with a layer qubit and a channel register after the data."""
        (first, second), layer = self.stack.layers, self.encoding.n_qubits
        indexing = [qubit for qubit in first.qubits if qubit not in self.marker]
        marking = [Operation("x", layer, controls=self.marker, control_state=0)]
        # Moving the channel index out of the data register puts all channels at the same indices.
        marking += [Operation("cswap", (layer, q, layer + 1 + i)) for i, q in enumerate(indexing)]
        marked = Convolution(second.qubits, second.kernel, [layer], channels=[1])
        gates = [*first.build_operations(), *marking, *marked.build_operations(first.n_weights)]
        n_qubits = layer + 1 + max(len(indexing), 1)
        return Circuit(n_qubits, gates, self.measure, amplitudes=self.encoding.amplitudes)
