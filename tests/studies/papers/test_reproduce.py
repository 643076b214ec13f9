"""The papers' experiments, on upscaled scikit-learn digits instead of MNIST."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from qloom import data
from qloom.studies import Runner, reproduce
from qloom.studies.execution.trial_result import Status, TrialResult, TrialScores
from qloom.studies.papers import convolution, triplet
from qloom.studies.papers.learning_order import LearningOrder
from qloom.studies.results.rows import Row

requires_mnist = pytest.mark.skipif(
    not Path(os.environ.get("QLOOM_DATA", ""), "mnist").is_dir(), reason="QLOOM_DATA lacks MNIST"
)


@pytest.fixture(scope="module")
def digits():
    small = data.load("digits")
    train, test = (replace(p, X=p.X.repeat(4, 1).repeat(4, 2)) for p in (small.train, small.test))
    return replace(small, train=train, test=test.take(np.arange(100)))


def test_reproduce_quick_selects_published_cells_of_paper_recipe(digits):
    def get_rows(**options):
        return reproduce("triplet", dataset=digits, runner=Runner(stored_only=True), **options).rows

    published = [row for row in get_rows(seeds=1) if "published" in row]
    assert get_rows(published=True, seeds=1) == published
    assert get_rows(quick=True) == [row for row in published if row["recipe"] == "paper"] != []


def test_triplet_trials_use_factors_of_their_row(digits):
    conditions = triplet.build_conditions("checksum", [0])
    for condition in [c for c in conditions if c.factors["per_class"] <= 100]:
        [trial], factors = condition.trials, condition.factors
        counts = np.bincount(trial.split.apply(digits).train.y)
        assert counts.tolist() == [factors["per_class"]] * factors["classes"]
        assert (trial.spec.model.encoder == "pca") == (factors["encoder"] == "PCA")


def test_triplet_summary_reports_gap_to_published_accuracy():
    conditions = [
        c for c in triplet.build_conditions("", [0, 1]) if c.name == "6 classes x 50, PCA"
    ]
    rows = []
    for condition, accuracies in zip(conditions, [(0.50, 0.52), (0.70,)], strict=True):
        scores = [TrialScores(accuracy, "", *[100] * 4) for accuracy in accuracies]
        results = [TrialResult(Status.COMPLETED, trial_scores) for trial_scores in scores]
        rows.append(
            Row(
                **vars(condition),
                dataset=None,
                results=dict(zip(condition.trials, results, strict=False)),
            )
        )
    result = triplet.summarize(rows)
    assert result.tables[0].rows == [
        ["6", "50", "PCA", "56.66", "51.0 (35.0 to 66.9)", "70.0 (60.4 to 78.1), 1 of 2 seeds"]
    ]
    assert "is below it at 6 classes x 50, PCA (by 5.66 points)" in result.conclusions[0]
    assert "best recipe's mean reaches the published accuracy in 1 of 1" in result.conclusions[1]


def test_reproduce_convolution_writes_every_plot(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(convolution, "IMAGES_PER_CLASS", 10)
    monkeypatch.setattr(convolution, "_CONG_CELLS", [(2, "ttn")])
    monkeypatch.setattr(convolution, "_N_PERMUTATIONS", 2)
    monkeypatch.setattr(convolution, "PUBLISHED", {(4, 1, "summed"): 65, (8, 4, "summed"): 55})
    result = reproduce(
        "convolution", seeds=1, recipe="paper", dataset=digits, runner=Runner(tmp_path)
    )
    assert not result.failures
    assert {row["circuit_parameters"] for row in result.rows} == {40, 12}
    assert {path.stem for path in tmp_path.glob("plots/*.pdf")} == {"learned", "confusion", "order"}
    assert result.summary["learning_order"]["runs"] == 2


@pytest.mark.parametrize("cause", ["index", "digit"])
def test_learning_order_identifies_cause(cause):
    rng = np.random.default_rng(0)
    permutations = np.array([rng.permutation(8) for _ in range(12)])
    recalls = np.abs(np.linspace(-0.9, 0.9, 8)) + rng.normal(0, 0.05, (12, 8))
    if cause == "digit":
        recalls = np.take_along_axis(recalls, permutations.argsort(axis=1), axis=1)
    order = LearningOrder(recalls, permutations)
    assert f"depends significantly on its {cause}:" in order.build_conclusion()
    assert order.effects[cause].explained > 0.9
    assert (order.outer_difference.low > 0.3) == (cause == "index")


@requires_mnist
@pytest.mark.accuracy
@pytest.mark.parametrize("paper", ["triplet", "convolution"])
def test_reproduce_is_near_published_accuracy(paper):
    rows = reproduce(paper, quick=True, seeds=3, runner=Runner(jobs=2)).rows
    gaps = [(row.get("paper") or row["paper_above"]) - row["accuracy"] for row in rows]
    assert max(gaps) < 0.13
    assert np.median(gaps) < 0.05
