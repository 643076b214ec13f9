"""A frozen pretrained image network as the first transform of a model."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import file_digest
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError
lazy from huggingface_hub import snapshot_download

from qloom._utils.checksum import compute_checksum
from qloom._utils.typing import Array
from qloom.errors import InputError, QloomError
from qloom.models.preprocessing.inputs import ArrayInput
from qloom.models.preprocessing.training_data import TrainingData
from qloom.models.preprocessing.transforms import Transform
lazy from qloom.nn.pretrained import Backbone, FeatureNetwork, load_backbone

DEFAULT_PRETRAINED = "microsoft/resnet-18"
_FILE_PATTERNS = ["config.json", "preprocessor_config.json", "model*.safetensors*"]

type Source = str | os.PathLike[str] | None


def compute_pretrained_checksum(source: Source) -> str:
    """Return a digest of the files that a fit would load. None is the default network."""
    digests = []
    with _open_source(source) as directory:
        for path in sorted(path for pattern in _FILE_PATTERNS for path in directory.glob(pattern)):
            with path.open("rb") as file:
                digests.append(file_digest(file, "sha256").digest())
    return compute_checksum(digests)


@contextmanager
def _open_source(source: Source) -> Iterator[Path]:
    """Yield the checkpoint's directory, downloaded if necessary, and wrap errors in reading it."""
    _check_installed()
    name = os.fspath(source or DEFAULT_PRETRAINED)
    try:
        is_local = Path(name).is_dir()
        yield Path(name if is_local else snapshot_download(name, allow_patterns=_FILE_PATTERNS))
    except (OSError, KeyError, RuntimeError, SafetensorError, ValueError) as error:
        raise InputError(
            f"Cannot use {name!r} as a pretrained encoder. Name a hub repository or a directory "
            f"in the format of `transformers`, such as {DEFAULT_PRETRAINED}. {error}"
        ) from error


def _check_installed() -> None:
    if find_spec("transformers") is None:
        raise QloomError("A pretrained encoder needs: pip install 'qloom[pretrained]'")


@dataclass(frozen=True, eq=False)
class Pretrained(Transform, kind="pretrained"):
    """Maps images to features. `backbone` has the fields of `qloom.nn.pretrained.Backbone`."""

    backbone: Mapping[str, Any]

    @classmethod
    def from_source(cls, source: Source, data: TrainingData) -> Self:
        """Load the network of a hub repository or a directory, if it can take `data`."""
        if not data.is_images or data.shape[2] not in (1, 3):
            raise InputError(
                "A pretrained encoder takes grayscale or RGB images, (n, height, width[, 3]); "
                f"got samples of shape {data.reader.input_shape}."
            )
        with _open_source(source) as directory:
            return cls(load_backbone(directory)._asdict())

    def __call__(self, batch: Array) -> Array:
        return self.to_device("cpu")(batch)

    def to_device(self, device: str) -> Transform:
        if device not in self._networks:
            _check_installed()
            self._networks[device] = _DeviceNetwork(
                FeatureNetwork(Backbone(**self.backbone), device)
            )
        return self._networks[device]

    @cached_property
    def _networks(self) -> dict[str, Transform]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the built networks, which duplicate every weight."""
        return type(self), (self.backbone,)

    def extract_features(self, training_data: TrainingData, device: str) -> TrainingData:
        """Return the training data as a table of the network's features."""
        table = training_data.transform([self.to_device(device)])
        return replace(training_data, reader=ArrayInput(table.shape[1]), raw=table)

    @property
    def n_parameters(self) -> int:
        return sum(a.size for a in self.backbone["arrays"].values() if a.dtype.kind == "f")


@dataclass(frozen=True, eq=False)
class _DeviceNetwork(Transform):
    network: Callable[[Array], Array]

    def __call__(self, batch: Array) -> Array:
        return self.network(batch)
