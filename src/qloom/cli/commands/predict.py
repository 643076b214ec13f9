"""`qloom predict`."""

import os
import stat
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from qloom._utils.outputs import OutputFile
from qloom.cli import options
from qloom.cli.option_groups import ReadOptions, SamplingOptions, SynthesisOptions, collect_options
from qloom.cli.output import print_message
from qloom.errors import InvalidParameterError
lazy from qloom.runs import Run, to_csv


def predict(
    run: options.RunPath,
    sampling_options: SamplingOptions,
    synthesis_options: SynthesisOptions,
    read_options: ReadOptions,
    source: Annotated[
        str, Argument(metavar="DATA", help="As for train, or one image. Labels are optional.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Default: standard output.")
    ] = None,
    raw: Annotated[
        bool, Option("--raw", help="Do not escape text that a spreadsheet would run as a formula.")
    ] = False,
) -> None:
    """Write each sample's predicted class and class probabilities as CSV.

    Example: qloom predict runs/flowers new-flowers.csv --out predictions.csv
    """
    if out is not None and out.suffix.lower() != ".csv":
        raise InvalidParameterError("out", "a .csv file", str(out))
    output = None if out is None else OutputFile(out, "prediction", [source])

    measurement = sampling_options.build_measurement(synthesis_options)
    table = Run(run).predict(source, measurement, **collect_options(read_options))
    if output is None:
        echo(to_csv(table, escape_formulas=not raw and _is_stdout_a_file()), nl=False)
    else:
        output.write(to_csv(table, escape_formulas=not raw))
        print_message(f"Wrote {len(table):,} predictions to {out}.")


def _is_stdout_a_file() -> bool:
    """Return True if standard output is redirected to a file, which a spreadsheet may open."""
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False
