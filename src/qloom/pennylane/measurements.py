"""Maps PennyLane measurements to outputs of the engine, and those outputs to results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices.qubit import measure, measure_with_samples
from pennylane.exceptions import DeviceError
from pennylane.measurements import (
    ClassicalShadowMP,
    ExpectationMP,
    ProbabilityMP,
    SampleMeasurement,
    ShadowExpvalMP,
    StateMeasurement,
    VarianceMP,
)

from qloom.pennylane.interfaces import is_traced, to_numpy
from qloom.pennylane.lowering import Wire

# The letter on each wire.
type PauliWord = frozenset[tuple[Wire, str]]

_PAULI_LETTERS = {qml.X: "X", qml.Y: "Y", qml.Z: "Z"}
_SHADOWS = (ClassicalShadowMP, ShadowExpvalMP)


@dataclass(frozen=True, slots=True)
class Expectation:
    """The expectation value of a weighted sum of Pauli words."""

    terms: tuple[tuple[PauliWord, float], ...]

    @property
    def wires(self) -> list[Wire]:
        return [wire for word, _ in self.terms for wire, _ in sorted(word, key=str)]


@dataclass(frozen=True, slots=True)
class Probabilities:
    """The marginal distribution of `wires`. The first is the most significant bit."""

    wires: tuple[Wire, ...]


@dataclass(frozen=True, slots=True)
class State:
    """The state vector of the wires that the gates use, and of `wires`."""

    wires: tuple[Wire, ...]


type Output = Expectation | Probabilities | State


def check_measurements(tape: Any) -> None:
    """Raise DeviceError for a measurement that does not apply with, or without, shots."""
    supported: Any = StateMeasurement
    if tape.shots:
        supported = (SampleMeasurement, *(() if tape.batch_size else _SHADOWS))
    for mp in tape.measurements:
        if not isinstance(mp, supported):
            mode = "with finite shots" if tape.shots else "for analytic simulation"
            raise DeviceError(f"Measurement {mp} not accepted {mode} on qloom.qubit.")


def select_outputs(tape: Any) -> list[Output]:
    """Return what the engine must compute for the measurements of `tape`.

    Pauli observables and probabilities need no state vector, so they work at any width that the
    engine can contract. If another measurement is present, all are derived from the state.
    """
    outputs: list[Output] = []
    for mp in tape.measurements:
        if tape.shots or not (direct_outputs := _select_direct_outputs(mp)):
            check_measurements(tape)
            return [State(tuple({wire: None for mp in tape.measurements for wire in mp.wires}))]
        outputs += direct_outputs
    return outputs


def collect_results(tape: Any, values: Sequence[Any]) -> list[Any]:
    """Return each measurement's result, from the values of its direct outputs."""
    iterator = iter(values)
    return [
        next(iterator) - next(iterator) ** 2 if type(mp) is VarianceMP else next(iterator)
        for mp in tape.measurements
    ]


def measure_state(tape: Any, state: Any, wires: Sequence[Wire], rng: np.random.Generator) -> Any:
    """Return the results of `tape` from its final `state`, of shape ([batch,] 2**len(wires)).

    PennyLane's own functions do this, in the state's framework, so they are differentiable.
    """
    batch_shape = tuple(state.shape[:-1])
    state = qml.math.reshape(state, batch_shape + (2,) * len(wires))
    axes = {wire: axis for axis, wire in enumerate(wires)}
    with qml.QueuingManager.stop_recording():
        measurements = [mp.map_wires(axes) for mp in tape.measurements]
        if not tape.shots:
            return [measure(mp, state, bool(batch_shape)) for mp in measurements]
        if is_traced(state):
            raise DeviceError("A circuit with shots needs diff_method='parameter-shift'.")
        return measure_with_samples(
            measurements, to_numpy(state), tape.shots, bool(batch_shape), rng
        )


def _select_direct_outputs(mp: Any) -> list[Output]:
    kind, observable = type(mp), mp.obs
    if kind is ProbabilityMP and observable is None and mp.mv is None and mp.wires:
        return [Probabilities(mp.wires.labels)]
    if kind not in (ExpectationMP, VarianceMP) or observable is None:
        return []
    terms: Any
    if letter := _PAULI_LETTERS.get(type(observable)):
        terms = ((frozenset([(observable.wires.labels[0], letter)]), 1.0),)
    elif observable.pauli_rep and not any(map(is_traced, observable.data)):
        items = observable.pauli_rep.items()
        terms = tuple([(frozenset(word.items()), complex(value).real) for word, value in items])
    else:
        return []
    if kind is ExpectationMP:
        return [Expectation(terms)]
    square = Expectation(((frozenset(), terms[0][1] ** 2),))
    return [square, Expectation(terms)] if len(terms) == 1 else []
