"""Builds the matrices of blocks as differentiable tensors."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qloom.circuits import Weight
from qloom.circuits.dense_gates import apply_cayley_transform, get_skew_layout
from qloom.circuits.expressions import Angle, evaluate
from qloom.engine.backends.torch.states import Axes, DeviceConstantCache, apply_block
from qloom.engine.planning.blocks import Block, CayleyGate


class MatrixBuilder:
    """Blocks of one pattern are built together, so a wide circuit launches few kernels.

    A matrix has shape (n_samples or 1, size, size). A monomial block has a column of phases.
    """

    def __init__(self, blocks: Sequence[Block], constants: DeviceConstantCache) -> None:
        self._constants = constants
        self._patterns: defaultdict[Hashable, list[Block]] = defaultdict(list)
        for block in blocks:
            if not block.only_permutes:
                self._patterns[_get_pattern(block)].append(block)

    def build(self, inputs: Tensor, weights: Tensor) -> dict[Block, Tensor]:
        matrices: dict[Block, Tensor] = {}
        for group in self._patterns.values():
            matrices.update(zip(group, self._build_group(group, inputs, weights), strict=True))
        return matrices

    def _build_group(self, group: Sequence[Block], inputs: Tensor, weights: Tensor) -> Tensor:
        """Return the matrices of blocks that have one pattern, stacked along a new first axis."""
        first, constants = group[0], self._constants
        if first.gate is not None:
            return self._build_factors(group, inputs, weights)
        width, size = len(first.qubits), 1 << len(first.qubits)
        n_samples = len(inputs) if first.per_sample else 1
        initial = np.ones((size, 1)) if first.monomial else np.eye(size)
        start = constants.get((first.monomial, size), lambda: initial)
        # The columns are one more axis of the state that the parts act on.
        state = start.reshape(1, *[2] * width, -1).expand(
            len(group) * n_samples, *[-1] * (width + 1)
        )
        axes: Axes = [None, *first.qubits[::-1], None]
        for parts in zip(*(block.inner_parts for block in group), strict=True):
            matrix = None
            if not parts[0].only_permutes:
                matrix = self._build_factors(parts, inputs, weights)
                matrix = matrix.expand(len(group), n_samples, -1, -1).flatten(0, 1)
            state, axes = apply_block(state, axes, parts[0], matrix, constants)
        order = [0, *map(axes.index, first.qubits[::-1])]
        order += [axis for axis in range(width + 2) if axis not in order]
        return state.permute(order).reshape(len(group), n_samples, size, -1)

    def _build_factors(self, factors: Sequence[Block], inputs: Tensor, weights: Tensor) -> Tensor:
        gate, constants = factors[0].gate, self._constants
        assert gate is not None
        if isinstance(gate, CayleyGate):
            sources, signs = get_skew_layout(gate.name, gate.n_qubits)

            def get_weight_indices() -> Any:
                dense = [factor.gate for factor in factors if isinstance(factor.gate, CayleyGate)]
                return np.array([gate.weight_indices for gate in dense])[:, sources]

            parts = weights[constants.get(tuple(factors), get_weight_indices)]
            parts = parts * constants.get((gate.name, gate.n_qubits), lambda: signs)
            identity = constants.get((False, len(signs[0])), lambda: np.eye(len(signs[0])))
            matrices: Tensor = apply_cayley_transform(parts, identity, _invert)
            return matrices[:, None]

        def get_terms() -> Any:
            values = gate.terms if gate.permutation is None else gate.terms.sum(2, keepdims=True)
            return values.real if gate.real else values

        parts = constants.get(gate, get_terms)
        if len(parts) == 1:
            return parts.expand(len(factors), 1, -1, -1)
        angles = gate.scale * self._evaluate_angles(factors, inputs, weights)[..., None, None]
        return parts[0] + parts[1] * angles.cos() + parts[2] * angles.sin()

    def _evaluate_angles(self, factors: Sequence[Block], inputs: Tensor, weights: Tensor) -> Tensor:
        angles: list[Angle] = [factor.angle for factor in factors if factor.angle is not None]
        indices = [angle.index for angle in angles if isinstance(angle, Weight)]
        if len(indices) == len(angles):
            return weights[self._constants.get(tuple(factors), lambda: np.array(indices))][:, None]
        values = [evaluate_angle(angle, inputs, weights, self._constants) for angle in angles]
        return torch.stack(values).reshape(len(angles), -1)


def evaluate_angle(
    angle: Angle, inputs: Tensor, weights: Tensor, constants: DeviceConstantCache
) -> Tensor:
    def get_function(name: str) -> Any:
        return lambda *values: getattr(torch, name)(*map(as_tensor, values))

    def as_tensor(value: Any) -> Tensor:
        return value if isinstance(value, Tensor) else constants.get(value, lambda: np.array(value))

    return as_tensor(evaluate(angle, inputs.T, weights, get_function))


def _invert(matrices: Tensor) -> Any:
    # `inv` would synchronize with the host to check for errors.
    return torch.linalg.inv_ex(matrices).inverse


def _get_pattern(block: Block) -> Hashable:
    def describe(part: Block) -> Hashable:
        gate = part.gate
        kind = (gate.name, gate.n_qubits) if isinstance(gate, CayleyGate) else gate
        if part is block:
            return kind, part.per_sample
        positions = (tuple(map(block.qubits.index, q)) for q in (part.qubits, part.controls))
        return kind, part.per_sample, *positions, part.control_state

    return block.monomial, *map(describe, block.inner_parts or (block,))
