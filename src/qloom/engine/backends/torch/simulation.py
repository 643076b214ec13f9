"""A plan as a differentiable function of tensors."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from qloom.engine.backends.torch.matrices import MatrixBuilder
from qloom.engine.backends.torch.states import (
    Axes,
    DeviceConstantCache,
    apply_block,
    load_amplitudes,
)
from qloom.engine.planning.blocks import Block
from qloom.engine.planning.contraction import ContractionPlan, ContractionStep, InputTensor
from qloom.engine.planning.planner import Plan
from qloom.engine.planning.statevector import StatevectorPlan

type Matrices = dict[Block, Tensor]


class Simulation:
    """Maps inputs (n_samples, n_inputs) and weights to the outputs of a plan, on one device."""

    def __init__(self, plan: Plan, dtype: torch.dtype, device: torch.device) -> None:
        self._spec, self._circuit, self._steps = plan.spec, plan.spec.circuit, plan.steps
        self.constants, self._confusion = DeviceConstantCache(dtype, device), plan.confusion
        # Autograd keeps a copy of the state for each block.
        n_copies = len(plan.steps.blocks) // 2 + 2 if isinstance(plan.steps, StatevectorPlan) else 2
        self.scalars_per_sample = n_copies * plan.scalars_per_sample

    def __call__(self, inputs: Tensor, weights: Tensor) -> Tensor:
        if not len(inputs):
            # The empty sums connect both arguments to the result in the autograd graph.
            return inputs.new_empty(0, self._spec.n_outputs) + inputs.sum() + weights[:0].sum()
        outcomes = self._compute_outputs(inputs, weights)
        n_samples = len(outcomes)
        if (confusion := self._confusion) is not None:
            for bit, matrix in enumerate(self.constants.get("confusion", lambda: confusion)):
                outcomes = matrix @ outcomes.reshape(-1, 2, 1 << bit)
        return outcomes.reshape(n_samples, -1).expand(len(inputs), -1)

    @cached_property
    def _matrices(self) -> MatrixBuilder:
        return MatrixBuilder(self._steps.blocks, self.constants)

    def _compute_outputs(self, inputs: Tensor, weights: Tensor) -> Tensor:
        matrices = self._matrices.build(inputs, weights)
        if isinstance(self._steps, StatevectorPlan):
            return self._evolve(self._steps, inputs, matrices)
        return self._contract(self._steps, inputs, matrices)

    def _load_amplitudes(self, inputs: Tensor) -> Tensor:
        """Return the real values of the state of `initial_wires`, one row per sample."""
        if not self._circuit.amplitudes:
            return inputs.new_ones(len(inputs), 1)
        columns = self.constants.get("amplitudes", lambda: np.array(self._spec.amplitude_columns))
        return load_amplitudes(inputs, columns)

    def _prepare_state(self, inputs: Tensor) -> Tensor:
        """Return the state of the amplitude-encoded qubits, with the highest qubit's axis first."""
        state = self._load_amplitudes(inputs)
        if self._spec.complex_input:
            state = torch.complex(*state.chunk(2, dim=1))
        return state.reshape(len(inputs), *[2] * self._circuit.n_amplitude_qubits)

    def _evolve(self, plan: StatevectorPlan, inputs: Tensor, matrices: Matrices) -> Tensor:
        state, measure = self._prepare_state(inputs), self._circuit.measure
        axes: Axes = [None, *reversed(range(self._circuit.n_amplitude_qubits))]
        for block in (*plan.blocks, None):
            for qubit in measure if block is None else block.all_qubits:
                if qubit not in axes:
                    state, axes = torch.stack([state, torch.zeros_like(state)], -1), [*axes, qubit]
            if block is not None:
                state, axes = apply_block(state, axes, block, matrices.get(block), self.constants)
        state = state.movedim([axes.index(q) for q in measure[::-1]], [*range(1, len(measure) + 1)])
        state = state.reshape(len(state), self._circuit.n_outcomes, -1)
        if self._spec.returns_state:
            return torch.view_as_real(state.to(inputs.dtype.to_complex())).flatten(1)
        return (state * state.conj()).real.sum(dim=2)

    def _contract(self, plan: ContractionPlan, inputs: Tensor, matrices: Matrices) -> Tensor:
        # Axis 0 is the batch. The indices follow from last to first, so index 0 is bit 0.
        tensors = [self._build_leaf(leaf, inputs, matrices) for leaf in plan.leaves]
        for step in plan.steps:
            tensors.append(_contract_pair(step, *(tensors[operand.tensor] for operand in step[:2])))
        return tensors[-1].real

    def _build_leaf(self, leaf: InputTensor, inputs: Tensor, matrices: Matrices) -> Tensor:
        if (constant := leaf.constant) is not None:
            entries = self.constants.get(constant.tobytes(), lambda: constant)
            return entries.reshape(1, *[2] * (constant.size.bit_length() - 1))
        if leaf.block is None:
            return self._prepare_state(inputs)
        width, by_column = len(leaf.block.qubits), matrices[leaf.block].mT
        selection = [slice(None) if bit in leaf.connected_inputs else 0 for bit in range(width)]
        return by_column.reshape(-1, *[2] * (2 * width))[(slice(None), *selection[::-1])]


def _contract_pair(step: ContractionStep, left: Tensor, right: Tensor) -> Tensor:
    names = list(dict.fromkeys(step.left.indices + step.right.indices))
    dtype = torch.promote_types(left.dtype, right.dtype)

    def get_axes(indices: tuple[int, ...]) -> list[object]:
        return [..., *map(names.index, indices[::-1])]

    arguments: list[object] = []
    for operand, tensor in ((step.left, left.to(dtype)), (step.right, right.to(dtype))):
        arguments += [tensor.conj() if operand.conjugate else tensor, get_axes(operand.indices)]
    return torch.einsum(*arguments, get_axes(step.indices))
