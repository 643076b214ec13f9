"""`qloom draw`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qloom._utils.outputs import OutputFile
from qloom.cli.output import print_message
from qloom.errors import InvalidParameterError
lazy from qloom import circuits, hardware, models, runs


def draw(
    source: Annotated[
        Path, Argument(metavar="RUN|FILE", help="A run, a model file, or an OpenQASM or QPY file.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The .svg, .pdf or .png file to write.")],
    inputs: Annotated[
        str, Option(metavar="PREFIX", help="The name prefix of a circuit file's input parameters.")
    ] = "x",
) -> None:
    """Draw a circuit as SVG, PDF or PNG.

    Example: qloom draw runs/digits --out circuit.pdf
    """
    format = out.suffix.lower().removeprefix(".")
    if format not in circuits.IMAGE_FORMATS:
        raise InvalidParameterError("out", "an .svg, .pdf or .png file", str(out))
    output = OutputFile(out, "diagram", [source])

    if source.is_dir():
        circuit = runs.Run(source).model.circuit_
    elif source.suffix == ".safetensors":
        circuit = models.load_classifier(source).circuit_
    else:
        circuit = hardware.load_circuit(source, inputs)
    output.write(circuits.render_circuit(circuit, format))
    print_message(f"Wrote {out}.")
