"""The concrete estimators. Importing this package registers every `kind` of model file."""

from qloom.models.estimators.autoencoder import TripletAutoencoder as TripletAutoencoder
from qloom.models.estimators.baselines import BaselineClassifier as BaselineClassifier
from qloom.models.estimators.circuit import CircuitClassifier as CircuitClassifier
from qloom.models.estimators.kernel import QuantumKernelClassifier as QuantumKernelClassifier
from qloom.models.estimators.pixel_tree import PixelTreeClassifier as PixelTreeClassifier
from qloom.models.estimators.qcnn import ConvolutionalClassifier as ConvolutionalClassifier
from qloom.models.estimators.reuploading import ReuploadingClassifier as ReuploadingClassifier
from qloom.models.estimators.ring_tree import TensorNetworkClassifier as TensorNetworkClassifier
