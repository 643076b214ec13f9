"""The noise model, and readout error correction."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qloom._utils.constraints import integer_range, real_range
from qloom._utils.typing import Floats
from qloom.errors import InputError, InvalidParameterError


class GateError(NamedTuple):
    """The error of one gate on specific qubits: depolarizing noise, then thermal relaxation.

    Attributes:
        gate: The `gate` of the operations that have this error.
        qubits: Their `all_qubits`, in the same order.
        depolarizing: The parameter of Aer's `depolarizing_error` on all the qubits.
        duration: The time for which each qubit relaxes toward |0>.
        t1: Each qubit's relaxation time, in the unit of `duration`. Empty for no relaxation.
        t2: Each qubit's dephasing time, at most twice its `t1`.
    """

    gate: str
    qubits: tuple[int, ...]
    depolarizing: float = 0.0
    duration: float = 0.0
    t1: tuple[float, ...] = ()
    t2: tuple[float, ...] = ()

    def compute_decays(self) -> list[tuple[float, float]]:
        """Return each qubit's exp(-duration / t1) and exp(-duration / t2), if the qubits relax."""
        times = zip(self.t1, self.t2, strict=True) if self.duration else ()
        return [(math.exp(-self.duration / t1), math.exp(-self.duration / t2)) for t1, t2 in times]

    def compute_relaxation_fidelity(self) -> float:
        """Return the process fidelity of the relaxation alone."""
        decays = self.compute_decays()
        return math.prod((1 + population + 2 * coherence) / 4 for population, coherence in decays)


@dataclass(frozen=True, init=False)
class Noise:
    """Gate error and readout error. docs/noise.md says where each one is applied.

    Args:
        one_qubit: The depolarizing rate of a one-qubit gate: the parameter of Aer's
            `depolarizing_error`.
        two_qubit: The depolarizing rate of a CX. Other gates count as the CX they decompose into.
        readout: The probability of a readout error; or the pair (P(1|0), P(0|1)); or a list with
            one such pair for each measured bit.
        gate_errors: A `GateError` for each gate that has its own error in place of the two rates.

    Example:
        >>> Noise(readout=(0.0, 0.25)).correct_readout([[0.25, 0.75]])
        array([[0., 1.]])
    """

    one_qubit: float
    two_qubit: float
    readout: tuple[tuple[float, float], ...]
    gate_errors: tuple[GateError, ...] = field(default=(), repr=False)

    def __init__(
        self,
        one_qubit: float = 0.0,
        two_qubit: float = 0.0,
        readout: ArrayLike = 0.0,
        gate_errors: Iterable[GateError] = (),
    ) -> None:
        self.__dict__.update(
            one_qubit=_check_rate("one_qubit", one_qubit),
            two_qubit=_check_rate("two_qubit", two_qubit),
            readout=_check_readout(readout),
        )
        # Files and cache keys hold `vars(noise)`, which omits this field if it is empty.
        if errors := tuple(map(_check_gate_error, gate_errors)):
            if len({error[:2] for error in errors}) < len(errors):
                raise InputError("gate_errors lists the same gate on the same qubits twice.")
            self.__dict__["gate_errors"] = errors

    @classmethod
    def parse(cls, text: str) -> Noise:
        """Return the noise whose three rates `text` lists, such as "0.0005,0.01,0.02"."""
        try:
            one_qubit, two_qubit, readout = map(float, text.split(","))
        except ValueError:
            expected = "a backend name, or three error rates (one-qubit, two-qubit, readout)"
            raise InvalidParameterError("noise", f"{expected} such as 0,0.01,0.02", text) from None
        return cls(one_qubit, two_qubit, readout)

    @property
    def has_gate_noise(self) -> bool:
        """Whether any gate has an error."""
        return bool(self.one_qubit or self.two_qubit or self.gate_errors)

    @property
    def has_readout_error(self) -> bool:
        """Whether any bit has a readout error."""
        return any(map(any, self.readout))

    def get_readout_errors(self, n_bits: int) -> Floats:
        """Return P(1|0) and P(0|1) for each of `n_bits` measured bits, of shape (n_bits, 2)."""
        if len(self.readout) not in (1, n_bits):
            raise InputError(
                f"The noise has readout errors for {len(self.readout)} bits, and {n_bits} are "
                "measured. Pass one pair for each measured qubit, or one for all."
            )
        return np.broadcast_to(self.readout, (n_bits, 2))

    def get_confusion_matrices(self, n_bits: int) -> Floats:
        """Return P(measured value | true value) for each bit, of shape (n_bits, 2, 2)."""
        p10, p01 = self.get_readout_errors(n_bits).T
        return np.array([[1 - p10, p01], [p10, 1 - p01]]).transpose(2, 0, 1)

    def apply_readout_error(self, outcomes: ArrayLike) -> Floats:
        """Apply the readout error to outcome distributions.

        Args:
            outcomes: The true distributions, shape (n_samples, 2**n_bits).

        Returns:
            The measured distributions, of the same shape.
        """
        frequencies, n_bits = _normalize_outcomes(outcomes)
        return _transform_bits(frequencies, self.get_confusion_matrices(n_bits))

    def correct_readout(self, outcomes: ArrayLike) -> Floats:
        """Invert the readout error.

        Args:
            outcomes: Counts or frequencies, of shape (n_samples, 2**n_bits).

        Returns:
            The probability distributions nearest to the inverse, which shot noise can make
            negative, in the same shape.
        """
        frequencies, n_bits = _normalize_outcomes(outcomes)
        if np.isclose(self.get_readout_errors(n_bits).sum(axis=1), 1).any():
            raise InputError(
                f"The readout errors {self.readout} cannot be corrected: a confusion matrix is "
                "singular."
            )
        inverses = np.linalg.inv(self.get_confusion_matrices(n_bits))
        return _project_onto_simplex(_transform_bits(frequencies, inverses))


