import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

import qloom
from qloom import InputError, TensorNetworkClassifier
from qloom.models.encoders.pretrained import Pretrained, compute_pretrained_checksum
from qloom.nn.pretrained import MODEL_TYPES, load_backbone

transformers = pytest.importorskip("transformers")

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
ATTENTION = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 56}
# Each processor's settings, the side that it resizes to, and the side of its center crop.
PROCESSORS = {
    "convnext": ({"size": 32, "crop_pct": 0.8, "resample": 3}, 40, 32),
    "dinov2": ({"size": {"shortest_edge": 128}, "crop_size": 112, "resample": 3}, 128, 112),
    "resnet": ({"size": 24, "crop_pct": 0.75, "resample": 2, "do_normalize": False}, 32, 24),
    "vit": ({"size": 224, "resample": 2}, 224, 224),
}
TINY = {
    "convnext": {"num_stages": 1, "hidden_sizes": [8], "depths": [1], "patch_size": 16},
    "dinov2": ATTENTION,
    "resnet": {"embedding_size": 4, "hidden_sizes": [8, 32], "depths": [1, 1]},
    "vit": ATTENTION | {"intermediate_size": 8},
}


def save_tiny_network(model_type, directory):
    config = transformers.CONFIG_MAPPING[model_type](**TINY[model_type])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = transformers.AutoModelForImageClassification.from_config(config).eval()
    network.save_pretrained(directory)
    processor = {"image_mean": MEAN, "image_std": STD} | PROCESSORS[model_type][0]
    (directory / "preprocessor_config.json").write_text(json.dumps(processor))
    return network


def compute_head_inputs(network, pixels):
    """Return what the checkpoint's own classifier reads, given channels-last network inputs."""
    head_inputs = []
    network.classifier.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0]))
    with torch.no_grad():
        network(torch.tensor(pixels).float().permute(0, 3, 1, 2))
    return head_inputs[0].flatten(1).numpy()


def assert_features_equal(actual, expected):
    # DINOv2's classifier also reads the mean patch token.
    np.testing.assert_allclose(actual, expected[:, : actual.shape[1]], atol=1e-4)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_features_follow_image_processor(model_type, tmp_path):
    network, (settings, side, crop) = (
        save_tiny_network(model_type, tmp_path),
        PROCESSORS[model_type],
    )
    X = np.random.default_rng(0).integers(256, size=(2, 20, 20, 3), dtype=np.uint8)
    resized = np.array([Image.fromarray(x).resize((side, side), settings["resample"]) for x in X])
    center = slice((side - crop) // 2, (side + crop) // 2)
    pixels = resized[:, center, center] / 255
    pixels = (pixels - MEAN) / STD if settings.get("do_normalize", True) else pixels
    state, backbone = torch.get_rng_state(), load_backbone(tmp_path)
    features = Pretrained(backbone._asdict())(X / 255)
    assert_features_equal(features, compute_head_inputs(network, pixels))
    assert torch.equal(torch.get_rng_state(), state)
    published = {name.partition(".")[2] for name in load_file(tmp_path / "model.safetensors")}
    assert backbone.arrays.keys() <= published


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_backbone_without_processor_loads_internal_names(model_type, tmp_path):
    network, X = (
        save_tiny_network(model_type, tmp_path),
        np.random.default_rng(0).random((2, 224, 224, 3)),
    )
    arrays = {name: tensor.numpy() for name, tensor in network.base_model.state_dict().items()}
    if model_type == "vit":
        arrays |= {
            "pooler.dense.weight": np.zeros((8, 8), "f"),
            "pooler.dense.bias": np.zeros(8, "f"),
        }
    stored = {"family": model_type, "settings": load_backbone(tmp_path).settings, "arrays": arrays}
    features = Pretrained(stored | {"side": 224, "mean": MEAN, "std": STD})(X)
    assert_features_equal(features, compute_head_inputs(network, (X - MEAN) / STD))


def test_features_ignore_autocast_and_default_dtype(tmp_path):
    save_tiny_network("vit", tmp_path)
    X = np.random.default_rng(0).random((2, 9, 9, 1))
    expected = Pretrained(load_backbone(tmp_path)._asdict())(X)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"), torch.inference_mode():
            actual = Pretrained(load_backbone(tmp_path)._asdict())(X)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_checksum_depends_on_checkpoint_files_only(tmp_path):
    save_tiny_network("resnet", tmp_path)
    checksum = compute_pretrained_checksum(tmp_path)
    (tmp_path / "README.md").write_text("notes")
    assert compute_pretrained_checksum(tmp_path) == checksum
    (tmp_path / "model.safetensors").write_text("other weights")
    assert compute_pretrained_checksum(tmp_path) != checksum


def test_model_file_contains_network(images, tmp_path):
    X, y = images[0][:45], images[1][:45]
    n_weights = save_tiny_network("resnet", tmp_path / "tiny").resnet.num_parameters()
    state = torch.get_rng_state()
    model = TensorNetworkClassifier(pretrained=tmp_path / "tiny", epochs=6, random_state=0)
    model.fit(X, y).save(tmp_path / "model")
    shutil.rmtree(tmp_path / "tiny")
    assert model.score(X, y) > 0.9
    assert model.steps_[0].n_parameters >= n_weights
    assert model.reconstruct(X) is None
    for copy in qloom.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict_proba(X[:3]), model.predict_proba(X[:3]))
    assert torch.equal(torch.get_rng_state(), state)


def edit_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_load_backbone_drops_settings_that_name_code(tmp_path):
    save_tiny_network("vit", tmp_path)
    edit_config(tmp_path, auto_map={"AutoModel": "own.Model"}, attn_implementation="unknown")
    assert not {"auto_map", "attn_implementation"} & load_backbone(tmp_path).settings.keys()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: edit_config(directory, model_type="bert"), "'bert', and not one of"),
        (lambda directory: edit_config(directory, depths=[1, 2]), r"lacks \d+ of its weights"),
        (lambda directory: (directory / "model.safetensors").unlink(), "model.safetensors"),
        (lambda directory: (directory / "model.safetensors").write_text("?"), "Cannot use"),
        (
            lambda directory: (directory / "preprocessor_config.json").unlink(),
            "preprocessor_config",
        ),
    ],
    ids=["model_type", "missing weights", "no weights", "corrupt", "no pixel scale"],
)
def test_fit_rejects_invalid_directory(corrupt, message, images, tmp_path):
    save_tiny_network("resnet", tmp_path)
    corrupt(tmp_path)
    with pytest.raises(InputError, match=message):
        TensorNetworkClassifier(pretrained=tmp_path).fit(*images)
