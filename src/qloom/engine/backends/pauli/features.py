"""The per-sample values that the kernels read: terms of angles, and the initial state."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from qloom._utils.typing import Array, Floats, Indices
from qloom.circuits import Circuit, Function, Input, Weight
from qloom.circuits.expressions import Angle, Expression, evaluate
from qloom.engine.parameter_shift import backpropagate_angle
from qloom.engine.planning.blocks import Channel

NO_WEIGHT = -1


class Term(NamedTuple):
    """constant * weights[weight] * feature, where the last two are optional."""

    constant: float
    weight: int = NO_WEIGHT
    feature: Expression | None = None


def expand_terms(angle: Angle) -> list[Term]:
    """Return `angle` as a sum of terms. A subexpression that is not bilinear becomes a feature."""
    if not isinstance(angle, Expression):
        return [Term(angle)] if angle else []
    if isinstance(angle, Weight):
        return [Term(1.0, angle.index)]
    if isinstance(angle, Function) and angle.name in ("add", "multiply"):
        left, right = map(expand_terms, angle.arguments)
        if angle.name == "add":
            return left + right
        pairs = list(product(left, right)) if min(len(left), len(right)) <= 1 else None
        if pairs is not None and not any(
            min(a.weight, b.weight) != NO_WEIGHT or (a.feature and b.feature) for a, b in pairs
        ):
            return [
                Term(a.constant * b.constant, max(a.weight, b.weight), a.feature or b.feature)
                for a, b in pairs
            ]
    return [Term(1.0, feature=angle)]


class FeatureMap:
    """Computes features of shape (n_features, n_samples), and backpropagates their gradient.

    The features are the constant 1, the inputs that angles read, other expressions, and then the
    Pauli components of an amplitude-encoded state.

    Attributes:
        indices: The row of each expression.
        components: The index in the state of each nonzero initial component.
        component_features: The row that holds each one's value.
    """

    def __init__(
        self,
        circuit: Circuit,
        terms: Sequence[Term],
        qubits: Sequence[int],
        loading_noise: Channel | None,
    ) -> None:
        expressions = dict.fromkeys(term.feature for term in terms if term.feature)
        self._columns = [e.index for e in expressions if isinstance(e, Input)]
        self._functions = [e for e in expressions if not isinstance(e, Input)]
        ordered = [None, *map(Input, self._columns), *self._functions]
        self.indices = {expression: index for index, expression in enumerate(ordered)}
        self._amplitudes = np.array(circuit.amplitudes, np.intp)

        # The string X^x Z^z has expectation sum_a psi[a ^ x] psi[a] (-1)^(z.a), up to a phase.
        n_loaded = circuit.n_amplitude_qubits
        loaded = [qubit for qubit in qubits if qubit < n_loaded]
        masks = list_offsets([1 << qubit for qubit in loaded], 2)
        basis = np.arange(1 << n_loaded)
        self._flipped = masks[:, None] ^ basis
        self._walsh = 1.0 - 2 * (np.bitwise_count(basis[:, None] & masks) % 2)
        self._scales = np.array([1.0, 0, -1, 0])[np.bitwise_count(masks[:, None] & masks) % 4]
        if loading_noise:
            support = sum(1 << qubit for qubit in loading_noise.qubits)
            self._scales[(masks[:, None] | masks) & support != 0] *= loading_noise.joint_fidelity
        bit_offsets = list_offsets([4**position for position in range(len(loaded))], 2)
        strings = (bit_offsets[:, None] ^ 3 * bit_offsets).ravel()
        others = list_offsets([3 * 4**position for position in range(len(loaded), len(qubits))], 2)
        self.components = (others[:, None] + strings).ravel()
        rows = len(ordered) + np.arange(len(strings)) if n_loaded else np.zeros(1, np.intp)
        self.component_features = np.tile(rows, len(others))
        self.n_features = len(ordered) + len(strings) * bool(n_loaded)

    def compute(self, inputs: Array, weights: Floats, out: Array) -> None:
        """Write the features of `inputs` to `out`."""
        start = 1 + len(self._columns)
        out[0], out[1:start] = 1, inputs.T[self._columns]
        columns = inputs.T.astype(float) if self._functions else None
        for row, function in enumerate(self._functions, start):
            out[row] = evaluate(function, columns, weights)
        if self._amplitudes.size:
            states, _ = self._normalize(inputs)
            components = (states[:, self._flipped] * states[:, None]) @ self._walsh * self._scales
            out[len(self.indices) :] = components.reshape(len(inputs), -1).T

    def backpropagate(
        self, inputs: Array, weights: Floats, grad: Array, d_inputs: Array | None, d_weights: Floats
    ) -> None:
        """Add the gradients that follow from `grad` to `d_inputs` and `d_weights`."""
        start = 1 + len(self._columns)
        samples = inputs.astype(float) if self._functions else inputs
        for row, function in enumerate(self._functions, start):
            backpropagate_angle(function, grad[row], samples, weights, d_inputs, d_weights)
        if d_inputs is None:
            return
        d_inputs[:, self._columns] += grad[1:start].T
        if self._amplitudes.size:
            states, inverse_norms = self._normalize(inputs)
            d_components = grad[len(self.indices) :].T.reshape(-1, *self._scales.shape)
            d_products = d_components * self._scales @ self._walsh.T
            d_states = 2 * (d_products * states[:, self._flipped]).sum(axis=1)
            d_states = (d_states - states * np.vecdot(states, d_states)[:, None]) * inverse_norms
            used = self._amplitudes >= 0
            np.add.at(d_inputs.T, self._amplitudes[used], d_states.T[used])

    def _normalize(self, inputs: Array) -> tuple[Floats, Floats]:
        """Return the unit states and 1 / norm. A zero row gives basis state 0, and 0."""
        amplitudes = np.pad(inputs.astype(float), ((0, 0), (0, 1)))[:, self._amplitudes]
        norms = np.hypot.reduce(amplitudes, axis=1, keepdims=True)
        amplitudes[:, :1] += norms == 0
        return amplitudes / np.where(norms, norms, 1), 1 / np.where(norms, norms, np.inf)


def list_offsets(strides: Sequence[int], radix: int = 4) -> Indices:
    """Return sum(digit * stride) for every choice of digits, the first varying fastest."""
    offsets = np.zeros(1, np.intp)
    for stride in strides:
        offsets = np.add.outer(stride * np.arange(radix), offsets).ravel()
    return offsets
