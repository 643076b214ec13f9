"""`qloom train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from qloom.cli import options
from qloom.cli.option_groups import (
    CircuitOptions,
    DataOptions,
    ModelOptions,
    ReadOptions,
    collect_options,
)
from qloom.cli.output import format_metrics, print_result, show_progress
lazy from qloom import runs


def train(
    source: options.Data,
    data_options: DataOptions,
    read_options: ReadOptions,
    model_options: ModelOptions,
    circuit_options: CircuitOptions,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run directory. Default: a new one in runs/.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    figures: options.Figures = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Train a classifier, and write its model, test metrics and report.

    Example: qloom train mnist --classes 4 --per-class 300 --out runs/four
    """
    user_options = collect_options(data_options, read_options, model_options, circuit_options)
    dataset, keywords = runs.load_dataset(source, seed=seed, **user_options)

    def show_epoch(record: dict[str, Any]) -> None:
        status = f"loss {record['loss']:.4f}"
        if record.get("validation_accuracy") is not None:
            status += f", validation accuracy {record['validation_accuracy']:.1%}"
        update_task(record["stage"], record["epoch"], record["epochs"], status)

    with show_progress("To continue, repeat the command with --resume.") as update_task:
        run = runs.train(
            dataset,
            out,
            seed=seed,
            resume=resume,
            overwrite=overwrite,
            figures=figures,
            callback=show_epoch,
            **keywords,
        )
    paths = {"run": run.directory.path, "report": run.directory.report.resolve()}
    lines = format_metrics(run.metrics) | {"Run": paths["run"], "Report": paths["report"]}
    if figures:
        lines["Figures"] = paths["figures"] = run.directory.figures
    print_result(run.summary | paths, lines, as_json)
