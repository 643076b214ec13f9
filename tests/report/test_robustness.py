"""Accuracy against shots and noise, for a circuit whose answers can be worked out by hand."""

import math
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.stats import binom

import qloom
from qloom import Circuit, Input, Operation
from qloom.circuits import qcnn
from qloom.data import Samples
from qloom.metrics import ClassificationMetrics, EvaluationSubset, ShotCurve
from qloom.models import QuantumClassifier
from qloom.report import Subject
from qloom.report.sections import robustness


def build_fake_model(circuit):
    """Its encoder is the identity, and its classes are its outcomes."""
    weights = np.ones(circuit.n_weights)
    return Mock(
        QuantumClassifier,
        circuit_=circuit,
        weights_=weights,
        threads=1,
        encode=np.asarray,
        class_probabilities=np.asarray,
        outcome_probabilities=lambda X: qloom.compile(circuit, "float64").probabilities(X, weights),
    )


def build_bernoulli_subject(probability):
    """Outcome 1, which is the true class, has this probability in every row."""
    model = build_fake_model(Circuit(1, [Operation("ry", 0, Input(0))]))
    y = np.ones(100, int)
    test = Samples(np.full((100, 1), 2 * math.asin(math.sqrt(probability))), y)
    scores = ClassificationMetrics.from_predictions(y, y, np.arange(2))
    curve = ShotCurve.measure(EvaluationSubset.sample(model, test, scores.true))
    return Subject("coin", model, test, scores, {}, curve)


def test_shot_curve_follows_the_binomial_distribution():
    subject = build_bernoulli_subject(0.62)
    for shots, accuracy in subject.shots.accuracies.items():
        expected = binom.sf(shots // 2, shots, 0.62)
        standard_error = math.sqrt(expected * (1 - expected) / 2000)
        assert accuracy == pytest.approx(expected, abs=4 * standard_error + 1e-3)
    assert subject.shots.min_shots == 128  # 96.6% are right at 64 shots, and 99.6% at 128.
    assert "from 128 shots" in robustness.plot_shot_curve(subject).caption


def test_shot_curve_has_no_minimum_for_a_tiny_margin():
    subject = build_bernoulli_subject(0.5001)
    assert subject.shots.min_shots is None
    assert "only past 65,536 shots" in robustness.plot_shot_curve(subject).caption


def test_noise_curve_omits_gate_noise_when_too_costly():
    subject = build_bernoulli_subject(0.6)
    assert "two-qubit gate error" in robustness.plot_noise_curve(subject).body
    dense = build_fake_model(qcnn(8, 16, 4))
    test = replace(subject.test, X=np.ones((100, 128)))
    assert (
        "Gates are ideal"
        in robustness.plot_noise_curve(replace(subject, model=dense, test=test)).caption
    )
