"""The page, and the list of its sections."""

import re
from collections.abc import Callable, Sequence

from qloom.report.context import Section, Subject, render_template
from qloom.report.sections import (
    calibration,
    circuit_diagram,
    confusion,
    convolution,
    galleries,
    latent,
    robustness,
    training_curves,
)

type SectionBuilder = Callable[[Subject], Section | None]

# In the page's order. Each returns None for a model or data that it does not apply to.
SECTIONS: list[SectionBuilder] = [
    training_curves.plot_training_curves,
    convolution.plot_learning_order,
    confusion.render_confusion_matrix,
    calibration.plot_roc_and_reliability,
    convolution.plot_kernels,
    convolution.plot_feature_maps,
    latent.plot_latent_space,
    galleries.render_reconstructions,
    galleries.render_misclassified,
    robustness.plot_shot_curve,
    robustness.plot_noise_curve,
    circuit_diagram.render_circuit_diagram,
]


def build_sections(
    subject: Subject, builders: Sequence[SectionBuilder] = SECTIONS
) -> list[Section]:
    """Return the section of each of `builders` that applies to `subject`."""
    return [section for build in builders if (section := build(subject))]


def render_page(subject: Subject, sections: Sequence[Section]) -> str:
    """Return the HTML page with the summary of `subject`, then `sections`, then its settings."""
    return str(render_template("page.html", subject=subject, sections=sections))


def render_figures(sections: Sequence[Section], format: str) -> dict[str, bytes]:
    """Return each section's figure by file name, in the format "pdf" or "svg"."""
    return {
        re.sub(r"\W+", "-", section.title.lower()) + f".{format}": section.render_figure(format)
        for section in sections
        if section.render_figure
    }


def render(subject: Subject, sections: Sequence[SectionBuilder] = SECTIONS) -> str:
    """Return the HTML page for `subject`, with each of `sections` that applies to it."""
    return render_page(subject, build_sections(subject, sections))
