"""Fast, honest multiclass quantum classifiers."""

from qloom.version import __version__

# Names load on first use, so that `qloom --help` does not wait for PyTorch or numba.
lazy from qloom import circuits, data, engine, hardware, kernels, models, nn, report, runs, studies
lazy from qloom.circuits import Circuit, Input, Noise, Operation, Weight
lazy from qloom.engine import Program, compile
lazy from qloom.errors import (
    InputError,
    InvalidParameterError,
    QloomError,
    QloomWarning,
    TooCostlyError,
)
lazy from qloom.hardware import from_qiskit
lazy from qloom.models import (
    BaselineClassifier,
    CircuitClassifier,
    ConvolutionalClassifier,
    PixelTreeClassifier,
    QuantumKernelClassifier,
    ReuploadingClassifier,
    TensorNetworkClassifier,
    TripletAutoencoder,
    load,
)
lazy from qloom.pennylane import from_pennylane

__all__ = [
    "BaselineClassifier",
    "Circuit",
    "CircuitClassifier",
    "ConvolutionalClassifier",
    "Input",
    "InputError",
    "InvalidParameterError",
    "Noise",
    "Operation",
    "PixelTreeClassifier",
    "Program",
    "QloomError",
    "QloomWarning",
    "QuantumKernelClassifier",
    "ReuploadingClassifier",
    "TensorNetworkClassifier",
    "TooCostlyError",
    "TripletAutoencoder",
    "Weight",
    "__version__",
    "circuits",
    "compile",
    "data",
    "engine",
    "from_pennylane",
    "from_qiskit",
    "hardware",
    "kernels",
    "load",
    "models",
    "nn",
    "report",
    "runs",
    "studies",
]
