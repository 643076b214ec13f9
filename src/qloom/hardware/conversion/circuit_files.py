"""Reads OpenQASM and QPY files as circuits."""

import ast
import io
import json
import os
import re
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from qiskit import QuantumCircuit, qasm2, qasm3, qpy

from qloom.circuits import Circuit, Function, Input
from qloom.circuits.expressions import Angle, to_angle
from qloom.errors import InputError, InvalidParameterError
from qloom.hardware.conversion.qiskit_import import from_qiskit

MAX_FILE_BYTES = 32 << 20
_QPY_SIGNATURE = b"QISKIT"
# Earlier versions store parameter expressions as SymPy source or as SymEngine objects.
_MIN_QPY_VERSION = 13
_EXPORT_COMMENT = re.compile(r"^// qloom parameters: (.*)$", re.MULTILINE)
_QASM2_HEADER = re.compile(r"^\s*OPENQASM\s+2", re.MULTILINE)
# Qiskit allocates every bit of a register, or up to a physical qubit, as soon as it is declared.
_OVERSIZED_REGISTER = re.compile(r"(?:bit\s*\[|reg\s+\w+\s*\[|\$)\s*\d{6,}")


def load_circuit(path: str | os.PathLike[str], inputs: str = "x") -> Circuit:
    """Read an OpenQASM 2, OpenQASM 3 or QPY file. No code in the file is run.

    Inputs and weights are each in natural order, so x2 comes before x10. A file from
    `qloom export` states its own input columns, and `inputs` is not used for it.

    Args:
        path: The file. Its format is recognized by its contents.
        inputs: Parameters whose names start with this prefix are the inputs, and the others are
            the weights. OpenQASM's `_x_0_`, which Qiskit writes for `x[0]`, matches "x".

    Returns:
        The circuit, which measures what `from_qiskit` measures by default.

    Raises:
        InputError: If the file is unreadable, invalid, or larger than 32 MiB, or holds an
            instruction that `from_qiskit` does not support.
    """
    if not isinstance(inputs, str) or not inputs:
        raise InvalidParameterError("inputs", "a non-empty prefix of parameter names", inputs)
    try:
        with Path(path).open("rb") as file:
            source = _parse_circuit(file.read(MAX_FILE_BYTES + 1))
        return _convert_circuit(source, inputs)
    except InputError as error:
        raise InputError(f"Cannot load the circuit {path}: ", *error.parts) from error
    except KeyboardInterrupt, SystemExit:
        raise
    # Qiskit's readers raise many types for a corrupt file, and a Rust panic is no Exception.
    except BaseException as error:
        raise InputError(f"Cannot load the circuit {path}: {_describe_error(error)}") from error


def _parse_circuit(data: bytes) -> QuantumCircuit:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    if data.startswith(_QPY_SIGNATURE):
        if (version := data[len(_QPY_SIGNATURE)]) < _MIN_QPY_VERSION:
            raise InputError(f"QPY version {version} is too old. Save it with Qiskit 1.3 or later.")
        if len(circuits := qpy.load(io.BytesIO(data))) != 1:
            raise InputError(f"it must hold one circuit; got {len(circuits)}.")
        return circuits[0]
    text = data.decode("utf-8-sig")
    if _OVERSIZED_REGISTER.search(text):
        raise InputError("it has a register of 100,000 or more bits.")
    if _QASM2_HEADER.search(text):
        instructions = qasm2.LEGACY_CUSTOM_INSTRUCTIONS
        return qasm2.loads(text, include_path=(), custom_instructions=instructions)
    # The parser prints each syntax error before it raises.
    with redirect_stderr(io.StringIO()):
        circuit = qasm3.loads(text)
    if comment := _EXPORT_COMMENT.search(text):
        circuit.metadata = {"outcome": None, "parameters": json.loads(comment[1])}
    return circuit


def _convert_circuit(source: QuantumCircuit, prefix: str) -> Circuit:
    if not source.num_qubits:
        raise InputError("it declares no qubits.")
    parameters = sorted(source.parameters, key=lambda parameter: _get_natural_key(parameter.name))
    formulas = source.metadata.get("parameters") if "outcome" in source.metadata else None
    if formulas:
        inputs = [parameter for parameter in parameters if parameter.name in formulas]
    else:
        inputs = [p for p in parameters if p.name.startswith((prefix, f"_{prefix}"))]
    names = {parameter.name for parameter in inputs}
    circuit = from_qiskit(source, inputs, [p for p in parameters if p.name not in names])
    if not formulas:
        return circuit
    angles = [_parse_formula(ast.parse(formulas[p.name], mode="eval").body) for p in inputs]
    operations = [operation.substitute(inputs=angles) for operation in circuit.operations]
    return circuit.replace(operations=operations, n_inputs=None)


def _get_natural_key(name: str) -> list[Any]:
    parts = re.split(r"(\d+)", name.strip("_"))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _parse_formula(node: ast.expr) -> Angle:
    """Convert the syntax tree of an export's formula, such as `acos(encoded[3])`."""
    match node:
        case ast.Subscript(ast.Name("encoded"), ast.Constant(int(index))):
            return Input(index)
        case ast.Call(ast.Name(name), arguments):
            return Function(name, tuple(map(_parse_formula, arguments)))
    return to_angle(ast.literal_eval(node))


def _describe_error(error: BaseException) -> str:
    if isinstance(error, OSError):
        return f"{error.strerror}."
    if isinstance(error, UnicodeDecodeError):
        return "it is neither QPY nor OpenQASM text in UTF-8."
    # The OpenQASM 3 parser says only "parse failed", and keeps the position in a nested cause.
    for cause in getattr(error.__cause__, "args", ()):
        if token := getattr(cause, "offendingToken", None):
            return f"invalid OpenQASM at line {token.line}, near {token.text[:40]!r}."
    return f"it is not valid OpenQASM or QPY ({str(error)[:300] or type(error).__name__})."
