"""Trainability: the variance of a circuit's initial gradient, as a function of width and depth."""

import json
import logging
import math
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.figure import Figure

from qloom import circuits, engine
from qloom._utils import constraints
from qloom._utils.checksum import compute_checksum
from qloom.circuits import Circuit
from qloom.errors import InputError, InvalidParameterError, ParameterRef, TooCostlyError
from qloom.metrics.confidence import Estimate, compute_t_interval
from qloom.models import ARCHITECTURES, QuantumClassifier, load_classifier
from qloom.models.estimators.ring_tree import MAX_QUBITS
from qloom.studies.catalog import TRAINABILITY_CIRCUITS
from qloom.studies.results import plots
from qloom.studies.results.directory import open_directory
from qloom.studies.results.formatting import Table
from qloom.studies.results.result import StudyResult
lazy from qloom import hardware
lazy from qloom.studies.results.writers import write_outputs

log = logging.getLogger(__name__)

type CircuitFactory = Callable[[int], Circuit]

_DEFAULT_WIDTHS = (4, 6, 8, 10, 12)
_MAX_FLOPS = 2e11
_SIZE = constraints.integer_range(1, MAX_QUBITS)


class _Point(NamedTuple):
    """The variance at one width and depth. Its estimate is None if it is too costly."""

    qubits: int
    depth: int
    weights: int
    variance: float | None = None
    low: float | None = None
    high: float | None = None


def estimate_gradient_variance(
    circuit: Circuit,
    *,
    samples: int = 200,
    cost: str = "local",
    spread: float | None = None,
    seed: int = 0,
) -> Estimate:
    """Estimate the mean squared gradient at random initial weights, averaged over the weights.

    For uniform angles the mean gradient is zero, so this is its variance. Each sample also draws
    inputs uniformly from [0, pi].

    Args:
        circuit: A circuit with at least one weight.
        samples: The number of random initializations.
        cost: "local" is Z on the first measured qubit. "global" is the probability that every
            measured qubit is 0.
        spread: The standard deviation of normal weights. None draws them from [-pi, pi].
        seed: Seeds the weights and the inputs.

    Returns:
        The estimate and the bounds of its 95% interval.

    Example:
        >>> from qloom import Operation, Weight
        >>> rotation = Circuit(1, [Operation("ry", 0, Weight(0))])
        >>> round(estimate_gradient_variance(rotation, samples=2000).mean, 1)
        0.5
    """
    constraints.integer_range(2, 1_000_000).check("samples", samples)
    constraints.one_of("local", "global").check("cost", cost)
    (constraints.real_range(0) | constraints.NONE).check("spread", spread)
    if not circuit.n_weights:
        raise InputError("The circuit has no weights, so it has no gradient.")
    if cost == "local":
        circuit = circuit.replace(measure=circuit.measure[:1])
    program = engine.compile(circuit, "float64")
    if samples * program.cost.gradient_flops > _MAX_FLOPS:
        raise TooCostlyError(
            ParameterRef("samples", samples),
            f" takes over {_MAX_FLOPS:.0e} floating-point operations on this circuit. Reduce it.",
        )
    observable = np.array([[1.0, -1.0]]) if cost == "local" else np.eye(1, circuit.n_outcomes)
    rng, squares = np.random.default_rng(seed), []
    for _ in range(samples):
        inputs = rng.uniform(0, math.pi, (1, circuit.n_inputs))
        if spread is None:
            weights = rng.uniform(-math.pi, math.pi, circuit.n_weights)
        else:
            weights = rng.normal(0, spread, circuit.n_weights)
        _, gradient = program.vjp(inputs, weights, observable, input_grad=False)
        squares.append(float(np.mean(gradient**2)))
    mean, low, high = compute_t_interval(squares)
    return Estimate(mean, max(low, 0.0), high)


