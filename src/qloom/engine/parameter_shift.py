"""Parameter-shift rules: exact derivatives from executions of the same circuit at shifted angles.

An outcome probability is a trigonometric polynomial in any one gate angle, so a sum over 2R shifted
executions gives its derivative, where R is the degree (Wierichs, Izaac, Wang and Lin, 2022).
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Array, Floats
from qloom.circuits import GATES, Circuit, Function, Input, Operation, Weight, prune_light_cone
from qloom.circuits.dense_gates import DENSE_GATES
from qloom.circuits.expressions import ANGLE_FUNCTIONS, Angle, evaluate, iter_variables
from qloom.circuits.gates import Rotation
from qloom.errors import InputError, ParameterRef

_SPSA = ParameterRef("gradient", "spsa")


class ShiftRule(NamedTuple):
    """The derivative in `angle` is the sum of coefficient * (the result at angle + shift)."""

    angle: Angle
    shifts: Floats
    coefficients: Floats


@lru_cache(maxsize=8)
def build_shifted_circuit(circuit: Circuit, input_grad: bool) -> tuple[Circuit, list[ShiftRule]]:
    """Return the shift rules, and a circuit in which a new weight is added to each rule's angle.

    A weight that several gates share must be shifted in one gate at a time.
    """
    if input_grad and circuit.amplitudes:
        problem = "No shift rule gives the gradient in amplitude-encoded inputs. Use "
        raise InputError(problem, _SPSA, ", or an encoder that is not trained through the circuit.")
    rules: list[ShiftRule] = []

    def add_shifts(op: Operation) -> Operation:
        if op.gate in DENSE_GATES:
            problem = f"No shift rule applies to the dense {op.gate} gate on qubits {op.qubits}"
            raise InputError(problem, ", whose weights are not rotation angles. Use ", _SPSA, ".")
        params = list(op.params)
        for index, angle in enumerate(op.params):
            if _requires_grad(angle, input_grad):
                params[index] = Weight(circuit.n_weights + len(rules)) + angle
                rules.append(ShiftRule(angle, *_get_shifts(op.gate, index, bool(op.controls))))
        return op.replace(params=params)

    operations = [*map(add_shifts, prune_light_cone(circuit.operations, circuit.measure))]
    return circuit.replace(operations=operations, n_weights=circuit.n_weights + len(rules)), rules


def backpropagate_angle(
    angle: Angle, grad: Array, X: Array, w: Floats, d_inputs: Array | None, d_weights: Floats
) -> None:
    """Add `grad`, each sample's gradient in `angle`, to `d_weights` and `d_inputs` (chain rule)."""
    if isinstance(angle, Weight):
        d_weights[angle.index] += grad.sum()
    elif isinstance(angle, Input) and d_inputs is not None:
        d_inputs[:, angle.index] += grad
    elif isinstance(angle, Function):
        values = [evaluate(argument, X.T, w) for argument in angle.arguments]
        derivatives = ANGLE_FUNCTIONS[angle.name].derivatives
        for argument, derivative in zip(angle.arguments, derivatives, strict=True):
            if _requires_grad(argument, d_inputs is not None):
                backpropagate_angle(argument, grad * derivative(*values), X, w, d_inputs, d_weights)


def _requires_grad(angle: Angle, input_grad: bool) -> bool:
    return any(input_grad or isinstance(variable, Weight) for variable in iter_variables(angle))


@cache
def _get_shifts(gate: str, parameter: int, controlled: bool) -> tuple[Floats, Floats]:
    # Every frequency in the gate table is a multiple of 1/2, so they are doubled to integers.
    frequencies = {0}
    for part in GATES[gate].factors:
        if isinstance(part, Rotation) and part.parameter == parameter:
            rates = {round(2 * part.scale * value) for value in np.linalg.eigvalsh(part.generator)}
            rates |= {0} if controlled else set()
            frequencies = {f + a - b for f in frequencies for a in rates for b in rates}
    step = math.gcd(*frequencies)
    degree, base = max(frequencies) // step, step / 2
    indices = np.arange(2 * degree)
    nodes = (2 * indices + 1) * np.pi / (2 * degree)
    return nodes / base, base * (-1.0) ** indices / (4 * degree * np.sin(nodes / 2) ** 2)
