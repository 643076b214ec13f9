"""`qloom inspect`."""

from typing import Annotated, Any

from typer import Option

from qloom._utils.messages import format_list
from qloom.cli import options
from qloom.cli.option_groups import SynthesisOptions, collect_options
from qloom.cli.output import format_accuracy, format_metrics, print_result
lazy from qloom.runs import Run


def inspect(
    run: options.RunPath,
    synthesis_options: SynthesisOptions,
    backend: Annotated[
        str | None,
        Option(metavar="NAME", help="Transpile for it, and estimate the accuracy under its noise."),
    ] = None,
    shots: Annotated[
        int | None, Option(metavar="N", min=1, help="Shots per sample of that estimate.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Describe a run's model, its circuit, and the circuit's cost. Submits no job.

    Example: qloom inspect runs/digits --backend fake_fez
    """
    result = Run(run).inspect(backend, shots=shots, **collect_options(synthesis_options))
    lines = {
        "Model": result["model"],
        "Options": ", ".join(f"{name}={value}" for name, value in result["options"].items()),
        "Data": f"{result['data']}: {result['n_train']:,} training samples of shape "
        + " x ".join(map(str, result["input_shape"])),
        "Classes": format_list(result["classes"]),
        **format_metrics(result),
        "Gates": ", ".join(f"{count:,} {gate}" for gate, count in result["gates"].items()),
        "Measured": "qubits " + ", ".join(map(str, result["measured_qubits"])),
        "Simulation": f"{result['method']}, {result['flops_per_sample']:,} FLOP per sample, "
        f"{result['working_bytes']:,} bytes of working memory",
        **(_format_device_cost(result["device"]) if result["device"] else {}),
    }
    if estimate := result["estimate"]:
        lines["Estimate"] = format_accuracy(estimate)
        lines["  ideal"] = f"{estimate['ideal_accuracy']:.2%} on the same samples"
        if "loading_fidelity" in estimate:
            lines["  loading fidelity"] = f"{estimate['loading_fidelity']:.3f}"
    if shot_curve := result["accuracy_by_shots"]:
        min_shots = result["shots_needed"]
        count = f"{min_shots:,}" if min_shots else f"more than {shot_curve[-1][0]:,}"
        lines["Shots"] = f"{count} per sample for accuracy within 1 point of exact, without noise"
    print_result(result, lines, as_json)


def _format_device_cost(cost: dict[str, Any]) -> dict[str, str]:
    format_size = "depth {depth:,}, {two_qubit_gates:,} two-qubit gates".format_map
    target = cost["backend"] or "all-to-all connectivity"
    lines = {
        "Transpiled": f"{cost['qubits']:,} qubits, {format_size(cost)} ({target})",
        "  loading": format_size(cost["loading"]),
        "  model": format_size(cost["model"]),
    }
    if "seconds_per_shot" in cost:
        lines["Per shot"] = (
            f"{1e3 * cost['seconds_per_shot']:,.2f} ms, error-free with probability "
            f"{cost['error_free_share']:.0%}"
        )
    return lines
