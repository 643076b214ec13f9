"""The estimator base classes: option validation, seeding, the fit lifecycle and batching."""

import math
import os
import reprlib
import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, fields, replace
from itertools import batched
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from qloom import engine
from qloom._utils.blas import limit_blas_threads
from qloom._utils.checksum import compute_checksum
from qloom._utils.constraints import (
    BOOLEAN,
    NONE,
    Constraint,
    instance_of,
    integer_range,
    real_range,
)
from qloom._utils.messages import format_list
from qloom._utils.resources import get_thread_count
from qloom._utils.typing import Array
from qloom.data import Schema
from qloom.errors import InputError, ParameterRef
from qloom.models.docstrings import inherit_docstring_entries
from qloom.models.io.checkpoint import Checkpoint, TrainingState
from qloom.models.io.model_file import (
    KINDS,
    RUNTIME_OPTIONS,
    RandomSource,
    get_stored_keys,
    get_stored_options,
    write_model,
)
from qloom.models.preprocessing.dataframe import DataFrameInput
from qloom.models.preprocessing.inputs import ImageInput, InputTransform
from qloom.models.preprocessing.layers import ConvolutionLayer
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import (
    Transform,
    apply_transforms,
    cast_precision,
    concatenate_chunks,
    flatten_samples,
    iter_chunks,
    iter_transformed,
)
from qloom.models.training.config import TrainingConfig
from qloom.models.training.objectives import Encoder, EpochRecord
from qloom.models.training.trainer import Callback, Trainer, copy_arrays, get_shapes

