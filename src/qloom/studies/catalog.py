"""The names that studies accept. `--help` lists them, so this module imports no library."""

from typing import NamedTuple


class Control(NamedTuple):
    """A control's `name` in a table, and its `description` in a sentence."""

    name: str
    description: str


CONTROLS = {
    "linear": Control("linear head", "a linear head"),
    "matched": Control("matched network", "a classical network of the circuit's size"),
    "separable": Control("no entangling gates", "the circuit without entangling gates"),
    "untrained": Control("untrained circuit", "the untrained circuit"),
    "pca": Control("PCA encoder", "the circuit with a PCA encoder"),
    "logistic": Control("logistic regression", "logistic regression on the raw input"),
    "svm": Control("RBF SVM", "an RBF SVM on the raw input"),
    "boosting": Control("gradient-boosted trees", "gradient boosting on the raw input"),
    "kernel": Control("quantum kernel SVM", "an SVM with a quantum kernel"),
}
PAPERS = ("triplet", "convolution")
TRAINABILITY_CIRCUITS = ("ring-tree", "reuploading", "cong", "ttn", "mera", "qcnn", "pixel-tree")