def trainability(
    circuit: Circuit | CircuitFactory | str | os.PathLike[str] = "ring-tree",
    *,
    qubits: Sequence[int] | None = None,
    depths: Sequence[int] = (1, 2, 4, 8),
    inputs: str = "x",
    out: str | os.PathLike[str] | None = None,
    is_default_out: bool = False,
    **sampling: Any,
) -> StudyResult:
    """Compute `estimate_gradient_variance` at each width and depth.

    Args:
        circuit: A function from a qubit count to a circuit, or a name in `TRAINABILITY_CIRCUITS`.
            A `Circuit`, an OpenQASM or QPY file, a run and a model file have a fixed width, as do
            "qcnn" and "pixel-tree", which are built for 8 x 8 images.
        qubits: The widths. Defaults to 4, 6, 8, 10 and 12, but to 8 for "cong", "ttn" and "mera".
        depths: How many times the ansatz is repeated; see `qloom.circuits.repeat_ansatz`.
        inputs: The name prefix of the input parameters in a circuit file.
        out: The output directory. If None, nothing is written.
        is_default_out: As for `Runner`.
        sampling: The options of `estimate_gradient_variance`.

    Returns:
        A row for each width and depth, with its `variance` and the bounds `low` and `high`.
    """
    name, factory = _resolve_circuit(circuit, inputs)
    if isinstance(factory, Circuit) and qubits is not None:
        raise InputError(f"{name} has a fixed width, so omit ", ParameterRef("qubits"), ".")
    widths = ((8,) if name in ARCHITECTURES else _DEFAULT_WIDTHS) if qubits is None else qubits
    for parameter, sizes in (("qubits", widths), ("depths", depths)):
        if not len(sizes) or not all(map(_SIZE.is_satisfied_by, sizes)):
            raise InvalidParameterError(parameter, f"a list, each {_SIZE.description}", sizes)
    bases = [factory] if isinstance(factory, Circuit) else [*map(factory, sorted({*widths}))]
    options = (estimate_gradient_variance.__kwdefaults__ or {}) | sampling
    values = options | {
        "circuit": name,
        "circuit checksum": compute_checksum(json.dumps(circuits.to_dict(c)) for c in bases)[:16],
        "qubits": ", ".join(str(base.n_qubits) for base in bases),
        "depths": ", ".join(map(str, depths := sorted({*depths}))),
    }
    settings = {"Study": {key: str(value) for key, value in values.items() if value is not None}}

    def is_other_study(directory: Path) -> bool:
        try:
            return bool(
                json.loads((directory / "results.json").read_bytes())["settings"] != settings
            )
        except OSError, ValueError, KeyError, TypeError:
            return (directory / "results.json").exists()

    selector = is_other_study if is_default_out else None
    with (
        open_directory(Path(out).expanduser(), (), selector) if out else nullcontext() as directory
    ):
        points = [_measure_point(base, depth, sampling) for base in bases for depth in depths]
        path = directory.path if directory else None
        result = replace(
            _summarize(name, points, options), settings=settings, output_directory=path
        )
        if directory:
            write_outputs(result, directory)
    return result


def _summarize(name: str, points: list[_Point], settings: dict[str, Any]) -> StudyResult:
    title = f"Trainability of {name}"
    header = ["Qubits", "Depth", "Weights", "Gradient variance"]
    table = Table(
        "Gradient variance at initialization, with 95% intervals",
        header,
        list(map(_format_cells, points)),
        2,
    )
    nonzero = [point for point in points if point.variance]
    caption = "The variance of a weight's initial gradient, with 95% intervals."
    plot = plots.Plot("trainability", caption, (7.2, 3.2), partial(_draw, nonzero))
    prior = "[-pi, pi]" if settings["spread"] is None else f"N(0, {settings['spread']}^2)"
    notes = [
        f"Each point has {settings['samples']:,} initializations, with weights from {prior} and "
        f"inputs from [0, pi]. The cost is {settings['cost']}. Depth repeats the ansatz.",
        "On a barren plateau the variance falls by a constant factor with each qubit, which is a "
        "straight line in the plot.",
    ]
    rows, figures = [point._asdict() for point in points], [plot] if len(nonzero) > 1 else []
    records, trends = [row | settings for row in rows], _describe_trends(nonzero)
    return StudyResult(title, rows, [table], figures, trends, notes, records=records)


