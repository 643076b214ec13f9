import pytest

from qloom.metrics import Estimate
from qloom.studies.controls.conclusion import build_conclusions


def conclude(is_complete=True, **points):
    differences = {
        name: Estimate(mean / 100, (mean - 1) / 100, (mean + 1) / 100)
        for name, mean in points.items()
    }
    return build_conclusions(differences, is_complete)


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ({"linear": -2, "matched": 3}, "added nothing over a classical model on the same inputs"),
        (
            {"linear": 3, "matched": 0.5},
            "added nothing measurable over a classical model on the same inputs",
        ),
        (
            {"linear": 3, "untrained": 0},
            "outperformed a linear head, but training it added nothing measurable",
        ),
        (
            {"linear": 3, "separable": 0.2},
            "outperformed a linear head, but entanglement added nothing measurable",
        ),
        ({"linear": 3}, "added accuracy over a linear head, the only ablation that ran"),
        (
            {"linear": 3, "untrained": 9},
            "added accuracy over a linear head and the untrained circuit, the ablations that ran",
        ),
        (
            {"linear": 3, "is_complete": False},
            "may have added accuracy, but too few trials finished to tell",
        ),
    ],
)
def test_conclusion_credits_only_what_was_measured(points, expected):
    assert conclude(**points)[0].partition(":")[0] == f"The circuit {expected}"


def test_conclusion_quotes_best_head_and_best_baseline():
    assert conclude(linear=-2, matched=3, svm=-4, boosting=-20) == [
        "The circuit added nothing over a classical model on the same inputs: the model scored "
        "2.0 points below a linear head (95% interval of the difference: -3.0 to -1.0), and "
        "gradient boosting on the raw input did better."
    ]


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        (6.5, "lowered the accuracy by 6.5 points"),
        (0.5, "did not measurably change the accuracy"),
        (-3, "raised the accuracy by 3.0 points"),
    ],
)
def test_conclusion_reports_entanglement_even_if_head_is_better(points, expected):
    sentence = conclude(matched=-2, separable=points)[1]
    assert sentence.startswith(f"Removing the entangling gates {expected} (")


def test_conclusion_requires_classical_head():
    assert conclude(untrained=30)[0].endswith("what it added is unknown.")
