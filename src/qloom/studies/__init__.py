"""Experiments over seeds: controls, cross-validation, sweeps and the papers' tables."""

lazy from qloom.studies.catalog import CONTROLS, PAPERS, TRAINABILITY_CIRCUITS
lazy from qloom.studies.comparison import compare
lazy from qloom.studies.cross_validation import cross_validate
lazy from qloom.studies.execution.runner import Runner
lazy from qloom.studies.gradient_scaling import estimate_gradient_variance, trainability
lazy from qloom.studies.papers import reproduce
lazy from qloom.studies.results.result import StudyResult
lazy from qloom.studies.sweeps import sweep

__all__ = [
    "CONTROLS",
    "PAPERS",
    "TRAINABILITY_CIRCUITS",
    "Runner",
    "StudyResult",
    "compare",
    "cross_validate",
    "estimate_gradient_variance",
    "reproduce",
    "sweep",
    "trainability",
]
