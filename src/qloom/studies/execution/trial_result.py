"""The result of a trial, and its stored form."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum, auto
from traceback import format_exception
from typing import Any, Self

import numpy as np

from qloom._utils.typing import Array
from qloom.errors import QloomError


class Status(StrEnum):
    """The state of a trial, or of a row of trials. Only a row can be PENDING or PARTIAL."""

    PENDING = auto()
    PARTIAL = auto()
    COMPLETED = auto()
    SKIPPED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class TrialScores:
    """The measurements of a completed trial. The field names are keys of the stored record.

    Attributes:
        hits: One bit for each test sample, set if it was classified correctly, in Base64.
        classical_parameters: None if the estimator's size is unknown.
        effective_n_test: The test set's effective size, which is below `n_test` if it has groups.
        noisy_accuracy: The accuracy under the model's `noise`, and from its test `shots`.
        hyperparameters: The settings that the fit used, with its defaults resolved.
    """

    accuracy: float
    hits: str
    n_qubits: int
    circuit_parameters: int
    n_train: int
    n_test: int
    classical_parameters: int | None = None
    effective_n_test: float | None = None
    macro_f1: float | None = None
    roc_auc: float | None = None
    precision: dict[str, float | None] | None = None
    recall: dict[str, float | None] | None = None
    noisy_accuracy: float | None = None
    hyperparameters: dict[str, Any] | None = None
    validation_accuracy: float | None = None
    n_validation: int | None = None
    effective_n_validation: float | None = None
    confusion: list[list[int]] | None = None
    history: list[dict[str, Any]] | None = None

    @property
    def correct_mask(self) -> Array:
        """1.0 for each correctly classified test sample and 0.0 otherwise, shape (n_test,)."""
        packed = np.frombuffer(base64.b64decode(self.hits), np.uint8)
        return np.unpackbits(packed, count=self.n_test).astype(np.float64)


@dataclass(frozen=True)
class TrialResult:
    """What a trial produced.

    Attributes:
        scores: Set if the status is COMPLETED.
        reason: Why the status is FAILED or SKIPPED.
        traceback: Set for an unexpected exception.
        warnings: The messages of the warnings that the trial raised.
        code_checksum: The `EstimatorSpec.code_checksum` when it ran. None in release 0.1.0.
    """

    status: Status
    scores: TrialScores | None = None
    reason: QloomError | None = None
    traceback: str | None = None
    seconds: float | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    code_checksum: str | None = None

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        if isinstance(error, QloomError):
            return cls(Status.FAILED, reason=QloomError(*error.parts))
        reason = QloomError(f"{type(error).__name__}: {error}")
        return cls(Status.FAILED, reason=reason, traceback="".join(format_exception(error)))

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        shared = {key: record[key] for key in _SHARED_KEYS if key in record}
        for status, key in _REASON_KEYS.items():
            if key in record:
                return cls(status, reason=QloomError(record[key]), **shared)
        scores = {f.name: record[f.name] for f in fields(TrialScores) if f.name in record}
        return cls(Status.COMPLETED, TrialScores(**scores), **shared)

    def to_dict(self) -> dict[str, Any]:
        record = vars(self.scores) if self.scores else {_REASON_KEYS[self.status]: str(self.reason)}
        record = record | {key: getattr(self, key) for key in _SHARED_KEYS}
        return {key: value for key, value in record.items() if value not in (None, [])}


_SHARED_KEYS = ("traceback", "seconds", "versions", "warnings", "code_checksum")
_REASON_KEYS = {Status.FAILED: "error", Status.SKIPPED: "skipped"}


def pack_mask(mask: Array) -> str:
    """Return a Boolean mask in the form of `TrialScores.hits`."""
    return base64.b64encode(np.packbits(mask).tobytes()).decode()
