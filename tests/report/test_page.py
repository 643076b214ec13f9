"""The page, for a fake model with fixed outputs."""

from html.parser import HTMLParser
from unittest.mock import Mock
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from qloom import report
from qloom.circuits import ring_tree
from qloom.data import Samples
from qloom.metrics import ClassificationMetrics
from qloom.models import QuantumClassifier
from qloom.report.figures import create_panels, format_percent_axis
from qloom.report.sections.calibration import compute_reliability
from qloom.report.sections.latent import plot_latent_space

HISTORY = [{"stage": "circuit", "epoch": e, "epochs": 3, "loss": 1 / e} for e in (1, 2, 3)]
MARKUP_LABELS = ["<script>alert(1)</script>", r"$\frac$ & $x", '"><img src=x>', "_東京"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, text):
        if text.strip():
            self.texts.setdefault(self.tags[-1], []).append(text.strip())


def build_subject(labels, shape=(6, 6), per_class=5):
    """Every sample is classified correctly but the first."""
    classes = np.array(labels)
    y = np.repeat(classes, per_class)
    model = Mock(
        QuantumClassifier,
        classes_=classes,
        circuit_=ring_tree(8, len(labels)),
        history_=HISTORY,
        n_circuit_parameters_=60,
        n_classical_parameters_=12_345,
        encode=lambda X: X.reshape(len(X), -1)[:, :8],
        reconstruct=lambda X: X / 2,
        weights_=np.ones(60),
        threads=1,
        class_probabilities=lambda outcomes: outcomes[:, : len(labels)],
    )
    test = Samples(np.random.default_rng(0).random((len(y), *shape)), y, files=y.astype(str))
    predicted = np.append(classes[-1], y[1:])
    probabilities = 0.8 * (predicted[:, None] == classes) + 0.2 / len(classes)
    scores = ClassificationMetrics.from_predictions(y, predicted, classes, probabilities)
    return report.Subject(str(labels[0]), model, test, scores, {"data": labels[1]})


@pytest.fixture(scope="module")
def page():
    return Page(report.render(build_subject(MARKUP_LABELS)))


def test_render_includes_sections_and_metrics(page):
    assert page.texts["h2"] == [
        *("Training", "Confusion matrix", "ROC and reliability", "Latent space"),
        *(
            "Reconstructions",
            "Misclassified samples",
            "Accuracy against noise",
            "Circuit",
            "Settings",
        ),
    ]
    assert "95.00%" in page.texts["p"]
    assert "95% interval 76.4% to 99.1%, from 19 correct of 20." in page.texts["p"]
    assert page.texts["td"][:7] == ["4", "·", "·", "1", "100.0%", "80.0%", "5"]


def test_render_is_self_contained(page):
    assert page.links
    assert all(link.startswith(("data:", "#")) for link in page.links)


def test_render_escapes_labels(page):
    assert "script" not in page.tags
    assert set(MARKUP_LABELS) <= set(page.texts["span"])
    assert set(MARKUP_LABELS[1:]) <= set(page.texts["text"])


def test_confusion_matrix_of_100_classes_is_a_heat_map():
    page = Page(report.render(build_subject([f"class {i}" for i in range(100)], (8,), 2)))
    assert page.texts["td"] == ["class 0", "class 99", "1"]
    assert "Reconstructions" not in page.texts["h2"]


def test_latent_space_plots_a_constant_input():
    flat = build_subject([0, 1], (1,))
    flat.test.X[:] = 0
    assert "Latent space" in Page(report.render(flat, [plot_latent_space])).texts["h2"]
    assert matplotlib.rcParams["text.parse_math"]


def test_render_accepts_custom_sections():
    sections = [lambda _: None, lambda s: report.Section("Kernels", s.title, "<b>")]
    page = Page(report.render(build_subject(["a", "b"]), sections))
    assert page.texts["h2"] == ["Kernels", "Settings"]
    assert "b" not in page.tags


def test_render_figures_returns_standalone_svg_with_labels_as_text():
    sections = report.build_sections(build_subject(MARKUP_LABELS))
    files = report.render_figures(sections, "svg")
    assert len(files) == len(sections)
    texts = {name: set(ElementTree.fromstring(svg).itertext()) for name, svg in files.items()}
    assert set(MARKUP_LABELS[1:]) <= texts["confusion-matrix.svg"]
    assert "_東京 (AUC 0.967)" in texts["roc-and-reliability.svg"]


def test_compute_reliability_matches_scikit_learn():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.35, 1, 500)
    is_correct = rng.random(500) < confidence**2
    mean_confidence, accuracy, fractions = compute_reliability(confidence, is_correct)
    expected = calibration_curve(is_correct, confidence, n_bins=10, strategy="uniform")
    np.testing.assert_allclose((accuracy, mean_confidence), expected)
    assert fractions @ accuracy == pytest.approx(is_correct.mean())


@pytest.mark.parametrize("values", [[1, 1], [0, 0], [0.1, 1], [0.981, 0.983]])
def test_format_percent_axis_keeps_ticks_within_0_and_100(values):
    with create_panels(1, 2) as (_, (axes,)):
        axes.plot(values)
        format_percent_axis(axes.yaxis)
    ticks, (low, high) = axes.get_yticks(), axes.get_ylim()
    assert len(ticks) > 1
    assert 0 <= ticks.min() < ticks.max() <= 1 + 1e-9
    assert low <= min(values) <= max(values) <= high
