"""The sentences that state what the circuit added. They claim only what was measured."""

from collections.abc import Iterable, Mapping

from qloom.metrics import Estimate
from qloom.studies.catalog import CONTROLS
from qloom.studies.controls.ablations import ABLATIONS, HEADS


def build_conclusions(
    differences: Mapping[str, Estimate], is_complete: bool, is_kernel: bool = False
) -> list[str]:
    """Credit the circuit only if the model is significantly better than every ablation that ran.

    This is an intersection-union test, so it needs no correction for multiple comparisons.

    Args:
        differences: The model's accuracy minus that of each control that was scored.
        is_complete: Whether the model and every requested ablation completed several trials.
        is_kernel: Whether the model is a quantum kernel, whose classical counterpart is the SVM.

    Returns:
        The main conclusion, followed by the effect of the entangling gates if it was measured.
    """
    replacements = [name for name in (["svm"] if is_kernel else HEADS) if name in differences]
    ablations = [name for name in differences if name in (*replacements, *ABLATIONS)]
    if replacements:
        sentence = _describe_circuit_effect(differences, replacements, ablations, is_complete)
    else:
        sentence = (
            "No classical replacement for the circuit was scored, so what it added is unknown"
        )
    others = [name for name in differences if name not in (*ablations, "pca")]
    if not_significant := _find_not_significant(differences, others):
        mean, _, high = differences[not_significant[0]]
        outcome = "scored at least as high" if mean <= 0 else "was not significantly worse"
        sentence += f", and {_describe(not_significant[0])} {'did better' if high < 0 else outcome}"
    if "separable" not in differences:
        return [f"{sentence}."]
    _, low, high = separable = differences["separable"]
    effect = "lowered" if low > 0 else "raised" if high < 0 else "did not measurably change"
    amount = "" if low <= 0 <= high else f" by {abs(100 * separable.mean):.1f} points"
    entanglement = f"Removing the entangling gates {effect} the accuracy{amount}"
    return [f"{sentence}.", f"{entanglement} {_format_interval(separable)}."]


def _describe_circuit_effect(
    differences: Mapping[str, Estimate],
    replacements: list[str],
    ablations: list[str],
    is_complete: bool,
) -> str:
    # A classical replacement that matches the model is stronger evidence than an ablated circuit.
    if not_significant := _find_not_significant(differences, replacements):
        amount = "nothing" if differences[not_significant[0]].high < 0 else "nothing measurable"
        finding = f"The circuit added {amount} over a classical model on the same inputs"
    elif not_significant := _find_not_significant(differences, ablations):
        cause = "entanglement" if not_significant[0] == "separable" else "training it"
        replacement_names = _join(replacements)
        finding = (
            f"The circuit outperformed {replacement_names}, but {cause} added nothing measurable"
        )
    elif not is_complete:
        finding = "The circuit may have added accuracy, but too few trials finished to tell"
    else:
        scope = "the only ablation" if len(ablations) == 1 else "the ablations"
        finding = f"The circuit added accuracy over {_join(ablations)}, {scope} that ran"
    best = (
        not_significant[0]
        if not_significant
        else min(replacements, key=lambda name: differences[name].mean)
    )
    points = 100 * differences[best].mean
    relation = f"{abs(points):.1f} points {'above' if points > 0 else 'below'}"
    return (
        f"{finding}: the model scored {relation if round(points, 1) else 'the same as'} "
        f"{_describe(best)} {_format_interval(differences[best])}"
    )


def _find_not_significant(differences: Mapping[str, Estimate], names: Iterable[str]) -> list[str]:
    """Return the controls that the model did not significantly outperform, the best first."""
    not_significant = (name for name in names if differences[name].low <= 0)
    return sorted(not_significant, key=lambda name: differences[name].mean)


def _describe(control: str) -> str:
    return CONTROLS[control].description if control in CONTROLS else control


def _join(controls: list[str]) -> str:
    *leading, last = map(_describe, controls)
    return f"{', '.join(leading)} and {last}" if leading else last


def _format_interval(difference: Estimate) -> str:
    _, low, high = difference
    return f"(95% interval of the difference: {100 * low:+z.1f} to {100 * high:+z.1f})"
