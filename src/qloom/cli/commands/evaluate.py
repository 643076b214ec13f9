"""`qloom evaluate`."""

from typing import Annotated

from typer import Argument, Option

from qloom.cli import options
from qloom.cli.option_groups import ReadOptions, SamplingOptions, SynthesisOptions, collect_options
from qloom.cli.output import format_metrics, print_result
lazy from qloom.runs import Run


def evaluate(
    run: options.RunPath,
    sampling_options: SamplingOptions,
    synthesis_options: SynthesisOptions,
    read_options: ReadOptions,
    source: Annotated[
        str | None, Argument(metavar="DATA", help="Labeled data. Default: the run's test set.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The label column. Default: as in training.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Evaluate a run on labeled data that it did not train on.

    Example: qloom evaluate runs/digits --shots 1024 --json
    """
    measurement = sampling_options.build_measurement(synthesis_options)
    metrics = Run(run).evaluate(source, measurement, **collect_options(read_options, target=target))
    print_result(metrics, format_metrics(metrics), as_json)
