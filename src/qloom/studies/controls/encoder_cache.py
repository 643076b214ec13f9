"""Which trials can share an encoder that is trained before the circuit."""

from qloom.models import QuantumClassifier, TensorNetworkClassifier

# The shared training options, and these two, take effect only after the encoder is trained.
CIRCUIT_OPTIONS = frozenset({*QuantumClassifier.get_constraints(), "block", "decoding"})
CIRCUIT_OPTIONS -= {"threads", "random_state"}


def trains_encoder_first(model: object) -> bool:
    """Return whether `model.fit_encoder` trains a network that other trials could reuse."""
    if isinstance(model, TensorNetworkClassifier):
        return model.recipe == "paper" and model.encoder in ("auto", "triplet")
    return isinstance(model, QuantumClassifier) and model.get_params().get("encoder") == "triplet"