def _resolve_circuit(
    source: Circuit | CircuitFactory | str | os.PathLike[str], inputs: str
) -> tuple[str, Circuit | CircuitFactory]:
    if isinstance(source, Circuit) or callable(source):
        return getattr(source, "__name__", "the circuit"), source
    match source:
        case "ring-tree":
            return source, circuits.ring_tree
        case "reuploading":
            return source, _build_reuploading
        case "cong" | "ttn" | "mera":
            return source, lambda n_qubits: getattr(circuits, source)(n_qubits=n_qubits)
        case "qcnn":
            return source, circuits.qcnn(8, 8)
        case "pixel-tree":
            return source, circuits.pixel_tree(8, 8)
        case "kernel":
            raise InputError("The kernel model's circuit has no weights, so it has no gradient.")
    if not (path := Path(source).expanduser()).exists():
        expected = f"a run, a model or circuit file, or one of {', '.join(TRAINABILITY_CIRCUITS)}"
        raise InvalidParameterError("circuit", expected, str(source))
    if path.suffix.lower().startswith((".qasm", ".qpy")):
        return path.name, hardware.load_circuit(path, inputs)
    model = load_classifier(path)
    reduced = model.simulation_circuit_ if isinstance(model, QuantumClassifier) else None
    return path.name, reduced or model.circuit_


def _build_reuploading(n_qubits: int) -> Circuit:
    """Return the shortest circuit that entangles all neighbors, so that depth adds layers."""
    return circuits.reuploading(
        n_qubits, 4, n_qubits=n_qubits, max_two_qubit_gates=n_qubits - 1, features_per_angle=1
    )


def _measure_point(base: Circuit, depth: int, sampling: dict[str, Any]) -> _Point:
    size = base.n_qubits, depth, depth * base.n_weights
    try:
        return _Point(
            *size, *estimate_gradient_variance(circuits.repeat_ansatz(base, depth), **sampling)
        )
    except TooCostlyError as error:
        log.warning("Skipped %s qubits at depth %s. %s", base.n_qubits, depth, error)
        return _Point(*size)


def _format_cells(point: _Point) -> list[str]:
    text = (
        "too costly" if point.variance is None else "{:.1e} ({:.1e} to {:.1e})".format(*point[3:])
    )
    return [str(point.qubits), str(point.depth), f"{point.weights:,}", text]


def _describe_trends(points: list[_Point]) -> list[str]:
    sentences = []
    for depth in sorted({point.depth for point in points}):
        curve = {p.qubits: p.variance for p in points if p.depth == depth and p.variance}
        if (narrowest := min(curve)) < (widest := max(curve)):
            factor = (curve[widest] / curve[narrowest]) ** (1 / (widest - narrowest))
            sentences.append(
                f"At depth {depth}, from {narrowest} to {widest} qubits, each additional qubit "
                f"multiplies the variance by {factor:.2f} on average."
            )
    return sentences


def _draw(points: list[_Point], figure: Figure) -> None:
    columns = dict(zip(_Point._fields, np.array(points, float).T, strict=True))
    views = [("qubits", "depth"), ("depth", "qubits")]
    views = [view for view in views if np.ptp(columns[view[0]])] or views[:1]
    panels = figure.subplots(1, len(views), sharey=True, squeeze=False)[0]
    for axes, (x_key, series_key) in zip(panels, views, strict=True):
        for index, value in enumerate(np.unique(columns[series_key])):
            mask = columns[series_key] == value
            x, y, low, high = (columns[key][mask] for key in (x_key, "variance", "low", "high"))
            style = {"color": plots.get_color(index), "ms": 3, "lw": 1, "label": f"{value:g}"}
            axes.errorbar(x, y, [y - low, high - y], fmt="o-", **style)
        axes.set(xlabel=x_key, xticks=np.unique(columns[x_key]), yscale="log")
        # The report's style disables mathtext, which the default labels of a log axis use.
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelleft=False)
        axes.grid(axis="y")
        axes.legend(title=series_key, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    exponents = np.log10(columns["variance"])
    limits = 10 ** np.floor(exponents.min() - 0.1), 10 ** np.ceil(exponents.max() + 0.1)
    panels[0].set(ylabel="gradient variance", ylim=limits)
