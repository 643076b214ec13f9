"""The connection from a run's results to its report."""

import os
from pathlib import Path
from typing import Any

from qloom._utils.constraints import NONE, one_of
from qloom.metrics import ShotCurve
from qloom.models import Classifier
from qloom.runs.evaluation import Evaluation
from qloom.runs.measurement import describe_condition
lazy from qloom import report

FIGURE_FORMAT = one_of("pdf", "svg") | NONE


def render_report(
    evaluation: Evaluation, curve: ShotCurve | None, metrics: dict[str, Any], figures: str | None
) -> tuple[str, dict[str, bytes]]:
    """Return the HTML page, and the figures by file name in the format `figures`, if any."""
    model_name = metrics["settings"]["model"]
    data_name = Path(metrics["data"]["arguments"]["source"] or "arrays").name
    settings = {
        "data": data_name,
        "training samples": f"{metrics['n_train']:,}",
        "classes": len(evaluation.model.classes_),
        "model": model_name,
        **describe_options(evaluation.model),
        "qloom": metrics.get("qloom_version"),
    }
    subject = report.Subject(
        title=f"{model_name} on {data_name}",
        model=evaluation.model,
        test=evaluation.test,
        scores=evaluation.scores,
        settings=settings,
        shots=curve,
        condition=describe_condition(evaluation.measurement.get_settings()) or None,
        ideal_scores=evaluation.ideal_scores,
        n_overlap=evaluation.n_overlap,
    )
    sections = report.build_sections(subject)
    files = report.render_figures(sections, figures) if figures else {}
    return report.render_page(subject, sections), files


def describe_options(model: Classifier) -> dict[str, Any]:
    """Return the options that affected the fit, and its seed, in a form that is short to show."""
    return {
        name: float(f"{value:.4g}") if isinstance(value, float) else strip_directory(value)
        for name, value in model.get_settings().items()
    } | {"random_state": model.seed_}


def strip_directory(value: Any) -> Any:
    """Reduce an absolute path to its last part, since a run's files may be shared."""
    is_absolute = isinstance(value, str | os.PathLike) and Path(value).is_absolute()
    return Path(value).name if is_absolute else value
