"""Trials: one estimator, one split and one seed, identified by a key."""

import json
import os
import platform
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from inspect import signature
from typing import Any

import numpy as np

from qloom._utils import constraints
from qloom._utils.checksum import compute_checksum
from qloom.errors import InvalidParameterError
from qloom.models import Classifier, summarize_settings
from qloom.models.io.serialization import Serializable
from qloom.studies.controls import encoder_cache
from qloom.studies.controls.baselines import SklearnClassifier
from qloom.studies.execution.code_checksum import compute_object_checksum, compute_source_checksum
from qloom.studies.execution.splits import Split
from qloom.studies.execution.trial_result import TrialResult
lazy from qloom.models.encoders.pretrained import compute_pretrained_checksum

MAX_TRIALS = 100_000
_LIBRARIES = ("qloom", "numpy", "scipy", "scikit-learn", "numba", "torch")
_SEED = constraints.integer_range(0, 2**32 - 1)

type Model = Classifier | SklearnClassifier


@dataclass(frozen=True, eq=False)
class EstimatorSpec:
    """An unfitted model, and how a study uses it.

    Attributes:
        ablation: The name of the ablation to apply.
        is_seeded: If False, the model's seed is always 0, so seeds with one split share one fit.
        is_optional: If the data is too large for the model, skip the trial instead of failing it.
        requires_real_input: Give it the real and imaginary parts of complex amplitudes.
    """

    model: Model
    ablation: str | None = None
    is_seeded: bool = True
    is_optional: bool = False
    requires_real_input: bool = False

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The class, the ablation and the options that differ from their defaults, as JSON."""
        cls = type(self.model)
        defaults = {name: value.default for name, value in signature(cls).parameters.items()}
        options = {
            name: _serialize_option(value)
            for name, value in self.model.get_params(deep=False).items()
            if name != "random_state" and not _is_default(value, defaults[name])
        }
        kind = vars(cls).get("kind") or f"{cls.__module__}.{cls.__qualname__}"
        return {"model": kind, "options": summarize_settings(options), "change": self.ablation}

    @cached_property
    def digest(self) -> str:
        return _hash_json(self.settings)

    @cached_property
    def unversioned_digest(self) -> str:
        """The digest in release 0.1.0, where the ring-tree's n_qubits=8 was an omitted default."""
        options = dict(self.settings["options"])
        if self.settings["model"] == "ring-tree" and options.get("n_qubits") == 8:
            del options["n_qubits"]
        return _hash_json(self.settings | {"options": options})

    @cached_property
    def code_checksum(self) -> str:
        """A checksum of what a result depends on besides its key: code and pretrained weights."""
        parts = [compute_source_checksum(), compute_object_checksum(type(self.model))]
        options = self.model.get_params(deep=False)
        if options.get("pretrained") or options.get("encoder") == "pretrained":
            parts.append(compute_pretrained_checksum(options.get("pretrained")))
        return _hash_json(parts)[:16]

    def is_current(self, result: TrialResult) -> bool:
        return result.code_checksum == self.code_checksum

    @cached_property
    def encoder_digest(self) -> str | None:
        """The digest of the options that affect the encoder. None if it cannot be shared."""
        if not encoder_cache.trains_encoder_first(self.model):
            return None
        options = self.settings["options"]
        names = options.keys() - encoder_cache.CIRCUIT_OPTIONS
        # Here the default, "auto", is equivalent to "triplet".
        encoder_options = {name: options[name] for name in names} | {"encoder": "triplet"}
        return _hash_json([self.settings["model"], encoder_options])


@dataclass(frozen=True, eq=False)
class Trial:
    """One fit and its evaluation. With the same code, equal keys give equal results.

    Attributes:
        is_detailed: Also store the confusion matrix and the training history.
    """

    spec: EstimatorSpec
    split: Split
    seed: int
    is_detailed: bool = False

    @cached_property
    def key(self) -> str:
        return self._compute_key(self.spec.digest, self.is_detailed)

    @cached_property
    def unversioned_key(self) -> str:
        return self._compute_key(self.spec.unversioned_digest, self.is_detailed)

    @cached_property
    def encoder_key(self) -> str | None:
        digest = self.spec.encoder_digest
        return digest and self._compute_key(digest, "encoder", self.spec.code_checksum)

    @property
    def random_state(self) -> int:
        return self.seed if self.spec.is_seeded else 0

    @property
    def settings(self) -> dict[str, Any]:
        return self.spec.settings | self.split.to_dict() | {"seed": self.random_state}

    def _compute_key(self, *parts: object) -> str:
        return _hash_json([*parts, self.split.to_dict(), self.random_state])


def resolve_seeds(seeds: int | Iterable[int], first: int = 0) -> list[int]:
    """Return `seeds` as a list. An integer gives that many seeds, counting from `first`."""
    _SEED.check("seed", first)
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        constraints.integer_range(1, MAX_TRIALS).check("seeds", seeds)
        return list(range(first, first + int(seeds)))
    seeds = list(seeds)
    if not seeds or not all(map(_SEED.is_satisfied_by, seeds)) or len(set(seeds)) < len(seeds):
        raise InvalidParameterError("seeds", f"distinct, each {_SEED.description}", seeds)
    return list(map(int, seeds))


@cache
def get_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and not isinstance(value, np.ndarray) and value == default


def _serialize_option(value: Any) -> Any:
    if hasattr(value, "get_params") or (callable(value) and not isinstance(value, Serializable)):
        return f"{type(value).__name__} {compute_object_checksum(value)}"
    if isinstance(value, Mapping):
        return sorted([repr(label), weight] for label, weight in value.items())
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _hash_json(content: object) -> str:
    return compute_checksum([json.dumps(content, sort_keys=True)])[:32]
