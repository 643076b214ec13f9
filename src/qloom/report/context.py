"""The input of a report, its sections, and template rendering."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from qloom.data import Samples
from qloom.metrics import ClassificationMetrics, ShotCurve
from qloom.models import Classifier

_TEMPLATES = Environment(
    loader=PackageLoader("qloom.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"percent": "{:.1%}".format, "thousands": "{:,}".format}


@dataclass(frozen=True)
class Subject:
    """The context of a report: a fitted model, its test set, and its metrics there.

    Attributes:
        title: The page heading.
        model: The fitted classifier.
        test: The test set.
        scores: The model's predictions on `test`, and their metrics.
        settings: The settings that the page lists.
        shots: Accuracy as a function of the shot count, if it was measured.
        condition: The noise and shots behind `scores`, as text. None for exact probabilities.
        ideal_scores: The metrics from exact probabilities, if there is a `condition`.
        n_overlap: The test samples that were excluded because the training set has them.
    """

    title: str
    model: Classifier
    test: Samples
    scores: ClassificationMetrics
    settings: Mapping[str, object]
    shots: ShotCurve | None = None
    condition: str | None = None
    ideal_scores: ClassificationMetrics | None = None
    n_overlap: int = 0


@dataclass(frozen=True)
class Section:
    """One part of the page.

    Attributes:
        title: The heading, as plain text. It also names the figure's file.
        caption: The description under the heading, as plain text.
        body: The content, as HTML.
        render_figure: Returns the section's figure as a file in the format "pdf" or "svg".
    """

    title: str
    caption: str
    body: Markup
    render_figure: Callable[[str], bytes] | None = None


def render_template(template: str, **values: object) -> Markup:
    """Render a file of `templates/`. Every value that is not `Markup` is escaped."""
    return Markup(_TEMPLATES.get_template(template).render(values))
