"""Classification metrics, confidence intervals, and accuracy as a function of shots."""

lazy from qloom.metrics.classification import ClassificationMetrics
lazy from qloom.metrics.confidence import Estimate
lazy from qloom.metrics.shot_curve import EvaluationSubset, ShotCurve

__all__ = ["ClassificationMetrics", "Estimate", "EvaluationSubset", "ShotCurve"]
