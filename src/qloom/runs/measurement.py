"""How a run's circuit is measured: exactly, with shots, with noise, or on a backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qloom import engine
from qloom._utils.typing import Floats
from qloom.engine.finite_shots import check_shots
from qloom.errors import InputError, ParameterRef
from qloom.models import Classifier, QuantumClassifier
lazy from qloom import hardware

# Bounds the table of outcome probabilities that is held while readout error is corrected.
_MAX_OUTCOME_CELLS = 1 << 22
_BACKEND, _NOISE = ParameterRef("backend"), ParameterRef("noise")
_CORRECT_READOUT = ParameterRef("correct_readout")


@dataclass(frozen=True)
class Measurement:
    """How to obtain outcomes. The default is the exact probabilities of an ideal device.

    Attributes:
        shots: Shots per sample, drawn from the simulated distribution or taken on `backend`.
        backend: A name for `qloom.hardware.find_device`.
        noise: Noise for the engine to simulate, in any form that `predict_proba` takes.
        correct_readout: Mitigate the readout error of `backend` or `noise`.
        reuse_qubits: Reset and reuse qubits, to fit a narrower `backend`.
        seed: The random seed of simulated shots.
        journal: Where a backend's jobs are recorded. Defaults to the run's `jobs` directory.
        confirm: Replaces the prompt that is shown before a real backend is used.
        max_loading_gates: Load amplitudes approximately, within this many two-qubit gates.
        max_job_seconds: The longest estimated duration of one job on `backend`.
        max_job_samples: The most samples in one job on `backend`.
    """

    shots: int | None = None
    backend: str | None = None
    noise: Any = None
    correct_readout: bool = False
    reuse_qubits: bool = False
    seed: int = 0
    journal: Path | None = None
    confirm: Callable[[Any], bool] | None = None
    max_loading_gates: int | None = None
    max_job_seconds: float | None = None
    max_job_samples: int | None = None

    def __post_init__(self) -> None:
        if self.shots is not None:
            check_shots(self.shots)
        if self.backend is not None:
            if self.noise is not None:
                raise InputError(
                    "A backend has its own noise. Set only one of ", [_BACKEND, _NOISE], "."
                )
            return
        for name in ("reuse_qubits", "journal", "max_job_seconds", "max_job_samples"):
            if getattr(self, name):
                raise InputError(ParameterRef(name), " requires ", _BACKEND, ".")
        if self.correct_readout and self.noise is None:
            raise InputError(_CORRECT_READOUT, " requires ", _BACKEND, " or ", _NOISE, ".")

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that differ from exact probabilities, as JSON values."""
        settings = {
            "shots": self.shots or (self.backend and hardware.DEFAULT_SHOTS),
            "backend": self.backend,
            "noise": None if self.noise is None else str(self.noise),
            "correct_readout": self.correct_readout or None,
            "max_loading_gates": self.max_loading_gates,
        }
        return {name: value for name, value in settings.items() if value is not None}

    def predict_proba(self, model: Classifier, X: Any, default_journal: Path) -> Floats:
        """Return the class probabilities from this measurement, shape (n_samples, n_classes)."""
        if self.backend is not None:
            journal = self.journal or default_journal
            return self._sample_backend(require_variational(model, _BACKEND), X, journal)
        if self.correct_readout:
            return self._correct_readout(require_variational(model, _CORRECT_READOUT), X)
        return model.predict_proba(
            X,
            shots=self.shots,
            noise=self.noise,
            seed=self.seed,
            max_loading_gates=self.max_loading_gates,
        )

    def _correct_readout(self, model: QuantumClassifier, X: Any) -> Floats:
        loading = {"max_loading_gates": self.max_loading_gates}
        noise, rng = model.noise_for(self.noise, **loading), np.random.default_rng(self.seed)
        assert noise is not None
        chunk_size, chunks = max(_MAX_OUTCOME_CELLS // model.circuit_.n_outcomes, 1), []
        for start in range(0, len(X), chunk_size):
            chunk = X[start : start + chunk_size]
            outcomes = model.outcome_probabilities(chunk, noise=noise, **loading)
            if self.shots is not None:
                outcomes = engine.sample(outcomes, self.shots, rng)
            outcomes = noise.correct_readout(outcomes)
            # A model that was trained with readout error expects that error in its outcomes.
            if model.noise_ is not None:
                outcomes = model.noise_.apply_readout_error(outcomes)
            chunks.append(model.class_probabilities(outcomes))
        return np.vstack(chunks)

    def _sample_backend(self, model: QuantumClassifier, X: Any, journal: Path) -> Floats:
        limits: dict[str, Any] = {"seconds": self.max_job_seconds, "samples": self.max_job_samples}
        options: dict[str, Any] = {"confirm": self.confirm} if self.confirm else {}
        return hardware.predict_proba(
            model,
            X,
            self.backend,
            shots=self.shots or hardware.DEFAULT_SHOTS,
            seed=self.seed,
            reuse_qubits=self.reuse_qubits,
            correct_readout=self.correct_readout,
            journal=journal,
            max_loading_gates=self.max_loading_gates,
            limits=hardware.JobLimits(**{k: v for k, v in limits.items() if v is not None}),
            **options,
        )


EXACT = Measurement()


def require_variational(model: Classifier, feature: str | ParameterRef) -> QuantumClassifier:
    """Return `model`. Raise InputError if no single circuit's outcomes give its predictions."""
    if not isinstance(model, QuantumClassifier):
        raise InputError(
            feature,
            f" does not apply to the {model.kind} model: it compares each sample with its support "
            "vectors, so no single circuit gives its predictions.",
        )
    return model


def describe_condition(settings: Mapping[str, Any]) -> str:
    """Return the keys of `Measurement.get_settings` in `settings` as a phrase."""
    phrases = {
        "backend": "backend {}",
        "noise": "noise {}",
        "shots": "{:,} shots",
        "correct_readout": "readout correction",
        "max_loading_gates": "loading within {:,} two-qubit gates",
    }
    return ", ".join(text.format(settings[key]) for key, text in phrases.items() if key in settings)
