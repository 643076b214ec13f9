"""The gate table, the immutable circuit, and one builder for each architecture."""

from qloom.circuits.circuit import PADDING, Circuit
from qloom.circuits.drawing import IMAGE_FORMATS as IMAGE_FORMATS
from qloom.circuits.drawing import render_circuit as render_circuit
from qloom.circuits.expressions import Function, Input, Weight
from qloom.circuits.gates import GATES
from qloom.circuits.library.baselines import cong, mera, ttn
from qloom.circuits.library.convolution import Convolution, ConvolutionStack
from qloom.circuits.library.patch_encoding import PatchEncoding
from qloom.circuits.library.pixel_tree import pixel_tree
from qloom.circuits.library.qcnn import FullNetwork, PaperNetwork, circuit_10, qcnn
from qloom.circuits.library.reuploading import reuploading
from qloom.circuits.library.ring_tree import ring_tree
from qloom.circuits.noise import Noise
from qloom.circuits.operation import Operation
from qloom.circuits.serialization import from_dict, to_dict
from qloom.circuits.transforms import prune_light_cone as prune_light_cone
from qloom.circuits.transforms import remove_entanglers, repeat_ansatz

# The names that are imported with `as` are for other qloom packages, and are not public.
__all__ = [
    "GATES",
    "PADDING",
    "Circuit",
    "Convolution",
    "ConvolutionStack",
    "FullNetwork",
    "Function",
    "Input",
    "Noise",
    "Operation",
    "PaperNetwork",
    "PatchEncoding",
    "Weight",
    "circuit_10",
    "cong",
    "from_dict",
    "mera",
    "pixel_tree",
    "qcnn",
    "remove_entanglers",
    "repeat_ansatz",
    "reuploading",
    "ring_tree",
    "to_dict",
    "ttn",
]
