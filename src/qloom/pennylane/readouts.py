"""The ways in which a program computes a plan's outputs, each with its vector-Jacobian product."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from pennylane.pauli import PauliSentence, PauliWord

from qloom._utils.typing import Array
from qloom.engine import Program
from qloom.pennylane.lowering import Wire
from qloom.pennylane.measurements import Expectation

type Gradients = tuple[Any, Array]

# Bounds the memory of `SparseReadout`: 1 MiB per sample, and 20 bytes per matrix entry.
_MAX_SPARSE_QUBITS, _MAX_SPARSE_ENTRIES = 16, 1 << 24


class Readout(Protocol):
    """Maps inputs (n_samples, n_inputs) and weights to values (n_samples, n_values)."""

    def compute_values(self, X: Array, w: Array) -> Array: ...

    def compute_vjp(self, X: Array, w: Array, cotangent: Array, input_grad: bool) -> Gradients: ...


class StateReadout:
    """The state vector."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def compute_values(self, X: Array, w: Array) -> Array:
        return self._program.compute_statevectors(X, w).astype(complex, copy=False)

    def compute_vjp(self, X: Array, w: Array, cotangent: Array, input_grad: bool) -> Gradients:
        return self._program.compute_statevector_vjp(X, w, cotangent, input_grad=input_grad)


class MeasuredReadout:
    """The outcome probabilities, or the expectation values of `observables`."""

    def __init__(self, program: Program, observables: Any = None) -> None:
        self._program, self._observables = program, observables

    def compute_values(self, X: Array, w: Array) -> Array:
        if self._observables is None:
            return self._program.probabilities(X, w).astype(float, copy=False)
        return self._program.expectations(X, w, self._observables).astype(float, copy=False)

    def compute_vjp(self, X: Array, w: Array, cotangent: Array, input_grad: bool) -> Gradients:
        return self._program.vjp(X, w, cotangent, self._observables, input_grad=input_grad)


class SparseReadout:
    """Expectation values as <psi|H|psi> with a sparse H, from one simulation for all terms."""

    def __init__(self, program: Program, sums: Sequence[Expectation], wires: list[Wire]) -> None:
        sentences = [{PauliWord(dict(word)): c for word, c in each.terms} for each in sums]
        self._matrices = [PauliSentence(terms).to_mat(wires, format="csr") for terms in sentences]
        self._state = StateReadout(program)

    def compute_values(self, X: Array, w: Array) -> Array:
        kets = np.ascontiguousarray(self._state.compute_values(X, w).T)
        return np.array([np.vecdot(kets.T, (H @ kets).T).real for H in self._matrices]).T

    def compute_vjp(self, X: Array, w: Array, cotangent: Array, input_grad: bool) -> Gradients:
        kets = np.ascontiguousarray(self._state.compute_values(X, w).T)
        bras: Any = sum(H @ kets * c for H, c in zip(self._matrices, 2 * cotangent.T, strict=True))
        return self._state.compute_vjp(X, w, bras.T, input_grad)


def select_expectation_readout(
    program: Program, sums: Sequence[Expectation], wires: list[Wire]
) -> Readout:
    """Return the cheaper readout for `sums`.

    Args:
        program: It measures the wires of `sums`.
        sums: The observables.
        wires: The wire of each of the program's qubits, from the highest to the lowest.
    """
    words = [word for each in sums for word, _ in each.terms]
    # The engine simulates once for each measurement basis, and the sparse product costs about two.
    bases: list[dict[Wire, str]] = [{}, {}]
    for word in words:
        fits = (b for b in bases if all(b.get(wire, letter) == letter for wire, letter in word))
        if (basis := next(fits, None)) is None:
            bases.append(basis := {})
        basis.update(word)
    # Each distinct set of flipped wires in a sum is one entry per row of its matrix.
    flips = [{frozenset(w for w, p in word if p != "Z") for word, _ in each.terms} for each in sums]
    is_small = sum(map(len, flips)) << len(wires) <= _MAX_SPARSE_ENTRIES
    is_small &= len(wires) <= _MAX_SPARSE_QUBITS and program.method == "statevector"
    if len(bases) > 2 and is_small:
        return SparseReadout(program, sums, wires)
    measured = [wires[-1 - qubit] for qubit in reversed(program.circuit.measure)]
    observables = [
        {"".join(dict(word).get(wire, "I") for wire in measured): c for word, c in each.terms}
        for each in sums
    ]
    return MeasuredReadout(program, observables)
