"""The interface between a `Program` and the code that simulates its circuit."""

from typing import NamedTuple, Protocol

from qloom._utils.typing import Array, Floats
from qloom.engine.loss import Loss


class Cost(NamedTuple):
    """The resources that a program needs.

    Attributes:
        flops: Floating-point operations for the probabilities of one sample.
        gradient_flops: The same for the probabilities and the gradient together.
        bytes: The working memory of one thread.
    """

    flops: int
    gradient_flops: int
    bytes: int


class Backend(Protocol):
    """Simulates one circuit on batches of validated NumPy arrays. Must be thread-safe.

    `X` has shape (n_samples, n_inputs), any real dtype and any strides. `w` is
    float64. `threads` is an upper bound on the CPU threads. A constructor raises
    `TooCostlyError` if the circuit exceeds the memory limit.

    Attributes:
        method: The name of the simulation method.
        cost: The arithmetic and memory that the method needs.
    """

    method: str
    cost: Cost

    def compute_outputs(self, X: Array, w: Floats, threads: int, /) -> Array:
        """Return the outputs of the `SimulationSpec`, of shape (n_samples, n_outputs)."""

    def compute_gradients(
        self, X: Array, w: Floats, objective: Loss | Array, input_grad: bool, threads: int, /
    ) -> tuple[float, Floats, Array | None]:
        """Return the loss, the weight gradient and, if `input_grad` is set, the input gradient.

        `objective` is a `Loss`, or a cotangent in the shape of the outputs, whose loss is 0.
        """
