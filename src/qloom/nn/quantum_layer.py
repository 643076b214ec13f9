"""A circuit as a PyTorch module."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qloom.circuits import Circuit, Noise
from qloom.engine.observables import Observable, parse_observables
from qloom.errors import InputError, InvalidParameterError
from qloom.nn.operators import CircuitFunction, simulate


class QuantumLayer(torch.nn.Module):
    """Maps (..., circuit.n_inputs) to outcome probabilities, or to expectation values.

    The layer computes in the dtype of its weights and on their device. Amplitude inputs may be
    complex. It supports `torch.compile`, `torch.export`, the transforms of `torch.func` and
    higher derivatives. As in other layers, a NaN or an infinity propagates to the result.

    Args:
        circuit: The circuit to simulate.
        paulis: Observables as in `Program.expectations`. The layer then returns their values.
        weights: The initial weights, of shape (circuit.n_weights,). By default they are uniform
            in [-pi, pi], from PyTorch's generator.
        noise: Gate and readout errors to simulate.

    Attributes:
        weight: The trainable weights, of shape (circuit.n_weights,).

    Example:
        >>> from qloom.circuits import ring_tree
        >>> QuantumLayer(ring_tree(8, 4))(torch.zeros(3, 5, 8)).shape
        torch.Size([3, 5, 4])
    """

    def __init__(
        self,
        circuit: Circuit,
        paulis: Sequence[Observable] | None = None,
        *,
        weights: Any = None,
        noise: Noise | None = None,
    ) -> None:
        super().__init__()
        strings, coefficients = (None, None) if paulis is None else parse_observables(paulis)
        self._function = CircuitFunction(circuit, strings, noise)
        self.circuit, self.paulis, self.noise = circuit, paulis, noise
        # A buffer would be rounded by `.float()`, and then stay so after `.double()`.
        self._coefficients = None if coefficients is None else torch.from_numpy(coefficients)
        initial = torch.empty(circuit.n_weights)
        if weights is None:
            initial.uniform_(-math.pi, math.pi)
        elif (values := torch.as_tensor(weights).detach()).shape == initial.shape:
            initial.copy_(values)
        else:
            raise InvalidParameterError("weights.shape", f"{[*initial.shape]}", [*values.shape])
        self.weight = torch.nn.Parameter(initial)

    def forward(self, inputs: Tensor) -> Tensor:
        """Compute the outcome probabilities, or the expectation values of `paulis`.

        Args:
            inputs: Shape (..., circuit.n_inputs).

        Returns:
            Shape (..., circuit.n_outcomes), or (..., len(paulis)).
        """
        n_inputs, weight = self.circuit.n_inputs, self.weight
        if inputs.shape[-1:] != (n_inputs,):
            raise InputError(f"inputs must have shape (..., {n_inputs}); got {[*inputs.shape]}.")
        if inputs.device != weight.device:
            raise InputError(f"inputs are on {inputs.device}, and the layer is on {weight.device}.")
        if weight.dtype not in (torch.float32, torch.float64):
            raise InputError(f"The layer computes in float32 or float64; got {weight.dtype}.")
        complex_dtype = torch.complex64 if weight.dtype == torch.float32 else torch.complex128
        batch = inputs.to(complex_dtype if inputs.is_complex() else weight.dtype)
        if inputs.ndim != 2:
            batch = batch.reshape(math.prod(inputs.shape[:-1]), n_inputs)
        outputs = simulate(batch, weight, self._function)
        if self._coefficients is not None:
            with torch.autocast(weight.device.type, enabled=False):
                outputs = outputs @ self._coefficients.to(weight)
        return outputs if inputs.ndim == 2 else outputs.view(*inputs.shape[:-1], outputs.shape[1])

    def extra_repr(self) -> str:
        return str(self.circuit)
