"""Accuracy as a function of the shot count and of the error rate."""

import warnings
from functools import partial

from matplotlib.axes import Axes

from qloom import engine
from qloom.circuits import Noise
from qloom.engine.planning.gate_counts import count_cx
from qloom.errors import QloomWarning, TooCostlyError
from qloom.metrics import EvaluationSubset
from qloom.metrics.shot_curve import ACCURACY_TOLERANCE, SHOT_COUNTS
from qloom.models import QuantumClassifier
from qloom.report.context import Section, Subject
from qloom.report.figures import (
    ACCENT,
    CONTRAST,
    MUTED,
    build_plot_section,
    create_panels,
    format_percent_axis,
)

_ERROR_RATES = [0.0, 0.003, 0.01, 0.03, 0.1]
# With more two-qubit gates than this, accuracy falls at lower error rates.
_DEEP_CIRCUIT_CX = 200
_SHOTS_WITH_NOISE = 256
# For each error rate: about a tenth of a second.
_MAX_FLOPS = 2_000_000_000


def plot_shot_curve(subject: Subject) -> Section | None:
    if (curve := subject.shots) is None:
        return None
    with create_panels(1, 2.9) as (figure, (axes,)):
        # By position, as a logarithmic axis takes several times longer to lay out.
        axes.plot([*curve.accuracies.values()], color=ACCENT, marker="o", ms=3, label="sampled")
        axes.axhline(curve.exact, color=MUTED, lw=1, ls="--", label="exact")
        axes.set_xticks(range(0, len(SHOT_COUNTS), 2), [f"{n:,}" for n in SHOT_COUNTS[::2]])
        _format_axes(axes, "shots per sample")
        threshold = (
            f"from {curve.min_shots:,}" if curve.min_shots else f"only past {SHOT_COUNTS[-1]:,}"
        )
        caption = (
            f"On {curve.n_rows:,} test samples, without noise. Accuracy is within "
            f"{100 * ACCURACY_TOLERANCE:g} point of exact {threshold} shots."
        )
        return build_plot_section("Accuracy against shots", caption, figure)


def plot_noise_curve(subject: Subject) -> Section | None:
    """Plot gate and readout error, or only readout error if gate noise is too slow to simulate."""
    if not isinstance(model := subject.model, QuantumClassifier):
        return None
    scale = 0.1 if sum(count_cx(model.circuit_.operations)) > _DEEP_CIRCUIT_CX else 1
    gate_errors = [scale * error for error in _ERROR_RATES]
    return _plot_noise_levels(
        subject,
        model,
        {error: Noise(error / 10, error, error) for error in gate_errors},
        "two-qubit gate error",
        "Gate errors are depolarizing. The one-qubit error is a tenth of the two-qubit error, "
        "and the readout error equals it. Routing on a device would add gates.",
    ) or _plot_noise_levels(
        subject,
        model,
        {error: Noise(readout=error) for error in _ERROR_RATES},
        "readout error",
        "Gates are ideal here, since this circuit is slow to simulate with gate errors. On a "
        "device those would matter far more.",
    )


def _plot_noise_levels(
    subject: Subject, model: QuantumClassifier, levels: dict[float, Noise], label: str, caption: str
) -> Section | None:
    compile_circuit = partial(engine.compile, model.circuit_, "float64", threads=model.threads)
    try:
        # This only reads the cost, so a warning about trajectories would be misleading.
        with warnings.catch_warnings(action="ignore", category=QloomWarning):
            program = compile_circuit(noise=levels[max(levels)])
    except TooCostlyError:
        return None
    if program.method == "trajectories":
        return None
    max_samples = _MAX_FLOPS // max(program.cost.flops, 1)
    subset = EvaluationSubset.sample(model, subject.test, subject.scores.true, max_samples)
    if subset is None:
        return None
    inputs = model.encode(subset.X)
    programs = (compile_circuit(noise=noise) for noise in levels.values())
    outcomes = [program.probabilities(inputs, model.weights_) for program in programs]
    with create_panels(1, 2.9) as (figure, (axes,)):
        for shots, color in ((None, ACCENT), (_SHOTS_WITH_NOISE, CONTRAST)):
            values = [subset.compute_accuracy(table, shots) for table in outcomes]
            axes.plot(values, color=color, marker="o", ms=3, label=f"{shots or 'unlimited'} shots")
        axes.set_xticks(range(len(levels)), [f"{100 * error:.3g}%" for error in levels])
        _format_axes(axes, label)
        caption = f"On {len(inputs):,} test samples. {caption}"
        return build_plot_section("Accuracy against noise", caption, figure)


def _format_axes(axes: Axes, x_label: str) -> None:
    axes.set(xlabel=x_label, ylabel="test accuracy")
    format_percent_axis(axes.yaxis)
    axes.grid(axis="y")
    axes.legend()
