"""Emits many affine angles at once, as one sparse linear layer of the inputs."""

from collections.abc import Sequence

import numpy as np

from qloom.engine.codegen.emitter import Buffer, Emitter, Grad, View
from qloom.engine.codegen.opcodes import Opcode
from qloom.engine.planning.blocks import ABSENT, AffineTerm

# The terms of an angle, and a factor to multiply their sum by.
type ScaledAngle = tuple[Sequence[AffineTerm], float]


def emit_affine_angles(
    emitter: Emitter, angles: Sequence[ScaledAngle], parameters: Buffer, inputs: View | None
) -> Buffer:
    """Emit a vector for each angle. `inputs` has a vector per column, or is None if unused."""
    table: list[int] = []
    entries = []
    for terms, scale in angles:
        columns = dict.fromkeys([ABSENT, *(term.column for term in terms)])
        slots = {column: slot for slot, column in enumerate(columns, start=len(table))}
        table += [len(columns) - 1, *(column * emitter.lanes for column in [*columns][1:])]
        entries += [(slots[column], weight, scale * value) for value, weight, column in terms]
    matrix = np.array(entries)
    pairs, values, is_weighted = matrix[:, :2], matrix[:, 2], matrix[:, 1] != ABSENT

    # The layer's coefficients are a sparse linear function of the weights, plus constants.
    coefficients = Buffer(len(table), False, parameters.requires_grad and bool(is_weighted.any()))
    emitter.emit(False, Opcode.FILL_ZERO, coefficients, coefficients.size)
    for source, mask in ((emitter.add_constant(1.0), ~is_weighted), (parameters, is_weighted)):
        constants, count = emitter.add_constant(values[mask]), int(mask.sum())
        operands = (source, constants, emitter.add_table(pairs[mask].clip(0)), count)
        emitter.emit(False, Opcode.MULTIPLY_SPARSE, coefficients, *operands)
    transposed = (constants, emitter.add_table(pairs[is_weighted, ::-1]), count)
    grads = (Grad(parameters), Grad(coefficients))
    emitter.differentiate(coefficients, Opcode.MULTIPLY_SPARSE, *grads, *transposed)
    # The gradient accumulates in vectors, whose lanes are summed once per call.
    lane_grads = Grad(emitter.allocate(len(table), per_sample=False))
    emitter.differentiate(coefficients, Opcode.BROADCAST_GRAD, lane_grads, grads[1], len(table))

    needs_input_grad = inputs is not None and inputs.buffer.requires_grad
    requires_grad = coefficients.requires_grad or needs_input_grad
    out = emitter.allocate(len(angles), inputs is not None, requires_grad)
    x, shape = inputs or View(parameters), (emitter.add_table(table), len(angles))
    emitter.emit(out.per_sample, Opcode.EVALUATE_AFFINE, out, x, coefficients, *shape)
    if coefficients.requires_grad:
        emitter.differentiate(out, Opcode.AFFINE_COEFFICIENT_GRAD, Grad(out), x, lane_grads, *shape)
    if needs_input_grad:
        opcode = Opcode.AFFINE_INPUT_GRAD
        emitter.differentiate(out, opcode, Grad(out), Grad(x), coefficients, *shape)
    return out
