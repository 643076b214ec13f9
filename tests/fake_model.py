"""A fake fitted model, made of any circuit and random weights."""

import numpy as np

import qloom


class FakeModel:
    """Its encoder is the identity, and its classes are its outcomes."""

    def __init__(self, circuit, labels=()):
        rng = np.random.default_rng(0)
        self.circuit_, self.labels = circuit, list(labels)
        self.weights_ = rng.normal(size=circuit.n_weights)
        self.input_shape_ = (circuit.n_inputs,)
        self.X = rng.normal(size=(7, circuit.n_inputs))

    def encode(self, X):
        return np.asarray(X, complex if np.iscomplexobj(X) else float)

    def class_probabilities(self, outcomes):
        return outcomes

    def get_label_map(self):
        return {"classes": self.labels}

    def exact(self, X):
        return qloom.compile(self.circuit_, "float64").probabilities(X, self.weights_)
