"""Command output: results on standard output, everything else on standard error."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.text import Text
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn

lazy from qloom.runs.measurement import describe_condition

_METRIC_LINES = {
    "ideal_accuracy": ("Ideal", "{ideal_accuracy:.2%} from exact probabilities, without noise"),
    "loading_fidelity": (
        "Loading",
        "mean fidelity {loading_fidelity:.3f}, minimum {min_loading_fidelity:.3f}",
    ),
    "n_overlap": ("Excluded", "{n_overlap:,} samples that the training set also has"),
    "macro_f1": ("Macro F1", "{macro_f1:.4f}"),
    "roc_auc": ("ROC AUC", "{roc_auc:.4f}"),
    "n_qubits": (
        "Size",
        "{n_qubits:,} qubits, {circuit_parameters:,} circuit parameters, "
        "{classical_parameters:,} classical parameters",
    ),
}
_stderr = Console(stderr=True, soft_wrap=True)


def print_message(message: str, style: str = "") -> None:
    _stderr.print(Text(message, style))


@contextmanager
def show_progress(interrupt_hint: str) -> Iterator[Callable[..., None]]:
    """Yield `update(task, completed, total, status="")`, which draws one bar per task.

    Args:
        interrupt_hint: Printed after Ctrl-C, to say how to resume.
    """
    columns = "{task.description}", BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn()
    progress = Progress(*columns, "{task.fields[status]}", console=_stderr, refresh_per_second=4)
    task_ids: dict[str, TaskID] = {}

    def update_task(task: str, completed: int, total: int, status: str = "") -> None:
        if task not in task_ids:
            for task_id in task_ids.values():
                progress.stop_task(task_id)
            task_ids[task] = progress.add_task(task, total=total, status=status)
            progress.start()
        progress.update(task_ids[task], completed=completed, total=total, status=status)

    try:
        yield update_task
    except KeyboardInterrupt:
        print_message(f"Interrupted. {interrupt_hint}", "yellow")
        raise
    finally:
        if task_ids:
            progress.stop()


def print_result(result: Mapping[str, Any], lines: Mapping[str, object], as_json: bool) -> None:
    """Print `result` as one JSON object if `as_json`, and otherwise `lines` in two columns."""
    width = max(map(len, lines)) + 2
    text = "\n".join(f"{name:<{width}}{value}" for name, value in lines.items())
    typer.echo(json.dumps(result, default=str) if as_json else text)


def format_accuracy(metrics: Mapping[str, Any]) -> str:
    """Return the accuracy with its interval, and with any noise and shots that it includes."""
    low, high = metrics["interval"]
    condition = describe_condition(metrics)
    return (
        f"{metrics['accuracy']:.2%} on {metrics['n_test']:,} test samples "
        f"(95% interval {low:.1%} to {high:.1%})" + (condition and f", with {condition}")
    )


def format_metrics(metrics: Mapping[str, Any]) -> dict[str, str]:
    """Return a line for each of the metrics that `metrics` has a value for."""
    return {"Accuracy": format_accuracy(metrics)} | {
        name: template.format_map(metrics)
        for key, (name, template) in _METRIC_LINES.items()
        if metrics.get(key) is not None and (key != "n_overlap" or metrics[key])
    }