_CHUNKS_PER_CALL = 2
_SHORT_REPR = reprlib.Repr(maxother=160)
_GENERATOR = instance_of("a NumPy generator", np.random.RandomState, np.random.Generator)


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    """The base of every estimator.

    A subclass is a dataclass. Each option is one field, annotated with its constraint, and each
    field with `init=False` is a fitted attribute that the model file stores. The class keyword
    `kind` names the class in that file, and defaults to its module and name.

    Args:
        device: "cpu", "cuda" or "cuda:N".
        threads: The maximum number of CPU threads. None uses OMP_NUM_THREADS, or else all cores.
        random_state: A seed, or a NumPy generator to draw one from. None draws a new seed.
        allow_shift: Predict even if most of X is far outside the training range, which
            otherwise raises InputError because it usually means another unit or scale.

    Attributes:
        classes_: The sorted labels, of shape (n_classes,).
        history_: One record of metrics for each epoch.
        seed_: The seed that the fit used.
        reader_: The transform that validates raw input and converts it to numbers.
        steps_: The fitted transforms after `reader_`, which `encode` applies.
        decoder_: The transforms from the output of `encode` back to a sample, if any.
        settings_: The values that the fit resolved for its options; see `get_settings`.
        schema_: The schema with which `qloom.data.read` reads further tables, or None.
        input_shape_: The shape of one raw sample.
        n_features_in_: The first dimension of `input_shape_`.
        feature_names_in_: The column names, if X was a DataFrame.
        ignored_columns_: The columns of a DataFrame that were not used as features.
        n_classical_parameters_: The number of values fitted outside the circuit that can change
            a prediction.
    """

    kind: ClassVar[str]

    device: str = "cpu"
    threads: Annotated[int | None, integer_range(1) | NONE] = None
    random_state: Annotated[int | RandomSource | None, integer_range(0) | _GENERATOR | NONE] = None
    allow_shift: Annotated[bool, BOOLEAN] = False

    classes_: Array = field(init=False)
    history_: list[EpochRecord] = field(init=False)
    seed_: int = field(init=False)
    reader_: InputTransform = field(init=False)
    steps_: Sequence[Transform] = field(init=False)
    decoder_: Sequence[Transform] = field(init=False)
    settings_: dict[str, Any] | None = field(init=False)

    def __init_subclass__(cls, kind: str | None = None, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        inherit_docstring_entries(cls)
        cls.kind = kind or f"{cls.__module__}.{cls.__qualname__}"
        KINDS[cls.kind] = cls

    @abstractmethod
    def _fit(self, training_data: TrainingData, trainer: Trainer) -> dict[str, Any]:
        """Return the fitted attributes that `_run_fit` does not set, without their underscore."""

    @classmethod
    def get_constraints(cls) -> dict[str, Constraint]:
        """Return the constraint of each option that has one."""
        metadata = {option.name: getattr(option.type, "__metadata__", ()) for option in fields(cls)}
        return {name: values[0] for name, values in metadata.items() if values}

    def check_options(self) -> None:
        """Raise InputError if an option violates its constraint, or conflicts with another."""
        constraints = self.get_constraints()
        for name, value in self.get_params(deep=False).items():
            if name in constraints:
                constraints[name].check(name, value)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        callback: Callback | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
    ) -> Self:
        """Fit the model. If fitting raises an exception, the model is unchanged.

        Args:
            X: An array (n_samples, n_features), a DataFrame, or images of shape
                (n_samples, height, width) or (n_samples, height, width, n_channels).
            y: Labels of any one type, of shape (n_samples,), or one-hot rows.
            sample_weight: Each sample's non-negative weight in the loss, (n_samples,).
            groups: A group label for each sample, such as a patient id. No group is split between
                training and validation. Identical samples always form a group.
            callback: Called with the record of each epoch. If it returns True or raises
                StopIteration, training ends and the model is kept as it is.
            checkpoint: The file that stores the training state.
            resume: Continue from `checkpoint` if it exists. The result equals that of an
                uninterrupted fit.

        Returns:
            The fitted estimator.
        """
        if resume and checkpoint is None:
            raise InputError(ParameterRef("resume"), " requires ", ParameterRef("checkpoint"), ".")
        training_data = self._read_training_data(X, y, sample_weight, groups)
        file = state = None
        if checkpoint is not None:
            settings = self._get_checkpoint_settings(training_data)
            file = Checkpoint(checkpoint, training_data.compute_checksum(), settings)
            state = file.read() if resume else None
        with file or nullcontext():
            trainer = Trainer(state or self._create_training_state(), callback, file)
            self._run_fit(self._fit, training_data, trainer)
        self._check_fit(training_data)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file with every step from raw input to output.

        Args:
            path: The file to write. `qloom.load` reads it.
        """
        check_is_fitted(self)
        write_model(path, self)

    def encode(self, X: Any) -> Array:
        """Apply the fitted preprocessing and encoder, `steps_`.

        Args:
            X: Samples in the form that `fit` received.

        Returns:
            Shape (n_samples, n_inputs). For a classifier, these are the circuit inputs.
        """
        return self._map_encoded(self._check_input(X))

    def reconstruct(self, X: Any) -> Array | None:
        """Encode and decode X.

        Args:
            X: Samples in the form that `fit` received.

        Returns:
            Images in [0, 1] with the shape of X, or the numeric features of a table. None if the
            model has no decoder.
        """
        check_is_fitted(self)
        return self._map_encoded(self._check_input(X), self._decode) if self.decoder_ else None

    def get_settings(self) -> dict[str, Any]:
        """Return the options that affected the fit as JSON scalars, with defaults resolved."""
        check_is_fitted(self)
        settings = self.get_params(deep=False) | (self.settings_ or {})
        settings |= dict.fromkeys([*RUNTIME_OPTIONS, "random_state"])
        if not isinstance(self.reader_, ImageInput):
            settings["image_size"] = None
        return {name: _format_setting(v) for name, v in settings.items() if v is not None}

    @property
    def schema_(self) -> Schema | None:
        return self.reader_.get_schema()

    @property
    def input_shape_(self) -> tuple[int, ...]:
        return self.reader_.input_shape

    @property
    def n_features_in_(self) -> int:
        return self.input_shape_[0]

    @property
    def feature_names_in_(self) -> Array:
        return np.array(self._get_dataframe_reader().names, dtype=object)

    @property
    def ignored_columns_(self) -> list[str]:
        reader = self._get_dataframe_reader()
        used_names = set(reader.used)
        return [name for name in reader.names if name not in used_names]

    @property
    def n_classical_parameters_(self) -> int:
        return sum(step.n_parameters for step in [self.reader_, *self.steps_])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.three_d_array = True
        return tags

    def _takes_states(self, X: Any) -> bool:
        """Return whether the model takes each row of X as a quantum state."""
        return False

    def _check_fit(self, training_data: TrainingData) -> None:
        """Warn if the fitted model is degenerate."""

    def _read_training_data(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> TrainingData:
        self.check_options()
        engine.check_device(self.device)
        return TrainingData.read(X, y, sample_weight, groups, states=self._takes_states(X))

    def _get_checkpoint_settings(self, training_data: TrainingData) -> dict[str, Any]:
        arrays = {"sample_weight": training_data.sample_weight, "groups": training_data.groups}
        return {"model": self.kind} | get_stored_options(self) | arrays

    def _create_training_state(self) -> TrainingState:
        seed = self.random_state
        if isinstance(seed, RandomSource):
            seed = int.from_bytes(seed.bytes(4))
        seed = secrets.randbits(32) if seed is None else int(seed)
        return TrainingState(seed, int(get_thread_count(self.threads)))

    def _run_fit(
        self,
        fit: Callable[[TrainingData, Trainer], dict[str, Any]],
        training_data: TrainingData,
        trainer: Trainer,
    ) -> Self:
        if trainer.state.revision == 1:
            # Such a checkpoint drew its validation set without regard to groups.
            training_data = replace(training_data, groups=None)
        training_data, torch = training_data.normalize(), sys.modules.get("torch")
        with (
            limit_blas_threads(trainer.threads),
            torch.inference_mode(False) if torch else nullcontext(),
        ):
            fitted = fit(training_data, trainer)
        fitted |= {"reader": training_data.reader, "classes": training_data.classes}
        history = [*(self.history_ if self._is_warm_start else ()), *trainer.state.history]
        fitted |= {"history": history, "seed": trainer.state.seed}
        for name in [*get_stored_keys(self), "classes_"]:
            setattr(self, name, fitted.get(name[:-1]))
        return self

    @property
    def _is_warm_start(self) -> bool:
        return False

    def _get_dataframe_reader(self) -> DataFrameInput:
        if not isinstance(self.reader_, DataFrameInput):
            raise AttributeError("Only a model that was fitted on a DataFrame has column names.")
        return self.reader_

    def _check_input(self, X: Any) -> Array:
        """Validate X against the training set, and return the array that `reader_` takes."""
        check_is_fitted(self)
        checked = self.reader_.check(X, type(self).__name__)
        if not self.allow_shift:
            self.reader_.check_distribution(checked)
        return checked

    def _map_encoded(
        self, X: Array, function: Callable[[Array], Array] = np.asarray, output_size: int = 1
    ) -> Array:
        """Encode the result of `_check_input` and apply `function`, in chunks of bounded memory."""
        steps = [step.to_device(self.device) for step in self.steps_]
        # Other steps are bound by memory, or have threads of their own, and a pool slows them.
        has_convolution = any(isinstance(step, ConvolutionLayer) for step in steps)
        threads = get_thread_count(self.threads) if has_convolution else 1
        chunks = iter_chunks(X, max(math.prod(self.reader_.output_shape), output_size))
        encoded = map(flatten_samples, iter_transformed([self.reader_, *steps], chunks, threads))
        # A simulator builds its gate matrices once per call, so it takes larger chunks.
        merged = map(np.concatenate, batched(encoded, _CHUNKS_PER_CALL, strict=False))
        return concatenate_chunks((function(cast_precision(x, float)) for x in merged), len(X))

    def _decode(self, encoded: Array) -> Array:
        decoded = apply_transforms(self.decoder_, encoded)
        if isinstance(self.reader_, ImageInput):
            return decoded.reshape(len(decoded), *self.input_shape_).clip(0, 1)
        return decoded


@dataclass(kw_only=True, repr=False, eq=False)
class IterativeEstimator(Estimator):
    """The base of estimators that train in epochs.

    Args:
        epochs: The number of passes over the training set, or for COBYLA of loss evaluations.
            None selects it from the size of the training set.
        learning_rate: The peak of the learning rate schedule. None selects the recipe's.
        batch_size: The maximum number of samples in a gradient step. None selects the recipe's.
        warm_start: Make `fit` continue from the fitted weights, and keep the fitted
            preprocessing. X must have the same features, and y the same classes.

    Attributes:
        encoder_arrays_: The trainable state of the encoder network, for a warm start, or None.
    """

    epochs: Annotated[int | None, integer_range(1) | NONE] = None
    learning_rate: Annotated[float | None, real_range(1e-9) | NONE] = None
    batch_size: Annotated[int | None, integer_range(1) | NONE] = None
    warm_start: Annotated[bool, BOOLEAN] = False

    encoder_arrays_: dict[str, Array] | None = field(init=False)

    @property
    def _is_warm_start(self) -> bool:
        return self.warm_start and hasattr(self, "steps_")

    def _configure_training(self, config: TrainingConfig) -> TrainingConfig:
        """Return `config` with the options that the user has set."""
        if config.optimizer == "cobyla" and (self.learning_rate or self.batch_size):
            option = ParameterRef("learning_rate" if self.learning_rate else "batch_size")
            raise InputError(option, " does not apply to this recipe, which trains by COBYLA.")
        return config.override(
            epochs=self.epochs,
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            distillation_batch_size=self.batch_size,
        )

    def _read_training_data(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> TrainingData:
        training_data = super()._read_training_data(X, y, sample_weight, groups)
        if not self._is_warm_start:
            return training_data
        classes = training_data.normalize().classes
        if not np.array_equal(classes, self.classes_):
            raise InputError(
                ParameterRef("warm_start"),
                f" requires the fitted classes, {format_list(self.classes_)}; "
                f"got {format_list(classes)}.",
            )
        return replace(training_data, reader=self.reader_, raw=self._check_input(X))

    def _get_checkpoint_settings(self, training_data: TrainingData) -> dict[str, Any]:
        # The history identifies the model that a warm start continues from.
        start = compute_checksum([repr(self.history_)]) if self._is_warm_start else None
        return super()._get_checkpoint_settings(training_data) | {"initial_model": start}

    def _can_restore(self, encoder: Encoder) -> bool:
        return get_shapes(self.encoder_arrays_ or {}) == get_shapes(encoder.get_arrays())

    def _restore_encoder(self, encoder: Encoder) -> tuple[list[Transform], list[Transform]] | None:
        """In a warm start, load the fitted state into `encoder`. Otherwise return None.

        Returns:
            The fitted steps before the encoder, and those after its decoder.
        """
        if not self._is_warm_start:
            return None
        if not (self.encoder_arrays_ and self._can_restore(encoder)):
            raise InputError(
                ParameterRef("warm_start"),
                " requires the fitted network's size, which these options and samples change.",
            )
        copy_arrays(self.encoder_arrays_, encoder.get_arrays())
        encoder_steps, decoder_steps = encoder.freeze()
        return [*self.steps_[: -len(encoder_steps)]], [*self.decoder_[len(decoder_steps) :]]


def _format_setting(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | int | float) else _SHORT_REPR.repr(value)
