"""Pretrained image networks, loaded with the `transformers` package."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional
lazy import transformers
lazy from transformers.core_model_loading import revert_weight_conversion

from qloom._utils.typing import Array
from qloom.errors import InputError
from qloom.nn.context import configure_torch

# Each is built from its config alone. Other model types can name code to download and run.
# The value is the image processor for a checkpoint that names none.
MODEL_TYPES = {"convnext": "ConvNext", "dinov2": "Bit", "resnet": "ConvNext", "vit": "ViT"}
_METADATA_KEYS = {"architectures", "dtype", "id2label", "label2id", "transformers_version"}
_PROCESSOR_KEYS = {"do_resize", "size", "resample", "crop_pct", "do_center_crop", "crop_size"}
_PROCESSOR_KEYS |= {"do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"}
_BATCH_SIZE = 16


class Backbone(NamedTuple):
    """A serializable network without its classifier head. The field names are stored.

    Attributes:
        family: The `model_type`.
        settings: The config of the architecture.
        arrays: The weights, named as in the published checkpoint. Files without `processor` have
            the internal names of `transformers`, which it also loads.
        processor: The name of the image processor, and its settings.
        side: Without `processor`, images are resized to this square,
        mean: shifted by this mean of each channel,
        std: and divided by this standard deviation.
    """

    family: str
    settings: Mapping[str, Any]
    arrays: Mapping[str, Array]
    processor: tuple[str, Mapping[str, Any]] | None = None
    side: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None


def load_backbone(directory: Path) -> Backbone:
    """Read the config, image processor and safetensors weights of a checkpoint, never its code."""
    settings = json.loads((directory / "config.json").read_bytes())
    config = _build_config(family := settings.get("model_type"), settings)
    settings = json.loads((directory / "preprocessor_config.json").read_bytes())
    name = settings.get("image_processor_type") or settings.get("feature_extractor_type") or ""
    name = (
        name.partition("ImageProcessor")[0].removesuffix("FeatureExtractor") or MODEL_TYPES[family]
    )
    # Store the processor's defaults too, since another version may change them.
    settings = json.loads(_build_processor(name, settings).to_json_string())
    processor = name, {key: settings[key] for key in sorted(_PROCESSOR_KEYS & settings.keys())}
    network = _build_network(config, directory, use_safetensors=True)
    tensors = revert_weight_conversion(network, network.state_dict())
    arrays = {key: tensor.numpy() for key, tensor in tensors.items()}
    return Backbone(family, _get_architecture(config), arrays, processor)


class FeatureNetwork:
    """Maps (n, height, width, 1 or 3) images in [0, 1] to the backbone's pooled features."""

    def __init__(self, backbone: Backbone, device: str) -> None:
        config = _build_config(backbone.family, backbone.settings)
        self._backbone, self._device = backbone, device
        self._processor = backbone.processor and _build_processor(*backbone.processor)
        with configure_torch():
            tensors = {name: torch.tensor(array) for name, array in backbone.arrays.items()}
            self._network = _build_network(config, None, state_dict=tensors).to(device)

    def __call__(self, images: Array) -> Array:
        with configure_torch(device=self._device):
            batches = np.split(images, range(_BATCH_SIZE, len(images), _BATCH_SIZE))
            return np.concatenate([self._compute_features(batch) for batch in batches])

    def _compute_features(self, images: Array) -> Array:
        output = self._network(self._preprocess(images).to(self._device, torch.float32))
        is_vit = self._backbone.family == "vit"
        pooled = output.last_hidden_state[:, 0] if is_vit else output.pooler_output
        return np.asarray(pooled.flatten(1).cpu())

    def _preprocess(self, images: Array) -> torch.Tensor:
        if self._processor:
            rgb = np.broadcast_to(np.rint(255 * images).astype(np.uint8), (*images.shape[:3], 3))
            processed = self._processor(list(rgb), input_data_format="channels_last")
            return torch.from_numpy(np.stack(processed["pixel_values"]))
        *_, side, mean, std = self._backbone
        inputs = torch.tensor(images, dtype=torch.float32).permute(0, 3, 1, 2)
        resized: torch.Tensor = functional.interpolate(
            inputs, side, mode="bilinear", antialias=True
        )
        offset, scale = resized.new_tensor([mean, std])[..., None, None]
        return resized.sub(offset).div(scale)


def _build_network(config: Any, directory: Path | None, **options: Any) -> Any:
    """Load float32 weights, without output on stderr and without using the global generator."""
    if config.model_type == "vit":
        options["add_pooling_layer"] = False
    logging = transformers.logging
    verbosity, show_progress = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with configure_torch(), torch.random.fork_rng(devices=[]):
            network, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
                directory, config=config, dtype=torch.float32, output_loading_info=True, **options
            )
    finally:
        logging.set_verbosity(verbosity)
        if show_progress:
            logging.enable_progress_bar()
    if missing := report["missing_keys"]:
        raise InputError(
            f"The network lacks {len(missing)} of its weights, such as {min(missing)}."
        )
    return network


def _build_processor(name: str, settings: Mapping[str, Any]) -> Any:
    if name not in (names := sorted(set(MODEL_TYPES.values()))):
        raise InputError(f"Its image processor is {name!r}, and not one of {', '.join(names)}.")
    options = {key: settings[key] for key in _PROCESSOR_KEYS & settings.keys()}
    return getattr(transformers, f"{name}ImageProcessorPil")(**options)


def _build_config(family: str, settings: Mapping[str, Any]) -> Any:
    if family not in MODEL_TYPES:
        raise InputError(f"Its model_type is {family!r}, and not one of {', '.join(MODEL_TYPES)}.")
    config_class = transformers.CONFIG_MAPPING[family]
    keys = _get_architecture(config_class()).keys() & settings.keys()
    return config_class(**{key: settings[key] for key in keys})


def _get_architecture(config: Any) -> dict[str, Any]:
    """Return the config keys specific to the model type. The common keys can name code to load."""
    settings = json.loads(config.to_json_string(use_diff=False))
    common_keys = _METADATA_KEYS | transformers.PreTrainedConfig().to_dict().keys()
    return {name: value for name, value in settings.items() if name not in common_keys}