def _check_rate(parameter: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InvalidParameterError(parameter, "an error rate in [0, 1]", value)
    return float(value)


def _check_readout(readout: ArrayLike) -> tuple[tuple[float, float], ...]:
    array = np.array(readout, dtype=object)
    pairs = np.atleast_2d(array.repeat(2) if array.ndim == 0 else array)
    if pairs.shape[1:] != (2,) or not len(pairs):
        expected = "a number, the pair (P(1|0), P(0|1)), or a list of such pairs"
        raise InvalidParameterError("readout", expected, readout)
    return tuple((_check_rate("readout", p10), _check_rate("readout", p01)) for p10, p01 in pairs)


def _check_gate_error(fields: Any) -> GateError:
    try:
        gate, qubits, depolarizing, duration, t1, t2 = fields
        qubits, t1, t2 = tuple(qubits), tuple(map(float, t1)), tuple(map(float, t2))
    except TypeError, ValueError:
        expected = "a list of GateError, whose qubits, t1 and t2 are sequences"
        raise InvalidParameterError("gate_errors", expected, fields) from None
    for qubit in qubits:
        integer_range(0).check("qubits", qubit)
    real_range(0).check("duration", duration)
    is_complete = len(t1) == len(t2) == (len(qubits) if duration or t1 else 0)
    if not is_complete or not all(0 < b <= 2 * a < math.inf for a, b in zip(t1, t2, strict=True)):
        raise InputError(f"Each qubit needs a t1 and a t2 with 0 < t2 <= 2 * t1; got {fields!r}.")
    rate = _check_rate("depolarizing", depolarizing)
    return GateError(str(gate), tuple(map(int, qubits)), rate, float(duration), t1, t2)


def _transform_bits(outcomes: Floats, matrices: Floats) -> Floats:
    """Apply one 2 x 2 matrix to each bit of the outcome index."""
    for bit, matrix in enumerate(matrices):
        outcomes = (matrix @ outcomes.reshape(-1, 2, 1 << bit)).reshape(outcomes.shape)
    return outcomes


def _normalize_outcomes(outcomes: ArrayLike) -> tuple[Floats, int]:
    counts = np.asarray(outcomes, np.float64)
    if counts.ndim != 2 or counts.shape[1] < 2 or counts.shape[1].bit_count() != 1:
        raise InputError(f"outcomes must have shape (n_samples, 2**n_bits); got {counts.shape}.")
    totals = counts.sum(axis=1, keepdims=True)
    if not (np.isfinite(totals) & (totals > 0)).all():
        raise InputError("Each row of outcomes must be finite, with at least one count.")
    return counts / totals, counts.shape[1].bit_length() - 1


def _project_onto_simplex(rows: Floats) -> Floats:
    """Subtract from each row the threshold at which its positive part sums to 1."""
    excess = np.sort(rows)[:, ::-1].cumsum(axis=1) - 1
    threshold = (excess / np.arange(1, rows.shape[1] + 1)).max(axis=1, keepdims=True)
    return np.asarray(np.maximum(rows - threshold, 0))
