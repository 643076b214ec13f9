"""Pauli observables, as signed sums of the outcomes of rotated circuits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from qloom._utils.typing import Floats
from qloom.circuits import Circuit, Noise, Operation
from qloom.errors import InputError, InvalidParameterError

# A Pauli string, a mapping from Pauli strings to coefficients, or Qiskit's `SparsePauliOp`.
type Observable = str | Mapping[str, float] | Any

_BASIS_ROTATIONS: dict[str, list[Any]] = {"X": [("h", ())], "Y": [("rx", (np.pi / 2,))], "Z": []}
# The signs of more bits are stored as a Kronecker product of two tables.
_MAX_TABLE_BITS = 8
_HERMITIAN_TOLERANCE = 1e-12


class PauliSums(NamedTuple):
    """Observable j is the sum of `coefficients[i, j] * strings[i]`, or `strings[j]` if None."""

    strings: tuple[str, ...]
    coefficients: Floats | None = None


class Basis(NamedTuple):
    """A circuit that measures the Pauli strings whose indices are in `columns`.

    In outcome `i * len(low_signs) + j` they have the values `high_signs[i] * low_signs[j]`.
    """

    circuit: Circuit
    noise: Noise | None
    columns: list[int]
    low_signs: Floats
    high_signs: Floats


def parse_observables(observables: Iterable[Observable]) -> PauliSums:
    """Return the distinct Pauli strings of `observables`, and their coefficients."""
    if isinstance(observables, str | Mapping) or hasattr(observables, "to_list"):
        raise InvalidParameterError("paulis", "a list of observables", observables)
    observables = tuple(observables)
    if all(isinstance(observable, str) for observable in observables):
        return PauliSums(observables)  # type: ignore[arg-type]
    sums = [_list_terms(observable) for observable in observables]
    rows = {s: i for i, s in enumerate(dict.fromkeys(s for terms in sums for s, _ in terms))}
    coefficients = np.zeros((len(rows), len(sums)), complex)
    for column, terms in enumerate(sums):
        for string, coefficient in terms:
            coefficients[rows[string], column] += coefficient
    scales = np.abs(coefficients).max(axis=0, initial=0)
    is_hermitian = abs(coefficients.imag) <= _HERMITIAN_TOLERANCE * scales
    if not (np.isfinite(scales).all() and is_hermitian.all()):
        raise InputError("Each observable in paulis must have finite, real coefficients.")
    return PauliSums(tuple(rows), coefficients.real.copy())


def _list_terms(observable: Any) -> list[tuple[str, complex]]:
    if isinstance(observable, str):
        return [(observable, 1)]
    try:
        terms = observable.items() if isinstance(observable, Mapping) else observable.to_list()
        return [(string, complex(coefficient)) for string, coefficient in terms]
    except AttributeError, TypeError, ValueError, RuntimeError:
        expected = "Pauli strings, or dictionaries or SparsePauliOps with numeric coefficients"
        raise InvalidParameterError("paulis", expected, observable) from None


def group_strings(circuit: Circuit, strings: Sequence[str], max_width: int) -> list[list[int]]:
    """Return groups of qubit-wise commuting strings that act on at most `max_width` qubits."""
    groups: list[tuple[dict[int, str], list[int]]] = []
    for column, string in enumerate(strings):
        letters = _parse_string(string, circuit.measure)
        for basis, columns in groups:
            commutes = all(basis.get(qubit, letter) == letter for qubit, letter in letters.items())
            if commutes and len(basis | letters) <= max_width:
                basis.update(letters)
                columns.append(column)
                break
        else:
            groups.append((letters, [column]))
    return [columns for _, columns in groups]


def _parse_string(string: str, measure: Sequence[int]) -> dict[int, str]:
    if not isinstance(string, str) or len(string) != len(measure) or set(string) - set("IXYZ"):
        expected = f"strings of I, X, Y and Z with {len(measure)} letters, one per measured qubit"
        raise InvalidParameterError("paulis", expected, string)
    # As in Qiskit, the last letter belongs to the first qubit.
    return {q: letter for q, letter in zip(measure, string[::-1], strict=True) if letter != "I"}


def build_basis(
    circuit: Circuit, noise: Noise | None, strings: Sequence[str], columns: list[int]
) -> Basis:
    """Return the measurement of one group from `group_strings`."""
    supports = [_parse_string(strings[column], circuit.measure) for column in columns]
    basis = {q: letter for support in supports for q, letter in support.items()}
    measure = [qubit for qubit in circuit.measure if qubit in basis] or [circuit.measure[0]]
    rotations = [Operation(g, q, angles) for q in basis for g, angles in _BASIS_ROTATIONS[basis[q]]]
    if noise is not None:
        bits = [*map(circuit.measure.index, measure)]
        readout: Any = noise.get_readout_errors(len(circuit.measure))[bits]
        noise = replace(noise, readout=readout)
    elif len(columns) == 1 and len(measure) > _MAX_TABLE_BITS:
        # A long string needs only its parity, which a chain of CX accumulates on one qubit.
        # Under noise the chain would add errors of its own, so every bit is read instead.
        rotations += [Operation("cx", pair) for pair in pairwise(measure)]
        measure = measure[-1:]
    if rotations or tuple(measure) != circuit.measure:
        circuit = circuit.replace(operations=[*circuit.operations, *rotations], measure=measure)

    def tabulate_signs(qubits: list[int]) -> Floats:
        masks = [sum(1 << bit for bit, q in enumerate(qubits) if q in s) for s in supports]
        return np.where(np.bitwise_count(np.arange(1 << len(qubits))[:, None] & masks) % 2, -1.0, 1)

    signs = tabulate_signs(measure[:_MAX_TABLE_BITS]), tabulate_signs(measure[_MAX_TABLE_BITS:])
    return Basis(circuit, noise, columns, *signs)
