"""The interface of a fitted classifier that this package uses. `models` is a higher layer."""

from typing import Any, Protocol

from qloom._utils.typing import Array
from qloom.circuits import Circuit


class Model(Protocol):
    circuit_: Circuit
    weights_: Array

    @property
    def input_shape_(self) -> tuple[int, ...]: ...

    def encode(self, X: Any) -> Array: ...

    def class_probabilities(self, outcomes: Array) -> Array: ...

    def get_label_map(self) -> dict[str, Any]: ...
