"""`qloom report`."""

from typing import Annotated

from typer import Option

from qloom.cli import options
from qloom.cli.option_groups import collect_options
from qloom.cli.output import print_result
lazy from qloom.runs import Measurement, Run


def report(
    run: options.RunPath,
    figures: options.Figures = None,
    noise: Annotated[
        str | None,
        Option(metavar="RATES", help="Test under error rates ONE,TWO,READOUT, or a backend's."),
    ] = None,
    shots: Annotated[int | None, Option(metavar="N", min=1, help="Shots per test sample.")] = None,
    max_loading_gates: Annotated[
        int | None, Option(metavar="N", help="Load amplitudes within N two-qubit gates.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write a run's report again, under a backend's noise or with figure files.

    Example: qloom report runs/digits --noise fake_fez --shots 1024 --figures pdf
    """
    settings = collect_options(noise=noise, shots=shots, max_loading_gates=max_loading_gates)
    stored_run = Run(run)
    stored_run.write_report(Measurement(**settings) if settings else None, figures)
    directory = stored_run.directory
    paths = collect_options(
        report=directory.report.resolve(), figures=figures and directory.figures
    )
    print_result(paths, {name.capitalize(): path for name, path in paths.items()}, as_json)
