"""`qloom export`."""

import mimetypes
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from qloom._utils.outputs import OutputFile
from qloom.cli import options
from qloom.cli.option_groups import ReadOptions, SynthesisOptions, collect_options
from qloom.cli.output import print_result
from qloom.errors import InputError
lazy from qloom import hardware
lazy from qloom.runs import Run

_SUFFIX_FORMATS = {".qasm": "qasm3", ".qasm3": "qasm3", ".qpy": "qpy"}


def export(
    run: options.RunPath,
    synthesis_options: SynthesisOptions,
    read_options: ReadOptions,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    format: Annotated[
        Literal["qasm3", "qpy"] | None, Option(help="Default: qpy for a .qpy file, else qasm3.")
    ] = None,
    source: Annotated[
        str | None,
        Option("--input", metavar="DATA", help="Bind one of its samples. Default: named inputs."),
    ] = None,
    row: Annotated[int | None, Option(metavar="I", min=0, help="Sample index. Default: 0.")] = None,
    as_json: options.Json = False,
) -> None:
    """Write a run's circuit in basis gates, as OpenQASM 3 or QPY.

    Example: qloom export runs/digits --format qasm3 --input digits --row 5 --out five.qasm
    """
    file_format, output = _select_format(out, format), OutputFile(out, "export", [source])

    keywords = collect_options(read_options, synthesis_options)
    circuit = Run(run).to_qiskit(source, row, **keywords)
    output.write(hardware.dumps(circuit, file_format))

    sizes = {"qubits": circuit.num_qubits, "two_qubit_gates": circuit.num_nonlocal_gates()}
    deviation = circuit.metadata["deviation"]
    lines = {
        "File": f"{out} ({file_format})",
        "Circuit": f"{sizes['qubits']:,} qubits, {sizes['two_qubit_gates']:,} two-qubit gates, "
        f"{circuit.num_parameters:,} input parameters",
        "Labels": circuit.metadata["rule"],
        "Verified": "no: too large for Qiskit to simulate"
        if deviation is None
        else f"Qiskit's outcome probabilities are within {deviation:.0e} of qloom's",
    }
    if (fidelity := circuit.metadata.get("loading_fidelity")) is not None:
        lines["Loading"] = f"fidelity {fidelity:.3f}"
    print_result({"file": out, "format": file_format} | sizes | circuit.metadata, lines, as_json)


def _select_format(out: Path, requested: str | None) -> str:
    """Return the format to write. Raise InputError if the suffix of `out` names another one."""
    suffix = out.suffix.lower()
    format = requested or _SUFFIX_FORMATS.get(suffix, "qasm3")
    if suffix in mimetypes.types_map and suffix not in (*_SUFFIX_FORMATS, ".txt", ".bin"):
        raise InputError(
            f"An export is OpenQASM or QPY, and {out} would not open as a {suffix} file. End --out "
            "in .qasm or .qpy. For a diagram of the circuit, use qloom draw."
        )
    if _SUFFIX_FORMATS.get(suffix, format) != format:
        raise InputError(f"--format {format} does not match the suffix of {out}.")
    return format
