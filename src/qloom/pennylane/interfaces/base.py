"""What the frameworks need of a plan."""

from collections.abc import Sequence
from typing import Any, Protocol

from qloom._utils.typing import Array

HIGHER_ORDER_MESSAGE = (
    "Adjoint differentiation on qloom.qubit gives first derivatives only. For higher orders, set "
    "max_diff on the QNode, which then uses the parameter-shift rule."
)


class Evaluation(Protocol):
    """A function at one point. See `BoundPlan`."""

    def compute_outputs(self) -> list[Array]: ...

    def compute_vjp(
        self, cotangents: Sequence[Array], requires_grad: Sequence[bool]
    ) -> list[Any]: ...


class Differentiable(Protocol):
    """A function from arrays to arrays that broadcasts over leading axes. See `Plan`."""

    shapes: list[tuple[int, ...]]
    output_shapes: list[tuple[int, ...]]
    is_state: bool

    def __hash__(self) -> int: ...

    def bind_params(self, params: Sequence[Array]) -> Evaluation: ...
