"""The estimators, their fit pipeline, and the model file."""

lazy from qloom.models.base import Estimator, IterativeEstimator
lazy from qloom.models.base_classifier import Classifier
lazy from qloom.models.classifier import QuantumClassifier
lazy from qloom.models.design import Ablation, Design
lazy from qloom.models.encoders import ENCODERS
lazy from qloom.models.estimators import (
    BaselineClassifier,
    CircuitClassifier,
    ConvolutionalClassifier,
    PixelTreeClassifier,
    QuantumKernelClassifier,
    ReuploadingClassifier,
    TensorNetworkClassifier,
    TripletAutoencoder,
)
lazy from qloom.models.io.archive import read_archive as read_archive
lazy from qloom.models.io.archive import write_archive as write_archive
lazy from qloom.models.io.serialization import summarize_settings as summarize_settings
lazy from qloom.models.preprocessing.augmentation import Augmentation
lazy from qloom.models.preprocessing.training_data import TrainingData
lazy from qloom.models.readouts.base import OutcomeMap, Readout
lazy from qloom.models.registry import (
    ARCHITECTURES,
    MODELS,
    load,
    make_classifier,
)
lazy from qloom.models.registry import load_classifier as load_classifier
lazy from qloom.models.training.config import TrainingConfig
lazy from qloom.models.training.objectives import EpochRecord
lazy from qloom.models.training.trainer import EncoderState, Trainer

# The names that are imported with `as` are for other qloom packages, and are not public.
__all__ = [
    "ARCHITECTURES",
    "ENCODERS",
    "MODELS",
    "Ablation",
    "Augmentation",
    "BaselineClassifier",
    "CircuitClassifier",
    "Classifier",
    "ConvolutionalClassifier",
    "Design",
    "EncoderState",
    "EpochRecord",
    "Estimator",
    "IterativeEstimator",
    "OutcomeMap",
    "PixelTreeClassifier",
    "QuantumClassifier",
    "QuantumKernelClassifier",
    "Readout",
    "ReuploadingClassifier",
    "TensorNetworkClassifier",
    "Trainer",
    "TrainingConfig",
    "TrainingData",
    "TripletAutoencoder",
    "load",
    "make_classifier",
]
